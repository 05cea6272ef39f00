"""Calls that can be read in any order: two bits each, as PLINK keeps them, or else dosages."""

from dataclasses import dataclass

import numba
import numpy as np
import pandas as pd

from picnc_r.core.memory import slices
from picnc_r.io.genotypes.blocks import Genotypes, RowStore, block_length, marker_table
from picnc_r.io.genotypes.plink import bed_as_it_stands

_DOSAGE_OF_CODE = np.array([2, np.nan, 1, 0], np.float32)


@dataclass(frozen=True, eq=False)
class PackedCalls:
    """The calls of so many `individuals`, which a `CallStore` or a .bed file holds."""

    data: np.ndarray  # markers by bytes of four calls; or by individuals, as float32
    individuals: int

    def __len__(self) -> int:
        return len(self.data)

    @property
    def is_sound(self) -> bool:
        widths = {"uint8": -(-self.individuals // 4), "float32": self.individuals}
        return self.data.shape[1:] == (widths.get(self.data.dtype.name),)

    @property
    def is_packed(self) -> bool:
        return self.data.dtype == np.uint8

    def dosages(self, markers: np.ndarray, who: np.ndarray | None = None) -> np.ndarray:
        """Markers by individuals, as float32 with NaN for a missing call."""
        who = np.arange(self.individuals) if who is None else who
        if self.is_packed:
            return _unpack(self.data, markers, who)
        return self.data[np.ix_(markers, who)]

    def take(self, markers: np.ndarray, who: np.ndarray) -> "PackedCalls":
        """A copy in memory, of calls that are packed."""
        first = who[0] // 4
        if np.array_equal(who, 4 * first + np.arange(len(who))):
            return PackedCalls(self.data[markers, first : who[-1] // 4 + 1], len(who))
        parts = slices(len(markers), block_length(len(who)))
        packed = [_pack(self.dosages(markers[part], who))[0] for part in parts]
        return PackedCalls(np.vstack(packed), len(who))

    def missing(self, markers: np.ndarray) -> np.ndarray:
        """How many of these markers each individual has no call at."""
        if self.is_packed:
            return _count_missing(self.data, markers).T.ravel()[: self.individuals]
        ones = np.tile([0.0, 0, 0, 1], (len(markers), 1, 1))
        return self.sums(markers, ones, slice(0, self.individuals))[0]

    def sums(self, markers: np.ndarray, scores: np.ndarray, who: slice) -> np.ndarray:
        """Each individual's total of `scores`, which are markers by kinds by four calls.

        The calls are 0, 1 and 2 copies, then missing. A fraction scores between its neighbours.
        """
        if not self.is_packed:
            return _sum_dosages(self.data, markers, scores, who.start, who.stop)
        first = who.start // 4
        totals = _sum_codes(self.data, markers, scores, first, -(-who.stop // 4))
        totals = totals.transpose(0, 2, 1).reshape(len(totals), -1)
        return totals[:, who.start - 4 * first : who.stop - 4 * first]


class CallStore:
    """Calls kept on disk as they arrive. They are packed until one proves to be a fraction."""

    def __init__(self, individuals: int) -> None:
        self._individuals, self._rows = individuals, RowStore(-(-individuals // 4), np.uint8)

    def append(self, dosages: np.ndarray) -> None:
        if self._rows.dtype == np.uint8:
            packed, are_whole = _pack(np.ascontiguousarray(dosages, np.float32))
            if are_whole:
                self._rows.append(packed)
                return
            earlier, self._rows = self.calls(), RowStore(self._individuals)
            for part in slices(len(earlier), block_length(self._individuals)):
                self._rows.append(earlier.dosages(np.arange(part.start, part.stop)))
        self._rows.append(dosages)

    def calls(self) -> PackedCalls:
        return PackedCalls(self._rows.array(), self._individuals)


def whole_panel(panel: Genotypes) -> tuple[pd.DataFrame, PackedCalls]:
    """Its markers, and its calls to be read in any order."""
    if panel.bed:
        markers, data = bed_as_it_stands(panel.bed, len(panel.ids))
        return markers, PackedCalls(data, len(panel.ids))
    store, tables = CallStore(len(panel.ids)), []
    for block in panel.blocks:
        store.append(block.dosages)
        tables.append(block.markers)
    return pd.concat(tables or [marker_table([])], ignore_index=True), store.calls()


@numba.njit(cache=True, nogil=True)
def _pack(dosages: np.ndarray) -> tuple[np.ndarray, bool]:
    width, has_fractions = -(-dosages.shape[1] // 4), False
    packed, codes = np.empty((len(dosages), width), np.uint8), np.zeros(4 * width, np.uint8)
    fours = codes.view(np.uint32)
    for marker in range(len(dosages)):
        calls, row = dosages[marker], packed[marker]
        for i in range(len(calls)):
            call = calls[i]
            codes[i] = 3 if call == 0 else 2 if call == 1 else 0 if call == 2 else 1
            has_fractions |= (call > 0) & (call != 1) & (call != 2)
        for i in range(width):
            row[i] = fours[i] | fours[i] >> 6 | fours[i] >> 12 | fours[i] >> 18
    return packed, not has_fractions


@numba.njit(cache=True, nogil=True)
def _unpack(packed: np.ndarray, markers: np.ndarray, who: np.ndarray) -> np.ndarray:
    dosages = np.empty((len(markers), len(who)), np.float32)
    places, shifts = (who >> 2).astype(np.uint32), (2 * (who & 3)).astype(np.uint8)
    for row, marker in enumerate(markers):
        codes, calls = packed[marker], dosages[row]
        for i in range(len(who)):
            calls[i] = _DOSAGE_OF_CODE[np.uint8(codes[places[i]] >> shifts[i] & 3)]
    return dosages


@numba.njit(cache=True, nogil=True)
def _sum_codes(
    packed: np.ndarray, markers: np.ndarray, scores: np.ndarray, first: int, last: int
) -> np.ndarray:
    """Kinds by the four calls by bytes. Written as choices, which the compiler vectorises."""
    totals = np.zeros((scores.shape[1], 4, last - first))
    for row, marker in enumerate(markers):
        codes = packed[marker, first:last]
        for kind in range(len(totals)):
            none, one, two, gap = scores[row, kind]
            a, b, c, d = totals[kind, 0], totals[kind, 1], totals[kind, 2], totals[kind, 3]
            for i in range(len(codes)):
                byte = codes[i]
                a[i] += (none if byte & 1 else one) if byte & 2 else (gap if byte & 1 else two)
                b[i] += (none if byte & 4 else one) if byte & 8 else (gap if byte & 4 else two)
                c[i] += (none if byte & 16 else one) if byte & 32 else (gap if byte & 16 else two)
                d[i] += (none if byte & 64 else one) if byte & 128 else (gap if byte & 64 else two)
    return totals


@numba.njit(cache=True, nogil=True)
def _count_missing(packed: np.ndarray, markers: np.ndarray) -> np.ndarray:
    """The four calls by bytes. They are counted in bytes, which hold 255 markers' worth."""
    totals = np.zeros((4, packed.shape[1]), np.int64)
    for start in range(0, len(markers), 255):
        counts = np.zeros((4, packed.shape[1]), np.uint8)
        for marker in markers[start : start + 255]:
            codes = packed[marker]
            for place in range(4):
                count, mask, gap = counts[place], np.uint8(3 << 2 * place), np.uint8(1 << 2 * place)
                for i in range(len(codes)):
                    count[i] += np.uint8(np.uint8(codes[i] & mask) == gap)
        for place in range(4):
            for i in range(packed.shape[1]):
                totals[place, i] += counts[place, i]
    return totals


@numba.njit(cache=True, nogil=True)
def _sum_dosages(
    dosages: np.ndarray, markers: np.ndarray, scores: np.ndarray, first: int, last: int
) -> np.ndarray:
    totals = np.zeros((scores.shape[1], last - first))
    for row, marker in enumerate(markers):
        calls = dosages[marker, first:last]
        for kind, sums in enumerate(totals):
            none, one, two, missing = scores[row, kind]
            for i in range(len(calls)):
                step = (np.float64(calls[i]) - 1) * (two - one if calls[i] > 1 else one - none)
                sums[i] += missing if np.isnan(calls[i]) else one + step
    return totals
