"""Half-open intervals, many at a time."""

import numpy as np


def expand(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every integer in each interval, and the interval that it is from."""
    lengths = ends - starts
    owner = np.repeat(np.arange(len(starts)), lengths)
    return np.arange(len(owner)) + (ends - np.cumsum(lengths))[owner], owner


def containing(
    starts: np.ndarray, ends: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of a point and an interval that holds it, as two arrays of indices."""
    order = np.argsort(points, kind="stable")
    ranks, interval = expand(*(np.searchsorted(points[order], edge) for edge in (starts, ends)))
    return order[ranks], interval


def merged(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The union, as rising edges: a point is inside if an odd number of edges are at most it."""
    order = np.argsort(starts)
    starts, reach = starts[order], np.maximum.accumulate(ends[order])
    opens = np.append(True, starts[1:] > reach[:-1])[: len(starts)]
    return np.column_stack([starts[opens], reach[np.roll(opens, -1)]]).ravel()
