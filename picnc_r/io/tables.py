"""The one table reader: delimited text, xlsx, rds, RData, Parquet or a DataFrame."""

import itertools
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from picnc_r.errors import PicncError, first_few
from picnc_r.io import table_layout as layout
from picnc_r.io.table import MISSING, Table
from picnc_r.io.text import open_bytes, open_text, split_member, suffix
from picnc_r.running import journal
from picnc_r.running.options import Source

_HEAD_LINES = 60


def read_table(source: Source, *, header: bool = True) -> Table:
    """A whole table. Without a header, columns are named '1', '2' and so on."""
    first, *others = table_blocks(source, header=header)
    parts = zip(first.cells, *(block.cells for block in others), strict=True)
    cells = [pa.chunked_array([c for part in same for c in part.chunks]) for same in parts]
    return replace(first, cells=cells)


def has_header(source: Source) -> bool:
    """For formats such as BED, whose header is optional: a header holds no number."""
    first = next(table_blocks(source, header=False))
    cells = (first.strings(column)[0].as_py() for column in range(len(first.columns)))
    return first.columns[0] != "1" or not any(cell.lstrip("-")[:1].isdigit() for cell in cells)


def table_blocks(source: Source, *, header: bool = True) -> Iterator[Table]:
    """A table as blocks of rows, so that a text file is never held whole."""
    blocks: Iterator[Table]
    if isinstance(source, pd.DataFrame):
        blocks = iter([_from_frame(source, "the DataFrame")])
    else:
        path, member = split_member(source)
        if suffix(path) in (".xlsx", ".xlsm"):
            blocks = iter([_from_workbook(path, member, header)])
        elif suffix(path) in (".rds", ".rdata", ".rda"):
            blocks = iter([_from_frame(_r_object(path, member), str(source))])
        elif suffix(path) == ".parquet":
            blocks = iter([_from_frame(_parquet(path), str(source))])
        else:
            blocks = _from_text(path, header)
    rows = 0
    for block in map(_without_blank_rows, blocks):
        if len(block):
            yield replace(block, first_row=rows)
            rows += len(block)
    if not rows:
        name = "The DataFrame" if isinstance(source, pd.DataFrame) else source
        raise PicncError(f"{name} has no data rows.")


def _from_text(path: Path, header: bool) -> Iterator[Table]:
    lines = _head(path)
    if not any(line.strip() for line in lines):
        return
    delimiter = layout.find_delimiter(lines)
    rows = layout.split_lines(lines, delimiter)
    start = _start(rows, path)
    width = max(layout.commonest_width(rows[start:]), 1)
    names = _names(rows[start], width, header, path)
    missing = (*MISSING, "-999") if names[0] == "<Trait>" else MISSING  # TASSEL's convention
    template = Table(str(path), names, [], layout.has_decimal_commas(rows, delimiter), missing)
    ragged: list[Any] = []

    def on_ragged_row(row: Any) -> str:
        if not row.text.strip(f" \t{delimiter}") or row.text.startswith("#"):
            return "skip"
        ragged.append(row)
        return "error"

    keys = [str(position) for position in range(width)]
    reading = pyarrow.csv.ReadOptions(
        column_names=keys,
        skip_rows=start + header,
        block_size=max(1 << 24, 4 * sum(map(len, lines))),
        use_threads=False,
    )
    parsing = pyarrow.csv.ParseOptions(
        delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_ragged_row
    )
    as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()))
    if not any(map(any, rows[start + header :])) and len(lines) < _HEAD_LINES:
        return
    with open_bytes(path) as handle:
        try:
            for batch in pyarrow.csv.open_csv(handle, reading, parsing, as_text):
                cells = [pa.chunked_array([column]) for column in batch.columns]
                yield _without_unnamed_blank_columns(replace(template, cells=cells))
        except pa.ArrowInvalid as error:
            cause = "it is not UTF-8 text" if "UTF8" in str(error) else str(error)[:200]
            if ragged:
                row = ragged[0]
                cause = f"the row {row.text[:60]!r} has {row.actual_columns} fields, not {width}"
            raise PicncError(f"Cannot read {path} as a table: {cause}.") from None


def _head(path: Path) -> list[str]:
    """The leading comments, however many, and the first lines after them."""
    lines: list[str] = []
    with open_text(path) as handle:
        for line in handle:
            lines.append(line)
            if not line.startswith(("#", "!")):
                break
        lines += itertools.islice(handle, _HEAD_LINES)
    if any("\0" in line for line in lines):
        raise PicncError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or xlsx.")
    return [line.rstrip("\n") for line in lines]


