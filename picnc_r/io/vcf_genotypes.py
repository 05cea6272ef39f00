"""Count the alleles in a VCF's GT fields, straight from their bytes."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit

from picnc_r.io.files import captured

_TAB, _COLON, _COMMA, _SLASH, _BAR, _DOT, _SPACE, _ZERO, _NINE = b"\t:,/|. 09"


class Calls(NamedTuple):
    """Each is alleles by samples."""

    copies: np.ndarray  # of the allele
    called: np.ndarray  # copies of any allele
    has_gap: np.ndarray  # some copy is missing


def depth_fields(formats: pa.Array) -> np.ndarray:
    """For each line's FORMAT: how many fields come before DP, or else AD; 0 if it has neither."""
    layouts = formats.dictionary_encode()
    before = (captured(layouts.dictionary, f"^(?P<it>.*:){key}(?::|$)") for key in ("DP", "AD"))
    return pc.count_substring(pc.coalesce(*before), ":").fill_null(0).to_numpy()[layouts.indices]


@njit(cache=True, nogil=True)
def count_alleles(
    data: np.ndarray,
    offsets: np.ndarray,
    records: np.ndarray,
    numbers: np.ndarray,
    highest: np.ndarray,
    depth_field: np.ndarray,
    copies: np.ndarray,
    called: np.ndarray,
    has_gap: np.ndarray,
) -> tuple[np.ndarray, int]:
    """Count GT calls of any ploidy.

    Says for each row whether its line was well formed, and how many calls were void of reads.
    """
    sound, voided = np.ones(len(records), np.bool_), 0
    has_alt, no_reads = np.zeros(copies.shape[1], np.bool_), np.zeros(copies.shape[1], np.bool_)
    for row, record in enumerate(records):
        if record < 0:
            continue
        at, end, number = offsets[record], offsets[record + 1], numbers[row]
        if end - at == 4 * copies.shape[1] - 1 and _count_pairs(
            data[at:end], number, highest[row], copies[row], called[row], has_gap[row]
        ):
            continue
        seen, is_sound, depth = 0, True, depth_field[row]
        no_reads[:] = False
        for sample in range(copies.shape[1]):
            is_sound &= at < end
            allele, own, total, gap, top = -1, 0, 0, False, 0
            while True:
                byte = data[np.uint64(at)] if at < end else _TAB
                at += 1
                if _ZERO <= byte <= _NINE:
                    allele = max(allele, 0) * 10 + byte - _ZERO
                    continue
                is_missing = (byte == _DOT) & (allele < 0)
                own, total, gap = own + (allele == number), total + (allele >= 0), gap | is_missing
                top, allele = max(top, allele), -1
                if byte == _COLON:
                    field = 1
                    while field < depth and at < end and data[np.uint64(at)] != _TAB:
                        field += data[np.uint64(at)] == _COLON
                        at += 1
                    if field == depth and at < end and data[np.uint64(at)] == _ZERO:
                        while at < end and data[np.uint64(at)] in (_ZERO, _COMMA):
                            at += 1
                        no_reads[sample] = at == end or data[np.uint64(at)] in (_TAB, _COLON)
                    while at < end and data[np.uint64(at)] != _TAB:
                        at += 1
                    at += 1
                if byte == _TAB or byte == _COLON:  # noqa: SIM109 (a tuple test is slower)
                    break
                is_sound &= (byte == _SLASH) | (byte == _BAR) | is_missing | (byte == _SPACE)
            copies[row, sample], called[row, sample], has_gap[row, sample] = own, total, gap
            seen, has_alt[sample] = max(seen, top), top > 0
        sound[row] = is_sound and at >= end and seen <= highest[row]
        if depth and no_reads.any():
            voided += _void_calls(no_reads, has_alt, called[row], has_gap[row])
    return sound, voided


@njit(cache=True, nogil=True)
def _void_calls(
    no_reads: np.ndarray, has_alt: np.ndarray, called: np.ndarray, has_gap: np.ndarray
) -> int:
    """Make missing the 0/0 that GATK writes for a sample without reads.

    Where calls of ALT lack reads nearly as often, the line was imputed, and all its calls stand.
    """
    is_ref = (called > 0) & ~has_alt
    void, alts, blind_alts = is_ref & no_reads, has_alt.sum(), (has_alt & no_reads).sum()
    is_imputed = blind_alts > 1 and 2 * blind_alts * is_ref.sum() >= void.sum() * alts
    if is_imputed or (alts > 0 and no_reads[called > 0].all()):
        return 0
    called[void], has_gap[void] = 0, True
    return void.sum()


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
