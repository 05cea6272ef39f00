"""A fit as its users handle it, and the message for each mistake."""

import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import picnc_r
from picnc_r import PicncError, PicncWarning
from picnc_r.methods.formula.lmm import lmm
from picnc_r.methods.formula.near_zero import intervals_of, raised
from picnc_r.methods.formula.variances import blups, covariance
from picnc_r.methods.mixed import inference, solvers
from picnc_r.methods.mixed.engines import FastReml, RReml
from picnc_r.methods.mixed.inference import Inference, error_from_parameters
from picnc_r.methods.mixed.reml import fit_at
from tests.checkout import EXAMPLES
from tests.lmm.test_grammar import simulated
from tests.support import need_r, picnc, rscript

OATS = EXAMPLES / "trials" / "oats_plots.csv"
ALPHA = "yield ~ gen + rep + (1 | rep:block)"


@pytest.fixture(scope="module")
def oats():
    return pd.read_csv(OATS)


@pytest.fixture(scope="module")
def trial():
    data, matrices = simulated(np.random.default_rng(4))
    data = data.dropna().assign(y=lambda t: (t["y"] - t["y"].mean()) / t["y"].std())
    return data.assign(se=data["se"] / data["se"].mean() / 2), matrices


def test_a_result_is_a_fit_that_can_be_pickled_saved_and_reopened(oats, tmp_path):
    result = picnc_r.lmm(ALPHA, oats, quiet=True)
    assert result.llf == pytest.approx(-32.449, abs=1e-3)
    assert result.anova().loc[0, "F"] == pytest.approx(5.448, abs=1e-3)
    assert "Type III" in result.summary()
    again = pickle.loads(pickle.dumps(result))
    pd.testing.assert_frame_equal(again.means("gen"), result.means("gen"))
    assert again.figures["Residuals"].axes
    again.save(tmp_path / "run")
    pd.testing.assert_frame_equal(
        picnc_r.read(tmp_path / "run").variances.iloc[:, 3:], result.variances.iloc[:, 3:]
    )


@pytest.mark.parametrize("engine", ["fast", "r"])
def test_a_python_keyword_can_be_transformed(oats, engine):
    if engine == "r":
        need_r("lme4")
    data = oats.assign(logged=np.log(oats["yield"]), **{"class": oats["row"]})
    ours = lmm("log(yield) ~ gen + I(class ** 2) + (1 | rep:block)", data, engine=engine)
    plain = lmm("logged ~ gen + I(row ** 2) + (1 | rep:block)", data, engine=engine)
    np.testing.assert_allclose(ours.predict(data), plain.fittedvalues, 1e-6)
    with pytest.raises(PicncError, match="no record with the level 'new'"):
        ours.predict(data.assign(gen="new"))


