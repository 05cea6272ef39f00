"""Tables of dosages, with markers in rows or in columns and any of the usual codings."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from picnc_r.errors import PicncError, first_few
from picnc_r.io.genotypes.blocks import (
    Block,
    Genotypes,
    RowStore,
    block_length,
    marker_table,
)
from picnc_r.io.table import Table
from picnc_r.running import journal
from picnc_r.running.tasks import slices

Coding = Literal["auto", "dosage", "centred", "inbred"]
MarkersIn = Literal["auto", "rows", "columns"]

_INDIVIDUAL = r"(taxa|taxon|sample|line|geno(type)?|individual|ind|[fig]|parent|hybrid)s?"
_MARKER = r"(marker|snp|rs#?|locus|variant)s?"
_MAP = {"chrom": ("chrom", "chr", "chromosome"), "pos": ("pos", "position", "bp")}
_ABOUT_MARKERS = {
    *("ref", "alt", "alleles", "allele1", "allele2", "cm", "strand", "assembly", "assembly#"),
    *("center", "protlsid", "assaylsid", "panel", "panellsid", "qccode", *_MAP["chrom"]),
    *_MAP["pos"],
}
_PLINK_RAW = ["FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE"]


@dataclass
class _Survey:
    """What the values of a table say about their coding."""

    low: float = np.inf
    high: float = -np.inf
    fractional: int = 0
    cells: int = 0

    def add(self, values: np.ndarray, table: Table, first_column: int) -> None:
        low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
        if low < -1 or high > 2:
            row, column = np.argwhere((values < -1) | (values > 2))[0]
            raise PicncError(
                f"{table.name}, column {table.columns[first_column + column]!r}, data row "
                f"{table.first_row + row + 1}: {values[row, column]:g} is not a diploid dosage. "
                "Code calls as 0, 1 and 2, and missing ones as NA."
            )
        self.low, self.high = np.fmin(self.low, low), np.fmax(self.high, high)
        self.fractional += int(np.count_nonzero(values > np.floor(values)))
        self.cells += values.size


def columns_from_names(table: Table) -> list[int]:
    """The columns with the names first: R and pandas may put row numbers, or calls, before them."""
    columns, first = list(range(len(table.columns))), set(table.text(0))
    if len(columns) > 2 and table.columns[0] in ("row", "id") and _are_names(table.columns[1]):
        return columns[1:] if all(map(str.isdigit, first)) else columns
    are_calls = all(re.fullmatch(r"-?[012](\.0)?|NA|", cell) for cell in first)
    if len(table) <= 5 or not are_calls or table.columns[0] == "FID":
        return columns
    names = next((c for c in columns[1:] if _are_names(table.columns[c])), None)
    if names is None:
        raise PicncError(f"{table.name} has no names in its first column. Add them, as row names.")
    return [names, *columns[:names], *columns[names + 1 :]]


def _are_names(heading: str) -> bool:
    return bool(re.fullmatch(f"id|{_INDIVIDUAL}|{_MARKER}", _heading(heading)))


def _heading(text: str) -> str:
    return re.sub(r"[ ._-]?(id|name)s?$", "", text.casefold()) or "id"


def read_numeric(
    first: Table, tables: Iterable[Table], coding: Coding, layout: MarkersIn, known: Collection[str]
) -> Genotypes:
    """`known` are individuals' names from another file, which show how the table lies."""
    is_raw = first.columns[:6] == _PLINK_RAW
    described = (name.casefold() in _ABOUT_MARKERS for name in [*first.columns[1:], ""])
    leading = 6 if is_raw else 1 + list(described).index(False)
    headings = first.columns[leading:]
    if not headings:
        raise PicncError(f"{first.name} has names but no genotypes. Check its delimiter.")
    store, survey, labels = RowStore(len(headings)), _Survey(), []
    for table in tables:
        values = table.matrix(range(leading, len(table.columns))).astype(np.float32)
        survey.add(values, table, leading)
        store.append(values)
        labels.append(_row_labels(table, 1 if is_raw else 0, 1 if is_raw else leading))
    rows = pd.concat(labels, ignore_index=True)
    if layout == "auto":
        layout = "rows" if leading > 1 and not is_raw else _layout(first, rows["marker"], known)
    if layout == "rows":
        ids, markers, dosages = pd.Index(headings), rows, store.array()
    else:
        ids, markers, dosages = pd.Index(rows["marker"]), marker_table(headings), store.array().T
    coding = _checked_coding(coding, survey, dosages, first.name)
    blocks = _blocks(markers, dosages, coding)
    return Genotypes(first.name, ids, blocks, len(markers), bool((markers["alt"] != "").any()))


