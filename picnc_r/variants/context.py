"""GC content and 13-mer frequency around sites."""

import numpy as np
from numba import njit

from picnc_r.running.tasks import slices
from picnc_r.variants.genetic_code import UNKNOWN
from picnc_r.variants.genome import Genome

K = 13
_GC_BEFORE, _GC_AFTER = 49, 50
_BASES_A_BLOCK = 1 << 26
_MASK = 4**K - 1


def count_kmers(genome: Genome) -> np.ndarray:
    """The count of each canonical 13-mer, as `jellyfish count -C` gives it."""
    counts = np.zeros(4**K // 2, np.uint32)
    for block in slices(len(genome.bases()), _BASES_A_BLOCK):
        _count(genome.bases()[block.start : block.stop + K - 1], counts)
    return counts


@njit(cache=True, nogil=True)
def _kmer_numbers(bases: np.ndarray, numbers: np.ndarray) -> int:
    """Number each 13-mer of known bases, alike on both strands; give how many there are."""
    forward = backward = known = found = 0
    for base in bases:
        forward = (forward << 2 | base & 3) & _MASK
        backward = backward >> 2 | (3 - (base & 3)) << 2 * (K - 1)
        known = 0 if base == UNKNOWN else known + 1
        # Just one strand has A or C in the middle. Dropping that spare bit halves the table.
        kmer = backward if forward >> K & 1 else forward
        numbers[found] = kmer >> (K + 1) << K | kmer & ((1 << K) - 1)
        found += known >= K
    return found


@njit(cache=True, nogil=True)
def _count(bases: np.ndarray, counts: np.ndarray) -> None:
    numbers = np.empty(4096 + K, np.uint32)
    for start in range(0, len(bases), 4096):
        # A bare loop of increments keeps many cache misses in flight.
        for number in numbers[: _kmer_numbers(bases[start : start + 4096 + K - 1], numbers)]:
            counts[number] += 1


@njit(cache=True, nogil=True)
def gc_and_kmer(bases: np.ndarray, counts: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """For each site: G and C from -49 to +50, and the mean count of the 13-mers over it."""
    result, numbers = np.empty((len(coordinates), 2)), np.empty(2 * K, np.uint32)
    for row, at in enumerate(coordinates):
        gc = total = 0
        for base in bases[at - _GC_BEFORE : at + _GC_AFTER + 1]:
            gc += (base == 1) | (base == 2)
        found = _kmer_numbers(bases[at - K + 1 : at + K], numbers)
        for number in numbers[:found]:
            total += counts[number]
        result[row, 0], result[row, 1] = gc, total / max(found, 1)
    return result
