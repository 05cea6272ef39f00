"""Each tree's random stream and its weighted draw of rows, the same for every engine."""

import numpy as np
from numba import njit


@njit(cache=True, nogil=True, inline="always")
def uniform(state: np.ndarray) -> float:
    """The next number in (0, 1) from SplitMix64, whose whole state is `state[0]`.

    NumPy's generators take longer to seed than a small tree takes to grow.
    """
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    z = state[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(12)) + 0.5) / 2.0**52


@njit(cache=True, nogil=True)
def draw_rows(weights: np.ndarray, count: int, seeds: np.ndarray) -> np.ndarray:
    """Trees by `count` rows, in order, drawn with replacement. Weight 0 is never drawn."""
    cumulative = np.cumsum(weights)
    draws = np.empty((len(seeds), count), np.int32)
    state, points = np.empty(1, np.uint64), np.empty(count + 1)
    for tree, seed in enumerate(seeds):
        state[0], reached = seed, 0.0
        for i in range(count + 1):  # summed exponentials are sorted uniforms
            reached -= np.log(uniform(state))
            points[i] = reached
        row = 0
        for i in range(count):
            point = min(points[i] / reached, 1.0) * cumulative[-1]
            while row + 64 < len(cumulative) and cumulative[row + 64] < point:
                row += 64
            while cumulative[row] < point:
                row += 1
            draws[tree, i] = row
    return draws
