"""SIFT scores, from any source, placed on the coding sites."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from picnc_r.errors import PicncError, first_few
from picnc_r.io.gene_models import plain_ids
from picnc_r.io.sift import database_files, sift_of_table, sift_of_vcf
from picnc_r.io.table import Table
from picnc_r.io.tables import table_blocks
from picnc_r.io.vcf import Vcf, is_vcf
from picnc_r.proteins.residues import AMINO_ACIDS
from picnc_r.running import journal
from picnc_r.running.options import Source
from picnc_r.variants.coding import Coding
from picnc_r.variants.genetic_code import BASES, RESIDUE_OF_CODON
from picnc_r.variants.genome import sequence_numbers
from picnc_r.variants.mutations import Mutations
from picnc_r.variants.names import SequenceNames

_STEPS = 10_000  # scores are kept to four decimals
_OWN_TRANSCRIPT = 1 << 14
_MOST_MISFITS = 0.2


class Sift:
    """Two bytes for each site and base: 0 if unknown, and otherwise higher for the score to keep.

    That is the chosen transcript's or, failing that, the lowest for the same residue change.
    """

    def __init__(self, coding: Coding) -> None:
        self._coding = coding
        self._codes = np.zeros(3 * len(coding.codons) * 4, np.uint16)
        unshared = coding.genes["transcript_name"].drop_duplicates(keep=False)
        spellings = pd.concat([coding.genes["transcript"], unshared]).dropna()
        self._gene_of = pd.Series(spellings.index, spellings).groupby(level=0).first()
        self.placed = self.fits = self.misfits = 0  # scores; and rows, by their reference residue

    def of(self, mutations: Mutations) -> np.ndarray:
        """NaN where unknown."""
        codes = self._codes[4 * mutations.site + mutations.base] % _OWN_TRANSCRIPT
        return np.where(codes > 0, (_STEPS + 1 - codes.astype(float)) / _STEPS, np.nan)

    def _genes(self, transcripts: object) -> np.ndarray:
        row, distinct = pd.factorize(transcripts)
        found = self._gene_of.index.get_indexer(plain_ids(pd.Series(distinct)))
        return np.where(found >= 0, self._gene_of.to_numpy()[found], -1)[row]

    def _keep(self, mutations: Mutations, scores: np.ndarray, own: np.ndarray | bool) -> None:
        if ((scores < 0) | (scores > 1)).any():
            worst = scores[np.abs(scores - 0.5).argmax()]
            raise PicncError(f"--sift holds the score {worst:g}; SIFT scores lie between 0 and 1.")
        codes = _STEPS + 1 - np.round(scores * _STEPS) + own * _OWN_TRANSCRIPT
        np.maximum.at(self._codes, 4 * mutations.site + mutations.base, codes.astype(np.uint16))
        self.placed += len(codes)

    def add_by_position(self, rows: pd.DataFrame, names: SequenceNames) -> None:
        coding, alt = self._coding, pd.Index(list(BASES)).get_indexer(rows["alt"].str.upper())
        sequence = np.where(alt < 0, -1, sequence_numbers(names, rows["chrom"]))
        row, site = coding.sites_at(coding.genome.coordinates(sequence, rows["pos"].to_numpy() - 1))
        mutations = Mutations.on_forward_strand(coding, site, alt[row].astype(np.uint8))
        stated = rows["change"].to_numpy().astype("U3").view(np.uint32).reshape(-1, 3)[row]
        before, after = mutations.residues
        fits = (stated[:, 0] == before) & (stated[:, 2] == after)
        own = self._genes(rows["transcript"])[row] == mutations.gene
        self.fits += fits.sum()
        self.misfits += (own & (stated[:, 0] != before)).sum()
        self._keep(mutations[fits], rows["score"].to_numpy()[row][fits], own[fits])

    def add_by_residue(self, table: Table) -> None:
        coding, gene = self._coding, self._genes(table.text("transcript"))
        position = table.whole_numbers("aa_pos") - 1
        inside = (position >= 0) & (position < coding.column("protein_length")[gene])
        codon = np.where(inside, coding.column("first_codon")[gene] + position, 0)
        stated = table.text("ref_aa").astype("U1").view(np.uint32)
        fits = inside & (stated == RESIDUE_OF_CODON[coding.codons[codon]])
        self.misfits += ((gene >= 0) & ~fits).sum()
        rows = np.flatnonzero((gene >= 0) & fits)
        self.fits += len(rows)
        sites = (3 * codon[rows, None] + np.arange(3)).ravel()
        which, mutations = Mutations.all_nonsynonymous(coding, sites)
        by_letter = np.full((len(table), len(AMINO_ACIDS) + 1), np.nan)  # the last is for stops
        by_letter[:, :-1] = table.matrix(list(AMINO_ACIDS))
        column = pd.Index(map(ord, AMINO_ACIDS)).get_indexer(mutations.residues[1])
        scores = by_letter[rows[which // 3], column]
        self._keep(mutations[~np.isnan(scores)], scores[~np.isnan(scores)], True)


def load_sift(source: Source | Vcf, coding: Coding) -> Sift:
    sift = Sift(coding)
    label = source.name if isinstance(source, Vcf) else "--sift"
    names = coding.genome.names_in(label)
    for block in _blocks(source):
        if isinstance(block, Table):
            sift.add_by_residue(block)
        else:
            sift.add_by_position(block, names)
    names.conclude()
    journal.count("SIFT scores placed", sift.placed)
    journal.count("SIFT rows with another reference residue", sift.misfits)
    unasked = isinstance(source, Vcf)  # found in the VCF: its having none is no mistake
    if sift.misfits > _MOST_MISFITS * sift.fits or not (sift.placed or unasked):
        raise PicncError(
            f"{label} gives {sift.placed:,} scores for the chosen transcripts (such as "
            f"{first_few(coding.column('transcript')[:2])}). {sift.fits:,} rows fit them and "
            f"{sift.misfits:,} name another residue. The scores must be for this assembly and "
            "these gene models, with residues as single letters."
        )
    return sift


def _blocks(source: Source | Vcf) -> Iterator[Table | pd.DataFrame]:
    """A per-residue table as it is, and anything else as rows by position."""
    path = None if isinstance(source, pd.DataFrame | Vcf) else Path(source)
    if path and is_vcf(path):
        source = Vcf(path)
    if isinstance(source, Vcf):
        yield from sift_of_vcf(source)
        return
    for file in database_files(path) if path and path.is_dir() else [source]:
        for table in table_blocks(file):
            yield table if table.find("aa_pos") else sift_of_table(table)
