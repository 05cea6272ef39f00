"""Cross-products of whole genotype calls by counting bits: exact, and faster than BLAS."""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from picnc_r.running.tasks import on_threads

_TILE = 128  # individuals whose bits stay in cache while all others pass


@intrinsic
def count_bits(context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return numba.int64(numba.uint64), generate


def add_call_products(dosages: np.ndarray, total: np.ndarray) -> bool:
    """Add (X - 1)'(X - 1) to the lower triangle of `total`, if every dosage is 0, 1 or 2."""
    homozygous, high, whole = _pack(dosages)
    if whole:
        on_threads(lambda tile: _add_tile(homozygous, high, tile, total), range(len(high)))
    return whole


@numba.njit(cache=True, nogil=True)
def _pack(dosages: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Two bits a call, as tiles by words by individuals, padded with calls that add nothing."""
    markers, individuals = dosages.shape
    shape = (-(-individuals // _TILE), -(-markers // 256) * 4, _TILE)
    homozygous, high = np.zeros(shape, np.uint64), np.zeros(shape, np.uint64)
    others = 0
    for marker in range(markers):
        shift = np.uint64(marker % 64)
        for tile in range(shape[0]):
            calls = dosages[marker, tile * _TILE : (tile + 1) * _TILE]
            either, twos = homozygous[tile, marker // 64], high[tile, marker // 64]
            for i in range(len(calls)):
                either[i] |= np.uint64(calls[i] != 1) << shift
                twos[i] |= np.uint64(calls[i] == 2) << shift
                others += (calls[i] != 0) & (calls[i] != 1) & (calls[i] != 2)
    return homozygous, high, others == 0


@numba.njit(cache=True, nogil=True)
def _add_tile(homozygous: np.ndarray, high: np.ndarray, tile: int, total: np.ndarray) -> None:
    """Two homozygotes add 1 if they agree and -1 if not; a heterozygote adds nothing."""
    first, sums = tile * _TILE, np.empty(_TILE, np.int64)
    either, twos = homozygous[tile], high[tile]
    for row in range(first, len(total)):
        mask = homozygous[row // _TILE, :, row % _TILE]
        sign = high[row // _TILE, :, row % _TILE]
        sums[:] = 0
        for word in range(0, len(either), 4):
            masks = mask[word], mask[word + 1], mask[word + 2], mask[word + 3]
            signs = sign[word], sign[word + 1], sign[word + 2], sign[word + 3]
            for i in range(_TILE):
                both, opposite = 0, 0
                for k in range(4):
                    shared = masks[k] & either[word + k, i]
                    both += count_bits(shared)
                    opposite += count_bits(shared & (signs[k] ^ twos[word + k, i]))
                sums[i] += both - 2 * opposite
        for i in range(min(_TILE, row + 1 - first)):
            total[row, first + i] += sums[i]
