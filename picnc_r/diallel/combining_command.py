"""The `diallel combining` command."""

from typing import Annotated

import numpy as np
import pandas as pd

from picnc_r.diallel import griffing
from picnc_r.diallel.columns import factor_codes, parent_names, rows_where
from picnc_r.diallel.combining_findings import combining_findings
from picnc_r.diallel.heterosis import heterosis
from picnc_r.diallel.options import (
    Design,
    Only,
)
from picnc_r.errors import PicncError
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
) -> Result:
    """General and specific combining ability, reciprocal effects and heterosis."""
    table = read_table(phenotypes)
    values, chosen = table.numbers(trait), rows_where(table, only)
    rows = np.flatnonzero(chosen & ~np.isnan(values))
    journal.count("plots", len(rows))
    journal.count("plots without the trait", chosen.sum() - len(rows))
    names, crosses = np.unique(parent_names(table, parents, rows), return_inverse=True)
    if len({frozenset(cross) for cross in crosses.T if cross[0] != cross[1]}) < 2:
        raise PicncError(f"{table.name}: fewer than two different crosses have {trait!r}.")
    if np.ptp(values[rows]) == 0:
        raise PicncError(f"{table.name}: {trait!r} is the same in every plot. Choose another.")
    nuisance = indicators(factor_codes(table, design, rows), len(rows))
    plots = griffing.Plots(pd.Index(names), crosses, values[rows], nuisance)
    method = method or plots.natural_method
    used = plots.for_method(method)
    journal.detail("method", method)
    effects, anova = griffing.combining_effects(used), griffing.combining_anova(used)
    return combining_findings(trait, method, effects, anova, heterosis(plots))
