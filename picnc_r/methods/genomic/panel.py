"""Genotyped individuals, their calls, and the subjects that they stand for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from picnc_r.core.errors import PicncError
from picnc_r.core.memory import slices
from picnc_r.io.genotypes.blocks import Genotypes, block_length, marker_table, stacked
from picnc_r.io.genotypes.matching import allele_pairs
from picnc_r.methods.genomic.packed import CallStore, PackedCalls, whole_panel

_CELLS_A_BLOCK = 1_000_000
# A byte's calls with 2 copies, no call and 1 copy, counted in three fields of one word.
_FIELD = 21
_CODES = np.arange(256)[:, None] >> [0, 2, 4, 6] & 3
_TALLIES = np.where(_CODES < 3, 1 << _FIELD * _CODES.clip(0, 2), 0).sum(axis=1)


@dataclass(frozen=True, eq=False)
class Subjects:
    """Whom a kernel is among: the genotyped individuals themselves, or crosses of them.

    Args:
        genotyped: How many are genotyped.
        parents: Crosses by 2: the positions of each one's parents among the genotyped.
    """

    genotyped: int
    parents: np.ndarray | None = None

    def __len__(self) -> int:
        return self.genotyped if self.parents is None else len(self.parents)

    @property
    def shares(self) -> np.ndarray:
        """How much of the subjects' gene pool each genotyped individual makes up."""
        if self.parents is None:
            return np.full(self.genotyped, 1 / self.genotyped)
        return np.bincount(self.parents.ravel(), minlength=self.genotyped) / self.parents.size

    def dosages(self, dosages: np.ndarray) -> np.ndarray:
        """The subjects' columns, from the genotyped individuals' columns."""
        if self.parents is None:
            return dosages
        first, second = (dosages.take(side, axis=-1) for side in self.parents.T)
        return (first + second) / 2

    def to_genotyped(self, loads: np.ndarray) -> np.ndarray:
        """The transpose of `dosages`: each subject's row is shared between its parents."""
        if self.parents is None:
            return loads
        shared = np.zeros((self.genotyped, *loads.shape[1:]))
        np.add.at(shared, self.parents, loads[:, None] / 2)
        return shared

    def expand(self, matrix: np.ndarray) -> np.ndarray:
        """An additive matrix of the genotyped individuals, as one of the subjects."""
        return matrix if self.parents is None else self.dosages(self.dosages(matrix).T)