def _row_labels(table: Table, name_column: int, leading: int) -> pd.DataFrame:
    about = {name.casefold(): position for position, name in enumerate(table.columns[:leading])}
    known: dict[str, np.ndarray] = {}
    for column, spellings in {**_MAP, "ref": ("ref",), "alt": ("alt",)}.items():
        for position in (about[name] for name in spellings if name in about):
            is_text = column != "pos"
            known[column] = table.text(position) if is_text else table.whole_numbers(position)
    return marker_table(table.labels(name_column), **known)


def _layout(table: Table, row_names: pd.Series, known: Collection[str]) -> MarkersIn:
    in_rows, in_header = row_names.isin(known).sum(), pd.Index(table.columns).isin(known).sum()
    if bool(in_rows) != bool(in_header):
        return "columns" if in_rows else "rows"
    heading = _heading(table.columns[0])
    if re.fullmatch(_MARKER, heading):
        return "rows"
    if re.fullmatch(_INDIVIDUAL, heading):
        return "columns"
    if len(table.columns) - 1 > len(row_names):
        journal.note(f"{table.name}: took its {len(row_names):,} rows as the individuals")
        return "columns"
    raise PicncError(
        f"{table.name} has {len(row_names):,} rows ({first_few(row_names, 2)}) and "
        f"{len(table.columns) - 1:,} columns ({first_few(table.columns[1:], 2)}), and nothing "
        "shows which are the markers. Give --markers-in rows or --markers-in columns."
    )


def _checked_coding(coding: Coding, survey: _Survey, dosages: np.ndarray, name: str) -> Coding:
    if coding == "auto":
        coding = _likely_coding(survey, dosages, name)
    low, high = {"dosage": (0, 2), "centred": (-1, 1), "inbred": (0, 1)}[coding]
    if survey.low < low or survey.high > high:
        raise PicncError(
            f"{name} has values from {survey.low:g} to {survey.high:g}, but {coding} coding runs "
            f"from {low} to {high}. Write missing calls as NA, or give another --coding."
        )
    return coding


def _likely_coding(survey: _Survey, dosages: np.ndarray, name: str) -> Coding:
    if survey.high > 1:
        return "dosage"
    if survey.low < 0:
        journal.note(f"{name}: read -1, 0 and 1 as 0, 1 and 2 copies")
        return "centred"
    # A backcross has no second homozygote either, and about half of each marker is 1.
    shares = pd.DataFrame(dosages[:: max(1, len(dosages) // 500)]).mean(axis=1)
    if shares.between(0.25, 0.75).mean() > 0.95 or survey.fractional > survey.cells / 2:
        raise PicncError(
            f"{name} has no value above 1, so 1 may be a homozygote or a heterozygote. Give "
            "--coding inbred for the first, or --coding dosage for the second."
        )
    journal.warn(
        f"{name} has no value above 1: read as inbred lines, with 1 as two copies. "
        "If 1 is a heterozygote, give --coding dosage."
    )
    return "inbred"


def _blocks(markers: pd.DataFrame, dosages: np.ndarray, coding: Coding) -> Iterator[Block]:
    for rows in slices(len(markers), block_length(dosages.shape[1])):
        values = np.array(dosages[rows], order="C")
        if coding == "centred":
            values += 1
        elif coding == "inbred":
            values *= 2
        yield Block(markers.iloc[rows].reset_index(drop=True), values)
