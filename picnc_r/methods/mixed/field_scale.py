"""The scale on which a field's likelihood is nearly quadratic.

A smooth field fits about as well with ten times the variance and correlations that are ten times
nearer to 1. That ridge bends so much that Newton's method creeps along it. It is straight on
Fisher's scale for the correlations, and on a logarithmic one for all but a small variance.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from picnc_r.methods.mixed.model import Point
from picnc_r.methods.mixed.solvers import Likelihood

_SMALL = 0.03  # of the variance that would alone explain the trait


@dataclass(frozen=True, eq=False)
class Scale:
    """Between the parameters' values and their places. Any other kind stays as it is."""

    is_rho: np.ndarray
    is_variance: np.ndarray
    units: np.ndarray

    def places(self, theta: ArrayLike) -> np.ndarray:
        others = np.where(self.is_variance, np.arcsinh(theta / self.units / _SMALL), theta)
        return np.arctanh(theta, out=others, where=self.is_rho)

    def values(self, x: ArrayLike) -> np.ndarray:
        others = np.sinh(x, out=np.array(x, float), where=self.is_variance)
        others *= np.where(self.is_variance, _SMALL * self.units, 1)
        return np.tanh(x, out=others, where=self.is_rho)

    def paces(self, theta: ArrayLike) -> np.ndarray:
        """The slope of each value against its place."""
        others = np.where(self.is_variance, np.hypot(theta, _SMALL * self.units), 1)
        return np.where(self.is_rho, 1 - np.square(theta), others)


class OnScale:
    """A likelihood of places. Only its score and information are against those."""

    def __init__(self, likelihood: Likelihood, scale: Scale) -> None:
        self._likelihood, self._scale, self.restored = likelihood, scale, likelihood.restored

    def evaluate(self, theta: np.ndarray) -> Point:
        point = self._likelihood.evaluate(self._scale.values(theta))
        return _stretched(point, theta, self._scale.paces(point.theta))

    def of_values(self, point: Point) -> Point:
        theta = self._scale.values(point.theta)
        return _stretched(point, theta, 1 / self._scale.paces(theta))


def _stretched(point: Point, theta: np.ndarray, paces: np.ndarray) -> Point:
    information = point.information * np.outer(paces, paces)
    return replace(point, theta=theta, score=point.score * paces, information=information)
