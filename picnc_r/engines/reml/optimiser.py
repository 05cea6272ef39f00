"""Average-information REML with the variances kept within their bounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.optimize import nnls

from picnc_r.engines.reml.model import Fit
from picnc_r.errors import PicncError

# The squared length of the last step, in standard errors. That step is still taken.
REPORTED, REFIT = 1e-12, 1e-5
RESIDUAL_FLOOR = 1e-6  # of the trait's variance
_MOST_STEPS = 200


class Inverse(Protocol):
    """V^-1 at given variances."""

    log_determinant: float  # of V

    def solve(self, columns: np.ndarray) -> np.ndarray: ...

    def traces(self) -> np.ndarray:
        """tr(V^-1 V_k) for each parameter k."""


class Covariance(Protocol):
    """V = sum of variance_k V_k, in whichever form makes it cheap to invert."""

    @property
    def y(self) -> np.ndarray: ...

    @property
    def fixed(self) -> np.ndarray: ...

    def inverse(self, variances: np.ndarray) -> Inverse: ...

    def times(self, columns: np.ndarray) -> np.ndarray:
        """V_k columns, stacked over the parameters."""


class Projection:
    """P = V^-1 - V^-1 X (X'V^-1 X)^-1 X'V^-1."""

    def __init__(self, covariance: Covariance, variances: np.ndarray) -> None:
        self.inverse = covariance.inverse(variances)
        solved = self.inverse.solve(np.column_stack([covariance.y, covariance.fixed]))
        weighted = solved[:, 1:]
        root = np.linalg.cholesky(covariance.fixed.T @ weighted)
        self._whitening = np.linalg.inv(root)
        self.basis = weighted @ self._whitening.T
        self.py = solved[:, 0] - self.basis @ (self.basis.T @ covariance.y)
        self.log_determinant = self.inverse.log_determinant + 2 * np.log(root.diagonal()).sum()

    def times(self, columns: np.ndarray) -> np.ndarray:
        return self.inverse.solve(columns) - self.basis @ (self.basis.T @ columns)

    def effects(self, y: np.ndarray) -> np.ndarray:
        return self._whitening.T @ (self.basis.T @ y)


@dataclass(frozen=True, eq=False)
class Point:
    """The likelihood and its derivatives at some variances."""

    variances: np.ndarray
    loglik: float
    score: np.ndarray
    information: np.ndarray
    py: np.ndarray
    effects: np.ndarray
    py_slopes: np.ndarray  # against each variance
    effect_slopes: np.ndarray


def evaluate(covariance: Covariance, variances: np.ndarray) -> Point:
    projection = Projection(covariance, variances)
    py = projection.py
    products = covariance.times(np.column_stack([py, projection.basis]))
    images = products[:, :, 0].T
    of_fixed = np.einsum("knf,nf->k", products[:, :, 1:], projection.basis)
    projected = projection.times(images)
    return Point(
        variances,
        loglik=-(projection.log_determinant + covariance.y @ py) / 2,
        score=(py @ images - projection.inverse.traces() + of_fixed) / 2,
        information=images.T @ projected / 2,
        py=py,
        effects=projection.effects(covariance.y),
        py_slopes=-projected,
        effect_slopes=-projection.effects(images),
    )


@dataclass(frozen=True, eq=False)
class Bounds:
    units: np.ndarray  # the value at which each variance alone would explain the trait
    terms: int  # the others are residual variances

    @property
    def lowest(self) -> np.ndarray:
        return RESIDUAL_FLOOR * self.units * (np.arange(len(self.units)) >= self.terms)

    def newton_target(self, at: np.ndarray, score: np.ndarray, curve: np.ndarray) -> np.ndarray:
        """The maximum of the quadratic model within the bounds, by non-negative least squares."""
        lowest = self.lowest
        # V may be singular without a residual, so that bound is approached in stages.
        lowest[self.terms :] = np.maximum(lowest, at / 10)[self.terms :]
        scaled = curve * np.outer(self.units, self.units)
        ridge = 1e-9 + 1e-11 * np.abs(scaled.diagonal())
        root = np.linalg.cholesky((scaled + scaled.T) / 2 + np.diag(ridge))
        wanted = np.linalg.solve(root, score * self.units) + root.T @ ((at - lowest) / self.units)
        return lowest + self.units * nnls(root.T, wanted, maxiter=100 * len(at))[0]


def maximise(covariance: Covariance, bounds: Bounds, start: np.ndarray, tolerance: float) -> Fit:
    path = [evaluate(covariance, np.maximum(start, bounds.lowest))]
    for _ in range(_MOST_STEPS):
        point = path[-1]
        target = bounds.newton_target(point.variances, point.score, _curvature(path))
        step = target - point.variances
        gain = float(step @ point.score)
        if abs(gain) < tolerance:
            return _finished(point, target, bounds)
        following = _uphill(covariance, point, target)
        if following is None or (gain < 1e-7 and following.loglik <= point.loglik):
            if gain < 1e-4:  # rounding, in a nearly singular V, hides any further rise
                return _finished(point, target, bounds)
            if len(path) == 1:
                break
        path = [*path[-3:], following] if following else [point]
    raise PicncError(
        "REML did not converge: these data cannot separate the variances. Fit fewer terms."
    )


def _curvature(path: Sequence[Point]) -> np.ndarray:
    """Average information converges linearly; BFGS updates from the last steps speed it up."""
    curve = path[-1].information
    for before, after in zip(path[:-1], path[1:], strict=True):  # noqa: RUF007
        step, fall = after.variances - before.variances, before.score - after.score
        expected, seen = step @ curve @ step, step @ fall
        if 0 < expected < 1 and expected / 20 < seen < 20 * expected:
            image = curve @ step
            curve = curve + np.outer(fall, fall) / seen - np.outer(image, image) / expected
    return curve


def _uphill(covariance: Covariance, point: Point, target: np.ndarray) -> Point | None:
    for _ in range(12):
        try:
            trial = evaluate(covariance, target)
            if trial.loglik > point.loglik - 1e-8:
                return trial
        except np.linalg.LinAlgError:
            pass
        target = (point.variances + target) / 2
    return None


def _finished(point: Point, variances: np.ndarray, bounds: Bounds) -> Fit:
    """The last step is so short that a first-order update serves, in place of another inverse."""
    step, at_boundary = variances - point.variances, variances <= bounds.lowest * (1 + 1e-9)
    free = np.ix_(~at_boundary, ~at_boundary)
    units = np.outer(variances, variances)[free].clip(
        np.outer(bounds.units, bounds.units)[free] / 1e4
    )
    covariance = np.full_like(point.information, np.nan)
    covariance[free] = np.linalg.pinv(point.information[free] * units, hermitian=True) * units
    return Fit(
        variances,
        covariance,
        at_boundary,
        loglik=float(point.loglik + step @ point.score / 2),
        effects=point.effects + point.effect_slopes @ step,
        py=point.py + point.py_slopes @ step,
    )
