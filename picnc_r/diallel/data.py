"""Read a diallel: its samples, their pedigree and their profiles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from picnc_r.errors import PicncError, first_few
from picnc_r.io.table import MISSING, Table
from picnc_r.io.tables import read_table
from picnc_r.io.value_columns import holds_words
from picnc_r.running import journal
from picnc_r.running.options import Source


@dataclass(frozen=True, eq=False)
class Diallel:
    sheet: Table  # the samples table, for its further columns
    samples: pd.DataFrame  # genotype, mother, father, is_hybrid and row of `sheet`, by sample
    profiles: pd.DataFrame  # by sample, for those that have one; in the file's order

    @property
    def profiled(self) -> pd.DataFrame:
        """The samples that have a profile, in an order that no file's order affects."""
        return self.samples[self.samples.index.isin(self.profiles.index)]

    def factors(self, columns: Sequence[str], samples: pd.DataFrame) -> list[np.ndarray]:
        return factor_codes(self.sheet, columns, samples["row"].to_numpy())

    def only(self, condition: str | None) -> "Diallel":
        kept = self.samples[rows_where(self.sheet, condition)[self.samples["row"]]]
        profiles = self.profiles[self.profiles.index.isin(kept.index)]
        if profiles.empty:
            raise PicncError(f"--only {condition} leaves no sample that has a profile.")
        return replace(self, samples=kept, profiles=profiles)


def read_diallel(profiles: Source, samples: Source) -> Diallel:
    sheet = read_table(samples)
    pedigree = _pedigree(sheet)
    return Diallel(sheet, pedigree, _profiles(read_table(profiles), pedigree.index, sheet))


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


def _pedigree(sheet: Table) -> pd.DataFrame:
    names = pd.Index(sheet.labels("sample"), name="sample")
    _refuse_repeats(names, "samples", sheet)
    genotype = pd.Series(sheet.labels("genotype"), names)
    samples = pd.DataFrame({"genotype": genotype, "row": np.arange(len(sheet))})
    for side, synonym in (("mother", "female"), ("father", "male")):
        parent = pd.Series(sheet.text(sheet.require(side, synonym)), names)
        unknown = parent.isin({*MISSING, "0"} - set(genotype))
        samples[side] = parent.mask(unknown, genotype)
    own = samples[["mother", "father"]].eq(genotype, axis=0)
    samples["is_hybrid"] = ~own["mother"]
    pedigrees = samples.drop_duplicates(["genotype", "mother", "father"])
    crosses = pedigrees[pedigrees["is_hybrid"]]
    faults = {
        "have only one parent": genotype[own["mother"] != own["father"]],
        "have different parents in different rows": pedigrees["genotype"][
            pedigrees.duplicated("genotype")
        ],
        "are the same cross under different names": crosses["genotype"][
            crosses.duplicated(["mother", "father"], keep=False)
        ],
        "have another name as both parents": crosses["genotype"][
            crosses["mother"] == crosses["father"]
        ],
    }
    for fault, offenders in faults.items():
        if len(offenders):
            raise PicncError(
                f"{sheet.name}: the genotypes {first_few(offenders.unique())} {fault}. A hybrid "
                "has one name, one mother and one father; a parent has itself or nothing as both."
            )
    return samples.sort_values(["genotype", "sample"])


def _profiles(table: Table, samples: pd.Index, sheet: Table) -> pd.DataFrame:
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
    _refuse_repeats(levels.index, "samples", table)
    _refuse_repeats(levels.columns, "features", table)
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


def _refuse_repeats(names: pd.Index, what: str, table: Table) -> None:
    if names.has_duplicates:
        repeated = first_few(names[names.duplicated()].unique())
        raise PicncError(f"{table.name} lists the {what} {repeated} twice. Give each its own name.")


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
