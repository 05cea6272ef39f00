"""The coding sequences of all chosen transcripts, end to end.

A *site* is an index into them, on the transcript's strand. Each transcript is padded with unknown
bases to whole codons, so site // 3 is a codon and site % 3 a place in it.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from picnc_r.errors import PicncError, first_few
from picnc_r.proteins.residues import STOP
from picnc_r.running import journal
from picnc_r.running.tasks import slices
from picnc_r.variants import intervals
from picnc_r.variants.genetic_code import (
    COMPLEMENT,
    RESIDUE_OF_CODON,
    START_CODON,
    UNKNOWN,
    UNKNOWN_CODON,
    codon_numbers,
)
from picnc_r.variants.genome import Genome
from picnc_r.variants.transcripts import GeneModels

_MOST_BROKEN = 0.25  # of the genes: more means that the files do not belong together
_PIECES_A_BLOCK = 2000


@dataclass(frozen=True, eq=False)
class Coding:
    genome: Genome
    models: GeneModels
    genes: pd.DataFrame  # the models' genes, with `problem` and the layout of their codons
    pieces: pd.DataFrame  # CDS rows in site order: gene, start, end, minus, site
    codons: np.ndarray

    @cached_property
    def usable(self) -> np.ndarray:
        """By gene."""
        return (self.genes["excluded"] == "").to_numpy()

    def column(self, name: str) -> np.ndarray:
        return self.genes[name].to_numpy()

    def genes_of(self, sites: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.column("end_codon"), sites // 3, side="right")

    def sites_at(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pair of a coordinate's index and a site there: genes can overlap."""
        start, end, minus, site = self._piece_columns
        which, piece = intervals.containing(start, end, coordinates)
        at = coordinates[which]
        return which, site[piece] + np.where(minus[piece], end[piece] - 1 - at, at - start[piece])

    def coordinates_of(self, sites: np.ndarray) -> np.ndarray:
        start, end, minus, site = self._piece_columns
        piece = np.searchsorted(site, sites, side="right") - 1
        along = sites - site[piece]
        return np.where(minus[piece], end[piece] - 1 - along, start[piece] + along)

    def sites_on(self, sequence: int) -> np.ndarray:
        """Every real site of one sequence's genes."""
        start, end, _, site = self._piece_columns
        mine = slice(*np.searchsorted(self._piece_sequences, [sequence, sequence + 1]))
        return intervals.expand(site[mine], site[mine] + end[mine] - start[mine])[0]

    @cached_property
    def _piece_columns(self) -> list[np.ndarray]:
        return [self.pieces[name].to_numpy() for name in ("start", "end", "minus", "site")]

    @cached_property
    def _piece_sequences(self) -> np.ndarray:
        return self.column("sequence")[self.pieces["gene"]]

    def proteins(self, genes: np.ndarray) -> list[str]:
        """Whole codons only, without the final stop."""
        first, length = self.column("first_codon")[genes], self.column("protein_length")[genes]
        spans = (self.codons[at : at + n] for at, n in zip(first, length, strict=True))
        return [RESIDUE_OF_CODON[span].tobytes().decode() for span in spans]

    def read_through(self, gene: int) -> str:
        """The residues after the stop codon, up to the next stop or unknown base."""
        pieces = self.pieces.iloc[slice(*self.pieces["gene"].searchsorted([gene, gene + 1]))]
        for codons in (100 * 8**power for power in range(8)):
            after = _downstream(self.models, gene, pieces, 3 * codons, self.genome)
            residues = RESIDUE_OF_CODON[codon_numbers(after[1])].tobytes().decode()
            if "*" in residues or "X" in residues:
                break
        return residues.replace("X", "*").partition("*")[0]


def translate(models: GeneModels, genome: Genome, source: Path) -> Coding:
    pieces = models.parts[models.parts["part"] == "cds"]
    coding = _assemble(models, pieces, genome)
    if len(stops := _stops_just_outside(coding)):
        coding = _assemble(models, pd.concat([pieces, stops]), genome)
    _report(coding.genes, source, genome)
    return coding


