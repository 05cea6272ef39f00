"""The `blues` command."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from picnc_r.breeding import sections
from picnc_r.breeding.adjusted_means import AdjustedMeans, adjusted_means, fences
from picnc_r.breeding.analyses import joint_labels, read_traits
from picnc_r.breeding.options import IdColumn, Traits
from picnc_r.breeding.records import id_column
from picnc_r.errors import first_few
from picnc_r.io.table import Table
from picnc_r.io.tables import read_table
from picnc_r.report.page import Section
from picnc_r.running import journal
from picnc_r.running.command import command
from picnc_r.running.options import Source
from picnc_r.running.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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
    return Result(_summary(tables, drop_outliers), tables, _sections(tables))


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
    low, high = fences(rows["value"].to_numpy())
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


def _summary(tables: sections.Tables, dropped: bool) -> str:
    means, environments, outliers = tables["blues"], tables["environments"], len(tables["outliers"])
    journal.count("outlying plots dropped" if dropped else "outlying plots kept", outliers)
    if len(bare := environments.loc[environments["df"] == 0, "env"].unique()):
        journal.warn(f"No replication is left for standard errors in {first_few(bare)}")
    fate = "were dropped" if dropped else "were kept; --drop-outliers removes them"
    return (
        f"{len(means):,} adjusted means for {means['id'].nunique():,} genotypes in "
        f"{means['env'].nunique()} environment(s), each with a connected design."
        + f" {outliers:,} outlying plots {fate}."
        * bool(outliers)
    )


def _sections(tables: sections.Tables) -> list[Section]:
    def draw(figure: "Figure") -> None:
        for axes, rows in sections.panels(
            figure, sections.each_analysis(tables["blues"]), across=1
        ):
            names, values = zip(*rows.groupby("env")["blue"], strict=True)
            axes.boxplot(values, flierprops={"markersize": 3})
            axes.set_xticks(np.arange(len(names)) + 1, names, rotation=90 * (len(names) > 8))
            axes.set(ylabel="Adjusted mean")

    return [
        Section(
            "Environments",
            "Repeatability is the share of the variance among adjusted means that is not plot "
            "error. An environment near 0 says little about the genotypes.",
            draw,
            sections.shown(tables["environments"]),
            rows=80,
        ),
        Section(
            "Outlying plots",
            "Plots beyond 1.5 interquartile ranges of their environment. Check them against the "
            "field book: an outstanding genotype can land here too.",
            table=sections.shown(tables["outliers"]),
        ),
    ]
