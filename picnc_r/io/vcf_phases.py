"""Which of a sample's chromosomes carry an allele, from a VCF's GT and PS fields."""

import numpy as np
from numba import njit

_TAB, _COLON, _SLASH, _DOT, _SPACE, _ZERO, _NINE = b"\t:/. 09"


@njit(cache=True, nogil=True)
def read_phases(
    data: np.ndarray,
    offsets: np.ndarray,
    records: np.ndarray,
    numbers: np.ndarray,
    set_field: np.ndarray,
    samples: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Alleles by samples: a bit for each place in GT that holds the allele, and the phase set.

    That is -1 for a call that is not phased. Phased calls without PS all belong to set 0.
    """
    chromosomes = np.zeros((len(records), samples), np.uint32)
    phase_set = np.full((len(records), samples), -1, np.int32)
    for row, record in enumerate(records):
        if record < 0:
            continue
        at, end = offsets[record], offsets[record + 1]
        for sample in range(samples):
            field, place, allele, bits, name, is_phased = 0, 0, -1, 0, 0, True
            byte = 0
            while byte != _TAB:
                byte = data[at] if at < end else _TAB
                at += 1
                if field == 0 and _ZERO <= byte <= _NINE:
                    allele = max(allele, 0) * 10 + byte - _ZERO
                elif field == 0:
                    bits |= (allele == numbers[row]) << min(place, 31)
                    place += (allele >= 0) | (byte == _DOT)
                    allele, is_phased = -1, is_phased and byte != _SLASH
                elif field == set_field[row] and byte not in (_TAB, _COLON, _DOT, _SPACE):
                    name = (name * 31 + byte) & 0x7FFFFFFF
                field += byte == _COLON
            chromosomes[row, sample], phase_set[row, sample] = bits, name if is_phased else -1
    return chromosomes, phase_set
