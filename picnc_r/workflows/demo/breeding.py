"""The demo's breeding data: a panel for genomic prediction, then a trial of testcrosses."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from picnc_r.core.options import Common
from picnc_r.io.genotypes.reading import read_genotypes
from picnc_r.io.tsv import write_tsv
from picnc_r.methods.resampling import generator
from picnc_r.runtime.results import Result
from picnc_r.workflows.breeding.blues import blues
from picnc_r.workflows.breeding.gblup import gblup
from picnc_r.workflows.breeding.kinship import kinship
from picnc_r.workflows.breeding.met import met
from picnc_r.workflows.breeding.prioritize import prioritize

# --- The demo's genomic prediction: a simulated trait, on which constrained variants weigh most.

_CONSTRAINED_SHARE, _CAUSAL = 0.04, 12
_HERITABILITY = 0.7


def demonstrate_panel(
    folder: Path, common: Common, vcf: Path, effects: pd.DataFrame, scores: Path
) -> list[Result]:
    phenotypes = folder / "inputs" / "panel" / "phenotypes.tsv"
    phenotypes.parent.mkdir(parents=True, exist_ok=True)
    write_tsv(_simulate(vcf, effects, generator(common.seed, "panel")), phenotypes)
    model = {"phenotypes": phenotypes, "genotypes": vcf, "trait": "yield", "fold": "family"}
    weighted = {**model, "marker_weights": scores}
    return [
        kinship(vcf, **common.into(folder / "kinship")),
        gblup(**weighted, percentile=90, **common.into(folder / "gblup")),
        prioritize(**weighted, **for_many_fits(common).into(folder / "prioritize")),
    ]


def for_many_fits(common: Common) -> Common:
    """Hundreds of fits take qgg minutes, so the demo gives them to it only when told to."""
    return replace(common, engine="fast") if common.engine == "auto" else common


def _simulate(vcf: Path, effects: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """A few of the most constrained variants lower yield; height is unrelated to constraint."""
    genotypes = read_genotypes([vcf])
    blocks = list(genotypes.blocks)
    dosages = np.nan_to_num(np.vstack([block.dosages for block in blocks])).astype(np.float64)
    markers = pd.concat(block.markers for block in blocks)
    keys = ["chrom", "pos", "ref", "alt"]
    known = effects.astype({"chrom": str}).drop_duplicates(keys)
    constraint = markers.merge(known, on=keys, how="left")["constraint"].fillna(0).to_numpy()
    families = genotypes.ids.str.split("_").str[0]
    # Only a variant that segregates in several families can be learnt in some and used in another.
    shared = pd.DataFrame(dosages.T).groupby(families.to_numpy()).var().median().to_numpy()
    constrained = constraint >= np.quantile(constraint, 1 - _CONSTRAINED_SHARE)
    causal = np.argsort(shared * constrained, kind="stable")[-_CAUSAL:]
    background = rng.normal(size=(2, len(dosages))) @ dosages
    load = rng.gamma(4, size=_CAUSAL) @ dosages[causal]

    def trait(genetic: np.ndarray) -> np.ndarray:
        noise = rng.normal(0, (1 / _HERITABILITY - 1) ** 0.5, len(genetic))
        return standard(genetic) + noise

    return pd.DataFrame(
        {
            "id": genotypes.ids,
            "family": families,
            "yield": (9 + 0.8 * trait(0.3 * standard(background[0]) - standard(load))).round(2),
            "height": (210 + 12 * trait(background[1])).round(1),
        }
    )


def standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / values.std()


# --- The demo's trial: simulated plots of testcrosses, watered and stressed, to ranked crosses.

_LINES, _TESTERS, _HYBRIDS, _MARKERS, _SETS, _CHECKS = 50, 8, 140, 600, 3, 3
_MEAN_YIELDS = {"watered": 9.0, "stressed": 5.0}


def demonstrate_trial(folder: Path, common: Common) -> list[Result]:
    rng, inputs = generator(common.seed, "trial"), folder / "inputs" / "trial"
    inputs.mkdir(parents=True, exist_ok=True)
    parents = _parents(rng)
    write_tsv(parents.reset_index(), inputs / "parents.tsv")
    write_tsv(_plots(parents, rng), inputs / "plots.tsv")
    columns = {"id": "hybrid", "trait": "yield", "env": "trial", "design": ["rep", "set"]}
    means = blues(inputs / "plots.tsv", **columns, **common.into(folder / "blues"))
    model = {"trait": "yield", "parents": ("line", "tester"), "dominance": True, "by": "condition"}
    validation = {"cv": ["cv1", "cv2-50", "cv2-25"], "repeats": 2, "cross_type": "tester"}
    files = folder / "blues" / "blues.tsv", inputs / "parents.tsv"
    return [means, met(*files, **model, **validation, **for_many_fits(common).into(folder / "met"))]


def _parents(rng: np.random.Generator) -> pd.DataFrame:
    """Inbreds of two heterotic groups, each a mosaic of its group's five founders."""
    groups = []
    for count in (_LINES, _TESTERS):
        founders = rng.binomial(1, rng.beta(0.8, 0.8, _MARKERS), (5, _MARKERS))
        origin = rng.integers(5, size=(count, _MARKERS // 40)).repeat(40, axis=1)
        groups.append(2 * np.take_along_axis(founders, origin, axis=0))
    names = [f"L{i + 1:02}" for i in range(_LINES)] + [f"T{i + 1}" for i in range(_TESTERS)]
    markers = [f"snp{j + 1:03}" for j in range(_MARKERS)]
    return pd.DataFrame(np.vstack(groups), pd.Index(names, name="line"), markers)


def _plots(parents: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Two replicates of sets that checks link. The last five lines are never tested."""
    line, tester = np.divmod(rng.permutation((_LINES - 5) * _TESTERS)[:_HYBRIDS], _TESTERS)
    hybrids = pd.DataFrame({"line": parents.index[line], "tester": parents.index[_LINES + tester]})
    hybrids.insert(0, "hybrid", hybrids["line"] + "x" + hybrids["tester"])
    first, second = (parents.loc[hybrids[side]].to_numpy() for side in ("line", "tester"))

    def genetic() -> np.ndarray:
        additive, dominance = rng.normal(size=(2, _MARKERS))
        return standard((first + second) @ additive) + 0.6 * standard((first != second) @ dominance)

    entries = np.r_[np.arange(_CHECKS).repeat(_SETS), _CHECKS:_HYBRIDS]
    sets, shared, plots = np.arange(len(entries)) % _SETS, genetic(), []
    for condition, mean in _MEAN_YIELDS.items():
        main = 0.6 * shared + 0.4 * genetic()
        for location, year in itertools.product(("North", "South"), (2023, 2024)):
            value = mean + rng.normal(0, 0.7) + main + 0.4 * genetic()
            sown = (entries < _CHECKS) | (rng.random(_HYBRIDS) < 0.85)[entries]
            trial = {"trial": f"{location}-{year}-{condition}", "condition": condition}
            for rep in (1, 2):
                field = rng.normal(0, 0.3, _SETS)[sets] + rng.normal(0, 0.9, len(entries))
                design: dict[str, str | int | np.ndarray]
                design = {"location": location, "year": year, "rep": rep, "set": sets + 1}
                measured = {"yield": (value[entries] + field).round(2)}
                plots.append(hybrids.take(entries).assign(**trial, **design, **measured)[sown])
    return pd.concat(plots)
