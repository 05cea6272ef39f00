"""Several traits in one model."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag

import picnc_r
from benchmarks.calibration.trials import traits
from picnc_r.methods.mixed import blocks, rotated
from picnc_r.methods.mixed.covariances import Dense
from picnc_r.methods.mixed.reml import Bounds
from picnc_r.methods.mixed.rotated import Rotated
from tests.breeding.helpers import ENGINES, POTATO, frame, options, potato, vanraden

JOINT = {"trait": ["y", "z"], "joint": True}


def test_the_potatos_three_traits_are_sommers():
    means, kinship = potato()
    result = picnc_r.gblup(means, kinship=kinship, trait=POTATO, joint=True, **options())
    variances = [51.046, 112.593, 0.92502, 1.81617, 4.18363, 9.31233]
    np.testing.assert_allclose(result.variances["variance"], variances, 2e-4)
    covariances = result.trait_correlations.query("component != 'genetic'")["covariance"]
    expected = [3.6982, 2.9519, 0.28973, 4.8586, -0.1237, -0.1660]
    np.testing.assert_allclose(covariances, expected, 2e-4, 2e-4)
    sommer = frame("potato_single_step/reference_multitrait.csv").set_index("Unnamed: 0")
    found = result.predictions.pivot(index="id", columns="trait", values="genetic_value")
    np.testing.assert_allclose(found.loc[sommer.index, POTATO], sommer, atol=1e-3)


class ByHand:
    """Every trait of every line in every environment, at a joint fit's printed covariances."""

    def __init__(self, result, records, genotypes):
        self.result, lines = result, len(genotypes) if genotypes is not None else 40
        names = [f"L{k:03}" for k in range(lines)]
        levels = [["y", "z"], names, sorted(set(records["env"]))]
        self.cells = pd.MultiIndex.from_product(levels, names=["trait", "id", "env"])
        long = records.melt(["id", "env"], ["y", "z"], "trait").set_index(self.cells.names)
        self.y = long["value"].reindex(self.cells).to_numpy()
        self.kernels = {"line": np.eye(lines), "residual": np.eye(lines)}
        if genotypes is not None:
            self.kernels["additive"] = vanraden(genotypes.iloc[:, 1:].to_numpy())
        own = result.variances.pivot(index="component", columns="trait", values="variance")
        own["both"] = result.trait_correlations.set_index("component")["covariance"].fillna(0)
        self.g = {name: np.array([[y, c], [c, z]]) for name, (y, z, c) in own.iterrows()}
        self.envs, self.seen = np.array(levels[2]), ~np.isnan(self.y)
        self.x = block_diag(*[np.tile(np.eye(len(self.envs)), (lines, 1))] * 2)
        left = long["value"] - long["value"].groupby(["trait", "env"]).transform("mean")
        self.sd = left.groupby("trait").std(ddof=0).to_numpy()

    def covariance(self, g, names):
        total = 0
        for name in names:
            source, _, over = ("residual:env" if name == "residual" else name).partition(":")
            group = {"": 0 * self.envs, "env": self.envs, "location": self.envs % 2}[over]
            total = total + np.kron(g[name], np.kron(self.kernels[source], group[:, None] == group))
        return total

    def at(self, g, rows, names, with_means):
        """Of these combinations of the cells: the values and their errors; then V and P."""
        seen, genetic = self.seen, self.covariance(g, names)
        v, x = self.covariance(g, g)[seen][:, seen], self.x[seen]
        weights = np.linalg.inv(v)
        gls = np.linalg.solve(x.T @ weights @ x, x.T @ weights)
        shared, p = rows @ genetic[:, seen], weights - weights @ x @ gls
        on_y = shared @ p + with_means * rows @ self.x @ gls
        errors = (rows @ genetic * rows).sum(axis=1) + ((on_y @ v - 2 * shared) * on_y).sum(axis=1)
        return on_y @ self.y[seen], errors, v, p

    def predicted(self, *what, most):
        """The values, and errors that allow for those of the covariances, up to `most`."""
        values, errors, v, p = self.at(self.g, *what)
        slopes, images = [], []
        for name, (a, b, c) in product(self.g, 1e-6 * np.eye(3)):
            moved = self.at({**self.g, name: self.g[name] + [[a, c], [c, b]]}, *what)
            slopes.append(moved[0] - values)
            images.append((moved[2] - v) @ p @ self.y[self.seen])
        information = np.array(images) @ p @ np.transpose(images) / 2
        added = 2 * (np.linalg.solve(information, slopes) * slopes).sum(axis=0)
        return np.c_[values, np.sqrt(errors + np.minimum(added, most**2))]


