"""Tables saved as text, whatever separates their fields."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from picnc_r.errors import PicncError
from picnc_r.io import table_layout as layout
from picnc_r.io.table import MISSING, Table
from picnc_r.io.text import open_bytes, open_text


def text_blocks(path: Path, header: bool) -> Iterator[Table]:
    lines = _head(path)
    if not any(line.strip() for line in lines):
        return
    delimiter = layout.find_delimiter(lines)
    rows = layout.split_lines(lines, delimiter)
    start = layout.header_row(rows, path)
    width = max(layout.commonest_width(rows[start:]), 1)
    names = layout.column_names(rows[start:], width, header, path)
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
    if not any(map(any, rows[start + header :])) and len(lines) < layout.HEAD_LINES:
        return
    with open_bytes(path) as handle:
        try:
            kept: list[int] = []
            for batch in pyarrow.csv.open_csv(handle, reading, parsing, as_text):
                block = replace(template, cells=[pa.chunked_array([c]) for c in batch.columns])
                kept = kept or [i for i, name in enumerate(names) if name or any(block.text(i))]
                yield block.select(kept)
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
        lines += itertools.islice(handle, layout.HEAD_LINES)
    if any("\0" in line for line in lines):
        raise PicncError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or xlsx.")
    return [line.rstrip("\n") for line in lines]
