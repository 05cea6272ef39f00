"""Two departures from plain REML within bounds, for models over environments."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from picnc_r.core.workers import RunsIn
from picnc_r.methods.mixed.engines import RemlEngine, RReml
from picnc_r.methods.mixed.fit import Fit, independent_errors
from picnc_r.methods.mixed.forms import Factors, Independent, Same, Symmetric
from picnc_r.methods.mixed.model import Model, Point, Term
from picnc_r.methods.mixed.off_zero import OffZero
from picnc_r.methods.mixed.reml import REFIT, REPORTED, Bounds, NoConvergenceError, reml
from picnc_r.methods.mixed.solvers import likelihood_of

if TYPE_CHECKING:
    from picnc_r.methods.mixed.refits import Refitter

_PRIOR_FREEDOM = 8  # what the other environments count for, in records
_WELL_KNOWN = np.array([0.15, 0.3])  # the relative errors of the residual and genetic variances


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
        if not isinstance(self.engine, RReml) or not model.terms:
            return fit
        # Given the variances that the penalty bears on, this is plain REML.
        held = [term for term in model.terms if term.within_env and fit.loadings]
        given = replace(model, residual="known", residual_scale=model.residual_variances(fit.theta))
        engine = replace(self.engine, held=held)
        other = engine.fit(given, reported=reported, start=fit.theta[: span.start])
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


class _Moderated(OffZero):
    """REML's likelihood plus d/2 sum(log(u / mean(u))), which is Bartlett's measure of how far the
    environments differ in u, the share of their variance that is residual. mean(u) is off zero.

    Each of an environment's k loadings fits some of its noise, as a fixed effect would. So the
    variance that is particular to it gains k/2 times its logarithm, as REML gives for those."""

    def __init__(self, model: Model) -> None:
        self._span, shares = model.spans[-1], np.zeros((1, len(model.parameters)))
        self._totals = Bounds.of(model).units[self._span]
        shares[0, self._span] = 1 / self._totals
        factors = max((term.factors for term in model.terms), default=0)
        sums = np.vstack([shares, _particular(model)] if factors else [shares])
        super().__init__(likelihood_of(model), sums, [1, *[factors / 2] * (len(sums) - 1)])

    def _relative(self, theta: np.ndarray) -> np.ndarray:
        shares = theta[self._span] / self._totals
        return shares / shares.mean()

    def penalty(self, theta: np.ndarray) -> float:
        apart = _PRIOR_FREEDOM / 2 * np.log(self._relative(theta)).sum()
        return super().penalty(theta) + float(apart)

    def evaluate(self, theta: np.ndarray) -> Point:
        point, span, own = super().evaluate(theta), self._span, theta[self._span]
        point.score[span] += _PRIOR_FREEDOM / 2 * (1 - self._relative(theta)) / own
        centring = np.eye(len(own)) - 1 / len(own)
        point.information[span, span] += _PRIOR_FREEDOM / 2 * centring / np.outer(own, own)
        return point


def _particular(model: Model) -> np.ndarray:
    """For each environment, weights on the parameters that give the variance no other shares."""
    sums = np.zeros((model.envs, len(model.parameters)))
    sizes = [term.structure.spread * term.within_env for term in model.terms]
    for size, span in zip([*sizes, 1], model.spans, strict=True):
        if size:
            sums[:, span] = size * (np.eye(model.envs) if span.stop - span.start > 1 else 1)
    return sums


def steadied(fit: Fit) -> Fit:
    """The fit that gives the errors of predicted cells, and tests where there is no residual.

    In a small trial REML may leave no residual variance, or no genetic one. Every record, or every
    environment's mean, then passes for the exact value. So here neither is let near zero.
    """
    model, residual = fit.model, fit.model.spans[-1]
    if fit.whole is not fit or np.isnan(fit.covariance).all():
        return fit
    sums, start = np.zeros((2, len(fit.theta))), fit.theta.copy()
    sums[0, residual] = 1
    if not any(term.factors for term in model.terms):
        for term, span in zip(model.terms, model.spans, strict=False):
            sums[1, span] = term.structure.spread / (span.stop - span.start)
    errors = np.linalg.norm(sums @ independent_errors(np.nan_to_num(fit.covariance)).T, axis=1)
    is_unsure = sums.any(axis=1) & (errors >= _WELL_KNOWN * (sums @ (fit.theta * ~fit.at_boundary)))
    if not is_unsure.any():
        return fit
    start[fit.at_boundary] = Bounds.of(model).units[fit.at_boundary] / 1000
    likelihood = likelihood_of(model) if model.residual == "known" else _Moderated(model)
    try:
        other = reml(model, REFIT, start, OffZero(likelihood, sums[1:][is_unsure[1:]]))
    except (NoConvergenceError, np.linalg.LinAlgError):  # the records do have no error
        return fit
    return fit if np.allclose(sums @ other.theta, sums @ fit.theta, 1e-2, 0) else other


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
