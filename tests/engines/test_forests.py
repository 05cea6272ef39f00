import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from picnc_r.core import journal
from picnc_r.core.options import Common
from picnc_r.methods.forest.random_forest import (
    FastForest,
    ForestPlan,
    RangerForest,
    TrainingData,
    corrected_importance,
    draw_batch,
    grow_forest,
    trees_of,
)
from picnc_r.methods.forest.splits import draw_rows, find_cuts, to_bins
from picnc_r.methods.forest.trees import LEAF, Grower, TreeRules
from r_bridge import session
from tests.support import rscript

ENGINES = [FastForest(), RangerForest()]
PLAN = ForestPlan(40, TreeRules(mtry=3, node_size=10, always_split=2), seed=1)


def simulated(kind, rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 10)).astype(np.float32)
    signal = 2 * x[:, 1] + x[:, 5] * 1.5 + rng.normal(size=rows)
    cuts = {"two": [0], "three": [-1, 1]}
    return x, signal if kind == "regression" else np.digitize(signal, cuts[kind])


@pytest.mark.parametrize("kind", ["two", "three", "regression"])
def test_our_predictor_equals_rangers(kind):
    (x, y), (new, _) = simulated(kind), simulated(kind, seed=1)
    names = [f"x{i + 1}" for i in range(10)]
    target = y if kind == "regression" else pd.Categorical(y)
    grown = session.call("picnc_forest", x=x, y=target, trees=30, always_split=[6, 2], node_size=9)
    frame = pd.DataFrame(new, columns=names)
    reply = session.call("predict", object=grown.value["fit"], data=frame).value
    theirs = session.call("getElement", object=reply, name="predictions").value.reshape(1500, -1)
    ours = trees_of(grown.value["trees"]).predict(new)
    np.testing.assert_allclose(ours, theirs[:, 1:] if kind == "two" else theirs, rtol=0, atol=1e-10)


def test_a_forest_through_the_bridge_equals_plain_rscript(tmp_path):
    x, y = simulated("two")
    data = replace(TrainingData.of_matrix(x, y), weights=1 + y * 3.0)
    batch = draw_batch(data, replace(PLAN, tree_rows=400), range(40))
    ours = RangerForest().grow(batch).predict(x[batch.rows])[:, 0]
    np.c_[y, x][batch.rows].astype(float).T.tofile(tmp_path / "data")
    batch.draws.tofile(tmp_path / "draws")
    seed = session.call("unrelated_seed", seed=int(batch.seeds[0]) % (2**31 - 1)).value[0]
    printed = rscript(
        """setwd(args[1]); d <- matrix(readBin("data", "double", 1e6), ncol = 11)
        x <- d[, -1]; colnames(x) <- paste0("x", 1:10)
        inbag <- lapply(split(readBin("draws", "integer", 1e6) + 1, rep(1:40, each = 400)),
                        tabulate, nrow(x))
        fit <- ranger::ranger(x = x, y = factor(d[, 1]), probability = TRUE, num.trees = 40,
          mtry = 3, min.node.size = 10, always.split.variables = c("x1", "x2"), inbag = inbag,
          seed = as.numeric(args[2]))
        cat(sprintf("%.17g", predict(fit, x)$predictions[, "1"]))""",
        tmp_path,
        int(seed),
    )
    np.testing.assert_allclose(ours, np.array(printed.split(), float), rtol=0, atol=1e-10)


@pytest.mark.parametrize("kind", ["two", "three", "regression"])
def test_engines_agree_on_the_same_draws(kind):
    (x, y), (new, truth) = simulated(kind), simulated(kind, seed=1)
    fast, ranger = (grow_forest(e, TrainingData.of_matrix(x, y), PLAN) for e in ENGINES)
    assert fast.is_sound(10) and ranger.is_sound(10) and not fast.is_sound(3)
    assert fast.sizes.mean() == pytest.approx(ranger.sizes.mean(), rel=0.05)
    reseeded = grow_forest(ENGINES[1], TrainingData.of_matrix(x, y), replace(PLAN, seed=2))
    ours, own = (np.std(other.predict(new) - ranger.predict(new)) for other in (fast, reseeded))
    assert ours < 1.25 * own  # bins and the draws of features differ
    if kind == "two":
        assert roc_auc_score(truth, fast.predict(new)[:, 0]) > 0.93


