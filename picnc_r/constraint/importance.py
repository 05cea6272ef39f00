"""Corrected importance of each feature and group (the paper's Figures 3C and 3D)."""

import numpy as np
import pandas as pd

from picnc_r.constraint.left_out import (
    TrainingSet,
    in_batches,
)
from picnc_r.engines.forest.batches import ForestEngine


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
    by_group = features.groupby("group")["importance"].agg(
        features="size", importance="sum", largest="max"
    )
    return features, by_group.sort_values("importance", ascending=False).reset_index()
