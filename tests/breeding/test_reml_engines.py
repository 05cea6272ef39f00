"""Every form of the REML solver, against the dense definition and against qgg."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from picnc_r.methods.mixed.covariances import inseparable_terms
from picnc_r.methods.mixed.model import Model, Term, WarmStart
from picnc_r.methods.mixed.reml import FastReml, QggReml
from tests.breeding.helpers import dense_reml, vanraden, vitezica
from tests.support import need_r

SEEDS = st.integers(0, 10_000)


def simulated(seed, envs=1, kept=1.0, weighted=False, by_env=False, kernels=2, size=30):
    rng = np.random.default_rng(seed)
    dosages = rng.binomial(2, 0.4, (size, 50))
    matrices = {"a": vanraden(dosages), "d": vitezica(dosages)}
    terms = [
        Term(name + ":env" * within, kernel, within)
        for name, kernel in list(matrices.items())[:kernels]
        for within in (False, True)[: min(envs, 2)]
    ]
    cells = rng.permutation(np.argwhere(rng.random((size, envs)) < kept))
    individual, env = cells.T
    genetic = dosages @ rng.normal(size=50) / 5 * rng.integers(3)
    y = (genetic[individual] + env + rng.normal(size=len(env))) * 10.0 ** rng.integers(-4, 5)
    fixed = np.c_[np.eye(envs)[env], rng.normal(size=len(env))]
    scale = rng.uniform(0.3, 3, len(env)) if weighted else np.ones(len(env))
    return Model(y, fixed, individual, env, terms, scale, by_env)


def assert_optimum(model, fit):
    residuals = range(model.parameters - len(model.terms))
    matrices = [model.record_kernel(term) for term in model.terms]
    matrices += [np.diag(model.residual_scale * (model.residual_of_record == k)) for k in residuals]
    loglik, gradient, p = dense_reml(model.y, model.fixed, matrices, fit.variances)
    gradient *= model.least_squares_residuals(model.y).var()
    assert fit.loglik == pytest.approx(loglik, abs=1e-5)
    assert (fit.variances >= 0).all()
    assert np.abs(gradient[~fit.at_boundary]).max() < 1e-3
    assert (gradient[fit.at_boundary] < 1e-3).all()
    np.testing.assert_allclose(fit.py, p @ model.y, atol=1e-5 * np.abs(fit.py).max())


@given(SEEDS, st.integers(1, 4), st.sampled_from([0.6, 1.0]), st.booleans(), st.booleans())
def test_fast_fit_is_the_bounded_optimum(seed, envs, kept, weighted, by_env):
    model = simulated(seed, envs, kept, weighted, by_env, kernels=1 + seed % 2)
    assert_optimum(model, FastReml().fit(model, reported=True))


@given(SEEDS, st.integers(1, 3), st.booleans())
def test_qgg_fit_is_the_bounded_optimum(seed, envs, weighted):
    need_r("qgg")
    model = simulated(seed, envs, 0.8, weighted)
    assert_optimum(model, QggReml().fit(model, reported=bool(seed % 2)))


@given(SEEDS, st.integers(1, 25), st.booleans(), st.integers(1, 2))
def test_refit_with_another_term_is_a_fresh_fit(seed, rank, give_factor, kernels):
    model = simulated(seed, kept=0.8, kernels=kernels, size=70)
    factor = np.random.default_rng(seed).binomial(2, 0.3, (70, rank)) / rank**0.5
    term = Term("weighted", factor @ factor.T, factor=factor if give_factor else None)
    refit = FastReml().refitter(model).fit_with(term, WarmStart())
    fresh = FastReml().fit(model.with_terms([*model.terms, term]), reported=True)
    assert refit.loglik == pytest.approx(fresh.loglik, abs=1e-4)
    np.testing.assert_allclose(refit.py, fresh.py, atol=2e-3 * np.abs(fresh.py).max())


@pytest.mark.parametrize("engine", [FastReml(), QggReml()], ids=["fast", "r"])
def test_a_kernel_that_adds_nothing_leaves_the_fit_alone(engine):
    if engine.runs_in == "r":
        need_r("qgg")
    model = simulated(4, kernels=1)
    refitter = engine.refitter(model)
    for kernel in (3 * model.terms[0].kernel + 2, np.full((30, 30), 4.0), np.zeros((30, 30))):
        term = Term("weighted", kernel)
        assert inseparable_terms(model.with_terms([*model.terms, term])) == ["weighted"]
        np.testing.assert_array_equal(refitter.fit_with(term, WarmStart()).py, refitter.base.py)