@pytest.mark.parametrize("markers", [False, True])
def test_met_is_dense_algebra_with_gaps_and_locations(markers):
    records, genotypes = traits(1, 40, 4, markers=markers, kept=0.85)
    records["location"] = records["env"] % 2
    index = {"index": ["y=1", "z=-2"], "index_scale": "units"}
    result = picnc_r.met(records, genotypes, **JOINT, **index, location="location", **options())
    hand = ByHand(result, records, genotypes)
    genetic = [name for name in hand.g if name != "residual"]
    expected = hand.predicted(np.eye(len(hand.y)), genetic, True, most=hand.sd.repeat(160))
    np.testing.assert_allclose(result.predictions[["predicted", "se"]], expected, atol=3e-3)
    values = expected[:, 0]
    left = result.residuals.astype({"env": int}).set_index(hand.cells.names)["residual"]
    np.testing.assert_allclose(left[hand.cells[hand.seen]], (hand.y - values)[hand.seen], atol=2e-3)
    main = [name for name in genetic if ":" not in name]
    of_lines = np.kron(np.eye(40) - 1 / 40, np.eye(1, 4))
    for weights, table in (
        ([1, 0], result.hybrids.query("trait == 'y'").set_index("id")[["genetic_value", "se"]]),
        ([1, -2], result.index.set_index("id")[["index", "se"]]),
    ):
        expected = hand.predicted(
            np.kron(weights, of_lines), main, False, most=np.abs(weights) @ hand.sd
        )
        np.testing.assert_allclose(table.sort_index(), expected, atol=3e-3)


@ENGINES
def test_the_printed_formula_gives_lmm_the_same_fit(engine):
    records, genotypes = traits(1, 60, 1, kept=0.85)
    result = picnc_r.gblup(records, genotypes, **JOINT, covariates="stand", **options(engine))
    formula, residual = result.record["details"]["formula"]["y"].split(", residual = ")
    long = records.melt(["id", "stand"], ["y", "z"], "trait").dropna()
    kinship = pd.DataFrame(vanraden(genotypes.iloc[:, 1:].to_numpy()), *[genotypes["id"]] * 2)
    fit = picnc_r.lmm(formula, long, {"additive": kinship}, residual=residual, **options())
    for name, g in zip(("additive", "residual"), fit.covariances.values(), strict=True):
        own = result.variances[result.variances["component"] == name]
        np.testing.assert_allclose(own["variance"], np.diag(g), 1e-3)
    slopes = result.fixed_effects.query("term == 'stand'")[["estimate", "se"]]
    expected = pd.concat([fit.params, fit.bse], axis=1).filter(like="stand", axis=0)
    np.testing.assert_allclose(slopes, expected, 1e-3)
    assert pickle.loads(pickle.dumps(result)).fits["z"].blups().shape == (60, 2)


