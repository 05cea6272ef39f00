"""Products of new individuals' calls with the fitted ones', which share long runs of calls.

A run's sum is made once for all the fitted individuals who have it, from the sums of its halves.
This is the mailman algorithm (Liberty and Zucker 2009), on the runs that occur. It is exact.
"""

import numba
import numpy as np

from picnc_r.core.memory import slices
from picnc_r.methods.genomic.packed import PackedCalls

_LANES = 256  # new individuals at a time, whose sums stay in the cache
_BYTES = _LANES // 4
_LEVELS, _RUN = 6, 64  # the longest run, whose sum fits a byte
MOST_MARKERS = 2**14  # so that a total fits two
_LOW_BITS = 0x01010101  # of four bytes


class SharedRuns:
    """The runs of the `fitted` individuals' whole calls F, at up to `MOST_MARKERS`."""

    def __init__(self, fitted: PackedCalls) -> None:
        self._width, heterozygous = max(fitted.individuals, 4), 0xAA
        spare = -len(fitted) % (2 * _RUN)
        padded = np.pad(fitted.data, ((0, spare), (0, 0)), constant_values=heterozygous)
        self._plan = _plan(padded, fitted.individuals, self._width)

    def add_products(self, new: PackedCalls, products: np.ndarray, squares: np.ndarray) -> None:
        """Add (N - 1)'(F - 1) to `products`, and the diagonal of (N - 1)'(N - 1) to `squares`.

        `new` has whole calls at the same markers. A missing one counts as 1.
        """
        # Rows that start on a line of the cache add a tenth faster.
        room = np.zeros(((2 * _LEVELS + 2) * self._width + 1) * _LANES, np.int8)
        sums = room[-room.ctypes.data % _LANES :][: len(room) - _LANES].reshape(-1, _LANES)
        for part in slices(new.individuals, _LANES):
            tile = new.data[:, part.start // 4 :][:, :_BYTES].copy()
            _add(tile, sums, self._width, *self._plan, products[part], squares[part])


@numba.njit(cache=True, nogil=True)
def _plan(fitted: np.ndarray, count: int, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The additions, as slots `(sum, left, right)`; how many are due after each marker; and each
    individual's slot for each longest run.

    Runs double in length as the digits of a binary counter carry. Each length has `width` slots for
    a left half, and as many for a right one. A single call's slot is its code.
    """
    steps, made = np.empty((len(fitted) * (count // 4 + 72), 3), np.uint32), 0
    ends, slots = np.empty(len(fitted), np.int64), np.empty((2 * _LEVELS + 2, count), np.uint32)
    longest, mask = np.empty((len(fitted) // _RUN, count), np.uint32), 1
    while mask < 4 * count:
        mask = 2 * mask + 1
    seen = np.full(mask + 1, -1)  # a hash table of the steps
    for marker, codes in enumerate(fitted):
        level, own = 0, slots[marker & 1]
        for i in range(count):
            own[i] = (marker & 1) * width + (codes[i >> 2] >> 2 * (i & 3) & 3)
        while level < _LEVELS and marker >> level & 1:
            lefts, rights, first = slots[2 * level], slots[2 * level + 1], made
            level += 1
            half = 2 * level + (marker >> level & 1)
            joined, offset = slots[half], half * width - first
            for i in range(count):
                left, right = np.int64(lefts[i]), np.int64(rights[i])
                at = (left * 2654435761 + right * 2246822519) >> 13 & mask
                step = seen[at]
                while step >= first and (steps[step, 1] != left or steps[step, 2] != right):
                    at = (at + 1) & mask
                    step = seen[at]
                if step < first:
                    seen[at] = step = made
                    steps[step, 0], steps[step, 1], steps[step, 2] = offset + step, left, right
                    made += 1
                joined[i] = offset + step
        ends[marker] = made
        if level == _LEVELS:
            longest[marker // _RUN] = slots[2 * level + (marker >> level & 1)]
    return steps[:made], ends, longest


@numba.njit(cache=True, nogil=True, inline="always")
def _less_one(byte: int) -> np.uint32:
    """A byte's four calls as four bytes: 1 for 00 and -1 for 11. A table would not vectorise."""
    spread = np.uint32(byte | byte << 6 | byte << 12 | byte << 18)
    low, high = spread & _LOW_BITS, spread >> 1 & _LOW_BITS
    return (low | high) ^ _LOW_BITS | (low & high) * 255


@numba.njit(cache=True, nogil=True)
def _add(
    new: np.ndarray,
    sums: np.ndarray,
    width: int,
    steps: np.ndarray,
    ends: np.ndarray,
    longest: np.ndarray,
    products: np.ndarray,
    squares: np.ndarray,
) -> None:
    totals = np.zeros((longest.shape[1], _LANES + 32), np.int16)  # rows off the cache's stride
    homozygous, fours, done = np.zeros(_LANES, np.int16), sums.view(np.uint32), 0
    for marker in range(len(ends)):
        if marker < len(new):
            twos, nones = (marker & 1) * width, (marker & 1) * width + 3
            codes = new[marker]
            for i in range(len(codes)):
                fours[twos, i] = _less_one(codes[i])
            for i in range(_LANES):
                sums[nones, i] = -sums[twos, i]
            for i in range(_LANES):
                homozygous[i] += sums[twos, i] & 1
        for step in range(done, ends[marker]):
            whole, left, right = steps[step, 0], steps[step, 1], steps[step, 2]
            for i in range(_LANES):
                sums[whole, i] = sums[left, i] + sums[right, i]
        done, run = ends[marker], marker // _RUN
        if (marker + 1) % (2 * _RUN) == 0:
            for line in range(len(totals)):
                left, right = longest[run - 1, line], longest[run, line]
                for i in range(_LANES):
                    totals[line, i] += np.int16(sums[left, i] + sums[right, i])
    for i, row in enumerate(products):
        squares[i] += homozygous[i]
        for line in range(len(totals)):
            row[line] += totals[line, i]
