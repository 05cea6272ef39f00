"""The `blues` command, then its report."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from picnc_r.core import journal
from picnc_r.core.errors import PicncError, first_few
from picnc_r.core.options import Source
from picnc_r.io import phenotypes as columns
from picnc_r.io.names import in_one_case
from picnc_r.io.table import Table, TableOptions
from picnc_r.io.table_formats import read_table
from picnc_r.methods.least_squares import AdjustedMeans, DesignError, adjusted_means
from picnc_r.results import BluesResult
from picnc_r.runtime.command import command
from picnc_r.runtime.report import Section, name_ticks
from picnc_r.workflows.breeding import figures
from picnc_r.workflows.breeding.options import IdColumn, Traits

if TYPE_CHECKING:
    from matplotlib.figure import Figure


# --- The `blues` command.

_COLUMNS = ["env", "id", "blue", "se", "n_plots", "trait"]


@command
def blues(
    phenotypes: Annotated[Source, "table of plots"],
    *,
    trait: Traits,
    id: IdColumn = None,
    env: Annotated[
        str | None, "column of the environments (default: env); several as site:year; or none"
    ] = None,
    design: Annotated[Sequence[str], "design factors, such as rep,set; nest one as rep:block"] = (),
    only: Annotated[str | None, "COLUMN=VALUE: analyse only those rows"] = None,
    drop_outliers: Annotated[bool, "leave out plots beyond 1.5 interquartile ranges"] = False,
    keep_fillers: Annotated[
        bool, "take plots named filler, border and the like as entries"
    ] = False,
    reading: TableOptions,
) -> BluesResult:
    """Each genotype's adjusted mean (eBLUE) and its standard error, in each environment.

    Example: picnc_r.blues("plots.tsv", trait="yield", env="trial", design="rep", out="means")
    Reference: Barreto and others (2024), doi:10.1038/s41598-024-51792-3.
    """
    table = read_table(phenotypes, options=reading)
    id, design = columns.id_column(table, id, trait), table.rejoined(design)
    table = table.where(columns.rows_where(table, only))
    table, traits = _measured_plots(table if keep_fillers else _entries(table, id), trait)
    env_column = _env_column(table, env, design)
    envs = columns.joint_labels(table, [env_column]) if env_column else "all"
    plots = pd.DataFrame({"env": envs, "id": in_one_case(table.labels(id), table, id, envs)})
    factors = pd.DataFrame({name: _levels(table, name, plots) for name in design}, plots.index)
    columns.require_one_trait_a_column(table, traits, plots)
    _query_pooling(table, plots, factors, env)
    _warn_of_reused_labels(plots, factors)
    with threadpool_limits(1):
        tables = _each_environment(table, traits, plots, factors, drop_outliers)
    used = {*traits, id, env_column or "", table.row_names or "", *design}
    tables["blues"] = _with_descriptions(tables["blues"], table, plots, used)
    return BluesResult(means_summary(tables, drop_outliers), tables, means_sections(tables))


def _entries(table: Table, id: str) -> Table:
    fillers = columns.filler_plots(table, id)
    journal.count("filler plots", fillers.sum())
    if fillers.any():
        journal.note(
            f"{table.name}: set aside {fillers.sum():,} filler plots "
            f"({first_few(pd.unique(table.text(id)[fillers]), 3)}); --keep-fillers uses them"
        )
    return table.where(~fillers)


def _measured_plots(table: Table, names: Sequence[str]) -> tuple[Table, dict[str, np.ndarray]]:
    """A plot without any value needs no name and no place in the design."""
    traits = columns.read_traits(table, names)
    for name, y in traits.items():
        journal.count(f"plots without a value of {name}", np.isnan(y).sum())
    measured = np.isfinite(list(traits.values())).sum(axis=0) > 0
    return table.where(measured), {name: y[measured] for name, y in traits.items()}


def _env_column(table: Table, env: str | None, design: Sequence[str]) -> str | None:
    if env:
        return None if env == "none" and not table.find(env) else env
    found = table.find("env")
    fitted = {table.find(part) for name in design for part in columns.factor_parts(table, name)}
    return None if found in fitted else found


def _levels(table: Table, name: str, plots: pd.DataFrame) -> np.ndarray:
    """A design factor. An environment that did not have it may leave it blank throughout."""
    parts = []
    for column in columns.factor_parts(table, name):
        levels = columns.factor_levels(table, column)
        blank = pd.Series(columns.lacks_level(table, levels))
        throughout = blank.groupby(plots["env"]).transform("all")
        table.require_filled(column, (blank & ~throughout).to_numpy())
        parts.append(np.where(blank, "", levels))
    return columns.joined_levels(parts)


def _query_pooling(
    table: Table, plots: pd.DataFrame, factors: pd.DataFrame, env: str | None
) -> None:
    pooled = columns.pooled_environments(table, plots, pd.concat([plots["env"], factors], axis=1))
    if not pooled or env == "none":
        return
    first = pooled[0]
    finding = (
        f"{table.name}: genotypes recur over the levels of {first_few(pooled)} "
        f"({first_few(pd.unique(table.text(first)), 3)}), whose plots would be averaged together."
    )
    current = env or ("env" if table.find("env") else None)
    apart = f"Give --env {':'.join(filter(None, (current, first)))} to analyse each alone"
    if not env:
        raise PicncError(f"{finding} {apart}, or --env {current or 'none'} to pool them.")
    journal.warn(f"{finding} {apart}.")


def _each_environment(
    table: Table,
    traits: dict[str, np.ndarray],
    plots: pd.DataFrame,
    factors: pd.DataFrame,
    drop_outliers: bool,
) -> dict[str, pd.DataFrame]:
    """One environment whose design cannot be fitted does not stop the others."""
    means, outliers, summaries = [], [], []
    failures: dict[tuple[str, str], DesignError] = {}
    for name, values in traits.items():
        measured = plots.assign(data_row=table.data_rows, value=values, trait=name).dropna()
        for env, rows in measured.groupby("env"):
            place = str(env)
            outliers.append(_outliers(rows))
            kept = rows.drop(outliers[-1].index) if drop_outliers else rows
            ids, design, y = (
                kept["id"].to_numpy(),
                factors.loc[kept.index],
                kept["value"].to_numpy(),
            )
            where = f"{table.name}: for {name} in {place!r}"
            try:
                fit = adjusted_means(ids, design, y, where)
            except DesignError as error:
                failures[name, place] = error
                fit = adjusted_means(ids, design[[]], y, where)
            means.append(fit.table.assign(env=place, trait=name)[_COLUMNS])
            quality = _quality(fit, len(outliers[-1])) | {"adjusted": (name, place) not in failures}
            summaries.append({"env": place, **quality, "trait": name})
    if len(failures) == len(means):
        raise next(iter(failures.values()))
    for (name, place), failure in failures.items():
        journal.warn(f"The means of {name} in {place!r} are plain, not adjusted. {failure}")
    return {
        "blues": pd.concat(means, ignore_index=True),
        "outliers": pd.concat(outliers, ignore_index=True),
        "environments": pd.DataFrame(summaries),
    }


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
    listed = rows.assign(low=low, high=high)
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


# --- What `blues` says of the environments.


def means_summary(tables: figures.Tables, dropped: bool) -> str:
    means, environments, outliers = tables["blues"], tables["environments"], len(tables["outliers"])
    journal.count("outlying plots dropped" if dropped else "outlying plots kept", outliers)
    if len(bare := environments.loc[environments["df"] == 0, "env"].unique()):
        journal.warn(f"No replication is left for standard errors in {first_few(bare)}")
    fate = "were dropped" if dropped else "were kept; --drop-outliers removes them"
    plain = environments.loc[~environments["adjusted"], "env"].unique()
    designs = "each with a connected design"
    if len(plain):
        designs = f"but those of {first_few(plain)} are plain means: that design is not connected"
    return (
        f"{len(means):,} adjusted means for {means['id'].nunique():,} genotypes in "
        f"{means['env'].nunique()} environment(s), {designs}."
        + f" {outliers:,} outlying plots {fate}."
        * bool(outliers)
    )


def means_sections(tables: figures.Tables) -> list[Section]:
    def draw(figure: "Figure") -> None:
        traits = figures.each_analysis(tables["blues"])
        for axes, rows in figures.panels(figure, traits, height=3.4, across=1):
            names, values = zip(*rows.groupby("env")["blue"], strict=True)
            axes.boxplot(values, positions=range(len(names)), flierprops={"markersize": 3})
            name_ticks(axes, names)
            axes.set(ylabel="Adjusted mean")

    return [
        Section(
            "Environments",
            "Repeatability is the share of the variance among adjusted means that is not plot "
            "error. An environment near 0 says little about the genotypes.",
            draw,
            figures.shown(tables["environments"]),
            rows=80,
        ),
        Section(
            "Outlying plots",
            "Plots beyond 1.5 interquartile ranges of their environment. Check them against the "
            "field book: an outstanding genotype can land here too.",
            table=figures.shown(tables["outliers"]),
        ),
    ]
