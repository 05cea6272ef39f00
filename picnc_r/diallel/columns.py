"""The columns that name factors and parents."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from picnc_r.errors import PicncError, first_few
from picnc_r.io.ids import in_one_case
from picnc_r.io.phenotypes import factor_levels, factor_parts, joined_levels, lacks_level
from picnc_r.io.table import MISSING, Table


def factor_codes(table: Table, columns: Sequence[str], rows: np.ndarray) -> list[np.ndarray]:
    """Each column's levels as 0, 1, 2 and so on, in the given rows."""
    codes, used = [], np.isin(np.arange(len(table)), rows)
    for name in table.rejoined(columns):
        parts = {column: factor_levels(table, column) for column in factor_parts(table, name)}
        for column, levels in parts.items():
            table.require_filled(column, used & lacks_level(table, levels))
        codes.append(pd.factorize(joined_levels(list(parts.values()))[rows], sort=True)[0])
    return codes


def parent_names(table: Table, columns: tuple[str, str], rows: np.ndarray) -> np.ndarray:
    """Mothers and fathers, 2 by rows. A parent's own plots may name it only as `genotype`."""
    if table.require(columns[0]) == table.require(columns[1]):
        raise PicncError(f"--parents names {columns[0]!r} twice. Give the mother and the father.")
    names = np.stack([table.levels(column)[rows] for column in columns])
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
    return in_one_case(names.ravel(), table, " and ".join(columns)).reshape(names.shape)
