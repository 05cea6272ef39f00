"""Simulated panels and trials, reference answers, and the models in plain NumPy."""

import json

import numpy as np
import pandas as pd
import pytest

import picnc_r
from tests.support import need_r, shared

ENGINES = pytest.mark.parametrize("engine", ["fast", "r"])
COMPONENTS = {
    **{"G": "additive", "A": "additive", "AxE": "additive:env", "CDS": "weighted"},
    **{"D": "dominance", "DxE": "dominance:env", "E": "residual"},
}


def options(engine="fast", *packages):
    if engine == "r":
        need_r(*(packages or ("qgg", "AGHmatrix")))
    return {"engine": engine, "threads": 1, "quiet": True}


def data(relative):
    return shared(f"breeding/{relative}")


def reference(relative):
    return json.loads(data(relative).read_text())


def frame(relative, *text_columns):
    return pd.read_csv(data(relative), dtype=dict.fromkeys(text_columns, str))


def assert_variances(table, theta):
    found = table.set_index("component")
    assert set(found.index) == {COMPONENTS[name] for name in theta}
    for name, value in theta.items():
        assert found.loc[COMPONENTS[name], "variance"] == pytest.approx(value, rel=1e-4)
        assert found.loc[COMPONENTS[name], "at_boundary"] == (value == 0)


def assert_predictions(found, expected, observed):
    assert np.abs(np.asarray(found) - np.asarray(expected)).max() < 1e-4 * np.std(observed)


def assert_kinship(table, folder, summary):
    matrix = table.set_index("id")
    corner = frame(f"{folder}/reference/{summary['corner']}", "id").set_index("id")
    np.testing.assert_allclose(matrix.loc[corner.index, corner.index], corner, atol=1e-7)
    assert np.trace(matrix) == pytest.approx(summary["trace"], rel=1e-7)
    assert (matrix.to_numpy() ** 2).sum() == pytest.approx(summary["sum_of_squares"], rel=1e-7)


def dosage_table(dosages, prefix="L"):
    count, markers = dosages.shape
    table = pd.DataFrame(dosages, columns=[f"m{j}" for j in range(markers)])
    table.insert(0, "line", [f"{prefix}{i}" for i in range(count)])
    return table


def panel(seed=0, size=60, markers=120):
    """Genotypes, and phenotypes with a heritable trait `y` in four families."""
    rng = np.random.default_rng(seed)
    dosages = rng.binomial(2, rng.uniform(0.1, 0.9, markers), (size, markers))
    genetic = dosages @ rng.normal(size=markers)
    y = 10 + (genetic - genetic.mean()) / genetic.std() + rng.normal(0, 0.6, size)
    genotypes = dosage_table(dosages)
    families = [f"F{i % 4}" for i in range(size)]
    return genotypes, pd.DataFrame({"id": genotypes["line"], "y": y, "family": families})


def hybrid_trial(seed=0, parents=14, hybrids=45, envs=4, kept=0.85, markers=80):
    """Inbred parents' genotypes, and records with additive, dominance and interaction effects."""
    rng = np.random.default_rng(seed)
    gametes = rng.binomial(1, rng.uniform(0.2, 0.8, markers), (parents, markers))
    pairs = rng.permutation(np.column_stack(np.triu_indices(parents, 1)))[:hybrids]
    a, b = gametes[pairs.T]
    y = 10 + np.arange(envs) + rng.normal(0, 0.6, (hybrids, envs))
    for codes, size in ((a + b, 1.0), (a ^ b, 0.7)):
        effects = rng.normal(size=(markers, 1)) + 0.6 * rng.normal(size=(markers, envs))
        values = (codes - codes.mean(axis=0)) @ effects
        y += size * values / values.std()
    hybrid, env = np.nonzero(rng.random(y.shape) < kept)
    records = pd.DataFrame({"id": hybrid, "env": env, "mother": pairs[hybrid, 0]})
    records = records.assign(father=pairs[hybrid, 1]).astype(str).radd(["H", "E", "P", "P"])
    return dosage_table(2 * gametes, "P"), records.assign(y=y[hybrid, env])


def vanraden(dosages, p=None):
    p = dosages.mean(axis=0) / 2 if p is None else p
    return (dosages - 2 * p) @ (dosages - 2 * p).T / np.sum(2 * p * (1 - p))


def vitezica(dosages, p=None):
    p = dosages.mean(axis=0) / 2 if p is None else p
    codes = np.choose(dosages.astype(int), [-2 * p**2, 2 * p * (1 - p), -2 * (1 - p) ** 2])
    return codes @ codes.T / np.sum((2 * p * (1 - p)) ** 2)


def dense_reml(y, x, matrices, variances):
    """The log-likelihood, its gradient and P, straight from their definitions."""
    v = sum(variance * matrix for variance, matrix in zip(variances, matrices, strict=True))
    inverse = np.linalg.inv(v)
    fixed = x.T @ inverse @ x
    p = inverse - inverse @ x @ np.linalg.solve(fixed, x.T @ inverse)
    loglik = -(np.linalg.slogdet(v)[1] + np.linalg.slogdet(fixed)[1] + y @ p @ y) / 2
    return loglik, np.array([y @ p @ m @ p @ y - np.sum(p * m) for m in matrices]) / 2, p


def tabular_pedigree(parents):
    """A, row by row. An unknown parent is -1, which points at a row of zeros."""
    a = np.zeros((len(parents) + 1,) * 2)
    for i, (mother, father) in enumerate(parents):
        a[i, :i] = a[:i, i] = (a[mother, :i] + a[father, :i]) / 2
        a[i, i] = 1 + a[mother, father] / 2
    return a[:-1, :-1]


POTATO = ["total.yield", "vine.maturity", "fry.color"]


def potato():
    """The genotyped clones that have all three traits, and their tetraploid kinship."""
    dosages = frame("potato_single_step/dosages.csv.gz")
    dosages = dosages.set_index(dosages.columns[0])
    p, centred = dosages.mean() / 4, dosages - dosages.mean()
    means = frame("potato_single_step/means.csv.gz").query("genotyped").dropna()
    return means, centred @ centred.T / (4 * p * (1 - p)).sum()


def met(records, genotypes=None, **settings):
    return picnc_r.met(records, genotypes, **{"trait": "y", **options(), **settings})
