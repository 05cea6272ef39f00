"""Random forests on either engine: rows are drawn here, and an engine grows trees on them.

Trees grow in batches that hold only the rows they drew, which bounds memory for any data size.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from picnc_r.engines.forest.draws import draw_rows
from picnc_r.engines.forest.growing import TreeRules
from picnc_r.engines.forest.trees import Trees
from picnc_r.running.seeds import generator

_SAMPLE_ROWS = 30_000
_SHARE_OF_MEMORY = 0.65


@dataclass(frozen=True, eq=False)
class TrainingData:
    take: Callable[[np.ndarray], np.ndarray]  # the features of some rows, asked for in order
    width: int
    targets: np.ndarray  # floats for regression; integer codes from 0 for classes
    weights: np.ndarray  # a row's chance of being drawn; 0 keeps it out altogether

    @classmethod
    def of_matrix(cls, x: np.ndarray, targets: np.ndarray) -> "TrainingData":
        return cls(x.__getitem__, x.shape[1], targets, np.ones(len(x)))

    @property
    def classes(self) -> int:
        """0 for regression."""
        return 0 if self.targets.dtype.kind == "f" else max(2, int(self.targets.max()) + 1)


@dataclass(frozen=True)
class ForestPlan:
    trees: int
    rules: TreeRules
    seed: int
    tree_rows: int | None = None  # draws a tree; never more than there are rows


@dataclass(frozen=True, eq=False)
class Batch:
    """Some trees of a forest, with the rows that they drew."""

    data: TrainingData
    rules: TreeRules
    rows: np.ndarray
    draws: np.ndarray  # trees by draws, as positions in `rows`
    seeds: np.ndarray  # one a tree
    sample: np.ndarray  # training rows that every batch of the forest shares


class ForestEngine(Protocol):
    name: str
    most_trees: int  # in a batch, so that progress shows and a killed run loses little

    def bytes_a_row(self, width: int, trees: int) -> float: ...

    def seconds_a_tree(self, draws: int, rules: TreeRules) -> float:
        """A rough cost on one core."""

    def grow(self, batch: Batch) -> Trees: ...

    def importance(self, batch: Batch) -> np.ndarray:
        """Corrected impurity importance (Nembrini and others 2018), summed over the trees."""


def plan_batches(
    engine: ForestEngine, data: TrainingData, plan: ForestPlan, gigabytes: float
) -> list[range]:
    """As few equal batches of trees as fit in memory."""
    size = min(plan.trees, engine.most_trees)
    while size > 1 and batch_bytes(engine, data, plan, size) > gigabytes * 1e9 * _SHARE_OF_MEMORY:
        size = size * 3 // 4
    edges = np.linspace(0, plan.trees, -(-plan.trees // size) + 1).round().astype(int)
    return [range(*edges[i : i + 2]) for i in range(len(edges) - 1)]


def batch_bytes(engine: ForestEngine, data: TrainingData, plan: ForestPlan, trees: int) -> float:
    rows, draws = np.count_nonzero(data.weights), trees * draws_a_tree(data, plan)
    distinct = -rows * np.expm1(-draws / rows)  # unequal weights only make it fewer
    return distinct * engine.bytes_a_row(data.width, trees) + 8 * draws


def draws_a_tree(data: TrainingData, plan: ForestPlan) -> int:
    rows = int(np.count_nonzero(data.weights))
    return min(plan.tree_rows or rows, rows)


def draw_batch(data: TrainingData, plan: ForestPlan, trees: range) -> Batch:
    stream = generator(plan.seed, "trees")
    sample = np.flatnonzero(data.weights)
    if len(sample) > _SAMPLE_ROWS:
        sample = np.sort(stream.choice(sample, _SAMPLE_ROWS, replace=False))
    seeds = stream.integers(2**64, size=trees.stop, dtype=np.uint64)[trees.start :]
    draws = draw_rows(data.weights, draws_a_tree(data, plan), seeds)
    drawn = np.zeros(len(data.weights), bool)
    drawn[draws] = True
    position = np.cumsum(drawn, dtype=np.int32) - 1
    return Batch(data, plan.rules, np.flatnonzero(drawn), position[draws], seeds, sample)


def grow_forest(
    engine: ForestEngine, data: TrainingData, plan: ForestPlan, gigabytes: float = 8
) -> Trees:
    batches = plan_batches(engine, data, plan, gigabytes)
    return Trees.join([engine.grow(draw_batch(data, plan, trees)) for trees in batches])


def corrected_importance(
    engine: ForestEngine, data: TrainingData, plan: ForestPlan, gigabytes: float = 8
) -> np.ndarray:
    """From a forest of its own: the shadow features that correct it spoil prediction."""
    batches = plan_batches(engine, data, plan, gigabytes / 2)
    parts = [engine.importance(draw_batch(data, plan, trees)) for trees in batches]
    return np.sum(parts, axis=0) / plan.trees
