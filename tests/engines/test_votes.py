"""A small forest's vote against the whole forests of the fast engine."""

import numpy as np
import pytest

from picnc_r.methods.forest.splits import draw_rows, find_cuts, to_bins
from picnc_r.methods.forest.trees import Grower, TreeRules
from picnc_r.methods.forest.votes import SortedFeatures, majority_votes


@pytest.mark.parametrize(
    ("factors", "n_levels", "width", "trained", "classes", "distinct"),
    [
        (2, 6, 300, 20, 3, 10**6),  # a full diallel, where an unbeatable split is soon drawn
        (2, 14, 40, 20, 2, 10**6),  # test rows have parents that no training row has
        (2, 5, 4, 16, 4, 3),  # tied values and mixed leaves
        (1, 40, 6, 30, 5, 10**6),  # too many class counts for a table
    ],
)
def test_single_trees_vote_as_often_as_whole_ones(
    factors, n_levels, width, trained, classes, distinct
):
    """Both draw their features at random, so each of a few samples of rows grows many trees."""
    rng, trees = np.random.default_rng(1), 400
    values = rng.integers(distinct, size=(width, n_levels)).astype(float)
    levels = rng.integers(n_levels, size=(factors, trained + 12))
    x = np.vstack(
        [part[:, of] for part, of in zip(np.split(values, factors), levels, strict=True)]
    ).T
    y, cuts = np.arange(trained) % classes, find_cuts(x[:trained])
    grower = Grower(to_bins(x[:trained], cuts), cuts, TreeRules(int(width**0.5), 1))
    problem = SortedFeatures.of(values[None], n_levels), np.array([width]), levels[None], y[None]
    differences = []
    for draws in draw_rows(np.ones(trained), trained, np.arange(4, dtype=np.uint64))[:, None]:
        seeds = rng.integers(2**63, size=(trees, 1), dtype=np.uint64)
        whole = (grower.grow(np.eye(classes)[y], draws, seed)[0] for seed in seeds)
        theirs = [tree.predict(x[trained:]).argmax(axis=1) for tree in whole]
        ours = [majority_votes(*problem, draws, seed)[0] for seed in range(trees)]
        differences.append((np.eye(classes)[ours] - np.eye(classes)[theirs]).mean(axis=0))
    assert np.abs(differences).max() < 4 * np.sqrt(0.5 / trees)


def test_an_early_vote_is_nearly_always_that_of_all_trees():
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(60, 1, 30)), rng.integers(3, size=(60, 20))  # one feature: no lots
    draws = draw_rows(np.ones(20), 20, np.arange(500, dtype=np.uint64))
    levels = np.tile(np.arange(30), (60, 1, 1))
    ours = majority_votes(SortedFeatures.of(x, 20), np.ones(60, int), levels, y, draws, 1)
    theirs = []
    for rows, classes in zip(x.mT, y, strict=True):
        cuts, seeds = find_cuts(rows[:20]), np.zeros(500, np.uint64)
        grower = Grower(to_bins(rows[:20], cuts), cuts, TreeRules(1, 1))
        theirs.append(grower.grow(np.eye(3)[classes], draws, seeds)[0].predict(rows[20:]).argmax(1))
    assert (ours == theirs).mean() > 0.98
