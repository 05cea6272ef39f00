"""A trait of the hybrids, as rows to learn from, and its prediction for new crosses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from picnc_r.diallel.data import Diallel
from picnc_r.diallel.parents import Parents
from picnc_r.diallel.regression import (
    combining_ability_regression,
    parental_blocks,
    support_vector_regression,
)
from picnc_r.errors import PicncError, first_few
from picnc_r.running import journal
from picnc_r.running.seeds import generator
from picnc_r.stats.two_way import fit_two_way, indicators, require_separable

FEWEST_HYBRIDS = 8  # a 60/40 split then leaves three to correlate
CHOSEN = 5
_CELLS_A_BLOCK = 10_000_000


@dataclass(frozen=True, eq=False)
class Trait:
    name: str
    samples: pd.DataFrame  # of hybrids that have it: genotype, mother, father, value, hybrid
    means: pd.DataFrame  # the same, one row a hybrid
    replicates: bool

    @property
    def rows(self) -> pd.DataFrame:
        return self.samples if self.replicates else self.means

    def versions(self, permutations: int, seed: int) -> np.ndarray:
        """The rows' values, then shuffles in which hybrids swap means and keep their residuals."""
        means, hybrid = self.means["value"].to_numpy(), self.rows["hybrid"].to_numpy()
        shuffled = generator(seed, "trait").permuted(np.tile(means, (permutations, 1)), axis=1)
        return (
            np.vstack([means, shuffled])[:, hybrid] + self.rows["value"].to_numpy() - means[hybrid]
        )


def read_trait(diallel: Diallel, column: str, design: Sequence[str], replicates: bool) -> Trait:
    samples = diallel.samples.assign(value=diallel.sheet.numbers(column)[diallel.samples["row"]])
    journal.count("samples without the trait", samples["value"].isna().sum())
    samples = samples.dropna(subset="value")
    known = samples[["mother", "father"]].isin(set(diallel.profiled["genotype"])).all(axis=1)
    usable, name = samples["is_hybrid"] & known, diallel.sheet.name
    if (lost := samples["genotype"][samples["is_hybrid"] & ~known].unique()).size:
        journal.warn(f"The {column} of {first_few(lost)} is unused: a parent has no profile.")
    if (found := samples["genotype"][usable].nunique()) < FEWEST_HYBRIDS:
        raise PicncError(
            f"{name}: {found} hybrids have {column!r} and profiles of both parents. Testing a "
            f"prediction needs at least {FEWEST_HYBRIDS}; `picnc diallel combining` needs fewer."
        )
    genotypes = pd.factorize(samples["genotype"])[0]
    nuisance = indicators(diallel.factors(design, samples), len(samples))
    require_separable(genotypes, nuisance, "--design")
    samples["value"] -= fit_two_way(samples[["value"]].to_numpy(), genotypes, nuisance).shift[0]
    samples = samples[usable].assign(hybrid=lambda kept: pd.factorize(kept["genotype"])[0])
    means = samples.groupby(["hybrid", "genotype", "mother", "father"], as_index=False)[
        "value"
    ].mean()
    if np.ptp(means["value"]) <= 1e-10 * means["value"].abs().max():
        raise PicncError(f"{name}: {column!r} is the same in every hybrid. Choose another --trait.")
    journal.count("hybrids with the trait", len(means))
    return Trait(column, samples, means, replicates)


def predict_crosses(
    diallel: Diallel, parents: Parents, trait: Trait, order: np.ndarray | None
) -> pd.DataFrame:
    """Every cross by each model, trained on all hybrids' means. `parents` holds means too."""
    crosses = _possible_crosses(diallel, parents.names)
    crosses["observed"] = crosses["id"].map(trait.means.set_index("genotype")["value"])
    trained, values = parents.of(trait.means), trait.means["value"].to_numpy()[None]
    models = {"all": np.arange(parents.width)}
    if order is not None:
        models = {"top5": order[:CHOSEN], **models}
    parts = []
    for block in np.array_split(
        parents.of(crosses), len(crosses) * values.size // _CELLS_A_BLOCK + 1, axis=1
    ):
        pairs = np.hstack([trained, block])
        part = {
            name: support_vector_regression(parental_blocks(parents.profiles, pairs, c), values)[0]
            for name, c in models.items()
        }
        parts.append(pd.DataFrame({**part, "gca": combining_ability_regression(pairs, values)[0]}))
    return crosses.join(pd.concat(parts, ignore_index=True).add_prefix("predicted_"))


def _possible_crosses(diallel: Diallel, lines: pd.Index) -> pd.DataFrame:
    """Where no line is both mother and father, the two pools stay apart."""
    made = diallel.samples[diallel.samples["is_hybrid"]].drop_duplicates("genotype")
    mothers, fathers = set(made["mother"]), set(made["father"])
    if mothers & fathers:
        mothers = fathers = set()
    pools = {"mother": lines[~lines.isin(fathers)], "father": lines[~lines.isin(mothers)]}
    crosses = pd.MultiIndex.from_product(list(pools.values()), names=list(pools)).to_frame(False)
    crosses = crosses[crosses["mother"] != crosses["father"]]
    crosses = crosses.merge(made[["genotype", "mother", "father"]], how="left")
    names = crosses["genotype"].fillna(crosses["mother"] + " x " + crosses["father"])
    return crosses[["mother", "father"]].assign(id=names, made=crosses["genotype"].notna())
