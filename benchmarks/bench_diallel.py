"""The diallel steps against plain scikit-learn loops and plain R, each on one core."""

import tempfile
import warnings
from functools import partial
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import harness
from benchmarks.harness import ONE_CORE
from picnc_r import diallel
from picnc_r.core.workers import Workers
from picnc_r.methods import diallel as methods
from picnc_r.methods.diallel import screening
from picnc_r.methods.diallel.classifiers import CLASSIFIERS, Classifiers
from picnc_r.methods.diallel.inheritance import learnable
from picnc_r.methods.forest.random_forest import FastForest
from picnc_r.workflows.demo.diallel import simulate
from picnc_r.workflows.diallel.data import read_study
from picnc_r.workflows.diallel.options import Scaling
from r_bridge.session import package_version
from tests.checkout import DATA, PICNC

MAIZE = DATA / "diallel" / "maize_root_metabolites"
PEER_METABOLITES, PEER_REPEATS = 3, 3

R_TABLES = """
X <- log10(as.matrix(read.csv(args[1], row.names = 1))); s <- read.csv(args[2])
g <- factor(s$genotype); b <- factor(s$batch); X <- X[, seq_len(as.integer(args[4]))]
h <- unique(s[s$mother != s$father, c("genotype", "mother", "father")])
loaded <- loadNamespace("limma")
"""
R_STEPS = """
result <- switch(args[3],
  normalise = apply(X, 2, function(y) {
    f <- lm(y ~ b + g, na.action = na.exclude); e <- c(0, coef(f)[2:nlevels(b)])[b]
    replace(y - e + mean(e), which(abs(rstudent(f)) > 4), NA) }),
  classify = {
    D <- model.matrix(~ 0 + g); colnames(D) <- levels(g)
    pairs <- paste0(h$genotype, "-", c(h$mother, h$father))
    C <- limma::makeContrasts(contrasts = pairs, levels = D)
    f <- limma::eBayes(limma::contrasts.fit(limma::lmFit(t(X), D), C))
    apply(f$p.value, 2, p.adjust, "BH") },
  combining = {
    p <- unique(c(s$mother, s$father)); Z <- outer(s$mother, p, "==") + outer(s$father, p, "==")
    anova(lm(s$biomass ~ b + Z + paste(pmin(s$mother, s$father), pmax(s$mother, s$father)) + g)) }
)
"""


def scikit_learn_screen():
    from sklearn.cross_decomposition import PLSRegression
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.model_selection import StratifiedKFold
    from sklearn.svm import SVC
    from threadpoolctl import threadpool_limits

    samples = pd.read_csv(MAIZE / "samples.csv.gz", index_col=0).query("origin == 'Eu'")
    levels = pd.read_csv(MAIZE / "reference/normalised_log10.csv.gz", index_col=0)
    levels = levels.loc[samples.index].fillna(levels.mean())
    levels = (levels - levels.mean()) / levels.std()
    of = {name: rows.to_numpy() for name, rows in levels.groupby(samples["genotype"])}
    labels = pd.read_csv(MAIZE / "reference/eu_normalised_labels_bh01.csv.gz", index_col=0)
    counts = labels.apply(pd.Series.value_counts, axis=1)
    labels = labels[(counts.max(axis=1) < 9) & (counts.min(axis=1) > 1)].head(PEER_METABOLITES)
    rng = np.random.default_rng(1)

    def fold(x, y, test):
        onehot = pd.get_dummies(y).to_numpy(float)
        pls = PLSRegression(2 * onehot.shape[1], scale=False).fit(x, onehot)
        scores, new = pls.transform(x), pls.transform(test)
        SVC(kernel="linear", C=100).fit(x, y).predict(test)
        LDA(solver="lsqr", shrinkage="auto").fit(x, y).predict(test)
        RandomForestClassifier(500).fit(x, y).predict(test)
        LDA().fit(scores[:, :2], y).predict(new[:, :2])
        RandomForestClassifier(500).fit(scores, y).predict(new)

    def work():
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            for real in labels.to_numpy().repeat(PEER_REPEATS, axis=0):
                x = np.block([[rng.permutation(of[p]) for p in h.split("x")] for h in labels])
                for y in (real.repeat(6), rng.permutation(real).repeat(6)):
                    for train, test in StratifiedKFold(3, shuffle=True).split(x, y):
                        fold(x[train], y[train], x[test])

    return work


