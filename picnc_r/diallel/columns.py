"""The columns that choose rows, and name factors and parents."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from picnc_r.errors import PicncError, first_few
from picnc_r.io.table import MISSING, Table


def rows_where(table: Table, condition: str | None) -> np.ndarray:
    """The rows that `--only COLUMN=VALUE` keeps."""
    if condition is None:
        return np.ones(len(table), dtype=bool)
    column, equals, value = condition.partition("=")
    if not equals:
        raise PicncError(f"--only is {condition!r}; write it as COLUMN=VALUE.")
    text = table.text(column)
    if value.strip() not in text:
        raise PicncError(
            f"{table.name}: no row has {condition}. That column holds {first_few(pd.unique(text))}."
        )
    return text == value.strip()


def factor_codes(table: Table, columns: Sequence[str], rows: np.ndarray) -> list[np.ndarray]:
    """Each column's levels as 0, 1, 2 and so on, in the given rows."""
    codes = []
    for column in columns:
        text = table.text(column)[rows]
        blank = pd.Series(text).isin(MISSING).to_numpy()
        if blank.any():
            raise PicncError(
                f"{table.name}: column {column!r} has no value in data rows "
                f"{first_few(np.sort(rows[blank]) + 1)}. Fill those cells or remove the rows."
            )
        codes.append(pd.factorize(text, sort=True)[0])
    return codes


def parent_names(table: Table, columns: tuple[str, str], rows: np.ndarray) -> np.ndarray:
    """Mothers and fathers, 2 by rows. A parent's own plots may name it only as `genotype`."""
    if table.require(columns[0]) == table.require(columns[1]):
        raise PicncError(f"--parents names {columns[0]!r} twice. Give the mother and the father.")
    names = np.stack([table.text(column)[rows] for column in columns])
    genotype = table.text("genotype")[rows] if table.find("genotype") else np.full(len(rows), "")
    # NA is a line's name only if that line is also a genotype, or is crossed with several others.
    mates = {name: set(names[::-1][names == name]) - {name} for name in MISSING[1:]}
    lines = {name for name, own in mates.items() if len(own) > 1 or name in genotype}
    blank = np.isin(names, list(set(MISSING) - lines))
    names = np.where(blank.all(axis=0), genotype, names)
    unnamed = (blank[0] != blank[1]) | (names == "").any(axis=0)
    if unnamed.any():
        raise PicncError(
            f"{table.name}: a parent is missing in data rows {first_few(rows[unnamed] + 1)}. "
            "Give a parent's own plots its name in both columns, and remove any checks."
        )
    return names
