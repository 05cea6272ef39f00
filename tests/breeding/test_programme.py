"""Polyploids, single step, crosses of clones and optimal contributions."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import picnc_r
from benchmarks.programme import Programme
from picnc_r.core.errors import PicncError
from picnc_r.estimators import GBLUP
from picnc_r.io.genotypes.reading import read_genotypes
from picnc_r.methods.genomic import population
from picnc_r.methods.genomic.contributions import optimal_contributions
from picnc_r.methods.genomic.kernels import Dominance
from picnc_r.methods.genomic.panel import Panel
from picnc_r.methods.genomic.pedigree import Pedigree
from picnc_r.methods.genomic.progeny import gamete_variances
from tests.breeding.helpers import ENGINES, data, frame, options

QUIET = {"threads": 1, "quiet": True}
POTATO = "potato_single_step"


def programme(ploidy=4, seed=0, markers=120):
    """Its clones, their records of two traits, and every other one of them as the genotyped."""
    rng = np.random.default_rng(seed)
    bred = Programme.founded(rng, 12, ploidy, markers).bred(rng, 2, 9, 5)
    records = pd.DataFrame({"id": bred.ids})
    for trait in ("y", "z"):
        records[trait] = (
            9 + bred.values(rng.normal(size=markers)) + rng.normal(0, 0.7, len(records))
        )
    return bred, records, np.arange(0, len(records), 2)


def matrix(table, ids):
    return table.set_index("id").loc[ids, ids].to_numpy()


def plain_g(dosages, ploidy):
    p = dosages.mean(axis=0) / ploidy
    return (dosages - ploidy * p) @ (dosages - ploidy * p).T / (ploidy * p * (1 - p)).sum()


def plain_h(bred, typed):
    ploidy = bred.haplotypes.shape[1]
    a, g = Pedigree(bred.parents, ploidy).matrix, plain_g(bred.dosages[typed], ploidy)
    a22 = a[np.ix_(typed, typed)]
    g = a22.mean() + g * (a22.diagonal().mean() - a22.mean()) / g.diagonal().mean()
    carried = a[:, typed] @ np.linalg.inv(a22)
    return a + carried @ (0.95 * (g - a22)) @ carried.T


# --- Polyploids.


@ENGINES
@pytest.mark.parametrize("ploidy", [4, 6])
def test_polyploid_kinships_are_endelmans(engine, ploidy):
    bred, _, _ = programme(ploidy)
    found = picnc_r.kinship(bred.genotypes(), ploidy=ploidy, **options(engine, "AGHmatrix"))
    x, pairs = bred.dosages.astype(float), ploidy * (ploidy - 1) / 2
    p = x.mean(axis=0) / ploidy
    q = pairs * p**2 - (ploidy - 1) * p * x + x * (x - 1) / 2
    dominance = q @ q.T / (pairs * p**2 * (1 - p) ** 2).sum()
    np.testing.assert_allclose(matrix(found.additive, bred.ids), plain_g(x, ploidy), atol=1e-6)
    np.testing.assert_allclose(matrix(found.dominance, bred.ids), dominance, atol=1e-6)


def test_engines_agree_on_polyploid_hybrids_with_missing_and_fractional_calls():
    bred, _, _ = programme()
    genotypes = bred.genotypes().astype({"m1": float, "m2": float})
    genotypes.loc[12:20, ["m1", "m2"]] = np.nan, 2.3
    for hybrids in ({}, {"phenotypes": bred.pedigree[12::5], "parents": ("mother", "father")}):
        fast, by_r = (
            picnc_r.kinship(genotypes, ploidy=4, **hybrids, **options(engine, "AGHmatrix"))
            for engine in ("fast", "r")
        )
        pd.testing.assert_frame_equal(fast.additive, by_r.additive, atol=1e-6)
        pd.testing.assert_frame_equal(fast.dominance, by_r.dominance, atol=1e-6)


def test_a_vcf_letters_and_centred_numbers_give_the_same_tetraploid_calls(tmp_path):
    copies = np.array([[0, 1, 2, 3, 4, 2], [4, 4, 3, 0, 1, -1]])
    names = [f"C{k}" for k in range(6)]

    def spelt(ref, alt, mark, missing):
        return [
            [mark.join(ref * (4 - c) + alt * c) if c >= 0 else missing for c in m] for m in copies
        ]

    lines = [
        "##fileformat=VCFv4.2",
        "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT " + " ".join(names),
    ]
    for k, calls in enumerate(spelt("0", "1", "/", "./././.")):
        lines.append(f"1 {k + 1} m{k} A G . . . GT " + " ".join(calls))
    (tmp_path / "g.vcf").write_text("\n".join(lines).replace(" ", "\t") + "\n")
    expected = np.where(copies < 0, np.nan, copies)
    tables = spelt("A", "B", "", "NA"), spelt("A", "G", "", "NNNN"), expected, expected - 2
    read = [read_genotypes([tmp_path / "g.vcf"])]
    for values in tables:
        table = pd.DataFrame(values, pd.Index(["m0", "m1"], name="marker"), names).reset_index()
        read.append(read_genotypes([table], ploidy=4))
    for genotypes in read:
        assert genotypes.ploidy == 4
        np.testing.assert_array_equal(next(iter(genotypes.blocks)).dosages * 2, expected)
    with pytest.raises(PicncError, match="where the ploidy is 6"):
        list(read_genotypes([tmp_path / "g.vcf"], ploidy=6).blocks)


@pytest.mark.parametrize("ploidy", [2, 4, 6])
def test_a_pedigree_gives_the_identity_by_descent_of_dropped_genes(ploidy):
    rng, loci = np.random.default_rng(0), 5000
    parents = np.array([[-1, -1], [-1, -1], [0, 1], [0, 1], [2, 3], [4, 4], [5, 2], [6, -1]])
    genes = []
    for new, pair in enumerate(parents):
        fresh = (new * ploidy + np.arange(ploidy)).repeat(loci).reshape(2, -1, loci)
        own = (
            f if k < 0 else rng.permuted(genes[k], axis=0) for k, f in zip(pair, fresh, strict=True)
        )
        genes.append(np.vstack([each[: ploidy // 2] for each in own]))
    expected = [[ploidy * np.mean(a[:, None] == b) for a in genes] for b in genes]
    np.testing.assert_allclose(Pedigree(parents, ploidy).matrix, expected, atol=0.02)


@pytest.mark.parametrize("ploidy", [2, 4, 6])
def test_a_cross_has_the_mean_dominance_of_its_seedlings(ploidy):
    rng = np.random.default_rng(0)
    bred = Programme.founded(rng, 20, ploidy, 12)
    kernel = Dominance(panel := Panel.of(bred.dosages, ploidy))
    x = bred.crossed(rng, np.tile([0, 1], (20_000, 1))).dosages.T * 2 / ploidy
    p, known = panel.frequencies[:, None], np.zeros((), bool)
    seen = kernel.codes(x[:, 20:], p, known).mean(axis=1)
    np.testing.assert_allclose(kernel.cross_codes(x[:, :1], x[:, 1:2], p)[:, 0], seen, atol=0.04)


@pytest.mark.parametrize("dominance", [False, True])
def test_a_saved_polyploid_model_predicts_as_its_fit_and_by_its_effects(dominance):
    bred, records, _ = programme()
    records["y"] += (
        0.4 * (bred.dosages[:, :20] * (4 - bred.dosages[:, :20])).sum(axis=1) * dominance
    )
    genotypes = bred.genotypes()
    fit = picnc_r.gblup(records, genotypes, trait="y", ploidy=4, dominance=dominance, **options())
    expected, renamed = fit.predictions["predicted"], genotypes.assign(id="new " + genotypes["id"])
    for se in (True, False):
        found = picnc_r.predict(fit, renamed, se=se, **QUIET).predictions
        np.testing.assert_allclose(found["predicted"], expected, atol=1e-8)
    if not dominance:
        assert np.ptp(expected - bred.dosages @ fit.marker_effects["effect"].to_numpy()) < 1e-8
    estimator = GBLUP(ploidy=4, dominance=dominance).fit(bred.dosages, records["y"])
    np.testing.assert_allclose(estimator.predict(bred.dosages), expected, atol=1e-5)
    with pytest.raises(PicncError, match="no value above 2"):
        picnc_r.predict(fit, programme(2)[0].genotypes(), **QUIET)


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ploidy": None}, "give their `*ploidy"),
        ({"ploidy": 6}, "no value above 4"),
        ({"progeny": "dh", "top_parents": 5}, "no inbred lines"),
        ({"ploidy": 5, "top_parents": 5}, "even ploidy"),
        ({"coancestry": 0.001, "pedigree": True}, "The least is 0.0"),
        ({"dominance": True, "pedigree": True}, "Single step has no dominance"),
        ({"large_effects": True, "pedigree": True}, "markers for everyone"),
    ],
)
def test_what_cannot_be_done_is_refused(settings, message):
    bred, records, typed = programme()
    given = {"ploidy": 4, **settings, "pedigree": bred.pedigree if "pedigree" in settings else None}
    with pytest.raises(PicncError, match=message):
        picnc_r.gblup(records, bred.genotypes(typed), trait="y", **given, **options())


# --- Single step.


@ENGINES
@pytest.mark.parametrize(("ploidy", "lacking"), [(2, 40), (4, 1), (4, 0)])
def test_single_step_kinship_is_h(engine, ploidy, lacking):
    bred, _, _ = programme(ploidy)
    typed = np.random.default_rng(0).permutation(len(bred.ids))[lacking:]
    genotypes = bred.genotypes(typed).assign(id=lambda table: table["id"].str.lower())
    settings = {"pedigree": bred.pedigree[::-1], "ploidy": ploidy, **options(engine, "AGHmatrix")}
    found = picnc_r.kinship(genotypes, **settings).additive
    ids = np.where(
        np.isin(np.arange(len(bred.ids)), typed), [i.lower() for i in bred.ids], bred.ids
    )
    np.testing.assert_allclose(matrix(found, ids), plain_h(bred, typed), atol=1e-8)


@ENGINES
def test_potato_single_step_matches_aghmatrix_and_rrblup(engine):
    files = [data(f"{POTATO}/{name}.csv.gz") for name in ("means", "dosages", "pedigree")]
    settings = {"pedigree": files[2], "ploidy": 4, **options(engine)}
    fit = picnc_r.gblup(*files[:2], trait="total.yield", **settings)
    assert list(fit.variances["variance"]) == pytest.approx([45.53586, 102.1703], rel=1e-4)
    blups = frame(f"{POTATO}/reference_single_step.csv", "id").set_index("id")["blup"]
    found = fit.predictions.set_index("id")["predicted"][blups.index]
    np.testing.assert_allclose(found, 57.07034 + blups, atol=1e-3)
    if engine == "fast":
        h = picnc_r.kinship(files[1], **settings).additive
        corner = pd.read_csv(data(f"{POTATO}/H_corner.csv"), index_col=0)
        np.testing.assert_allclose(matrix(h, corner.index), corner, atol=1e-8)
        assert matrix(h, blups.index).trace() == pytest.approx(1091.489, abs=1e-3)


def in_environments(records):
    rng = np.random.default_rng(1)
    own = rng.normal(0, 0.6, len(records))
    each = (
        records.assign(env=e, y=records["y"] + own + rng.normal(0, 0.5, len(own))) for e in "abc"
    )
    return pd.concat(each).sample(frac=0.8, random_state=0)


@pytest.mark.parametrize("command", ["gblup", "met"])
def test_sparse_single_step_and_its_saved_model_equal_the_dense(command, monkeypatch):
    monkeypatch.setattr("picnc_r.methods.genomic.genetic_values.is_uncertain", lambda fit: False)
    bred, records, typed = programme()
    records, found = records[:90] if command == "gblup" else in_environments(records[:90]), []
    for largest in (1500, 0):
        monkeypatch.setattr(population, "_LARGEST_DENSE", largest)
        settings = {"trait": "y", "pedigree": bred.pedigree, "ploidy": 4, "pcs": 1, **options()}
        fit = getattr(picnc_r, command)(records, bred.genotypes(typed), **settings)
        assert fit.fits["y"].model.is_sparse == (not largest)
        own = (fit.predictions if command == "gblup" else fit.hybrids).set_index("id").loc[bred.ids]
        new = picnc_r.predict(fit, bred.genotypes(), **QUIET).predictions.set_index("id")
        quick = picnc_r.predict(fit, bred.genotypes(), se=False, **QUIET).predictions
        columns = ["predicted", "se", "reliability"]
        np.testing.assert_allclose(new[columns].iloc[typed], own[columns].iloc[typed], atol=1e-7)
        np.testing.assert_allclose(quick["predicted"], new["predicted"], atol=1e-7)
        crosses = picnc_r.predict(fit, bred.genotypes(), top_parents=4, **QUIET).predictions
        found.append(np.vstack([own[columns], new[columns], crosses[columns]]))
    np.testing.assert_allclose(*found, atol=1e-3)


def test_single_step_predicts_hybrids_whose_parents_lack_markers():
    bred, _, typed = programme(2)
    rng = np.random.default_rng(0)
    pairs = np.c_[rng.integers(12, 24, 90), rng.integers(60, 72, 90)]
    y = bred.values(rng.normal(size=120))[pairs].sum(axis=1) + rng.normal(0, 0.5, 90)
    records = (
        pd.DataFrame(bred.ids[pairs], columns=["a", "b"]).assign(y=y).drop_duplicates(["a", "b"])
    )
    settings = {"parents": ("a", "b"), "pedigree": bred.pedigree, "crosses": "factorial"}
    fit = picnc_r.gblup(records, bred.genotypes(typed), trait="y", **settings, **options())
    again = picnc_r.predict(fit, bred.genotypes(np.arange(12, 24, 2)), crosses="auto", **QUIET)
    both = again.predictions.merge(fit.crosses, on=["parent1", "parent2"])
    assert len(both) == 6 * 12
    np.testing.assert_allclose(
        both[["predicted_x", "se_x"]], both[["predicted_y", "se_y"]], atol=1e-7
    )


# --- Crosses of clones, and contributions.


@pytest.mark.parametrize("ploidy", [2, 4])
def test_the_variance_of_gametes_is_near_that_of_simulated_meioses(ploidy):
    rng = np.random.default_rng(0)
    bred = Programme.founded(rng, 120, ploidy, 300)
    x = bred.dosages - bred.dosages.mean(axis=0)
    y = x @ rng.normal(size=300)
    effects = x.T @ np.linalg.solve(x @ x.T + np.eye(120) * (x**2).sum() / 120, y)
    panel = Panel.of(bred.dosages, ploidy)
    panel.markers[["linkage_group", "cm"]] = bred.map[["chrom", "cm"]]
    found = gamete_variances(panel.dosages, effects[:, None] * ploidy / 2, panel)[0, :40]
    seen = [(bred.gametes(rng, [k] * 300).sum(axis=1) @ effects).var() for k in range(40)]
    assert 0.75 < found.mean() / np.mean(seen) < 1.05  # the phases are only guessed


@pytest.mark.parametrize(
    ("ploidy", "inbred", "kind"), [(2, True, "dh"), (2, False, "f1"), (4, False, "f1")]
)
def test_clones_are_crossed_for_seedlings_and_lines_for_doubled_haploids(ploidy, inbred, kind):
    bred, records, _ = programme(ploidy)
    if inbred:
        bred.haplotypes[:, 1] = bred.haplotypes[:, 0]
    settings = {"trait": "y", "ploidy": ploidy, "map": bred.map, "top_parents": 6, **options()}
    found = picnc_r.gblup(records, bred.genotypes(), **settings).crosses
    pd.testing.assert_frame_equal(
        found, picnc_r.gblup(records, bred.genotypes(), progeny=kind, **settings).crosses
    )
    if ploidy == 2 and not inbred:
        as_lines = picnc_r.gblup(records, bred.genotypes(), progeny="dh", **settings).crosses
        assert found["progeny_variance"].mean() < 0.75 * as_lines["progeny_variance"].mean()


@pytest.mark.parametrize("limit", [0.003, 0.03, 0.9])
def test_contributions_equal_those_of_another_solver_given_everyone(limit):
    bred, records, _ = programme(2)
    k, merits = plain_g(bred.dosages, 2) / 2, records["y"].to_numpy()
    found = optimal_contributions(merits, k, limit)
    rules = [
        {"type": "eq", "fun": lambda c: c.sum() - 1, "jac": np.ones_like},
        {"type": "ineq", "fun": lambda c: limit - c @ k @ c, "jac": lambda c: -2 * k @ c},
    ]
    settings = {"bounds": [(0, 0.5)] * len(k), "constraints": rules, "tol": 1e-6}
    other = minimize(lambda c: (-merits @ c, -merits), 0 * merits + 0.01, jac=True, **settings)
    assert found @ k @ found <= limit
    assert found @ merits == pytest.approx(-other.fun, abs=2e-4)


@pytest.mark.parametrize("goal", [{}, {"index": "y=1,z=1"}])
def test_the_shortlist_follows_the_contributions_within_the_limit(goal):
    bred, records, typed = programme()
    settings = {
        "trait": ["y", "z"],
        "lower": "z",
        "ploidy": 4,
        "map": bred.map,
        **goal,
        **options(),
    }
    fit = picnc_r.gblup(
        records, bred.genotypes(typed), pedigree=bred.pedigree, coancestry=0.07, **settings
    )
    k = pd.DataFrame(plain_h(bred, typed) / 4, bred.ids, bred.ids)
    for trait in [None] if goal else ["y", "z"]:
        shares, crosses = (
            t if goal else t[t["trait"] == trait] for t in (fit.contributions, fit.shortlist)
        )
        c = shares.set_index("id")["contribution"]
        uses = crosses.melt("share", ["parent1", "parent2"]).groupby("value")["share"].sum() / 2
        assert c.sum() == pytest.approx(1) == uses.sum()
        assert c @ k.loc[c.index, c.index] @ c == pytest.approx(0.07, rel=1e-3)
        assert uses @ k.loc[uses.index, uses.index] @ uses <= 0.07
        assert uses.sub(c, fill_value=0).abs().max() < 0.1
        assert len(crosses) > 7
        np.testing.assert_allclose(crosses["share"], crosses["share"].round(1))
        assert (shares["index" if goal else "breeding_value"] @ c.to_numpy() < 0) == (trait == "z")
    again = picnc_r.predict(fit, bred.genotypes(), coancestry=0.07, **QUIET)
    assert set(again.shortlist["parent1"]) <= set(again.contributions["id"])
