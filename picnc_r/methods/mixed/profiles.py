"""95% limits from the profile likelihood (Venzon and Moolgavkar 1988).

A field and its nugget can stand in for each other along a long, bent ridge of the likelihood, of
which the curvature at the peak says little. So each parameter is moved, and the others are fitted
anew, until a likelihood-ratio test rejects it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from picnc_r.methods.mixed.field_scale import Scale
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.reml import Bounds, NoConvergenceError, maximise, peaks
from picnc_r.methods.mixed.solvers import Likelihood

ALLOWED_FALL = 1.920729  # of the log-likelihood: half of chi-square at 95%
_ROOT = (2 * ALLOWED_FALL) ** 0.5
_LONGEST_STEP, _MOST_STEPS = 1.0, 40
_NEAR_PEAK = 4e-3  # the squared length of a fit's last step, in standard errors
_ENDLESS = 10  # times the variance that would alone explain the trait


def profile_limits(fit: Fit, places: np.ndarray) -> np.ndarray:
    """A row of lower and a row of upper limits of these variances or correlations. One is missing
    where the other parameters cannot be fitted."""
    likelihood, bounds = fit.likelihood(), Bounds.of(fit.model)
    others, allowed = _other_peaks(fit, likelihood, bounds), [fit.theta]
    walks = [_Walk(fit, likelihood, bounds, k, side, allowed) for side in (-1, 1) for k in places]
    for walk in walks:
        walk.from_peaks(others)
    for walk in walks:
        walk.from_farthest()
    return np.reshape([walk.limit for walk in walks], (2, -1))


def _other_peaks(fit: Fit, likelihood: Likelihood, bounds: Bounds) -> list[np.ndarray]:
    """Those that the records allow too. A field that is all but flat needs a start of its own."""
    others, found = np.where(bounds.bent, bounds.start, bounds.units), [fit.theta]
    flat = np.where(fit.model.of_fields, np.where(bounds.bent, 0.99, 5 * bounds.units), others)
    for peak in peaks(likelihood, bounds, [bounds.start, flat]):
        is_new = (np.abs(peak.theta - found) > bounds.units / 10).any(axis=1).all()
        if is_new and fit.loglik - peak.loglik < ALLOWED_FALL:
            found.append(peak.theta)
    return found[1:]


class _Walk:
    """Of parameter k to one `side`. Its place x, on a field's scale, grows along the way. All walks
    add the parameters that they find `allowed` to one list."""

    def __init__(
        self,
        fit: Fit,
        likelihood: Likelihood,
        bounds: Bounds,
        k: int,
        side: int,
        allowed: list[np.ndarray],
    ) -> None:
        self._fit, self._likelihood, self._bounds, self._allowed = fit, likelihood, bounds, allowed
        self._k, self._side, self._is_rho = k, side, bounds.bent[k]
        self._scale = Scale(self._is_rho, ~self._is_rho, bounds.units[k])
        self._bound = (bounds.highest if side > 0 else bounds.lowest)[k]
        self._end = self._place(min(self._bound, _ENDLESS * max(fit.theta[k], bounds.units[k])))
        self._x = self._place(fit.theta[k])

    def _place(self, value: float) -> float:
        return self._side * float(self._scale.places(value))

    def _value(self, x: float) -> float:
        return self._side * float(self._scale.values(x))

    def _pace(self, x: float) -> float:
        return float(self._scale.paces(self._value(x)))

    @property
    def limit(self) -> float:
        if self._x >= self._end:
            return self._bound if self._is_rho or self._side > 0 else 0.0
        return self._value(self._x)

    def from_peaks(self, others: Sequence[np.ndarray]) -> None:
        """As far as the fit's own peak reaches, or any of the others."""
        error = abs(self._fit.covariance[self._k, self._k]) ** 0.5
        self._go(self._fit.theta, np.fmin(_ROOT * error / self._pace(self._x), _LONGEST_STEP))
        for peak in others:
            self._go(peak)

    def from_farthest(self) -> None:
        """Another parameter's walk may have come upon a ridge that has no peak."""
        farthest = max(self._allowed, key=lambda theta: self._side * theta[self._k])
        if self._place(farthest[self._k]) > self._x + 0.03:
            self._go(farthest)

    def _go(self, start: np.ndarray, step: float = 0.0) -> None:
        self._x = np.maximum(self._x, self._place(start[self._k]))
        try:
            if self._x < self._end:
                self._x = self._edge(self._x, self._x + step, start)
        except (NoConvergenceError, np.linalg.LinAlgError):
            self._x = np.nan

    def _edge(self, inside: float, x: float, start: np.ndarray) -> float:
        """By Newton's method from x, within what is known to lie inside and outside the limit."""
        outside = np.inf
        for _ in range(_MOST_STEPS):
            x = min(x, self._end)
            root, score, theta = self._held(self._value(x), start)
            if root < _ROOT:
                inside, start = x, theta
                self._allowed.append(theta)
            else:
                outside = x
            slope = max(-self._side * score * self._pace(x), 1e-9) / max(root, 1e-3)
            x += (step := min((_ROOT - root) / slope, _LONGEST_STEP))
            if not inside <= x <= outside:
                x = (inside + outside) / 2
            is_near = abs(root - _ROOT) < 0.03 and abs(step) < 0.05  # a flat profile needs both
            if is_near or min(outside, self._end) - inside < 1e-3:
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
