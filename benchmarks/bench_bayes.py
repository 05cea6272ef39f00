"""`diallel bayes` beside BGLR's Gibbs sampler of the same model, each with 10,000 draws."""

import sys

import numpy as np
import pandas as pd

from benchmarks.harness import (
    ONE_CORE,
    measure,
    measure_command,
    report,
    run_parts,
    skip,
    timed_r,
)
from picnc_r import diallel
from picnc_r.methods.diallel.convergence import convergence
from picnc_r.workflows.demo.diallel import simulate
from r_bridge.session import package_version
from tests.checkout import DATA, PICNC

HAYMAN = DATA / "diallel" / "hayman_tobacco_8x8" / "flowering.csv.gz"
R_MODEL = """
d <- read.csv(args[1]); p <- sort(unique(c(d$mother, d$father))); library(BGLR)
m <- outer(d$mother, p, "=="); f <- outer(d$father, p, "=="); self <- d$mother == d$father
pair <- paste(pmin(d$mother, d$father), pmax(d$mother, d$father))
v <- outer(pair, unique(pair[!self]), "==") + 0
random <- list(m + f, m - f, m * f, v, v * ifelse(d$mother < d$father, 1, -1))
terms <- c(list(list(X = cbind(self, model.matrix(~ factor(d$block))[, -1]), model = "FIXED")),
           lapply(random, function(z) list(X = z, model = "BRR", df0 = 0.4, S0 = 0.4)))
"""
R_FIT = """BGLR::BGLR(d$y, ETA = terms, nIter = 10800, burnIn = 800, thin = 1, df0 = 0.4, S0 = 0.4,
                      saveAt = paste0(args[2], "/"), verbose = FALSE)"""


def ours(path):
    options = {"trait": "y", "design": "block", "protocol": "paper", **ONE_CORE}
    diallel.bayes(path, iterations=100, **options)  # loads the compiled code
    return lambda: diallel.bayes(path, iterations=2500, **options).record["details"]["convergence"]


def beside_bglr(step, plots, folder):
    plots[["mother", "father", "block", "y"]].to_csv(path := folder / "plots.csv", index=False)
    found = measure(ours, path)
    peer, note = None, f"at least {found.value['ess']:.0f} effective draws"
    if package_version("BGLR"):
        peer = timed_r(R_MODEL, R_FIT, path, folder)
        variances = np.column_stack([np.loadtxt(file)[800:] for file in folder.glob("*var?.dat")])
        note += f"; BGLR's variances {convergence(np.log(variances)[:, None])[1].min():.0f}"
    report(step, found, "BGLR", peer, note)
    return path


def hayman(folder):
    step = "diallel bayes, Hayman's 8 x 8 diallel of 1951"
    if not HAYMAN.exists():
        skip(step, f"{HAYMAN.parent.name} is absent")
        return
    plots = pd.read_csv(HAYMAN).query("year == 1951")
    named = plots.rename(columns={"female": "mother", "male": "father", "day": "y"})
    words = "--phenotypes", beside_bglr(step, named, folder), "--trait", "y", "--design", "block"
    whole = measure_command(PICNC, "diallel", "bayes", *words, "--quiet", "--out", folder / "out")
    report("The whole command, with its report", whole)


def simulated(folder):
    plots = simulate(1, lines=30, features=4, made=0.5)[1]
    step = f"diallel bayes, {len(plots):,} simulated plots of 30 parents"
    beside_bglr(step, plots.rename(columns={"batch": "block", "biomass": "y"}), folder)


def main(names=()):
    run_parts([hayman, simulated], names)


if __name__ == "__main__":
    main(sys.argv[1:])
