"""The `demo` command."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from picnc_r.constraint.run import run
from picnc_r.errors import PicncError
from picnc_r.running.command import summaries_begin_with
from picnc_r.running.options import AtLeast, Common, Engine, File
from picnc_r.running.result import Result
from picnc_r.running.signature import checked
from picnc_r.showcase import diallel, evidence, panel, trial
from picnc_r.showcase.genome import SimulatedGenome, simulate_genome

_NOTICE = "SIMULATED.txt"


@dataclass(frozen=True)
class Demo:
    summary: str
    results: list[Result]
    recovery: float  # Spearman's correlation of the scores with the planted constraint

    def __repr__(self) -> str:
        return self.summary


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
    """Simulate ordinary input files with planted signals, and run every workflow on them."""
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
            *evidence.demonstrate(home, common, simulated.genes, home / "run"),
            *panel.demonstrate(home, common, vcf, simulated.effects, scores),
            *trial.demonstrate(home, common),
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


def _recovery(ranked: Result, simulated: SimulatedGenome) -> float:
    missense = ranked.scores.query("consequence == 'missense'")
    both = missense.merge(simulated.effects, on=["chrom", "pos", "ref", "alt"])
    return float(both["picnc"].corr(both["constraint"], method="spearman"))


def _report_of(result: Any) -> Path:
    return Path(result.record["arguments"]["out"]) / "report.html"
