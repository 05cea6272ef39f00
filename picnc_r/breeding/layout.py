"""The phenotype table's traits, groups, environments, covariates and weights."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from picnc_r.breeding.options import RecordOptions
from picnc_r.breeding.records import Records
from picnc_r.errors import PicncError, first_few
from picnc_r.io.phenotypes import factor_levels, joint_labels, read_traits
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
    covariates = {name: _covariate(table, name) for name in table.rejoined(options.covariates)}
    covariates |= {name: _levels(table, name) for name in table.rejoined(options.factors)}
    if both := [name for name in covariates if table.require(name) in traits]:
        raise PicncError(f"{first_few(both)} cannot be both a trait and a covariate.")
    groups = joint_labels(table, options.by) if options.by else nothing
    envs = joint_labels(table, [env]) if env else nothing
    frame = pd.DataFrame(covariates, index=range(len(nothing)))
    return Layout(records, traits, groups, envs, frame, _record_weights(table, options))


def _levels(table: Table, name: str) -> pd.Series:
    text = pd.Series(factor_levels(table, name), dtype=object)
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
            f"{first_few(table.data_rows[values <= 0])}. Correct or remove those rows."
        )
    return values**-2 if options.se else values
