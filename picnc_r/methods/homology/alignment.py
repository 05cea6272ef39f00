"""A protein's hits as an alignment anchored on it, and what each column says of a change.

A row's distance is the share of its aligned residues that differ from the protein's.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numba import njit

from picnc_r.methods.proteins.amino_acids import (
    BACKGROUND,
    GAP,
    REPLACED_BY,
    RESIDUE_NUMBER,
    UNKNOWN,
    chemistry,
    letters,
)

compiled = njit(cache=True, nogil=True, error_model="numpy")

_SAME_CLUSTER = 0.8  # identity above which rows share one weight
_SAME_GENE = 0.98  # identity above which a row may be an isoform or an allele
_CLOSE = 0.1  # the distance over which a row's weight in the close relatives' profile falls by e
_LOCAL_DECAY = 0.85  # a residue's weight in the local identity, over that of the one before
_PSEUDOCOUNTS = 5
_BEYOND = 0.1  # added to the farthest row's distance, for a residue that no row carries
_CLOSEST = 3  # rows that give the rate of a gene or a region


@dataclass(frozen=True, eq=False)
class Alignment:
    residues: np.ndarray  # the protein, then its homologs, by residue; UNKNOWN outside a hit
    distance: np.ndarray  # by row
    weight: np.ndarray  # by row: 1 / the size of its cluster
    is_same_gene: np.ndarray  # by row
    file: np.ndarray  # by row: which of the relatives' files it is from

    @classmethod
    def of(cls, protein: str, hits: bytes) -> "Alignment":
        sequence = RESIDUE_NUMBER[letters(protein)]
        text = np.frombuffer(hits, np.uint8)
        rows, file = _rows(sequence, text, hits.count(b"\n"), RESIDUE_NUMBER)
        identity = _identities(rows)
        repeats = np.tril((identity > _SAME_GENE) & (file[:, None] == file), -1).any(axis=1)
        rows, identity = rows[~repeats], identity[np.ix_(~repeats, ~repeats)]
        weight = 1 / (identity > _SAME_CLUSTER).sum(axis=1)
        return cls(rows, 1 - identity[0], weight, identity[0] > _SAME_GENE, file[~repeats])

    @cached_property
    def rows(self) -> np.ndarray:
        """What sets a very close row apart may be the variant to be judged, in another strain."""
        hidden = self.is_same_gene[:, None] & (self.residues != self.residues[0])
        return np.where(hidden, np.uint8(UNKNOWN), self.residues)

    @property
    def closeness(self) -> np.ndarray:
        """By row: its weight in a profile of close relatives."""
        return self.weight * np.exp(-self.distance / _CLOSE)

    def support(self, position: np.ndarray, new: np.ndarray) -> np.ndarray:
        """The new residue's share among the close homologs that have it or the protein's own."""
        counts = _counts(self.residues[1:], self.closeness[1:])[:, :GAP]
        counts = np.c_[counts, np.zeros((len(counts), 2))]
        theirs, ours = counts[position, new], counts[position, self.residues[0, position]]
        return theirs / np.where(theirs + ours > 0, theirs + ours, np.nan)

    def describe_reversed(self, position: np.ndarray, new: np.ndarray) -> dict[str, np.ndarray]:
        """As `describe`, for the changes back from a protein that has the new residues."""
        residues = self.residues.copy()
        residues[0, position] = new
        return replace(self, residues=residues).describe(position, self.residues[0, position])

    def ending_support(self, first: int) -> float:
        """The share of the close homologs that align over most of the protein from `first` on."""
        covers = (self.residues[1:, first:] < GAP).mean(axis=1) > 0.5
        return np.average(covers, weights=self.closeness[1:]) if len(covers) else np.nan

    def tree_scores(self) -> np.ndarray:
        """By residue, after GERP: the divergence aligned (N), and the part of it unchanged (RS)."""
        counts = _counts(self.rows, self.weight * self.distance)
        own = counts[np.arange(len(counts)), self.rows[0]] * (self.rows[0] < GAP)
        return np.column_stack([counts[:, :GAP].sum(axis=1), own])

    def describe(self, position: np.ndarray, new: np.ndarray) -> dict[str, np.ndarray]:
        """For each change, the counts that users see and the features that the score weighs."""
        rows, distance = self.rows, self.distance
        old, each = rows[0, position], np.arange(len(position))
        seen = _counts(rows[1:], np.ones(len(rows) - 1))[position, :GAP]
        homologs = seen.sum(axis=1)
        shares = (
            np.c_[seen, np.zeros((len(each), 2))] / np.where(homologs, homologs, np.nan)[:, None]
        )
        new_residue = np.where(new < GAP, new, 0)  # a stop gets values that nothing reads

        profile, conservation, _ = _profile(_counts(rows, self.weight * (1 - distance)))
        local_counts, local_identity = _locally_weighted(rows, self.weight)
        _, local_conservation, depth = _profile(local_counts)
        close, _, close_depth = _profile(_counts(rows, self.closeness))
        close, close_depth = close[position], close_depth[position]
        prior = _PSEUDOCOUNTS * (close @ REPLACED_BY)[each, new_residue]
        expected = (close_depth * close[each, new_residue] + prior) / (close_depth + _PSEUDOCOUNTS)

        # After GEMME (Laine and others 2019): how far one must go to find the new residue.
        nearest = _nearest_carriers(rows, distance)[position]
        beyond = np.where(rows[:, position] < GAP, distance[:, None], 0).max(axis=0) + _BEYOND
        carrier = np.minimum(nearest[each, new_residue], beyond)
        nearest[each, old] = np.inf
        any_change = np.minimum(nearest[:, :GAP].min(axis=1), beyond)
        closest = np.sort(distance[1:])[:_CLOSEST]
        well_conserved = local_conservation * depth / depth.max()
        return {
            "homologs": homologs,
            "same_as_ref": shares[each, old],
            "same_as_alt": shares[each, new],
            "distance_to_new": np.log(carrier + 0.05),
            "distance_to_any_change": np.log(any_change + 0.05),
            "conserved_and_distant": conservation[position] * carrier / beyond,
            "rare_in_close_relatives": np.log(BACKGROUND[new_residue] / expected),
            "site_conservation": well_conserved[position],
            "region_identity": local_identity[position],
            "gene_identity": np.full(len(each), 1 - closest.mean() if len(closest) else 0.25),
            **chemistry(profile, position, new_residue),
        }


def _profile(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each site's shares of the residues, its conservation from 0 to 1, and its total weight."""
    counts = counts[:, :GAP] + 1e-6 * BACKGROUND
    depth = counts.sum(axis=1)
    shares = counts / depth[:, None]
    information = 1 + (shares * np.log(shares)).sum(axis=1) / np.log(20)
    return shares, information * (1 - 1 / depth.clip(1)), depth  # one row alone proves nothing