def test_the_shell_takes_files_and_matrices(trial, tmp_path):
    data, matrices = trial
    data.to_csv(tmp_path / "plots.csv", index=False)
    matrices["K"].to_csv(tmp_path / "k.csv")
    formula = "y ~ env + x + (1 | rel(id, K))"
    words = "--formula", formula, "--data", "plots.csv", "--matrix", "K=k.csv", "--means", "env"
    done = picnc("lmm", *words, "--new", "plots.csv", "--out", "run", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    run, fit = picnc_r.read(tmp_path / "run"), lmm(formula, data, {"K": matrices["K"]})
    np.testing.assert_allclose(run.means["emmean"], fit.means("env")["emmean"], 1e-6)
    np.testing.assert_allclose(run.predictions["predicted"], fit.fittedvalues, 1e-6)
    assert "007" in set(run.random_effects["level"])


def test_a_categorical_of_numbers_is_a_factor_with_its_reference_level(oats):
    rep = pd.Categorical(oats["rep"].str[1].astype(int), [3, 1, 2])
    fit = lmm("yield ~ rep + (1 | gen)", oats.assign(rep=rep))
    assert list(fit.params.index) == ["Intercept", "rep[T.1]", "rep[T.2]"]
    assert fit.params["Intercept"] == pytest.approx(oats["yield"][rep == 3].mean())


def test_a_matrix_without_names_follows_the_factors_order(trial):
    data, named = trial[0], trial[1]["K"]
    formula, ordered = (
        "y ~ (1 | rel(id, K))",
        data.assign(id=pd.Categorical(data["id"], named.index)),
    )
    assert lmm(formula, ordered, {"K": named.to_numpy()}).llf == pytest.approx(
        lmm(formula, data, {"K": named}).llf
    )
    with pytest.raises(PicncError, match="has no names"):
        lmm(formula, data, {"K": named.to_numpy()})


def test_untested_relatives_and_new_levels_are_predicted(trial):
    data, matrices = trial
    fit = lmm("y ~ x + (1 | rel(id, K)) + (1 | block)", data, {"K": matrices["K"]})
    blup = fit.random_effects.set_index("level").loc["untested", "estimate"]
    new = pd.DataFrame({"id": "untested", "block": 77, "x": [2.0, np.nan]})
    with pytest.warns(PicncWarning, match="new level of 'block'"):
        predicted = fit.predict(new)
    assert blup != 0
    np.testing.assert_allclose(predicted, [fit.params @ [1, 2] + blup, np.nan])


@pytest.mark.parametrize(
    "random",
    [
        "fa(0 + env | rel(id, K), 1)",
        "(x | rel(id, K))",
        "(1 | rel(id, K):env)",
        "fa(0 + env | id, 1)",
    ],
)
def test_the_errors_of_blups_follow_their_definition(trial, random):
    data, kinship = trial[0], trial[1]["K"]
    fit = lmm(
        f"y ~ env + {random}", data, {"K": kinship} if "K" in random else {}, residual="known(se)"
    )
    rows, x = fit.random_effects, pd.get_dummies(data["env"]).to_numpy(float)
    ids = list(dict.fromkeys(level.split(":")[0] for level in rows["level"]))
    k = kinship.loc[ids, ids].to_numpy() if "K" in random else np.eye(len(ids))
    g = next(iter(fit.covariances.values()), fit.variances["variance"][0] * np.eye(3))
    inner = np.c_[np.ones(len(x)), data["x"]] if "x" in random else x
    z = np.einsum("rl,re->rle", data["id"].to_numpy()[:, None] == ids, inner).reshape(len(x), -1)
    prior = np.kron(k, g)

    def gain(prior):
        inverse = np.linalg.inv(z @ prior @ z.T + np.diag(data["se"] ** 2))
        p = inverse - inverse @ x @ np.linalg.solve(x.T @ inverse @ x, x.T @ inverse)
        return prior @ z.T @ p

    np.testing.assert_allclose(rows["estimate"], gain(prior) @ data["y"], atol=1e-6)
    component, terms = next(iter(fit.specification.components.items()))
    (added,) = error_from_parameters(fit.fit, [partial(blups, terms=terms)])
    likely = raised(fit.fit, terms, intervals_of(fit.fit, fit.specification))
    prior = np.kron(k, covariance(likely, component, terms))
    errors = np.diag(prior - gain(prior) @ z @ prior)
    np.testing.assert_allclose(rows["se"] ** 2, errors + added.ravel(), atol=1e-6)
    if not fit.fit.at_boundary.any():  # against refits a little to either side of the estimates
        steps = 1e-4 * np.linalg.cholesky(fit.fit.covariance).T
        sides = [
            [blups(fit_at(fit.fit.model, fit.fit.theta + k * s), terms) for s in steps]
            for k in (1, -1)
        ]
        np.testing.assert_allclose(
            added, 2 * ((np.subtract(*sides) / 2e-4) ** 2).sum(axis=0), 1e-3, 1e-8
        )


@pytest.mark.parametrize(
    "random",
    [
        "(1 | rel(id, K)) + (1 | rel(id, K):env)",
        "homcs(0 + env | rel(id, K))",
        "fa(0 + env | rel(id, K), 1)",
    ],
)
def test_a_table_has_the_same_tests_on_its_own_solver(trial, random, monkeypatch):
    data = trial[0].query("copy == 0")
    fit = lmm(f"y ~ env + x + odd + {random}", data, {"K": trial[1]["K"]})
    assert fit.fit.model.is_table
    tests = Inference(fit.fit, True).t_tests(np.eye(6))
    monkeypatch.setattr("picnc_r.methods.mixed.blocks.Blocks.suits", lambda model: False)
    assert type(solvers.solver_of(fit.fit.model)).__name__ == "Dense"
    pd.testing.assert_frame_equal(
        Inference(replace(fit.fit), True).t_tests(np.eye(6)),
        tests,
        rtol=1e-4,
    )


def test_a_large_terms_test_needs_no_covariance(oats, monkeypatch):
    fit = lmm(ALPHA, oats).fit
    exact = Inference(fit).term_test(np.arange(24), equal=True)
    monkeypatch.setattr(inference, "_MOST_CONTRASTS", 5)
    quick = Inference(fit).term_test(np.arange(24), equal=True)
    assert (quick.df, quick.F) == pytest.approx((23, exact.F))
    assert quick.den_df == pytest.approx(exact.den_df, 0.05)  # it depends on the contrasts


@pytest.mark.parametrize(
    "random",
    ["cs(0 + env | id)", "homcs(0 + env | rel(id, K))", "(x | rel(id, K))", "env:ar1(row):ar1(col)",
     "(1 | rel(id, K)) + (1 | block)", "(C(env, contr.sum) | block)"],
)  # fmt: skip
def test_r_confirms_each_form(trial, random):
    need_r("lme4")
    arguments = f"y ~ env + odd + {random}", trial[0], {"K": trial[1]["K"]} if "K" in random else {}
    ours, theirs = lmm(*arguments), lmm(*arguments, engine="r")
    assert theirs.llf == pytest.approx(ours.llf, abs=1e-5)
    np.testing.assert_allclose(theirs.variances["variance"], ours.variances["variance"], atol=1e-3)
    np.testing.assert_allclose(theirs.params, ours.params, atol=1e-4)


def test_qgg_fits_a_kinship_beside_a_random_block(trial):
    need_r("qgg")
    model = lmm(
        "y ~ env + odd + (1 | rel(id, K)) + (1 | block)", trial[0], {"K": trial[1]["K"]}
    ).fit.model
    np.testing.assert_allclose(
        RReml("qgg").fit(model).theta, FastReml().fit(model).theta, atol=1e-3
    )


AWKWARD = {
    "empty cell": ("y ~ env * odd + x", "env"),
    "nested": ("y ~ env/odd + log(se)", "env"),
    "slopes": ("y ~ env * x + odd", "odd"),
    "no intercept": ("y ~ 0 + env + odd:x + copy", "env"),
    "nested labels": ("y ~ env + plot", "plot"),
}


@pytest.mark.filterwarnings("ignore:The fixed effects")
def test_awkward_fixed_parts_have_lmertests_tests_and_emmeans_means(trial, tmp_path):
    need_r("lmerTest", "emmeans")
    data = trial[0].query("not (env == 'b' and odd == 7)")
    data = data.assign(
        odd="o" + data["odd"].astype(str), plot=data["env"] + (data["row"] % 2).astype(str)
    )
    data.to_csv(tmp_path / "data.csv")
    code = """library(lmerTest); library(emmeans)
        data <- read.csv(args[1], stringsAsFactors = TRUE)
        for (k in seq(2, length(args), 2)) {
          fit <- lmer(paste(args[k], "+ (1 | id)"), data)
          grid <- emmeans(fit, args[k + 1], lmer.df = "satterthwaite")
          means <- summary(grid)
          tests <- anova(fit)[3:5]
          # In a/b, lmerTest tests a at the first level of b alone. Type III is over them all.
          if (grepl("/", args[k])) {
            against_first <- contrast(grid, "trt.vs.ctrl")@linfct
            tests[1, ] <- contest(fit, against_first[, !is.na(grid@bhat)])[3:5]
          }
          cat(logLik(fit), unlist(tests), unlist(means[c("emmean", "SE", "df")]), "\\n")
        }"""
    lines = rscript(code, tmp_path / "data.csv", *np.ravel(list(AWKWARD.values()))).splitlines()
    for (fixed, factor), line in zip(AWKWARD.values(), lines, strict=True):
        fit = lmm(f"{fixed} + (1 | id)", data)
        tests, means = fit.anova()[["df", "den_df", "F"]], fit.means(factor)[["emmean", "SE", "df"]]
        ours = np.r_[fit.llf, tests.to_numpy().T.ravel(), means.to_numpy().T.ravel()]
        theirs = [float(word.replace("NA", "nan")) for word in line.split()]
        np.testing.assert_allclose(ours, theirs, 2e-4, 1e-5, err_msg=fixed)


def test_likelihood_ratio_tests_are_lme4s(oats):
    full = lmm(ALPHA, oats)
    of_blocks = full.anova(lmm("yield ~ C(gen, contr.sum) + rep", oats)).iloc[1]
    of_reps = lmm("yield ~ gen + (1 | rep:block)", oats).anova(full).iloc[1]
    need_r("lmerTest")
    code = f"""data <- read.csv(args[1]); fit <- lmerTest::lmer({ALPHA}, data)
        cat(lmerTest::ranova(fit)$LRT[2], anova(update(fit, . ~ . - rep), fit)$Chisq[2])"""
    theirs = np.array(rscript(code, OATS).split(), float)
    np.testing.assert_allclose([of_blocks["Chisq"], of_reps["Chisq"]], theirs, 1e-5)
    assert (of_blocks["method"], of_reps["method"], of_reps["Df"]) == ("REML", "ML", 2)
    with pytest.raises(PicncError, match="different records"):
        full.anova(lmm(ALPHA, oats[1:]))
    with pytest.raises(PicncError, match="no likelihood-ratio test applies"):
        full.anova(lmm("yield ~ row + (1 | gen)", oats))


@settings(max_examples=8)
@given(st.integers(0, 99), st.sampled_from([1e-6, 1, 1e6]), st.sampled_from([0, 20_240_615]))
@pytest.mark.parametrize(
    "random", ["(x | id)", "(1 | rel(id, G)) + (1 | block)", "ar1(row):ar1(col)"]
)
def test_order_origin_and_units_change_no_test(trial, random, seed, unit, origin):
    data, matrices = trial[0], {"G": trial[1]["G"]} if "G" in random else {}
    moved = data.assign(
        y=(data["y"] + origin) * unit, year=data["year"] + origin, x=data["x"] / unit
    )
    moved = moved.sample(frac=1, random_state=seed).iloc[:, ::-1].assign(spare=np.nan)
    formula = f"y ~ env + year + x + {random}"
    pd.testing.assert_frame_equal(
        lmm(formula, moved, matrices).anova(), lmm(formula, data, matrices).anova(), rtol=1e-3
    )


def test_a_tiny_residual_beside_large_effects_is_estimated():
    rng, group = np.random.default_rng(1), np.arange(60) // 4
    errors = rng.normal(size=60)
    data = pd.DataFrame({"g": group, "y": 1e4 * rng.normal(size=15)[group] + errors})
    within = pd.Series(errors).groupby(group).var().mean()
    assert lmm("y ~ (1 | g)", data).variances["variance"][1] == pytest.approx(within, 1e-3)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("yield + gen", {}, "needs one ~"),
        ("yield ~ gen + (1 | rep", {}, "brackets"),
        ("yield ~ . + (1 | rep)", {}, "name each term"),
        ("yield ~ gen + 1 | rep", {}, "in brackets"),
        ("yield ~ variety + (1 | rep)", {}, "no column 'variety'"),
        ("yield ~ log(dose) + (1 | rep)", {}, "no column 'dose'"),
        ("yield ~ log(row - 1) + (1 | rep)", {}, "infinite"),
        ("gen ~ (1 | rep)", {}, "one column of numbers"),
        ("yield ~ rep + (1 | rep)", {}, "cannot estimate"),
        ("yield ~ (1 | plot)", {}, "cannot estimate"),
        ("yield ~ (1 | col)", {}, "one level"),
        ("yield ~ (rep || gen)", {}, "double bar"),
        ("yield ~ toep(0 + rep | gen)", {}, "no random term that picnc knows"),
        ("yield ~ row:(1 | gen)", {}, "no random term that picnc knows"),
        ("yield ~ fa(0 + rep | gen)", {}, "number of factors"),
        ("yield ~ fa(0 + rep | gen, 2)", {}, "cannot estimate"),
        ("yield ~ (1 | rel(gen, G))", {}, "not among ``matrices``"),
        ("yield ~ (1 | gen)", {"matrices": {"G": np.eye(24)}}, "does not use"),
        (
            "yield ~ (1 | rel(gen, G))",
            {"matrices": {"G": pd.DataFrame(np.eye(2), [*"ab"], [*"ab"])}},
            "no row for 'G01'",
        ),
        ("yield ~ ar1(block)", {}, "whole numbers"),
        ("yield ~ gen", {"residual": "us(rep | block)"}, "very same error"),
        ("yield ~ gen", {"residual": "known(gen)"}, "above zero"),
        ("yield ~ gen", {"residual": "known(row)", "weights": "row"}, "Drop them"),
        ("yield ~ gen", {"residual": "exp(row)"}, "Give a factor"),
        ("yield ~ C(plot)", {}, "no variance to estimate"),
    ],
)
def test_each_mistake_has_its_message(oats, formula, options, message):
    with pytest.raises(PicncError, match=message):
        lmm(formula, oats, **options)


