"""95% limits from the profile likelihood (Venzon and Moolgavkar 1988).

A field and its nugget can stand in for each other along a long, bent ridge of the likelihood, of
which the curvature at the peak says little. So each parameter is moved, and the others are fitted
anew, until a likelihood-ratio test rejects it.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np

from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.reml import Bounds, NoConvergenceError, maximise, peaks
from picnc_r.methods.mixed.solvers import Likelihood, MaximumLikelihood, likelihood_of

_ROOT = 1.959964  # of twice the fall in the likelihood
_LONGEST_STEP, _MOST_STEPS = 1.0, 40
_NEAR_PEAK = 2e-2  # the squared length of a fit's last step, in standard errors
_SMALL, _ENDLESS = 0.03, 10  # of the variance that would alone explain the trait


def profile_limits(fit: Fit, places: Sequence[int]) -> np.ndarray:
    """A row of lower and a row of upper limits of these variances or correlations. One is missing
    where the other parameters cannot be fitted."""
    model, found = fit.model, np.full((2, len(places)), np.nan)
    likelihood = likelihood_of(model) if fit.is_reml else MaximumLikelihood(model)
    bounds = Bounds.of(model)
    others = _other_peaks(fit, likelihood, bounds)
    for (row, side), (column, k) in product(enumerate((-1, 1)), enumerate(places)):
        with suppress(NoConvergenceError, np.linalg.LinAlgError):
            found[row, column] = _Walk(fit, likelihood, bounds, k, side).limit(others)
    return found


def _other_peaks(fit: Fit, likelihood: Likelihood, bounds: Bounds) -> list[np.ndarray]:
    """Those that the records allow too. A field that is all but flat needs a start of its own."""
    model, found = fit.model, [fit.theta]
    flat = np.where(bounds.bent, bounds.start, bounds.units)
    for term, span in zip(model.terms, model.spans, strict=False):
        if term.structure.correlations:
            flat[span] = np.where(bounds.bent[span], 0.99, 5 * bounds.units[span])
    for peak in peaks(likelihood, bounds, [bounds.start, flat]):
        is_new = (np.abs(peak.theta - found) > bounds.units / 10).any(axis=1).all()
        if is_new and 2 * (fit.loglik - peak.loglik) < _ROOT**2:
            found.append(peak.theta)
    return found[1:]


class _Walk:
    """Of parameter k to one `side`. Its place x grows along the way: on Fisher's scale for a
    correlation, and on a logarithmic one for all but a small variance."""

    def __init__(self, fit: Fit, likelihood: Likelihood, bounds: Bounds, k: int, side: int) -> None:
        self._fit, self._likelihood, self._bounds = fit, likelihood, bounds
        self._k, self._side, self._is_rho = k, side, bounds.bent[k]
        self._size = 1.0 if self._is_rho else _SMALL * bounds.units[k]
        self._bound = (bounds.highest if side > 0 else bounds.lowest)[k]
        self._end = self._place(min(self._bound, _ENDLESS * max(fit.theta[k], bounds.units[k])))

    def _place(self, value: float) -> float:
        return self._side * (np.arctanh if self._is_rho else np.arcsinh)(value / self._size)

    def _value(self, x: float) -> float:
        return self._side * self._size * (np.tanh if self._is_rho else np.sinh)(x)

    def _pace(self, x: float) -> float:
        return self._size * np.cosh(x) ** (-2 if self._is_rho else 1)

    def limit(self, other_peaks: Sequence[np.ndarray]) -> float:
        """The farthest that the fit's own peak reaches, or any of the others."""
        fit, k = self._fit, self._k
        x = self._place(fit.theta[k])
        step = np.fmin(_ROOT * abs(fit.covariance[k, k]) ** 0.5 / self._pace(x), _LONGEST_STEP)
        x = self._edge(x, x + step, fit.theta)
        for peak in other_peaks:
            if (x := max(x, self._place(peak[k]))) < self._end:
                x = self._edge(x, x, peak)
        if x < self._end:
            return self._value(x)
        return self._bound if self._is_rho or self._side > 0 else 0.0

    def _edge(self, inside: float, x: float, start: np.ndarray) -> float:
        """By Newton's method from x, within what is known to lie inside and outside the limit."""
        outside = np.inf
        for _ in range(_MOST_STEPS):
            x = min(x, self._end)
            root, score, theta = self._held(self._value(x), start)
            inside, outside, start = (x, outside, theta) if root < _ROOT else (inside, x, start)
            slope = max(-self._side * score * self._pace(x), 1e-9) / max(root, 1e-3)
            x += min((_ROOT - root) / slope, _LONGEST_STEP)
            if not inside <= x <= outside:
                x = (inside + outside) / 2
            if abs(root - _ROOT) < 0.03 or min(outside, self._end) - inside < 1e-3:
                break
        return x

    def _held(self, value: float, start: np.ndarray) -> tuple[float, float, np.ndarray]:
        """With the parameter at this value: that root, its score, and all the parameters."""
        is_held, bounds = np.arange(len(start)) == self._k, self._bounds
        lowest, highest = np.where(is_held, value, [bounds.lowest, bounds.highest])
        held = replace(bounds, lowest=lowest, highest=highest, staged=bounds.staged & ~is_held)
        point, theta = maximise(self._likelihood, held, start, _NEAR_PEAK)
        fall = self._fit.loglik - point.loglik - (theta - point.theta) @ point.score / 2
        return np.sqrt(2 * max(fall, 0)), point.score[self._k], theta
