"""Alleles that act together: changes in one codon, and frameshifts that restore the frame.

An allele's *partners* could change its effect. Its *companions* are the partners that the
genotypes place on the same chromosome in some carrier, and on another in none.
"""

import numpy as np
import pandas as pd
from numba import njit

from picnc_r.io.vcf import Vcf, VcfBlock
from picnc_r.methods.genome.sequences import overlapping_intervals

PHASES = (None, "unknown", "partly", "likely_together", "together")
JOINT_PHASES = PHASES[-2:]  # of an allele that is judged with its companions
_UNKNOWN, _PARTLY, _LIKELY_TOGETHER, _TOGETHER = range(1, len(PHASES))
_CODONS_OUT_OF_FRAME = 100  # a longer stretch nearly always holds a stop


def linked_alleles(vcf: Vcf, rows: pd.DataFrame) -> pd.DataFrame:
    """Each `row` with a `partner` that a carrier has or may have, its `phase`, and `is_companion`.

    `rows` are in the VCF's order. They give each `allele` and its `gene`, the sites from `start`
    to `end` that it replaces, and its `shift` of the frame.
    """
    row, partner = _partners(*(rows[n].to_numpy() for n in ("gene", "start", "end", "shift")))
    phase = np.full(len(row), _UNKNOWN)
    if vcf.samples and len(row):
        involved = np.union1d(row, partner)
        alleles, genes = (rows[name].to_numpy()[involved] for name in ("allele", "gene"))
        for some, calls in vcf.whole_groups(alleles, genes, _haplotypes):
            pairs = np.flatnonzero(np.isin(row, involved[some]))
            own, other = (involved[some].searchsorted(side[pairs]) for side in (row, partner))
            phase[pairs] = _phases(own, other, *calls)
    links = pd.DataFrame({"row": row, "partner": partner, "phase": phase})
    return links.assign(is_companion=phase >= _LIKELY_TOGETHER)[phase > 0]


def _partners(
    gene: np.ndarray, start: np.ndarray, end: np.ndarray, shift: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Both ways round, by row."""
    rows = np.flatnonzero((shift == 0) | (shift % 3 != 0))
    shifts = shift[rows] != 0
    apart = shifts * (1 << 40)  # frameshifts pair only with each other
    first = start[rows] // 3 + apart
    last = -(-end[rows] // 3) + shifts * _CODONS_OUT_OF_FRAME + apart
    a, b = (rows[side] for side in overlapping_intervals(first, last, first, last))
    clash = (start[a] == start[b]) | ((start[a] < end[b]) & (start[b] < end[a]))
    a, b = a[~clash & (gene[a] == gene[b])], b[~clash & (gene[a] == gene[b])]
    order = np.lexsort([b, a])
    return a[order], b[order]


def _haplotypes(block: VcfBlock, alleles: np.ndarray) -> tuple[np.ndarray, ...]:
    line = block.alleles.record[alleles] + block.first_line
    return line, *block.genotypes(alleles), *block.phases(alleles)


@njit(cache=True, nogil=True)
def _phases(
    rows: np.ndarray,
    partners: np.ndarray,
    line: np.ndarray,
    copies: np.ndarray,
    called: np.ndarray,
    has_gap: np.ndarray,
    chromosomes: np.ndarray,
    phase_set: np.ndarray,
) -> np.ndarray:
    """For each pair, an index into PHASES, from the carriers of the first."""
    phases = np.zeros(len(rows), np.int64)
    for pair, row in enumerate(rows):
        other = partners[pair]
        together = apart = unphased = missing = is_typed = False
        for sample in range(copies.shape[1]):
            own, held = copies[row, sample], copies[other, sample]
            is_typed |= called[row, sample] > 0
            if not own:
                continue
            if not held:
                is_missing = has_gap[other, sample] or called[other, sample] == 0
                missing, apart = missing or is_missing, apart or not is_missing
            elif held == called[other, sample] and not has_gap[other, sample]:
                together = True
            elif own == called[row, sample] and not has_gap[row, sample]:
                together, apart = True, apart or not has_gap[other, sample]
            elif (
                line[row] == line[other] or 0 <= phase_set[row, sample] == phase_set[other, sample]
            ):
                shared = chromosomes[row, sample] & chromosomes[other, sample]
                together, apart = (
                    together or shared > 0,
                    apart or shared != chromosomes[row, sample],
                )
            else:
                unphased = True
        if together:
            phases[pair] = _PARTLY if apart else _TOGETHER - (unphased or missing)
        elif unphased or (missing and not apart) or not is_typed:
            phases[pair] = _UNKNOWN
    return phases
