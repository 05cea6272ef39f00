"""How well held-out scores tell conserved sites from the others."""

import numpy as np
import pandas as pd

from picnc_r.constraint.left_out import TrainingSet
from picnc_r.variants.conservation import SiteClass


def auc(positives: np.ndarray, negatives: np.ndarray) -> float:
    """The chance that a positive outscores a negative, ties counting half."""
    if not len(positives) or not len(negatives):
        return np.nan
    negatives, positives = np.sort(negatives), np.sort(positives)
    below, at_most = (np.searchsorted(negatives, positives, side) for side in ("left", "right"))
    return float((below + at_most).mean() / 2 / len(negatives))


def weighted_accuracy(scores: np.ndarray, conserved: np.ndarray, weights: np.ndarray) -> float:
    return float(np.average((scores > 0.5) == conserved, weights=weights))


def accuracy_table(training: TrainingSet, scores: np.ndarray) -> pd.DataFrame:
    weights, conserved, labelled = training.weights(), training.conserved, training.labelled
    variable = training.site_class == SiteClass.VARIABLE

    def row(name: str, sites: np.ndarray) -> dict[str, object]:
        positives = scores[sites & conserved]
        return {
            "fold": name,
            "n": (sites & labelled).sum(),
            "accuracy": weighted_accuracy(scores[sites], conserved[sites], weights[sites]),
            "auc": auc(positives, scores[sites & labelled & ~conserved]),
            "auc_aligned": auc(positives, scores[sites & variable]),
        }

    rows = [row(name, training.fold == fold) for fold, name in enumerate(training.fold_names)]
    return pd.DataFrame([*rows, row("all", np.ones(len(scores), bool))])


def beats_chance(accuracy: pd.DataFrame) -> bool:
    """Whether the AUC clears one half by a margin, and by twice its error between the folds."""
    *by_fold, overall = accuracy["auc"]
    return bool(overall - 0.5 > max(0.03, 2 * pd.Series(by_fold).sem()))


def calibration_table(training: TrainingSet, scores: np.ndarray) -> pd.DataFrame:
    """By tenth of the score: the mean score and the share conserved, with the training weights."""
    tenth, weights = np.minimum(scores * 10, 9).astype(np.int8), training.weights()
    total, predicted, observed, n = (
        np.bincount(tenth, values, 10)
        for values in (weights, weights * scores, weights * training.conserved, training.labelled)
    )
    table = pd.DataFrame({"n": n.astype(int), "predicted": predicted, "observed": observed})
    table[["predicted", "observed"]] /= np.where(n > 0, total, 1)[:, None]
    return table[n > 0].reset_index(drop=True)
