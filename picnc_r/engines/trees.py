"""The tree arrays that every forest engine produces, and their one predictor."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit

from picnc_r.running.tasks import on_threads, slices

LEAF = -1
_ROWS_A_TASK = 8192
_ROWS_IN_CACHE = 256


@dataclass(frozen=True, eq=False)
class Trees:
    """Nodes of all trees end to end. A row goes left if its value is at most the threshold."""

    sizes: np.ndarray  # int32: nodes in each tree, the first being its root
    feature: np.ndarray  # int32: LEAF at a leaf
    threshold: np.ndarray  # float64
    left: np.ndarray  # int32: counted from the tree's root; the right child is the next node
    value: np.ndarray  # float64, nodes by outputs: a leaf's mean response or class shares

    def __len__(self) -> int:
        return len(self.sizes)

    @classmethod
    def join(cls, parts: Sequence["Trees"]) -> "Trees":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def first(self, count: int) -> "Trees":
        sizes, *node_arrays = vars(self).values()
        return Trees(sizes[:count], *(array[: sizes[:count].sum()] for array in node_arrays))

    def predict(self, x: np.ndarray) -> np.ndarray:
        """The mean over trees, rows by outputs. Two classes have one output: the second's share."""
        x = np.ascontiguousarray(x, np.float32 if x.dtype.itemsize <= 4 else np.float64)
        total = np.zeros((len(x), self.value.shape[1]))
        arrays = vars(self).values()
        on_threads(lambda s: _add_leaves(*arrays, x[s], total[s]), slices(len(x), _ROWS_A_TASK))
        return total / len(self)

    def is_sound(self, width: int) -> bool:
        """Whether arrays read from a file are trees over `width` features: nothing else checks."""
        nodes = int(self.sizes.sum())
        shapes = {self.feature.shape, self.threshold.shape, self.left.shape, self.value.shape[:-1]}
        if shapes != {(nodes,)} or not nodes or self.sizes.min() < 1:
            return False
        size = np.repeat(self.sizes, self.sizes)
        within = np.arange(nodes) - np.repeat(np.cumsum(self.sizes) - self.sizes, self.sizes)
        sound = (self.feature >= 0) & (self.feature < width) & (within < self.left)
        return bool((sound & (self.left + 1 < size) | (self.feature == LEAF)).all())


@njit(cache=True, nogil=True)
def _add_leaves(
    sizes: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    lefts: np.ndarray,
    values: np.ndarray,
    x: np.ndarray,
    total: np.ndarray,
) -> None:
    """Rows descend a level at a time, without branches, so that their loads overlap."""
    node = np.empty(_ROWS_IN_CACHE, np.uint32)
    moving = np.empty(_ROWS_IN_CACHE + 1, np.uint32)
    for start in range(0, len(x), _ROWS_IN_CACHE):
        rows = x[start : start + _ROWS_IN_CACHE]
        sums = total[start : start + _ROWS_IN_CACHE]
        root = 0
        for size in sizes:
            feature, threshold, left = features[root:], thresholds[root:], lefts[root:]
            for row in range(len(rows)):
                node[row], moving[row] = 0, row
            count = len(rows) if size > 1 else 0
            while count:
                kept = np.uint64(0)
                for position in range(count):
                    row32 = moving[np.uint64(position)]
                    at = node[row32]
                    goes_right = rows[row32, np.uint32(feature[at])] > threshold[at]
                    child = np.uint32(left[at] + goes_right)
                    node[row32] = child
                    moving[kept] = row32
                    kept += np.uint64(feature[child] != LEAF)
                count = int(np.int64(kept))
            value = values[root:]
            for output in range(value.shape[1]):
                for row in range(len(rows)):
                    sums[row, output] += value[node[row], output]
            root += size
