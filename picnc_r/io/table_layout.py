"""Find where a table starts, and what separates its fields, from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from picnc_r.errors import PicncError, first_few
from picnc_r.io.text import composed
from picnc_r.io.value_columns import is_heading_of_names, looks_numeric
from picnc_r.running import journal

HEAD_LINES = 60
_DELIMITERS = "\t;, "


def split_lines(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    """One row for each line, even where a line holds only part of a quoted field."""
    csv.field_size_limit(2**31 - 1)
    rows = (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in lines)
    return [[cell.strip() for cell in row] for row in rows]


def find_delimiter(lines: Sequence[str]) -> str:
    """The first delimiter that splits most of the last lines alike. One column gives a tab."""
    body = [line for line in lines if line.strip() and not line.startswith(("#", "!"))]
    body = body[len(body) // 2 :][-10:] or [line for line in lines if line.strip()]
    for delimiter in _DELIMITERS:
        widths = [len(row) for row in split_lines(body, delimiter)]
        if sum(width > 1 for width in widths) > len(widths) / 2:
            return delimiter
    return "\t"


def has_decimal_commas(rows: Sequence[Sequence[str]], delimiter: str) -> bool:
    """Spreadsheets use semicolons because the comma is taken; 0,5 can mean nothing else."""
    cells = (cell for row in rows for cell in row[:200])
    sure = r"[+-]?\d+,\d+" if delimiter == ";" else r"[+-]?(\d+,(\d\d?|\d{4,})|(0|\d{4,}),\d+)"
    return any(re.fullmatch(sure, cell) for cell in cells if "," in cell)


def commonest_width(rows: Sequence[Sequence[str]]) -> int:
    widths = Counter(len(row) for row in rows if any(row) and not row[0].startswith(("#", "!")))
    return max(widths or [len(rows[-1])], key=lambda width: (widths[width], width))


def _find_start(rows: Sequence[Sequence[str]]) -> int:
    """The first row that is not a title, a comment or a few export details above a blank row."""
    filled = [sum(map(bool, row)) for row in rows]
    comment = [bool(row) and row[0].startswith(("#", "!")) for row in rows]
    widest = max((n for n, skip in zip(filled, comment, strict=True) if not skip), default=1)
    first_full = next((i for i, n in enumerate(filled) if n >= widest and not comment[i]), 0)
    gaps = [index for index in range(first_full) if not filled[index]]
    # A header above a blank row is as wide as the data, or lacks only the row names' column.
    start = gaps[-1] + 1 if gaps and max(filled[: gaps[-1] + 1]) <= 2 else 0
    for index in range(start, len(rows)):
        if comment[index]:
            is_last = index + 1 == len(rows) or not comment[index + 1]
            if is_last and filled[index] >= widest > 1 and " " not in rows[index][0]:
                return index  # a header written as "#chrom"
        elif filled[index] > widest / 2 or (len(rows[index]) == 2 and rows[index][1]):
            return index
    return start


def header_row(rows: Sequence[Sequence[str]], path: Path) -> int:
    start = _find_start(rows)
    if any(any(row) and not row[0].startswith(("#", "!")) for row in rows[:start]):
        journal.note(f"{path}: took the first {start} line(s) as a title above the table")
    return start


def column_names(
    rows: Sequence[Sequence[str]], width: int, header: bool, path: Path, quoted_by_r: bool = False
) -> list[str]:
    """From the table's first rows."""
    if not header:
        return [str(position + 1) for position in range(width)]
    names = [name[1:] if name[:2] in ("'=", "'@", "'+", "'-") else name for name in rows[0]]
    while len(names) > width and not names[-1]:
        names.pop()
    if len(names) == width - 1:
        body = [row for row in rows[1:] if len(row) == width and any(row)]
        if not any(row[-1] for row in body):  # the data rows end in a separator
            names.append("")
        elif _begin_with_row_names(body, names, quoted_by_r):
            names.insert(0, "")
    if len(names) != width:
        example = next((row for row in rows[1:] if len(row) == width), [])
        raise PicncError(
            f"{path}: the header has {len(names)} fields but the rows have {width}, as in "
            f"{first_few(example, 8)}. Give every column a heading, and put one pair of quotes "
            "around any cell that holds the separator."
        )
    names[0] = names[0].removeprefix("#")
    return list(map(composed, names))


def is_quoted_as_by_r(line: str, delimiter: str) -> bool:
    """R quotes row names, even numbers, and leaves other numbers bare."""
    return line.startswith('"') and any(map(looks_numeric, line.split(delimiter)[1:]))


def _begin_with_row_names(
    body: Sequence[Sequence[str]], headings: Sequence[str], quoted_by_r: bool
) -> bool:
    """R's write.table gives row names no heading. A surplus field elsewhere shifts the columns."""
    first = [row[0] for row in body]
    if len(set(first)) < len(first) or any(cell.endswith('""') for row in body for cell in row):
        return False

    def has_words(position: int) -> bool:
        return not all(looks_numeric(row[position]) for row in body)

    # A heading such as `line` belongs over words, which may show where the surplus field is.
    named = [i for i, heading in enumerate(headings) if is_heading_of_names(heading)]
    if shown := [has_words(i + 1) for i in named if has_words(i) != has_words(i + 1)]:
        return shown[0]
    if quoted_by_r:
        return True
    numbers_the_rows = 0 in named or headings[0].casefold().startswith("plot")
    is_often_blank = sum(not row[-1] for row in body) > len(body) / 2
    return not is_often_blank and (has_words(0) or not numbers_the_rows)
