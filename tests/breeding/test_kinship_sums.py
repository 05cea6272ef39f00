"""Kinships and imputation, against plain statements of their formulas."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import picnc_r
from picnc_r.methods.genomic.alignment import AlignedCalls
from picnc_r.methods.genomic.candidates import Candidates
from picnc_r.methods.genomic.imputation import Imputer
from picnc_r.methods.genomic.kernels import Additive
from picnc_r.methods.genomic.panel import Panel
from picnc_r.methods.genomic.products import add_call_products
from tests.breeding.helpers import ENGINES, dosage_table, options, vanraden, vitezica


@given(st.integers(1, 600), st.integers(1, 300))
def test_bit_counts_are_cross_products(markers, individuals):
    calls = np.random.default_rng(markers).integers(0, 3, (markers, individuals)).astype(np.float32)
    total = np.zeros((individuals, individuals))
    assert add_call_products(calls, total)
    np.testing.assert_array_equal(total, np.tril((calls - 1).T @ (calls - 1)))
    calls[-1, -1] = 0.5
    assert not add_call_products(calls, total)


@ENGINES
def test_matrices_are_vanradens_and_vitezicas(engine):
    dosages = np.random.default_rng(0).binomial(2, np.linspace(0, 1, 70), (20, 70))
    result = picnc_r.kinship(dosage_table(dosages), **options(engine, "AGHmatrix"))
    np.testing.assert_allclose(result.additive.iloc[:, 1:], vanraden(dosages), atol=1e-12)
    np.testing.assert_allclose(result.dominance.iloc[:, 1:], vitezica(dosages), atol=1e-12)


@ENGINES
def test_heterozygous_parents_give_expected_genotypes(engine):
    parents = np.random.default_rng(1).choice(3, (5, 60), p=[0.45, 0.1, 0.45])
    pairs = np.column_stack(np.triu_indices(4, 1))
    crosses = pd.DataFrame(pairs[[0, *range(6)]], columns=["a", "b"]).astype(str).radd("L")
    settings = {"parents": ("a", "b"), **options(engine, "AGHmatrix")}
    result = picnc_r.kinship(dosage_table(parents), crosses, **settings)
    a, b = parents[pairs.T] / 2
    p = (a + b).mean(axis=0) / 2
    codes = (1 - a) * (1 - b) * -2 * p**2 + (a + b - 2 * a * b) * 2 * p * (1 - p)
    codes += a * b * -2 * (1 - p) ** 2
    expected = codes @ codes.T / np.sum((2 * p * (1 - p)) ** 2)
    np.testing.assert_allclose(result.additive.iloc[:, 1:], vanraden(a + b), atol=1e-12)
    np.testing.assert_allclose(result.dominance.iloc[:, 1:], expected, atol=1e-12)


def nearest_neighbours(calls, chrom, reach):
    filled = calls.copy()
    for marker, i in np.argwhere(np.isnan(calls)):
        offset = np.arange(len(calls)) - marker
        window = calls[(-reach < offset) & (offset <= reach) & (chrom == chrom[marker])]
        window, donors = window[~np.isnan(window[:, i])], ~np.isnan(calls[marker])
        distances = np.nan_to_num(np.abs(window[:, donors] - window[:, [i]]), nan=1).sum(axis=0)
        is_call = calls[marker, donors] == np.arange(3)[:, None]
        votes = (is_call & (distances == distances.min())).sum(axis=1)
        filled[marker, i] = np.argmax(votes * calls.shape[1] + is_call.sum(axis=1))
    return filled


@given(st.integers(0, 1000), st.integers(1, 32), st.integers(9, 12), st.sampled_from([2, 1.8]))
def test_neighbours_vote_as_plainly_stated(seed, reach, size, two):
    rng = np.random.default_rng(seed)
    calls = rng.choice([0, 1, two, np.nan], (90, size), p=[0.4, 0.1, 0.4, 0.1]).astype(np.float32)
    chrom, panel = np.where(np.arange(90) < 70, "1", "2"), Panel.of(calls.T)
    panel = replace(panel, markers=panel.markers.assign(chrom=chrom, pos=np.arange(90) + 1))
    imputer = Imputer(panel, "neighbours", reach)
    imputer.window = "adjacent"
    found = imputer.of_panel().dosages(np.arange(90))
    voted = nearest_neighbours(np.rint(calls), chrom, reach)
    np.testing.assert_array_equal(found, np.where(np.isnan(calls), voted, calls))


def test_hundreds_who_lack_one_call_vote_as_plainly_stated():
    rng = np.random.default_rng(0)
    calls = rng.choice([0, 1, 2, np.nan], (8, 1301), p=[0.2, 0.1, 0.2, 0.5]).astype(np.float32)
    chrom, panel = np.full(8, "1"), Panel.of(calls.T)
    panel = replace(panel, markers=panel.markers.assign(chrom=chrom, pos=np.arange(8) + 1))
    imputer = Imputer(panel, "neighbours")
    imputer.window = "adjacent"
    found = imputer.of_panel().dosages(np.arange(8))
    np.testing.assert_array_equal(found, nearest_neighbours(calls, chrom, 16))


def mapped(seed=0, size=20, markers=600):
    """Linked markers with gaps, in map order. Pairs of them share a position."""
    rng = np.random.default_rng(seed)
    calls = 2.0 * ((rng.random((markers, size)) < 0.05).cumsum(axis=0) % 2)
    calls[rng.random(calls.shape) < 0.2] = np.nan
    chrom = np.arange(markers) // 200
    about = {"marker": [f"m{j:03}" for j in range(markers)], "chrom": chrom}
    table = pd.DataFrame(about).assign(pos=(np.arange(markers) % 200 + 3) // 2)
    filled = nearest_neighbours(calls, chrom, 16)
    return table.join(pd.DataFrame(calls).add_prefix("L")), vanraden(filled.T)


ORDERS = {
    "sorted": np.arange(600),
    "shuffled": np.random.default_rng(0).permutation(600),
    "a late stray": np.r_[1:600, 0],
    "chromosomes interleaved": np.arange(600).reshape(3, 200).T.ravel(),
    "ties exchanged, one at a seam": np.r_[
        tuple(
            np.r_[0, np.arange(1, 199).reshape(-1, 2)[:, ::-1].ravel(), 199] + 200 * k
            for k in range(3)
        )
    ],
}


@pytest.mark.parametrize("order", ORDERS)
def test_imputation_follows_the_positions_and_not_the_file(order):
    table, expected = mapped()
    result = picnc_r.kinship(table.iloc[ORDERS[order]], dominance=False, **options())
    np.testing.assert_allclose(result.additive.iloc[:, 1:], expected, atol=1e-10)
    assert result.record["counts"]["markers kept"] == 600


def test_centimorgans_order_markers_too():
    table, expected = mapped()
    table = table.assign(pos=table["pos"] / 1000).rename(columns={"pos": "cM"})
    result = picnc_r.kinship(table[::-1], dominance=False, **options())
    np.testing.assert_allclose(result.additive.iloc[:, 1:], expected, atol=1e-10)


def test_an_individual_without_a_call_is_left_out():
    dosages = np.random.default_rng(0).binomial(2, 0.4, (8, 30))
    result = picnc_r.kinship(dosage_table(np.r_[dosages, np.full((1, 30), np.nan)]), **options())
    np.testing.assert_allclose(result.additive.iloc[:, 1:], vanraden(dosages), atol=1e-12)
    assert "'L8'" in result.record["warnings"][0]


def test_quality_control_counts_each_reason():
    columns = [[0] * 9 + [2], [0] * 10, [np.nan] * 3 + [0, 2] * 3 + [0], [1] + [0, 2, 2] * 3]
    genotypes = dosage_table(np.array(columns).T)
    counts = picnc_r.kinship(genotypes, qc="inbred", **options()).record["counts"]
    assert [n for what, n in counts.items() if "dropped" in what] == [1, 1, 1]
    loosened = picnc_r.kinship(genotypes, qc="inbred", max_het=0.1, max_missing=0.3, **options())
    assert loosened.record["counts"]["markers kept"] == 3


def test_too_many_individuals_are_refused_at_once(monkeypatch):
    monkeypatch.setattr("picnc_r.core.memory.machine_bytes", lambda: 100)
    with pytest.raises(picnc_r.PicncError, match="kinship of 3 individuals needs about"):
        picnc_r.kinship(dosage_table(2 * np.eye(3)), **options())


@pytest.mark.parametrize(("markers", "fitted"), [(300, 261), (1, 3), (17_000, 6)])
def test_a_candidates_kinship_with_the_fitted_is_the_plain_product(markers, fitted):
    rng = np.random.default_rng(1)
    ours, theirs = (rng.integers(3, size=(markers, n)).astype(float) for n in (fitted, 523))
    ours[:, 0], ours[:, 1], theirs[:, 5], theirs[0, 9] = 2, 0, 2, np.nan
    panel, signs = Panel.of(ours.T), np.resize([1, -1, 1, 0, 1], markers)
    calls = AlignedCalls(Panel.of(theirs[::-1].T).calls, np.arange(markers)[::-1], signs)
    new, p = (
        Candidates.of(panel, pd.Index([f"C{i}" for i in range(523)]), [calls], "mean"),
        panel.frequencies,
    )
    codes = np.nan_to_num(calls.dosages(np.arange(markers)) - 2 * p[:, None])
    for who in (np.arange(523), np.arange(522, 0, -2)):
        against, own = Additive(panel).rows(new.take(who))
        scale, plain = np.sum(2 * p * (1 - p)), codes[:, who]
        np.testing.assert_allclose(against, plain.T @ (ours - 2 * p[:, None]) / scale, atol=1e-10)
        np.testing.assert_allclose(own[who != 9], (plain**2).sum(axis=0)[who != 9] / scale)


def test_calls_too_large_for_memory_are_imputed_alike_on_disk(monkeypatch):
    rng = np.random.default_rng(1)
    dosages = rng.binomial(2, 0.4, (30, 200)).astype(float)
    gapped = Panel.of(np.where(rng.random(dosages.shape) < 0.1, np.nan, dosages))
    monkeypatch.setattr("picnc_r.methods.genomic.imputation.block_length", lambda _: 64)
    held = Imputer(gapped, "neighbours").of_panel()
    monkeypatch.setattr("picnc_r.io.genotypes.blocks.machine_bytes", lambda: 0)
    stored = Imputer(gapped, "neighbours").of_panel()
    assert held.data.flags.owndata and isinstance(stored.data.base, np.memmap)
    assert not held.missing(np.arange(200)).any()
    np.testing.assert_array_equal(held.data, stored.data)