def test_a_variance_for_each_single_record_takes_the_residuals_place(oats):
    with pytest.warns(PicncWarning, match="include the residual's"):
        fit = lmm("yield ~ rep + us(0 + rep | gen)", oats)
    observed = oats.pivot(index="gen", columns="rep", values="yield").cov()
    np.testing.assert_allclose(fit.covariances["us(0 + rep | gen)"], observed, 1e-4)


def test_two_results_of_the_command_give_a_likelihood_ratio_test(oats):
    plain, blocked = (picnc_r.lmm(each, oats, quiet=True) for each in ("yield ~ gen + rep", ALPHA))
    pd.testing.assert_frame_equal(plain.anova(blocked), plain.fit.anova(blocked.fit))


def test_blups_do_not_depend_on_the_order_of_the_terms(trial):
    data, terms = trial[0].drop_duplicates(["id", "env"]), ["(1 | id:env)", "(1 | rel(id, K):env)"]
    one, other = (
        lmm("y ~ env + " + " + ".join(each), data, {"K": trial[1]["K"]}, residual="known(se)")
        .random_effects.set_index(["component", "level"])[["estimate", "se"]]
        .sort_index()
        for each in (terms, terms[::-1])
    )
    pd.testing.assert_frame_equal(one, other, atol=1e-5)