def _assemble(models: GeneModels, pieces: pd.DataFrame, genome: Genome) -> Coding:
    genes = models.genes.copy()
    gene = pieces["gene"].to_numpy()
    minus = genes["minus"].to_numpy()[gene]
    order = np.lexsort([np.where(minus, -pieces["start"], pieces["start"]), gene])
    pieces, gene = pieces.assign(minus=minus).iloc[order].reset_index(drop=True), gene[order]
    length = (pieces["end"] - pieces["start"]).to_numpy()
    first_piece = np.searchsorted(gene, np.arange(len(genes)))
    phase = pieces["phase"].to_numpy()[first_piece]
    padding = np.select([phase == "1", phase == "2"], [2, 1], 0)
    genes["cds_length"] = np.add.reduceat(length, first_piece)
    padded = padding + genes["cds_length"].to_numpy()
    end_codon = np.cumsum(-(-padded // 3))
    origin = np.append(0, end_codon[:-1])
    before = np.cumsum(length) - length
    pieces["site"] = (3 * origin + padding - before[first_piece])[gene] + before
    codons = codon_numbers(_spliced(pieces, 3 * end_codon[-1], genome))

    first, whole = origin + (padding > 0), np.maximum(padded // 3 - (padding > 0), 0)
    stops = np.flatnonzero(RESIDUE_OF_CODON[codons] == STOP)
    has_stop = np.isin(first + whole - 1, stops) & (whole > 0)
    inner_stops = np.searchsorted(stops, first + whole) - np.searchsorted(stops, first) - has_stop
    has_start = (padding == 0) & (codons[origin] == START_CODON)
    # One stop in an otherwise whole frame is a selenocysteine, or a null allele in the reference.
    broken = (inner_stops > (has_start & has_stop)) | (whole - has_stop < 1)
    codons[stops[~np.isin(stops, first + whole - 1)]] = UNKNOWN_CODON
    genes["problem"] = np.select(
        [
            genes["excluded"] == "broken_gene_model",
            inner_stops > 0,
            broken | (padded % 3 > 0) | (padding > 0),
            ~has_start,
            ~has_stop,
        ],
        ["incoherent_cds_rows", "inner_stop", "partial_codon", "no_start_codon", "no_stop_codon"],
        "",
    )
    genes["excluded"] = genes["excluded"].mask(
        broken & (genes["excluded"] == ""), "broken_gene_model"
    )
    genes = genes.assign(
        first_codon=first,
        end_codon=end_codon,
        protein_length=whole - has_stop,
        has_start=has_start,
        open_ended=~has_stop & (padded % 3 == 0),
    )
    return Coding(genome, models, genes, pieces, codons)


def _spliced(pieces: pd.DataFrame, total: int, genome: Genome) -> np.ndarray:
    bases = np.full(total, UNKNOWN, np.uint8)
    columns = [pieces[name].tolist() for name in ("start", "end", "minus", "site")]
    for block in slices(len(pieces), _PIECES_A_BLOCK):
        mapped = genome.bases()
        for start, end, minus, site in zip(*(column[block] for column in columns), strict=True):
            piece = mapped[start:end]
            bases[site : site + end - start] = COMPLEMENT.take(piece[::-1]) if minus else piece
    return bases


def _downstream(
    models: GeneModels, gene: int, pieces: pd.DataFrame, count: int, genome: Genome
) -> tuple[np.ndarray, np.ndarray]:
    """Coordinates and bases after a gene's last piece: along its exons, then on in the genome."""
    parts = models.parts.iloc[slice(*models.parts["gene"].searchsorted([gene, gene + 1]))]
    both = (np.concatenate([parts[edge], pieces[edge]]) for edge in ("start", "end"))
    exons = intervals.merged(*both)
    inside = intervals.expand(exons[0::2], exons[1::2])[0]
    minus = pieces["minus"].iat[0]
    if minus:
        spliced = inside[inside < pieces["start"].iat[-1]][::-1]
        onward = inside[0] - 1 - np.arange(count)
    else:
        spliced, onward = inside[inside >= pieces["end"].iat[-1]], inside[-1] + 1 + np.arange(count)
    coordinates = np.concatenate([spliced, onward])[:count]
    bases = genome.bases().take(coordinates, mode="clip")
    return coordinates, COMPLEMENT[bases] if minus else bases


def _stops_just_outside(coding: Coding) -> pd.DataFrame:
    """Some GFF3 files end the CDS before the stop codon, and have no row for it."""
    bounds = coding.pieces["gene"].searchsorted(np.arange(len(coding.genes) + 1))
    rows = []
    for gene in np.flatnonzero(coding.column("open_ended") & coding.usable).tolist():
        pieces = coding.pieces.iloc[bounds[gene] : bounds[gene + 1]]
        coordinates, bases = _downstream(coding.models, gene, pieces, 3, coding.genome)
        if RESIDUE_OF_CODON[codon_numbers(bases)[0]] == STOP:
            rows += [(gene, "cds", at, at + 1, "0") for at in coordinates]
    return pd.DataFrame(rows, columns=coding.models.parts.columns)


def _report(genes: pd.DataFrame, source: Path, genome: Genome) -> None:
    excluded = genes["excluded"]
    broken, used = genes[excluded == "broken_gene_model"], genes[excluded == ""]
    untranslated = len(broken) + (used["problem"] == "inner_stop").sum()
    if untranslated > max(2, _MOST_BROKEN * (len(broken) + len(used))):
        raise PicncError(
            f"{untranslated:,} of {len(broken) + len(used):,} genes in {source} do not translate "
            f"on {genome.source}: the two files are of different assemblies."
        )
    if used.empty:
        reasons = ", ".join(f"{why}: {n:,}" for why, n in excluded.value_counts().items())
        raise PicncError(f"No gene of {source} is left to annotate ({reasons}).")
    journal.count("genes used", len(used))
    journal.count("genes used in spite of a problem", (used["problem"] != "").sum())
    for reason, number in excluded[excluded != ""].value_counts().items():
        journal.count(f"genes left out: {reason}", number)
    if len(broken):
        journal.warn(
            f"{len(broken):,} broken gene models are left out "
            f"({first_few(broken['transcript'], 3)}); genes.tsv gives each one's problem"
        )
