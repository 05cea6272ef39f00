"""Solvers that work on the records' covariance V, where a kinship makes it dense."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Protocol
from weakref import WeakKeyDictionary

import numpy as np

from picnc_r.methods.mixed.dense import (
    invert,
    submatrix,
)
from picnc_r.methods.mixed.forms import Same
from picnc_r.methods.mixed.model import Model, Point, Term
from picnc_r.methods.mixed.structures import Kinship, Structure

# --- The likelihood from any such solver.


class Inverse(Protocol):
    """V^-1 at given parameters."""

    log_determinant: float  # of V

    def solve(self, columns: np.ndarray) -> np.ndarray: ...

    def traces(self) -> np.ndarray:
        """tr(V^-1 dV) for each parameter."""


class Covariance(ABC):
    y: np.ndarray
    fixed: np.ndarray  # the effects that the solver does not absorb

    @abstractmethod
    def inverse(self, theta: np.ndarray) -> Inverse: ...

    @abstractmethod
    def slopes_times(self, theta: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """dV columns, stacked over the parameters."""

    def projection(self, theta: np.ndarray) -> "Projection":
        return Projection(self, self.inverse(theta))

    def derivatives(
        self, theta: np.ndarray, projection: "Projection"
    ) -> tuple[np.ndarray, np.ndarray]:
        """dV Py, as records by parameters, and tr(P dV) for each."""
        products = self.slopes_times(theta, np.column_stack([projection.py, projection.basis]))
        of_fixed = np.einsum("knf,nf->k", products[:, :, 1:], projection.basis)
        return products[:, :, 0].T, projection.inverse.traces() - of_fixed

    def evaluate(self, theta: np.ndarray) -> Point:
        projection = self.projection(theta)
        py, (images, traces) = projection.py, self.derivatives(theta, projection)
        projected = projection.times(images)
        return Point(
            theta,
            loglik=-(projection.log_determinant + self.y @ py) / 2,
            score=(py @ images - traces) / 2,
            information=images.T @ projected / 2,
            py=py,
            effects=projection.effects(self.y),
            py_slopes=-projected,
            effect_slopes=-projection.effects(images),
        )


class Projection:
    """P = V^-1 - V^-1 X (X'V^-1 X)^-1 X'V^-1."""

    def __init__(self, covariance: Covariance, inverse: Inverse) -> None:
        self.inverse = inverse
        solved = inverse.solve(np.column_stack([covariance.y, covariance.fixed]))
        weighted = solved[:, 1:]
        root = np.linalg.cholesky(covariance.fixed.T @ weighted)
        self.whitening = np.linalg.inv(root)
        self.basis = weighted @ self.whitening.T
        self.py = solved[:, 0] - self.basis @ (self.basis.T @ covariance.y)
        self.log_determinant = inverse.log_determinant + 2 * np.log(root.diagonal()).sum()

    def times(self, columns: np.ndarray) -> np.ndarray:
        return self.inverse.solve(columns) - self.basis @ (self.basis.T @ columns)

    def covariance_times(self, contrasts: np.ndarray) -> np.ndarray:
        return self.whitening.T @ (self.whitening @ contrasts)

    def weights(self, contrasts: np.ndarray) -> np.ndarray:
        return self.basis @ (self.whitening @ contrasts)

    def effects(self, y: np.ndarray) -> np.ndarray:
        return self.whitening.T @ (self.basis.T @ y)


# --- One kernel's eigenvectors make V diagonal; a second kernel of low rank is a small update.

# Traits, and a model's smaller ones, mostly share their kernel and their individuals.
_last_axes: "WeakKeyDictionary[Structure, tuple[np.ndarray, ...]]" = WeakKeyDictionary()
_MOST_KEPT = 4000


def axes_of(structure: Structure, levels: np.ndarray, keep: bool = True) -> tuple[np.ndarray, ...]:
    """The eigenvalues and eigenvectors among these levels. `keep` saves them for a later call."""
    last = _last_axes.get(structure)
    if last is None or not np.array_equal(last[0], levels):
        last = (levels, *_eigenvectors(structure, levels))
        if keep:
            _last_axes[structure] = last
    return last[1:]


def _eigenvectors(structure: Structure, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With the rising eigenvalues first. A factor of low rank gives both far sooner."""
    if not isinstance(structure, Kinship) or structure.factor is None:
        return np.linalg.eigh(structure.among(levels).matrix)
    vectors, roots, _ = np.linalg.svd(structure.factor[levels])
    return np.pad(roots**2, (0, len(levels) - len(roots)))[::-1], vectors[:, ::-1].copy()


@dataclass(frozen=True, eq=False)
class Spectral(Covariance):
    """V = a diag(values) [+ b FF'] + c I, for records multiplied by `rotation`."""

    rotation: np.ndarray
    values: np.ndarray
    y: np.ndarray
    fixed: np.ndarray
    origin: np.ndarray  # fixed effects that y is already without
    factor: np.ndarray | None = None

    @staticmethod
    def suits(model: Model) -> bool:
        one_residual = model.residual == "one" and bool(np.all(model.residual_scale == 1))
        one_kernel = [(term.form, term.over) for term in model.terms] == [(Same(), None)]
        return one_residual and one_kernel and not model.terms[0].structure.correlations

    @classmethod
    def of(cls, model: Model) -> "Spectral":
        structure, levels = model.terms[0].structure, model.levels(model.terms[0])
        values, vectors = axes_of(structure, levels, len(levels) <= _MOST_KEPT)
        origin, fixed = model.fixed.origin(model.y), model.fixed.dense()
        y = vectors.T @ (model.y - fixed @ origin)
        return cls(vectors.T, values.clip(0), y, vectors.T @ fixed, origin)

    @classmethod
    def beside_low_rank(cls, model: Model) -> "Spectral | None":
        """For a kernel and then one of low rank, such as large effects, if the model is that."""
        if len(model.terms) != 2:
            return None
        first, second = (model.with_terms([term]) for term in model.terms)
        term, structure = model.terms[1], model.terms[1].structure
        if not isinstance(structure, Kinship) or structure.factor is None:
            return None
        if not (cls.suits(first) and cls.suits(second)):
            return None
        return cls.of(first).with_factor(structure.factor[model.levels(term)])

    def restored(
        self, theta: np.ndarray, effects: np.ndarray, py: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return effects + self.origin, self.rotation.T @ py

    def with_factor(self, factor: np.ndarray) -> "Spectral":
        return replace(self, factor=self.rotation @ factor)

    def inverse(self, theta: np.ndarray) -> "_SpectralInverse":
        return _SpectralInverse(self, theta)

    def slopes_times(self, theta: np.ndarray, columns: np.ndarray) -> np.ndarray:
        update = [] if self.factor is None else [self.factor @ (self.factor.T @ columns)]
        return np.stack([self.values[:, None] * columns, *update, columns])


class _SpectralInverse:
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


# --- V written out, for any model whose records are few beside its related effects.


class Dense(Covariance):
    def __init__(self, model: Model) -> None:
        self.model, self.fixed, self._origin = (
            model,
            model.fixed.dense(),
            model.fixed.origin(model.y),
        )
        self.y = model.y - self.fixed @ self._origin
        self.inner = {term: model.inner(term).dense() for term in model.terms}
        self._kernels = {
            term: submatrix(term.structure.matrix, model.levels(term))
            for term in model.terms
            if not term.structure.correlations
        }

    def kernels(self, term: Term, own: np.ndarray) -> list[np.ndarray]:
        """K among the records, then its derivative against each correlation."""
        if term in self._kernels:
            return [self._kernels[term]]
        structure, rho, each = term.structure, term.rho(own), np.eye(len(term.structure))
        matrices = structure.times(each, rho), *structure.slopes_times(each, rho)
        return [submatrix(matrix, self.model.levels(term)) for matrix in matrices]

    def inverse(self, theta: np.ndarray) -> "_DenseInverse":
        return _DenseInverse(self, theta)

    def slopes_times(self, theta: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.model.slopes_times(theta, columns)

    def restored(
        self, theta: np.ndarray, effects: np.ndarray, py: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return effects + self._origin, py


class _DenseInverse:
    def __init__(self, dense: Dense, theta: np.ndarray) -> None:
        self._model, self._parts = dense.model, []
        v = np.diag(dense.model.residual_variances(theta))
        for term, own in dense.model.each_term(theta):
            inner, kernels = dense.inner[term], dense.kernels(term, own)
            among_effects = term.covariance(own, inner.shape[1])
            v += (inner @ among_effects) @ inner.T * kernels[0]
            self._parts.append((term, own, inner, kernels, among_effects))
        self._inverse, self.log_determinant = invert(v)

    def solve(self, columns: np.ndarray) -> np.ndarray:
        return self._inverse @ columns

    def traces(self) -> np.ndarray:
        model, found = self._model, []
        for term, own, inner, kernels, among_effects in self._parts:
            against_g, *against_rho = (inner.T @ (self._inverse * k) @ inner for k in kernels)
            found.append(term.form.traces(term.of_form(own), against_g))
            found.append(np.array([np.vdot(each, among_effects) for each in against_rho]))
        if model.residual != "known":
            by_record = self._inverse.diagonal() * model.residual_scale
            found.append(np.bincount(model.residual_of_record, by_record))
        return np.concatenate(found)
