"""The `demo` command, then the simulated evidence that it validates the ranks against."""

import shutil
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd

from picnc_r.core.errors import PicncError
from picnc_r.core.options import AtLeast, Common, Engine, File
from picnc_r.methods.resampling import generator
from picnc_r.results import Demo, RunResult
from picnc_r.runtime.command import summaries_begin_with
from picnc_r.runtime.results import Result
from picnc_r.runtime.signature import checked
from picnc_r.workflows.constraint.commands import run
from picnc_r.workflows.demo import diallel
from picnc_r.workflows.demo.breeding import demonstrate_panel, demonstrate_trial
from picnc_r.workflows.demo.genome import SimulatedGenome, simulate_genome
from picnc_r.workflows.validation.validate import validate

# --- The `demo` command.

_NOTICE = "SIMULATED.txt"


@checked
def demo(
    folder: Annotated[File, "where to write the inputs and results"] = "picnc-demo",
    *,
    embedder: Annotated[Literal["esm2", "none"], "'none' needs no download"] = "esm2",
    overwrite: Annotated[bool, "replace an earlier demo in that folder"] = False,
    engine: Annotated[Engine, "as in the other commands"] = "auto",
    seed: Annotated[int, "seed of the simulations and the analyses", AtLeast(0)] = 1,
    threads: Annotated[int | None, "cores to use (default: all)", AtLeast(1)] = None,
    quiet: Annotated[bool, "print only warnings and errors"] = False,
) -> Demo:
    """Simulate ordinary input files with planted signals, and run every workflow on them.

    Example: picnc_r.demo("picnc-demo", embedder="none")
    Reference: the manual's examples, in docs/, run on the files that this writes.
    """
    home = _claim(Path(folder), overwrite)
    common = Common(overwrite=overwrite, engine=engine, seed=seed, threads=threads, quiet=quiet)
    simulated = simulate_genome(home / "inputs" / "genome", seed)
    sizes = {"sites": 8000, "trees": 50, "tree_sites": 2000, "node_size": 20}
    # Without DIAMOND the simulated conservation alone still shows every workflow.
    relatives = simulated.relatives if shutil.which("diamond") else None
    model = {"embedder": embedder, "relatives": relatives}
    with summaries_begin_with("Simulated data."):
        ranked = run(**simulated.files, **sizes, **model, **common.into(home / "run"))
        vcf, scores = simulated.files["vcf"], home / "run" / "scores.tsv"
        results = [
            ranked,
            *demonstrate_validation(home, common, simulated.genes, home / "run"),
            *demonstrate_panel(home, common, vcf, simulated.effects, scores),
            *demonstrate_trial(home, common),
            *diallel.demonstrate(home, common),
        ]
    recovery = _recovery(ranked, simulated)
    lines = [
        "All of this is simulated data. The scores recover the planted constraint of missense "
        f"variants with a Spearman correlation of {recovery:.2f}.",
        *(f"{result.summary}\n  {_report_of(result)}" for result in results),
    ]
    return Demo("\n\n".join(["", *lines]), results, recovery)


def _claim(home: Path, overwrite: bool) -> Path:
    if home.is_file() or (home.exists() and any(home.iterdir())):
        if not (home / _NOTICE).exists():
            raise PicncError(f"{home} holds other files. Give a new or empty folder.")
        if not overwrite:
            raise PicncError(
                f"{home} holds an earlier demo. Name another folder, or add --overwrite."
            )
    home.mkdir(parents=True, exist_ok=True)
    (home / _NOTICE).write_text("Everything in this folder was simulated by `picnc demo`.\n")
    return home


def _recovery(ranked: RunResult, simulated: SimulatedGenome) -> float:
    missense = ranked.scores.query("consequence == 'missense'")
    keys = ["chrom", "pos", "ref", "alt"]
    both = missense[[*keys, "picnc"]].merge(simulated.effects, on=keys)
    return float(both["picnc"].corr(both["constraint"], method="spearman"))


def _report_of(result: Any) -> Path:
    return Path(result.record["arguments"]["out"]) / "report.html"


# --- Simulated evidence about the demo's genes, and `validate` on it.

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


def simulate_evidence(
    genes: pd.DataFrame, sites: pd.DataFrame, seed: int
) -> dict[str, pd.DataFrame]:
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
    positions = sites[["chrom", "pos"]].drop_duplicates()
    return {
        "expression.tsv": abundance.set_axis(pd.Index(names, name="gene")).reset_index(),
        "go.tsv": pd.DataFrame(go, columns=["gene", "go_id", "go_name"]),
        "pathways.tsv": pd.DataFrame(pathways, columns=["gene", "pathway"]),
        "leaf.bed": regions,
        "eqtl.tsv": positions.assign(leaf=rng.normal(0, 0.3, len(positions)).round(3)),
    }


def demonstrate_validation(
    folder: Path, common: Common, genes: pd.DataFrame, run: Path
) -> list[Result]:
    inputs = folder / "inputs" / "evidence"
    inputs.mkdir(parents=True, exist_ok=True)
    sites = pd.read_csv(run / "scores.tsv", sep="\t", dtype={"chrom": str, "gene": str})
    for name, table in simulate_evidence(genes, sites, common.seed).items():
        table.to_csv(inputs / name, sep="\t", index=False, header=name.endswith(".tsv"))
    tables = {name: inputs / f"{name}.tsv" for name in ("expression", "go", "pathways", "eqtl")}
    options = {"chromatin": inputs / "leaf.bed", "min_go_genes": 10, "trees": 50}
    return [validate(run, **tables, **options, **common.into(folder / "validate"))]
