"""The `blues` command."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from picnc_r.breeding.adjusted_means import AdjustedMeans, adjusted_means
from picnc_r.breeding.layout import joint_labels, read_traits
from picnc_r.breeding.options import IdColumn, Traits
from picnc_r.breeding.records import id_column
from picnc_r.breeding.reports.means import means_sections, means_summary
from picnc_r.io.table import Table
from picnc_r.io.tables import read_table
from picnc_r.running import journal
from picnc_r.running.command import command
from picnc_r.running.options import Source
from picnc_r.running.result import Result

if TYPE_CHECKING:
    pass

_COLUMNS = ["env", "id", "blue", "se", "n_plots", "trait"]


@command
def blues(
    phenotypes: Annotated[Source, "table of plots"],
    *,
    trait: Traits,
    id: IdColumn = None,
    env: Annotated[str | None, "column of the environments; join several as site:year"] = None,
    design: Annotated[Sequence[str], "design factors, such as rep,set; nest one as rep:block"] = (),
    drop_outliers: Annotated[bool, "leave out plots beyond 1.5 interquartile ranges"] = False,
) -> Result:
    """Each genotype's adjusted mean (eBLUE) and its standard error, in each environment."""
    table = read_table(phenotypes)
    traits, id = read_traits(table, trait), id_column(table, id)
    envs = joint_labels(table, [env]) if env else "all"
    plots = pd.DataFrame({"env": envs, "id": table.labels(id)})
    factors = pd.DataFrame({name: joint_labels(table, [name]) for name in design}, plots.index)
    _warn_of_reused_labels(plots, factors)
    means, outliers, summaries = [], [], []
    with threadpool_limits(1):
        for name, y in traits.items():
            journal.count(f"plots without a value of {name}", np.isnan(y).sum())
            for place, rows in plots.assign(value=y, trait=name).dropna().groupby("env"):
                outliers.append(_outliers(rows))
                kept = rows.drop(outliers[-1].index) if drop_outliers else rows
                data = kept["id"].to_numpy(), factors.loc[kept.index], kept["value"].to_numpy()
                fit = adjusted_means(*data, where=f"{table.name}: for {name} in {place!r}")
                means.append(fit.table.assign(env=place, trait=name)[_COLUMNS])
                summaries.append({"env": place, **_quality(fit, len(outliers[-1])), "trait": name})
    used = {*traits, id, env or "", *design}
    tables = {
        "blues": _with_descriptions(pd.concat(means, ignore_index=True), table, plots, used),
        "outliers": pd.concat(outliers, ignore_index=True),
        "environments": pd.DataFrame(summaries),
    }
    return Result(means_summary(tables, drop_outliers), tables, means_sections(tables))


def _warn_of_reused_labels(plots: pd.DataFrame, factors: pd.DataFrame) -> None:
    """Block 1 of two replicates is usually two blocks; sets, unlike blocks, keep their entries."""
    for outer, inner in itertools.permutations(factors, 2):
        frame = plots.assign(outer=factors[outer], inner=factors[inner])
        complete = frame.duplicated(["env", "id", "outer"]).mean() < 0.1
        recurs = frame.groupby(["env", "inner"])["outer"].nunique().median() > 1
        reshuffled = frame.groupby(["env", "id"])["inner"].nunique().median() > 1
        if (
            complete
            and recurs
            and reshuffled
            and frame["inner"].nunique() > frame["outer"].nunique()
        ):
            journal.warn(
                f"{inner!r} is fitted as the same thing in every {outer!r}, which suits rows or "
                f"columns. If it numbers the blocks within each, give --design {outer}:{inner}."
            )


def _outliers(rows: pd.DataFrame) -> pd.DataFrame:
    """Beyond Tukey's fences: 1.5 interquartile ranges from the quartiles."""
    lower, upper = np.quantile(rows["value"], [0.25, 0.75])
    low, high = lower - 1.5 * (upper - lower), upper + 1.5 * (upper - lower)
    listed = rows.assign(data_row=rows.index + 1, low=low, high=high)
    listed = listed[["env", "id", "data_row", "value", "low", "high", "trait"]]
    return listed[~rows["value"].between(low, high)]


def _quality(fit: AdjustedMeans, outliers: int) -> dict[str, float]:
    blue, error = fit.table["blue"], (fit.table["se"] ** 2).mean()
    return {
        "genotypes": len(blue),
        "plots": int(fit.table["n_plots"].sum()),
        "outliers": outliers,
        "mean": blue.mean(),
        "df": fit.freedom,
        "residual_variance": fit.residual_variance,
        "repeatability": np.clip(1 - error / blue.var(), 0, 1) if blue.var() > 0 else np.nan,
    }


def _with_descriptions(
    means: pd.DataFrame, table: Table, plots: pd.DataFrame, used: set[str]
) -> pd.DataFrame:
    """Columns that describe an environment or a genotype, such as parents, go along for `met`."""
    taken = {name.casefold() for name in (*used, *_COLUMNS, "")}
    for position, name in enumerate(table.columns):
        if name.casefold() in taken:
            continue
        taken.add(name.casefold())
        for key in ("env", "id"):
            pairs = pd.DataFrame(
                {"key": plots[key], "value": table.text(position)}
            ).drop_duplicates()
            if pairs["key"].is_unique:
                means[name] = means[key].map(pairs.set_index("key")["value"])
                break
    return means