def published_protocol(folder):
    peer = harness.measure(scikit_learn_screen).times(69 * 25 / PEER_METABOLITES / PEER_REPEATS)
    for protocol in ("default", "paper"):
        out = folder / protocol
        ours = harness.measure_command(
            *(PICNC, "diallel", "run", "--profiles", MAIZE / "metabolites_log10.csv.gz"),
            *("--samples", MAIZE / "samples.csv.gz", "--batch", "batch", "--only", "origin=Eu"),
            *("--alpha", 0.01, "--protocol", protocol, "--threads", 1, "--quiet", "--out", out),
        )
        step = f"diallel run --protocol {protocol}, maize roots"
        if protocol == "paper":
            scaled = f"peer timed on {PEER_METABOLITES} metabolites x {PEER_REPEATS} repeats"
            harness.report(step, ours, "scikit-learn loop", peer, scaled)
        else:
            harness.report(step, ours)


def our_step(step, profiles, samples):
    logs = pd.read_csv(profiles, index_col=0).apply(np.log10)
    calls = {
        "normalise": lambda: diallel.normalise(profiles, samples, batch="batch", **ONE_CORE),
        "classify": lambda: diallel.classify(logs, samples, **ONE_CORE),
        "combining": lambda: diallel.combining(
            samples, trait="biomass", design="batch", **ONE_CORE
        ),
        "predict": lambda: diallel.predict(logs, samples, trait="biomass", repeats=50, **ONE_CORE),
    }
    small = simulate(1, lines=5, features=8, made=1)
    diallel.run(*small, trait="biomass", repeats=2, classifiers="svm", **ONE_CORE)  # starts R
    return lambda: calls[step]().summary  # R's objects cannot leave this process


def scikit_learn_split(profiles, samples):
    """The ranking of one training set, for five features: the bulk of a nested validation."""
    from sklearn.svm import SVC

    logs = pd.read_csv(profiles, index_col=0).apply(np.log10)
    sheet = pd.read_csv(samples, index_col=0)
    classes = diallel.classify(logs, samples, **ONE_CORE)
    labels = classes.labels[classes.classes["balanced"]].set_index("feature")
    means = logs.groupby(sheet["genotype"]).mean().loc[sheet["mother"].unique()]
    means = (means - means.mean()) / means.std()
    training = labels.head(5).sample(frac=0.6, axis=1, random_state=1)
    x = np.block([[means.loc[p].to_numpy() for p in name.split("x")] for name in training])

    def work():
        for y in training.to_numpy(float):
            for label in np.unique(y):
                SVC(kernel="linear", C=100).fit(x, y == label)
        return min(len(labels), 200) / len(training)

    return work


def simulated_steps(folder, lines, features):
    files = folder / "profiles.csv", folder / "samples.csv"
    for table, path in zip(simulate(7, lines, features, made=0.6), files, strict=True):
        table.to_csv(path, index=False)
    size = f"{lines} parents, {features:,} features"
    for step in ("normalise", "classify", "combining"):
        share = min(1, 100 / features) if step == "normalise" else 1
        peer = harness.timed_r(R_TABLES, R_STEPS, *files, step, int(features * share)).times(
            1 / share
        )
        note = "peer timed on 100 features" * (share < 1)
        ours = harness.measure(our_step, step, *files)
        harness.report(f"diallel {step}, {size}", ours, "plain R", peer, note)
    peer = harness.measure(scikit_learn_split, *files)
    harness.report(
        f"diallel predict, 50 splits, {size}",
        harness.measure(our_step, "predict", *files),
        "scikit-learn SVC",
        peer.times(50 * peer.value),
        "peer: the nested ranking alone, timed on 5 features of one split",
    )


def transcriptome(transcripts, parents=6, hybrids=30, seed=1):
    """Simulated read counts of three replicates, and the samples with their biomass.

    A transcript is additive (30%), dominant (30%), overdominant (15%), maternal (5%) or only
    noise (20%). It has its own level, spread among parents, dispersion and deviation in each cross.
    """
    rng = np.random.default_rng(seed)
    crosses = np.array(list(permutations(range(parents), 2)))
    in_ring = (crosses[:, 0] + 1) % parents == crosses[:, 1]
    crosses = crosses[np.sort(np.lexsort((rng.random(len(crosses)), ~in_ring))[:hybrids])]
    mothers, fathers = np.vstack([np.arange(parents).repeat(2).reshape(-1, 2), crosses]).T
    is_hybrid = (mothers != fathers)[:, None]
    kind = rng.choice(5, transcripts, p=[0.3, 0.3, 0.15, 0.05, 0.2])
    spread = rng.lognormal(0, 0.5, transcripts) * (kind != 4)
    kinship = rng.normal(size=(2, transcripts))[np.arange(parents) % 2]  # two heterotic groups
    inbred = spread * (0.6 * kinship + 0.8 * rng.normal(size=(parents, transcripts)))
    half = (inbred[mothers] - inbred[fathers]) / 2
    degree = rng.choice([-1, 1], transcripts) * rng.uniform(0.7, 1.3, transcripts)
    logs = inbred[fathers] + half + np.abs(half) * degree * np.array([0, 1, 2, 0, 0])[kind]
    logs += half * (kind == 3) + 0.25 * spread * is_hybrid * rng.normal(size=logs.shape)
    biomass = 50 + 15 * is_hybrid[:, 0] + 3 * logs[:, :3].sum(axis=1)

    genotype, day = np.divmod(np.arange(3 * len(mothers)), 3)
    logs = (
        logs[genotype] + rng.normal(8, 1.5, transcripts) + rng.normal(0, 0.2, (3, transcripts))[day]
    )
    logs += rng.normal(size=logs.shape) * rng.lognormal(-1.6, 0.4, transcripts)
    counts = rng.poisson(2**logs * rng.uniform(0.7, 1.4, (len(logs), 1)))
    names = np.array([f"L{line + 1}" for line in range(parents)], object)
    cross = np.where(is_hybrid[:, 0], names[mothers] + "x" + names[fathers], names[mothers])
    samples = pd.DataFrame(
        {
            "sample": [f"S{i + 1}" for i in range(len(genotype))],
            "genotype": cross[genotype],
            "mother": names[mothers[genotype]],
            "father": names[fathers[genotype]],
            "batch": day,
            "biomass": rng.normal(biomass[genotype], 3).round(2),
        }
    )
    genes = pd.Index([f"T{i + 1}" for i in range(transcripts)], name="transcript")
    return pd.DataFrame(counts.T, genes, samples["sample"]).reset_index(), samples


