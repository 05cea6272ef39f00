"""The tree arrays that every forest engine produces, and their one predictor."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit

from picnc_r.running.tasks import on_threads, slices

LEAF = -1
_ROWS_A_TASK = 8192
_ROWS_IN_CACHE = 128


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
    """Rows descend together, a few levels at a time, without branches, so their loads overlap."""
    feature_of, threshold_of, left_of = _with_looping_leaves(sizes, features, thresholds, lefts)
    moving, node = np.empty(_ROWS_IN_CACHE, np.uint32), np.empty(_ROWS_IN_CACHE, np.uint32)
    leaf = np.empty(_ROWS_IN_CACHE, np.uint32)
    for start in range(0, len(x), _ROWS_IN_CACHE):
        rows, sums = x[start : start + _ROWS_IN_CACHE], total[start : start + _ROWS_IN_CACHE]
        root = 0
        for size in sizes:
            feature, threshold, left = feature_of[root:], threshold_of[root:], left_of[root:]
            for i in range(len(rows)):
                moving[i], node[i] = i, 0
            count, levels = len(rows), 7 if size > 127 else 3
            while count:
                for _ in range(levels):
                    for i in range(count):
                        at = node[i]
                        node[i] = left[at] + (rows[moving[i], feature[at]] > threshold[at])
                kept, levels = np.uint64(0), 3
                for i in range(count):
                    row, at = moving[i], node[i]
                    leaf[row], moving[kept], node[kept] = at, row, at
                    kept += np.uint64(left[at] != at)
                count = int(np.int64(kept))
            value = values[root:]
            for output in range(value.shape[1]):
                for i in range(len(rows)):
                    sums[i, output] += value[leaf[i], output]
            root += size


@njit(cache=True, nogil=True)
def _with_looping_leaves(
    sizes: np.ndarray, features: np.ndarray, thresholds: np.ndarray, lefts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same trees, where a further step from a leaf stays at it."""
    feature, threshold, left = (
        features.astype(np.uint32),
        thresholds.copy(),
        lefts.astype(np.uint32),
    )
    root = 0
    for size in sizes:
        for node in range(size):
            if features[root + node] == LEAF:
                feature[root + node], threshold[root + node], left[root + node] = 0, np.inf, node
        root += size
    return feature, threshold, left
