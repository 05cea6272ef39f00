"""The R forest engine: ranger, through the bridge."""

from typing import Any

import numpy as np
import pandas as pd

from picnc_r.engines.forest.batches import Batch
from picnc_r.engines.forest.growing import TreeRules
from picnc_r.engines.forest.trees import Trees
from picnc_r.running import journal
from r_bridge import ranger


class RangerForest:
    name = "ranger"
    most_trees = 100

    def bytes_a_row(self, width: int, trees: int) -> float:
        return 22 * width + 20 * trees  # R's doubles and ranger's index; each tree's counts

    def seconds_a_tree(self, draws: int, rules: TreeRules) -> float:
        return 5e-7 * draws * (rules.mtry + rules.always_split)

    def grow(self, batch: Batch) -> Trees:
        return trees_of(_fit(batch, importance=False)["trees"])

    def importance(self, batch: Batch) -> np.ndarray:
        return _fit(batch, importance=True)["importance"] * len(batch.seeds)


def trees_of(arrays: dict[str, np.ndarray]) -> Trees:
    """From what R's picnc_forest_arrays() returns."""
    value = arrays["value"]
    outputs = value[:, 1:] if value.shape[1] == 2 else value
    return Trees(**{**arrays, "value": np.ascontiguousarray(outputs)})


def _fit(batch: Batch, importance: bool) -> dict[str, Any]:
    data, rules = batch.data, batch.rules
    targets = data.targets[batch.rows]
    return ranger.forest(
        lambda rows: data.take(batch.rows[rows]),
        (len(batch.rows), data.width),
        pd.Categorical.from_codes(targets, range(data.classes)) if data.classes else targets,
        draws=batch.draws,
        mtry=rules.mtry,
        node_size=rules.node_size,
        always_split=rules.always_split,
        importance=importance,
        seed=int(batch.seeds[0]) % (2**31 - 1),
        threads=journal.active().common.cores,
    )
