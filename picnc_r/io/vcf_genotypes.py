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
        at, end, number = offsets[record], offsets[record + 1], numbers[row]
        if end - at == 4 * copies.shape[1] - 1 and _count_pairs(
            data[at:end], number, highest[row], copies[row], called[row], has_gap[row]
        ):
            continue
        seen, is_sound = 0, True
        for sample in range(copies.shape[1]):
            is_sound &= at < end
            allele, own, total, gap = -1, 0, 0, False
            while True:
                byte = data[np.uint64(at)] if at < end else _TAB
                at += 1
                if _ZERO <= byte <= _NINE:
                    allele = max(allele, 0) * 10 + byte - _ZERO
                    continue
                is_missing = (byte == _DOT) & (allele < 0)
                own, total, gap = own + (allele == number), total + (allele >= 0), gap | is_missing
                seen, allele = max(seen, allele), -1
                if byte == _COLON:
                    while at < end and data[np.uint64(at)] != _TAB:
                        at += 1
                    at += 1
                if byte == _TAB or byte == _COLON:  # noqa: SIM109 (a tuple test is slower)
                    break
                is_sound &= (byte == _SLASH) | (byte == _BAR) | is_missing | (byte == _SPACE)
            copies[row, sample], called[row, sample], has_gap[row, sample] = own, total, gap
        sound[row] = is_sound and at >= end and seen <= highest[row]
    return sound


@njit(cache=True, nogil=True)
def _count_pairs(
    line: np.ndarray,
    number: int,
    highest: int,
    copies: np.ndarray,
    called: np.ndarray,
    has_gap: np.ndarray,
) -> bool:
    """The usual line, all calls like 0/1 and nothing else, as vectors. False for any other."""
    own, top, faults = np.uint8(_ZERO + min(number, 10)), np.uint8(_ZERO + min(highest, 9)), 0
    for sample in range(len(copies)):
        first, mark, second = line[4 * sample], line[4 * sample + 1], line[4 * sample + 2]
        known = np.uint8((first >= _ZERO) & (first <= top)) + ((second >= _ZERO) & (second <= top))
        dots = np.uint8(first == _DOT) + (second == _DOT)
        copies[sample] = np.uint8(first == own) + (second == own)
        called[sample], has_gap[sample] = known, dots > 0
        faults += (known + dots != 2) | ((mark != _SLASH) & (mark != _BAR))
    for sample in range(len(copies) - 1):
        faults += line[4 * sample + 3] != _TAB
    return faults == 0
