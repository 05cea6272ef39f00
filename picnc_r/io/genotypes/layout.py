"""Where a genotype table has its names, its map and its calls, and which way it lies."""

import itertools
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from picnc_r.core import log
from picnc_r.core.errors import PicncError, first_few
from picnc_r.io.genotypes.blocks import Block, gathered, marker_table
from picnc_r.io.genotypes.plink import dominance_columns, raw_markers, sample_names, traw_names
from picnc_r.io.table import (
    MISSING,
    Table,
    holds_row_numbers,
    is_heading_of_names,
    looks_numeric,
    plain,
)
from picnc_r.io.vcf import failed_filter

MarkersIn = Literal["auto", "rows", "columns"]

INDIVIDUAL = (
    r"(taxa|taxon|sample|line|geno(type)?|individual|ind|[fig]|parent|hybrid|accession|entry"
    r"|cultivar|variety|germplasm|animal|subject|dna)s?"
)
MARKER = r"(marker|snp|rs|locus|variant|probeset|mkr|assay)s?"
MAP = {
    **dict.fromkeys(("chrom", "chr", "chromosome", "lg"), "chrom"),
    **dict.fromkeys(("pos", "position", "bp"), "pos"),
    **{heading: heading for heading in ("ref", "alt", "alleles", "counted", "filter", "cm")},
}
_HAPMAP = ("strand", "assembly", "center", "protlsid", "assaylsid", "panel", "panellsid", "qccode")
_HAPMAP_COLUMNS = 11
_PEDIGREE = ("fid", "sid", "pat", "mat", "sex", "phenotype")  # of PLINK's .raw
_NOT_CALLS = {
    *(*MAP, *_HAPMAP, *_PEDIGREE, "allele1", "allele2", "allelea", "alleleb", "qual", "info"),
    *("format", "maf", "af", "freq", "frequency", "callrate", "missing", "missingrate", "pic"),
    *("family", "population", "pop", "group"),
}
_DOSAGE = r"-?[01]?\.\d+|-?[012](\.0*)?"
_LETTER_CALL = (
    r"[RYSWKMH]|[ACGTBIDN+-]{1,2}|[ACGT]{3,8}|[AB]{3,8}"
    r"|([ACGT]+|INS|DEL|[BIDNXY\d?.+-])([/|: ]\S+)+"
)
UNCALLED = {
    *("N", "?", "??", "X", "XX", "X/X", "U", "00", "0 0", "---", "NC", "NOCALL", "NO CALL"),
    *("FAILED", "UNCALLABLE", "UNCALLED", "BAD", "MISSING", "NA/NA", *map(str.upper, MISSING)),
} - {"-"}
_SAMPLED_ROWS = 200


@dataclass(frozen=True, eq=False)
class Hints:
    """What the options, the phenotypes or a model say of a table."""

    markers_in: MarkersIn = "auto"
    individuals: Collection[str] = ()
    markers: Collection[str] = ()
    ploidy: int = 2


@dataclass(frozen=True, eq=False)
class Columns:
    """A genotype table's columns, by their positions."""

    table: Table  # its first block of rows
    names: int | None
    about: dict[str, int]  # the map and alleles of markers in rows, and PLINK's family
    calls: list[int]
    hints: Hints
    has_letters: bool = False
    is_raw: bool = False

    @property
    def headings(self) -> pd.Index:
        return pd.Index(self.table.columns)[self.calls]

    @property
    def is_mapped(self) -> bool:
        return any(column in self.about for column in MAP.values())

    def describe(self, table: Table) -> pd.DataFrame:
        """What each row of a block is, in the columns of a table of markers."""
        said = {key: table.text(at) for key, at in self.about.items() if key not in ("pos", "cm")}
        if "counted" in said:  # PLINK's .traw calls the allele that it does not count ALT
            said |= {"ref": said.get("alt", np.full(len(table), "")), "alt": said.pop("counted")}
        if (verdicts := said.pop("filter", None)) is not None:
            said["failed"] = failed_filter(pa.array(verdicts)) & ~np.isin(verdicts, MISSING)
        if (column := self.about.get("pos", self.about.get("cm"))) is not None:
            said["place"] = np.nan_to_num(table.numbers(column))  # may be in centimorgans
            said["pos"] = said["place"].clip(0, 2**53).astype(np.int64) * ("pos" in self.about)
        if "cm" in self.about:
            said["cm"] = table.numbers(self.about["cm"])
        names = np.full(len(table), "") if self.names is None else table.labels(self.names)
        return marker_table(names, **said)


