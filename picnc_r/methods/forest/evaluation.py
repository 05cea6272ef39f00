"""Evaluate the forests: held-out accuracy, by feature group, importance, and tuning."""

from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from picnc_r.core.errors import PicncError
from picnc_r.methods.forest.left_out import (
    ForestJob,
    TrainingSet,
    grow_forests,
    held_out_scores,
    in_batches,
    in_row_blocks,
)
from picnc_r.methods.forest.random_forest import ForestEngine
from picnc_r.methods.genome.conservation import SiteClass

# --- How well held-out scores tell conserved sites from the others.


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
    return bool(overall - 0.5 > max(0.03, 2 * cast(float, pd.Series(by_fold).sem())))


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


# --- Held-out accuracy as feature groups are added (the paper's Figure 3A).

LADDER = {
    "type and SIFT": ("type", "sift"),
    "with genomic structure": ("structure", "transposons"),
    "with mutagenesis": ("mutagenesis",),
    "with protein": ("protein",),
}


def ladder_table(
    engine: ForestEngine, training: TrainingSet, full: pd.DataFrame | None
) -> pd.DataFrame:
    """Held-out accuracy as groups are added. `full` is the last rung's, if it is known already."""
    rows, names = [], []
    for step, groups in LADDER.items():
        added = [name for name, group in training.features.groups.items() if group in groups]
        if not added:
            continue
        names += added
        if full is not None and len(names) == len(training.features.names):
            accuracy = full
        else:
            jobs = [training.job(fold, names) for fold in training.all_folds]
            forests = grow_forests(engine, training, jobs, f"Ladder, {step}")
            scores = held_out_scores(training, jobs, forests, engine.workers)
            accuracy = accuracy_table(training, scores)
        overall = accuracy.iloc[-1][["accuracy", "auc", "auc_aligned"]].astype(float)
        # The folds' forests share most of their training sites (Nadeau and Bengio 2003).
        *by_fold, _ = accuracy["accuracy"]
        spread = np.nanstd(by_fold, ddof=1) * np.sqrt(1 / len(by_fold) + 1 / (len(by_fold) - 1))
        rows.append({"features": step, "columns": len(names), **overall, "accuracy_se": spread})
    return pd.DataFrame(rows)


# --- Corrected importance of each feature and group (the paper's Figures 3C and 3D).


def importance_tables(
    engine: ForestEngine, training: TrainingSet
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """By feature and by group, from a forest of its own on all folds."""
    job = training.job()
    (parts,) = in_batches(engine.importance, engine, training, [job], "Importance", 0.5)
    groups = training.features.groups
    features = pd.DataFrame(
        {
            "feature": job.names,
            "group": [groups[name] for name in job.names],
            "importance": np.sum(parts, axis=0) / job.trees,
        }
    ).sort_values("importance", ascending=False, ignore_index=True)
    by_group = features.groupby("group").agg(
        features=("importance", "size"),
        importance=("importance", "sum"),
        largest=("importance", "max"),
    )
    return features, by_group.sort_values("importance", ascending=False).reset_index()


# --- Choose the number of trees and the share of features, without the fold that they will score.

TREE_COUNTS = (100, 250, 500, 1000)
FEATURE_SHARES = (1 / 12, 1 / 6, 1 / 3, 2 / 3)


def require_folds_to_tune(folds: int) -> None:
    if folds < 4:
        raise PicncError(
            f"``tune`` needs at least 4 folds, so that each has others to train and to validate "
            f"on; there are {folds}."
        )


def tuning_table(engine: ForestEngine, training: TrainingSet) -> pd.DataFrame:
    """For each left-out fold: train on the folds of the other parity, validate on those of its own.

    So two forests for each share serve all folds, and their first trees serve all tree counts.
    """
    most = training.design.trees
    counts = sorted({count for count in TREE_COUNTS if count < most} | {most})
    grid = [(parity, share) for parity in (0, 1) for share in FEATURE_SHARES]
    jobs = [
        replace(training.job(), folds=training.all_folds[1 - parity :: 2], share=share)
        for parity, share in grid
    ]
    weights, conserved = training.weights(), training.conserved
    scores = {
        (share, count): np.zeros(len(weights)) for share in FEATURE_SHARES for count in counts
    }
    forests = grow_forests(engine, training, jobs, "Tuning")
    for (parity, share), job, forest in zip(grid, jobs, forests, strict=True):
        rows = np.flatnonzero((training.fold % 2 == parity) & training.labelled)
        features = training.features.select(job.names)
        for count in counts:
            predicted = in_row_blocks(forest.first(count).predict, features, rows, engine.workers)
            scores[share, count][rows] = predicted[:, 0]

    def row(name: str, sites: np.ndarray, share: float, count: int) -> dict[str, object]:
        accuracy = weighted_accuracy(scores[share, count][sites], conserved[sites], weights[sites])
        return {"fold": name, "trees": count, "feature_share": share, "accuracy": accuracy}

    validation = [(training.fold % 2 == k % 2) & (training.fold != k) for k in training.all_folds]
    named = zip([*training.fold_names, "all"], [*validation, training.labelled], strict=True)
    table = pd.DataFrame(
        [row(name, sites, *setting) for name, sites in named for setting in scores]
    )
    best = table.groupby(table.index // len(scores))["accuracy"].idxmax()
    return table.assign(chosen=table.index.isin(best))


def tuned(jobs: list[ForestJob], tuning: pd.DataFrame) -> list[ForestJob]:
    chosen = tuning[tuning["chosen"]].to_dict("records")
    return [
        replace(job, trees=int(best["trees"]), share=float(best["feature_share"]))
        for job, best in zip(jobs, chosen, strict=True)
    ]
