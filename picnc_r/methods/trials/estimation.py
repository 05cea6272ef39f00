"""Two departures from plain REML within bounds, for models over environments."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from picnc_r.core.workers import RunsIn
from picnc_r.methods.mixed.engines import FastReml, RemlEngine
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.forms import Factors, Independent, Same, Symmetric
from picnc_r.methods.mixed.model import Model, Point, Term
from picnc_r.methods.mixed.reml import REFIT, REPORTED, Bounds, NoConvergenceError, reml
from picnc_r.methods.mixed.solvers import likelihood_of

if TYPE_CHECKING:
    from picnc_r.methods.mixed.refits import Refitter

_PRIOR_FREEDOM = 8  # what the other environments count for, in records
_WELL_KNOWN = 0.15  # a residual variance's relative error; moderation then moves it by 2%


@dataclass
class TrialEngine:
    """A REML engine that may moderate residual variances, and let covariances be negative.

    Args:
        engine: Does the fits.
        moderated: Whether residual variances by environment are drawn towards each other, and
            away from zero. Plain REML often lets a factor take all of one environment's error (a
            Heywood case), or lets a kinship's interaction take all of the errors.
        negative: Whether a main effect's variance, which is the covariance between environments,
            may fall below zero.
    """

    engine: RemlEngine
    moderated: bool = True
    negative: bool = False
    runs_in: RunsIn = field(init=False)
    refit_share: float = field(init=False)

    def __post_init__(self) -> None:
        self.runs_in, self.refit_share = self.engine.runs_in, self.engine.refit_share

    def fit(self, model: Model, *, reported: bool = False, start: np.ndarray | None = None) -> Fit:
        if self.moderated and model.residual == "by env":
            return self._moderated(model, reported, start)
        fit, pairs = self.engine.fit(model, reported=reported, start=start), _pairs(model)
        if not self.negative or model.is_sparse or not any(fit.is_zero([main]) for main in pairs):
            return fit
        terms = [replace(t, form=Symmetric()) if t in pairs else t for t in model.terms]
        symmetric = model.with_terms(terms).without(list(pairs.values()))
        wider = self.engine.fit(symmetric, reported=reported).split_symmetry()
        return replace(wider, model=model) if wider.loglik > fit.loglik + 1e-6 else fit

    def _moderated(self, model: Model, reported: bool, start: np.ndarray | None) -> Fit:
        likelihood, span = _Moderated(model), model.spans[-1]
        fit = reml(model, REPORTED if reported else REFIT, start, likelihood)
        fit = replace(fit, loglik=fit.loglik - likelihood.penalty(fit.theta))
        if isinstance(self.engine, FastReml) or not model.terms:
            return fit
        # The penalty bears only on the residual variances, so given those this is plain REML.
        given = replace(model, residual="known", residual_scale=model.residual_variances(fit.theta))
        other = self.engine.fit(given, reported=reported, start=fit.theta[: span.start])
        theta = np.r_[other.theta, fit.theta[span]]
        return replace(
            other, model=model, theta=theta, covariance=fit.covariance, at_boundary=fit.at_boundary
        )

    def refitter(self, model: Model) -> "Refitter":
        return self.engine.refitter(model)

    def seconds(self, model: Model) -> float:
        return self.engine.seconds(model)

    def bytes(self, model: Model) -> float:
        return self.engine.bytes(model)


class _Moderated:
    """REML's likelihood plus d/2 sum(log(u / mean(u))), which is Bartlett's measure of how far the
    environments differ in u, the share of their variance that is residual. A further log(mean(u))
    keeps them all off zero (Chung and others 2013)."""

    def __init__(self, model: Model) -> None:
        self._likelihood, self._span = likelihood_of(model), model.spans[-1]
        self._totals, self.restored = Bounds.of(model).units[self._span], self._likelihood.restored

    def _relative(self, theta: np.ndarray) -> np.ndarray:
        shares = theta[self._span] / self._totals
        return shares / shares.mean()

    def penalty(self, theta: np.ndarray) -> float:
        level = np.log(np.mean(theta[self._span] / self._totals))
        return float(_PRIOR_FREEDOM / 2 * np.log(self._relative(theta)).sum() + level)

    def evaluate(self, theta: np.ndarray) -> Point:
        point, span, own = self._likelihood.evaluate(theta), self._span, theta[self._span]
        score, curve, relative = point.score.copy(), point.information.copy(), self._relative(theta)
        of_level = relative / len(own) / own
        score[span] += _PRIOR_FREEDOM / 2 * (1 - relative) / own + of_level
        centring = np.eye(len(own)) - 1 / len(own)
        curve[span, span] += _PRIOR_FREEDOM / 2 * centring / np.outer(own, own)
        curve[span, span] += np.outer(of_level, of_level)
        return replace(
            point, loglik=point.loglik + self.penalty(theta), score=score, information=curve
        )


def steadied(fit: Fit) -> Fit:
    """The fit that gives the errors of predicted cells.

    Where a residual variance can hardly be told from an interaction, REML may put it at zero, and
    every record then passes for exact. So errors are taken from a moderated fit.
    """
    model, span = fit.model, fit.model.spans[-1]
    errors = np.sqrt(np.nan_to_num(fit.covariance.diagonal(), nan=np.inf).clip(0))
    is_sure = (errors < _WELL_KNOWN * fit.theta)[span].all()
    if is_sure or fit.whole is not fit or np.isinf(errors).all():
        return fit
    start = fit.theta.copy()
    start[span] = np.maximum(start[span], Bounds.of(model).units[span] / 1000)
    try:
        other = reml(model, REFIT, start, _Moderated(model))
    except (NoConvergenceError, np.linalg.LinAlgError):  # the records do have no error
        return fit
    return fit if np.allclose(other.theta[span], fit.theta[span], 1e-2, 0) else other


def _pairs(model: Model) -> dict[Term, Term]:
    """Each main effect that has an interaction with environments, and that interaction."""
    return {
        main: within
        for main, within in pairwise(model.terms)
        if (main.form, within.form) == (Same(), Independent()) and main.source == within.source
    }


def as_effects(fit: Fit) -> Fit:
    """The same fit in terms that can be predicted. A negative covariance leaves no main effect, so
    such a term becomes its effects in all the environments, whose mean is the overall value."""
    own, pairs, envs = dict(fit.each_term()), _pairs(fit.model), fit.model.envs
    if not (negative := [main for main in pairs if own[main][0] < 0]):
        return fit
    terms, theta = [], []
    for term in fit.model.without([pairs[main] for main in negative]).terms:
        if term in negative:
            (covariance,), (specific,) = own[term], own[pairs[term]]
            eigenvalues = np.array([max(specific + envs * covariance, 0), specific])
            terms.append(replace(term, form=Factors(envs)))
            theta.append(Symmetric().loadings(eigenvalues, envs).T.ravel())
        else:
            terms.append(term)
            theta.append(own[term])
    return restated(fit, terms, theta)


def restated(fit: Fit, terms: Sequence[Term], parameters: Sequence[np.ndarray]) -> Fit:
    """With other terms that give the records the same covariance. Their errors are not known."""
    theta = np.concatenate([*parameters, fit.theta[fit.model.spans[-1]]])
    unknown, model = np.full((len(theta),) * 2, np.nan), fit.model.with_terms(terms)
    return replace(fit, model=model, theta=theta, covariance=unknown, at_boundary=theta == 0)
