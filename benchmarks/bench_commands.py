"""Every command on simulated inputs of two sizes, from the command line, Python and R.

`python -m benchmarks.bench_commands routes` runs one part: commands, or routes, which are the
options that make a command take another path.
"""

import os
import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.bench_breeding import families, write_plink
from benchmarks.bench_field_trials import alpha_lattice
from benchmarks.harness import measure, measure_command, report, run_parts
from tests.checkout import EXAMPLES, PICNC, ROOT, flags

FAST = {"engine": "fast"}


def simulate(folder, times):
    """Each command's arguments, in an order in which later ones can read earlier results.

    `times` multiplies the genes, SNPs, markers, environments and profile features.
    """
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


def simulate_routes(folder, times):
    """`times` multiplies the genome, the lines, their markers and their plots."""
    from benchmarks.study import write_panel

    rng, lines, markers, envs = np.random.default_rng(2), 100 * times, 2000 * times, 6
    calls = families(rng, 4 * lines, markers)
    ids, effects = np.array([f"L{n}" for n in range(lines)]), rng.normal(size=(envs + 1, markers))
    genetic = (effects[0] + effects[1:] / 2) @ calls[:, :lines]
    env, line = np.nonzero(rng.random(genetic.shape) < 0.6)
    y = genetic[env, line] / genetic.std(axis=1).mean() + env + rng.normal(size=len(env))
    trial = pd.DataFrame({"id": ids[line], "env": env, "y": y})
    chrom, place = np.divmod(np.arange(markers), markers // 10)
    tables = {
        "trial": trial,
        "means": trial.assign(y=y - env).groupby("id", as_index=False)["y"].mean(),
        "plots": alpha_lattice(lines, 2, 10, seed=2),
        "pedigree": pd.DataFrame(
            {"id": ids, "mother": "P", "father": [f"P{n % 24}" for n in range(lines)]}
        ),
        "map": pd.DataFrame(
            {"marker": [f"m{n}" for n in range(markers)], "chrom": chrom + 1, "cM": place / times}
        ).eval("cM = 0.75 * cM"),
    }
    paths = {name: folder / f"{name}.csv" for name in tables}
    for name, table in tables.items():
        table.to_csv(paths[name], index=False)
    fitted = {"genotypes": write_plink(folder / "fitted.bed", [calls[:, :lines]])}
    new = write_plink(folder / "new.bed", [calls[:, lines:]])
    new.with_suffix(".fam").write_text("".join(f"0 C{n} 0 0 0 -9\n" for n in range(3 * lines)))
    panel = write_panel(folder, times / 2000)
    picked = {"region": f"chr1:1-{100_000 * times}", "between": ("Line1", "Line2")}
    field = {"phenotypes": paths["plots"], "trait": "y", "env": "none", "design": "rep", **FAST}
    met = {"phenotypes": paths["trial"], "trait": "y", **FAST}
    means = {**met, "phenotypes": paths["means"]}
    return {
        "score --relatives": panel,
        "score --region --between": {**panel, **picked},
        "blues --blocks": {**field, "blocks": "block", "spatial": "none"},
        "blues --blocks --row --col": {**field, "blocks": "block", "row": "row", "col": "col"},
        "met": met,
        "met --pedigree": {**met, "pedigree": paths["pedigree"]},
        "met --genotypes --gxe": {**met, **fitted, "gxe": "fa2"},
        "met --genotypes --cv": {**met, **fitted, "cv": "cv0"},
        "gblup --map": {**means, **fitted, "map": paths["map"]},
        "predict": {"model": folder / "gblup --map", "genotypes": new},
    }


def from_the_shell(name, options, out):
    if "between" in options:
        options = {**options, "between": ",".join(options["between"])}
    words = [word for word in flags({**options, "out": out}) if word != "--folder"]  # positional
    return measure_command(PICNC, *name.split(), *words, "--quiet")


def from_python(name, options):
    """A second call in one process: the work, without start-up, report or files."""
    from picnc_r.registry import load

    def work():
        return load(name)(**options, quiet=True).summary

    work()
    return work


def from_r(name, options, out, library):
    """A whole Rscript, which runs the command and reads its tables back."""
    code = """a <- commandArgs(TRUE); library(picnc, lib.loc = a[1]); options(picnc.program = a[2])
    pairs <- matrix(a[-(1:3)], 2)
    given <- lapply(split(pairs[2, ], pairs[1, ]), type.convert, as.is = TRUE)
    invisible(do.call(picnc_command, c(a[3], given, quiet = TRUE)))"""
    pairs = [
        word
        for key, value in {**options, "out": out}.items()
        for item in (value if isinstance(value, tuple) else [value])
        for word in (key, item)
    ]
    return measure_command("Rscript", "-e", code, library, PICNC, name, *pairs)


def through_each_interface(scratch, simulated):
    """The Python function comes first, so all three find compiled code and cached searches.

    Each has one core, because a function's CPU time would leave out workers that outlive it.
    """
    subprocess.run(["R", "CMD", "INSTALL", "-l", scratch, ROOT], check=True, capture_output=True)
    for times, size in ((1, "small"), (10, "large")):
        (folder := scratch / size).mkdir()
        for label, options in simulated(folder, times).items():
            name, options = label.partition(" --")[0], {**options, "threads": 1}
            function = measure(from_python, name, options)
            shell = from_the_shell(name, options, folder / label)
            in_r = from_r(name, options, folder / f"{label} in R", scratch)
            note = f"from R: {in_r.cpu_seconds:.2f} CPU s"
            report(f"`{label}`, {size}", function, "command", shell, note)


def commands(folder):
    through_each_interface(folder, simulate)


def routes(folder):
    with patch.dict(os.environ, PICNC_CACHE=str(folder / "cache")):
        through_each_interface(folder, simulate_routes)


def main(names=()):
    run_parts([commands, routes], names)


if __name__ == "__main__":
    main(sys.argv[1:])
