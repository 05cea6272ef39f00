"""Read omics profiles, with samples in rows or in columns."""

import numpy as np
import pandas as pd

from picnc_r.errors import PicncError, first_few, require_distinct
from picnc_r.io.table import Table
from picnc_r.io.value_columns import holds_words
from picnc_r.running import journal


def profiles_of(table: Table, samples: pd.Index, sheet: Table) -> pd.DataFrame:
    key = table.columns.index(table.find("sample") or table.columns[0])
    others = [position for position in range(len(table.columns)) if position != key]
    down, across = pd.Index(table.labels(key)), pd.Index(table.columns)[others]
    in_rows, in_columns = down.isin(samples), across.isin(samples)
    if not (in_rows.any() or in_columns.any()):
        raise PicncError(
            f"{table.name} names none of the samples of {sheet.name} ({first_few(samples, 3)}). "
            f"Its rows are {first_few(down, 3)} and its columns {first_few(across, 3)}."
        )
    if in_rows.sum() == in_columns.sum() and not table.find("sample"):
        raise PicncError(
            f"{table.name}: both its rows and its columns are named like the samples. Put samples "
            "in rows, under the heading 'sample'."
        )
    if in_rows.sum() >= in_columns.sum():
        features = _feature_columns(table, others, sheet)
        levels = pd.DataFrame(table.matrix(features), down, pd.Index(table.columns)[features])
        strangers = down[~in_rows]
    else:
        values = table.matrix([others[i] for i in np.flatnonzero(in_columns)])
        levels, strangers = pd.DataFrame(values.T, across[in_columns], down), across[~in_columns]
    require_distinct(levels.index, table.name, "samples")
    require_distinct(levels.columns, table.name, "features")
    levels = levels[levels.index.isin(samples)]
    measured = levels.notna().to_numpy()
    if not measured.any():
        raise PicncError(f"{table.name} holds no levels for the samples of {sheet.name}.")
    for what, names in {
        "profiles that --samples does not list": strangers,
        "features without any value": levels.columns[~measured.any(axis=0)],
        "samples without a profile": samples.difference(levels.index[measured.any(axis=1)]),
    }.items():
        journal.count(what, len(names))
        if len(names):
            journal.note(f"{len(names):,} {what}: {first_few(names, 3)}")
    levels = levels.loc[measured.any(axis=1), measured.any(axis=0)]
    journal.count("samples with a profile", len(levels))
    journal.count("features", levels.shape[1])
    return levels.rename_axis(index="sample", columns=None)


def _feature_columns(table: Table, positions: list[int], sheet: Table) -> list[int]:
    """A column that the samples table has too, such as the trait, must not become a predictor."""
    described = {name.casefold() for name in sheet.columns}
    if {name.casefold() for name in table.columns} <= described:
        raise PicncError(
            f"{table.name} has no columns but those of --samples. Give the profiles and the "
            "description of the samples as two tables."
        )
    shared = [table.columns[i] for i in positions if table.columns[i].casefold() in described]
    if shared:
        journal.note(f"Not taken as features, since --samples has them: {first_few(shared)}")
    kept = [i for i in positions if table.columns[i] not in shared]
    if remarks := [i for i in kept if holds_words(table, i)]:
        journal.note(
            f"Not taken as features, being text: {first_few(table.columns[i] for i in remarks)}"
        )
    if len(remarks) == len(kept):
        raise PicncError(f"{table.name} has no column of numbers.")
    return [i for i in kept if i not in remarks]
