"""Tables of dosages, in any of the usual codings."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import xlogy

from picnc_r.errors import PicncError
from picnc_r.io.genotypes.blocks import NO_POLYPLOIDS, Block, Genotypes, in_blocks
from picnc_r.io.genotypes.layout import Columns, MarkersIn, oriented, plain
from picnc_r.io.table import Table
from picnc_r.running import journal

Coding = Literal["auto", "dosage", "centred", "inbred", "dart"]

_RANGES = {"dosage": (0, 2), "centred": (-1, 1), "inbred": (0, 1), "dart": (0, 2)}
_TO_DOSAGES = {
    "dosage": lambda values: values,
    "centred": lambda values: values + 1,
    "inbred": lambda values: values * 2,
    "dart": lambda values: np.where(values == 0, 0, 3 - values),  # 2 is the heterozygote
}
_HIGHEST_PLOIDY = 8  # 9 is a common code for missing
_SAMPLED_MARKERS = 500


class Numbers:
    """A table's values, markers by individuals, before their coding is known."""

    def __init__(
        self,
        columns: Columns,
        tables: Iterable[Table],
        markers_in: MarkersIn,
        known: Collection[str],
    ) -> None:
        self._columns, self.name = columns, columns.table.name
        self.low, self.high, self.fractional = np.inf, -np.inf, 0
        self.first_offender = ""  # a cell that no coding explains
        self.ids, self.whole = oriented(columns, map(self._surveyed, tables), markers_in, known)

    def _surveyed(self, table: Table) -> Block:
        values = table.matrix(self._columns.calls).astype(np.float32)
        low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
        if (low < -1 or high > 2) and not self.first_offender:
            row, column = np.argwhere((values < -1) | (values > 2))[0]
            self.first_offender = (
                f"{table.name}, column {self._columns.headings[column]!r}, data row "
                f"{table.first_row + row + 1}: {values[row, column]:g}"
            )
        self.low, self.high = np.fmin(self.low, low), np.fmax(self.high, high)
        self.fractional += int(np.count_nonzero(values > np.floor(values)))
        return Block(self._columns.describe(table), values)

    def genotypes(self, coding: Coding) -> Genotypes:
        self._require_diploids()
        by_plink = self._columns.is_raw or "counted" in self._columns.about
        if coding == "auto":
            coding = "dosage" if by_plink else self._likely_coding()
        low, high = _RANGES[coding]
        if self.low < low or self.high > high:
            raise PicncError(
                f"{self.name} has values from {self.low:g} to {self.high:g}, but {coding} coding "
                f"runs from {low} to {high}. Write missing calls as NA, or give another --coding."
            )
        if coding == "dart" and self.fractional:
            raise PicncError(
                f"{self.name} has fractions, which DArT's calls do not. Give --coding dosage."
            )
        convert, markers = _TO_DOSAGES[coding], self.whole.markers
        return Genotypes(
            self.name,
            self.ids,
            (Block(part.markers, convert(part.dosages)) for part in in_blocks(self.whole)),
            len(markers),
            bool((markers["alt"] != "").any()),
            assumes_alt="alt" in self._columns.about and not by_plink,
            coding=coding,
        )

    def _require_diploids(self) -> None:
        if self.first_offender:
            may_be_polyploid = self.high > 2 or self.low >= -_HIGHEST_PLOIDY / 2
            raise PicncError(
                f"{self.first_offender} is not a diploid dosage; the values run from "
                f"{self.low:g} to {self.high:g}. {f'{NO_POLYPLOIDS} ' * int(may_be_polyploid)}"
                "For diploids, code calls as 0, 1 and 2, and missing ones as NA."
            )

    def _likely_coding(self) -> Coding:
        values = self.whole.dosages
        sample = np.array(values[:: max(1, len(values) // _SAMPLED_MARKERS)])
        if self.high > 1:
            return "dosage" if self.fractional or self.low < 0 else self._dosage_or_dart(sample)
        if self.low < 0:
            if not self.fractional and _compare_heterozygotes(1 - sample).is_rare_code:
                raise PicncError(
                    f"{self.name} has the values -1, 0 and 1, but 0 is common and -1 rare, as if "
                    "-1 marked missing calls of inbred lines. If it does, write those as NA; if "
                    "0 is the heterozygote, give --coding centred."
                )
            journal.note(f"{self.name}: read -1, 0 and 1 as 0, 1 and 2 copies")
            return "centred"
        # A backcross has no second homozygote either, and about half of each marker is 1.
        shares = pd.DataFrame(sample).mean(axis=1)
        if shares.between(0.25, 0.75).mean() > 0.95 or self.fractional > values.size / 2:
            raise PicncError(
                f"{self.name} has no value above 1, so 1 may be a homozygote or a heterozygote. "
                "Give --coding inbred for the first, or --coding dosage for the second."
            )
        journal.warn(
            f"{self.name} has no value above 1: read as inbred lines, with 1 as two copies. "
            "If 1 is a heterozygote, give --coding dosage."
        )
        return "inbred"

    def _dosage_or_dart(self, sample: np.ndarray) -> Coding:
        """DArT's calls pass for dosages, so its names and the calls themselves must agree."""
        heading = plain(self._columns.table.columns[self._columns.names or 0])
        names = self.whole.markers["marker"].head(_SAMPLED_MARKERS)
        has_dart_names = heading == "alleleid" or names.str.contains("|F|", regex=False).all()
        evidence = _compare_heterozygotes(sample)
        if has_dart_names and evidence.favours_two:
            journal.note(f"{self.name}: read DArT's one-row calls, in which 2 is the heterozygote")
            return "dart"
        if has_dart_names or evidence.is_rare_code:
            sign = (
                "names its markers as DArT does"
                if has_dart_names
                else "has too many 1s for so few 2s, as DArT's calls of inbred lines do"
            )
            raise PicncError(
                f"{self.name} {sign}, so the heterozygote may be 1 or 2. Give --coding dart if "
                "it is 2, as in DArT's one-row reports, or --coding dosage if it is 1."
            )
        return "dosage"


@dataclass(frozen=True)
class _Evidence:
    favours_two: bool  # the calls fit far better with 2 as the heterozygote than with 1
    is_rare_code: bool  # and 0 and 1 then look like the homozygotes of inbred lines


def _compare_heterozygotes(values: np.ndarray) -> _Evidence:
    zeros, ones, twos = ((values == value).sum(axis=1) for value in range(3))
    with_one, _ = _inbreeding_fit(zeros, ones, twos)
    with_two, inbreeding = _inbreeding_fit(zeros, twos, ones)
    favours_two = with_two - with_one > max(10, len(values) / 4)
    return _Evidence(favours_two, favours_two and inbreeding > 0.7)


def _inbreeding_fit(first: np.ndarray, hets: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """The best log-likelihood of markers' genotype counts under Wright's F from 0 to 1, and F."""
    p = (second + hets / 2) / (first + hets + second).clip(1)
    f = np.linspace(0, 0.995, 200)[:, None]
    het = 2 * p * (1 - p) * (1 - f)
    fits = xlogy(first, 1 - p - het / 2) + xlogy(hets, het) + xlogy(second, p - het / 2)
    best = fits.sum(axis=1).argmax()
    return fits[best].sum(), f[best, 0]