def subject(heading: str) -> str:
    """What a column names. A corner such as `DNA \\ Assay` names the rows first."""
    return re.sub(r"(id|name)s?$", "", plain(heading.partition("\\")[0])) or "id"


def is_call(cell: str) -> bool:
    return cell.upper() in UNCALLED or bool(re.fullmatch(f"{_LETTER_CALL}|{_DOSAGE}", cell.upper()))


def _heads_names(heading: str) -> bool:
    subjects = f"id|{INDIVIDUAL}|{MARKER}"
    return is_heading_of_names(heading) or bool(re.fullmatch(subjects, subject(heading)))


def _cells(table: Table, column: int) -> list[str]:
    cells = table.strings(column)[:_SAMPLED_ROWS].to_pylist()
    return [cell.upper() for cell in cells if cell not in MISSING]


def _has_letters(table: Table) -> bool:
    spread = range(len(table.columns) - 1, 0, -1 - len(table.columns) // 20)
    unexplained = (column for column in spread if plain(table.columns[column]) not in _NOT_CALLS)
    # 0 and - may mark missing calls in either kind of table.
    cells = [cell for column in unexplained for cell in _cells(table, column) if cell.strip("0-")]
    letters, dosages = (
        sum(map(bool, map(re.compile(kind).fullmatch, cells))) for kind in (_LETTER_CALL, _DOSAGE)
    )
    return letters > dosages


def find_columns(table: Table, hints: Hints) -> Columns:
    has_letters = _has_letters(table)
    outer = _outer_columns(table, has_letters)
    keys = {plain(table.columns[column]): column for column in outer}
    about = {MAP[key]: column for key, column in keys.items() if key in MAP}
    is_raw = {"iid", "pat", "phenotype"} <= keys.keys()
    if {"fid", "iid"} <= keys.keys():
        about["fid"] = keys["fid"]
    others = [column for column in outer if plain(table.columns[column]) not in _NOT_CALLS]
    names = _name_column(table, others if others or about else outer[:1], hints.individuals)
    unused = sorted({*outer, *dominance_columns(table.columns)} - {names, *about.values()})
    if unused:
        log.read(
            table.name, "columns not used", first_few((table.columns[at] for at in unused), 20)
        )
    calls = sorted(set(range(len(table.columns))) - {*outer, *unused})
    if not calls:
        raise PicncError(
            f"{table.name} has names but no genotypes: its last column holds "
            f"{first_few(table.text(len(table.columns) - 1)[:3])}. Check its delimiter, and write "
            "calls as 0, 1 and 2 or as letters such as A/G."
        )
    return Columns(table, names, about, calls, hints, has_letters, is_raw)


def _outer_columns(table: Table, has_letters: bool) -> list[int]:
    """The columns before the first one of calls, and after the last."""
    headings, first = table.columns, _cells(table, 0)
    call = re.compile(
        "|".join([_LETTER_CALL, "0", *map(re.escape, UNCALLED)]) if has_letters else _DOSAGE
    )

    inner = range(len(headings) // 4, len(headings) * 3 // 4, len(headings) // 10 + 1)
    has_few_values = len(inner) > 1 and all(len(set(_cells(table, at))) <= 5 for at in inner)

    def is_not_calls(column: int) -> bool:
        if plain(headings[column]) in _NOT_CALLS:
            return True
        cells = _cells(table, column)
        odd = [cell for cell in cells if not call.fullmatch(cell)]
        if _heads_names(headings[column]):
            return bool(odd) or not cells
        if has_letters:
            return len(odd) > len(cells) / 2
        # Numbers are calls, perhaps faulty ones, unless they vary as names and traits do.
        are_distinct = len(set(cells)) == len(cells) > 3
        names = [c for c in cells if (are_distinct and c.isdigit()) or not looks_numeric(c)]
        is_measured = has_few_values and len(set(cells)) > max(len(cells) / 2, 9)
        return is_measured or len(names) > len(cells) / 2

    last = list(itertools.takewhile(is_not_calls, range(len(headings) - 1, 0, -1)))[::-1]
    if len(table) > 5 and plain(headings[0]) not in _NOT_CALLS and all(map(call.fullmatch, first)):
        if named := [at for at in range(1, len(headings)) if _heads_names(headings[at])]:
            return sorted({named[0], *last})
        raise PicncError(f"{table.name} has no names in its first column. Add them, as row names.")
    count = 1 + len(list(itertools.takewhile(is_not_calls, range(1, len(headings)))))
    keys = [plain(heading) for heading in headings[: _HAPMAP_COLUMNS + 1]]
    if "alleles" in keys and "qccode" in keys:  # HapMap's columns between those may be renamed
        count = max(count, keys.index("qccode") + 1)
    return sorted({*range(count), *last})


def _name_column(table: Table, candidates: list[int], known: Collection[str]) -> int | None:
    """R and pandas put row numbers before the names, and those may pass for lines' numbers."""

    def preference(column: int) -> tuple[bool, ...]:
        heading, cells = table.columns[column], pd.Series(table.text(column))
        is_fit = cells.is_unique or _heads_names(heading)
        is_index = heading in ("id", "row") and cells.str.isdigit().all()
        is_named = is_fit and not holds_row_numbers(table, column)
        is_known = bool(cells.isin(known).any())
        return is_named, is_fit, is_known, _heads_names(heading) and not is_index

    return max(candidates, key=preference, default=None)


def oriented(columns: Columns, parts: Iterable[Block]) -> tuple[pd.Index, Block]:
    """A table's rows, kept on disk and turned if need be: its individuals, and its markers."""
    whole, headings = gathered(parts, len(columns.calls)), columns.headings
    rows = whole.markers
    named = rows["marker"][~rows["marker"].isin(MISSING)]
    if "fid" not in rows and named.duplicated().mean() > 0.5:
        raise PicncError(
            f"{columns.table.name} has many rows for each of {first_few(named.unique(), 3)}. If "
            "it has a row for each call, head its columns marker, sample and call."
        )
    markers_in, known = _markers_in(columns, whole), columns.hints.individuals
    log.read(columns.table.name, "markers", f"in its {markers_in}")
    if markers_in == "rows":
        return traw_names(headings, known) if "counted" in columns.about else headings, whole
    ids = sample_names(rows.get("fid"), rows["marker"])
    markers = raw_markers(headings) if columns.is_raw else marker_table(headings)
    return ids, Block(markers, whole.dosages.T)


def _markers_in(columns: Columns, whole: Block) -> MarkersIn:
    table, headings, row_names = columns.table, columns.headings, whole.markers["marker"]
    if (hints := columns.hints).markers_in != "auto":
        return hints.markers_in
    if columns.is_mapped or columns.is_raw:
        return "columns" if columns.is_raw else "rows"
    markers, ids = (set(map(_unmangled, known)) for known in (hints.markers, hints.individuals))
    in_rows, in_header = (
        (
            len(markers.intersection(map(_unmangled, names[:1000]))),
            not ids or ids.isdisjoint(map(_unmangled, names)),
        )
        for names in (row_names, headings)
    )
    if in_rows != in_header:  # the markers' side has more of their names, or no individual's
        return "rows" if in_rows > in_header else "columns"
    shown = _by_alleles(columns) if columns.has_letters else _by_frequencies(whole.dosages)
    named = subject(table.columns[columns.names or 0])
    is_wide = re.fullmatch(INDIVIDUAL, named) or len(headings) > len(row_names)
    guess: MarkersIn = "rows" if re.fullmatch(MARKER, named) else "columns" if is_wide else "auto"
    if columns.has_letters and shown != "auto":
        return shown
    if guess != "auto" and shown in (guess, "auto"):
        return guess
    raise PicncError(
        f"{table.name} has {len(row_names):,} rows ({first_few(row_names, 2)}) and "
        f"{len(headings):,} columns ({first_few(headings, 2)}), and nothing "
        "shows which are the markers. Give ``markers_in=rows`` or ``markers_in=columns``."
    )


def _unmangled(name: str) -> str:
    """R heads the column of line 7 `X7`, and the rows' numbers must not outweigh that."""
    return plain(name).removeprefix("x")


def _by_frequencies(values: np.ndarray) -> MarkersIn:
    """Markers differ in the frequency of their allele far more than individuals do."""
    corner = pd.DataFrame(values[:: len(values) // 200 + 1, :: values.shape[1] // 200 + 1])
    rows, across = (
        corner.mean(axis=axis).std() / max(corner.stack().std(), 1e-9) for axis in (1, 0)
    )
    if min(corner.shape) < 20 or max(rows, across) < max(0.4, 2 * min(rows, across)):
        return "auto"
    return "rows" if rows > across else "columns"


def _by_alleles(columns: Columns) -> MarkersIn:
    """A marker has two of the four bases, and an individual has them all."""
    corner = np.column_stack([columns.table.text(at)[:50] for at in columns.calls[:50]])
    rows, across = (
        np.mean([len(set("".join(line).upper()) & set("ACGT")) > 2 for line in lines]) > 0.5
        for lines in (corner, corner.T)
    )
    return "auto" if rows == across else "columns" if rows else "rows"