def long_step(step, profiles, samples):
    """A part of one of the two steps that grow with the repeats; the value scales it to all."""
    study, one = read_study(profiles, samples, Scaling(batch=["batch"])), Workers(1)
    cleaned = methods.normalise(study.diallel).diallel
    labels = methods.inheritance_classes(cleaned).labels
    hybrids, trait = methods.Labelled.of(cleaned, labels), study.trait(cleaned, "biomass", ())
    balanced, engine = learnable(hybrids.labels)[1], FastForest(one)
    patterns = len(np.unique(np.nan_to_num(balanced, nan=9), axis=0))
    whole = Classifiers(hybrids.parents, engine, in_order=None)
    predict = partial(methods.predict_trait, cleaned, labels, trait, workers=one)

    def errors(learners, y):
        return screening._errors(hybrids, CLASSIFIERS, learners, 1, 1, y[None])

    calls = {
        "screen": (lambda: methods.screen(hybrids, repeats=1, engine=engine, workers=one), 25),
        "trait": (lambda: predict(repeats=20), 25),
        "whole forests": (lambda: [errors(whole, y) for y in balanced[:5]], 25 * patterns / 5),
    }
    for learners in (whole, Classifiers.of(hybrids, engine)):  # Numba loads its kernels
        errors(learners, balanced[0])
    predict(repeats=2, permutations=19)

    def work():
        calls[step][0]()
        return calls[step][1], patterns

    return work


def transcriptomes(folder):
    """The default `run` on 30 hybrids: a whole command with the fewest repeats, plus the rest."""
    totals = []
    for transcripts in (2_000, 20_000):
        files = folder / "profiles.csv", folder / "samples.csv"
        for table, path in zip(transcriptome(transcripts), files, strict=True):
            table.to_csv(path, index=False)
        parts = {
            s: harness.measure(long_step, s, *files) for s in ("screen", "trait", "whole forests")
        }
        screened, predicted, whole = (part.times(part.value[0]) for part in parts.values())
        once = harness.measure_command(
            *(PICNC, "diallel", "run", "--profiles", files[0], "--samples", files[1]),
            *("--batch", "batch", "--trait", "biomass", "--classifiers", "lda", "--repeats", 2),
            *("--threads", 1, "--quiet", "--out", folder / str(transcripts)),
        )
        costs = np.array(
            [(m.seconds, m.cpu_seconds, m.peak_mb) for m in (screened, predicted, once)]
        )
        totals.append(harness.Measurement(*costs[:, :2].sum(axis=0), costs[:, 2].max()))
        note = (
            f"scaled; {parts['screen'].value[1]:,} patterns of labels; CPU s of the screen, the "
            f"trait and the rest: {costs[:, 1].round()}"
        )
        step = f"diallel run, 30 hybrids, {transcripts:,} simulated transcripts"
        harness.report(step, totals[-1], "its screen with whole forests", whole, note)
    harness.report("The same, 2,000 transcripts", totals[0], "20,000", totals[1])


def main():
    if not package_version("limma"):
        harness.skip("diallel", "limma is not installed")
        return
    with tempfile.TemporaryDirectory() as scratch:
        simulated_steps(Path(scratch), 10, 100)
        simulated_steps(Path(scratch), 20, 1000)
        transcriptomes(Path(scratch))
        if MAIZE.exists():
            published_protocol(Path(scratch))
        else:
            harness.skip("diallel, published protocol", f"{MAIZE.name} is absent")
