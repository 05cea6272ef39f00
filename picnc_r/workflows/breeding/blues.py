"""The `blues` command: read the plots, analyse each environment, and tabulate."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
import pandas as pd

from picnc_r.core import journal
from picnc_r.core.errors import PicncError, first_few, require_distinct
from picnc_r.core.options import Common, Source
from picnc_r.io import phenotypes as columns
from picnc_r.io.names import in_one_case
from picnc_r.io.table import Table, TableOptions, looks_numeric
from picnc_r.io.table_formats import read_table
from picnc_r.methods.mixed.engines import FastReml, RemlEngine, reml_engine
from picnc_r.results import BluesResult
from picnc_r.runtime.command import command
from picnc_r.runtime.tasks import run_tasks
from picnc_r.workflows.breeding.field_report import means_sections, means_summary
from picnc_r.workflows.breeding.field_trial import (
    DesignError,
    FieldFit,
    Plots,
    Spatial,
    components,
    extreme_single_plots,
    fit_field,
    studentised_outliers,
    tukey_outliers,
)
from picnc_r.workflows.breeding.goals import Direction
from picnc_r.workflows.breeding.options import IdColumn, Traits, TrialProtocol

_SECONDS_A_PLOT = 1e-4


@dataclass(frozen=True, kw_only=True)
class FieldOptions:
    """The design and the field."""

    design: Annotated[Sequence[str], "fixed factors, such as rep,set; nest one as rep:block"] = ()
    blocks: Annotated[Sequence[str], "random factors, such as rep:block"] = ()
    covariates: Annotated[Sequence[str], "numbers to fit as slopes, such as a stand count"] = ()
    factors: Annotated[Sequence[str], "as --design, for numbers that look like measurements"] = ()
    row: Annotated[str | None, "column of the plots' rows in the field"] = None
    col: Annotated[str | None, "column of the plots' columns in the field"] = None
    spatial: Annotated[Spatial, "AR1 x AR1 residuals; auto takes the model of lowest AIC"] = "auto"


@command
def blues(
    phenotypes: Annotated[Source, "table of plots"],
    *,
    trait: Traits,
    id: IdColumn = None,
    env: Annotated[
        str | None, "column of the environments (default: env); several as site:year; or none"
    ] = None,
    only: Annotated[str | None, "COLUMN=VALUE: analyse only those rows"] = None,
    drop_outliers: Annotated[bool, "leave out plots that their replicates contradict"] = False,
    keep_fillers: Annotated[
        bool, "take plots named filler, border and the like as entries"
    ] = False,
    protocol: TrialProtocol = "default",
    field: FieldOptions,
    direction: Direction,
    reading: TableOptions,
    common: Common,
) -> BluesResult:
    """Each genotype's adjusted mean (BLUE) and predicted value (BLUP), in each environment.

    Example: picnc_r.blues("plots.tsv", trait="yield", design="rep", blocks="rep:block",
        out="means")
    Reference: Barreto and others (2024), doi:10.1038/s41598-024-51792-3.
    """
    table = read_table(phenotypes, options=reading)
    id = columns.id_column(table, id, trait)
    design, blocks, covariates, labels = map(
        table.rejoined, (field.design, field.blocks, field.covariates, field.factors)
    )
    factor_names = [*dict.fromkeys([*design, *labels]), *blocks]
    require_distinct([id, *factor_names, *covariates, "residual", "nugget"], "The model", "terms")
    table = table.where(columns.rows_where(table, only))
    table, traits = _measured_plots(table if keep_fillers else _entries(table, id), trait)
    signs, env_column = direction.signs(traits), _env_column(table, env, factor_names)
    envs = columns.joint_labels(table, [env_column]) if env_column else "all"
    plots = pd.DataFrame({"env": envs, "id": in_one_case(table.labels(id), table, id, envs)})
    factors = pd.DataFrame(
        {name: _levels(table, name, plots) for name in factor_names}, plots.index
    )
    columns.require_one_trait_a_column(table, traits, plots)
    for name in design:
        _require_labels(table, name, factors[name])
    _query_pooling(table, plots, factors, env)
    _warn_of_reused_labels(plots, factors, blocks)
    layout = _Layout(
        table.name,
        id,
        plots.assign(data_row=table.data_rows),
        factors.drop(columns=blocks),
        factors[blocks],
        pd.DataFrame({n: _covariate(table, n, plots, traits) for n in covariates}, plots.index),
        _places(table, plots, field),
    )
    trials = list(layout.trials(traits))
    engine = _engine(common, trials, field)
    analyse = partial(_analysed, layout.plots, field.spatial, engine, protocol, drop_outliers)
    seconds = _SECONDS_A_PLOT * sum(len(plots) for *_, plots in trials)
    parts = run_tasks(
        analyse, trials, "Environments", engine.runs_in if seconds < 5 else "python", seconds
    )
    tables = _stacked(parts)
    used = {*traits, id, env_column or "", table.row_names or "", *factor_names}
    tables["blues"] = _with_descriptions(tables["blues"], table, plots, used)
    summary = means_summary(tables, signs)
    return BluesResult(summary, tables, means_sections(tables, signs, protocol == "paper"))


# --- The columns of the table.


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


def _warn_of_reused_labels(
    plots: pd.DataFrame, factors: pd.DataFrame, blocks: Sequence[str]
) -> None:
    """Block 1 of two replicates is usually two blocks; sets, unlike blocks, keep their entries."""
    for outer, inner in itertools.permutations(factors, 2):
        frame = plots.assign(outer=factors[outer], inner=factors[inner])
        complete = frame.duplicated(["env", "id", "outer"]).mean() < 0.1
        recurs = frame.groupby(["env", "inner"])["outer"].nunique().median() > 1
        reshuffled = frame.groupby(["env", "id"])["inner"].nunique().median() > 1
        reshuffled &= frame.groupby(["env", "inner"])["id"].nunique().median() > 1
        if (
            complete
            and recurs
            and reshuffled
            and frame["inner"].nunique() > frame["outer"].nunique()
        ):
            journal.warn(
                f"{inner!r} is fitted as the same thing in every {outer!r}, which suits rows or "
                f"columns. If it numbers the blocks within each, give "
                f"{'--blocks' if inner in blocks else '--design'} {outer}:{inner}."
            )


_DESIGN_WORDS = re.compile(
    r"(?i)rep|blo|blk|row|col|range|pass|set|group|trial|exp|batch|tier|strip|bed|plot|year|site"
    r"|loc|env|field|day|date|tray|bench|plate|run|level|code|id$"
)


def _require_labels(table: Table, name: str, levels: pd.Series) -> None:
    """A design puts about as many plots in each of its levels, and a measurement does not."""
    counts = levels[levels != ""].value_counts()
    if len(counts) < 3 or _DESIGN_WORDS.search(name) or not all(map(looks_numeric, counts.index)):
        return
    if counts.max() >= 3 * counts.min() or counts.min() == 1:
        raise PicncError(
            f"{table.name}: {name!r} looks like a measurement ({first_few(counts.index, 3)}), and "
            f"--design would make {len(counts):,} levels of it. Give --covariates {name} to fit a "
            f"slope or, if its numbers do name levels, --factors {name}."
        )


def _where_used(table: Table, name: str, plots: pd.DataFrame) -> pd.Series:
    """A column of numbers. An environment that did not have it may leave it blank throughout."""
    values = pd.Series(table.numbers(name))
    is_used = values.notna().groupby(plots["env"]).transform("any") | bool(values.isna().all())
    table.require_filled(name, (values.isna() & is_used).to_numpy())
    return values


def _covariate(
    table: Table, name: str, plots: pd.DataFrame, traits: dict[str, np.ndarray]
) -> pd.Series:
    if table.require(name) in traits:
        raise PicncError(f"{name!r} cannot be both a trait and a covariate.")
    return _where_used(table, name, plots).fillna(0)


def _places(table: Table, plots: pd.DataFrame, field: FieldOptions) -> pd.DataFrame:
    if not (field.row and field.col):
        if field.row or field.col or field.spatial.startswith("ar1"):
            raise PicncError("A spatial model needs both --row and --col.")
        return plots[[]]
    named = {"row": field.row, "col": field.col}
    places = pd.DataFrame({axis: _where_used(table, name, plots) for axis, name in named.items()})
    for axis, name in named.items():
        values = places[axis].dropna()
        if len(unfit := values.index[(values % 1 != 0) | (values - values.min() > 1e6)]):
            raise PicncError(
                f"{table.name}: {name!r} is not the number of a row or column in data rows "
                f"{first_few(table.data_rows[unfit])}. Number them 1, 2, 3 across the field."
            )
    return places


# --- Each trait in each environment.

_Trial = tuple[str, str, Plots]  # the trait, the environment and their plots
_Tables = dict[str, pd.DataFrame]


@dataclass(frozen=True, eq=False)
class _Layout:
    source: str
    id_column: str
    plots: pd.DataFrame  # env, id and data_row
    design: pd.DataFrame
    blocks: pd.DataFrame
    covariates: pd.DataFrame
    places: pd.DataFrame

    def trials(self, traits: dict[str, np.ndarray]) -> Iterator[_Trial]:
        for trait, values in traits.items():
            for env, rows in self.plots.assign(value=values).dropna().groupby("env"):
                where = f"{self.source}: for {trait} in {env!r}"
                design, blocks, covariates, places = (
                    part.loc[rows.index]
                    for part in (self.design, self.blocks, self.covariates, self.places)
                )
                places = places if places.notna().all(axis=None) else places[[]]
                if places.size and (twice := places.duplicated(keep=False)).any():
                    raise PicncError(
                        f"{where}, data rows {first_few(rows['data_row'][twice])} share their row "
                        "and column with another plot. Number them across the whole field, and "
                        "make separate fields separate environments."
                    )
                parts = design, blocks.loc[:, (blocks != "").any()], covariates, places
                yield (
                    trait,
                    str(env),
                    Plots(where, self.id_column, rows["id"], rows["value"], *parts),
                )


def _engine(common: Common, trials: Sequence[_Trial], field: FieldOptions) -> RemlEngine:
    is_spatial = field.spatial != "none" and any(plots.places.size for *_, plots in trials)
    largest = max((plots for *_, plots in trials), key=len)
    size = len(largest), len(largest.genotypes[1])
    reason = "lme4 takes longer to load than these fits take; --engine r uses it"
    return reml_engine(common.engine, "base" if is_spatial else "lme4", *size, reason=reason)


def _analysed(
    about: pd.DataFrame,
    spatial: Spatial,
    engine: RemlEngine,
    protocol: str,
    drop_outliers: bool,
    trial: _Trial,
) -> tuple[_Tables, DesignError | None]:
    """One environment whose design cannot be fitted does not stop the others."""
    (trait, env, plots), failure = trial, None
    if protocol == "paper":
        outliers = tukey_outliers(plots.y).assign(dropped=drop_outliers)
        plots = plots.without(outliers.index) if drop_outliers else plots
    try:
        fit = fit_field(plots, spatial, engine)
    except DesignError as error:
        fit, failure = fit_field(plots.unadjusted(), spatial, engine), error
    if protocol != "paper":
        outliers, fit = _screened(fit, spatial, engine, drop_outliers)
    listed = about.join(trial[2].y).loc[outliers.index.sort_values()].join(outliers)
    tables = {"outliers": listed.drop(columns="env"), **_tables(fit, about)}
    tables["environments"].insert(2, "outliers", len(listed))
    tables["environments"]["adjusted"] = failure is None
    for table in tables.values():
        table.insert(0, "env", env)
        table["trait"] = trait
    return tables, failure


def _screened(
    fit: FieldFit, spatial: Spatial, engine: RemlEngine, drop: bool
) -> tuple[pd.DataFrame, FieldFit]:
    """The outlying plots, and the fit to report. A gross one distorts the variances, and may hide
    others, so the search is then repeated on a fit without it."""
    found, clean = [], fit
    while True:
        plots, share = studentised_outliers(clean)
        found.append(plots.assign(dropped=drop))
        if len(plots) and (drop or share > 0.2):
            clean = fit_field(
                clean.plots.without(plots.index), spatial, engine if drop else FastReml()
            )
        if share <= 0.2:
            singles = extreme_single_plots(clean).assign(dropped=False)
            outliers = pd.concat([*found, singles])
            return outliers[~outliers.index.duplicated()], clean if drop else fit


def _tables(fit: FieldFit, about: pd.DataFrame) -> _Tables:
    plots, blues, (genotype, names) = fit.plots, fit.blues, fit.plots.genotypes
    # Without replicates nothing says how large the error is.
    known, several = 1.0 if fit.freedom else np.nan, len(names) > 1
    means = {"id": names, "blue": blues.values, "se": np.sqrt(blues.errors.clip(0)) * known}
    means |= {"n_plots": np.bincount(genotype), "blup": fit.blups, "reliability": fit.reliabilities}
    relative = blues.relative_errors / (1 - 1 / len(names)) if several else blues.errors
    means["se_relative"] = np.sqrt(relative) * known
    variances = components(fit.fixed)
    spread = blues.values.var(ddof=1) if several else 0
    quality = {
        "genotypes": len(names),
        "plots": len(plots),
        "mean": blues.values.mean(),
        "df": fit.freedom,
        "residual_variance": known
        * sum(v for n, v, *_ in variances if n in ("residual", "nugget")),
        "repeatability": np.clip(1 - relative.mean() * known / spread, 0, 1) if spread else np.nan,
        "genetic_variance": fit.genetic_variance,
        "sed": blues.sed * known if several else np.nan,
        "heritability": fit.heritability,
        "spatial": fit.spatial,
    }
    fits = [("random", name, each) for name, each in fit.candidates.items()]
    fits += [("fixed", fit.spatial, fit.fixed)] * bool(fit.freedom and not fit.borrows_variances)
    models = [
        (kind, name, name == fit.spatial, *row, each.loglik, each.aic)
        for kind, name, each in fits
        for row in components(each)
    ]
    named = ["component", "variance", "se", "at_boundary"]
    residuals = about.loc[plots.y.index, ["id", "data_row"]].join(plots.places.astype(int))
    return {
        "blues": pd.DataFrame(means),
        "environments": pd.DataFrame([quality]),
        "variances": pd.DataFrame(variances, columns=named).assign(
            variance=lambda t: t.variance * known
        ),
        "models": pd.DataFrame(
            models, columns=["genotypes", "spatial", "chosen", *named, "loglik", "aic"]
        ),
        "residuals": residuals.assign(
            value=plots.y, field_effect=fit.field_effects, residual=fit.residuals
        ),
    }


def _stacked(parts: Sequence[tuple[_Tables, DesignError | None]]) -> _Tables:
    failures = [(tables["environments"].iloc[0], error) for tables, error in parts if error]
    if len(failures) == len(parts):
        raise failures[0][1]
    for row, error in failures:
        journal.warn(
            f"The means of {row['trait']} in {row['env']!r} are plain, not adjusted. {error}"
        )
    names = ("blues", "outliers", "environments", "variances", "models", "residuals")
    return {name: pd.concat([t[name] for t, _ in parts], ignore_index=True) for name in names}


def _with_descriptions(
    means: pd.DataFrame, table: Table, plots: pd.DataFrame, used: set[str]
) -> pd.DataFrame:
    """Columns that describe an environment or a genotype, such as parents, go along for `met`."""
    taken = {name.casefold() for name in (*used, *means.columns, "")}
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
