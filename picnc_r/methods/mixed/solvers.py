"""What a solver does, and which one is cheapest for a model."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from picnc_r.methods.mixed.equations import Equations
from picnc_r.methods.mixed.forms import Independent, Same, Symmetric
from picnc_r.methods.mixed.model import Model, Point
from picnc_r.methods.mixed.structures import SparseStructure

_FEW_RECORDS, _MOST_DENSE_RECORDS = 500, 8000


class Projection(Protocol):
    """At given parameters. `contrasts` are columns of weights on the fixed effects b."""

    def times(self, columns: np.ndarray) -> np.ndarray:
        """P columns."""

    def covariance_times(self, contrasts: np.ndarray) -> np.ndarray:
        """cov(b) contrasts."""

    def weights(self, contrasts: np.ndarray) -> np.ndarray:
        """Records by contrasts: the weights on y that estimate each."""


class Likelihood(Protocol):
    def evaluate(self, theta: np.ndarray) -> Point: ...

    def restored(
        self, theta: np.ndarray, effects: np.ndarray, py: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A point's fixed effects and Py, as they are for the model itself."""


class Solver(Likelihood, Protocol):
    def projection(self, theta: np.ndarray) -> Projection: ...


def likelihood_of(model: Model) -> Likelihood:
    """For many evaluations, which repay the eigenvectors of a lone kernel."""
    if not model.is_sparse and model.is_table and model.envs == 1:
        from picnc_r.methods.mixed.covariances import Spectral

        if Spectral.suits(model):
            return Spectral.of(model)
        if beside := Spectral.beside_low_rank(model):
            return beside
    if not model.is_sparse and model.is_table and model.envs > 1:
        from picnc_r.methods.mixed.rotated import Rotated

        shared = max(1, sum(term.factors for term in model.terms))
        if rotated := Rotated.of(model, shared * len(np.unique(model.individual))):
            return rotated
    return solver_of(model)


def solver_of(model: Model) -> Solver:
    if model.is_sparse:
        return Equations(model)
    # Imported here, because a small field trial is fitted sooner than Numba loads.
    from picnc_r.methods.mixed.blocks import Blocks

    if Blocks.suits(model):
        return Blocks(model)
    if Blocks.suits((apart := split_symmetry(model))[0]):
        return _Transformed(Blocks(apart[0]), apart[1])
    from picnc_r.methods.mixed.rotated import Rotated

    rotated = Rotated.of(model, len(model) / 2) if len(model) > _FEW_RECORDS else None
    return rotated or general_solver(model)


def general_solver(model: Model) -> Solver:
    if model.is_sparse:
        return Equations(model)
    from picnc_r.methods.mixed.covariances import Dense

    return (Dense if suits_dense(model) else Equations)(model.among_tested())


def related_effects(model: Model, *, shared: bool) -> list[int]:
    """The sizes of the equations' dense blocks: those that environments share, or their own."""
    return [
        len(np.unique(model.levels(term)))
        for term in model.terms
        if not isinstance(term.structure, SparseStructure) and term.within_env != shared
        for _ in range(term.form.rank(model.inner(term).size))
    ]


def suits_dense(model: Model) -> bool:
    related = sum(related_effects(model, shared=True) + related_effects(model, shared=False))
    return bool(len(model) <= np.clip(1.5 * related, _FEW_RECORDS, _MOST_DENSE_RECORDS))


def split_symmetry(model: Model) -> tuple[Model, np.ndarray]:
    """Each compound symmetry as a main effect, whose variance may be negative, and its interaction
    with environments; and the matrix that turns the model's parameters into those."""
    terms, matrix = [], np.eye(len(model.parameters))
    for term, span in zip(model.terms, model.spans, strict=False):
        if term.form == Symmetric():
            size = model.inner(term).size
            matrix[span.start, span.start : span.start + 2] = 1 / size, -1 / size
            terms.append(replace(term, form=Same()))
            terms.append(replace(term, name=f"{term.name}:env", form=Independent()))
        else:
            terms.append(term)
    return model.with_terms(terms), matrix


class _Transformed:
    """A solver whose own parameters are a matrix times these."""

    def __init__(self, solver: Solver, matrix: np.ndarray) -> None:
        self._solver, self._matrix = solver, matrix

    def evaluate(self, theta: np.ndarray) -> Point:
        matrix = self._matrix
        point = self._solver.evaluate(matrix @ theta)
        return replace(
            point,
            theta=theta,
            score=point.score @ matrix,
            information=matrix.T @ point.information @ matrix,
            py_slopes=point.py_slopes @ matrix,
            effect_slopes=point.effect_slopes @ matrix,
        )

    def restored(
        self, theta: np.ndarray, effects: np.ndarray, py: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._solver.restored(self._matrix @ theta, effects, py)

    def projection(self, theta: np.ndarray) -> Projection:
        return self._solver.projection(self._matrix @ theta)


class MaximumLikelihood:
    """The full likelihood, which is REML's plus half the log-determinant of X'V^-1 X."""

    def __init__(self, model: Model) -> None:
        self._model, self._solver = model, solver_of(model)
        self.restored = self._solver.restored

    def evaluate(self, theta: np.ndarray) -> Point:
        point, projection = self._solver.evaluate(theta), self._solver.projection(theta)
        root = np.linalg.cholesky(projection.covariance_times(np.eye(self._model.fixed.size)))
        weights = projection.weights(np.linalg.inv(root).T)
        of_fixed = np.einsum("krf,rf->k", self._model.slopes_times(theta, weights), weights)
        loglik = point.loglik - np.log(root.diagonal()).sum()
        return replace(point, loglik=loglik, score=point.score - of_fixed / 2)
