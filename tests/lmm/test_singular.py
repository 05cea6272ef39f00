"""So few records that a variance reaches zero, a correlation reaches 1, or a field fits noise."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import picnc_r
from picnc_r.methods.formula.lmm import lmm
from tests.breeding.helpers import dense_reml
from tests.support import need_r

pytestmark = pytest.mark.filterwarnings("ignore::picnc_r.PicncWarning")


def growth(seed, times):
    rng, (subject, time) = np.random.default_rng(seed), np.divmod(np.arange(6 * times), times)
    y = rng.normal(0, 0.7, 6)[subject] + 0.3 * time + rng.normal(size=len(time))
    return pd.DataFrame({"id": [f"s{k}" for k in subject], "time": time, "late": time > 1, "y": y})


def test_the_upper_limit_is_near_that_of_the_slopes_mean_square():
    data = growth(4, 4)
    variances = picnc_r.lmm("y ~ time + (time | id)", data, quiet=True).variances
    assert variances["at_boundary"][2]
    lines = np.polyfit(range(4), data["y"].to_numpy().reshape(6, 4).T, 1, full=True)
    between, within = lines[0][0].var(ddof=1), lines[1].sum() / 12 / 5
    reach = [
        ms * (df / stats.chi2.ppf(p, df) - 1)
        for ms, df, p in ((between, 5, 0.025), (within, 12, 0.975))
    ]
    assert variances["upper"][1] == pytest.approx(between - within + np.hypot(*reach), rel=0.25)


@pytest.mark.parametrize(
    ("seed", "options"),
    [(1, {}), (1, {"reml": False}), (1, {"residual": "late"}), (56, {})],
    ids=["REML", "maximum likelihood", "beyond lme4", "lme4 stops at a lower peak"],
)
def test_r_finds_the_same_errors_and_limits(seed, options):
    need_r("lmerTest")
    fit = picnc_r.lmm("y ~ time + (time | id)", growth(seed, 6), **options, quiet=True)
    assert fit.variances["at_boundary"][2]
    assert picnc_r.crosscheck(fit, quiet=True).passed


def test_blups_cover_the_truth_though_their_variance_is_often_zero():
    rng, subject, covered, zeros = np.random.default_rng(3), np.arange(10).repeat(3), [], 0
    for effects in rng.normal(0, 0.5, (150, 10)):
        data = pd.DataFrame({"id": subject, "y": effects[subject] + rng.normal(size=30)})
        fit = lmm("y ~ 1 + (1 | id)", data)
        rows, zeros = fit.random_effects, zeros + fit.variances["at_boundary"][0]
        covered.append(np.abs(rows["estimate"] - effects) < 1.96 * rows["se"])
    assert zeros > 15 and 0.91 < np.mean(covered) < 0.98


def test_blups_of_three_groups_have_the_width_of_students_t():
    """With exact group means, what is unknown is their mean, on two degrees of freedom."""
    means, noise = np.array([-30.0, 0, 30]), np.tile([-0.1, 0.1], 3)
    fit = lmm("y ~ 1 + (1 | id)", {"id": np.arange(3).repeat(2), "y": means.repeat(2) + noise})
    reach = stats.t.ppf(0.975, 2) * stats.sem(means)
    np.testing.assert_allclose(1.96 * fit.random_effects["se"], reach, rtol=2e-3)


@pytest.mark.parametrize("seed", [1, 2, 4])
def test_the_error_of_a_blup_does_not_depend_on_the_covariates_origin_or_unit(seed):
    data = growth(seed, 6)
    errors = [
        lmm("y ~ time + (time | id)", table).random_effects.query("effect == 'time'")["se"]
        for table in (data, data.assign(time=2000 - 10 * data["time"]))
    ]
    np.testing.assert_allclose(errors[0], 10 * errors[1], rtol=2e-3)


def environments(seed):
    """The lines hardly differ in the first environment."""
    rng, (line, env) = np.random.default_rng(seed), np.divmod(np.arange(36).repeat(2), 3)
    effects = (rng.normal(size=(12, 1)) + rng.normal(size=(12, 3))) * [0.2, 0.5, 0.8]
    y = effects[line, env] + rng.normal(size=72)
    return pd.DataFrame({"id": line, "env": np.array([*"abc"])[env], "y": y})


def test_a_deviation_of_zero_leaves_an_upper_limit_and_errors_which_r_finds_too():
    need_r("lmerTest")
    fit = picnc_r.lmm("y ~ env + cs(0 + env | id)", environments(0), quiet=True)
    assert fit.variances["variance"][0] < 1e-9 and fit.variances["upper"][0] > 0.08
    assert fit.random_effects["se"].min() > 0.1
    assert picnc_r.crosscheck(fit, quiet=True).passed


def test_blups_have_errors_though_the_residual_variance_is_zero():
    rng, names = np.random.default_rng(3), [f"L{k:02}" for k in range(30)]
    codes = rng.normal(size=(30, 60)) / 60**0.5
    table = {"id": names, "y": codes @ rng.normal(size=60) + rng.normal(0, 0.3, 30)}
    centred = codes - codes.mean(axis=0)
    fit = lmm("y ~ (1 | rel(id, G))", table, {"G": pd.DataFrame(centred @ centred.T, names, names)})
    assert fit.variances["at_boundary"][1] and fit.random_effects["se"].min() > 0.2


def test_a_small_fields_limits_are_where_its_profile_likelihood_has_fallen_enough():
    rng, (row, col) = np.random.default_rng(2), np.divmod(np.arange(120), 10)
    rows, cols = (np.abs(each[:, None] - each) for each in (row, col))
    y = np.linalg.cholesky(2 * 0.6 ** (rows + cols)) @ rng.normal(size=120) + rng.normal(size=120)
    table = lmm("y ~ 1 + ar1(row):ar1(col)", {"row": row, "col": col, "y": y}).variances
    best = table["variance"].fillna(table["correlation"]).to_numpy()
    bounds = [(1e-6, 50), (-0.999, 0.999), (-0.999, 0.999), (1e-6, 50)]

    def deviance(theta):
        field = theta[1] ** rows * theta[2] ** cols
        return -2 * dense_reml(y, np.ones((120, 1)), [field, np.eye(120)], theta[[0, 3]])[0]

    falls = []
    for (k, _), limit in table[["lower", "upper"]].stack().items():
        held = [(limit, limit) if j == k else own for j, own in enumerate(bounds)]
        if bounds[k][0] < limit < bounds[k][1]:
            falls.append(optimize.minimize(deviance, best, bounds=held).fun - deviance(best))
    assert len(falls) >= 6
    np.testing.assert_allclose(falls, stats.chi2.ppf(0.95, 1), atol=0.05)


def test_a_field_does_not_make_up_differences_between_lines():
    """Wald's F takes this field's fitted trend as known, and finds lines that are all alike."""
    need_r("lmerTest")
    rng, (row, col) = np.random.default_rng(13), np.divmod(np.arange(48), 6)
    lags = np.abs(row[:, None] - row) + np.abs(col[:, None] - col)
    y = np.linalg.cholesky(2 * 0.8**lags) @ rng.normal(size=48) + rng.normal(size=48)
    lines = [f"L{k}" for k in rng.permutation(48) % 16]
    plots = pd.DataFrame({"row": row, "col": col, "line": lines, "y": y})
    run = picnc_r.lmm("y ~ line + ar1(row):ar1(col)", plots, quiet=True)
    apart = run.params.to_numpy()[1:]
    wald = apart @ np.linalg.solve(run.cov_params().to_numpy()[1:, 1:], apart) / 15
    assert stats.f.sf(wald, 15, 32) < 0.05 < 0.1 < run.anova()["p"][0]
    # REML leaves no nugget here, and the field may be flat, so that the mean is hardly known.
    assert run.variances["at_boundary"].iloc[-1] and run.fixed_effects["df"].min() >= 1
    assert picnc_r.crosscheck(run, quiet=True).passed
    apart = plots.assign(y=y + 3 * (plots["line"] < "L2"))
    assert lmm("y ~ line + ar1(row):ar1(col)", apart).anova()["p"][0] < 0.02


def test_the_f_of_repeated_measures_is_about_as_strict_as_hotellings():
    need_r("lmerTest")
    rng, (unit, time) = np.random.default_rng(1), np.divmod(np.arange(44), 4)
    y = rng.normal(size=11)[unit] + rng.normal(size=44) + 0.2 * time
    table = pd.DataFrame({"unit": unit, "time": [f"t{k}" for k in time], "y": y})
    run = picnc_r.lmm("y ~ time", table, residual="us(time | unit)", quiet=True)
    steps = np.diff(y.reshape(11, 4))
    squared = 11 * steps.mean(axis=0) @ np.linalg.solve(np.cov(steps.T), steps.mean(axis=0))
    test, exact = run.anova().iloc[0], stats.f.sf(squared * 8 / 30, 3, 8)
    assert test["F"] == pytest.approx(squared / 3) and test["den_df"] == pytest.approx(5, 1e-3)
    assert stats.f.sf(squared / 3, 3, 10) < exact / 1.5 and exact < test["p"] < 1.5 * exact
    assert picnc_r.crosscheck(run, quiet=True).passed


def test_studies_that_agree_are_still_tested_by_students_t():
    need_r("lmerTest")
    table = pd.DataFrame({"id": [*"abcde"], "se": [1, 1, 2, 1, 3], "y": [1.0, 1.2, 0.7, 0.9, 1.1]})
    run = picnc_r.lmm("y ~ 1 + (1 | id)", table, residual="known(se)", quiet=True)
    assert run.variances["at_boundary"][0] and run.fixed_effects["df"][0] == 4
    (errors,) = run.fit.cov_params_errors()  # from which emmeans takes its own
    assert 2 * (run.cov_params().to_numpy() / errors) ** 2 == pytest.approx(4)
    assert picnc_r.crosscheck(run, quiet=True).passed


def test_blups_of_all_but_unrelated_lines_have_errors_of_the_traits_size():
    need_r("lmerTest")
    rng, names = np.random.default_rng(63), [f"L{k}" for k in range(60)]
    apart = rng.normal(0, 0.002, (60, 60))
    kinship = pd.DataFrame(np.eye(60) + apart + apart.T, names, names)
    run = picnc_r.lmm(
        "y ~ 1 + (1 | rel(id, G))",
        pd.DataFrame({"id": names, "y": rng.normal(size=60)}),
        matrices={"G": kinship},
        quiet=True,
    )
    assert run.variances["se"].min() > 3  # for a trait whose variance is 1
    assert run.random_effects["se"].between(0.5, 2.5).all()
    assert picnc_r.crosscheck(run, quiet=True).passed


@pytest.mark.parametrize("engine", ["fast", "r"])
@pytest.mark.parametrize("error", [1e-5, 1e-7, 0])
def test_a_trait_that_is_the_same_on_each_plot_of_a_line_is_fitted_exactly(engine, error):
    need_r("lmerTest")
    rng, (line, site) = np.random.default_rng(1), np.divmod(np.arange(120), 6)
    own = rng.normal(size=20)
    y = own[line] + site + error * rng.normal(size=120)
    table = pd.DataFrame({"id": [f"L{k:02}" for k in line], "env": site.astype(str), "y": y})
    fit = lmm("y ~ env + (1 | id)", table, engine=engine)
    assert fit.variances["variance"][0] == pytest.approx(own.var(ddof=1), 1e-4)
    assert fit.fixed_effects["df"][0] == pytest.approx(19, 1e-3)
    np.testing.assert_allclose(fit.random_effects["estimate"], own - own.mean(), atol=1e-4)
    run = picnc_r.met(table, trait="y", engine=engine, quiet=True)
    cells = run.predictions.astype({"env": str}).merge(table)
    np.testing.assert_allclose(cells["predicted"], cells["y"], atol=1e-4)
    assert error or picnc_r.crosscheck(run, quiet=True).passed


@pytest.mark.parametrize("engine", ["fast", "r"])
def test_slopes_on_years_and_weights_in_any_units_reach_the_peak(engine):
    need_r("lmerTest")
    rng, (line, time) = np.random.default_rng(0), np.divmod(np.arange(120), 6)
    own = rng.normal(size=(20, 2)) * [1, 0.4]
    y = own[line, 0] + own[line, 1] * time + rng.normal(size=120)
    table = pd.DataFrame({"id": line.astype(str), "year": time, "w": 1 + time % 2, "y": y})
    for formula, unit in (("y ~ year + (year | id)", 1e-7), ("y ~ year + (1 | id)", 1e10)):
        moved = table.assign(year=time + 2015, w=table["w"] * unit)
        run = picnc_r.lmm(formula, moved, weights="w", engine=engine, quiet=True)
        plain = lmm(formula, table, weights="w")
        pd.testing.assert_frame_equal(run.anova(), plain.anova(), rtol=1e-4)
        assert picnc_r.crosscheck(run, quiet=True).passed
