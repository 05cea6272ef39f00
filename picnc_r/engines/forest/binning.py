"""Features as one byte each: at most 256 bins, exact where a feature has no more values."""

import numpy as np
from numba import njit

BINS = 256


def find_cuts(sample: np.ndarray) -> np.ndarray:
    """Features by 256 rising cuts, padded with infinity. Bin b holds values up to cut b."""
    columns = np.array(sample.T, np.result_type(sample.dtype, np.float32), order="C")
    columns.sort(axis=1)
    return _cuts_of_sorted(columns)


@njit(cache=True, nogil=True)
def _cuts_of_sorted(columns: np.ndarray) -> np.ndarray:
    cuts = np.full((len(columns), BINS), np.inf)
    for feature, values in enumerate(columns):
        steps = 0
        for i in range(1, len(values)):
            steps += values[i] != values[i - 1]
        made, last = 0, 0
        for i in range(1, len(values)):
            if values[i] != values[i - 1] and made < BINS - 1:
                # What is left is shared anew, so one common value does not use up many bins.
                full = (i - last) * (BINS - made) >= len(values) - last
                if full or steps < BINS - made:
                    cuts[feature, made] = (np.float64(values[i - 1]) + np.float64(values[i])) / 2
                    made, last = made + 1, i
                steps -= 1
    return cuts


def to_bins(x: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    codes = np.empty(x.shape, np.uint8)
    _search(np.ascontiguousarray(x, np.result_type(x.dtype, np.float32)), cuts, codes)
    return codes


@njit(cache=True, nogil=True)
def _search(x: np.ndarray, cuts: np.ndarray, codes: np.ndarray) -> None:
    for start in range(0, len(x), 128):
        rows, out = x[start : start + 128], codes[start : start + 128]
        for feature in range(x.shape[1]):
            edges = cuts[feature]
            for row in range(len(rows)):
                value, below = rows[row, feature], np.uint64(0)
                for level in range(8):
                    step = np.uint64(128 >> level)
                    below += step * np.uint64(value > edges[below + step - np.uint64(1)])
                out[row, feature] = below
