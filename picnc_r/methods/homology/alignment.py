"""A protein's homologs as an alignment anchored on it.

A row's distance is the share of its aligned residues that differ from the protein's.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
from numba import njit

from picnc_r.methods.proteins.amino_acids import GAP, RESIDUE_NUMBER, UNKNOWN, letters

compiled = njit(cache=True, nogil=True, error_model="numpy")

# A packed row has a byte for each residue of the protein: the homolog's residue there, GAP, or
# UNKNOWN outside the hit, plus INSERTED if the homolog has further residues just before.
INSERTED = 32
MOST_ROWS = 1000
CLOSEST = 3  # rows that give the rate of a gene or a region
_ALWAYS_KEPT = 150  # best hits, however alike, which hold the close relatives' alleles
_NEAR_COPY = 0.9  # identity above which a later hit adds nothing
_SAME_CLUSTER = 0.8  # identity above which rows share one weight
_SAME_GENE = 0.98  # identity above which a row may be an isoform or an allele
_CLOSE = 0.1  # the distance over which a row's weight in the close relatives' profile falls by e
_LOCAL_DECAY = 0.85  # a residue's weight in the local identity, over that of the one before


class TreeChanges(NamedTuple):
    """By site."""

    arrivals: np.ndarray  # sites by twenty: the changes to each residue
    length: np.ndarray  # of the branches on which a change could be seen
    departures: np.ndarray  # the changes from the protein's own residue
    own_length: np.ndarray  # of the branches that start with that residue


@dataclass(frozen=True, eq=False)
class Alignment:
    """Rows by residues. The first row is the protein, and the others are its homologs."""

    residues: np.ndarray  # as numbers; UNKNOWN outside a hit
    inserted: np.ndarray  # whether the row has further residues just before
    distance: np.ndarray  # by row
    weight: np.ndarray  # by row: 1 / the size of its cluster
    file: np.ndarray  # by row: which of the relatives' files it is from
    parent: np.ndarray  # by row: the most similar of the rows that are nearer to the protein
    branch: np.ndarray  # by row: its distance from its parent

    @classmethod
    def of(cls, protein: str, packed: np.ndarray, file: np.ndarray) -> "Alignment":
        """From the homologs' packed rows, best first. Near copies within a file count once."""
        packed = np.vstack([RESIDUE_NUMBER[letters(protein)], packed])
        rows, file = packed % INSERTED, np.append(-1, file)
        identity = _identities(rows)
        kept = ~np.tril((identity > _SAME_GENE) & (file[:, None] == file), -1).any(axis=1)
        identity = identity[kept].compress(kept, axis=1)
        distance, weight = 1 - identity[0], 1 / (identity > _SAME_CLUSTER).sum(axis=1)
        parent = _parents(identity, np.argsort(distance, kind="stable"))
        branch = 1 - identity[np.arange(len(parent)), parent]
        inserted = packed[kept] >= INSERTED
        return cls(rows[kept], inserted, distance, weight, file[kept], parent, branch)

    def columns(self, position: np.ndarray | slice, own: np.ndarray) -> np.ndarray:
        """Those columns, were the protein's residues `own`.

        What sets a very close row apart is hidden: it may be the variant to be judged.
        """
        columns = np.array(self.residues[:, position], order="C")
        columns[0] = own
        same_gene = 1 - self.distance > _SAME_GENE
        columns[same_gene] = np.where(columns[same_gene] == own, own, UNKNOWN)
        return columns

    @cached_property
    def rows(self) -> np.ndarray:
        """All the `columns`."""
        return self.columns(slice(None), self.residues[0])

    @property
    def closeness(self) -> np.ndarray:
        """By row: its weight in a profile of close relatives."""
        return self.weight * np.exp(-self.distance / _CLOSE)

    @cached_property
    def local_identity(self) -> np.ndarray:
        """Each row's identity around each site, which is low where it is misaligned."""
        return _local_identity(self.rows)

    def changes_on_tree(self, columns: np.ndarray, weight: np.ndarray) -> "TreeChanges":
        """In some `columns`, along the branches from each row's parent, which count by `weight`.

        A clade that shares a residue thus counts as one change, however many rows it has.
        """
        order = np.argsort(self.distance, kind="stable")
        return TreeChanges(*_walk(columns, order, self.parent, self.branch, weight))

    def closest_residues(self, columns: np.ndarray, count: int) -> np.ndarray:
        """Ranks by sites: the residues of the closest homologs that have one there, or UNKNOWN."""
        return _first_residues(columns, 1 + np.argsort(self.distance[1:], kind="stable"), count)

    def support(self, position: np.ndarray, new: np.ndarray) -> np.ndarray:
        """The new residue's share among the close homologs that have it or the protein's own."""
        counts = weighted_counts(self.residues[1:], self.closeness[1:])
        counts[:, GAP:] = 0
        theirs, ours = counts[position, new], counts[position, self.residues[0, position]]
        return theirs / np.where(theirs + ours > 0, theirs + ours, np.nan)

    def ending_support(self, first: int) -> float:
        """The share of the close homologs that align over most of the protein from `first` on."""
        covers = (self.residues[1:, first:] < GAP).mean(axis=1) > 0.5
        return np.average(covers, weights=self.closeness[1:]) if len(covers) else np.nan

    def tree_scores(self) -> np.ndarray:
        """By residue, after GERP: the divergence aligned (N), and the part of it unchanged (RS)."""
        counts = weighted_counts(self.rows, self.weight * self.distance)
        own = counts[np.arange(len(counts)), self.rows[0]] * (self.rows[0] < GAP)
        return np.column_stack([counts[:, :GAP].sum(axis=1), own])


