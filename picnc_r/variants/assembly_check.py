"""Tell a few odd REF alleles from a VCF of another assembly."""

import numpy as np

from picnc_r.errors import PicncError, first_few
from picnc_r.io.vcf import Alleles, Vcf
from picnc_r.running import journal
from picnc_r.variants.coding import Coding

# Sequencing a reference line again changes well under 1% of REF alleles; another assembly, 75%.
_MOST_MISMATCHES, _FEWEST_TO_STOP = 0.1, 3
_FEWEST_ON_A_SEQUENCE = 10


class AssemblyCheck:
    """Stops the run once many REF alleles, overall or on one sequence, are not the genome's."""

    def __init__(self, vcf: Vcf, coding: Coding) -> None:
        self._vcf, self._genome = vcf, coding.genome
        self._checked, self._wrong = np.zeros((2, len(coding.genome.names)), np.int64)
        self._has_genes = np.isin(range(len(self._wrong)), coding.column("sequence")[coding.usable])
        self._examples: list[str] = []

    def add(self, sequence: np.ndarray, wrong: np.ndarray, alleles: Alleles) -> None:
        self._checked += np.bincount(sequence[sequence >= 0], minlength=len(self._checked))
        self._wrong += np.bincount(sequence[wrong], minlength=len(self._checked))
        for at in np.flatnonzero(wrong)[: 3 - len(self._examples)]:
            self._examples.append(f"{alleles.chrom[at]}:{alleles.pos[at]} {alleles.ref[at]}")
        if ((self._wrong > 100) & (self._wrong > _MOST_MISMATCHES * 3 * self._checked)).any():
            self._stop()

    def conclude(self) -> None:
        wrong = self._wrong.sum()
        if wrong >= _FEWEST_TO_STOP and wrong > _MOST_MISMATCHES * self._checked.sum():
            self._stop()
        # On such a sequence, the REF alleles that agree do so by chance.
        foreign = (self._wrong >= _FEWEST_ON_A_SEQUENCE) & (self._wrong > self._checked / 2)
        if len(names := np.array(self._genome.names)[foreign & self._has_genes]):
            raise PicncError(
                f"Most REF alleles of {self._vcf.name} on {first_few(names)} disagree with "
                f"{self._genome.source}: there the two are of different assemblies. Give the "
                "genome that the VCF was called on, or choose other --chromosomes."
            )
        if wrong:
            journal.warn(f"{self._message()}; they are in skipped.tsv")

    def _message(self) -> str:
        return (
            f"{self._wrong.sum():,} of {self._checked.sum():,} REF alleles in {self._vcf.name} "
            f"disagree with {self._genome.source} (first {first_few(self._examples)})"
        )

    def _stop(self) -> None:
        raise PicncError(
            f"{self._message()}. The VCF is for another assembly, or its REF and ALT were "
            "swapped. Give the genome that it was called on, or run `bcftools norm -c s`."
        )
