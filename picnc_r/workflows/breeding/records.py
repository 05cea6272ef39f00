"""Phenotype records: who each row is, then its traits, groups, environments and covariates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.core.errors import PicncError, first_few
from picnc_r.core.options import Source
from picnc_r.io.names import aliases, respelled
from picnc_r.io.phenotypes import factor_levels, id_column, joint_labels, read_traits
from picnc_r.io.table import Table, TableOptions, holds_row_numbers
from picnc_r.io.table_formats import read_table
from picnc_r.methods.genomic.panel import Subjects
from picnc_r.methods.mixed.model import LEAST_ERROR
from picnc_r.workflows.breeding.options import RecordOptions

# --- The phenotype table: who each row is, and which hybrids have which parents.


@dataclass(frozen=True, eq=False)
class Records:
    table: Table
    ids: np.ndarray
    parents: np.ndarray | None  # rows by 2

    @property
    def genotyped_names(self) -> set[str]:
        """The names to look for in the genotypes."""
        if self.parents is None:
            return set(self.ids)
        return set(self.parents.ravel()) - {*self.table.missing, "*", "?"}  # as for a check

    def positions(self, ids: pd.Index) -> np.ndarray:
        """Each row's place among the subjects, or -1."""
        found = aliases(self.ids, ids) if self.parents is None else {}
        return ids.get_indexer(pd.Index([found.get(name, name) for name in self.ids]))

    def subjects(self, genotyped: pd.Index, source: str) -> tuple[Subjects, pd.Index]:
        """Everyone genotyped or, with parents, the distinct hybrids whose parents both are."""
        given = self.ids if self.parents is None else self.parents
        names = respelled(given, genotyped, self.table.name, source)
        wanted = set(names.ravel()) - {""}
        absent = sorted(wanted - set(genotyped))
        if len(absent) == len(wanted):
            hint = "" if self.parents is not None else ", or give ``parents`` if those are parents"
            raise PicncError(
                f"No name in {self.table.name} ({first_few(absent, 3)}) is in {source} "
                f"({first_few(genotyped, 3)}). Spell them alike{hint}."
            )
        if self.parents is None:
            subjects, ids = Subjects(len(genotyped)), genotyped
        else:
            first_rows = np.unique(self.ids, return_index=True)[1]  # so row order moves no fold
            pairs = genotyped.get_indexer(pd.Index(names[first_rows].ravel())).reshape(-1, 2)
            known = (pairs >= 0).all(axis=1)
            if known.sum() < 2:
                raise PicncError(
                    f"Fewer than two hybrids of {self.table.name} have both parents in {source}, "
                    f"which lacks {first_few(absent)}."
                )
            subjects = Subjects(len(genotyped), pairs[known])
            ids = pd.Index(self.ids[first_rows[known]])
        lost = pd.Index(self.ids[self.positions(ids) < 0]).unique().sort_values()
        log.count("individuals with genotypes", len(ids))
        log.count("individuals left out for lack of genotypes", len(lost))
        if len(lost):
            has_parents = self.parents is not None and absent
            lacks = f"; it lacks the parents {first_few(absent, 3)}" if has_parents else ""
            log.warn(
                f"Left out {len(lost):,} individuals of {self.table.name} ({first_few(lost, 3)}) "
                f"that have no genotype in {source}{lacks}"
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
    return table.without(empty, "rows without a name or a value")


def _hybrid_names(table: Table, pairs: np.ndarray) -> np.ndarray:
    """The column `id` if it names the crosses, and not, say, the rows; else mother/father."""
    crosses = pairs[:, 0] + "/" + pairs[:, 1]
    if table.find("id") and not (table.row_names == "id" and holds_row_numbers(table, 0)):
        ids = table.labels("id")
        if len(set(zip(ids, crosses, strict=True))) == len(set(ids)) == len(set(crosses)):
            return ids
    return crosses


# --- The phenotype table's traits, groups, environments, covariates and weights.

_SHARED_ERROR = 1.1  # an error variance so much over its relative one is overstated


@dataclass(frozen=True, eq=False)
class RecordLayout:
    """The table's columns, read and checked before any genotype is."""

    records: Records
    traits: Mapping[str, np.ndarray]
    groups: np.ndarray
    envs: np.ndarray
    covariates: pd.DataFrame  # floats, or Categoricals whose first level is the reference
    weights: np.ndarray
    known_errors: bool  # the weights are one over each record's error variance

    @property
    def largest(self) -> int:
        """The records in the largest analysis."""
        counts = (pd.Series(self.groups[~np.isnan(y)]).value_counts() for y in self.traits.values())
        return max(int(count.max()) for count in counts)


def lay_out(
    records: Records, options: RecordOptions, env: str | None = None, se_is_relative: bool = False
) -> RecordLayout:
    table, nothing = records.table, np.full(len(records.ids), "", object)
    traits = read_traits(table, options.trait)
    covariates = {name: _covariate(table, name) for name in table.rejoined(options.covariates)}
    covariates |= {name: _levels(table, name) for name in table.rejoined(options.factors)}
    if both := [name for name in covariates if table.require(name) in traits]:
        raise PicncError(f"{first_few(both)} cannot be both a trait and a covariate.")
    groups = joint_labels(table, options.by) if options.by else nothing
    envs = joint_labels(table, [env]) if env else nothing
    frame = pd.DataFrame(covariates, index=range(len(nothing)))
    known = bool(options.se) and not se_is_relative
    weights = _record_weights(table, traits, options, known)
    return RecordLayout(records, traits, groups, envs, frame, weights, known)


def _levels(table: Table, name: str) -> pd.Categorical:
    levels = factor_levels(table, name)
    return table.factor(name, np.where(pd.Series(levels).isin(table.missing), "", levels))


def _covariate(table: Table, name: str) -> np.ndarray | pd.Categorical:
    if not table.holds_numbers(name):
        return _levels(table, name)
    values = table.numbers(name)
    if 2 < len(distinct := np.unique(values[~np.isnan(values)])) <= 30 and not any(distinct % 1):
        log.note(f"{name} is fitted as a slope; if its numbers name levels, use ``factors``")
    return values


def _record_weights(
    table: Table, traits: Mapping[str, np.ndarray], options: RecordOptions, known: bool
) -> np.ndarray:
    """A long table holds other traits' errors too, which must not matter."""
    if options.se and options.record_weights:
        raise PicncError("Give ``se`` or ``record_weights``, not both.")
    weights = np.ones(len(table))
    if column := options.se or options.record_weights:
        for y in traits.values():
            rows = table.where(~np.isnan(y))
            values = _own_errors(rows, column) if known else rows.numbers(column)
            least = LEAST_ERROR * np.nanstd(y) if options.se and len(rows) else 0
            if (unfit := values <= least).any():
                constant = ", or drop ``se``: a trial in which the trait does not vary has no error"
                raise PicncError(
                    f"{table.name}: {column!r} is zero, next to it or below it in data rows "
                    f"{first_few(rows.data_rows[unfit])}. Correct or remove those rows"
                    f"{constant if options.se else ''}."
                )
            weights[~np.isnan(y)] = values**-2 if options.se else values
    return weights


def _own_errors(table: Table, column: str) -> np.ndarray:
    """After a spatial or random-block fit, much of the `se` of `blues` is the error of the trial's
    mean. All its BLUEs share that, and this model estimates the mean anew."""
    errors = table.numbers(column)
    if table.require(column) != "se" or not table.find("se_relative"):
        return errors
    own = table.numbers("se_relative")
    if not (errors**2 > _SHARED_ERROR * own**2).any():
        return errors
    log.note(f"{table.name}: ``se`` takes 'se_relative', without the error of each trial's mean")
    return own