def test_a_saved_model_gives_the_index_its_errors(tmp_path):
    records, genotypes = traits(1, 60, 1)
    settings = {"index": ["y=1", "z=1"], "out": tmp_path / "run", **options()}
    result = picnc_r.gblup(records[:45], genotypes, **JOINT, **settings)
    again = picnc_r.predict(tmp_path / "run", genotypes, quiet=True)
    for name, column in (("index", "index"), ("predictions", "predicted")):
        one, other = (r.tables[name][[column, "se", "reliability"]] for r in (result, again))
        np.testing.assert_allclose(one, other, atol=1e-4)
    alone = picnc_r.gblup(
        records, genotypes, **JOINT, index="y=1", index_scale="units", top_parents=4, **options()
    )
    np.testing.assert_allclose(alone.cross_index["se"], alone.crosses["se"][:6])
    own = alone.predictions.query("trait == 'y'")
    np.testing.assert_allclose(alone.index.sort_values("id")["se"], own["se"])


@pytest.mark.parametrize("envs", [1, 3])
def test_what_is_hidden_is_hidden_in_every_trait(envs):
    records, genotypes = traits(1, 40, envs)
    records["fold"] = records["id"].str[1:].astype(int) % 2

    def hidden(table):
        if envs == 1:
            found = picnc_r.gblup(table, genotypes, **JOINT, fold="fold", **options()).predictions
            return found.rename(columns={"held_out": "gblup"}).astype({"fold": int})
        plan = {"cv": "cv1", "folds": 2, "repeats": 1, "line": False}
        return picnc_r.met(table, genotypes, **JOINT, **plan, **options()).held_out

    before = hidden(records).query("trait == 'y'")
    is_first = before["fold"] == 1
    changed = records["z"].mask(records["id"].isin(before["id"][is_first]), records["y"])
    moved = np.abs(
        hidden(records.assign(z=changed)).query("trait == 'y'")["gblup"] - before["gblup"]
    )
    assert moved[is_first].max() < 1e-9 and moved[~is_first].max() > 1e-3


def test_traits_that_share_no_record_have_no_residual_correlation():
    records, genotypes = traits(1, 120, 1)
    records.loc[:59, "y"] = records.loc[60:, "z"] = np.nan
    found = picnc_r.gblup(records, genotypes, **JOINT, **options()).trait_correlations
    assert found["correlation"].isna().tolist() == [False, False, True]


def test_what_joint_cannot_fit_is_refused():
    records, genotypes = traits(1, 20, 3)
    with pytest.raises(picnc_r.PicncError, match="two traits or more"):
        picnc_r.met(records, genotypes, trait="y", joint=True, **options())
    with pytest.raises(picnc_r.PicncError, match="needs compound symmetry"):
        picnc_r.met(records, genotypes, **JOINT, gxe="fa1", **options())


@pytest.mark.parametrize("kept", [1.0, 0.8])
@pytest.mark.parametrize("settings", [{"gxe": "fa1"}, {"location": "location"}, JOINT])
def test_the_rotated_solver_is_the_dense_one(kept, settings, monkeypatch):
    records, genotypes = traits(1, 30, 1 if settings is JOINT else 4, kept=kept)
    command = picnc_r.gblup if settings is JOINT else picnc_r.met
    records = records.assign(location=records["env"] % 2)[3:]
    settings = {"trait": "y", "covariates": "stand", **settings, **options()}
    fit = command(records, genotypes, **settings).fits["y"]
    model = fit.among.whole.model if "joint" in settings else fit.model
    theta = Bounds.of(model).start * np.linspace(0.5, 1.5, len(model.parameters))
    ours, dense = (s.evaluate(theta) for s in (Rotated.of(model, 99), Dense(model)))
    for name, expected in vars(dense).items():
        np.testing.assert_allclose(getattr(ours, name), expected, 1e-7, 1e-9, err_msg=name)
    monkeypatch.setattr(rotated, "_MANY_GAPS", 0)
    np.testing.assert_allclose(Rotated.of(model, 99).evaluate(theta).score, dense.score, atol=1e-4)
    if "gxe" in settings:
        monkeypatch.setattr(blocks, "_FEW_INDIVIDUALS", 0)
        found = blocks.Blocks(model).evaluate(theta)
        np.testing.assert_allclose(
            [found.loglik, *found.score], [dense.loglik, *dense.score], atol=1e-4
        )
