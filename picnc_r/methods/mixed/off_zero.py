"""Fits that keep some variances off zero, where estimates would pass for exact."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.model import Point
from picnc_r.methods.mixed.reml import REPORTED, Bounds, NoConvergenceError, finished, maximise
from picnc_r.methods.mixed.solvers import Likelihood

_FEWEST_FREEDOM = 5  # for each nugget; the logarithm would outweigh fewer records


class OffZero:
    """A likelihood plus the logarithm of some sums of variances, which keeps those sums off zero
    (Chung and others 2013). `sums` has a row of weights on the parameters for each, and each
    logarithm counts so many `times`."""

    def __init__(self, likelihood: Likelihood, sums: np.ndarray, times: ArrayLike = 1) -> None:
        self._likelihood, self._sums, self.restored = likelihood, sums, likelihood.restored
        self._times = np.broadcast_to(times, len(sums))

    def penalty(self, theta: np.ndarray) -> float:
        return float(self._times @ np.log((self._sums @ theta).clip(1e-300)))

    def evaluate(self, theta: np.ndarray) -> Point:
        point, totals = self._likelihood.evaluate(theta), self._sums @ theta
        if not (totals > 0).all():
            raise np.linalg.LinAlgError
        slopes = self._sums / totals[:, None]
        score = point.score + self._times @ slopes
        curve = point.information + (slopes.T * self._times) @ slopes
        return replace(
            point, loglik=point.loglik + self.penalty(theta), score=score, information=curve
        )


def with_nugget(fit: Fit) -> Fit:
    """The fit that gives the errors of these fixed effects.

    A small field takes some of the noise for trend, and often all of it. The effects then look
    surer than they are, so here the nugget is kept off zero.
    """
    model, is_nugget = fit.model, fit.model.kinds == "residual"
    freedom = len(model) - model.fixed.size
    if not model.has_small_field or not 0 < _FEWEST_FREEDOM * is_nugget.sum() <= freedom:
        return fit
    likelihood = OffZero(fit.likelihood(), np.eye(len(is_nugget))[is_nugget])
    bounds = Bounds.of(model)
    start = np.where(is_nugget, np.maximum(fit.theta, bounds.units / 10), fit.theta)
    try:
        peak = maximise(likelihood, bounds, start, REPORTED)
    except (NoConvergenceError, np.linalg.LinAlgError):  # the records do have no error
        return fit
    return replace(finished(model, likelihood, bounds, *peak), effects=fit.effects)
