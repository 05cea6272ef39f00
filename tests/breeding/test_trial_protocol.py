"""`blues` and `met` under the trial paper's protocol."""

import numpy as np
import pandas as pd
import pytest

import picnc_r
from benchmarks.calibration.trials import field, trials
from tests.breeding.helpers import hybrid_trial, met, vanraden
from tests.support import need_r


@pytest.mark.parametrize("engine", ["fast", "r"])
def test_the_papers_correlation_between_environments_may_be_negative(engine):
    records, genotypes = trials(1, 60, 2, main=0, gxe=0.5, contrast=1.5, sd=0.7)
    if engine == "r":
        need_r("qgg", "AGHmatrix")
    result = met(
        records, genotypes, protocol="paper", qc="none", engine=engine, cv="cv1", repeats=1
    )
    assert not result.record["warnings"]
    covariance, specific, error = result.variances["variance"]
    ratios = result.heritability.set_index("parameter")["value"]
    assert ratios["correlation:additive"] == pytest.approx(covariance / (covariance + specific))
    assert ratios["correlation:additive"] < -0.4
    g = np.kron(vanraden(genotypes.iloc[:, 1:].to_numpy()), covariance + specific * np.eye(2))
    x, weights = np.tile(np.eye(2), (60, 1)), np.linalg.inv(g + error * np.eye(120))
    p = weights - weights @ x @ np.linalg.solve(x.T @ weights @ x, x.T @ weights)
    y = records["y"].to_numpy()
    np.testing.assert_allclose(result.predictions["predicted"], y - error * p @ y, atol=1e-5)
    np.testing.assert_allclose(result.predictions["se"] ** 2, error - error**2 * p.diagonal(), 1e-4)
    means = result.predictions.groupby("id")["predicted"].mean()
    np.testing.assert_allclose(result.hybrids["predicted"], means[result.hybrids["id"]], atol=1e-5)


def test_the_papers_protocol_sets_every_step_and_a_given_option_wins():
    parents, records = hybrid_trial(hybrids=70, kept=0.95)
    parents["m0"] = [2] + [0] * 13
    parents["m1"] = [1, 1] + [0, 2] * 6
    model = {"id": "id", "parents": ("mother", "father"), "cv": "cv1", "repeats": 2}
    result = met(records, parents, **model, protocol="paper")
    counts = records.groupby("id").size()
    assert set(result.hybrids["id"]) == set(counts.index[counts == 4]) != set(counts.index)
    assert set(result.variances["component"]) >= {"dominance", "dominance:env"}
    assert result.record["counts"]["markers dropped for heterozygotes"] == 1
    hidden = result.held_out.groupby(["env", "repeat"])
    plain = hidden["observed"].corr(hidden.obj["gblup"]).groupby("env").mean()
    np.testing.assert_allclose(result.accuracy.query("model == 'gblup'")["r"], plain)
    kept = records[records["id"].isin(result.hybrids["id"])]
    tester = min(("mother", "father"), key=lambda side: kept[side].nunique())
    dealt = result.held_out.query("repeat == 1").merge(kept).drop_duplicates("id")
    assert np.ptp(pd.crosstab(dealt[tester], dealt["fold"]).to_numpy(), axis=1).max() <= 1
    described = kept.groupby("env")["y"].agg(["mean", "std", "min", "max"])
    np.testing.assert_allclose(result.environments[["mean", "sd", "min", "max"]], described)
    assert any("differs from the paper" in note for note in result.record["notes"])
    given = {"dominance": False, "qc": "missing", "complete": False, "line": True, "cv": ()}
    undone = met(records, parents, **{**model, **given}, protocol="paper")
    pd.testing.assert_frame_equal(
        undone.variances, met(records, parents, **{**model, **given}).variances
    )


def test_the_papers_outliers_are_dropped_unless_that_is_turned_off():
    plots = field(0, 30, 2, 10).assign(y=lambda table: table["y"] + 20 * (table.index == 3))
    dropped, kept = (
        picnc_r.blues(
            plots, trait="y", design="rep", protocol="paper", drop_outliers=how, quiet=True
        )
        for how in (None, False)
    )
    assert dropped.outliers["dropped"].all() and not kept.outliers["dropped"].any()
    assert dropped.environments["max"][0] < kept.environments["max"][0] - 5
    assert any("replicates and sets" in note for note in dropped.record["notes"])
