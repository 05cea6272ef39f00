"""Count the alleles in a VCF's GT fields, straight from their bytes."""

from typing import NamedTuple

import numpy as np
from numba import njit

_TAB, _COLON, _SLASH, _BAR, _DOT, _SPACE, _ZERO, _NINE = b"\t:/|. 09"


class Calls(NamedTuple):
    """Each is alleles by samples."""

    copies: np.ndarray  # of the allele
    called: np.ndarray  # copies of any allele
    has_gap: np.ndarray  # some copy is missing


@njit(cache=True, nogil=True)
def count_alleles(
    data: np.ndarray,
    offsets: np.ndarray,
    records: np.ndarray,
    numbers: np.ndarray,
    highest: np.ndarray,
    copies: np.ndarray,
    called: np.ndarray,
    has_gap: np.ndarray,
) -> np.ndarray:
    """Count GT calls of any ploidy. Says for each row whether its line was well formed."""
    sound = np.ones(len(records), np.bool_)
    for row, record in enumerate(records):
        if record < 0:
            continue
        at, end, seen = offsets[record], offsets[record + 1], 0
        for sample in range(copies.shape[1]):
            sound[row] &= at < end
            allele = -1
            while True:
                byte = data[np.uint64(at)] if at < end else _TAB
                at += 1
                if _ZERO <= byte <= _NINE:
                    allele = max(allele, 0) * 10 + byte - _ZERO
                    continue
                called[row, sample] += allele >= 0
                copies[row, sample] += allele == numbers[row]
                if byte == _DOT:
                    has_gap[row, sample] = True
                    sound[row] &= allele < 0
                seen, allele = max(seen, allele), -1
                if byte == _COLON:
                    while at < end and data[np.uint64(at)] != _TAB:
                        at += 1
                    at += 1
                if byte == _TAB or byte == _COLON:  # noqa: SIM109 (a tuple test is slower)
                    break
                sound[row] &= (byte == _SLASH) | (byte == _BAR) | (byte == _DOT) | (byte == _SPACE)
        sound[row] &= at >= end and seen <= highest[row]
    return sound