@pytest.mark.parametrize("kind", ["two", "regression"])
def test_corrected_importance_is_zero_for_noise_even_if_always_split(kind):
    data = TrainingData.of_matrix(*simulated(kind))
    fast, ranger = (corrected_importance(e, data, replace(PLAN, trees=100)) for e in ENGINES)
    for importance in (fast, ranger):
        assert list(np.argsort(-importance)[:2]) == [1, 5]
        assert np.abs(np.delete(importance, [1, 5])).max() < 0.03 * importance[1]
    np.testing.assert_allclose(fast[[1, 5]], ranger[[1, 5]], rtol=0.15)


@pytest.mark.parametrize("engine", ENGINES)
def test_threads_change_nothing_and_seeds_change_everything(engine):
    x, y = simulated("two")

    def predictions(threads, seed):
        with journal.recording(journal.Journal(Common(threads=threads))):
            plan = replace(PLAN, seed=seed)
            return grow_forest(engine, TrainingData.of_matrix(x, y), plan).predict(x)

    np.testing.assert_array_equal(predictions(1, 0), predictions(3, 0))
    assert (predictions(1, 0) != predictions(1, 1)).mean() > 0.5


def test_fast_trees_do_not_depend_on_the_memory_budget():
    data = TrainingData.of_matrix(*simulated("two"))
    whole, batched = (grow_forest(FastForest(), data, PLAN, gb) for gb in (8, 1e-4))
    np.testing.assert_array_equal(whole.threshold, batched.threshold)


def test_draws_follow_the_weights():
    weights = np.tile([0.0, 1.0, 3.0, 0.0], 100)
    draws = draw_rows(weights, 1000, np.arange(200, dtype=np.uint64))
    shares = np.bincount(draws.ravel() % 4, minlength=4) / draws.size
    assert shares[0] == shares[3] == 0
    assert shares[2] == pytest.approx(0.75, abs=0.005)
    assert (np.diff(draws) >= 0).all()


@given(st.integers(0, 2**32), st.sampled_from([2, 40, 5000]))
def test_bins_are_searchsorted_and_exact_when_they_can_be(seed, levels):
    x = np.random.default_rng(seed).integers(levels, size=(900, 3)).astype(np.float32)
    cuts = find_cuts(x)
    for column, codes, edges in zip(x.T, to_bins(x, cuts).T, cuts, strict=True):
        np.testing.assert_array_equal(codes, np.searchsorted(edges, column))
        assert len(set(codes)) == min(256, len(set(column)))


@given(st.integers(0, 2**32), st.integers(1, 3), st.integers(1, 9))
def test_the_first_split_is_the_best_by_plain_numpy(seed, outputs, min_leaf):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(12, size=(60, 11)).astype(float), rng.normal(size=(60, outputs))
    draws = np.sort(rng.integers(60, size=(1, 60), dtype=np.int32))
    rules, cuts = TreeRules(11, 1, min_leaf=min_leaf, max_splits=1), find_cuts(x)
    trees, falls = Grower(to_bins(x, cuts), cuts, rules).grow(y, draws, np.zeros(1, np.uint64))
    x, y = x[draws[0]], y[draws[0]]

    def fall(left):
        return 60 * y.var(0).sum() - sum(s.sum() * y[s].var(0).sum() for s in (left, ~left))

    sides = (column <= value for column in x.T for value in range(12))
    best = max(fall(left) for left in sides if min_leaf <= left.sum() <= 60 - min_leaf)
    left = x[:, trees.feature[0]] <= trees.threshold[0]
    assert fall(left) == pytest.approx(best) == falls.sum()
    assert list(trees.feature[1:]) == [LEAF, LEAF]
    np.testing.assert_allclose(trees.value[1], y[left].mean(0))


def test_ctrl_c_cannot_hang_ranger_and_r_still_works():
    """With a tree for each thread, one thread always ends before ranger looks for an interrupt."""
    code = """
import os, signal, threading
import numpy as np
from picnc_r.core.workers import Workers
from picnc_r.methods.forest.random_forest import *
from r_bridge import session
x = np.random.default_rng(1).normal(size=(15_000, 21))
plan = ForestPlan(2, TreeRules(mtry=20, node_size=1), seed=1)
batch = draw_batch(TrainingData.of_matrix(x[:, 1:], x[:, 0]), plan, range(2))
session.require_package("ranger")
threading.Timer(0.4, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    while True:
        RangerForest(Workers(2)).grow(batch)
except KeyboardInterrupt:
    print(session.call("sqrt", x=9.0).value[0])
"""
    assert subprocess.check_output([sys.executable, "-c", code], timeout=60).strip() == b"3.0"
