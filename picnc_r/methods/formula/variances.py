"""The random side of a fit as tables: variances and covariances, and the BLUPs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from picnc_r.methods.formula.random import Component
from picnc_r.methods.formula.specification import Specification
from picnc_r.methods.formula.variables import INTERCEPT
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.forms import Correlated, Independent, Unstructured
from picnc_r.methods.mixed.inference import error_from_parameters
from picnc_r.methods.mixed.intervals import LIMITS, Intervals
from picnc_r.methods.mixed.model import Term
from picnc_r.methods.mixed.reml import Bounds
from picnc_r.methods.mixed.structures import Identity

_MOST_PAIRED = 30  # effects; beyond that their covariances are only in `covariances`
_COLUMNS = ["component", "effect", "other", "variance", "correlation", "se", "at_boundary"]
_FEW_RECORDS = 3000  # with more, a variance that the slopes hide is too small to matter


class Limits:
    """Under `cs` and `rr` an effect's variance is a parameter's square, whose slope vanishes near
    zero. So their limits also reach those of a `wider` model, where each has a variance besides."""

    def __init__(self, fit: Fit, specification: Specification) -> None:
        self._fit, self.own = fit, Intervals(fit)
        self.lacking = [
            (term, effect)
            for component, (term, *others) in specification.components.items()
            if (term.factors or isinstance(term.form, Correlated)) and not others
            if component.inner.size <= _MOST_PAIRED and len(fit.model) <= _FEW_RECORDS
            if not component.structure.correlations
            for effect in np.eye(component.inner.size)
        ]
        self.wider = Intervals(fit, self.lacking) if self.lacking else None

    def sum_of(self, terms: Sequence[Term], weights: np.ndarray) -> np.ndarray:
        """As `Fit.sum_of`, and then against the further variances."""
        more = [each @ weights @ each if term in terms else 0 for term, each in self.lacking]
        return np.r_[self._fit.sum_of(dict.fromkeys(terms, weights)), more]

    def of_entry(self, terms: Sequence[Term], picked: np.ndarray) -> tuple[float, float]:
        limits = Intervals.of_variances if picked.trace() else Intervals.of_covariances
        sums = self.sum_of(terms, picked)[None]
        ends = limits(self.own, sums[:, : 1 + len(self._fit.theta)])
        ends = np.r_[ends, limits(self.wider, sums)] if self.wider else ends
        return ends.min(), ends.max()


def covariance(fit: Fit, component: Component, terms: Sequence[Term]) -> np.ndarray:
    """G among the effects of one level."""
    own = dict(fit.each_term())
    return np.sum([term.covariance(own[term], component.inner.size) for term in terms], axis=0)


def variance_table(fit: Fit, specification: Specification, limits: Limits) -> pd.DataFrame:
    """A row for each variance, covariance and spatial correlation. `se` and the 95% limits are
    those of `variance` or, in a row that has none, of `correlation`. A parameter at its bound has
    no `se`."""
    ends = np.full((len(fit.theta), 2), np.nan)
    kinds = np.array([each.kind for each in fit.model.parameters], str)
    ends[kinds != "loading"] = limits.own.of_parameters().T
    own = np.c_[np.sqrt(fit.covariance.diagonal().clip(0)), fit.at_boundary, ends]
    rows: list[tuple[Any, ...]] = []
    for component, terms in specification.components.items():
        rows += _rows(fit, limits, component, terms)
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
    fit: Fit, limits: Limits, component: Component, terms: Sequence[Term]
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
        other, ends = "" if a == b else names[b], limits.of_entry(terms, picked)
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


def blup_table(fit: Fit, specification: Specification, limits: Limits) -> pd.DataFrame:
    """`se` allows for the errors of the fixed effects, and for those of the variances."""
    random = {c: terms for c, terms in specification.components.items() if not c.is_residual}
    if not random:
        return pd.DataFrame(columns=["component", "level", "effect", "estimate", "se"])
    added = error_from_parameters(fit, [partial(blups, terms=terms) for terms in random.values()])
    solved = raised(fit, [term for terms in random.values() for term in terms], limits).solved
    tables = [
        _blup_rows(component, blups(fit, terms), solved.effect_errors(terms) + more)
        for (component, terms), more in zip(random.items(), added, strict=True)
    ]
    return pd.concat(tables, ignore_index=True)


def raised(fit: Fit, terms: Sequence[Term], limits: Limits) -> Fit:
    """With these terms' variances and the residual's off zero, where BLUPs would pass for exact.

    A free G has a variance along each principal axis. Those do not depend on the effects' coding.
    """
    model, theta, intervals = fit.model, fit.theta.copy(), limits.own
    kinds = np.array([each.kind for each in model.parameters])
    units = Bounds.of(model).units  # however ill known, none gains more than the trait's variance
    plain = _off_zero(theta + intervals.axes @ intervals.freed, intervals.axes)
    plain = np.minimum(plain, theta + units)
    theta[kinds == "residual"] = plain[kinds == "residual"]
    for term in terms:
        span = model.spans[model.terms.index(term)]
        own, errors = theta[span], intervals.axes[span]
        if isinstance(form := term.form, Unstructured):
            root = np.asarray(np.linalg.qr(model.inner(term).dense() * fit.py[:, None], mode="r"))
            entries, size = term.of_form(own), len(root)
            slopes = form.slopes(term.of_form(fit.tangent[span]), size)
            errors = root @ np.tensordot(errors[: len(entries)].T, slopes, 1) @ root.T
            g = root @ form.covariance(entries, size) @ root.T
            values, axes = np.linalg.eigh(g + np.tensordot(intervals.freed, errors, 1))
            sizes = np.sqrt(_off_zero(values, np.einsum("aj,kab,bj->jk", axes, errors, axes)))
            entries[:] = form.of_loadings(np.linalg.solve(root, axes * sizes))
        elif isinstance(form, Correlated) and limits.wider and term in dict(limits.lacking):
            deviations, wider = term.of_form(own)[:-1], limits.wider
            sums = np.array([limits.sum_of([term], np.diag(e)) for e in np.eye(len(deviations))])
            errors = sums[:, 1:] @ wider.axes
            variances = _off_zero(sums[:, 0] + errors @ wider.freed, errors)
            deviations[:] = np.minimum(variances**0.5, np.hypot(deviations, units[span][:-1]))
        else:
            np.copyto(own, plain[span], where=kinds[span] == "variance")
    return replace(fit, theta=theta)


def _off_zero(free: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The peak of a variance's likelihood times the variance (Chung and others 2013), if that
    likelihood is normal about the `free` estimate. `errors` has its independent parts."""
    return (free + np.sqrt(free**2 + 4 * (errors**2).sum(axis=1))) / 2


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
