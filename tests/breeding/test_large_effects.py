"""Large effects, learned weights, and covariates that belong to the genotype."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import picnc_r
from picnc_r import PicncError
from picnc_r.methods.genomic.large_effects import LargeEffects
from picnc_r.methods.genomic.learned import emphasis, learned_kernels
from picnc_r.methods.genomic.panel import Panel
from picnc_r.methods.genomic.population import Population
from picnc_r.methods.genomic.single_effects import susie
from picnc_r.methods.genomic.study import Observations, set_up
from picnc_r.methods.mixed.covariances import Dense, Spectral
from picnc_r.methods.mixed.reml import reml
from picnc_r.methods.mixed.solvers import likelihood_of
from tests.breeding.helpers import ENGINES, dosage_table, hybrid_trial, options
from tests.support import need_r

pytestmark = pytest.mark.filterwarnings("ignore::picnc_r.PicncWarning")
RNG, SEEN, MARKERS = np.random.default_rng(2), 150, 300
DOSAGES = RNG.binomial(2, RNG.uniform(0.15, 0.5, MARKERS), (250, MARKERS))
GENOTYPES, CENTRED = dosage_table(DOSAGES), DOSAGES - DOSAGES.mean(axis=0)
POLYGENES, NOISE = CENTRED @ RNG.normal(0, 0.04, MARKERS), RNG.normal(0, 0.7, 250)
HARM = RNG.random(MARKERS) ** 3
WEIGHTS = pd.DataFrame({"marker": GENOTYPES.columns[1:], "harm": HARM})


def records_of(values):
    table = pd.DataFrame({"id": GENOTYPES["line"], "y": values + NOISE})
    return table.assign(family=table.index % 3)[:SEEN]


def predicted(records, covariates_of=None, **settings):
    fit = picnc_r.gblup(records, GENOTYPES[:SEEN], trait="y", **{**options(), **settings})
    new = picnc_r.predict(fit, GENOTYPES[SEEN:], covariates=covariates_of, quiet=True).predictions
    quick = picnc_r.predict(fit, GENOTYPES[SEEN:], covariates=covariates_of, se=False, quiet=True)
    np.testing.assert_allclose(quick.predictions["predicted"], new["predicted"], atol=1e-8)
    return fit, new["predicted"]


def accuracy(found, values):
    return np.corrcoef(found, values[SEEN:])[0, 1]


def test_inclusion_probabilities_are_susiers():
    need_r("susieR")
    from rpy2 import robjects

    x = np.c_[DOSAGES, np.where(RNG.random(250) < 0.03, 1, DOSAGES[:, 7])].astype(float)
    y = x[:, [7, 20, 99]] @ [0.6, 0.4, 0.3] + NOISE
    theirs = robjects.r("function(x, y) susieR::susie(matrix(x, length(y)), y, tol = 1e-6)$pip")
    expected = theirs(robjects.FloatVector(x.T.ravel()), robjects.FloatVector(y))
    np.testing.assert_allclose(susie(x, y).probabilities, np.array(expected), atol=2e-3)


@ENGINES
def test_a_major_gene_is_mapped_and_reaches_predict(engine):
    values = POLYGENES + 1.5 * CENTRED[:, 7]
    fit, found = predicted(records_of(values), large_effects=True, **options(engine))
    assert list(fit.tables["loci"]["marker"]) == ["m7"]
    assert fit.marker_effects["effect"][7] == pytest.approx(1.5, abs=0.3)
    assert np.isnan(fit.tests.set_index("term")["p"]["large"])
    assert accuracy(found, values) > accuracy(predicted(records_of(values))[1], values) + 0.2


@pytest.mark.parametrize("with_kinship", [True, False])
def test_large_effects_are_fitted_through_their_low_rank(with_kinship):
    population = Population.of_panel(Panel.of(DOSAGES))
    y = POLYGENES + CENTRED[:, [7, 40]] @ [1.5, 0.9] + NOISE
    (analysis,) = set_up(population, [Observations.of(np.where(DOSAGES[:, 0], np.nan, y))]).analyses
    model = LargeEffects(population.panel).extended(analysis.model)
    model = model if with_kinship else model.without(analysis.model.terms)
    assert model.terms[-1].name == "large"
    assert isinstance(likelihood_of(model), Spectral)
    quick, plain = reml(model), reml(model, likelihood=Dense(model))
    for name in ("theta", "loglik", "py", "effects"):
        np.testing.assert_allclose(getattr(quick, name), getattr(plain, name), atol=1e-6)


@ENGINES
def test_a_mendelian_trait_is_predicted_from_its_gene(engine):
    fit, found = predicted(records_of(DOSAGES[:, 8] - NOISE), large_effects=True, **options(engine))
    assert list(fit.tables["loci"]["marker"]) == ["m8"]
    np.testing.assert_allclose(found, DOSAGES[SEEN:, 8], atol=0.01)
    assert fit.variances["upper"].isna().all()  # records without error bound nothing


def test_scores_choose_between_markers_that_the_records_cannot_tell_apart():
    population = Population.of_panel(Panel.of(np.c_[DOSAGES, DOSAGES[:, 7]]))
    scores = np.r_[np.full(MARKERS, 0.2), 1.0]
    population = replace(population, scores=pd.DataFrame({"harm": scores}))
    (analysis,) = set_up(population, [Observations.of(POLYGENES + CENTRED[:, 7] + NOISE)]).analyses
    loci = LargeEffects(population.panel, emphasis(population, "harm")).search(analysis.model)
    prior = 1 / len(scores) + scores**4 / np.sum(scores**4)
    share = prior[MARKERS] / (prior[MARKERS] + prior[7])
    assert loci.table()["probability"][MARKERS] == pytest.approx(share, abs=1e-4)


def test_the_best_scores_take_half_of_the_weighted_kernel_and_a_zero_none():
    scores = pd.DataFrame({"harm": np.r_[1, 0, np.full(MARKERS - 2, 1e-3)]})
    population = replace(Population.of_panel(Panel.of(DOSAGES)), scores=scores)
    p = population.panel.frequencies
    variances = learned_kernels(population, "harm")[0].weights * p * (1 - p)
    np.testing.assert_allclose(variances[:2] / variances.sum(), [0.5, 0], atol=3e-3)


def test_markers_are_screened_without_losing_a_locus(monkeypatch):
    records = records_of(POLYGENES + CENTRED[:, [7, 40]] @ [1.5, 0.9])
    whole = predicted(records, large_effects=True)[0].tables["loci"]
    monkeypatch.setattr("picnc_r.methods.genomic.large_effects._ALL_UP_TO", 0)
    monkeypatch.setattr("picnc_r.methods.genomic.large_effects._SHORTLIST", 20)
    assert list(whole["marker"]) == ["m7", "m40"]
    pd.testing.assert_frame_equal(
        predicted(records, large_effects=True)[0].tables["loci"], whole, atol=1e-3
    )


def test_without_large_effects_the_search_leaves_plain_gblup():
    fit, found = predicted(records_of(POLYGENES), large_effects=True)
    assert fit.tables["loci"].empty
    np.testing.assert_allclose(found, predicted(records_of(POLYGENES))[1])


def test_an_outlier_with_a_rare_allele_is_no_locus():
    rare = GENOTYPES.assign(rare=2 * (np.arange(250) < 3))
    records = records_of(POLYGENES + 12 * (np.arange(250) < 1))
    fit = picnc_r.gblup(records, rare, trait="y", large_effects=True, **options())
    assert fit.tables["loci"].empty


def test_a_folds_own_records_do_not_choose_its_large_effects():
    records = records_of(POLYGENES + CENTRED[:, 7])
    changed = records.assign(y=records["y"] + 5 * CENTRED[:SEEN, 9] * (records["family"] == 0))
    first, second = (
        predicted(each, large_effects=True, fold="family")[0].predictions["held_out"][::3]
        for each in (records, changed)
    )
    np.testing.assert_allclose(first, second, atol=1e-8)


def test_the_load_is_learned_from_either_counted_allele():
    values = POLYGENES - CENTRED @ HARM / 4
    sites = WEIGHTS.assign(chrom="1", pos=np.arange(MARKERS) + 1, ref="A", alt="G")
    flipped = np.arange(MARKERS) % 2 == 0
    calls = pd.DataFrame(np.where(flipped, 2 - DOSAGES, DOSAGES).T, columns=GENOTYPES["line"])
    genotypes = (
        sites.drop(columns="harm")
        .assign(ref=np.where(flipped, "G", "A"), alt=np.where(flipped, "A", "G"))
        .join(calls)
    )
    of_ref = sites.assign(ref="G", alt="A", harmful_allele="ref")
    plain = accuracy(predicted(records_of(values))[1], values)
    for weights in (sites, of_ref):
        fit = picnc_r.gblup(
            records_of(values), genotypes, trait="y", marker_weights=weights, **options()
        )
        assert accuracy(fit.predictions["predicted"][SEEN:], values) > plain + 0.2
    assert accuracy(predicted(records_of(values), marker_weights=WEIGHTS)[1], values) > plain + 0.2


def test_prioritize_sums_up_the_learned_models_gain_over_traits():
    records = records_of(POLYGENES - CENTRED @ HARM / 4)
    settings = {"marker_weights": WEIGHTS, "fold": "family", **options()}
    result = picnc_r.prioritize(
        records.assign(z=-records["y"]),
        GENOTYPES,
        trait=["y", "z"],
        percentile=90,
        permutations=0,
        **settings,
    )
    gains = result.tables["gains"].query("model == 'learned'").set_index("trait")
    learned = picnc_r.gblup(records, GENOTYPES, trait="y", **settings).accuracy["r"][0]
    assert gains["gain"]["y"] == pytest.approx(learned - result.accuracy["r"][0], abs=1e-4)
    # The second trait only repeats the first, so their mean is no surer than either.
    np.testing.assert_allclose(
        gains.loc["(all)", ["gain", "se"]].astype(float),
        gains.loc["y", ["gain", "se"]].astype(float),
        atol=1e-4,
    )


def test_met_saves_large_effects_and_loads_for_its_crosses():
    parents, records = hybrid_trial(parents=50, hybrids=90, envs=2)
    major = parents.set_index("line")["m3"]
    records["y"] += 2 * (major[records["mother"]].to_numpy() + major[records["father"]].to_numpy())
    settings = {"parents": ("mother", "father"), "marker_weights": WEIGHTS[:80], "cv": "cv1"}
    fit = picnc_r.met(records, parents, trait="y", **settings, folds=2, repeats=1, **options())
    assert "m3" in set(fit.tables["loci"]["marker"])
    assert {"load", "homozygous_load", "large"} <= set(fit.variances["component"])
    found = picnc_r.predict(fit, parents, crosses="all", quiet=True).predictions
    pd.testing.assert_frame_equal(found[fit.crosses.columns], fit.crosses, atol=1e-5)


@pytest.mark.parametrize("name", ["m7", "resistance"])
def test_a_marker_fitted_as_a_covariate_is_taken_from_the_genotypes(name):
    values = POLYGENES + 1.5 * CENTRED[:, 7]
    records = records_of(values).assign(**{name: 1 - DOSAGES[:SEEN, 7]})
    fit, found = predicted(records, covariates=name, large_effects=True)
    assert fit.tables["loci"].empty
    assert accuracy(found, values) > accuracy(CENTRED[SEEN:, 7], values)
    everyone = picnc_r.gblup(records, GENOTYPES, trait="y", covariates=name, **options())
    np.testing.assert_allclose(everyone.predictions["predicted"][SEEN:], found, atol=1e-4)


def test_another_covariate_of_the_genotype_is_asked_for():
    """The year is far enough from zero for the model to measure it from its mean."""
    parents = np.random.default_rng(0).binomial(1, 0.5, (5, MARKERS))
    family = np.arange(250) % 5
    genotypes = dosage_table(parents[family] + (DOSAGES > 0))
    table = pd.DataFrame(
        {
            "id": genotypes["line"],
            "year": 1990.5 + 5 * family + NOISE[::-1],
            "pen": NOISE[::-1] ** 2,
        }
    )
    table["kind"] = np.array(list("aabbc"))[family]
    records = table.assign(y=0.2 * table["year"] + (table["kind"] == "b") + NOISE)[:SEEN]
    fit = picnc_r.gblup(
        records, genotypes, trait="y", covariates=["year", "pen", "kind"], **options()
    )
    with pytest.raises(PicncError, match="fitted with 'year', 'kind', in which relatives"):
        picnc_r.predict(fit, genotypes, quiet=True)
    found = picnc_r.predict(fit, genotypes[:SEEN], covariates=table[::-1], quiet=True).predictions
    of_pen = fit.fixed_effects.set_index("effect")["estimate"]["pen"] * (
        records["pen"] - records["pen"].mean()
    )
    np.testing.assert_allclose(
        found["predicted"] + of_pen, fit.predictions["predicted"][:SEEN], atol=1e-8
    )