@compiled
def _rows(
    sequence: np.ndarray, text: np.ndarray, count: int, number: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each hit's row and file. A traceback has runs of matches, and pairs: ours, then theirs."""
    rows = np.full((count + 1, len(sequence)), UNKNOWN, np.uint8)
    file, at = np.full(count + 1, -1), 0
    for site in range(len(sequence)):
        rows[0, site] = sequence[site]
    for row in range(1, count + 1):
        file[row], at = _whole_number(text, at)
        start, at = _whole_number(text, at + 1)
        site, at = start - 1, at + 1
        while text[at] != ord("\n"):
            matches, at = _whole_number(text, at)
            for _ in range(matches):
                rows[row, site] = sequence[site]
                site += 1
            if not matches:
                if text[at] != ord("-"):
                    rows[row, site] = number[text[at + 1]]
                    site += 1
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
def _identities(rows: np.ndarray) -> np.ndarray:
    """Over the sites where both rows have a residue, and 0 if those are few."""
    identity = np.ones((len(rows), len(rows)))
    for i in range(len(rows)):
        for j in range(i):
            first, second, shared, same = rows[i], rows[j], np.int32(0), np.int32(0)
            for site in range(len(first)):
                both = (first[site] < GAP) & (second[site] < GAP)
                shared = np.int32(shared + both)
                same = np.int32(same + (both & (first[site] == second[site])))
            identity[i, j] = identity[j, i] = same / shared if shared >= 10 else 0
    return identity


@compiled
def _counts(rows: np.ndarray, weight: np.ndarray) -> np.ndarray:
    counts = np.zeros((rows.shape[1], UNKNOWN + 1))
    for row in range(len(rows)):
        for site in range(rows.shape[1]):
            counts[site, rows[row, site]] += weight[row]
    return counts


@compiled
def _nearest_carriers(rows: np.ndarray, distance: np.ndarray) -> np.ndarray:
    nearest = np.full((rows.shape[1], UNKNOWN + 1), np.inf)
    for row in range(len(rows)):
        for site in range(rows.shape[1]):
            nearest[site, rows[row, site]] = min(nearest[site, rows[row, site]], distance[row])
    return nearest


@compiled
def _locally_weighted(rows: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Counts in which a row weighs by its identity near the site, so that misaligned stretches
    and other exons say little; and the mean of that identity in the closest rows."""
    length = rows.shape[1]
    counts, best = np.zeros((length, UNKNOWN + 1)), np.zeros((length, _CLOSEST))
    before = np.zeros((length, 2))
    for row in range(len(rows)):
        same = covered = 0.0
        for site in range(length):
            same = _LOCAL_DECAY * same + (rows[row, site] == rows[0, site])
            covered = _LOCAL_DECAY * covered + (rows[row, site] != UNKNOWN)
            before[site, 0], before[site, 1] = same, covered
        same = covered = 0.0
        for site in range(length - 1, -1, -1):
            if rows[row, site] < GAP:
                identity = (before[site, 0] + same) / (before[site, 1] + covered)
                counts[site, rows[row, site]] += weight[row] * identity**2
                for rank in range(_CLOSEST if row else 0):
                    kept = best[site, rank]
                    best[site, rank], identity = max(kept, identity), min(kept, identity)
            same = _LOCAL_DECAY * (same + (rows[row, site] == rows[0, site]))
            covered = _LOCAL_DECAY * (covered + (rows[row, site] != UNKNOWN))
    mean = np.zeros(length)
    for site in range(length):
        for rank in range(_CLOSEST):
            mean[site] += best[site, rank] / _CLOSEST
    return counts, mean