@dataclass(frozen=True, eq=False)
class Panel:
    """Calls of individuals at markers, which stay on disk and are read a block at a time.

    Args:
        ids: The genotyped individuals.
        markers: A row for each: `marker chrom pos ref alt cm linkage_group`, blank if unknown.
        calls: Copies of `alt`, scaled to run from 0 to 2 at any ploidy. Where one is missing, the
            marker's mean stands in.
        subjects: The individuals themselves, or their hybrids.
        imputation_error: For each individual, the share of the markers' variance that imputing
            its calls is expected to have missed.
        name: For messages.
        coding: Of the numbers in its file.
        alleles_are_sure: Whether the file said which allele it counts.
        impute, window: How its missing calls were filled, as in `imputation.imputed`.
        ploidy: How many copies of each chromosome an individual has, all of which pair freely.
    """

    ids: pd.Index
    markers: pd.DataFrame
    calls: PackedCalls
    subjects: Subjects
    imputation_error: np.ndarray
    name: str = "the genotypes"
    coding: str = "dosage"
    alleles_are_sure: bool = False
    impute: str = "auto"
    window: int = 16
    ploidy: int = 2

    @classmethod
    def of(cls, dosages: pd.DataFrame | np.ndarray, ploidy: int = 2) -> "Panel":
        """From individuals by markers: copies from 0 to `ploidy`, and NaN for a missing call."""
        table = pd.DataFrame(dosages)
        values = table.to_numpy(np.float32).T
        if ((values < 0) | (values > ploidy)).any():
            raise PicncError(f"Dosages must run from 0 to {ploidy}, with NaN for a missing call.")
        store = CallStore(len(table))
        store.append(values / (ploidy / 2))
        ids, markers = table.index.astype(str), marker_table(table.columns.astype(str))
        return replace(cls._of(ids, markers, store.calls()), ploidy=ploidy)

    @classmethod
    def read(cls, genotypes: Genotypes) -> "Panel":
        """From what `io.genotypes.reading.read_genotypes` opens."""
        return replace(
            cls._of(genotypes.ids, *whole_panel(genotypes)),
            name=genotypes.name,
            coding=genotypes.coding,
            ploidy=genotypes.ploidy,
            alleles_are_sure=genotypes.has_alleles and not genotypes.assumes_alt,
        )

    @classmethod
    def _of(cls, ids: pd.Index, markers: pd.DataFrame, calls: PackedCalls) -> "Panel":
        kept = ["marker", "chrom", "pos", "ref", "alt", "cm", *{"place"} & set(markers)]
        markers = markers.reindex(columns=kept).assign(linkage_group="")
        return cls(ids, markers, calls, Subjects(len(ids)), np.zeros(len(ids)))

    def take(self, rows: np.ndarray, who: np.ndarray | None = None) -> "Panel":
        """A copy of some markers and, before any hybrids are named, of some individuals."""
        markers = self.markers.iloc[rows].reset_index(drop=True)
        parts = [rows[part] for part in slices(len(rows), block_length(len(self.ids)))]
        if who is None and self.calls.data.dtype == np.uint8:
            data = self.calls.data
            packed = stacked((data[part] for part in parts), (len(rows), data.shape[1]), np.uint8)
            return replace(self, markers=markers, calls=PackedCalls(packed, len(self.ids)))
        store = CallStore(len(self.ids if who is None else who))
        for part in parts:
            store.append(self.calls.dosages(part, who))
        taken = replace(self, markers=markers, calls=store.calls())
        if who is None:
            return taken
        errors = self.imputation_error[who]
        return replace(
            taken, ids=self.ids[who], subjects=Subjects(len(who)), imputation_error=errors
        )

    @property
    def is_mapped(self) -> bool:
        """Whether its markers have places on a genetic map."""
        return bool((self.markers["linkage_group"] != "").any())

    @cached_property
    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """Each marker's chromosome, numbered, and its physical or genetic position, or 0."""
        markers = self.markers
        pos = markers.get("place", markers["pos"]).fillna(markers["pos"])
        pos = pos.where(pos > 0, markers["cm"]).where(markers["chrom"] != "").fillna(0).clip(0)
        return pd.factorize(markers["chrom"], sort=True)[0], pos.to_numpy()

    @cached_property
    def order(self) -> np.ndarray:
        """The markers by chromosome and position, and then by name, with numbers in their order."""
        chrom, pos = self.places
        tied = np.flatnonzero(pd.DataFrame({"chrom": chrom, "pos": pos}).duplicated(keep=False))
        names, ties = np.zeros(len(pos), np.int64), self.markers.iloc[tied]
        spelt = ties["marker"] + " " + allele_pairs(ties)
        padded = spelt.str.replace(r"\d+", lambda digits: digits[0].zfill(12), regex=True)
        names[tied] = pd.factorize(padded + spelt, sort=True)[0]
        return np.lexsort((names, pos, chrom))

    def blocks(self, width: int = 1, among: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Markers, so many at a time that their codes for `width` individuals stay small."""
        rows = np.arange(len(self.markers)) if among is None else among
        length = max(256, _CELLS_A_BLOCK // max(width, len(self.ids), len(self.subjects)))
        return (rows[part] for part in slices(len(rows), length))

    @cached_property
    def tallies(self) -> np.ndarray:
        """3 by markers: calls, copies of the counted allele, and heterozygotes."""
        data, count = self.calls.data, len(self.ids)
        found = np.empty((3, len(data)))
        for part in slices(len(data), _CELLS_A_BLOCK // data.shape[1] + 1):
            if data.dtype == np.uint8:
                calls = np.array(data[part])
                calls[:, -1] |= 255 << 2 * (count % 4 or 4) & 255  # the padding has no copies
                words = _TALLIES.take(calls).sum(axis=1)
                twos, gaps, ones = (words >> _FIELD * k & (1 << _FIELD) - 1 for k in range(3))
                found[:, part] = count - gaps, 2 * twos + ones, ones
            else:
                calls, reach = data[part], 1 - 1 / self.ploidy
                called, ones = (calls >= 0).sum(axis=1), (np.abs(calls - 1) < reach).sum(axis=1)
                found[:, part] = called, np.nansum(calls, axis=1, dtype=np.float64), ones
        return found

    @property
    def heterozygosity(self) -> float:
        """The share of its calls that are heterozygous."""
        called, _, heterozygous = self.tallies.sum(axis=1)
        return float(heterozygous / called)

    @cached_property
    def means(self) -> np.ndarray:
        """Each marker's mean call."""
        return self.tallies[1] / self.tallies[0].clip(1)

    @cached_property
    def frequencies(self) -> np.ndarray:
        """Of each marker's counted allele, among the subjects."""
        if self.subjects.parents is None:
            return self.means / 2
        shares = self.subjects.shares
        return np.concatenate([self.dosages(rows)[0] @ shares for rows in self.blocks()]) / 2

    def dosages(
        self, rows: np.ndarray, who: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Markers by genotyped individuals, and which of those calls are only a mean."""
        calls = self.calls.dosages(rows, who).astype(np.float64)
        if (unknown := np.isnan(calls)).any():
            np.copyto(calls, self.means[rows, None], where=unknown)
        return calls, unknown
