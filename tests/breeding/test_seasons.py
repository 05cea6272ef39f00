"""A breeding programme: locations, years, directions, scales and checks."""

import numpy as np
import pandas as pd
import pytest

import picnc_r
from benchmarks.calibration.trials import programme
from picnc_r.methods.genomic.transforms import Transform
from picnc_r.methods.trials.estimation import steadied
from tests.breeding.helpers import ENGINES, data, frame, met, options, panel

SEASONS = {"location": "loc", "year": "year"}


def test_a_simulated_trend_is_recovered_and_enters_the_ranking():
    records, true = programme()
    result = met(records, **SEASONS, index="y=1")
    assert abs(result.index["index"].mean()) < 1e-6
    trend = result.fixed_effects.iloc[-1]
    assert trend["term"] == "first_year" and abs(trend["estimate"] - 0.3) < 2 * trend["se"] < 0.25
    assert "genetic trend of y" in result.summary
    two = programme(years=3, entering=8)[0].assign(z=lambda t: t["y"] + np.sin(t.index**2))
    joint = met(two, **SEASONS, trait=["y", "z"], joint=True, index="y=1")
    assert abs(joint.index["index"].mean()) < 1e-6 < joint.index["se"].min()
    by_env = met(records, **SEASONS, gxe="diag").fixed_effects.iloc[-1]
    assert abs(by_env["estimate"] - trend["estimate"]) < trend["se"]
    np.testing.assert_allclose(result.variances["variance"], [1, 0.49, 0.25, 0.49], rtol=0.35)
    found, plain = (r.hybrids.sort_values("id") for r in (result, met(records)))
    assert np.std(found["predicted"] - true) < np.std(plain["predicted"] - true) - 0.05


