"""Splitting a node: random draws, features in bins, and the best split of their histograms."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

# --- Each tree's random stream and its weighted draw of rows, the same for every engine.

STRIDE = np.uint64(0x9E3779B97F4A7C15)  # from one state of SplitMix64 to the next


@njit(cache=True, nogil=True, inline="always")
def scrambled(z: np.uint64) -> np.uint64:
    """SplitMix64's output for a state."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@njit(cache=True, nogil=True, inline="always")
def uniform(state: np.ndarray) -> float:
    """The next number in (0, 1) from SplitMix64, whose whole state is `state[0]`.

    NumPy's generators take longer to seed than a small tree takes to grow.
    """
    state[0] += STRIDE
    return (np.int64(scrambled(state[0]) >> np.uint64(12)) + 0.5) / 2.0**52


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
_FEW_BINS, _FEATURES_IN_CACHE, _ROWS_AHEAD = 5, 512, np.uint64(32)
_TWO_TO_THE_52 = np.float64(2**52).view(np.int64)

# Counting references to the arrays would cost as much as a small node.
uncounted = njit(cache=True, nogil=True, error_model="numpy", _nrt=False, forceinline=True)


@njit(cache=True, nogil=True)
def split_scratch(outputs: int, bins: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Zeroed histograms and room for gains, for as many candidates as stay in the fastest cache.

    Both are bins by candidates, after one spare row with which their running totals start.
    """
    groups = (min(count, _FEATURES_IN_CACHE) + GROUP - 1) // GROUP if bins <= _FEW_BINS else 1
    shape = bins + 1, groups * GROUP
    return np.zeros((outputs, *shape), np.int64), np.zeros(shape)


@uncounted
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
    gains: np.ndarray,
    state: np.ndarray,
) -> tuple[int, int, float]:
    """Feature, last bin on the left, and the fall in summed squares; feature -1 if none splits."""
    feature, last_bin, best, ties, lanes = -1, 0, 0.0, 0, gains.shape[1]
    for first in range(0, count, lanes):
        some = min(lanes, count - first)
        for output in range(len(packed)):
            values, histogram = packed[output, start:end], histograms[output, 1:]
            if len(histogram) <= _FEW_BINS and count == codes.shape[1]:
                _fill_in_order(codes, rows[start:end], values, first, some, histogram)
            elif lanes == GROUP:  # here and below, a constant compiles to better code
                _fill(codes, rows[start:end], values, candidates[first:], some, histogram, GROUP)
            else:
                _fill(codes, rows[start:end], values, candidates[first:], some, histogram, lanes)
        if lanes == GROUP:
            _scan(histograms, totals, bits, min_leaf, gains, GROUP)
        else:
            _scan(histograms, totals, bits, min_leaf, gains, lanes)
        for j in range(some):
            gain = gains[-1, j]
            if gain < best:
                continue
            ties = ties + 1 if gain == best else 1
            if ties == 1 or uniform(state) * ties < 1:  # linked markers tie all the time
                feature, last_bin, best = int(candidates[first + j]), 0, gain
                while gains[last_bin + 1, j] < best:
                    last_bin += 1
    return feature, last_bin, best


@intrinsic
def _prefetch(_: Any, address: Any) -> tuple[Any, Any]:
    """LLVM's hint that an address will soon be read, on any processor."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, flags = ir.IntType(8).as_pointer(), [ir.IntType(32)(flag) for flag in (0, 3, 1)]
        kind = ir.FunctionType(ir.VoidType(), [pointer, *(flag.type for flag in flags)])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(hint, [builder.inttoptr(arguments[0], pointer), *flags])

    return types.void(types.uintp), generate


@uncounted
def _fill(
    codes: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    candidates: np.ndarray,
    count: int,
    histogram: np.ndarray,
    lanes: int,
) -> None:
    # Flat arrays and unsigned offsets leave each update at a load, a shift and an add.
    flat_codes, cells = codes.reshape(-1), histogram.reshape(-1)
    width, stride = np.uint64(codes.shape[1]), np.uint64(lanes)
    for group in range(0, count, GROUP):
        c, h = candidates[group:], cells[group:]
        features = (c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7])
        coming, last = codes.ctypes.data + features[-1], np.uint64(len(rows) - 1)
        for i in range(np.uint64(len(rows))):
            _prefetch(coming + rows[min(i + _ROWS_AHEAD, last)] * width)
            row, value = rows[i] * width, values[i]
            for lane in range(GROUP):
                h[flat_codes[row + features[lane]] * stride + np.uint64(lane)] += value


@uncounted
def _fill_in_order(
    codes: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    first: int,
    count: int,
    histogram: np.ndarray,
) -> None:
    """Markers have so few bins that a vector pass for each beats scattered additions."""
    for i in range(len(rows)):
        row, value = codes[rows[i], first : first + count], values[i]
        for b in range(len(histogram)):
            cells, code = histogram[b], np.uint8(b)
            for j in range(len(row)):
                cells[j] += value if row[j] == code else 0


@uncounted
def _scan(
    histograms: np.ndarray,
    totals: np.ndarray,
    bits: int,
    min_leaf: int,
    gains: np.ndarray,
    lanes: int,
) -> None:
    """Each candidate's best gain up to each bin, or -1; and the histograms are zeroed again.

    Each loop is flat, and looks back a whole bin, so that the compiler makes vector code of it.
    """
    mask, spread, back = (1 << bits) - 1, gains.reshape(-1), np.uint64(lanes)
    n, cells = np.float64(totals[0] & mask), histograms[0].reshape(-1)
    for output in range(len(totals)):
        cells, total = histograms[output].reshape(-1), np.float64(totals[output] >> bits)
        for i in range(back, np.uint64(len(cells))):
            cells[i] = both = cells[i - back] + cells[i]
            excess = _real(np.uint64(both) >> np.uint64(bits)) * n - _real(both & mask) * total
            spread[i] = (spread[i] if output else 0.0) + excess * excess
    spread[:lanes] = -1.0
    for i in range(back, np.uint64(len(cells))):
        n_left, before = _real(cells[i] & mask), spread[i - back]
        gain = spread[i] / (n * n_left * (n - n_left))
        better = (gain > before) & (n_left >= min_leaf) & (n - n_left >= min_leaf)
        spread[i] = gain if better else before
    histograms.reshape(-1)[:] = 0


@uncounted
def _real(whole: int) -> float:
    """Exact below 2^52. Only AVX-512 and ARM convert 64-bit integers as vectors."""
    return np.int64(np.int64(whole) | _TWO_TO_THE_52).view(np.float64) - 2.0**52
