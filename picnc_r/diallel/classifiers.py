"""The paper's five classifiers, with the defaults of Bioconductor's CMA."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from picnc_r.diallel.options import Classifier
from picnc_r.diallel.svm import linear_svm
from picnc_r.engines.forest.batches import ForestEngine, ForestPlan, TrainingData, grow_forest
from picnc_r.engines.forest.growing import TreeRules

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
