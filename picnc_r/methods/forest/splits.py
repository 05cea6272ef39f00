"""Splitting a node: random draws, features in bins, and the best split of their histograms."""

import numpy as np
from numba import njit

# --- Each tree's random stream and its weighted draw of rows, the same for every engine.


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


# --- Features as one byte each: at most 256 bins, exact where a feature has no more values.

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


# --- The best split of one node, from histograms of binned features.
# A row's count and response share one integer (the count in the low `bits`), so a histogram
# update is one addition, and sums are exact whatever their order. Gini impurity is the summed
# variance of class indicators, so classes and regression need only this one search.

GROUP = 8  # candidates whose histograms fill together: one cache line a bin
_ROWS_IN_CACHE = 512
_FEW_BINS, _FEATURES_IN_CACHE = 5, 1024


@njit(cache=True, nogil=True)
def best_split(
    codes: np.ndarray,
    rows: np.ndarray,
    packed: np.ndarray,
    start: int,
    end: int,
    totals: np.ndarray,
    bits: int,
    min_leaf: int,
    candidates: np.ndarray,
    count: int,
    histograms: np.ndarray,
    integers: np.ndarray,
    reals: np.ndarray,
    state: np.ndarray,
) -> tuple[int, int, float]:
    """Feature, last bin on the left, and the fall in summed squares; feature -1 if none splits.

    `histograms` (outputs, bins, candidates) comes zeroed and is left zeroed.
    """
    for output in range(len(packed)):
        for first in range(start, end, _ROWS_IN_CACHE):
            last = min(first + _ROWS_IN_CACHE, end)
            values = packed[output, first:last]
            if histograms.shape[1] <= _FEW_BINS and count == codes.shape[1]:
                _fill_every_feature(codes, rows[first:last], values, histograms[output])
            else:
                _fill(codes, rows[first:last], values, candidates, count, histograms[output])
    _scan(histograms, totals, bits, min_leaf, count, integers, reals)
    gains, best, ties = reals[1], -1, 0
    for j in range(count):
        if gains[j] < 0 or (best >= 0 and gains[j] < gains[best]):
            continue
        ties = ties + 1 if best >= 0 and gains[j] == gains[best] else 1
        if ties == 1 or uniform(state) * ties < 1:  # linked markers tie all the time
            best = j
    if best < 0:
        return -1, 0, 0.0
    return int(candidates[best]), integers[-1, best], gains[best]


@njit(cache=True, nogil=True)
def _fill(
    codes: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    candidates: np.ndarray,
    count: int,
    histogram: np.ndarray,
) -> None:
    # Flat arrays and unsigned offsets leave each update at a load, a multiply and an add.
    flat_codes, cells = codes.reshape(-1), histogram.reshape(-1)
    width, stride = np.uint64(codes.shape[1]), np.uint64(histogram.shape[1])
    for group in range(0, count, GROUP):
        c, h = candidates[group:], cells[group:]
        features = (c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7])
        for i in range(len(rows)):
            row, value = rows[i] * width, values[i]
            for lane in range(GROUP):
                h[flat_codes[row + features[lane]] * stride + np.uint64(lane)] += value


@njit(cache=True, nogil=True, error_model="numpy")
def _scan(
    histograms: np.ndarray,
    totals: np.ndarray,
    bits: int,
    min_leaf: int,
    count: int,
    integers: np.ndarray,
    reals: np.ndarray,
) -> None:
    """Each candidate's best gain and bin. The inner loops run across candidates, as vectors."""
    width = (count + GROUP - 1) // GROUP * GROUP
    mask = (1 << bits) - 1
    n = np.float64(totals[0] & mask)
    spread, gains, best_bins, on_left = reals[0], reals[1], integers[-1], integers[0]
    integers[:, :width] = 0
    spread[:width] = 0.0
    gains[:width] = -1.0
    for b in range(histograms.shape[1]):
        for output in range(len(totals)):
            cells, running = histograms[output, b], integers[output]
            total = np.float64(totals[output] >> bits)
            for j in range(width):
                both = running[j] + cells[j]
                running[j], cells[j] = both, 0
                excess = np.float64(both >> bits) * n - np.float64(both & mask) * total
                spread[j] += excess * excess
        for j in range(width):
            n_left = np.float64(on_left[j] & mask)
            gain = spread[j] / (n * n_left * (n - n_left))
            better = (gain > gains[j]) & (n_left >= min_leaf) & (n - n_left >= min_leaf)
            gains[j] = gain if better else gains[j]
            best_bins[j] = b if better else best_bins[j]
            spread[j] = 0.0


@njit(cache=True, nogil=True)
def _fill_every_feature(
    codes: np.ndarray, rows: np.ndarray, values: np.ndarray, histogram: np.ndarray
) -> None:
    """Markers have so few bins that a vector pass for each beats scattered additions."""
    for first in range(0, codes.shape[1], _FEATURES_IN_CACHE):
        last = min(first + _FEATURES_IN_CACHE, codes.shape[1])
        for i in range(len(rows)):
            row, value = codes[rows[i], first:last], values[i]
            for b in range(len(histogram)):
                cells, code = histogram[b, first:last], np.uint8(b)
                for j in range(len(row)):
                    cells[j] += value if row[j] == code else 0
