"""The fast forest engine: ranger's algorithm on binned features, a tree a thread."""

from dataclasses import replace

import numpy as np

from picnc_r.engines.forest.batches import Batch
from picnc_r.engines.forest.binning import find_cuts, to_bins
from picnc_r.engines.forest.growing import Grower, TreeRules
from picnc_r.engines.forest.trees import Trees
from picnc_r.running.tasks import on_threads, slices

_CELLS_A_TASK = 8_000_000


class FastForest:
    name = "fast"
    most_trees = 500

    def bytes_a_row(self, width: int, trees: int) -> float:
        return width + 32

    def seconds_a_tree(self, draws: int, rules: TreeRules) -> float:
        return 1.5e-8 * draws * (rules.mtry + rules.always_split)

    def grow(self, batch: Batch) -> Trees:
        codes, cuts = _binned(batch, copies=1)
        return _grow(Grower(codes, cuts, batch.rules), batch)[0]

    def importance(self, batch: Batch) -> np.ndarray:
        """Each feature is followed by its shadow, a copy with the rows shuffled."""
        codes, cuts = _binned(batch, copies=2)
        order = np.random.default_rng(batch.seeds[0]).permutation(len(codes))
        for rows in slices(len(codes), 4096):
            codes[rows, 1::2] = codes[order[rows], ::2]
        rules = replace(batch.rules, always_split=2 * batch.rules.always_split)
        falls = _grow(Grower(codes, np.repeat(cuts, 2, axis=0), rules), batch)[1]
        # Gini impurity counts both of two classes; we follow only the second.
        return (falls[::2] - falls[1::2]) * (2 if batch.data.classes == 2 else 1)


def _binned(batch: Batch, copies: int) -> tuple[np.ndarray, np.ndarray]:
    data = batch.data
    cuts = find_cuts(data.take(batch.sample))
    codes = np.empty((len(batch.rows), data.width * copies), np.uint8)

    def fill(rows: slice) -> None:
        codes[rows, ::copies] = to_bins(data.take(batch.rows[rows]), cuts)

    on_threads(fill, slices(len(codes), _CELLS_A_TASK // data.width + 1))
    return codes, cuts


def _grow(grower: Grower, batch: Batch) -> tuple[Trees, np.ndarray]:
    targets, classes = batch.data.targets[batch.rows], batch.data.classes
    responses = np.eye(classes)[targets] if classes > 2 else targets[:, None].astype(np.float64)
    trees_a_task = _CELLS_A_TASK // (batch.draws.shape[1] * batch.data.width) + 1
    parts = on_threads(
        lambda trees: grower.grow(responses, batch.draws[trees], batch.seeds[trees]),
        slices(len(batch.seeds), trees_a_task),
    )
    return Trees.join([part[0] for part in parts]), np.sum([part[1] for part in parts], axis=0)
