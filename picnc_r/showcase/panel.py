"""The demo's genomic prediction: a simulated trait, on which constrained variants weigh most."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from picnc_r.breeding.gblup import gblup
from picnc_r.breeding.kinship import kinship
from picnc_r.breeding.prioritize import prioritize
from picnc_r.io.genotypes.reading import read_genotypes
from picnc_r.io.tsv import write_tsv
from picnc_r.running.options import Common
from picnc_r.running.result import Result
from picnc_r.running.seeds import generator

_CONSTRAINED_SHARE, _CAUSAL = 0.04, 12
_HERITABILITY = 0.7


def demonstrate(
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
