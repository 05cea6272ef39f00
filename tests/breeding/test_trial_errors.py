"""That the errors and tests of `blues` and `met` can be trusted, on simulated trials."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import picnc_r
from benchmarks.calibration.trials import field, patches, traits, trials
from picnc_r.methods.resampling import correlation
from picnc_r.methods.trials.accuracy import accuracy_tables
from tests.breeding.helpers import dosage_table, hybrid_trial, met, options, vanraden
from tests.support import need_r


def test_fixed_effects_have_the_errors_and_tests_of_generalised_least_squares():
    records, genotypes = trials(1, 30, 4, kept=0.8)
    result = met(records, genotypes, covariates="stand")
    formula = (
        "y ~ 0 + env + stand + (1 | rel(id, additive)) + (1 | rel(id, additive):env) + (1 | id)"
    )
    assert result.record["details"]["formula"] == {"y": formula}
    records = result.residuals.merge(records)
    line, x = (
        records["id"].str[1:].astype(int).to_numpy(),
        pd.get_dummies(records["env"]).to_numpy(float),
    )
    kinship = vanraden(genotypes.iloc[:, 1:].to_numpy())[np.ix_(line, line)]
    matrices = kinship, kinship * (x @ x.T), line[:, None] == line, np.eye(len(line))
    v = sum(a * b for a, b in zip(result.variances["variance"], matrices, strict=True))
    x, y, weights = np.c_[x, records["stand"]], records["y"].to_numpy(), np.linalg.inv(v)
    covariance = np.linalg.inv(x.T @ weights @ x)
    effects = covariance @ x.T @ weights @ y
    expected = np.c_[effects, covariance.diagonal() ** 0.5]
    np.testing.assert_allclose(result.fixed_effects[["estimate", "se"]], expected, atol=1e-6)
    np.testing.assert_allclose(
        result.fixed_covariance["covariance"], covariance[np.tril_indices(5)], atol=1e-7
    )
    apart = np.diff(np.eye(5)[:4], axis=0)
    wald = apart @ effects @ np.linalg.solve(apart @ covariance @ apart.T, apart @ effects)
    np.testing.assert_allclose(
        result.anova["F"], [wald / 3, effects[4] ** 2 / covariance[4, 4]], 1e-5
    )
    left = y - x @ effects
    np.testing.assert_allclose(
        records["residual"], result.fits["y"].theta[-1] * weights @ left, atol=1e-5
    )
    deviance = np.linalg.slogdet(v)[1] - np.linalg.slogdet(covariance)[1] + left @ weights @ left
    assert -2 * result.models["loglik"][0] == pytest.approx(
        deviance + (len(y) - 5) * np.log(2 * np.pi)
    )


def test_factors_do_not_take_an_environments_error():
    records = trials(12, 60, 6, gxe=0, markers=False)[0]
    free, moderated = (met(records, by="set", gxe="fa2", env_residuals=how) for how in (True, None))
    least = [r.variances.query("component != 'line'")["variance"].min() for r in (free, moderated)]
    assert least[0] < 1e-3 and least[1] > 0.25
    cells = moderated.predictions.merge(
        records.rename(columns={"set": "group"}), on=["group", "id", "env"]
    )
    assert 0.92 < ((cells["predicted"] - cells["true"]).abs() < 1.96 * cells["se_x"]).mean() < 0.99


@pytest.mark.parametrize("gxe", ["cs", "fa1"])
def test_a_record_does_not_pass_for_exact_where_reml_leaves_no_residual(gxe):
    records, genotypes = trials(8, 30, 4, gxe=1.5)
    free = met(records, genotypes, by="set", gxe=gxe, env_residuals=False).variances
    (group, *_) = free.query("component == 'residual' and at_boundary")["group"]
    own = records[records["set"] == group]
    cells = met(own, genotypes, gxe=gxe).predictions.merge(own, on=["id", "env"])
    assert ((cells["predicted"] - cells["true"]).abs() < 1.96 * cells["se_x"]).mean() > 0.8


def test_lines_do_not_pass_for_alike_where_reml_leaves_no_genetic_variance():
    records = trials(8, 20, 4, main=0.15, gxe=0, markers=False)[0]
    variances = met(records, by="set").variances
    group = variances.query("component == 'line' and at_boundary")["group"].iloc[0]
    result = met(records[records["set"] == group])
    assert result.hybrids["se"].between(0.2, 0.5).all()
    assert result.predictions["se"].between(0.3, 0.7).all()


@pytest.mark.parametrize("main", [1.0, 0.0])
def test_a_balanced_trials_limits_are_those_of_its_mean_squares(main):
    records = trials(1, 12, 4, main=main, gxe=0, markers=False)[0]
    records["y"] -= (main == 0) * 0.2 * records.groupby("id")["y"].transform("mean")
    table = records.pivot(index="id", columns="env", values="y")
    between = 4 * table.mean(axis=1).var()
    within = ((table - table.mean()).sub((table - table.mean()).mean(axis=1), axis=0) ** 2).sum()
    within, result = within.sum() / 33, met(records)
    assert result.variances["at_boundary"][0] == (between < within) == (main == 0)
    ratios = between / within / stats.f.ppf([0.975, 0.025], 11, 33)
    shares = ((ratios - 1) / (ratios + 3)).clip(0)
    np.testing.assert_allclose(result.heritability[["lower", "upper"]].iloc[0], shares, atol=0.01)
    limits = 33 * within / stats.chi2.ppf([0.975, 0.025], 33)
    np.testing.assert_allclose(
        result.variances[["lower", "upper"]].iloc[1], limits, rtol=1e-4 if main else 0.02
    )


def test_factors_leave_a_small_trial_its_errors():
    records, genotypes = trials(8, 20, 6, kept=0.8)
    cells = met(records, genotypes, by="set", gxe="fa2").predictions.rename(
        columns={"group": "set"}
    )
    cells = cells.merge(records[["set", "id", "env", "true"]])
    assert 0.92 < ((cells["predicted"] - cells["true"]).abs() < 1.96 * cells["se"]).mean() < 0.99


def test_base_r_agrees_on_factors_beside_moderated_variances():
    need_r()
    records, genotypes = trials(1, 30, 4)
    kinship = picnc_r.kinship(genotypes, **options()).additive
    fast, r = (met(records, kinship=kinship, gxe="fa1", engine=each) for each in ("fast", "r"))
    assert r.r_fit is not None
    pd.testing.assert_frame_equal(fast.predictions, r.predictions, atol=1e-3)


def test_a_factor_that_line_takes_from_the_markers_is_within_the_limits():
    records, genotypes = trials(24, 40, 4)  # the markers explain everything
    result = met(records.query("set == 's23'")[["id", "env", "y"]], genotypes, gxe="fa1")
    line = result.variances.set_index("component").loc["line"]
    assert line["variance"] > 1.5 * line["se"] and line["lower"] == 0
    need_r("MASS")
    assert picnc_r.crosscheck(result, quiet=True).passed


def test_a_genotype_under_two_names_is_hidden_under_both():
    parents, records = hybrid_trial()
    swapped = records.rename(columns={"mother": "father", "father": "mother"})
    both = pd.concat([records, swapped.assign(id="R" + records["id"], y=records["y"] + 0.1)])
    schemes = {"cv": ["cv1", "cv2-50"], "repeats": 1, "parents": ("mother", "father"), "id": "id"}
    hidden = met(both, parents, **schemes).held_out
    twins = hidden.groupby(["scheme", "fold", "env", hidden["id"].str.lstrip("R")]).size()
    assert (twins == 2).all()


def test_the_errors_of_accuracy_allow_for_relatives():
    rng = np.random.default_rng(0)
    family = np.arange(60) % 6
    kinship = 0.7 * (family[:, None] == family) + 0.3 * np.eye(60)
    names = [f"L{k:02}" for k in range(60)]
    y = np.linalg.cholesky(kinship) @ rng.normal(size=(1000, 60, 1)) + rng.normal(
        size=(1000, 60, 3)
    )
    centred = y - y.mean(axis=1, keepdims=True)
    others = (centred.sum(axis=2, keepdims=True) - centred) / 2
    blups = np.linalg.solve(kinship + np.eye(60) / 2, kinship) @ others
    spread = correlation(y.swapaxes(1, 2), blups.swapaxes(1, 2)).mean(axis=1).std()
    index = pd.MultiIndex.from_product([range(8), names, list("ABC")], names=["set", "id", "env"])
    records = pd.Series(y[:8].ravel(), index, name="y").reset_index()
    result = met(records, kinship=pd.DataFrame(kinship, names, names), by="set", cv="cv0")
    assert result.mean_accuracy["se"].mean() == pytest.approx(spread, rel=0.2)
    unrelated = accuracy_tables(result.held_out.query("group == '0'"), ["gblup"])
    assert unrelated["mean_accuracy"]["se"][0] < 0.75 * spread


def test_a_disconnected_site_is_adjusted_and_the_other_sites_link_it():
    rng = np.random.default_rng(0)
    true = rng.normal(size=60) + np.arange(60) // 20
    index = pd.MultiIndex.from_product([list("ABC"), [1, 2], range(60)], names=["env", "rep", "id"])
    plots = index.to_frame(index=False).assign(
        set=lambda t: t["id"] // 20, stand=rng.normal(size=360)
    )
    checks = plots.query("env != 'C' and id == 0")
    plots = pd.concat([plots, checks.assign(set=1), checks.assign(set=2)], ignore_index=True)
    field = 2 * plots["stand"] + (plots["env"] == "C") * np.array([6, -6, 0])[plots["set"]]
    plots["y"] = true[plots["id"]] + field + rng.normal(0, 0.4, len(plots))
    result = picnc_r.blues(plots, trait="y", design=["rep", "set"], covariates="stand", quiet=True)
    assert "takes the effects of 'set' as random" in result.record["warnings"][0]
    site = result.blues.query("env == 'C'")
    misses = site["blue"] - true[site["id"].astype(int)]
    assert misses.groupby(site["unlinked_group"]).std().max() < 0.4
    assert misses.std() < 1.5  # of 4.9; this site cannot know that the sets differ by 1
    overall = met(result.blues).hybrids
    assert np.corrcoef(overall["predicted"], true[overall["id"].astype(int)])[0, 1] > 0.96


def test_stability_finds_the_steady_lines_however_often_they_were_tested():
    rng = np.random.default_rng(0)
    line, env = np.nonzero(rng.random((300, 20)) < np.linspace(0.15, 1, 300)[:, None])
    records = pd.DataFrame({"id": line, "env": env, "se": 0.3})
    main, noise = rng.normal(size=300)[line], rng.normal(size=len(line))
    alike = met(records.assign(y=main + noise), se="se").hybrids
    assert abs(alike["stability"].corr(alike["environments"], "spearman")) < 0.12
    unlike = met(records.assign(y=main + noise * (0.5 + line % 2)), se="se").hybrids
    assert unlike["stability"].corr(unlike["id"].astype(int) % 2) > 0.85


def test_a_joint_fit_refuses_a_trait_that_is_computed_from_the_others():
    records = traits(1, 30, 3, markers=False)[0].eval("gap = z - y").round(2)
    with pytest.raises(picnc_r.PicncError, match="'y', 'z', 'gap' follows almost exactly"):
        met(records, trait=["y", "z", "gap"], joint=True)


def test_trials_at_one_site_may_each_have_their_own_grid():
    a, b = (field(seed, 30, 2, 10, trend=patches, checks=4).assign(env="A") for seed in (1, 2))
    b["id"] = b["id"].where(b["id"].astype(int) < 4, "B" + b["id"])
    plots = pd.concat([a.assign(trial="a"), b[:50].assign(trial="b")], ignore_index=True)
    model = {"trait": "y", "row": "row", "col": "col", "spatial": "ar1-nugget", "quiet": True}
    result = picnc_r.blues(plots, design="trial", **model)
    formula = "y ~ id + trial + trial:ar1(row):ar1(col)"
    assert -2 * picnc_r.lmm(formula, plots, quiet=True).llf == pytest.approx(
        -2 * result.models.query("genotypes == 'fixed'")["loglik"].iloc[0], abs=1e-3
    )
    with pytest.raises(picnc_r.PicncError, match="its own grid"):
        picnc_r.blues(plots.drop(columns="trial"), env="none", **model)
    a.loc[0, "row"] = 6
    with pytest.raises(picnc_r.PicncError, match="share their row"):
        picnc_r.blues(a, design="rep", **model)


def test_the_errors_of_a_tiny_joint_fit_stay_on_the_traits_scale(tmp_path):
    rng = np.random.default_rng(0)
    genotypes = dosage_table(2 * rng.binomial(1, 0.5, (10, 300)))
    records = pd.DataFrame(rng.normal(size=(10, 2)), columns=["a", "b"]).assign(
        id=genotypes.iloc[:, 0]
    )
    chosen = {"trait": ["a", "b"], "joint": True, "index": {"a": 1, "b": 1}, "index_scale": "units"}
    result = picnc_r.gblup(records, genotypes, **chosen, **options(), out=tmp_path / "out")
    errors = result.predictions["se"] / result.predictions["trait"].map(records[["a", "b"]].std())
    assert 0.9 < errors.max() < 1.5
    again = picnc_r.predict(tmp_path / "out", genotypes, quiet=True)
    for name in ("predictions", "index"):
        found, expected = (np.sort(each.tables[name]["se"]) for each in (again, result))
        np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_a_small_lattice_tests_its_genotypes_at_the_covariance_that_takes_them_as_noise():
    plots = field(1, 20, 2, 5, blocks=1)
    result = picnc_r.blues(plots, trait="y", design="rep", blocks="block", **options())
    random = picnc_r.lmm("y ~ C(rep) + (1 | id) + (1 | block)", plots, quiet=True)
    variance = random.variances.set_index("component")["variance"]
    shared = np.equal.outer(*[plots["block"].to_numpy()] * 2) * variance["block"]
    whitening = np.linalg.inv(
        np.linalg.cholesky(shared + np.eye(40) * variance.drop("block").sum())
    )
    designs = (pd.get_dummies(plots[own].astype(str)) for own in (["rep"], ["rep", "id"]))
    y = whitening @ plots["y"]
    fitted = (
        x @ np.linalg.lstsq(x, y)[0] for x in (whitening @ d.to_numpy(float) for d in designs)
    )
    without, left = (((y - each) ** 2).sum() for each in fitted)
    test = result.anova.set_index("term").loc["id"]
    assert (test["F"], test["den_df"]) == pytest.approx(((without - left) / left, 19), 1e-4)
