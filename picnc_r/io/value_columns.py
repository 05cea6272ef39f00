"""Tell a wide table's columns of values from its names and remarks."""

import re
from collections.abc import Sequence

from picnc_r.errors import PicncError
from picnc_r.io.table import MISSING, Table

_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,\s]*([eE][-+]?\d+)?")
_NAMES = re.compile(
    r"(?i)(id|name|line|gen|geno|genotype|germplasm|entry|variety|cultivar|accession|hybrid|clone"
    r"|taxa|taxon|individual|sample|gene|marker|[gi]id)s?([ ._-]?(id|name|no|number))?"
)
# What R, readr and pandas call a column of row names once the table has been read and saved again.
_NO_HEADING = re.compile(r"X(\.?1)?|\.\.\.1|Unnamed: 0|index")


def looks_numeric(text: str) -> bool:
    """Meant as a number, whatever its decimal and thousands marks."""
    return bool(_NUMBER.fullmatch(text))


def is_heading_of_names(heading: str) -> bool:
    return bool(_NAMES.fullmatch(heading))


def holds_row_numbers(table: Table, position: int) -> bool:
    """Whether a column is the numbers that R or pandas put before each row, and so no data."""
    heading = table.columns[position]
    if position > 1 or not (heading == table.row_names or _NO_HEADING.fullmatch(heading)):
        return False
    cells = table.text(position)
    return len(set(cells)) == len(cells) and all(re.fullmatch(r"0|[1-9]\d*", c) for c in cells)


def holds_words(table: Table, position: int) -> bool:
    """Whether a column has text and no number. A stray word among numbers stays an error."""
    if looks_numeric(str(table.cells[position][0].as_py())):
        return False
    cells = set(table.text(position)) - set(MISSING)
    return bool(cells) and not any(map(looks_numeric, cells))


def numeric_columns(table: Table, excluded: Sequence[str]) -> list[str]:
    unwanted = {name.casefold() for name in excluded}
    found = [
        name
        for position, name in enumerate(table.columns)
        if name.casefold() not in unwanted
        and not (holds_words(table, position) or holds_row_numbers(table, position))
    ]
    if not found:
        raise PicncError(f"{table.name} has no column of values beside those that name its rows.")
    return found
