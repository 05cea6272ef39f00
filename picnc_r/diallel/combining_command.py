"""The `diallel combining` command."""

from typing import Annotated

import numpy as np
import pandas as pd

from picnc_r.diallel import griffing
from picnc_r.diallel.columns import factor_codes, parent_names
from picnc_r.diallel.combining_findings import combining_findings
from picnc_r.diallel.heterosis import heterosis
from picnc_r.diallel.options import (
    Design,
    Only,
)
from picnc_r.errors import PicncError, first_few
from picnc_r.io.phenotypes import (
    filler_plots,
    pooled_environments,
    read_traits,
    require_one_trait_a_column,
    rows_where,
)
from picnc_r.io.table import Table, TableOptions
from picnc_r.io.tables import read_table
from picnc_r.running import journal
from picnc_r.running.command import command
from picnc_r.running.options import AtLeast, Source
from picnc_r.running.result import Result
from picnc_r.stats.two_way import indicators


@command
def combining(
    phenotypes: Annotated[Source, "table with one row a plot"],
    *,
    trait: Annotated[str, "column to analyse"],
    parents: Annotated[tuple[str, str], "columns of the mother and the father"] = (
        "mother",
        "father",
    ),
    design: Design = (),
    method: Annotated[
        int | None, "Griffing's method (default: the one that uses all the data)", AtLeast(1, 4)
    ] = None,
    only: Only = None,
    reading: TableOptions,
) -> Result:
    """General and specific combining ability, reciprocal effects and heterosis."""
    table = read_table(phenotypes, options=reading)
    (values,), chosen = read_traits(table, [trait]).values(), rows_where(table, only)
    fillers = chosen & filler_plots(table, parents[0])
    journal.count("filler plots", fillers.sum())
    chosen &= ~fillers
    rows = np.flatnonzero(chosen & ~np.isnan(values))
    journal.count("plots", len(rows))
    journal.count("plots without the trait", chosen.sum() - len(rows))
    names, crosses = np.unique(parent_names(table, parents, rows), return_inverse=True)
    if len({frozenset(cross) for cross in crosses.T if cross[0] != cross[1]}) < 2:
        raise PicncError(f"{table.name}: fewer than two different crosses have {trait!r}.")
    if np.ptp(values[rows]) == 0:
        raise PicncError(f"{table.name}: {trait!r} is the same in every plot. Choose another.")
    factors = factor_codes(table, design, rows)
    named = pd.DataFrame(
        {"": 0, **dict(zip(table.rejoined(design), factors, strict=True))}, range(len(rows))
    )
    _require_comparable(table.where(chosen & ~np.isnan(values)), trait, crosses, named)
    nuisance = indicators(factors, len(rows))
    plots = griffing.Plots(pd.Index(names), crosses, values[rows], nuisance)
    method = method or plots.natural_method
    used = plots.for_method(method)
    journal.detail("method", method)
    effects, anova = griffing.combining_effects(used), griffing.combining_anova(used)
    return combining_findings(trait, method, effects, anova, heterosis(plots))


def _require_comparable(
    plots: Table, trait: str, crosses: np.ndarray, design: pd.DataFrame
) -> None:
    """Plots of other traits or sites are no replicates of each other."""
    entries = pd.DataFrame(crosses.T)
    require_one_trait_a_column(plots, [trait], entries)
    if pooled := pooled_environments(plots, entries, design):
        column, levels = pooled[0], pd.unique(plots.text(pooled[0]))
        raise PicncError(
            f"{plots.name}: the crosses recur over the levels of {column!r} "
            f"({first_few(levels, 3)}), whose differences would count as error. Add {column} to "
            f"--design, or analyse one with --only {column}={levels[0]}."
        )
