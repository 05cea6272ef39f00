"""met on a simulated trial of hybrids."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import picnc_r
from picnc_r import PicncError
from picnc_r.core.options import Common
from picnc_r.methods.forest.ensembles import TREES, FastTrees, RTrees, TreeData
from picnc_r.methods.trials.accuracy import accuracy_tables
from picnc_r.methods.trials.cross_validation import Plan
from picnc_r.workflows.demo.breeding import demonstrate_trial
from tests.breeding.helpers import dense_reml, hybrid_trial, options, vanraden, vitezica
from tests.support import need_r

PARENTS, RECORDS = hybrid_trial()
RECORDS["se"] = np.random.default_rng(0).uniform(0.5, 1.5, len(RECORDS))
SCHEMES = ["cv1", "cv2-50", "cv2-25"]
MODELS = ["gblup", "additive", "gaussian", *TREES]


def met(records=RECORDS, genotypes=PARENTS, engine="fast", **settings):
    defaults = {"trait": "y", "id": "id", "parents": ("mother", "father"), "dominance": True}
    return picnc_r.met(records, genotypes, **{**defaults, **options(engine), **settings})


@pytest.mark.parametrize("settings", [{}, {"se": "se"}, {"kernel": "gaussian", "dominance": False}])
def test_engines_agree(settings):
    fast, r = (met(engine=engine, **settings) for engine in ("fast", "r"))
    for name in ("variances", "tests", "predictions", "environments", "hybrids"):
        pd.testing.assert_frame_equal(fast.tables[name], r.tables[name], rtol=1e-3, atol=1e-4)


def test_untested_crosses_are_predicted_as_if_they_had_been_in_the_model():
    own = np.random.default_rng(2).normal(size=45)[RECORDS["id"].factorize()[0]]
    result = met(RECORDS.assign(y=RECORDS["y"] + own))
    crosses, parents = result.crosses, PARENTS.set_index("line")
    assert len(crosses) == 14 * 13 / 2
    assert crosses["tested"].sum() == RECORDS["id"].nunique()
    assert crosses["predicted"].is_monotonic_decreasing

    def dosages(table, *sides):
        return sum(parents.loc[table[side]].to_numpy() for side in sides) / 2

    hybrids = RECORDS.drop_duplicates("id")
    tested, everyone = dosages(hybrids, "mother", "father"), dosages(crosses, "parent1", "parent2")
    a, d = (f(np.r_[tested, everyone], tested.mean(axis=0) / 2) for f in (vanraden, vitezica))
    row, x = (
        pd.Index(hybrids["id"]).get_indexer(RECORDS["id"]),
        pd.get_dummies(RECORDS["env"]) * 1.0,
    )
    x, y, v = x.to_numpy(), RECORDS["y"].to_numpy() + own, result.variances["variance"].to_numpy()
    matrices = [k[np.ix_(row, row)] * within for k in (a, d) for within in (1, x @ x.T)]
    pairs = np.r_[hybrids[["mother", "father"]], crosses[["parent1", "parent2"]]]
    pairs = np.array(["/".join(sorted(pair)) for pair in pairs])
    line = pairs[:, None] == pairs
    p = dense_reml(y, x, [*matrices, line[np.ix_(row, row)], np.eye(len(y))], v)[2]
    main, count = v[0] * a + v[2] * d + v[4] * line, len(tested)
    contrast = np.c_[np.full((len(crosses), count), -1 / count), np.eye(len(crosses))]
    shared = contrast @ main[:, row]
    offset = crosses["predicted"] - shared @ p @ y
    assert np.ptp(offset) < 1e-5
    reliability = np.diag(shared @ p @ shared.T) / np.diag(contrast @ main @ contrast.T)
    np.testing.assert_allclose(crosses["reliability"], reliability, atol=1e-5)
    assert offset.iloc[0] == pytest.approx(result.hybrids["predicted"].mean(), abs=1e-5)
    specific = crosses["sca"] - (v[2] * d + v[4] * line)[count:, row] @ p @ y
    assert v[2] > 0 and v[4] > 0
    assert np.ptp(specific) < 1e-5


def test_parents_tested_counts_only_hybrids_with_records():
    unseen = RECORDS[["mother", "father"]].isin(["P0", "P1"]).any(axis=1)
    crosses = met(RECORDS.assign(y=RECORDS["y"].mask(unseen)), dominance=False).crosses
    expected = 2 - crosses[["parent1", "parent2"]].isin(["P0", "P1"]).sum(axis=1)
    assert (crosses["parents_tested"] == expected).all()
    assert crosses.groupby("parents_tested")["reliability"].mean().is_monotonic_increasing
    assert crosses.loc[~crosses["tested"], "sca"].abs().max() < 1e-8


def test_a_kinship_of_the_parents_serves_for_markers():
    tested = RECORDS.drop_duplicates("id")
    parents = PARENTS.set_index("line")
    p = sum(parents.loc[tested[side]].mean() for side in ("mother", "father")).to_numpy() / 4
    kinship = pd.DataFrame(vanraden(parents.to_numpy(), p), parents.index, parents.index)
    expected, found = met(dominance=False), met(genotypes=None, kinship=kinship, dominance=False)
    pd.testing.assert_frame_equal(found.crosses, expected.crosses, atol=1e-6)
    assert met(genotypes=None, kinship=kinship).crosses["sca"].std() > 0


def test_each_environment_alone_is_gblup():
    settings = {"trait": "y", "id": "id", "parents": ("mother", "father"), "dominance": True}
    alone = picnc_r.gblup(RECORDS, PARENTS, by="env", **settings, **options())
    expected = alone.variances.pivot(index="group", columns="component", values="variance")
    np.testing.assert_allclose(met().environments[expected.columns], expected, atol=2e-3)


def test_residual_for_each_environment_and_ratios():
    noise = np.random.default_rng(1).normal(0, 4, len(RECORDS)) * (RECORDS["env"] == "E2")
    result = met(RECORDS.assign(y=RECORDS["y"] + noise), env_residuals=True)
    v = result.variances.set_index("component")["variance"]
    residuals = v.filter(like="residual")
    assert residuals.idxmax() == "residual:E2"
    ratios = result.heritability.set_index("parameter")["value"]
    assert ratios["h2"] == pytest.approx(v[:2].sum() / (v[:5].sum() + residuals.mean()))
    assert ratios["correlation:additive"] == pytest.approx(v["additive"] / v[:2].sum())


@given(st.integers(0, 1000), st.sampled_from([0.4, 1.0]))
def test_schemes_hide_what_they_say(seed, kept):
    individual, env = np.nonzero(np.random.default_rng(seed).random((40, 4)) < kept)
    counts, stratum, folds = np.bincount(individual), individual % 2, {}
    for split in Plan(SCHEMES, 5, 2, seed).draw(individual, env, stratum):
        hidden = np.bincount(individual, split.hidden)
        touched = np.flatnonzero(hidden)
        assert all(folds.setdefault((split.repeat, h), split.fold) == split.fold for h in touched)
        share = {"cv1": 1, "cv2-50": 0.5, "cv2-25": 0.25}[split.scheme]
        assert (np.abs(hidden - share * counts)[touched] < 1).all()
        assert ((hidden == counts)[touched] == (split.scheme == "cv1")).all()
        if kept == 1:
            assert np.bincount(touched % 2).tolist() == [4, 4]
    assert len(folds) == 2 * np.count_nonzero(counts)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_no_hidden_record_reaches_training(scheme):
    """Whatever the hidden records hold, every model predicts them the same, to the last digit."""
    settings = {"cv": scheme, "models": MODELS, "repeats": 1, "folds": 3, "trees": 5}
    before = met(**settings).held_out
    for fold in (1, 2, 3):
        hidden = before.query("fold == @fold")
        cells = pd.MultiIndex.from_frame(RECORDS[["id", "env"]])
        spoilt = RECORDS["y"].mask(cells.isin(hidden.set_index(["id", "env"]).index), RECORDS.index)
        after = met(RECORDS.assign(y=spoilt), **settings).held_out
        same = (after[MODELS] == before[MODELS]).groupby(before["fold"]).all()
        assert same.loc[fold].all()
        assert not same.drop(fold).to_numpy().any()


def test_held_out_predictions_are_those_of_a_fit_without_them():
    hidden = met(cv="cv2-50", repeats=1).held_out.query("fold == 2")
    training = RECORDS.merge(hidden[["id", "env", "fold"]], how="left")
    refitted = met(training.assign(y=training["y"].where(training["fold"].isna()))).predictions
    both = hidden.merge(refitted, on=["id", "env"])
    np.testing.assert_allclose(both["gblup"], both["predicted"], atol=1e-3)


def test_accuracy_is_within_environments_and_differences_are_paired():
    rng = np.random.default_rng(0)
    signal, env = rng.normal(size=400), np.tile([0, 1], 200)
    hidden = pd.DataFrame({"scheme": "cv1", "repeat": 1, "id": np.arange(400) // 2, "env": env})
    hidden = hidden.assign(observed=50 * env + signal + rng.normal(size=400), fold=hidden["id"] % 5)
    hidden["a"] = 50 * env + signal - 9 * hidden["fold"]  # each fold's fit has its own mean
    tables = accuracy_tables(hidden.assign(b=hidden["a"] + rng.normal(0, 0.1, 400)), ["a", "b"])
    centred = hidden[["observed", "a"]] - hidden.groupby(["env", "fold"])[
        ["observed", "a"]
    ].transform("mean")
    r = centred.groupby(env).apply(lambda rows: rows["observed"].corr(rows["a"]))
    found = tables["accuracy"].query("model == 'a'")
    np.testing.assert_allclose(found["r"], r)
    np.testing.assert_allclose(found["se"], (1 - r**2) / 200**0.5, rtol=0.25)
    assert tables["differences"]["se"].max() < found["se"].min() / 4


@pytest.mark.parametrize("method", TREES)
def test_fast_trees_predict_as_the_r_packages_do(method):
    need_r("randomForest", "gbm")
    rng = np.random.default_rng(2)
    halves, individual = 2 * rng.binomial(2, 0.4, (100, 30)).astype(np.uint8), np.arange(400) // 4
    place = np.arange(400) % 4
    truth = halves[individual, :3] @ [1, -0.7, 0.5] + np.array([0, 3, 1, 2])[place]
    y = np.where(individual < 75, truth + rng.normal(size=400), np.nan)
    data = TreeData(halves, individual, pd.DataFrame({"env": pd.Categorical(place)}), y)
    fast, r = (engine(method, 100).predict(data, 1) for engine in (FastTrees, RTrees))
    assert np.corrcoef(fast, r)[0, 1] > 0.97
    assert np.corrcoef(fast, truth[300:])[0, 1] > np.corrcoef(r, truth[300:])[0, 1] - 0.04


def test_trees_run_only_when_named_and_after_an_estimate():
    assert "bagging" not in met().predictions
    located = RECORDS.assign(site=RECORDS["env"] < "E2", year=RECORDS["env"].isin(["E0", "E2"]))
    result = met(located, models="bagging", trees=20, env="site:year", location="site", year="year")
    assert any(note.startswith("bagging, 1 fit(s) of 20 trees") for note in result.record["notes"])
    assert result.predictions["bagging"].corr(result.predictions["observed"]) > 0.8


def test_results_do_not_depend_on_threads_or_row_order():
    settings = {"cv": "cv2-50", "repeats": 1, "models": ["gblup", "random-forest"], "trees": 30}
    one, two = met(**settings), met(RECORDS.sample(frac=1, random_state=1), threads=2, **settings)
    for name, table in one.tables.items():
        pd.testing.assert_frame_equal(table, two.tables[name], check_exact=True)


FAULTS = {
    "more than one record of 'H0 in E": {"records": pd.concat([RECORDS, RECORDS[:1]])},
    "For one environment": {"records": RECORDS.query("env == 'E0'")},
    "more than one pair of parents": {"records": RECORDS.assign(id="H")},
    "gives every error variance": {"env_residuals": True, "se": "se"},
    "too few to estimate `gxe=.fa2": {"gxe": "fa2"},
    "from their relatives": {"genotypes": None, "parents": None, "dominance": False, "cv": "cv1"},
    "is zero, next to it or below it": {"records": RECORDS.assign(se=0), "se": "se"},
    "does not vary has no error": {"records": RECORDS.assign(se=1e-9), "se": "se"},
    "Give `cv` too": {"models": "gaussian"},
    "more than one location": {"models": "bagging", "location": "mother"},
    "give `parents` if those are parents": {"parents": None},
    "'e' are constant": {"records": RECORDS.assign(e=RECORDS["env"].str[1]), "covariates": "e"},
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_named(message):
    with pytest.raises(PicncError, match=message):
        met(**FAULTS[message])


def test_the_demo_goes_from_plots_to_crosses(tmp_path):
    _, trial = demonstrate_trial(tmp_path, Common(**options()))
    assert (trial.mean_accuracy["r"] > 0.4).all()
    assert set(trial.crosses["parents_tested"]) == {1, 2}  # five lines were never tested
    assert set(trial.crosses.groupby("group").size()) == {50 * 8}  # lines by testers
    assert "Best untested crosses" in (tmp_path / "met" / "report.html").read_text()


@pytest.mark.parametrize("engine", ["fast", "r"])
def test_long_runs_with_workers_and_checkpoints_give_the_same_result(engine, monkeypatch):
    settings = {"cv": "cv1", "repeats": 1, "folds": 2, "trees": 5, "dominance": False}
    settings |= {"models": ["gblup", "bagging"], "engine": engine}
    if engine == "r":
        need_r("randomForest")
    expected = met(**settings).held_out
    monkeypatch.setattr("picnc_r.runtime.tasks._LONG_SECONDS", 0)
    pd.testing.assert_frame_equal(met(**settings, threads=2).held_out, expected)
