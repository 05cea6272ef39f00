"""A linear mixed model: dense matrix steps, its terms and fit, and the case of no random term."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numba
import numpy as np
from numba.extending import get_cython_function_address
from scipy.linalg import qr

from picnc_r.runtime.tasks import RunsIn

# --- Dense matrix steps in place, in one pass, and without the GIL that SciPy's wrappers hold.


@functools.cache
def _routine(name: str) -> Callable[..., None]:
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)(address)


def _run(name: str, matrix: np.ndarray) -> None:
    size, status = ctypes.byref(ctypes.c_int(len(matrix))), ctypes.c_int(0)
    _routine(name)(b"L", size, matrix.ctypes.data, size, ctypes.byref(status))
    if status.value:
        raise np.linalg.LinAlgError("the matrix is not positive definite")


def invert(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """The inverse and log-determinant of a positive definite matrix, which is overwritten."""
    matrix = np.ascontiguousarray(matrix, np.float64)
    _run("dpotrf", matrix)
    log_determinant = 2 * float(np.log(matrix.diagonal()).sum())
    _run("dpotri", matrix)
    _mirror_upper(matrix)
    return matrix, log_determinant


@numba.njit(cache=True, nogil=True)
def _mirror_upper(matrix: np.ndarray) -> None:
    for start in range(0, len(matrix), 32):
        for row in range(start, len(matrix)):
            for column in range(start, min(start + 32, row)):
                matrix[row, column] = matrix[column, row]


@numba.njit(cache=True, nogil=True)
def add_multiple(total: np.ndarray, multiple: float, matrix: np.ndarray) -> None:
    for row in range(len(total)):
        for column in range(total.shape[1]):
            total[row, column] += multiple * matrix[row, column]


@numba.njit(cache=True, nogil=True)
def take_square(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    taken = np.empty((len(rows), len(rows)))
    for i, row in enumerate(rows):
        for j, column in enumerate(rows):
            taken[i, j] = matrix[row, np.uint64(column)]
    return taken


# --- A mixed model, its fit, and what an engine that fits it offers.


@dataclass(frozen=True, eq=False)
class Term:
    """A random effect. Within environments, its values in two environments are independent."""

    name: str
    kernel: np.ndarray  # individuals by individuals
    within_env: bool = False
    factor: np.ndarray | None = None  # F with kernel = FF', where the rank is low

    @property
    def size(self) -> float:
        """The variance among individuals that one unit of this term's variance gives."""
        return float(self.kernel.diagonal().mean() - self.kernel.mean())


@dataclass(frozen=True, eq=False)
class Model:
    """One record for each observed pair of individual and environment."""

    y: np.ndarray
    fixed: np.ndarray  # records by fixed effects, of full rank
    individual: np.ndarray  # each record's row in the kernels
    env: np.ndarray
    terms: Sequence[Term]
    residual_scale: np.ndarray  # a record's residual variance, as a multiple of the estimate
    residual_by_env: bool = False

    def __len__(self) -> int:
        return len(self.y)

    @property
    def residual_of_record(self) -> np.ndarray:
        """Which of the residual variances each record has."""
        return np.unique(self.env * self.residual_by_env, return_inverse=True)[1]

    @property
    def parameters(self) -> int:
        return len(self.terms) + int(self.residual_of_record.max()) + 1

    def with_terms(self, terms: Sequence[Term]) -> "Model":
        return replace(self, terms=terms)

    def subset(self, rows: np.ndarray) -> tuple["Model", np.ndarray]:
        """The model of these records, and the fixed effects that they can still estimate."""
        columns = independent_columns(self.fixed[rows])
        by_record = ("y", "individual", "env", "residual_scale")
        kept = {name: getattr(self, name)[rows] for name in by_record}
        return replace(self, fixed=self.fixed[rows][:, columns], **kept), columns

    def record_kernel(self, term: Term) -> np.ndarray:
        kernel = submatrix(term.kernel, self.individual)
        return kernel * (self.env[:, None] == self.env) if term.within_env else kernel

    def least_squares_residuals(self, values: np.ndarray) -> np.ndarray:
        basis = np.linalg.qr(self.fixed)[0]
        return values - basis @ (basis.T @ values)


