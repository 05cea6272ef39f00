"""Choose the number of trees and the share of features, without the fold that they will score."""

from dataclasses import replace

import numpy as np
import pandas as pd

from picnc_r.constraint.accuracy import weighted_accuracy
from picnc_r.constraint.left_out import (
    Job,
    TrainingSet,
    grow_forests,
    in_row_blocks,
)
from picnc_r.engines.forest.batches import ForestEngine
from picnc_r.errors import PicncError

TREE_COUNTS = (100, 250, 500, 1000)
FEATURE_SHARES = (1 / 12, 1 / 6, 1 / 3, 2 / 3)


def require_folds_to_tune(folds: int) -> None:
    if folds < 4:
        raise PicncError(
            f"--tune needs at least 4 folds, so that each has others to train and to validate on; "
            f"there are {folds}."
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
            scores[share, count][rows] = in_row_blocks(forest.first(count).predict, features, rows)[
                :, 0
            ]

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


def tuned(jobs: list[Job], tuning: pd.DataFrame) -> list[Job]:
    chosen = tuning[tuning["chosen"]].itertuples()
    return [
        replace(job, trees=int(best.trees), share=float(best.feature_share))
        for job, best in zip(jobs, chosen, strict=True)
    ]
