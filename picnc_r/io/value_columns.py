"""Tell a wide table's columns of values from its names and remarks."""

import re
from collections.abc import Sequence

from picnc_r.errors import PicncError
from picnc_r.io.table import MISSING, Table

_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,\s]*([eE][-+]?\d+)?")


def looks_numeric(text: str) -> bool:
    """Meant as a number, whatever its decimal and thousands marks."""
    return bool(_NUMBER.fullmatch(text))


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
        if name.casefold() not in unwanted and not holds_words(table, position)
    ]
    if not found:
        raise PicncError(f"{table.name} has no column of values beside those that name its rows.")
    return found
