"""Every command on simulated inputs of two sizes, from the command line, Python and R.

The large input has ten times the genes, SNPs, markers, environments and profile features.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import measure, measure_command, report
from tests.checkout import EXAMPLES, PICNC, ROOT, flags

FAST = {"engine": "fast"}


def simulate(folder, times):
    """Each command's arguments, in an order in which later ones can read earlier results."""
    from picnc_r.workflows.demo import diallel
    from picnc_r.workflows.demo.genome import simulate_genome

    rng = np.random.default_rng(1)
    files = simulate_genome(folder / "genome", 1, 4, 25 * times, 300 * times).files
    variants = {name: file for name, file in files.items() if name != "conservation"}
    training = {**files, **FAST, "embedder": "none", "sites": 3000 * times, "trees": 30}
    ids = [f"F{family + 1}_{n + 1:03d}" for family in range(6) for n in range(50)]
    traits = pd.DataFrame({"id": ids, "family": np.arange(300) // 50, "y": rng.normal(size=300)})
    trial = pd.read_csv(EXAMPLES / "trial.tsv", sep="\t")
    noise = rng.normal(0, 0.5, (times, len(trial)))
    trial = pd.concat(
        trial.assign(env=trial["env"] + f"-{n}", y=trial["yield"] + noise[n]) for n in range(times)
    )
    plots = pd.concat(
        trial.assign(rep=n, y=trial["y"] + rng.normal(size=len(trial))) for n in (1, 2)
    )
    profiles, samples = diallel.simulate(1, features=20 * times)
    tables = {
        "traits": traits,
        "trial": trial,
        "plots": plots,
        "profiles": profiles,
        "samples": samples,
    }
    paths = {name: folder / f"{name}.csv" for name in tables}
    for name, table in tables.items():
        table.to_csv(paths[name], index=False)
    panel = {"genotypes": files["vcf"], "phenotypes": paths["traits"], "trait": "y", **FAST}
    weights = {
        "marker_weights": folder / "run" / "scores.tsv",
        "fold": "family",
        "permutations": 20,
    }
    hybrids = {"id": "hybrid", "trait": "y", "env": "env"}
    raw = {"profiles": paths["profiles"], "samples": paths["samples"]}
    logs = {**raw, "profiles": folder / "diallel normalise" / "normalised.tsv"}
    few = {"classifiers": "svm", "repeats": 5}
    return {
        "annotate": {**variants, "embedder": "none"},
        "train": training,
        "run": training,
        "score": {**variants, "model": folder / "train"},
        "crosscheck": {"folder": folder / "train"},
        "validate": {"scores": folder / "run"},
        "kinship": {"genotypes": files["vcf"], **FAST},
        "gblup": panel,
        "predict": {"model": folder / "gblup", "genotypes": files["vcf"]},
        "prioritize": {**panel, **weights},
        "blues": {"phenotypes": paths["plots"], **hybrids, "design": "rep"},
        "met": {
            "phenotypes": paths["trial"],
            "genotypes": EXAMPLES / "parents.tsv",
            "parents": ("line", "tester"),
            **hybrids,
            **FAST,
        },
        "diallel normalise": {**raw, "batch": "batch"},
        "diallel classify": logs,
        "diallel rank": {**logs, **few},
        "diallel predict": {**logs, "trait": "biomass", "repeats": 5},
        "diallel run": {**raw, "batch": "batch", "trait": "biomass", **few},
        "diallel combining": {"phenotypes": paths["samples"], "trait": "biomass"},
    }


def from_the_shell(name, options, out):
    words = [word for word in flags({**options, "out": out}) if word != "--folder"]  # positional
    return measure_command(PICNC, *name.split(), *words, "--quiet")


def from_python(name, options):
    """A second call in one process: the work, without start-up, report or files."""
    from picnc_r.registry import load

    def work():
        return load(name)(**options, quiet=True).summary

    work()
    return work


def from_r(files, out):
    code = """a <- commandArgs(TRUE); library(picnc, lib.loc = a[1]); options(picnc.program = a[2])
    invisible(picnc_met(phenotypes = read.csv(a[3]), genotypes = a[4], id = "hybrid", trait = "y",
      parents = c("line", "tester"), engine = "fast", quiet = TRUE, out = a[5]))"""
    library = out.with_name("library")
    library.mkdir()
    subprocess.run(["R", "CMD", "INSTALL", "-l", library, ROOT], check=True, capture_output=True)
    return measure_command(
        "Rscript", "-e", code, library, PICNC, files["phenotypes"], files["genotypes"], out
    )


def main():
    for times, size in ((1, "small"), (10, "large")):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            for name, options in simulate(folder, times).items():
                shell = from_the_shell(name, options, folder / name)
                report(f"`{name}`, {size}", measure(from_python, name, options), "command", shell)
                if name == "met":
                    report(
                        f"`picnc_met()` in R, {size}",
                        from_r(options, folder / "r"),
                        "command",
                        shell,
                    )
