"""A small run of each command that `crosscheck` takes, all made from simulated DataFrames."""

import numpy as np
import pandas as pd

from picnc_r.registry import load
from picnc_r.workflows.demo import diallel
from tests.support import need_r

RNG = np.random.default_rng(3)
LINES, MARKERS = [f"g{k}" for k in range(48)], [f"m{k}" for k in range(60)]
FAMILY = np.arange(48) % 3
SHARED = RNG.binomial(1, 0.5, (3, 60))[FAMILY]
CALLS = 2.0 * np.where(RNG.random((48, 60)) < 0.6, SHARED, RNG.binomial(1, 0.5, (48, 60)))
EFFECTS = (CALLS - 1) @ RNG.normal(size=(60, 8)) / 7
GENOTYPES = pd.DataFrame(np.where(RNG.random(CALLS.shape) < 0.03, np.nan, CALLS), LINES, MARKERS)
WEIGHTS = pd.DataFrame({"marker": MARKERS, "weight": RNG.random(60) ** 3})
MAP = pd.DataFrame({"marker": MARKERS, "chrom": np.arange(60) // 30, "cM": np.arange(60) % 30 * 4})


def means(envs):
    rng, parts = np.random.default_rng(1), []
    for k, env in enumerate(envs):
        x, noise = rng.normal(size=48), rng.normal(0, 0.6, (2, 48))
        y = k + EFFECTS[:, 0] * (1 + k / 4) + 0.6 * EFFECTS[:, 2 + k] + 0.3 * x + noise[0]
        traits = {"y": y, "y2": EFFECTS[:, 1] + noise[1], "x": x}
        parts.append(pd.DataFrame({"id": LINES, "env": env, "family": FAMILY, **traits}))
    return pd.concat(parts, ignore_index=True).sample(frac=0.92, random_state=1)


def with_large_effects():
    """Of two markers, one of which is a column too."""
    table = means("a").drop(columns="env")
    calls = CALLS[table["id"].map(LINES.index)]
    return table.assign(y=table["y"] + 2 * calls[:, 20] + calls[:, 9], m9=calls[:, 9])


def two_traits():
    """Each with its own interaction."""
    table = means("ab")
    own = EFFECTS[table["id"].map(LINES.index), 5 + (table["env"] == "a")]
    return table.assign(y2=table["y2"] + own)


def programme():
    """Two sites over three years, with better lines entering each year."""
    table = means("abcdef")
    order, line = table["env"].map("abcdef".index), table["id"].map(LINES.index)
    table = table.assign(site=order % 2, year=2020 + order // 2)
    recurring = EFFECTS[line, 1] * (order % 2 - 0.5) + EFFECTS[line, 7] * (order // 2 == 1)
    return table.assign(y=table["y"] + recurring + line % 3)[line % 3 <= order // 2]


def hybrids():
    rng, (line, tester) = np.random.default_rng(1), np.indices((14, 4)).reshape(2, -1)
    tester, differ = tester + 14, np.abs(CALLS[line] - CALLS[tester + 14]) @ rng.normal(size=60) / 9
    crosses = pd.DataFrame({"line": np.take(LINES, line), "tester": np.take(LINES, tester)})
    values = (EFFECTS[line] + EFFECTS[tester]) / 2
    y = (values[:, 0] + differ + 0.6 * values[:, 2 + k] + rng.normal(0, 0.4, 56) for k in range(3))
    parts = [crosses.assign(env=env, y=own) for env, own in zip("abc", y, strict=True)]
    return pd.concat(parts, ignore_index=True).sample(frac=0.8, random_state=1)


def plots():
    """Lines in three replicates, with a trend along the field's rows."""
    rng, (row, col) = np.random.default_rng(1), np.indices((15, 6)).reshape(2, -1)
    line, x = np.concatenate([rng.permutation(30) for _ in range(3)]), rng.normal(size=90)
    y = EFFECTS[line, 0] + np.sin(row / 2 + col) + x * (0.3 + EFFECTS[line, 1] / 2)
    design = {
        "id": np.take(LINES, line),
        "rep": [f"R{k}" for k in row // 5],
        "row": row,
        "col": col,
    }
    return pd.DataFrame(design).assign(x=x, y=y + rng.normal(0, 0.4, 90) + 9 * (np.arange(90) == 7))


def evidence():
    rng, genes = np.random.default_rng(1), [f"gene{k}" for k in range(150)]
    gene, constraint = np.repeat(np.arange(150), 1 + rng.poisson(4, 150)), rng.random(150)
    picnc = (constraint[gene] + rng.random(len(gene))) / 2
    sites = {"gene": np.take(genes, gene), "chrom": gene // 50, "pos": 1 + np.arange(len(gene))}
    known = {"maf": rng.uniform(0, 1 - picnc) / 2, "sift": rng.uniform(0, 1 - picnc)}
    levels = np.exp(2 * constraint[:, None] + rng.normal(size=(150, 3))) - 0.9
    terms = [(g, f"GO:000000{k}") for k in range(3) for g in rng.choice(genes, 40, False)]
    return {
        "scores": pd.DataFrame({**sites, "picnc": picnc, **known}),
        "expression": pd.DataFrame(levels.clip(0), genes, ["leaf", "root", "seed"]),
        "go": pd.DataFrame(terms, columns=["gene", "go_id"]),
        "chromatin": pd.DataFrame({"chrom": [0, 1], "start": [0, 300], "end": [100, 400]}),
    }


def lmm(formula, **more):
    data = plots().drop(index=7).eval("shaded = 1 * (col > 2)")
    return "lmm", {"formula": formula, "data": data, "means": "rep", "contrasts": "rep", **more}


def genomic(command, envs="a", **more):
    phenotypes = means(envs) if envs[1:] else means(envs).drop(columns="env")
    return command, {"phenotypes": phenotypes, "genotypes": GENOTYPES, "trait": "y", **more}


PROFILES, SAMPLES = diallel.simulate(1, lines=8, features=12, made=0.3)
KINSHIP = pd.DataFrame((CALLS - 1) @ (CALLS - 1).T / 60, LINES, LINES)
FIELD = {"design": "rep", "covariates": "x", "row": "row", "col": "col", "spatial": "ar1-nugget"}
INDEX = {"trait": ["y", "y2"], "index": {"y": 1, "y2": 2}, "map": MAP, "top_parents": 6}
HYBRIDS = {"phenotypes": hybrids(), "parents": ("line", "tester"), "dominance": True}
SEASONS = {"location": "site", "year": "year", "cv": "cv0"}
SHUFFLES = {"marker_weights": WEIGHTS, "percentile": [0, 50], "permutations": 3}
LOCI = {"genotypes": GENOTYPES, "trait": "y", "marker_weights": WEIGHTS, "fold": "family"}
LOCI |= {"covariates": "m9", "map": MAP, "top_parents": 5}
LOGS = {"design": "rep", "transform": "log", "checks": ["g0", "g1"]}
CLONES = pd.DataFrame(np.abs(2 * CALLS - RNG.binomial(2, 0.3, CALLS.shape)), LINES, MARKERS)
TETRAPLOID = {"genotypes": CLONES.where(GENOTYPES.notna()), "ploidy": 4, "map": MAP}
ELDERS = np.take(LINES, FAMILY[6:] + 3 * RNG.integers(np.arange(6, 48) // 3, size=(2, 42)))
PEDIGREE = pd.DataFrame({"id": LINES[6:], "mother": ELDERS[0], "father": ELDERS[1]})
SINGLE_STEP = TETRAPLOID | {"genotypes": CLONES[8:], "pedigree": PEDIGREE}
JOINT = {"trait": ["y", "y2"], "joint": True, "line": False, "cv": "cv1", "folds": 2, "repeats": 1}
RUNS = {
    "kinship of a pedigree": ("kinship", {"genotypes": GENOTYPES[::2], "pedigree": PEDIGREE}),
    "gblup of clones": genomic("gblup", **INDEX | TETRAPLOID, dominance=True, coancestry=0.13),
    "gblup in a single step": genomic("gblup", **SINGLE_STEP, coancestry=0.12),
    "kinship": ("kinship", {"genotypes": GENOTYPES, "markers_in": "columns"}),
    "blues": ("blues", {"phenotypes": plots(), "trait": "y", **FIELD}),
    "blues of logs": ("blues", {"phenotypes": plots().eval("y = 2**y"), "trait": "y", **LOGS}),
    "gblup": genomic("gblup", fold="family", covariates="x", **INDEX),
    "gblup of loci": ("gblup", {"phenotypes": with_large_effects(), **LOCI}),
    "prioritize": genomic("prioritize", fold="family", **SHUFFLES),
    "met": genomic("met", **HYBRIDS, cv="cv1", folds=2, repeats=1),
    "gblup of two traits": genomic("gblup", fold="family", covariates="x", joint=True, **INDEX),
    "met of two traits": genomic("met", phenotypes=two_traits(), **JOINT),
    "met by factors": genomic("met", "abcd", gxe="fa1", line=False),
    "met over years": ("met", {"phenotypes": programme(), "trait": "y", **SEASONS}),
    "lmm": lmm("y ~ rep * x + (x | id)", new=plots()[["id", "rep", "x"]].head(3)),
    "lmm of relatives": lmm("y ~ rep + (1 | rel(id, K))", matrices={"K": KINSHIP}, residual="rep"),
    "lmm at numbers": lmm(
        "y ~ rep * shaded + x + (1 | id)", means="x", contrasts=["shaded", "rep"]
    ),
    "lmm without a residual": lmm("y ~ rep + (0 + rep | id)"),
    "lmm of a mean": lmm("y ~ 1 + (1 | id)", means=(), contrasts=()),
    "validate": ("validate", {**evidence(), "percentiles": [50, 80]}),
    "classify": ("diallel classify", {"profiles": PROFILES, "samples": SAMPLES, "batch": "batch"}),
}
PACKAGES = {"lmm": ["lmerTest", "emmeans"], "validate": ["mgcv"], "diallel classify": ["limma"]}


def make(name, folder=None):
    command, arguments = RUNS[name]
    need_r("MASS", *PACKAGES.get(command, ()))
    return load(command)(**arguments, engine="fast", threads=1, quiet=True, out=folder)
