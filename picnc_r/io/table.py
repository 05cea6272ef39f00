"""A user's table: cells stay text until a caller asks for a column as numbers."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from picnc_r.errors import PicncError, first_few
from picnc_r.io.text import composed
from picnc_r.io.tsv import FORMULA

MISSING = ("", "NA", "N/A", "NaN", "nan", "na", "n/a", "#N/A", "NULL", "null", ".", "-")
PLAIN_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_SUMMARY_ROWS = ("total", "grand total", "sum", "average")
_MISSING_CODES = (-999.0, -9999.0)


def _loosely(name: str) -> str:
    return re.sub(r"(?<=\w)[ -](?=\w)", "_", composed(name).strip().casefold())


@dataclass(frozen=True, eq=False)
class Table:
    name: str  # for messages
    columns: list[str]
    cells: list[pa.ChunkedArray]
    decimal_comma: bool = False  # the file shows that its commas are decimal marks
    missing: tuple[str, ...] = MISSING
    first_row: int = 0  # rows of the file before this block

    def __len__(self) -> int:
        return len(self.cells[0])

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.columns):
            positions.setdefault(name, []).append(position)
        return positions

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name in self._positions:
            spellings.setdefault(_loosely(name), []).append(name)
        return spellings

    def select(self, positions: Sequence[int]) -> "Table":
        columns, cells = ([items[i] for i in positions] for items in (self.columns, self.cells))
        return replace(self, columns=columns, cells=cells)

    def find(self, *names: str) -> str | None:
        """The table's spelling of the first of these names that it has: `Gene ID` for `gene_id`."""
        for name in names:
            if name in self._positions:
                return name
            if len(alike := self._spellings.get(_loosely(name), [])) == 1:
                return alike[0]
        return None

    def require(self, *names: str) -> str:
        """As `find`, but an absent column is an error."""
        found = self.find(*names)
        if found is None:
            wanted = " or ".join(map(repr, names))
            raise PicncError(
                f"{self.name} has no column {wanted}. Its columns: {first_few(self.columns, 12)}."
            )
        return found

    def _cells(self, column: str | int) -> pa.ChunkedArray:
        if isinstance(column, int):
            return self.cells[column]
        first, *others = self._positions[self.require(column)]
        if others:
            raise PicncError(f"{self.name} has several columns named {column!r}. Rename them.")
        return self.cells[first]

    def strings(self, column: str | int) -> pa.ChunkedArray:
        """A column, by name or position, as trimmed Arrow text. Blank cells are ''."""
        text = pc.utf8_trim_whitespace(self._cells(column).cast(pa.string()).fill_null(""))
        if pc.any(pc.invert(pc.string_is_ascii(text))).as_py():
            distinct = pc.unique(text)
            spellings = pa.array(map(composed, distinct.to_pylist()), pa.string())
            text = spellings.take(pc.index_in(text, distinct))
        if pc.any(pc.starts_with(text, "'")).as_py():
            return pc.replace_substring_regex(text, f"^'({FORMULA})", r"\1", max_replacements=1)
        return text

    def text(self, column: str | int) -> np.ndarray:
        """A column as Python strings: `007` and `NA` stay what they are."""
        return self.strings(column).to_numpy()

    def labels(self, column: str | int) -> np.ndarray:
        """As `text`, for a column that must name something in every row."""
        text = self.text(column)
        blank = np.flatnonzero(text == "") + 1 + self.first_row
        if blank.size:
            name = self.columns[column] if isinstance(column, int) else column
            raise PicncError(
                f"{self.name}: column {name!r} is blank in data rows {first_few(blank)}. "
                "Fill those cells or remove the rows."
            )
        if text[-1].casefold() in _SUMMARY_ROWS:
            raise PicncError(f"{self.name} ends in a summary row, {text[-1]!r}. Remove that row.")
        return text

    def numbers(self, column: str | int) -> np.ndarray:
        """A column as floats, NaN where missing."""
        return self.matrix([column])[:, 0]

    def whole_numbers(self, column: str | int) -> np.ndarray:
        """A column of positions or counts, none of them missing."""
        values = self.numbers(column)
        unfit = (values != np.round(values)) | (np.abs(values) > 2**53)
        self._refuse(unfit, [column], "is not a whole number")
        return values.astype(np.int64)

    def matrix(self, columns: Sequence[str | int]) -> np.ndarray:
        """Several columns as floats, rows by columns."""
        cells = [self._cells(column) for column in columns]
        kind = pa.string() if any(pa.types.is_string(c.type) for c in cells) else pa.float64()
        same = (c if c.type == kind else c.cast(kind, safe=False) for c in cells)
        flat = pa.chunked_array([chunk for c in same for chunk in c.chunks], kind)
        if kind == pa.string():
            values = self._parse(flat.cast(pa.large_string()).combine_chunks(), columns)
        else:
            values = np.array(flat.to_numpy())
        self._refuse(np.isinf(values), columns, "is not a finite number")
        coded = (values == _MISSING_CODES[0]) | (values == _MISSING_CODES[1])
        if coded.any() and not (values[~coded] < -500).any():
            self._refuse(coded, columns, "looks like a code for missing. Write NA or nothing")
        return values.reshape(len(columns), len(self)).T

    def _parse(self, flat: pa.Array, columns: Sequence[str | int]) -> np.ndarray:
        if not self.decimal_comma:
            with suppress(pa.ArrowInvalid):  # anything but plain numbers takes the slow way
                known = pc.if_else(pc.is_in(flat, pa.array(self.missing, flat.type)), None, flat)
                return np.array(known.cast(pa.float64()))
        encoded = flat.fill_null("").dictionary_encode()
        where = encoded.indices.to_numpy()
        text = pc.utf8_trim_whitespace(encoded.dictionary)
        text = pc.if_else(pc.is_in(text, pa.array(self.missing, text.type)), None, text)
        text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")

        def matches(pattern: str) -> np.ndarray:
            found = pc.match_substring_regex(text, pattern).fill_null(False)
            return found.to_numpy(zero_copy_only=False)

        marked = matches("[.,]")
        maybe_thousands = matches(r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$")
        commas = matches(",")
        if commas.any() and not (marked & ~commas).any():
            ambiguous = not self.decimal_comma and maybe_thousands[marked].all()
            text = pc.replace_substring(text, ",", ".")
        else:
            ambiguous = self.decimal_comma and marked.any() and maybe_thousands[marked].all()
        if ambiguous:
            problem = "may have a decimal mark or a thousands mark. Save numbers as 1234.5"
            self._refuse(marked[where], columns, problem)
        bad = ~matches(PLAIN_NUMBER) & text.is_valid().to_numpy(zero_copy_only=False)
        if bad.any():
            problem = "is not a plain number. Write numbers as 1234.5, and NA where missing"
            self._refuse(bad[where], columns, problem)
        return text.cast(pa.float64()).to_numpy(zero_copy_only=False)[where]

    def _refuse(self, bad: np.ndarray, columns: Sequence[str | int], problem: str) -> None:
        if bad.any():
            which, row = divmod(int(bad.argmax()), len(self))
            column = columns[which]
            name = self.columns[column] if isinstance(column, int) else column
            others = f" ({bad.sum():,} such cells)" * int(bad.sum() > 1)
            raise PicncError(
                f"{self.name}, column {name!r}, data row {self.first_row + row + 1}: "
                f"{self.text(column)[row][:60]!r} {problem}{others}."
            )
