"""Tables saved as text, whatever separates their fields."""

import csv
import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from picnc_r.errors import PicncError
from picnc_r.io import table_layout as layout
from picnc_r.io.table import Table
from picnc_r.io.text import open_bytes, open_text, spreadsheet_encoding
from picnc_r.running import journal


def text_blocks(path: Path, header: bool) -> Iterator[Table]:
    encoding = spreadsheet_encoding(path)
    lines = _head(path, encoding)
    if encoding == "cp1252":
        journal.note(f"{path} is not UTF-8, and is read as Windows-1252")
    if not any(line.strip() for line in lines):
        return
    delimiter = layout.find_delimiter(lines)
    rows = layout.split_lines(lines, delimiter)
    start = layout.header_row(rows, path)
    width = max(layout.commonest_width(rows[start:]), 1)
    if any(line.count('"') % 2 for line in lines[start + 1 :]):  # such lines split short
        width = max(width, len(rows[start]))
    quoted_by_r = layout.is_quoted_as_by_r(lines[min(start + 1, len(lines) - 1)], delimiter)
    names = layout.column_names(rows[start:], width, header, path, quoted_by_r)
    template = Table(str(path), names, [], layout.has_decimal_commas(rows, delimiter))
    ragged: list[Any] = []

    def on_ragged_row(row: Any) -> str:
        opening = "#" if row.actual_columns < width else ("# ", "##")  # an entry may be called #12
        is_comment = row.text.startswith(opening) and len(row.text.splitlines()) == 1
        if is_comment or not row.text.strip(f" \t{delimiter}"):
            return "skip"
        ragged.append(row)
        return "error"

    keys = [str(position) for position in range(width)]
    reading = pyarrow.csv.ReadOptions(
        column_names=keys,
        skip_rows=start + header,
        block_size=max(1 << 24, 4 * sum(map(len, lines))),
        use_threads=False,
        encoding=encoding,
    )
    parsing = pyarrow.csv.ParseOptions(
        delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_ragged_row
    )
    as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()))
    if not any(map(any, rows[start + header :])) and len(lines) < layout.HEAD_LINES:
        return
    kept: list[int] = []
    quotes_are_sound = False
    with open_bytes(path) as handle:
        try:
            for batch in pyarrow.csv.open_csv(handle, reading, parsing, as_text):
                columns = batch.columns
                if not quotes_are_sound and any(map(_has_line_break, columns)):
                    _require_closed_quotes(path, encoding, delimiter, start + header, width)
                    quotes_are_sound = True
                block = replace(template, cells=[pa.chunked_array([c]) for c in columns])
                kept = kept or [i for i, name in enumerate(names) if name or _is_filled(block, i)]
                yield block.select(kept)
        except pa.ArrowInvalid as error:
            _require_closed_quotes(path, encoding, delimiter, start + header, width)
            cause = str(error)[:200]
            if ragged:
                row = ragged[0]
                cause = (
                    f"row {row.number:,}, {row.text[:60]!r}, has {row.actual_columns} fields, not "
                    f"{width}. Look for a separator or a quotation mark inside one of its cells"
                )
            raise PicncError(f"Cannot read {path} as a table: {cause}.") from None


def _is_filled(block: Table, position: int) -> bool:
    return any(cell.as_py() for cell in block.strings(position))


def _has_line_break(cells: pa.StringArray) -> bool:
    text = cells.buffers()[2].to_pybytes()
    return b"\n" in text or b"\r" in text


def _require_closed_quotes(
    path: Path, encoding: str, delimiter: str, skip: int, width: int
) -> None:
    """A remark may run over several lines. A stray quote or a ditto mark swallows whole rows."""
    with open_text(path, encoding) as handle:
        reader, lines_read = (
            csv.reader(itertools.islice(handle, skip, None), delimiter=delimiter),
            0,
        )
        for row in reader:
            first, lines_read = lines_read + 1, reader.line_num
            if lines_read == first:
                continue
            broken = [cell for cell in row if "\n" in cell.rstrip("\n")]
            opening, *following = delimiter.join(row).split("\n")
            holds_rows = any(cell.count(delimiter) >= width - 1 for cell in broken) and any(
                line.count(delimiter) >= width - 1 for line in following
            )
            if holds_rows or len(row) != width:
                raise PicncError(
                    f"{path}, line {skip + first:,} ({opening[:60]!r}): a cell starts with a "
                    f"quotation mark that the line does not close, which would join it to the next "
                    f"{lines_read - first:,} line(s). Remove the mark or, if it means ditto, "
                    "write the value out."
                )


def _head(path: Path, encoding: str) -> list[str]:
    """The leading comments, however many, and the first lines after them."""
    lines: list[str] = []
    with open_text(path, encoding) as handle:
        for line in handle:
            lines.append(line.removeprefix("\N{BYTE ORDER MARK}"))
            if not lines[-1].startswith(("#", "!")):
                break
        lines += itertools.islice(handle, layout.HEAD_LINES)
    if any("\0" in line for line in lines):
        raise PicncError(f"{path} is not a table saved as text. Save it as 'CSV UTF-8' or xlsx.")
    return [line.rstrip("\n") for line in lines]
