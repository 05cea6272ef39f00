"""Simulated evidence about the demo's genes, and `validate` on it."""

from pathlib import Path

import numpy as np
import pandas as pd

from picnc_r.running.options import Common
from picnc_r.running.result import Result
from picnc_r.running.seeds import generator
from picnc_r.validation.validate import validate

_TISSUES = ("leaf", "root", "seed", "stem", "flower")
# GO ID, name, and how much constraint raises the log odds that a gene has the term.
_TERMS = (
    ("GO:0006412", "translation", 2.0),
    ("GO:0005975", "carbohydrate metabolic process", 1.2),
    ("GO:0006950", "response to stress", -1.5),
    ("GO:0006810", "transport", 0.0),
    ("GO:0007165", "signal transduction", 0.0),
)
_PATHWAYS = (("glycolysis", 2.0), ("sucrose synthesis", 0.0), ("flavonoid synthesis", -1.0))


def simulate(genes: pd.DataFrame, sites: pd.DataFrame, seed: int) -> dict[str, pd.DataFrame]:
    """Constrained genes are more expressed, more often in open chromatin, and in certain terms."""
    rng = generator(seed, "evidence")
    names, constraint = genes["gene"].to_numpy(), genes["constraint"].to_numpy()
    z = (constraint - constraint.mean()) / constraint.std()

    def members(effect: float, base: float) -> np.ndarray:
        return names[rng.logistic(size=len(z)) < base + effect * z]

    logs = 2 + z[:, None] + rng.normal(size=(len(z), 1)) + rng.normal(size=(len(z), len(_TISSUES)))
    abundance = pd.DataFrame(np.expm1(logs.clip(0)).round(2), columns=_TISSUES)
    go = [(gene, term, name) for term, name, effect in _TERMS for gene in members(effect, -1)]
    pathways = [(gene, name) for name, effect in _PATHWAYS for gene in members(effect, -2.5)]
    spans = sites[sites["gene"].isin(members(1, 0))].groupby(["gene", "chrom"])["pos"]
    regions = spans.agg(start=lambda pos: pos.min() - 1, end="max").reset_index("chrom")
    places = sites[["chrom", "pos"]].drop_duplicates()
    return {
        "expression.tsv": abundance.set_axis(pd.Index(names, name="gene")).reset_index(),
        "go.tsv": pd.DataFrame(go, columns=["gene", "go_id", "go_name"]),
        "pathways.tsv": pd.DataFrame(pathways, columns=["gene", "pathway"]),
        "leaf.bed": regions,
        "eqtl.tsv": places.assign(leaf=rng.normal(0, 0.3, len(places)).round(3)),
    }


def demonstrate(folder: Path, common: Common, genes: pd.DataFrame, run: Path) -> list[Result]:
    inputs = folder / "inputs" / "evidence"
    inputs.mkdir(parents=True, exist_ok=True)
    sites = pd.read_csv(run / "scores.tsv", sep="\t", dtype={"chrom": str, "gene": str})
    for name, table in simulate(genes, sites, common.seed).items():
        table.to_csv(inputs / name, sep="\t", index=False, header=name.endswith(".tsv"))
    tables = {name: inputs / f"{name}.tsv" for name in ("expression", "go", "pathways", "eqtl")}
    options = {"chromatin": inputs / "leaf.bed", "min_go_genes": 10, "trees": 50}
    return [validate(run, **tables, **options, **common.into(folder / "validate"))]