def rows_of_hits(protein: str, hits: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Packed rows and their files, from lines of a file's number, a start and a BTOP traceback."""
    sequence, text = RESIDUE_NUMBER[letters(protein)], np.frombuffer(hits, np.uint8)
    return _traced(sequence, text, hits.count(b"\n"), RESIDUE_NUMBER)


def rows_of_a3m(lines: Iterator[bytes]) -> np.ndarray:
    """The first row and the `diverse` ones of the others, packed. No more are held at a time."""
    kept: list[np.ndarray] = []
    while block := list(islice(lines, 5 * MOST_ROWS)):
        rows = np.array([*kept, *map(_packed, block)])
        identity = ((rows % INSERTED == rows[0]) & (rows[0] < GAP)).sum(axis=1)
        order = 1 + np.lexsort([[row.tobytes() for row in rows[1:]], -identity[1:]])
        kept = [rows[0], *rows[order[diverse(rows[order])]]]
    return np.array(kept)


def _packed(line: bytes) -> np.ndarray:
    text = np.frombuffer(line, np.uint8)
    is_small = text >= ord("a")
    row = RESIDUE_NUMBER[text[~is_small]]
    covered = np.flatnonzero(row != GAP)
    first, end = (covered[0], covered[-1] + 1) if len(covered) else (0, 0)
    row[first + 1 : end] += INSERTED * np.roll(is_small, 1)[~is_small][first + 1 : end].view(
        np.uint8
    )
    row[:first] = row[end:] = UNKNOWN
    return row


def diverse(packed: np.ndarray) -> np.ndarray:
    """Which rows to keep, of hits that come best first: the best, then no near copies."""
    return np.flatnonzero(_is_diverse(packed % INSERTED))


@compiled
def _is_diverse(rows: np.ndarray) -> np.ndarray:
    is_kept, kept = np.zeros(len(rows), np.bool_), np.empty(MOST_ROWS, np.int64)
    count = 0
    for row in range(len(rows)):
        is_kept[row] = True
        for earlier in range(count if count >= _ALWAYS_KEPT else 0):
            if _identity(rows[row], rows[kept[earlier]]) > _NEAR_COPY:
                is_kept[row] = False
                break
        if is_kept[row]:
            kept[count] = row
            count += 1
            if count == MOST_ROWS:
                break
    return is_kept


@compiled
def _traced(
    sequence: np.ndarray, text: np.ndarray, count: int, number: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A traceback has runs of matches, and pairs: ours, then theirs."""
    rows = np.full((count, len(sequence)), UNKNOWN, np.uint8)
    file, at = np.empty(count, np.int64), 0
    for row in range(count):
        file[row], at = _whole_number(text, at)
        start, at = _whole_number(text, at + 1)
        site, at, flag = start - 1, at + 1, 0
        while text[at] != ord("\n"):
            matches, at = _whole_number(text, at)
            for _ in range(matches):
                rows[row, site] = sequence[site] + flag
                site, flag = site + 1, 0
            if not matches:
                if text[at] == ord("-"):
                    flag = INSERTED
                else:
                    rows[row, site] = number[text[at + 1]] + flag
                    site, flag = site + 1, 0
                at += 2
        at += 1
    return rows, file


@compiled
def _whole_number(text: np.ndarray, at: int) -> tuple[int, int]:
    value = 0
    while ord("0") <= text[at] <= ord("9"):
        value, at = 10 * value + text[at] - ord("0"), at + 1
    return value, at


@compiled
def _identity(first: np.ndarray, second: np.ndarray) -> float:
    """Over the sites where both rows have a residue, and 0 if those are few."""
    shared, same = np.int32(0), np.int32(0)
    for site in range(len(first)):
        both = (first[site] < GAP) & (second[site] < GAP)
        shared = np.int32(shared + both)
        same = np.int32(same + (both & (first[site] == second[site])))
    return same / shared if shared >= 10 else 0.0


@compiled
def _identities(rows: np.ndarray) -> np.ndarray:
    identity = np.ones((len(rows), len(rows)))
    for i in range(len(rows)):
        for j in range(i):
            identity[i, j] = identity[j, i] = _identity(rows[i], rows[j])
    return identity


@compiled
def _parents(identity: np.ndarray, order: np.ndarray) -> np.ndarray:
    parent = np.zeros(len(order), np.int64)
    for place, row in enumerate(order):
        for earlier in order[:place]:
            if identity[row, earlier] > identity[row, parent[row]]:
                parent[row] = earlier
    return parent


@compiled
def _walk(
    columns: np.ndarray,
    order: np.ndarray,
    parent: np.ndarray,
    branch: np.ndarray,
    weight: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Where a row has no residue, it hands on its parent's."""
    state, sites = columns.copy(), columns.shape[1]
    arrivals, length = np.zeros((sites, GAP)), np.zeros(sites)
    departures, own_length = np.zeros(sites), np.zeros(sites)
    for row in order[1:]:
        for site in range(sites):
            before, after = state[parent[row], site], state[row, site]
            if after >= GAP:
                state[row, site] = before
            elif before < GAP:
                is_own = before == state[0, site]
                length[site] += weight[row] * branch[row]
                own_length[site] += weight[row] * branch[row] * is_own
                arrivals[site, after] += weight[row] * (after != before)
                departures[site] += weight[row] * (is_own & (after != before))
    return arrivals, length, departures, own_length


@compiled
def _first_residues(columns: np.ndarray, order: np.ndarray, count: int) -> np.ndarray:
    found = np.full((count, columns.shape[1]), UNKNOWN, np.uint8)
    for site in range(columns.shape[1]):
        rank = 0
        for row in order:
            if columns[row, site] < GAP:
                found[rank, site] = columns[row, site]
                rank += 1
                if rank == count:
                    break
    return found


@compiled
def weighted_counts(rows: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Sites by residue numbers: the summed weight of the rows that have it there."""
    counts = np.zeros((rows.shape[1], UNKNOWN + 1))
    for row in range(len(rows)):
        for site in range(rows.shape[1]):
            counts[site, rows[row, site]] += weight[row]
    return counts


@compiled
def _local_identity(rows: np.ndarray) -> np.ndarray:
    length = rows.shape[1]
    identity, before = np.zeros(rows.shape, np.float32), np.zeros((length, 2))
    for row in range(len(rows)):
        same = covered = 0.0
        for site in range(length):
            same = _LOCAL_DECAY * same + (rows[row, site] == rows[0, site])
            covered = _LOCAL_DECAY * covered + (rows[row, site] != UNKNOWN)
            before[site, 0], before[site, 1] = same, covered
        same = covered = 0.0
        for site in range(length - 1, -1, -1):
            if before[site, 1] + covered > 0:
                identity[row, site] = (before[site, 0] + same) / (before[site, 1] + covered)
            same = _LOCAL_DECAY * (same + (rows[row, site] == rows[0, site]))
            covered = _LOCAL_DECAY * (covered + (rows[row, site] != UNKNOWN))
    return identity
