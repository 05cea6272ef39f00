"""One kernel's eigenvectors make V diagonal; a second kernel of low rank is a small update."""

from dataclasses import dataclass, replace

import numpy as np

from picnc_r.engines.reml.lapack import invert
from picnc_r.engines.reml.model import Model


@dataclass(frozen=True, eq=False)
class Spectral:
    """V = a diag(values) [+ b FF'] + c I, for records multiplied by `rotation`."""

    rotation: np.ndarray
    values: np.ndarray
    y: np.ndarray
    fixed: np.ndarray
    factor: np.ndarray | None = None

    @staticmethod
    def suits(model: Model) -> bool:
        one_residual = model.parameters == 2 and bool(np.all(model.residual_scale == 1))
        return one_residual and np.ptp(model.env) == 0

    @classmethod
    def of(cls, model: Model) -> "Spectral":
        values, vectors = np.linalg.eigh(model.record_kernel(model.terms[0]))
        return cls(vectors.T, values.clip(0), vectors.T @ model.y, vectors.T @ model.fixed)

    def with_factor(self, factor: np.ndarray) -> "Spectral":
        return replace(self, factor=self.rotation @ factor)

    def inverse(self, variances: np.ndarray) -> "_Inverse":
        return _Inverse(self, variances)

    def times(self, columns: np.ndarray) -> np.ndarray:
        update = [] if self.factor is None else [self.factor @ (self.factor.T @ columns)]
        return np.stack([self.values[:, None] * columns, *update, columns])


class _Inverse:
    def __init__(self, spectral: Spectral, variances: np.ndarray) -> None:
        self._values = spectral.values
        self._roots = (variances[0] * spectral.values + variances[-1])[:, None] ** -0.5
        self.log_determinant = -2 * float(np.log(self._roots).sum())
        self._factor = None if spectral.factor is None else spectral.factor * self._roots
        if self._factor is not None:
            self._variance, self._gram = variances[1], self._factor.T @ self._factor
            self._core, of_core = invert(np.eye(len(self._gram)) + self._variance * self._gram)
            self.log_determinant += of_core

    def solve(self, columns: np.ndarray) -> np.ndarray:
        solved = columns * self._roots
        if self._factor is not None:
            solved -= self._factor @ (self._variance * (self._core @ (self._factor.T @ solved)))
        return solved * self._roots

    def traces(self) -> np.ndarray:
        diagonal, update = self._roots[:, 0] ** 2, []
        if self._factor is not None:
            leverage = np.einsum("ij,ij->i", self._factor @ self._core, self._factor)
            diagonal = diagonal * (1 - self._variance * leverage)
            update = [np.vdot(self._core, self._gram)]
        return np.array([diagonal @ self._values, *update, diagonal.sum()])
