"""From a formula and a table to the model that the solvers fit, or to the reason why not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.core.errors import PicncError, first_few, require_distinct
from picnc_r.methods.formula.fixed import FixedPart
from picnc_r.methods.formula.grammar import Formula, parse
from picnc_r.methods.formula.random import (
    Component,
    Matrices,
    components,
    on_levels,
    sides_of,
)
from picnc_r.methods.formula.records import Grouping, Records, labels, require_columns
from picnc_r.methods.formula.variables import Evaluated, Side
from picnc_r.methods.mixed.design import Design, independent_columns
from picnc_r.methods.mixed.equations import Residuals, beyond
from picnc_r.methods.mixed.forms import Independent, Same
from picnc_r.methods.mixed.frame import Frame, Interaction, Variable, Written
from picnc_r.methods.mixed.model import LEAST_ERROR, Model, Term
from picnc_r.methods.mixed.reml import Bounds, without_residual
from picnc_r.methods.mixed.structures import Identity


@dataclass(frozen=True, eq=False)
class Specification:
    text: str
    data: Records
    fixed: FixedPart
    components: Mapping[Component, Sequence[Term]]
    residual_groups: Sequence[str]  # the names of the residual variances that are estimated
    model: Model
    residuals: np.ndarray  # of least squares
    has_trace: bool  # of independent error, which only the solvers need


class Parsed:
    """A formula with each side parsed, and the columns that it needs."""

    def __init__(
        self, text: str, residual: str | None, weights: str | None, columns: Sequence[str]
    ) -> None:
        self.formula = formula = parse(text, residual, columns)
        self.response, self.fixed = Side.of(f"0 + {formula.response}"), Side.of(formula.fixed)
        self.sides = [sides_of(term) for term in formula.terms]
        self.groups = [name for term in formula.terms for name in term.group]
        if formula.residual.kind == "by":
            self.groups.append(formula.residual.column)
        plain = [*self.groups, *(axis for term in formula.terms for axis in term.axes)]
        plain += filter(None, [formula.residual.column, weights])
        require_columns(plain, columns)
        sides = [self.response, self.fixed, *(side for own in self.sides for side in own if side)]
        sources = {name: own for side in sides for name, own in side.columns_of(columns).items()}
        self.of_sides = set().union(*sources.values())
        self.labels = set(plain).union(*(own for n, own in sources.items() if n.startswith("C(")))
        self.columns = [name for name in columns if name in self.of_sides or name in plain]


def specify(
    text: str,
    table: pd.DataFrame,
    matrices: Mapping[str, Any],
    residual: str | None = None,
    weights: str | None = None,
    design: pd.DataFrame | None = None,
    for_r: bool = False,
) -> Specification:
    """The arguments are `lmm`'s. With `for_r`, the model names all its variables, as lme4 needs."""
    if table.columns.dtype != "str":
        table = table.rename(columns=str)
    parsed = Parsed(text, residual, weights, list(table.columns))
    formula, data = parsed.formula, _complete(table, parsed)
    y, evaluated = _response(parsed.response, data), Evaluated(parsed.fixed, data)
    given, found = Matrices(matrices, table), []
    for term, sides in zip(formula.terms, parsed.sides, strict=True):
        is_residual = term is formula.residual.term
        found += [replace(c, is_residual=is_residual) for c in components(term, sides, data, given)]
    found = _named_apart(found)
    if given.unused:
        raise PicncError(
            f"The formula does not use the matrices {first_few(given.unused)}. Name each in a "
            f"term, as in (1 | rel(id, {given.unused[0]}))."
        )
    if design is not None and len(design) != len(table):
        raise PicncError(f"``design`` has {len(design):,} rows, and ``data`` has {len(table):,}.")
    coded = None if design is None else design.iloc[data.rows]
    layout = _Layout.of(formula, found, evaluated, data)
    fixed = FixedPart(evaluated, None if layout.is_sparse else layout.env_name, coded)
    if fixed.dropped:
        log.warn(
            f"The fixed effects {first_few(fixed.dropped)} have no record, or follow from those "
            "before them, and are dropped"
        )
    response = formula.response.strip("`")
    frame = Frame(
        response, (layout.variables() if for_r else {}) | evaluated.variables, fixed.terms
    )
    model, terms = layout.model(y, fixed.design, frame)
    beyond_fixed = beyond(model)
    residuals = beyond_fixed(y[:, None] - fixed.design.times(fixed.design.origin(y))[:, None])[:, 0]
    model = _with_residual(model, residuals, formula, data, weights, terms)
    model = _identified(model, residuals, beyond_fixed, terms)
    groups = (
        layout.env.names if model.residual == "by env" else [""] if model.residual == "one" else []
    )
    has_trace = model.residual == "known" and formula.residual.kind != "known"
    shown = text.strip() + (f", residual = {residual}" if residual else "")
    return Specification(shown, data, fixed, terms, groups, model, residuals, has_trace)


