"""The phenotype table's traits, groups, environments, covariates and weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from picnc_r.breeding.options import RecordOptions
from picnc_r.breeding.records import Records
from picnc_r.errors import PicncError, first_few
from picnc_r.io.table import Table
from picnc_r.io.value_columns import looks_numeric
from picnc_r.running import journal


@dataclass(frozen=True, eq=False)
class Layout:
    """The table's columns, read and checked before any genotype is."""

    records: Records
    traits: Mapping[str, np.ndarray]
    groups: np.ndarray
    envs: np.ndarray
    covariates: pd.DataFrame  # numbers or text; NaN where missing
    weights: np.ndarray

    @property
    def largest(self) -> int:
        """The records in the largest analysis."""
        counts = (pd.Series(self.groups[~np.isnan(y)]).value_counts() for y in self.traits.values())
        return max(int(count.max()) for count in counts)


def lay_out(records: Records, options: RecordOptions, env: str | None = None) -> Layout:
    table, nothing = records.table, np.full(len(records.ids), "", object)
    traits = read_traits(table, options.trait)
    covariates = {name: _covariate(table, name) for name in options.covariates}
    covariates |= {name: _levels(table, name) for name in options.factors}
    if both := [name for name in covariates if table.require(name) in traits]:
        raise PicncError(f"{first_few(both)} cannot be both a trait and a covariate.")
    groups = joint_labels(table, options.by) if options.by else nothing
    envs = joint_labels(table, [env]) if env else nothing
    frame = pd.DataFrame(covariates, index=range(len(nothing)))
    return Layout(records, traits, groups, envs, frame, _record_weights(table, options))


def read_traits(table: Table, names: Sequence[str]) -> dict[str, np.ndarray]:
    traits = {table.require(name): table.numbers(name) for name in names}
    if empty := [name for name, values in traits.items() if np.isnan(values).all()]:
        raise PicncError(f"{table.name} has no value of {first_few(empty)}. Name another --trait.")
    return traits


def joint_labels(table: Table, columns: Sequence[str]) -> np.ndarray:
    """The levels of several columns together. A name such as `site:year` stands for two."""
    names = [part for name in columns for part in ([name] if table.find(name) else name.split(":"))]
    for name in names:
        query_missing_codes(table, name)
    labels = table.labels(names[0])
    for name in names[1:]:
        labels = labels + ":" + table.labels(name)
    return labels


def query_missing_codes(table: Table, column: str) -> None:
    """R writes NA for a missing level, and NA may as well be a name."""
    if codes := sorted(set(table.text(column)) & set(table.missing) - {""}):
        journal.warn(
            f"{table.name}: in the column {column!r}, {first_few(codes)} is taken as a level like "
            "any other. If it means missing, correct or remove those rows."
        )


def _levels(table: Table, name: str) -> pd.Series:
    text = pd.Series(table.text(name), dtype=object)
    return text.mask(text.isin(table.missing))


def _covariate(table: Table, name: str) -> pd.Series:
    """Mostly numbers means numbers, so that a typing slip is refused and not made a level."""
    levels = _levels(table, name)
    if levels.dropna().map(looks_numeric).astype(bool).mean() < 0.5:
        return levels
    values = pd.Series(table.numbers(name))
    if 2 < values.nunique() <= 30 and (values.dropna() % 1 == 0).all():
        journal.note(f"{name} is fitted as a slope; if its numbers name levels, use --factors")
    return values


def _record_weights(table: Table, options: RecordOptions) -> np.ndarray:
    if options.se and options.record_weights:
        raise PicncError("Give --se or --record-weights, not both.")
    if not (column := options.se or options.record_weights):
        return np.ones(len(table))
    values = table.numbers(column)
    if (values <= 0).any():
        raise PicncError(
            f"{table.name}: {column!r} is not positive in data rows "
            f"{first_few(np.flatnonzero(values <= 0) + 1)}. Correct or remove those rows."
        )
    return values**-2 if options.se else values
