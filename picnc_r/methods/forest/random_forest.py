"""Random forests: batches of trees, the fast and ranger engines, and the choice of one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import pandas as pd

from picnc_r.core.costs import RATES
from picnc_r.core.engines import uses_r
from picnc_r.core.memory import slices
from picnc_r.core.options import Engine
from picnc_r.core.workers import ALL_CORES, RunsIn, Workers
from picnc_r.methods.forest.splits import draw_rows, find_cuts, to_bins
from picnc_r.methods.forest.trees import Grower, TreeRules, Trees
from picnc_r.methods.resampling import generator
from r_bridge.packages import ranger_forest
from r_bridge.session import require_package

# --- Random forests on either engine: rows are drawn here, and an engine grows trees on them.
# Trees grow in batches that hold only the rows they drew, which bounds memory for any data size.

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
    workers: Workers
    runs_in: RunsIn  # when each task grows a small forest of its own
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
    """A random forest (Breiman 2001) by ranger's rules (Wright and Ziegler 2017).

    Parameters
    ----------
    engine : from `forest_engine`.
    data : the rows' features, targets and chances of being drawn.
    plan : the number of trees, their rules and the seed.
    gigabytes : the memory that a batch of trees may take.
    """
    batches = plan_batches(engine, data, plan, gigabytes)
    return Trees.join([engine.grow(draw_batch(data, plan, trees)) for trees in batches])


def corrected_importance(
    engine: ForestEngine, data: TrainingData, plan: ForestPlan, gigabytes: float = 8
) -> np.ndarray:
    """From a forest of its own: the shadow features that correct it spoil prediction."""
    batches = plan_batches(engine, data, plan, gigabytes / 2)
    parts = [engine.importance(draw_batch(data, plan, trees)) for trees in batches]
    return np.sum(parts, axis=0) / plan.trees


# --- The fast forest engine: ranger's algorithm on binned features, a tree a thread.

_CELLS_A_TASK = 8_000_000


@dataclass
class FastForest:
    workers: Workers = ALL_CORES
    runs_in: RunsIn = "compiled"
    name = "fast"
    most_trees = 500

    def bytes_a_row(self, width: int, trees: int) -> float:
        return width + 32

    def seconds_a_tree(self, draws: int, rules: TreeRules) -> float:
        return RATES["fast forest"] * draws * (rules.mtry + rules.always_split)

    def grow(self, batch: Batch) -> Trees:
        codes, cuts = _binned(batch, self.workers, copies=1)
        return _grow(Grower(codes, cuts, batch.rules), batch, self.workers)[0]

    def importance(self, batch: Batch) -> np.ndarray:
        """Each feature is followed by its shadow, a copy with the rows shuffled."""
        codes, cuts = _binned(batch, self.workers, copies=2)
        order = np.random.default_rng(batch.seeds[0]).permutation(len(codes))
        for rows in slices(len(codes), 4096):
            codes[rows, 1::2] = codes[order[rows], ::2]
        rules = replace(batch.rules, always_split=2 * batch.rules.always_split)
        falls = _grow(Grower(codes, np.repeat(cuts, 2, axis=0), rules), batch, self.workers)[1]
        # Gini impurity counts both of two classes; we follow only the second.
        return (falls[::2] - falls[1::2]) * (2 if batch.data.classes == 2 else 1)


def _binned(batch: Batch, workers: Workers, copies: int) -> tuple[np.ndarray, np.ndarray]:
    data = batch.data
    cuts = find_cuts(data.take(batch.sample))
    codes = np.empty((len(batch.rows), data.width * copies), np.uint8)

    def fill(rows: slice) -> None:
        codes[rows, ::copies] = to_bins(data.take(batch.rows[rows]), cuts)

    workers.on_threads(fill, slices(len(codes), _CELLS_A_TASK // data.width + 1))
    return codes, cuts


def _grow(grower: Grower, batch: Batch, workers: Workers) -> tuple[Trees, np.ndarray]:
    targets, classes = batch.data.targets[batch.rows], batch.data.classes
    responses = np.eye(classes)[targets] if classes > 2 else targets[:, None].astype(np.float64)
    trees_a_task = _CELLS_A_TASK // (batch.draws.shape[1] * batch.data.width) + 1
    parts = workers.on_threads(
        lambda trees: grower.grow(responses, batch.draws[trees], batch.seeds[trees]),
        slices(len(batch.seeds), trees_a_task),
    )
    return Trees.join([part[0] for part in parts]), np.sum([part[1] for part in parts], axis=0)


# --- The R forest engine: ranger, through the bridge.


@dataclass
class RangerForest:
    workers: Workers = ALL_CORES
    runs_in: RunsIn = "python"  # never in turn, so that a task's ranger always has one thread
    name = "ranger"
    most_trees = 100

    def bytes_a_row(self, width: int, trees: int) -> float:
        return 22 * width + 20 * trees  # R's doubles and ranger's index; each tree's counts

    def seconds_a_tree(self, draws: int, rules: TreeRules) -> float:
        return RATES["ranger forest"] * draws * (rules.mtry + rules.always_split)

    def grow(self, batch: Batch) -> Trees:
        return trees_of(_fit(batch, self.workers, importance=False)["trees"])

    def importance(self, batch: Batch) -> np.ndarray:
        return _fit(batch, self.workers, importance=True)["importance"] * len(batch.seeds)


def trees_of(arrays: dict[str, np.ndarray]) -> Trees:
    """From what R's picnc_forest_arrays() returns."""
    value = arrays["value"]
    outputs = value[:, 1:] if value.shape[1] == 2 else value
    return Trees(**{**arrays, "value": np.ascontiguousarray(outputs)})


def _fit(batch: Batch, workers: Workers, importance: bool) -> dict[str, Any]:
    data, rules = batch.data, batch.rules
    targets, classes = data.targets[batch.rows], pd.RangeIndex(data.classes)
    fit = partial(
        ranger_forest,
        lambda rows: data.take(batch.rows[rows]),
        (len(batch.rows), data.width),
        pd.Categorical.from_codes(targets, classes) if data.classes else targets,
        draws=batch.draws,
        mtry=rules.mtry,
        node_size=rules.node_size,
        always_split=rules.always_split,
        importance=importance,
        seed=int(batch.seeds[0]) % (2**31 - 1),
        threads=workers.cores,
    )
    # ranger waits for ever if R is interrupted after one of its threads has ended. Off the main
    # thread R hears of no Ctrl-C, but it must start on that thread, or it takes the signal over.
    require_package("ranger")
    return workers.meanwhile(fit)()


# --- Choose the forest engine.


def forest_engine(
    engine: Engine, step: str = "Forest", obstacle: str | None = None, workers: Workers = ALL_CORES
) -> ForestEngine:
    """ranger or our grower, for the named `step`. `obstacle` says why it cannot be ranger."""
    return (
        RangerForest(workers) if uses_r(step, "ranger", engine, obstacle) else FastForest(workers)
    )
