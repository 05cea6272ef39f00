"""The proteins of related species, ready to be aligned to any protein."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from picnc_r.core import log
from picnc_r.core.errors import PicncError, first_few
from picnc_r.core.memory import slices
from picnc_r.core.options import File
from picnc_r.core.workers import ALL_CORES, Workers
from picnc_r.io.folders import files_in, is_archive, report_left_out
from picnc_r.io.proteomes import may_hold_proteins
from picnc_r.methods.genome.coding import Coding
from picnc_r.methods.genome.conservation import Conservation, WantedCutoffs
from picnc_r.methods.homology.alignment import Alignment, rows_of_hits
from picnc_r.methods.homology.database import (
    NESTED,
    NO_FASTA,
    NUCLEOTIDES,
    Database,
    diamond_version,
    open_database,
)
from picnc_r.methods.homology.matching import SequenceIndex
from picnc_r.methods.homology.search import cached_hits, search
from picnc_r.methods.proteins.amino_acids import GAP, RESIDUE_NUMBER, UNKNOWN, letters

Value = TypeVar("Value")
CLEAR_SUPPORT = 0.8  # the share of close homologs from which their allele counts as ancestral
_PROTEINS_A_TASK = 200
_OWN_SPECIES_SHARE = 0.4  # of the proteins, identical; between sister species it is under 0.3
_OWN_SPECIES_PROTEINS = 50  # identical ones; fewer may all be conserved genes
_ENDINGS = re.compile(r"(\.(fa|faa|fasta|pep|a3m|gz|xz|bz2|zst))+$")


@dataclass(frozen=True)
class Relatives:
    """Homologs from proteomes, databases and ready alignments. `open` makes one."""

    database: Database
    workers: Workers = ALL_CORES
    left_out: tuple[int, ...] = ()  # the files whose hits are not used
    holding_own: tuple[int, ...] = ()  # mixed files, whose copy of the protein itself is not used
    thorough: bool = False  # whether the search is sensitive for long proteins too

    @classmethod
    def open(
        cls, paths: Sequence[File], own: Collection[str] = (), workers: Workers = ALL_CORES
    ) -> "Relatives":
        """Index the files, or find their index in the cache.

        Parameters
        ----------
        paths : protein FASTA or A3M files, and folders or archives of them.
        own : the proteins of the species to be scored. Files of that species are recognised by
            them and left out.
        workers : who searches and reads the alignments.
        """
        log.detail("diamond", diamond_version())
        given = {Path(path): files_in(Path(path)) for path in paths}
        files = dict.fromkeys(file for own_files in given.values() for file in own_files)
        taken = [file for file in files if is_archive(file) or may_hold_proteins(file)]
        database = open_database(taken, workers)
        left_out, holding_own = _own_species(database, frozenset(own))
        relatives = cls(database, workers, left_out, holding_own)
        for path, own_files in given.items():
            relatives._report(path, own_files)
        if not (used := relatives._used()):
            names = first_few(file.name for file in taken)
            raise PicncError(
                f"``relatives`` holds only this genome's own species ({names}). "
                "Give the proteomes of other species."
            )
        log.count("relatives' files", len(used))
        log.count("relatives' proteins", sum(database.parts[n].sequences for n in used))
        own_parts = (database.parts[n] for n in (*relatives.left_out, *relatives.holding_own))
        if copies := [database.path(part).name for part in own_parts]:
            log.note(f"Leaving out this genome's own species, found in {first_few(copies)}")
        return relatives

    @cached_property
    def names(self) -> list[str]:
        """By the numbers in `Alignment.file`. NCBI's protein.faa goes by its folder's name."""
        paths = map(self.database.path, self.database.parts)
        stems = ((path, _ENDINGS.sub("", path.name)) for path in paths)
        return [path.parent.name if stem == "protein" else stem for path, stem in stems]

    @cached_property
    def proteomes(self) -> int:
        """How many files are searched."""
        return sum(not self.database.parts[number].query for number in self._used())

    def search(self, proteins: Sequence[str]) -> None:
        """Find the proteins' homologs ahead of their use: one search is cheaper than several."""
        if new := [protein for protein in proteins if protein not in self._searched]:
            search(self.database, new, self.thorough, self.workers)
            self._searched.update(new)

    @cached_property
    def _searched(self) -> set[str]:
        return set()

    def alignment(self, protein: str) -> Alignment:
        """Of a protein that has been searched."""
        if (hits := cached_hits(self.database, protein, self.thorough)) is None:
            raise PicncError(
                f"Hits are missing from {self.database.folder}. The cache must be kept during a "
                "run, and be shared by a cluster's workers. Run again."
            )
        rows, file = rows_of_hits(protein, hits)
        for match in self._ready.matches(protein):
            theirs = self.database.ready_rows(self.database.parts[match.number])
            placed = np.full((len(theirs), len(protein)), UNKNOWN, np.uint8)
            placed[:, match.ours] = theirs[:, match.theirs]
            rows, file = np.vstack([rows, placed]), np.append(file, [match.number] * len(placed))
        kept = ~np.isin(file, self.left_out) & ((rows < GAP).sum(axis=1) >= 10)
        if self.holding_own:
            is_itself = (rows == RESIDUE_NUMBER[letters(protein)]).all(axis=1)
            kept &= ~(is_itself & np.isin(file, self.holding_own))
        return Alignment.of(protein, rows[kept], file[kept].astype(np.int64))

    def unused_alignments(self, proteins: Collection[str]) -> list[str]:
        """The names of the ready alignments that are of none of these proteins."""
        unused = {number for number in self._used() if self.database.parts[number].query}
        for protein in proteins if unused else ():
            unused -= {match.number for match in self._ready.matches(protein)}
        return sorted(self.names[number] for number in unused)

    def conservation(self, coding: Coding, wanted: WantedCutoffs) -> Conservation:
        """N and RS at each site of the genes in use, shared by a codon's bases; NaN elsewhere."""
        genes = np.flatnonzero(coding.usable)
        found = self._of_each(_tree_scores, [(protein,) for protein in coding.proteins(genes)])
        scores = np.full((len(coding.codons), 3, 2), np.nan, np.float32)
        for first, values in zip(coding.column("first_codon")[genes], found, strict=True):
            scores[first : first + len(values)] = values[:, None]
        return wanted.applied_to(scores.reshape(-1, 2), "relatives")

    def ending_support(self, proteins: Sequence[str], firsts: Sequence[int]) -> np.ndarray:
        """For each protein, as `Alignment.ending_support` gives it."""
        tasks = list(zip(proteins, firsts, strict=True))
        return np.array(self._of_each(Alignment.ending_support, tasks) if tasks else [])

    def _of_each(self, function: Callable[..., Value], tasks: Sequence[tuple]) -> list[Value]:
        """`function` of each protein's alignment and the rest of its task."""
        self.search([task[0] for task in tasks])
        blocks = [tasks[block] for block in slices(len(tasks), _PROTEINS_A_TASK)]
        task = partial(self._of_block, function)
        done = self.workers.run_tasks(task, blocks, "Reading alignments")
        return [value for block in done for value in block]

    def _of_block(self, function: Callable[..., Value], tasks: Sequence[tuple]) -> list[Value]:
        return [function(self.alignment(protein), *rest) for protein, *rest in tasks]

    @cached_property
    def _ready(self) -> SequenceIndex:
        return SequenceIndex(["" if part.left_out else part.query for part in self.database.parts])

    def _used(self) -> list[int]:
        parts = enumerate(self.database.parts)
        return [n for n, part in parts if not part.left_out and n not in self.left_out]

    def _report(self, given: Path, files: Sequence[Path]) -> None:
        """Say what became of each file under one of the paths."""
        database, own = self.database, set(files)
        by_reason, used = defaultdict(list), []
        for file in sorted(own.difference(database.files)):
            by_reason[NO_FASTA].append(file)
        for number, part in enumerate(database.parts):
            if database.files[part.file] in own:
                if reason := "your own species" if number in self.left_out else part.left_out:
                    by_reason[reason].append(database.path(part))
                else:
                    used.append(part)
        if not used and by_reason.keys() <= {NO_FASTA, NUCLEOTIDES, NESTED}:
            held = "; ".join(
                f"{first_few(p.name for p in paths)}: {why}" for why, paths in by_reason.items()
            )
            raise PicncError(
                f"{given} holds no protein FASTA ({held or 'it is empty'}). Give ``relatives`` "
                "unpacked proteomes, which are often named pep.all.fa or protein.faa."
            )
        for kind, is_ready in (("proteomes", False), ("alignments", True)):
            if sizes := [part.sequences for part in used if bool(part.query) == is_ready]:
                log.read(given, kind, f"{len(sizes):,}, with {sum(sizes):,} proteins")
        report_left_out(given, by_reason)
        # Nucleotides beside proteins are usual in a download. Alone, they are a species lost.
        giving = {database.files[part.file] for part in database.parts if part.digest}
        folders = {file.parent for file in giving} - {given}
        without = own.intersection(database.files) - giving
        if lost := sorted(file.name for file in without if file.parent not in folders):
            log.warn(
                f"There are no proteins in {first_few(lost)}, but only nucleotides or other "
                "files. Give ``relatives`` the protein FASTA of those species."
            )


def _own_species(database: Database, own: Collection[str]) -> tuple[tuple[int, ...], ...]:
    """The proteomes of the user's species, and the mixed databases that hold it.

    In any other file, an identical protein is real evidence of conservation.
    """
    whole, within = [], []
    for number, identical, distinct in database.identical(own):
        if distinct >= _OWN_SPECIES_PROTEINS:
            if identical > _OWN_SPECIES_SHARE * database.parts[number].sequences:
                whole.append(number)
            elif distinct > _OWN_SPECIES_SHARE * len(own):
                within.append(number)
    return tuple(whole), tuple(within)


def _tree_scores(alignment: Alignment) -> np.ndarray:
    return alignment.tree_scores().astype(np.float32)