def _start(rows: Sequence[Sequence[str]], path: Path) -> int:
    start = layout.find_start(rows)
    if any(any(row) and not row[0].startswith(("#", "!")) for row in rows[:start]):
        journal.note(f"{path}: took the first {start} line(s) as a title above the table")
    return start


def _names(first_row: Sequence[str], width: int, header: bool, path: Path) -> list[str]:
    if not header:
        return [str(position + 1) for position in range(width)]
    names = [name[1:] if name[:2] in ("'=", "'@", "'+", "'-") else name for name in first_row]
    while len(names) > width and not names[-1]:
        names.pop()
    if len(names) == width - 1:  # R's write.table gives row names no heading
        names.insert(0, "")
    if len(names) != width:
        raise PicncError(f"{path}: the header has {len(names)} fields but most rows have {width}.")
    names[0] = names[0].removeprefix("#") or _row_names_heading(names)
    return names


def _row_names_heading(names: Sequence[str]) -> str:
    return "row" if "id" in map(str.casefold, names) else "id"


def _without_unnamed_blank_columns(table: Table) -> Table:
    kept = [i for i, name in enumerate(table.columns) if name or (table.text(i) != "").any()]
    return replace(
        table, columns=[table.columns[i] for i in kept], cells=[table.cells[i] for i in kept]
    )


def _without_blank_rows(table: Table) -> Table:
    blank = np.ones(len(table), dtype=bool)
    for position in range(len(table.columns)):
        blank &= pc.equal(table.strings(position), "").to_numpy()
        if not blank.any():
            return table
    return replace(table, cells=[cells.filter(pa.array(~blank)) for cells in table.cells])


def _from_frame(frame: pd.DataFrame, name: str) -> Table:
    if frame.columns.empty:
        raise PicncError(f"{name} has no columns.")
    columns = [str(column).strip() for column in frame.columns]
    series = [column for _, column in frame.items()]
    if frame.index.name is not None or frame.index.dtype.kind not in "iu":
        columns.insert(0, str(frame.index.name or _row_names_heading(columns)))
        series.insert(0, frame.index.to_series())
    return Table(name, columns, [_arrow_column(column) for column in series])


def _arrow_column(column: pd.Series) -> pa.ChunkedArray:
    is_number = column.dtype.kind in "iuf"
    values = pa.chunked_array(pa.array(column if is_number else column.astype("str")))
    return values if is_number else values.cast(pa.string())


def _only(members: Mapping[Any, Any], member: str | None, path: Path, kind: str) -> Any:
    if member is None and len(members) == 1:
        return next(iter(members.values()))
    if member not in members:
        raise PicncError(
            f"{path} holds the {kind}s {first_few(members, 12)}. "
            f"Name one of them, as in {path}::{next(iter(members))}"
        )
    return members[member]


def _from_workbook(path: Path, member: str | None, header: bool) -> Table:
    try:
        sheets = pd.read_excel(path, None, header=None, dtype=str, na_filter=False)
    except (ValueError, KeyError, OSError, SyntaxError, zipfile.BadZipFile):
        raise PicncError(f"{path} is not a readable xlsx workbook. Save it again.") from None
    filled = {name: sheet for name, sheet in sheets.items() if not sheet.empty}
    if not filled:
        raise PicncError(f"{path} has no data rows.")
    sheet = _only(filled, member, path, "sheet").fillna("")
    sheet = sheet.loc[:, (sheet != "").any()]
    rows = [[cell.strip() for cell in row] for row in sheet.head(_HEAD_LINES).to_numpy()]
    start = _start(rows, path)
    cells = [_arrow_column(column) for _, column in sheet.iloc[start + header :].items()]
    return Table(str(path), _names(rows[start], sheet.shape[1], header, path), cells)


def _r_object(path: Path, member: str | None) -> pd.DataFrame:
    import pyreadr

    try:
        with warnings.catch_warnings(action="ignore"):  # of skipped lists, which we name below
            objects = pyreadr.read_r(str(path), use_objects=[member] if member else None)
    except (pyreadr.PyreadrError, pyreadr.LibrdataError, ValueError) as error:
        raise PicncError(
            f"Cannot read {path} ({error}). Save one data frame or matrix with saveRDS()."
        ) from None
    if not objects:
        what = f"no data frame or matrix named {member!r}" if member else "a list or the like"
        raise PicncError(f"{path} holds {what}. Save one data frame or matrix with saveRDS().")
    frame = _only(objects, member, path, "object")
    return frame.rename_axis(index=None) if frame.index.name == "rownames" else frame


def _parquet(path: Path) -> pd.DataFrame:
    try:
        return pd.read_parquet(path)
    except (pa.ArrowException, OSError) as error:
        raise PicncError(f"Cannot read {path} as Parquet: {error}") from None