def _named_apart(found: Sequence[Component]) -> list[Component]:
    """Terms of one group share its name, unless an effect's name would then mean two things."""
    named: list[Component] = []
    for c in found:
        alike = [o for o in found[: len(named)] if o.name == c.name]
        clashes = any(set(c.effect_names) & set(other.effect_names) for other in alike)
        named.append(replace(c, suffix=f".{len(alike)}") if clashes else c)
    return named


def _complete(table: pd.DataFrame, parsed: Parsed) -> Records:
    require_distinct(parsed.columns, "``data``", "columns")
    data = Records.of(table, parsed.columns, parsed.labels)
    if not len(data):
        raise PicncError(f"No row has a value in all of {first_few(parsed.columns, 10)}.")
    log.count("records", len(data))
    if left_out := len(table) - len(data):
        lacking = [name for name in parsed.columns if table[name].hasnans]
        log.count("rows with a gap", left_out)
        log.note(f"{left_out:,} rows lack {first_few(lacking)}, and are left out")
    return data


def _response(side: Side, data: Records) -> np.ndarray:
    found = list(Evaluated(side, data).variables.values())
    if len(found) != 1 or not isinstance(values := found[0], np.ndarray) or values.ndim != 1:
        raise PicncError(
            f"The response {side.text[4:]!r} must be one column of numbers. For several traits, "
            "stack them in one column, with a factor that names the trait."
        )
    return values


@dataclass(frozen=True, eq=False)
class _Layout:
    """Which grouping is the model's individuals, and which its environments. The likelihood is
    the same for any choice, but a table of the two has a far quicker solver."""

    components: Sequence[Component]
    individuals: Grouping
    env: Grouping
    data: Records

    @classmethod
    def of(
        cls, formula: Formula, found: Sequence[Component], fixed: Evaluated, data: Records
    ) -> "_Layout":
        leading = [c for c in found if c.written.matrix] or [c for c in found if c.factor]
        individuals = leading[0].group if leading else Grouping.of(data, [])
        found = [on_levels(c, individuals) or c for c in found] if leading else found
        factors = [c.factor for c in found if c.group is individuals]
        if any(c.written.matrix for c in found) and len(np.unique(individuals.codes)) < len(data):
            factors += [term[0] for term in fixed.side.terms if len(term) == 1]
        names = [name for name in filter(None, factors) if data.is_factor(name)]
        names = [formula.residual.column] if formula.residual.kind == "by" else names
        layout = cls(found, individuals, Grouping.of(data, names[:1]), data)
        return replace(layout, components=[layout._of_cells(c) for c in found])

    @property
    def env_name(self) -> str | None:
        return next(iter(self.env.columns), None)

    @property
    def is_sparse(self) -> bool:
        return not any(c.written.matrix for c in self.components)

    def _of_cells(self, c: Component) -> Component:
        """Beside a kinship, (1 | id:env) is best taken as each individual's own effects."""
        of_cells = c.group.columns == [*self.individuals.columns, self.env_name]
        if self.is_sparse or not of_cells or c.effects or c.written.axes:
            return c
        inner, structure = (
            Design.of_factor(self.env.codes, self.env.count),
            Identity(self.individuals.count),
        )
        return Component(
            c.written, self.individuals, structure, [Independent()], inner, None, self.env
        )

    def variables(self) -> dict[str, Variable]:
        """Those of the random terms, for lme4."""
        found: dict[str, Variable] = {}
        for k, c in enumerate(self.components):
            found |= {name: pd.Categorical(labels(self.data[name])) for name in c.columns}
            if c.effects and not c.effects.is_plain:
                found[f"effects{k + 1}"] = c.inner.dense()
        for c in self.components:
            found |= c.effects.variables if c.effects else {}
        return found

    def model(
        self, y: np.ndarray, fixed: Design, frame: Frame
    ) -> tuple[Model, dict[Component, list[Term]]]:
        terms, factors, covariates = {}, {}, {}
        for k, c in enumerate(self.components):
            key, design, over = str(k), None, None
            if c.group is not self.individuals:
                design, factors[key] = key, c.group.codes
            is_of_envs = c.factor and c.factor == self.env_name and c.inner.size > 1
            if (c.effects or c.within) and not is_of_envs:
                over, covariates[key] = key, c.inner
            effects: list[Interaction] = c.effects.side.terms if c.effects else [()]
            if c.effects and not c.effects.is_plain:
                effects = [(f"effects{k + 1}",)]
            written, source = Written(effects, tuple(c.columns)), c.written.matrix or ""
            terms[c] = [
                Term(c.name, c.structure, f, source, design, over, written) for f in c.forms
            ]
        each = [term for own in terms.values() for term in own]
        codes, ones = (self.individuals.codes, self.env.codes), np.ones(len(y))
        return Model(y, fixed, *codes, each, ones, "one", factors, covariates, frame), terms