def submatrix(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    if np.array_equal(rows, np.arange(len(matrix))):
        return matrix
    return take_square(matrix, rows)


def independent_columns(matrix: np.ndarray, tolerance: float = 1e-8) -> np.ndarray:
    """The columns that add something to those before them."""
    lengths = np.linalg.norm(matrix, axis=0)
    kept = np.flatnonzero(lengths > 0)
    while True:
        triangle = qr(matrix[:, kept] / lengths[kept], mode="r", check_finite=False)[0]
        aliased = np.flatnonzero(np.abs(triangle.diagonal()) < tolerance)
        if not len(aliased):
            return kept[: len(matrix)]
        kept = np.delete(kept, aliased[0])


@dataclass(frozen=True, eq=False)
class Fit:
    variances: np.ndarray  # of the terms, then the residuals
    covariance: np.ndarray  # of those estimates; NaN for one at its bound
    at_boundary: np.ndarray
    loglik: float  # -(log|V| + log|X'V^-1 X| + y'Py) / 2
    effects: np.ndarray  # fixed
    py: np.ndarray
    from_r: dict[str, Any] = field(default_factory=dict)  # uncorrected, own_steps, fit

    def with_null_term(self, position: int) -> "Fit":
        """The same fit, for a model with one more term whose variance is zero."""
        rows = np.insert(self.covariance, position, np.nan, axis=0)
        return replace(
            self,
            variances=np.insert(self.variances, position, 0),
            covariance=np.insert(rows, position, np.nan, axis=1),
            at_boundary=np.insert(self.at_boundary, position, True),
        )

    def without(self, positions: np.ndarray) -> "Fit":
        """The reverse: right only for terms whose variances are zero."""
        kept = np.delete(np.arange(len(self.variances)), positions)
        return replace(
            self,
            variances=self.variances[kept],
            covariance=self.covariance[np.ix_(kept, kept)],
            at_boundary=self.at_boundary[kept],
        )


class WarmStart:
    """Folds share most of their records, so a first guess misses each by about the same amount."""

    def __init__(self) -> None:
        self._misses: list[np.ndarray] = []

    def corrected(self, guess: np.ndarray) -> np.ndarray:
        return (
            np.maximum(guess + np.mean(self._misses, axis=0), guess / 10) if self._misses else guess
        )

    def learn(self, guess: np.ndarray, fit: Fit) -> Fit:
        self._misses.append(fit.variances - guess)
        return fit


class Refitter(Protocol):
    """A fitted model, ready to be fitted many times with one more term."""

    base: Fit

    def fit_with(self, term: Term, warm: WarmStart) -> Fit: ...


class RemlEngine(Protocol):
    runs_in: RunsIn
    refit_share: float  # of a fit's time, for a refit with one more term

    def fit(self, model: Model, *, reported: bool = False) -> Fit:
        """A fit whose variances are `reported` converges further and keeps what R said."""

    def refitter(self, model: Model) -> Refitter: ...

    def seconds(self, model: Model) -> float: ...

    def bytes(self, model: Model) -> float: ...


# --- REML for a model without random terms, which has a closed form.


def least_squares(model: Model) -> Fit:
    root = model.residual_scale**-0.5
    basis, triangle = np.linalg.qr(model.fixed * root[:, None])
    effects = np.linalg.solve(triangle, basis.T @ (model.y * root))
    errors, freedom = (model.y - model.fixed @ effects) * root, len(model) - len(effects)
    variance = errors @ errors / freedom
    loglik = np.log(root).sum() - np.log(np.abs(triangle.diagonal())).sum()
    loglik -= freedom * (np.log(variance) + 1) / 2
    covariance = np.array([[2 * variance**2 / freedom]])
    py = errors * root / variance
    return Fit(np.array([variance]), covariance, np.array([False]), loglik, effects, py)
