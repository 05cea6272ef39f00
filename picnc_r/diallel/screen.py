"""Which inheritance classes can the parents predict? Classifiers against permuted labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from picnc_r.diallel.balance import learnable
from picnc_r.diallel.classifiers import TREES, Fold, forest_rules
from picnc_r.diallel.long_tasks import run_estimated
from picnc_r.diallel.options import Classifier
from picnc_r.diallel.parents import Labelled
from picnc_r.engines.forest.batches import ForestEngine
from picnc_r.running import journal
from picnc_r.running.seeds import generator
from picnc_r.stats.prediction import permutation_p, stratified_folds

FOLDS = 3
REPEATS = 25


@dataclass(frozen=True, eq=False)
class Screen:
    errors: pd.DataFrame  # one row for each feature and classifier
    features: pd.DataFrame  # one row a feature, for its best classifier
    p: float  # that all features together are predicted no better than permuted ones


def screen(
    hybrids: Labelled,
    features: pd.Index,
    classifiers: Sequence[Classifier],
    engine: ForestEngine,
    repeats: int,
) -> Screen:
    targets, labels = learnable(hybrids.labels)
    # Features with the same labels are the same problem.
    patterns, pattern_of = np.unique(np.nan_to_num(labels, nan=9), axis=0, return_inverse=True)
    common, fits = journal.active().common, len(patterns) * repeats * FOLDS * 2
    seconds = fits * _seconds_a_fold(hybrids, classifiers, engine)
    task = partial(_errors, hybrids, classifiers, engine, repeats, common.seed)
    problems = list(np.where(patterns == 9, np.nan, patterns))
    what = f"{len(targets):,} features in {fits * len(classifiers):,} fits"
    errors = run_estimated(task, problems, "Classifying", what, seconds)
    return _judged(np.stack(errors)[pattern_of], features[targets], classifiers)


def _seconds_a_fold(
    hybrids: Labelled, classifiers: Sequence[Classifier], engine: ForestEngine
) -> float:
    rows = len(hybrids.hybrid_of_row) * (FOLDS - 1) // FOLDS
    forests = [forest_rules(hybrids.parents.width)] * ("rf" in classifiers)
    forests += [forest_rules(6)] * ("pls-rf" in classifiers)
    growing = sum(TREES * engine.seconds_a_tree(rows, rules) for rules in forests)
    return 2 * growing + 4e-4 * len(classifiers)


def _errors(
    hybrids: Labelled,
    classifiers: Sequence[Classifier],
    engine: ForestEngine,
    repeats: int,
    seed: int,
    labels: np.ndarray,
) -> np.ndarray:
    """Misclassification of one feature: real and permuted, by repeats, by classifiers."""
    known = np.flatnonzero(~np.isnan(labels))
    rows = np.isin(hybrids.hybrid_of_row, known)
    place = np.searchsorted(known, hybrids.hybrid_of_row[rows])
    real = np.unique(labels[known], return_inverse=True)[1]
    errors = np.empty((2, repeats, len(classifiers)))
    for repeat in range(repeats):
        # Every feature gets the same shuffle, which keeps the correlation between features.
        rng = generator(seed, "screen", repeat)
        shuffle = rng.random(len(labels))[known].argsort()
        pairs = hybrids.pairs(rng)[:, rows]
        features, reduced = hybrids.parents.matrix(pairs), hybrids.parents.reduced(pairs)
        for version, classes in enumerate((real[place], real[shuffle][place])):
            folds = stratified_folds(classes, FOLDS, rng)
            wrong = np.empty((len(classes), len(classifiers)))
            for test in folds == np.arange(FOLDS)[:, None]:
                forest_seed = int(rng.integers(2**31))
                fold = Fold(features, reduced, ~test, classes[~test], engine, forest_seed)
                for column, classifier in enumerate(classifiers):
                    wrong[test, column] = fold.predictions(classifier) != classes[test]
            by_fold = [wrong[folds == fold].mean(axis=0) for fold in range(FOLDS)]
            # The paper's median over folds is too coarse where a fold is a few hybrids.
            pooled = np.median(by_fold, axis=0) if hybrids.has_replicates else wrong.mean(axis=0)
            errors[version, repeat] = pooled
    return errors


def _judged(errors: np.ndarray, features: pd.Index, classifiers: Sequence[Classifier]) -> Screen:
    low, median, high = np.quantile(errors, [0.25, 0.5, 0.75], axis=2)
    table = pd.DataFrame(
        {
            "feature": features.repeat(len(classifiers)),
            "classifier": np.tile(classifiers, len(features)),
            "error": median[:, 0].ravel(),
            "error_q3": high[:, 0].ravel(),
            "permuted": median[:, 1].ravel(),
            "permuted_q1": low[:, 1].ravel(),
        }
    )
    best = table.loc[table.groupby("feature", sort=False)["error"].idxmin()]
    best["predictable"] = best["error_q3"] < best["permuted_q1"] - 1e-12
    best["below_permuted"] = median[:, 0].min(axis=1) < median[:, 1].min(axis=1) - 1e-12
    real, permuted = errors.mean(axis=(0, 3))
    p = permutation_p(-np.median(real), -permuted)
    return Screen(table, best.reset_index(drop=True), float(p))