def _with_residual(
    model: Model,
    residuals: np.ndarray,
    formula: Formula,
    data: Records,
    weights: str | None,
    terms: Mapping[Component, Sequence[Term]],
) -> Model:
    kind, column = formula.residual.kind, formula.residual.column
    if len(model) <= model.fixed.size or residuals.std() <= 1e-11 * np.abs(model.y).max():
        raise PicncError(
            f"{formula.response} does not vary beyond the {model.fixed.size:,} fixed effects in "
            f"these {len(model):,} rows, so there is no variance to estimate."
        )
    if weights and kind in ("known", "term"):
        raise PicncError("``weights`` scale independent residuals. Drop them, or ``residual``.")
    if kind == "known":
        errors = _positive(data, column, LEAST_ERROR * residuals.std())
        return replace(model, residual="known", residual_scale=errors**2)
    if kind == "term":
        residual = list(terms)[-1]
        _require_single_records(residual, data)
        return without_residual(model, residuals, residual.inner)
    if kind == "one" and not weights:
        return model
    scale = 1 / _positive(data, weights) if weights else model.residual_scale
    return replace(model, residual="by env" if kind == "by" else "one", residual_scale=scale)


def _positive(data: Records, name: str, least: float = 0.0) -> np.ndarray:
    values = np.full(len(data), np.nan) if data.is_factor(name) else data[name] * 1.0
    if (unfit := ~((values > least) & np.isfinite(values))).any():
        raise PicncError(
            f"{name!r} must be a number clearly above zero, and is not in the rows "
            f"{first_few(data.index[unfit])}."
        )
    return values


def _require_single_records(residual: Component, data: Records) -> None:
    inner, text = residual.inner, residual.written.text
    if inner.columns.shape[1] > 1 or (inner.values != 1).any():
        raise PicncError(f"``residual`` {text!r} needs one factor left of its bar, such as trait.")
    if (
        twice := pd.Index(residual.group.codes * inner.size + inner.columns[:, 0]).duplicated()
    ).any():
        remedy = "Name separate fields, as in site:ar1(row):ar1(col)."
        raise PicncError(
            f"Under ``residual`` {text!r}, the rows {first_few(data.index[twice])} would have the "
            "very same error as an earlier row. "
            + (remedy if residual.written.axes else "Name a finer unit, such as site:plot.")
        )


def _identified(
    model: Model,
    residuals: np.ndarray,
    beyond_fixed: Residuals,
    terms: Mapping[Component, Sequence[Term]],
) -> Model:
    """A term with a variance for each single record takes the residual's place."""
    lost = _unidentified(model, beyond_fixed, terms)
    if lost and lost.factor and lost.forms not in ([Same()], [Independent()]):
        absorbed = without_residual(model, residuals, lost.inner)
        if model.residual != "known" and not _unidentified(absorbed, beyond_fixed, terms):
            log.warn(
                f"{lost.written.text} has one record for each of its effects, so its variances "
                "include the residual's"
            )
            return absorbed
    if lost:
        raise PicncError(
            f"These records cannot estimate {lost.written.text!r}: some of its variances or "
            "covariances only repeat the fixed effects, the residual or an earlier term, or no "
            "level shows them. Drop it, or take a simpler form."
        )
    return model


def _unidentified(
    model: Model, beyond_fixed: Residuals, terms: Mapping[Component, Sequence[Term]]
) -> Component | None:
    """The first term with a parameter whose effect on V, beyond X, some others could have."""
    bounds, count = Bounds.of(model, np.ones(len(model))), len(model.parameters)
    if not count:
        return None
    waves = np.sin(np.arange(1.0, 2 * len(model) + count + 1) ** 2)
    theta = bounds.start + 0.1 * bounds.units * np.abs(waves[:count])
    probes, order = (
        waves[count:].reshape(-1, 2),
        np.roll(np.arange(count), count - model.spans[-1].start),
    )
    images = model.slopes_times(theta, np.hstack([beyond_fixed(probes), probes]))[order]
    projected = beyond_fixed(images[:, :, :2].transpose(1, 2, 0).reshape(len(model), -1))
    # An image is at rounding's size where the fixed effects take all of a term.
    sizes = np.sqrt(np.einsum("krc,krc->k", images[:, :, 2:], images[:, :, 2:]))
    lost = np.delete(order, independent_columns(projected.reshape(-1, count), 1e-7, sizes))
    if (lost >= model.spans[-1].start).any():
        raise PicncError(
            "The fixed effects leave no residual in some level of ``residual``, so its variance "
            "cannot be estimated. Remove that level, or join it with another."
        )
    spans = dict(zip(model.terms, model.spans, strict=False))
    for component, own in terms.items():
        rotations = sum(term.factors * (term.factors - 1) // 2 for term in own)
        if (
            np.count_nonzero((lost >= spans[own[0]].start) & (lost < spans[own[-1]].stop))
            > rotations
        ):
            return component
    return None