@pytest.mark.parametrize("related", [False, True])
def test_predictions_and_their_errors_are_those_of_dense_algebra(related, monkeypatch):
    # The overall errors are then not averaged over heritabilities, which crosscheck tests.
    monkeypatch.setattr("picnc_r.methods.genomic.uncertainty._MOST_WRITTEN_OUT", 0)
    records = programme(years=3, entering=8)[0]
    names, cohort = records["id"].unique(), np.arange(24) // 8
    k = (
        0.5 * np.eye(24) + 0.5 * (np.arange(24)[:, None] % 4 == np.arange(24) % 4)
        if related
        else np.eye(24)
    )
    relatives = {"kinship": pd.DataFrame(k, names, names)} if related else {}
    result = met(records, **SEASONS, **relatives, line=False, cv="cv0")
    cells, v = result.predictions, result.variances["variance"].to_numpy()
    line, env, seen = (
        cells["id"].str[1:].astype(int).to_numpy(),
        cells["env"].astype(int).to_numpy(),
        cells["observed"].notna().to_numpy(),
    )
    alike = [
        1,
        *([env[:, None] == env] if related else []),
        *(at[:, None] == at for at in (env % 10, env // 10)),
    ]
    x = np.column_stack([pd.get_dummies(env), *([] if related else [cohort[line]])]).astype(float)
    y = cells["observed"][seen].to_numpy()

    def genetic(variances):
        return k[np.ix_(line, line)] * sum(a * b for a, b in zip(variances, alike, strict=False))

    def predicted(fixed, shared, own, variances=v):
        total = genetic(variances)[seen][:, seen] + variances[-1] * np.eye(len(y))
        weights = np.linalg.inv(total)
        gls = np.linalg.solve(x[seen].T @ weights @ x[seen], x[seen].T @ weights)
        rows = fixed @ gls + shared @ (weights - weights @ x[seen] @ gls)
        return np.c_[rows @ y, np.sqrt(own + ((rows @ total - 2 * shared) * rows).sum(axis=1))]

    def at(variances):
        g = genetic(variances)
        return predicted(x, g[:, seen], g.diagonal(), variances).T

    steady = steadied(result.fits["y"])  # so small a trial has its errors from this
    (values, _), (others, se) = at(v), at(steady.theta)
    slopes = np.array([(at(steady.theta + d)[0] - others) / 1e-6 for d in 1e-6 * np.eye(len(v))])
    added = 2 * (np.nan_to_num(steady.covariance) @ slopes * slopes).sum(axis=0)
    expected = np.c_[values, np.sqrt(se**2 + added + (others - values) ** 2)]
    np.testing.assert_allclose(cells[["predicted", "se"]], expected, atol=1e-4)
    if not related:
        dates = np.outer(cohort - 1, np.eye(x.shape[1])[-1])
        expected = predicted(dates, v[0] * (np.eye(24) - 1 / 24)[:, line[seen]], v[0] * 23 / 24)
        np.testing.assert_allclose(
            result.hybrids.sort_values("id")[["genetic_value", "se"]], expected, atol=1e-4
        )


def test_a_new_environment_is_predicted_from_its_location_and_year():
    records = programme(years=3)[0]
    with_terms, plain = (
        met(records, **terms, cv="cv0").mean_accuracy["r"][0] for terms in (SEASONS, {})
    )
    assert with_terms > plain + 0.02


def test_lme4_fits_these_terms_in_every_fold():
    records = programme(years=3, entering=8)[0].query("year < 2003")
    fast, r = (met(records, **SEASONS, cv="cv0", **options(e, "lme4")) for e in ("fast", "r"))
    for name in ("variances", "held_out"):
        pd.testing.assert_frame_equal(fast.tables[name], r.tables[name], atol=5e-3)


@ENGINES
def test_the_texas_trend_is_lme4s(engine):
    plots = frame("texas_maize_trend/plots.csv.gz", "gen").dropna(subset=["yield", "yor"])
    means = plots.groupby(["gen", "env", "loc", "year", "yor"], as_index=False)["yield"].mean()
    result = met(
        means, id="gen", trait="yield", **SEASONS, covariates="yor", **options(engine, "lme4")
    )
    assert result.fixed_effects.iloc[-1][["estimate", "se"]].tolist() == pytest.approx(
        [0.0525033, 0.0232572], 1e-4
    )
    np.testing.assert_allclose(
        result.variances["variance"], [0.3498, 0.034844, 0.066441, 0.446857], 2e-4
    )
    assert -2 * result.models["loglik"][0] == pytest.approx(8037.532, abs=1e-3)
    both = frame("texas_maize_trend/reference_blups.csv", "gen").merge(
        result.hybrids, left_on="gen", right_on="id"
    )
    assert np.ptp(both["predicted"] - both["with_trend"]) < 1e-3


@ENGINES
def test_the_potato_locations_are_lme4s(engine):
    plots = pd.read_csv(data("potato_locations/plots.csv.gz"))
    means = plots.groupby(["id", "loc", "env"], as_index=False)["Yield.Mg.ha"].mean()
    result = met(means, trait="Yield.Mg.ha", location="loc", **options(engine, "lme4"))
    np.testing.assert_allclose(result.variances["variance"], [54.350, 22.388, 80.955], 1e-4)


def test_blues_passes_on_that_lower_is_better():
    records = programme(years=1)[0]
    plots = pd.concat(
        [records.assign(rep=1), records.assign(rep=2, y=records["y"] + np.sin(records.index))]
    )
    model = {"trait": ["y", "z"], "design": "rep", "lower": "y", "quiet": True}
    means = picnc_r.blues(plots.assign(z=plots["y"]), **model).blues
    one = picnc_r.blues(plots.assign(z=plots["y"]), **model, only="env=20000")
    best = one.blues.query("trait == 'y'").nsmallest(1, "blup")["id"].item()
    assert one.summary.startswith(f"For y, the first to advance are {best}, ")
    ranked = met(means, trait=["y", "z"]).hybrids.groupby("trait")["id"].agg(list)
    assert ranked["y"] == ranked["z"][::-1]


@pytest.mark.parametrize("name", ["log", "sqrt", "logit"])
def test_a_transformed_trait_is_fitted_on_that_scale_and_returns_to_its_own(name):
    records, scale = programme(years=1)[0], Transform(name, 100)
    z = records["y"] / 4 + 3 * (name == "sqrt")
    plots = pd.concat([records.assign(rep=k, y=z + k * np.sin(z.index) / 5) for k in (1, -1)])
    found = []
    for y, how in ((plots["y"], None), (scale.back(plots["y"].to_numpy()), name)):
        means = picnc_r.blues(plots.assign(y=y), trait="y", design="rep", transform=how, quiet=True)
        found.append(met(means.blues, se="se", transform=how))
    pd.testing.assert_frame_equal(found[0].variances, found[1].variances)
    fitted, returned = (result.predictions[["predicted", "se"]].to_numpy().T for result in found)
    np.testing.assert_allclose(scale.forward(returned[0]), fitted[0], atol=1e-6)
    slopes = (scale.back(fitted[0] + 1e-6) - scale.back(fitted[0] - 1e-6)) / 2e-6
    np.testing.assert_allclose(returned[1], slopes * fitted[1], 1e-4)
    with pytest.raises(picnc_r.PicncError, match="runs from -"):
        met(records, transform=name)


def test_a_saved_model_predicts_on_the_traits_own_scale_and_checks_are_a_yardstick(tmp_path):
    genotypes, records = panel()
    records["y"] = (100 / (1 + np.exp(-3 * (records["y"] - 11)))).round(-1)
    settings = {"transform": "logit", "checks": ["L0", "L1"], "lower": "y", **options()}
    result = picnc_r.gblup(records, genotypes, trait="y", **settings, out=tmp_path / "run")
    own = result.predictions.set_index("id")
    assert own["predicted"].between(0, 100).all()
    np.testing.assert_allclose(own["observed"], records["y"], atol=1e-9)
    np.testing.assert_allclose(own["over_checks"], own["predicted"] - own["predicted"][:2].mean())
    assert f"first to advance are {own[2:]['rank'].idxmin()}, " in result.summary
    again = picnc_r.predict(tmp_path / "run", genotypes, quiet=True).predictions.set_index("id")
    np.testing.assert_allclose(
        again.loc[own.index, ["predicted", "se"]], own[["predicted", "se"]], atol=1e-4
    )
    with pytest.raises(picnc_r.PicncError, match="names 'X'"):
        picnc_r.gblup(records, genotypes, trait="y", checks="X", **options())
