"""A table of plots: its traits, environments, design and grid, read and checked."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.core.errors import PicncError, first_few, require_distinct
from picnc_r.io import phenotypes as columns
from picnc_r.io.names import in_one_case
from picnc_r.io.repeats import query_repeats, require_recurring_ids
from picnc_r.io.table import Table, looks_numeric
from picnc_r.methods.trials.field import Spatial
from picnc_r.methods.trials.plots import Plots, with_grids_apart

Trial = tuple[str, str, Plots]  # the trait, the environment and their plots


@dataclass(frozen=True, kw_only=True)
class FieldOptions:
    """The design and the field."""

    design: Annotated[Sequence[str], "fixed factors, such as rep,set; nest one as rep:block"] = ()
    blocks: Annotated[Sequence[str], "random factors, such as rep:block"] = ()
    covariates: Annotated[Sequence[str], "numbers to fit as slopes, such as a stand count"] = ()
    factors: Annotated[Sequence[str], "as ``design``, for numbers that look like measurements"] = ()
    row: Annotated[str | None, "column of the plots' rows in the field"] = None
    col: Annotated[str | None, "column of the plots' columns in the field"] = None
    spatial: Annotated[Spatial, "AR1 x AR1 residuals; auto tests for a trend"] = "auto"


@dataclass(frozen=True, eq=False)
class FieldBook:
    table: Table
    traits: dict[str, np.ndarray]
    id_column: str
    used: set[str]  # the table's columns that say nothing more of a genotype or environment
    plots: pd.DataFrame  # env, id and data_row
    design: pd.DataFrame
    blocks: pd.DataFrame
    covariates: pd.DataFrame
    places: pd.DataFrame

    def trials(self) -> Iterator[Trial]:
        for trait, values in self.traits.items():
            for env, rows in self.plots.assign(value=values).dropna().groupby("env"):
                where = f"{self.table.name}: for {trait} in {env!r}"
                design, blocks, covariates, places = (
                    part.loc[rows.index]
                    for part in (self.design, self.blocks, self.covariates, self.places)
                )
                places = places if places.notna().all(axis=None) else places[[]]
                if places.size:
                    places = with_grids_apart(places, design.join(blocks))
                    _require_grid(where, places, rows["data_row"])
                parts = design, blocks.loc[:, (blocks != "").any()], covariates, places
                yield (
                    trait,
                    str(env),
                    Plots(where, self.id_column, rows["id"], rows["value"], *parts),
                )

    def described(self, means: pd.DataFrame) -> pd.DataFrame:
        """With the columns that describe an environment or a genotype, such as its parents."""
        taken = {name.casefold() for name in (*self.used, *means.columns, "")}
        for position, name in enumerate(self.table.columns):
            if name.casefold() in taken:
                continue
            taken.add(name.casefold())
            for key in ("env", "id"):
                pairs = pd.DataFrame(
                    {"key": self.plots[key], "value": self.table.text(position)}
                ).drop_duplicates()
                if pairs["key"].is_unique:
                    means[name] = means[key].map(pairs.set_index("key")["value"])
                    self.table.use(position)
                    break
        return means


def read_field_book(
    table: Table,
    trait: Sequence[str],
    id: str | None,
    env: str | None,
    only: str | None,
    keep_fillers: bool,
    field: FieldOptions,
) -> FieldBook:
    id, is_guess = columns.id_column(table, id, trait), id is None
    design, blocks, covariates, labels = map(
        table.rejoined, (field.design, field.blocks, field.covariates, field.factors)
    )
    labels += [name for name in (*design, *covariates) if table.is_factor(name)]
    covariates = [name for name in covariates if not table.is_factor(name)]
    factor_names = [*dict.fromkeys([*design, *labels]), *blocks]
    require_distinct([id, *factor_names, *covariates, "residual", "nugget"], "The model", "terms")
    table = table.without(~columns.rows_where(table, only), "rows not chosen")
    if not keep_fillers:
        table = table.without(columns.filler_plots(table, id), "filler plots")
    table, traits = _measured_plots(table, trait)
    env_column = _env_column(table, env, factor_names)
    envs = columns.joint_labels(table, [env_column]) if env_column else "all"
    plots = pd.DataFrame({"env": envs, "id": in_one_case(table.labels(id), table, id, envs)})
    factors = pd.DataFrame(
        {name: _levels(table, name, plots) for name in factor_names}, plots.index
    )
    columns.require_one_trait_a_column(table, traits, plots)
    for name in (name for name in design if name not in labels):
        _require_labels(table, name, factors[name])
    slopes = pd.DataFrame({n: _covariate(table, n, plots, traits) for n in covariates}, plots.index)
    places, cells = _places(table, plots, field), pd.concat([plots["env"], factors], axis=1)
    if is_guess:
        require_recurring_ids(table, id, plots, cells)
    advice = partial(_advice, env_column)
    for measured in (~np.isnan(y) for y in traits.values() if env != "none"):
        parts = table.where(measured), plots[measured], cells[measured]
        query_repeats(*parts, advice, trusts_headings=not env, has_blocks=True)
    _query_reused_labels(plots, factors, blocks)
    return FieldBook(
        table,
        traits,
        id,
        {*traits, id, env_column or "", table.row_names or "", *factor_names},
        plots.assign(data_row=table.data_rows),
        factors.drop(columns=blocks),
        factors[blocks],
        slopes,
        places,
    )


# --- The columns of the table.


def _measured_plots(table: Table, names: Sequence[str]) -> tuple[Table, dict[str, np.ndarray]]:
    """A plot without any value needs no name and no place in the design."""
    traits = columns.read_traits(table, names)
    for name, y in traits.items():
        log.count(f"plots without a value of {name}", np.isnan(y).sum())
    empty = np.isfinite(list(traits.values())).sum(axis=0) == 0
    return table.without(empty, "rows without a value"), {n: y[~empty] for n, y in traits.items()}


def _env_column(table: Table, env: str | None, design: Sequence[str]) -> str | None:
    if env:
        return None if env == "none" and not table.find(env) else env
    found = table.find("env")
    fitted = {table.find(part) for name in design for part in columns.factor_parts(table, name)}
    return None if found in fitted else found


def _levels(table: Table, name: str, plots: pd.DataFrame) -> pd.Categorical:
    """A design factor. An environment that did not have it may leave it blank throughout."""
    parts = []
    for column in columns.factor_parts(table, name):
        levels = columns.factor_levels(table, column)
        blank = pd.Series(columns.lacks_level(table, levels))
        throughout = blank.groupby(plots["env"]).transform("all")
        table.require_filled(column, (blank & ~throughout).to_numpy())
        parts.append(np.where(blank, "", levels))
    levels = columns.joined_levels(parts)
    factor = table.factor(name, levels)
    return factor.add_categories([""]).fillna("") if factor.isna().any() else factor


def _advice(env: str | None, column: str) -> str:
    apart = f"{env}:{column}" if env else column
    return (
        f"If it marks environments, give ``env={apart}``; if replicates or treatments, add it to "
        "``design``. To pool all rows, give ``env=none``."
    )


def _query_reused_labels(plots: pd.DataFrame, factors: pd.DataFrame, blocks: Sequence[str]) -> None:
    """Block 1 of two replicates is usually two blocks; sets, unlike blocks, keep their entries."""
    for outer, inner in itertools.permutations(factors, 2):
        frame = plots.assign(outer=factors[outer], inner=factors[inner])
        complete = frame.duplicated(["env", "id", "outer"]).mean() < 0.1
        recurs = frame.groupby(["env", "inner"])["outer"].nunique().median() > 1
        reshuffled = frame.groupby(["env", "id"])["inner"].nunique().median() > 1
        reshuffled &= frame.groupby(["env", "inner"])["id"].nunique().median() > 1
        is_finer = frame["inner"].nunique() > frame["outer"].nunique()
        is_also_nested = any({outer, inner} <= {*str(name).split(":")} for name in factors)
        if not (complete and recurs and reshuffled and is_finer) or is_also_nested:
            continue
        nested = f"``{'blocks' if inner in blocks else 'design'}={outer}:{inner}``"
        if re.search("(?i)bl(oc)?k", str(inner)):
            raise PicncError(
                f"{inner!r} has the same labels in every {outer!r}. If those are different blocks, "
                f"give {nested}. If a block runs through them all, give that and {inner} too."
            )
        log.warn(
            f"{inner!r} is fitted as the same thing in every {outer!r}, which suits rows or "
            f"columns. If it numbers the blocks within each, give {nested}."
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
            f"``design`` would make {len(counts):,} levels of it. Give ``covariates={name}`` to "
            f"fit a slope or, if its numbers do name levels, ``factors={name}``."
        )


def _where_used(table: Table, name: str, numbers: np.ndarray, plots: pd.DataFrame) -> pd.Series:
    """An environment that did not have a column may leave it blank throughout."""
    values = pd.Series(numbers)
    is_used = values.notna().groupby(plots["env"]).transform("any") | bool(values.isna().all())
    table.require_filled(name, (values.isna() & is_used).to_numpy())
    return values


def _covariate(
    table: Table, name: str, plots: pd.DataFrame, traits: dict[str, np.ndarray]
) -> pd.Series:
    if table.require(name) in traits:
        raise PicncError(f"{name!r} cannot be both a trait and a covariate.")
    return _where_used(table, name, table.numbers(name), plots).fillna(0)


def _positions(table: Table, name: str) -> np.ndarray:
    """Rows or columns: numbers, numbers after one word, such as R01, or letters from A."""
    text = pd.Series(table.text(name), dtype=object)
    labels = [label for label in text.unique() if label not in table.missing]
    numbered = [re.fullmatch(r"([A-Z]+)[ _.-]?(\d+)", label.upper()) for label in labels]
    if all(numbered) and len({match[1] for match in numbered if match}) == 1:
        places = [int(match[2]) for match in numbered if match]
    elif all(re.fullmatch("[A-Za-z]", label) for label in labels):
        places = [ord(label.upper()) - ord("A") + 1 for label in labels]
    else:
        return table.numbers(name)
    return text.map(dict(zip(labels, places, strict=True))).to_numpy(float)


def _require_grid(where: str, places: pd.DataFrame, data_rows: pd.Series) -> None:
    if (twice := places.duplicated(keep=False)).any():
        raise PicncError(
            f"{where}, data rows {first_few(data_rows[twice])} share their row and column with "
            "another plot. Correct them or, if each trial has its own grid, add the column of the "
            "trials to ``design``."
        )
    for axis in places if (places.nunique() > 1).all() else ():
        if places[axis].is_unique:
            raise PicncError(
                f"{where}, every plot has a ``{axis}`` of its own "
                f"({first_few(places[axis].astype(int), 3)}), so these are the numbers of plots. "
                "Give each plot's place across the field, such as 3 for plots 103 and 203."
            )


def _places(table: Table, plots: pd.DataFrame, field: FieldOptions) -> pd.DataFrame:
    if not (field.row and field.col):
        if field.row or field.col or field.spatial.startswith("ar1"):
            raise PicncError("A spatial model needs both ``row`` and ``col``.")
        return plots[[]]
    named = {"row": field.row, "col": field.col}
    places = pd.DataFrame(
        {
            axis: _where_used(table, name, _positions(table, name), plots)
            for axis, name in named.items()
        }
    )
    for axis, name in named.items():
        values = places[axis].dropna()
        if len(unfit := values.index[(values % 1 != 0) | (values - values.min() > 1e6)]):
            raise PicncError(
                f"{table.name}: {name!r} is not the number of a row or column in data rows "
                f"{first_few(table.data_rows[unfit])}. Number them 1, 2, 3 across the field."
            )
    return places
