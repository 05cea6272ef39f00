"""The phenotype table: who each row is, and which hybrids have which parents."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from picnc_r.engines.kinship.subjects import Subjects
from picnc_r.errors import PicncError, first_few
from picnc_r.io.ids import aliases, respelled
from picnc_r.io.phenotypes import id_column, read_traits
from picnc_r.io.table import Table, TableOptions
from picnc_r.io.tables import read_table
from picnc_r.io.value_columns import holds_row_numbers
from picnc_r.running import journal
from picnc_r.running.options import Source


@dataclass(frozen=True, eq=False)
class Records:
    table: Table
    ids: np.ndarray
    parents: np.ndarray | None  # rows by 2

    @property
    def genotyped_names(self) -> set[str]:
        """The names to look for in the genotypes."""
        return set(self.ids if self.parents is None else self.parents.ravel())

    def positions(self, ids: pd.Index) -> np.ndarray:
        """Each row's place among the subjects, or -1."""
        found = aliases(self.ids, ids) if self.parents is None else {}
        return ids.get_indexer([found.get(name, name) for name in self.ids])

    def subjects(self, genotyped: pd.Index, source: str) -> tuple[Subjects, pd.Index]:
        """Everyone genotyped or, with parents, the distinct hybrids whose parents both are."""
        given = self.ids if self.parents is None else self.parents
        names = respelled(given, genotyped, self.table.name, source)
        wanted = set(names.ravel()) - {""}
        absent = sorted(wanted - set(genotyped))
        if len(absent) == len(wanted):
            hint = "" if self.parents is not None else ", or give --parents if those are parents"
            raise PicncError(
                f"No name in {self.table.name} ({first_few(absent, 3)}) is in {source} "
                f"({first_few(genotyped, 3)}). Spell them alike{hint}."
            )
        if self.parents is None:
            subjects, ids = Subjects(len(genotyped)), genotyped
        else:
            first_rows = np.unique(self.ids, return_index=True)[1]  # so row order moves no fold
            pairs = genotyped.get_indexer(names[first_rows].ravel()).reshape(-1, 2)
            known = (pairs >= 0).all(axis=1)
            if known.sum() < 2:
                raise PicncError(
                    f"Fewer than two hybrids of {self.table.name} have both parents in {source}, "
                    f"which lacks {first_few(absent)}."
                )
            subjects = Subjects(len(genotyped), pairs[known])
            ids = pd.Index(self.ids[first_rows[known]])
        lost = pd.Index(self.ids[self.positions(ids) < 0]).unique().sort_values()
        journal.count("individuals with genotypes", len(ids))
        journal.count("individuals left out for lack of genotypes", len(lost))
        if len(lost):
            lacks = f"; it lacks the parents {first_few(absent, 3)}" * (self.parents is not None)
            journal.warn(
                f"Left out {len(lost):,} individuals of {self.table.name} ({first_few(lost, 3)}) "
                f"that have no genotype in {source}{lacks * bool(absent)}"
            )
        return subjects, ids


def read_records(
    source: Source,
    id: str | None,
    parents: tuple[str, str] | None,
    traits: Sequence[str] = (),
    options: TableOptions | None = None,
) -> Records:
    table = read_table(source, options=options)
    if parents is None:
        id = id_column(table, id, traits)
        table = _without_empty_plots(table, id, traits)
        return Records(table, table.labels(id), None)
    pairs = np.column_stack([table.levels(column) for column in parents])
    ids = table.labels(id) if id else _hybrid_names(table, pairs)
    crosses = pd.DataFrame(np.sort(pairs, axis=1)).assign(id=ids).drop_duplicates()
    if len(doubtful := crosses["id"][crosses["id"].duplicated()].unique()):
        raise PicncError(
            f"{table.name} gives the hybrids {first_few(doubtful)} more than one pair of parents. "
            "Correct those rows."
        )
    return Records(table, ids, pairs)


def _without_empty_plots(table: Table, id: str, traits: Sequence[str]) -> Table:
    empty = table.text(id) == ""
    if not (traits and empty.any()):
        return table
    empty &= np.isnan(list(read_traits(table, traits).values())).all(axis=0)
    journal.count("rows without a name or a value", empty.sum())
    return table.where(~empty)


def _hybrid_names(table: Table, pairs: np.ndarray) -> np.ndarray:
    """The column `id` if it names the crosses, and not, say, the rows; else mother/father."""
    crosses = pairs[:, 0] + "/" + pairs[:, 1]
    if table.find("id") and not (table.row_names == "id" and holds_row_numbers(table, 0)):
        ids = table.labels("id")
        if len(set(zip(ids, crosses, strict=True))) == len(set(ids)) == len(set(crosses)):
            return ids
    return crosses
