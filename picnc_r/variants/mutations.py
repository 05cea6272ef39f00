"""Single-base changes at coding sites, and what they do to proteins."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from picnc_r.proteins.embedder import ProteinChanges
from picnc_r.proteins.residues import STOP
from picnc_r.variants.coding import Coding
from picnc_r.variants.genetic_code import (
    BASES,
    COMPLEMENT,
    PLACE_VALUE,
    RESIDUE_OF_CODON,
    UNKNOWN_RESIDUE,
    changed_codons,
)

CONSEQUENCES = ("missense", "stop_gained", "stop_lost", "start_lost")
_LETTERS = [chr(code) for code in range(128)]


def _changes_residue() -> np.ndarray:
    codon, place, base = np.indices((len(RESIDUE_OF_CODON), 3, 4))
    before, after = RESIDUE_OF_CODON[codon], RESIDUE_OF_CODON[changed_codons(codon, place, base)]
    return (before != after) & (before != UNKNOWN_RESIDUE)


NONSYNONYMOUS = _changes_residue()  # by codon, place and new base


@dataclass(frozen=True, eq=False)
class Mutations:
    coding: Coding
    site: np.ndarray
    base: np.ndarray  # the new base, on the transcript's strand

    @classmethod
    def on_forward_strand(cls, coding: Coding, site: np.ndarray, alt: np.ndarray) -> "Mutations":
        minus = coding.column("minus")[coding.genes_of(site)]
        return cls(coding, site, np.where(minus, COMPLEMENT[alt], alt))

    @classmethod
    def all_nonsynonymous(cls, coding: Coding, sites: np.ndarray) -> tuple[np.ndarray, "Mutations"]:
        """Every nonsynonymous change at the sites, and the index of each one's site."""
        which, base = np.nonzero(NONSYNONYMOUS[coding.codons[sites // 3], sites % 3])
        return which, cls(coding, sites[which], base.astype(np.uint8))

    def __len__(self) -> int:
        return len(self.site)

    def __getitem__(self, rows: slice | np.ndarray) -> "Mutations":
        return Mutations(self.coding, self.site[rows], self.base[rows])

    @property
    def gene(self) -> np.ndarray:
        return self.coding.genes_of(self.site)

    @property
    def position(self) -> np.ndarray:
        """In the protein, from 0."""
        return self.site // 3 - self.coding.column("first_codon")[self.gene]

    @property
    def residues(self) -> tuple[np.ndarray, np.ndarray]:
        """Before and after, in ASCII."""
        codons = self.coding.codons[self.site // 3]
        changed = changed_codons(codons, self.site % 3, self.base)
        return RESIDUE_OF_CODON[codons], RESIDUE_OF_CODON[changed]

    @property
    def consequence(self) -> np.ndarray:
        """An index into CONSEQUENCES, for nonsynonymous changes."""
        before, after = self.residues
        at_start = (self.position == 0) & self.coding.column("has_start")[self.gene]
        return np.select([after == STOP, before == STOP, at_start], [1, 2, 3], 0)

    def protein_changes(self) -> ProteinChanges:
        gene, (before, after) = self.gene, self.residues
        genes, protein = np.unique(gene, return_inverse=True)
        stopless = np.unique(protein[before == STOP]).tolist()
        return ProteinChanges(
            self.coding.proteins(genes),
            protein.astype(np.int32),
            self.position.astype(np.int32),
            after,
            {index: self.coding.read_through(genes[index]) for index in stopless},
        )

    def table(self) -> pd.DataFrame:
        """The changes as users see them: 1-based, with alleles on the forward strand."""
        coding, gene, (before, after) = self.coding, self.gene, self.residues
        minus, sequence = coding.column("minus")[gene], coding.column("sequence")[gene]
        ref = coding.codons[self.site // 3] // PLACE_VALUE[self.site % 3] % 5
        genes = coding.genes[["chrom", "gene", "gene_name", "transcript"]].astype("str")
        named = genes.take(gene).reset_index(drop=True)
        return pd.DataFrame(
            {
                "chrom": named["chrom"],
                "pos": coding.coordinates_of(self.site) - coding.genome.offsets[sequence] + 1,
                "ref": _spelled(np.where(minus, COMPLEMENT[ref], ref), BASES),
                "alt": _spelled(np.where(minus, COMPLEMENT[self.base], self.base), BASES),
                **{name: named[name] for name in ("gene", "gene_name", "transcript")},
                "consequence": _spelled(self.consequence, CONSEQUENCES),
                "aa_pos": self.position + 1,
                "ref_aa": _spelled(before, _LETTERS),
                "alt_aa": _spelled(after, _LETTERS),
            }
        )


def _spelled(codes: np.ndarray, words: str | tuple[str, ...] | list[str]) -> pd.Series:
    return pd.Series(pd.array(list(words), dtype="str").take(codes.astype(np.intp)))
