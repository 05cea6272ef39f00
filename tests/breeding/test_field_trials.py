"""blues with random blocks, slopes and spatial residuals, on simulated fields."""

import base64
import pickle
import re
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import picnc_r
from picnc_r import PicncError
from picnc_r.methods.mixed.off_zero import with_nugget
from picnc_r.methods.mixed.reml import REFIT, REPORTED, Bounds, maximise, reml
from picnc_r.methods.trials.field import fit_field
from picnc_r.methods.trials.plots import Plots
from tests.support import need_r

BLOCKS, FIELD = {"design": "rep", "blocks": "rep:block"}, {"row": "row", "col": "col"}


def lattice(seed=0, reps=3, size=30, trend=0.0):
    """Blocks of five plots. The error's SD is 1, and `true` is the genotype's effect."""
    rng = np.random.default_rng(seed)
    gen, plot = np.concatenate([rng.permutation(size) for _ in range(reps)]), np.arange(reps * size)
    table = pd.DataFrame({"id": [f"G{g}" for g in gen], "rep": plot // size, "row": plot // 10})
    table = table.assign(block=plot % size // 5, col=plot % 10, true=rng.normal(0, 3, size)[gen])
    field = rng.normal(0, 1.5, len(plot))[plot // 5] + table["rep"]
    field += trend * np.sin(table["row"] / 2) * np.cos(table["col"] / 3)
    return table.assign(y=20 + table["true"] + field + rng.normal(size=len(plot)))


def blues(table, **settings):
    return picnc_r.blues(table, **{"trait": "y", "quiet": True, "threads": 1, **settings})


def test_means_their_errors_and_residuals_are_those_of_dense_least_squares():
    table = lattice().assign(stand=np.random.default_rng(1).normal(50, 5, 90)).drop([4, 50])
    result = blues(table, **BLOCKS, covariates="stand")
    block, error = result.variances["variance"]
    z, g, r = (
        pd.get_dummies(c).to_numpy(float) for c in (table.index // 5, table["id"], table["rep"])
    )
    x = np.c_[g, r[:, 1:] - r[:, :1], table["stand"] - table["stand"].mean()]
    weights = np.linalg.inv(block * z @ z.T + error * np.eye(88))
    errors = np.linalg.inv(x.T @ weights @ x)
    means, errors = (errors @ x.T @ weights @ table["y"].to_numpy())[:30], errors[:30, :30]
    centring = np.eye(30) - 1 / 30
    relative = np.diag(centring @ errors @ centring) * 30 / 29
    expected = np.c_[means, errors.diagonal() ** 0.5, relative**0.5]
    np.testing.assert_allclose(result.blues[["blue", "se", "se_relative"]], expected, rtol=1e-7)
    differences = errors.diagonal()[:, None] + errors.diagonal() - 2 * errors
    assert result.environments["sed"].iloc[0] == pytest.approx((differences.sum() / 30 / 29) ** 0.5)
    assert result.blues["blup"].std() < result.blues["blue"].std()
    assert result.blues["blup"].mean() == pytest.approx(result.blues["blue"].mean(), abs=0.05)


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_results_do_not_depend_on_order_units_or_the_numbering_of_the_field(seed):
    table = lattice(seed, trend=4)
    moved = table.assign(
        y=1e4 * table["y"] + 1e6, row=500 - 10 * table["row"], col=table["col"] - 3
    )
    one, other = blues(table, **FIELD), blues(moved.sample(frac=1, random_state=seed), **FIELD)
    for column in ("blue", "blup"):
        np.testing.assert_allclose((other.blues[column] - 1e6) / 1e4, one.blues[column], atol=2e-3)


def test_a_spatial_model_is_chosen_for_a_trend_and_recovers_the_genotypes_better():
    table = lattice(1, reps=2, size=60, trend=8)
    truth, results = table.groupby("id")["true"].first(), (blues(table, **FIELD), blues(table))
    assert results[0].environments["spatial"].iloc[0].startswith("ar1")
    spatial, plain = (np.std(r.blues["blup"].to_numpy() - truth) for r in results)
    assert spatial < 0.7 * plain


@pytest.mark.parametrize("reps", [2, 3])
def test_a_planted_error_is_found_and_a_fine_genotype_is_not(reps):
    table = lattice(2, reps, size=60)
    table.loc[table["id"] == "G7", "y"] += 15
    assert blues(table, **BLOCKS).outliers.empty
    ordinary = table.index[(table["true"].abs() < 0.5) & (table["id"] != "G7")][0]
    table.loc[ordinary, "y"] += 6 if reps == 3 else 12
    result = blues(table, **BLOCKS, drop_outliers=True)
    (found,) = result.outliers.itertuples()
    assert found.data_row == ordinary + 1
    assert found.high < found.value
    pd.testing.assert_frame_equal(result.blues, blues(table.drop(ordinary), **BLOCKS).blues)
    by_paper = blues(table, **BLOCKS, protocol="paper").outliers
    assert set(by_paper["id"]) >= {"G7"}


def test_a_slipped_decimal_point_does_not_hide_a_smaller_error():
    table = lattice(3, size=60)
    table.loc[[10, 100], "y"] = table.loc[10, "y"] * 100, table.loc[100, "y"] + 8
    assert blues(table, **BLOCKS).outliers["data_row"].tolist() == [11, 101]


def test_an_only_plot_is_queried_and_never_dropped():
    table = lattice(4, reps=1, size=100)
    table.loc[::5, "y"] -= table["true"]
    table.loc[::5, "id"] = "check"
    table.loc[3, "y"] *= 10
    result = blues(table, blocks="block", drop_outliers=True)
    assert result.outliers[["data_row", "dropped"]].to_numpy().tolist() == [[4, False]]
    assert len(result.blues) == 81


def test_without_any_replicate_the_field_is_still_taken_out():
    table = lattice(5, reps=1, size=200, trend=10)
    result, truth = blues(table, **FIELD), table.set_index("id").sort_index()
    assert result.blues["se"].isna().all()
    assert result.environments["heritability"].isna().all()
    np.testing.assert_allclose(result.blues["blue"], truth["y"], atol=1e-6)
    assert (
        np.corrcoef(result.blues["blup"], truth["true"])[0, 1]
        > truth["y"].corr(truth["true"]) + 0.1
    )


def test_rows_and_columns_within_replicates_may_both_be_fixed():
    table = lattice(6)
    result = blues(table, design=["rep:row", "rep:col"])
    x = np.hstack(
        [pd.get_dummies(c) for c in (table["id"], table["row"], table["rep"] * 10 + table["col"])]
    )
    effects = np.linalg.lstsq(x * 1.0, table["y"])[0]
    expected = effects[:30] + effects[30:39].mean() + effects[39:].mean()
    np.testing.assert_allclose(result.blues["blue"], expected)


def test_an_environment_may_lack_blocks_a_covariate_and_a_grid():
    first, second = (
        lattice(7).assign(env="A", stand=np.arange(90.0) % 7),
        lattice(8).assign(env="B"),
    )
    both = pd.concat([first, second.drop(columns=["block", "row", "col"])], ignore_index=True)
    found = blues(both, design="rep", blocks="block", covariates="stand", **FIELD).blues
    np.testing.assert_allclose(found["blue"][30:], blues(second, design="rep").blues["blue"])


TABLE = lattice().assign(stand=np.random.default_rng(0).poisson(30, 90))
FAULTS = {
    "looks like a measurement.*covariates=.stand": {"design": ["rep", "stand"]},
    "needs both `row` and `col`": {"row": "row"},
    "share their row and column": {"row": "rep", "col": "col"},
    "is not the number of a row": {"row": "true", "col": "col"},
    "'stand' is blank": {"table": TABLE.replace({"stand": {30: np.nan}}), "covariates": "stand"},
    "both a trait and a covariate": {"covariates": "y"},
    "confounded with one another or with the genotypes": {"covariates": "true"},
    "more than once: 'rep'": {"design": "rep", "blocks": "rep"},
    "`lower` names 'x'": {"lower": "x"},
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_named(message):
    with pytest.raises(PicncError, match=message):
        blues(**{"table": TABLE, **FAULTS[message]})


def test_numbers_can_be_declared_levels():
    table = TABLE.assign(shelf=TABLE["stand"] % 7 % 5)
    expected = blues(table.assign(shelf="s" + table["shelf"].astype(str)), design="shelf").blues
    pd.testing.assert_frame_equal(blues(table, factors="shelf").blues, expected)


def test_the_report_ranks_from_the_wanted_end_and_names_stay_text(tmp_path):
    table = lattice().assign(env="<b>&")
    table["id"] = table["id"].replace(table.loc[table["true"].idxmin(), "id"], "</text><x")
    blues(table, **BLOCKS, **FIELD, lower="y", out=tmp_path / "out")
    page = (tmp_path / "out" / "report.html").read_text()
    ranking, maps = (
        ElementTree.fromstring(base64.b64decode(code))
        for code in re.findall(r'base64,([^"]+)', page)
    )
    words = list(ranking.itertext())
    assert words[0] == "y in <b>&"
    assert words[-15] == "</text><x"
    assert len(maps.findall(".//{*}image")) == 6


@pytest.mark.parametrize("settings", [BLOCKS, FIELD], ids=["lme4", "base R"])
def test_crosscheck_agrees_until_a_number_is_altered(settings, tmp_path):
    need_r("lme4")
    lattice(trend=4).to_csv(tmp_path / "plots.csv", index=False)
    blues(tmp_path / "plots.csv", **settings, out=tmp_path / "out")
    assert picnc_r.crosscheck(tmp_path / "out", quiet=True).passed
    models = pd.read_csv(tmp_path / "out" / "models.tsv", sep="\t")
    models.assign(loglik=models["loglik"] + 1e-3).to_csv(tmp_path / "out" / "models.tsv", sep="\t")
    assert not picnc_r.crosscheck(tmp_path / "out", quiet=True).passed


@pytest.mark.parametrize("share", [0.01, 0.15])
def test_the_tail_of_a_skewed_trait_is_not_dropped(share):
    table = lattice(size=100)
    table["y"] = (table["y"] - table["y"].quantile(1 - share)).clip(0) ** 2
    result = blues(table, design="rep", drop_outliers=True)
    assert "far from normal" in result.record["warnings"][0]
    assert not result.outliers["dropped"].any()
    pd.testing.assert_frame_equal(result.blues, blues(table, design="rep").blues)


def test_without_genetic_variance_the_report_ranks_by_blue():
    table = lattice()
    result = blues(table.assign(y=table["y"] - 0.9 * table.groupby("id")["y"].transform("mean")))
    assert "ranked by their BLUEs" in result.summary
    assert (
        result.sections[0].table["id"].tolist() == result.blues.nlargest(15, "blue")["id"].tolist()
    )


def test_a_trial_that_does_not_vary_has_no_error_and_met_says_so():
    means = blues(pd.concat([lattice().assign(env="A"), lattice().assign(env="B", y=3.3)])).blues
    assert (means["se"][30:] == 0).all()
    with pytest.raises(PicncError, match="does not vary has no error"):
        picnc_r.met(means.assign(error=means["se"] + 4e-16), trait="blue", se="error", quiet=True)


def test_rows_and_columns_may_be_labelled_with_words_or_letters():
    table = lattice(trend=4)
    labelled = table.assign(row=table["row"].map("Row {}".format), col=(table["col"] + 65).map(chr))
    pd.testing.assert_frame_equal(blues(labelled, **FIELD).blues, blues(table, **FIELD).blues)
    with pytest.raises(PicncError, match="numbers of plots"):
        blues(table.assign(col=100 * table["row"] + table["col"]), **FIELD)


def test_met_leaves_the_error_of_a_trials_mean_out_of_se():
    means = blues(pd.concat(lattice(k).assign(env=k) for k in (0, 1)), blocks="rep").blues
    assert (means["se"] > 1.05 * means["se_relative"]).all()
    typed, relative = (
        picnc_r.met(means, trait="blue", se=se, quiet=True) for se in ("se", "se_relative")
    )
    pd.testing.assert_frame_equal(typed.variances, relative.variances)


def test_the_papers_repeatability_takes_the_whole_standard_error():
    result = blues(lattice(), design="rep:block", protocol="paper")
    expected = 1 - (result.blues["se"] ** 2).mean() / result.blues["blue"].var()
    assert result.environments["repeatability"].iloc[0] == pytest.approx(expected)


def poorer_at_the_edges(seed):
    table = lattice(seed, reps=2, size=60)
    edges = ((table["row"] - 5.5) / 5.5) ** 2 + ((table["col"] - 4.5) / 4.5) ** 2
    noise = np.random.default_rng(seed + 1).normal(size=120)
    return table.assign(y=13 + table["true"] - 4 * edges + noise)


def test_a_trend_does_not_move_all_the_means_together():
    table = poorer_at_the_edges(0)
    result = blues(table, design="rep", **FIELD)
    assert result.environments["spatial"].iloc[0] == "ar1-nugget"
    np.testing.assert_allclose(result.blues[["blue", "blup"]].mean(), table["y"].mean())
    apart = [np.abs(np.subtract.outer(*[table[axis].to_numpy()] * 2)) for axis in FIELD]
    x = np.c_[pd.get_dummies(table["id"]), table["rep"] - 0.5].astype(float)

    def at(v, rho_row, rho_col, nugget):
        trend = v * rho_row ** apart[0] * rho_col ** apart[1]
        weights = np.linalg.inv(trend + nugget * np.eye(120))
        gls = np.linalg.solve(x.T @ weights @ x, x.T @ weights)
        rows = gls[:60] + trend.mean(axis=0) @ weights @ (np.eye(120) - x @ gls)
        errors = (rows - 1 / 120) @ trend @ (rows - 1 / 120).T + nugget * rows @ rows.T
        spreads = np.linalg.slogdet(weights)[1] - np.linalg.slogdet(x.T @ weights @ x)[1]
        return rows @ y, errors, (spreads - y @ weights @ (y - x @ gls @ y)) / 2 + np.log(nugget)

    (fit,), y = result.fits.values(), table["y"].to_numpy()
    np.testing.assert_allclose(result.blues["blue"], at(*result.variances["variance"])[0], 1e-6)
    # The errors are those at the peak of REML's likelihood times the nugget.
    steady = with_nugget(fit.fixed)
    steps, (_, errors, peak) = np.diag(1e-5 * steady.theta), at(*steady.theta)
    assert all(at(*steady.theta + 100 * step)[2] < peak for step in np.r_[steps, -steps])
    slopes = np.transpose([at(*steady.theta + s)[0] - at(*steady.theta - s)[0] for s in steps])
    slopes /= 2 * steps.diagonal()
    errors += 2 * slopes @ np.nan_to_num(steady.covariance) @ slopes.T
    # Both sides take their slopes from short steps.
    np.testing.assert_allclose(result.blues["se"], errors.diagonal() ** 0.5, rtol=1e-5)
    stored = result.fixed_covariance.query("row <= 60")["covariance"]
    np.testing.assert_allclose(stored, errors[np.tril_indices(60)], atol=1e-5)


def test_a_weak_field_is_fitted_at_its_highest_peak_as_by_lmm():
    rng, (row, col) = np.random.default_rng(9), np.divmod(np.arange(60), 6)
    lines = [f"L{k}" for k in rng.permutation(60) % 30]
    table = pd.DataFrame({"id": lines, "row": row, "col": col, "y": rng.normal(size=60)})
    (fit,) = blues(table, spatial="ar1-nugget", **FIELD).fits.values()
    for own, lines in ((fit.random, "(1 | id)"), (fit.fixed, "id")):
        assert own.loglik > reml(own.model, REFIT).loglik + 0.1  # from the first start alone
        same = picnc_r.lmm(f"y ~ {lines} + ar1(row):ar1(col)", table, quiet=True)
        np.testing.assert_allclose(own.theta, same.fit.fit.theta, atol=1e-3)


@pytest.mark.parametrize("design", [["rep"], ["rep:row", "rep:col"]], ids=["plain", "aliased"])
def test_fixed_terms_are_tested_as_by_least_squares(design):
    import statsmodels.formula.api as smf

    table = lattice(6).assign(stand=np.random.default_rng(1).normal(50, 5, 90)).drop([4, 50])
    result = blues(table, design=design, covariates="stand")
    table = table.assign(reprow=table["row"], repcol=10 * table["rep"] + table["col"])
    terms = ["id", *(f"C({name.replace(':', '')})" for name in design), "stand"]
    full = smf.ols(f"y ~ {' + '.join(terms)}", table).fit()
    for term, found in zip(terms, result.anova.itertuples(), strict=True):
        reduced = smf.ols(f"y ~ {' + '.join(t for t in terms if t != term)}", table).fit()
        assert (found.F, found.p, found.df) == pytest.approx(full.compare_f_test(reduced))
        assert found.den_df == pytest.approx(full.df_resid)
    slope = result.fixed_effects.iloc[-1][["estimate", "se", "p"]].tolist()
    assert slope == pytest.approx([full.params["stand"], full.bse["stand"], full.pvalues["stand"]])
    np.testing.assert_allclose(result.residuals["fitted"], full.fittedvalues)


def test_lme4_gets_the_printed_formula_and_gives_the_same_likelihood_and_tests(tmp_path):
    need_r("lme4")
    table = lattice().assign(stand=np.random.default_rng(1).normal(50, 5, 90)).drop([4, 50])
    settings = {**BLOCKS, "covariates": "stand"}
    result = blues(table, **settings)
    assert result.record["details"]["formula"] == {
        "y, all": "y ~ id + rep + stand + (1 | rep:block)"
    }
    blues(table, **settings, engine="r", keep_r=True, out=tmp_path / "out")
    script = """f <- readRDS(tail(list.files(commandArgs(TRUE), "lmer", full.names = TRUE), 1))
    f <- f$value$fit; loadNamespace("lme4"); cat("\\n", logLik(f), AIC(f), anova(f)["stand", 4])"""
    said = subprocess.check_output(["Rscript", "-e", script, tmp_path / "out/r"], text=True)
    own = result.models.query("genotypes == 'fixed'").iloc[0]
    expected = [own["loglik"], own["aic"], result.anova["F"].iloc[-1]]
    np.testing.assert_allclose(np.array(said.split()[-3:], float), expected, rtol=1e-4)


def test_the_library_fits_a_data_frame_and_results_keep_their_fits():
    table = lattice(trend=4)
    fit = fit_field(Plots.of(table, "y", design=["rep"], grid=("row", "col")))
    result = pickle.loads(pickle.dumps(blues(table, design="rep", **FIELD)))
    np.testing.assert_allclose(fit.blues.values, result.blues["blue"])
    assert result.fits["y", "all"].heritability == pytest.approx(fit.heritability)
    assert len(result.figures["The field"].axes) == 3


def test_a_smooth_fields_ridge_is_climbed_in_few_steps():
    """In the variance and correlations themselves, it takes over a hundred."""
    (fit,) = blues(poorer_at_the_edges(0), spatial="ar1-nugget", **FIELD).fits.values()
    likelihood, bounds, seen = fit.fixed.likelihood(), Bounds.of(fit.fixed.model), []
    evaluate = likelihood.evaluate
    likelihood.evaluate = lambda theta: seen.append(theta) or evaluate(theta)
    _, theta = maximise(likelihood, bounds, bounds.start, REPORTED)
    np.testing.assert_allclose(theta, fit.fixed.theta, 1e-3)
    assert theta[1:3].min() > 0.99 and len(seen) < 40
