"""Coding variants: single-base changes, the check of the assembly, and each ALT's consequence."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from picnc_r.core import journal
from picnc_r.core.errors import PicncError, first_few
from picnc_r.io.names import SequenceNames
from picnc_r.io.tsv import StoredTable
from picnc_r.io.vcf import Alleles, Vcf, VcfBlock, first_bytes
from picnc_r.methods.genome.coding import Coding
from picnc_r.methods.genome.sequences import (
    BASE_OF_LETTER,
    BASES,
    COMPLEMENT,
    PLACE_VALUE,
    RESIDUE_OF_CODON,
    UNKNOWN,
    UNKNOWN_RESIDUE,
    changed_codons,
    sequence_numbers,
)
from picnc_r.methods.proteins.amino_acids import STOP
from picnc_r.methods.proteins.embedder import ProteinChanges

# --- Single-base changes at coding sites, and what they do to proteins.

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

    def by_gene(self) -> list[tuple[int, slice]]:
        """Each gene and its rows, for changes in site order."""
        genes, first_row = np.unique(self.gene, return_index=True)
        return list(zip(genes, map(slice, first_row, [*first_row[1:], len(self)]), strict=True))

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


# --- Tell a few odd REF alleles from a VCF of another assembly.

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


# --- Sort every ALT allele of a VCF into a nonsynonymous change, or a reason why it is not one.

_BASE_OF_LETTER = np.minimum(np.frombuffer(BASE_OF_LETTER, np.uint8), UNKNOWN)


@dataclass(frozen=True, eq=False)
class CodingVariants:
    mutations: Mutations  # by site
    alleles: pd.DataFrame  # for each: chrom pos ref alt id maf, and `allele`, its rank in the VCF
    polymorphic: np.ndarray  # by site: whether the VCF has any base change there
    skipped: StoredTable
    reasons: Counter[str]


def read_variants(vcf: Vcf, coding: Coding, *, keep_filtered: bool) -> CodingVariants:
    names = coding.genome.names_in(vcf.name)
    skipped = StoredTable(coding.genome.workspace)
    polymorphic = np.zeros(3 * len(coding.codons), bool)
    seen = np.zeros(4 * len(polymorphic), bool)
    kept: list[pd.DataFrame] = []
    reasons: Counter[str] = Counter()
    check, total = AssemblyCheck(vcf, coding), 0
    for block in vcf.blocks():
        rows = _sort_block(block, coding, names, check, keep_filtered)
        changed = rows["site"].to_numpy() >= 0
        polymorphic[rows["site"].to_numpy()[changed]] = True
        change = (4 * rows["site"] + rows["base"]).where(rows["reason"] == "", -1)
        repeated = (change >= 0) & (seen[change] | change.duplicated())
        seen[change[change >= 0]] = True
        rows = rows.assign(reason=rows["reason"].mask(repeated, "duplicate"))
        rows["allele"] += total
        total += len(block.alleles.record)
        others = rows[rows["reason"] != ""]
        skipped.append(others[["chrom", "pos", "ref", "alt", "gene", "maf", "reason"]])
        reasons.update({str(k): n for k, n in others["reason"].value_counts().items()})
        kept.append(rows[rows["reason"] == ""].drop(columns=["gene", "reason"]))
    if not total:
        raise PicncError(f"{vcf.name} has no variant records.")
    if failed := reasons["failed_filter"]:
        message = f"{failed:,} of {total:,} alleles in {vcf.name} failed FILTER and are left out"
        if failed == total:
            raise PicncError(f"{message}. Add --keep-filtered to use them.")
        journal.warn(f"{message}; --keep-filtered uses them")
    names.conclude()
    check.conclude()
    alleles = pd.concat(kept).sort_values(["site", "base"], ignore_index=True)
    journal.count("alleles read", total)
    journal.count("nonsynonymous changes", len(alleles))
    for reason, number in reasons.items():
        journal.count(f"skipped: {reason}", number)
    mutations = Mutations(coding, alleles.pop("site").to_numpy(), alleles.pop("base").to_numpy())
    return CodingVariants(mutations, alleles, polymorphic, skipped, reasons)


def _sort_block(
    block: VcfBlock, coding: Coding, names: SequenceNames, check: AssemblyCheck, keep_filtered: bool
) -> pd.DataFrame:
    """A row for each allele in each gene, with `reason` '' for a nonsynonymous change."""
    alleles, genome = block.alleles, coding.genome
    sequence = sequence_numbers(names, alleles.chrom)
    offset, ref, alt = _base_changes(alleles)
    coordinate = genome.coordinates(sequence, alleles.pos - 1 + offset)
    actual = genome.bases()[coordinate]
    comparable = (coordinate >= 0) & (ref != UNKNOWN) & (actual != UNKNOWN)
    failed = block.failed[alleles.record] & (not keep_filtered)
    faults = {
        "failed_filter": failed,
        "unknown_sequence": sequence < 0,
        "past_sequence_end": coordinate < 0,
        "ref_mismatch": comparable & (ref != actual),
        "not_a_snv": alt == UNKNOWN,
        "unknown_base": ~comparable,
    }
    fault = np.select(list(faults.values()), range(1, len(faults) + 1), 0)
    disagrees = (sequence >= 0) & (faults["past_sequence_end"] | faults["ref_mismatch"])
    check.add(np.where(failed, -1, sequence), disagrees & ~failed, alleles)

    coded, site = coding.sites_at(np.where(fault == 0, coordinate, -1))
    mutations = Mutations.on_forward_strand(coding, site, alt[coded])
    gene, (before, after) = mutations.gene, mutations.residues
    exclusion, exclusions = pd.factorize(coding.genes["excluded"])
    words = ["noncoding", *faults, "untranslatable_codon", "synonymous", *exclusions]
    excluded = len(faults) + 3 + exclusion[gene]
    conditions = [~coding.usable[gene], before == UNKNOWN_RESIDUE, before == after]
    reason = np.select(conditions, [excluded, len(faults) + 1, len(faults) + 2], excluded)

    elsewhere = np.flatnonzero(np.bincount(coded, minlength=len(fault)) == 0)
    order = np.argsort(np.concatenate([coded, elsewhere]), kind="stable")

    def in_file_order(in_genes: np.ndarray, otherwise: np.ndarray | int) -> np.ndarray:
        rest = np.broadcast_to(otherwise, elsewhere.shape).astype(in_genes.dtype)
        return np.concatenate([in_genes, rest])[order]

    allele, frequency = in_file_order(coded, elsewhere), block.frequencies()
    rows = pa.table(
        {
            **{name: getattr(alleles, name) for name in ("chrom", "pos", "ref", "alt", "id")},
            "maf": np.minimum(frequency, 1 - frequency).round(8),
        }
    ).take(allele)
    return rows.to_pandas().assign(
        allele=allele,
        site=in_file_order(site, -1),
        base=in_file_order(mutations.base, 0),
        gene=coding.genes["gene"].array.take(in_file_order(gene, -1), allow_fill=True),
        reason=pd.array(words, dtype="str").take(in_file_order(reason, fault[elsewhere])),
    )


def _base_changes(alleles: Alleles) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Offset from POS, REF base and ALT base; ALT is unknown unless just one base changes.

    Beside an indel, a SNP is written with spare bases: REF AT, ALT GT,A.
    """
    ref_length, alt_length = alleles.lengths
    ref, alt = (_BASE_OF_LETTER[first_bytes(side)] for side in (alleles.ref, alleles.alt))
    alt[(ref_length != 1) | (alt_length != 1) | (alt == ref)] = UNKNOWN
    offset = np.zeros(len(ref), np.int64)
    changes = alleles.changes_within
    row, at, before, after = changes[np.bincount(changes[:, 0])[changes[:, 0]] == 1].T
    offset[row], ref[row], alt[row] = at, _BASE_OF_LETTER[before], _BASE_OF_LETTER[after]
    return offset, ref, alt
