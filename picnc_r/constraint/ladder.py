"""Held-out accuracy as feature groups are added (the paper's Figure 3A)."""

import pandas as pd

from picnc_r.constraint.accuracy import accuracy_table
from picnc_r.constraint.left_out import (
    TrainingSet,
    grow_forests,
    held_out_scores,
)
from picnc_r.engines.forest.batches import ForestEngine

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
            accuracy = accuracy_table(training, held_out_scores(training, jobs, forests))
        overall = accuracy.iloc[-1][["accuracy", "auc", "auc_aligned"]].astype(float)
        spread = accuracy["accuracy"].iloc[:-1].sem()
        rows.append({"features": step, "columns": len(names), **overall, "accuracy_se": spread})
    return pd.DataFrame(rows)
