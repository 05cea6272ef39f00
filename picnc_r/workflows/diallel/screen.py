"""Which classes can the parents predict? The five classifiers, then their permutation test."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations

import numpy as np
import pandas as pd

from picnc_r.methods.forest.random_forest import ForestEngine, ForestPlan, TrainingData, grow_forest
from picnc_r.methods.forest.trees import TreeRules
from picnc_r.methods.resampling import generator, permutation_p, stratified_folds
from picnc_r.methods.svm import linear_svm
from picnc_r.runtime.costs import RATES, announce
from picnc_r.runtime.tasks import run_tasks
from picnc_r.workflows.diallel.inheritance import learnable
from picnc_r.workflows.diallel.options import Classifier
from picnc_r.workflows.diallel.ranking import Labelled

# --- The paper's five classifiers, with the defaults of Bioconductor's CMA.

TREES = 500
PLS_LDA_COMPONENTS = 2
_LEAST_SHRINKAGE = 1e-8  # rows made of a few parents always have a singular covariance


@dataclass(frozen=True, eq=False)
class Fold:
    """One training set. Each classifier returns a class for each row that is not in it."""

    features: np.ndarray  # for the forest; the others need only the distances between rows
    reduced: np.ndarray
    training: np.ndarray  # True for its rows
    classes: np.ndarray  # of those rows: 0, 1 and so on, each of them present
    engine: ForestEngine
    seed: int

    def predictions(self, classifier: Classifier) -> np.ndarray:
        match classifier:
            case "svm":
                return self._svm()
            case "lda":
                return self._lda(self.reduced, self.features.shape[1])
            case "rf":
                return self._forest(self.features)
            case "pls-lda":
                return self._lda(self.components[:, :PLS_LDA_COMPONENTS], PLS_LDA_COMPONENTS)
            case "pls-rf":
                return self._forest(self.components)

    @cached_property
    def _members(self) -> np.ndarray:
        return np.eye(self.classes.max() + 1)[self.classes]

    @cached_property
    def components(self) -> np.ndarray:
        """SIMPLS scores (de Jong 1993): twice as many as classes, where the rows allow."""
        centred = self.reduced - self.reduced[self.training].mean(axis=0)
        x, wanted = centred[self.training], 2 * self._members.shape[1]
        covariance = x.T @ self._members
        scores, loadings = np.zeros((len(centred), wanted)), np.zeros((x.shape[1], wanted))
        for made in range(wanted):
            direction = covariance @ np.linalg.eigh(covariance.T @ covariance)[1][:, -1]
            if direction @ direction < 1e-12:
                return scores[:, : max(made, 1)]
            score = centred @ direction
            scores[:, made] = score / np.linalg.norm(score[self.training])
            loading = scores[self.training, made] @ x
            loading -= loadings @ (loading @ loadings)
            loadings[:, made] = loading / np.linalg.norm(loading)
            covariance -= loadings @ (loadings.T @ covariance)
        return scores

    def _svm(self) -> np.ndarray:
        """One vote from each pair of classes, as in libsvm."""
        x, test = self.reduced[self.training], self.reduced[~self.training]
        votes = np.zeros((len(test), self._members.shape[1]))
        for first, second in combinations(range(votes.shape[1]), 2):
            rows = (self.classes == first) | (self.classes == second)
            w = linear_svm(x[rows], self.classes[rows] == first)
            # A row on the boundary itself must not be decided by rounding.
            wins = test @ w[:-1] + w[-1] > -1e-6
            votes[:, first] += wins
            votes[:, second] += ~wins
        return votes.argmax(axis=1)

    def _lda(self, rows: np.ndarray, width: int) -> np.ndarray:
        """`width` is the number of features that `rows` stands for."""
        x, sizes = rows[self.training], self._members.sum(axis=0)
        means = self._members.T @ x / sizes[:, None]
        within = x - means[self.classes]
        covariance = within.T @ within / len(x)
        shrinkage = _ledoit_wolf(within, covariance, width) if width >= len(x) else 0.0
        sphere = max(np.trace(covariance) / width, 1e-6) * np.eye(x.shape[1])
        shrunk = (1 - shrinkage) * covariance + max(shrinkage, _LEAST_SHRINKAGE) * sphere
        directions = np.linalg.solve(shrunk, means.T)
        offsets = np.log(sizes) - (means * directions.T).sum(axis=1) / 2
        return (rows[~self.training] @ directions + offsets).argmax(axis=1)

    def _forest(self, rows: np.ndarray) -> np.ndarray:
        rules = forest_rules(rows.shape[1])
        data = TrainingData.of_matrix(rows[self.training], self.classes)
        trees = grow_forest(self.engine, data, ForestPlan(TREES, rules, self.seed))
        shares = trees.predict(rows[~self.training])
        return shares.argmax(axis=1) if shares.shape[1] > 1 else (shares[:, 0] > 0.5).astype(int)


def forest_rules(width: int) -> TreeRules:
    return TreeRules(mtry=int(np.sqrt(width)), node_size=1)


def _ledoit_wolf(centred: np.ndarray, covariance: np.ndarray, width: int) -> float:
    """Their 2004 shrinkage intensity, which depends on the features only through their number."""
    n, square = len(centred), (covariance**2).sum()
    noise = (((centred**2).sum(axis=1) ** 2).mean() - square) / n
    distance = square - np.trace(covariance) ** 2 / width
    return float(np.clip(noise / distance, 0, 1)) if distance > 1e-12 else 1.0


# --- Which inheritance classes can the parents predict? Classifiers against permuted labels.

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
    seed: int,
) -> Screen:
    targets, labels = learnable(hybrids.labels)
    # Features with the same labels are the same problem.
    patterns, pattern_of = np.unique(np.nan_to_num(labels, nan=9), axis=0, return_inverse=True)
    fits = len(patterns) * repeats * FOLDS * 2
    seconds = fits * _seconds_a_fold(hybrids, classifiers, engine)
    task = partial(_errors, hybrids, classifiers, engine, repeats, seed)
    problems = list(np.where(patterns == 9, np.nan, patterns))
    what = f"Classifying {len(targets):,} features in {fits * len(classifiers):,} fits"
    announce(what, seconds, over=0, parallel=True)
    errors = run_tasks(task, problems, "Classifying", "python", seconds, resume="Classifying")
    return _judged(np.stack(errors)[pattern_of], features[targets], classifiers)


def _seconds_a_fold(
    hybrids: Labelled, classifiers: Sequence[Classifier], engine: ForestEngine
) -> float:
    rows = len(hybrids.hybrid_of_row) * (FOLDS - 1) // FOLDS
    forests = [forest_rules(hybrids.parents.width)] * ("rf" in classifiers)
    forests += [forest_rules(6)] * ("pls-rf" in classifiers)
    growing = sum(TREES * engine.seconds_a_tree(rows, rules) for rules in forests)
    return 2 * growing + RATES["classifier"] * len(classifiers)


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
