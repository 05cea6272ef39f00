"""The random side of a fit as tables: variances and covariances, and the BLUPs."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from picnc_r.methods.formula.near_zero import raised
from picnc_r.methods.formula.random import Component
from picnc_r.methods.formula.specification import Specification
from picnc_r.methods.formula.variables import INTERCEPT
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.forms import Independent
from picnc_r.methods.mixed.inference import error_from_parameters
from picnc_r.methods.mixed.intervals import LIMITS, Intervals
from picnc_r.methods.mixed.model import Term
from picnc_r.methods.mixed.structures import Identity

_MOST_PAIRED = 30  # effects; beyond that their covariances are only in `covariances`
_COLUMNS = ["component", "effect", "other", "variance", "correlation", "se", "at_boundary"]


def covariance(fit: Fit, component: Component, terms: Sequence[Term]) -> np.ndarray:
    """G among the effects of one level."""
    own = dict(fit.each_term())
    return np.sum([term.covariance(own[term], component.inner.size) for term in terms], axis=0)


def variance_table(fit: Fit, specification: Specification, limits: Intervals) -> pd.DataFrame:
    """A row for each variance, covariance and spatial correlation. `se` and the 95% limits are
    those of `variance` or, in a row that has none, of `correlation`. A parameter at its bound has
    no `se`."""
    ends = np.full((len(fit.theta), 2), np.nan)
    ends[fit.model.kinds != "loading"] = limits.of_parameters().T
    own = np.c_[np.sqrt(fit.covariance.diagonal().clip(0)), fit.at_boundary, ends]
    rows: list[tuple[Any, ...]] = []
    for component, terms in specification.components.items():
        rows += _rows(fit, limits, ends, component, terms)
        span, names = (
            fit.model.spans[fit.model.terms.index(terms[0])],
            component.structure.correlations,
        )
        for k, name in enumerate(names, span.stop - len(names)):
            rows.append((component.name, name, "", np.nan, fit.theta[k], *own[k]))
    for k, name in enumerate(specification.residual_groups, fit.model.spans[-1].start):
        rows.append(("residual", name, "", fit.theta[k], np.nan, *own[k]))
    return pd.DataFrame(rows, columns=[*_COLUMNS, *LIMITS]).astype({"at_boundary": bool})


def _rows(
    fit: Fit,
    limits: Intervals,
    of_parameters: np.ndarray,
    component: Component,
    terms: Sequence[Term],
) -> Iterator[tuple[Any, ...]]:
    g, names, size = covariance(fit, component, terms), component.effect_names, component.inner.size
    spans = dict(zip(fit.model.terms, fit.model.spans, strict=False))
    pairs = [(a, a) for a in range(size)]
    if component.within and component.forms == [Independent()]:
        pairs, names = pairs[:1], [INTERCEPT]
    if size <= _MOST_PAIRED and not all(term.within_env for term in terms):
        pairs += zip(*np.triu_indices(size, 1), strict=True)
    is_singular = _is_singular(g) and not any(term.factors for term in terms)
    known = np.nan_to_num(fit.covariance)
    for a, b in pairs:
        picked, gradient = np.zeros((size, size)), np.zeros(len(fit.theta))
        picked[a, b] = picked[b, a] = 1 if a == b else 0.5
        for term in terms:
            own = term.of_form(fit.theta[spans[term]])
            gradient[spans[term]][: len(own)] = term.form.traces(own, picked)
        held = fit.at_boundary[gradient != 0]
        at_bound = held.all() or (a != b and is_singular)
        error = np.nan if held.all() else np.sqrt(max(gradient @ known @ gradient, 0))
        r = g[a, b] / np.sqrt(g[a, a] * g[b, b]) if a != b and g[a, a] * g[b, b] > 0 else np.nan
        if component.structure.correlations:  # each variance of a field is a parameter
            ends = of_parameters[gradient.argmax()]
        else:
            of_entry = limits.of_variances if a == b else limits.of_covariances
            ends = of_entry(limits.sum_of(terms, picked)[None])[:, 0]
        other = "" if a == b else names[b]
        yield component.name, names[a], other, g[a, b], r, error, at_bound, *ends


def _is_singular(g: np.ndarray) -> bool:
    deviations = np.sqrt(g.diagonal())
    return (
        not deviations.all() or np.linalg.eigvalsh(g / np.outer(deviations, deviations))[0] < 1e-9
    )


def blups(fit: Fit, terms: Sequence[Term]) -> np.ndarray:
    """Levels by effects. A lone effect is the same in every environment, so one column has it."""
    values = np.sum([fit.effects_of(term) for term in terms], axis=0)
    return values[:, :1] if terms[0].form.is_one_effect else values


def blup_table(fit: Fit, specification: Specification, limits: Intervals) -> pd.DataFrame:
    """`se` allows for the errors of the fixed effects, and for those of the variances."""
    random = {c: terms for c, terms in specification.components.items() if not c.is_residual}
    if not random:
        return pd.DataFrame(columns=["component", "level", "effect", "estimate", "se"])
    added = error_from_parameters(fit, [partial(blups, terms=terms) for terms in random.values()])
    solved = raised(fit, [term for terms in random.values() for term in terms], limits).solved
    tables = []
    for (component, terms), more in zip(random.items(), added, strict=True):
        # The addition is of first order, and runs wild where variances are hardly told apart. So it
        # stops at the effect's own mean square, which however is no bound where a loading is small.
        values, own = blups(fit, terms), solved.effect_errors(terms)
        most = np.inf if terms[0].factors else own + values**2
        tables.append(_blup_rows(component, values, own + np.minimum(more, most)))
    return pd.concat(tables, ignore_index=True)


def _blup_rows(component: Component, values: np.ndarray, errors: np.ndarray) -> pd.DataFrame:
    levels, effects = np.indices(values.shape).reshape(2, -1)
    if isinstance(component.structure, Identity):  # the others know nothing, and are zero
        seen = np.zeros(values.shape, bool)
        within = component.within.codes if component.within else slice(None)
        seen[component.group.codes, within] = True
        levels, effects = np.nonzero(seen)
    level = np.array(component.group.names, object)[levels]
    effect: Any = np.array(component.effect_names, object)[effects]
    if component.within:
        level, effect = level + ":" + effect, INTERCEPT
    estimates = {
        "estimate": values[levels, effects],
        "se": np.sqrt(errors[levels, effects].clip(0)),
    }
    return pd.DataFrame(
        {"component": component.name, "level": level, "effect": effect, **estimates}
    )
