"""Forms of the records' covariance V that invert cheaply: by environment, and spectral."""

from dataclasses import dataclass, replace

import numpy as np

from picnc_r.methods.mixed.model import Model, add_multiple, independent_columns, invert, submatrix

# --- V = Z M Z' + B: main effects M shared by all environments, and B block-diagonal over them.
# By Woodbury's identity the cost grows with the cube of the individuals, not of the records.
# Environments that hold the same individuals share one block, so a balanced trial, whose V is a
# sum of Kronecker products, costs one block however many environments it has. With one
# environment this is the plain dense model.


@dataclass(frozen=True, eq=False)
class _Pattern:
    """Environments with the same individuals and the same residual variances."""

    members: np.ndarray
    rows: np.ndarray  # the record of each member in each of these environments
    kernels: dict[int, np.ndarray]  # by parameter
    residual: int  # its parameter
    scale: np.ndarray

    def times(self, matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Members by environments by columns."""
        values = columns[self.rows]
        return (matrix @ values.reshape(len(values), -1)).reshape(values.shape)


def alike_environments(model: Model) -> list[np.ndarray]:
    """For each distinct block of B, its records: individuals by environments."""
    order = np.lexsort((model.individual, model.env))
    alike: dict[tuple[bytes, ...], list[np.ndarray]] = {}
    by_record = (model.individual, model.residual_of_record, model.residual_scale)
    for rows in np.split(order, np.flatnonzero(np.diff(model.env[order])) + 1):
        alike.setdefault(tuple(values[rows].tobytes() for values in by_record), []).append(rows)
    return [np.column_stack(rows) for rows in alike.values()]


class Blocks:
    def __init__(self, model: Model) -> None:
        self.y, self.fixed, self.parameters = model.y, model.fixed, model.parameters
        present, self.individual = np.unique(model.individual, return_inverse=True)
        self.individuals = len(present)
        kernels = {k: submatrix(term.kernel, present) for k, term in enumerate(model.terms)}
        repeated = len(present) < len(model) or np.ptp(model.env) > 0
        self.main = {k: m for k, m in kernels.items() if repeated and not model.terms[k].within_env}
        self.patterns, residuals = [], len(model.terms) + model.residual_of_record
        for rows in alike_environments(model):
            members, scale = self.individual[rows[:, 0]], model.residual_scale[rows[:, 0]]
            within = {k: submatrix(m, members) for k, m in kernels.items() if k not in self.main}
            self.patterns.append(_Pattern(members, rows, within, residuals[rows[0, 0]], scale))

    def inverse(self, variances: np.ndarray) -> "_BlocksInverse":
        return _BlocksInverse(self, variances)

    def sums(self, columns: np.ndarray) -> np.ndarray:
        """Z' columns."""
        totals = np.zeros((self.individuals, columns.shape[1]))
        for pattern in self.patterns:
            totals[pattern.members] += columns[pattern.rows].sum(axis=1)
        return totals

    def times(self, columns: np.ndarray) -> np.ndarray:
        products = np.zeros((self.parameters, *columns.shape))
        totals = self.sums(columns)
        for k, kernel in self.main.items():
            products[k] = (kernel @ totals)[self.individual]
        for pattern in self.patterns:
            for k, kernel in pattern.kernels.items():
                products[k, pattern.rows] = pattern.times(kernel, columns)
            scaled = pattern.scale[:, None, None] * columns[pattern.rows]
            products[pattern.residual, pattern.rows] = scaled
        return products


def _weighted_sum(kernels: dict[int, np.ndarray], variances: np.ndarray, size: int) -> np.ndarray:
    total = np.zeros((size, size))
    for k, kernel in kernels.items():
        if variances[k]:
            add_multiple(total, variances[k], kernel)
    return total


class _BlocksInverse:
    """V^-1 = B^-1 - B^-1 Z C Z' B^-1, with S = Z'B^-1 Z and C = (M^-1 + S)^-1.

    M is often singular and S never is, so C = S^-1 - S^-1 T S^-1 with T = (S^-1 + M)^-1.
    """

    def __init__(self, blocks: Blocks, variances: np.ndarray) -> None:
        self._blocks, self._inverses, self.log_determinant = blocks, [], 0.0
        for pattern in blocks.patterns:
            block = _weighted_sum(pattern.kernels, variances, len(pattern.members))
            block.ravel()[:: len(block) + 1] += variances[pattern.residual] * pattern.scale
            inverse, log_determinant = invert(block)
            self._inverses.append(inverse)
            self.log_determinant += log_determinant * pattern.rows.shape[1]
        if blocks.main:
            self._absorb_main_effects(variances)

    def _absorb_main_effects(self, variances: np.ndarray) -> None:
        size = self._blocks.individuals
        s = np.zeros((size, size))
        for pattern, inverse in zip(self._blocks.patterns, self._inverses, strict=True):
            everyone = len(pattern.members) == size
            cells = ... if everyone else np.ix_(pattern.members, pattern.members)
            s[cells] += inverse * pattern.rows.shape[1]
        s_inverse, of_s = invert(s)
        main = _weighted_sum(self._blocks.main, variances, size)
        self._t, of_sum = invert(s_inverse + main)
        self._c = s_inverse @ (self._t @ main)
        self.log_determinant += of_s + of_sum

    def _solve_blocks(self, columns: np.ndarray) -> np.ndarray:
        solved = np.empty(columns.shape)
        for pattern, inverse in zip(self._blocks.patterns, self._inverses, strict=True):
            solved[pattern.rows] = pattern.times(inverse, columns)
        return solved

    def solve(self, columns: np.ndarray) -> np.ndarray:
        solved = self._solve_blocks(columns)
        if self._blocks.main:
            shared = self._c @ self._blocks.sums(solved)
            solved -= self._solve_blocks(shared[self._blocks.individual])
        return solved

    def traces(self) -> np.ndarray:
        traces = np.zeros(self._blocks.parameters)
        for k, kernel in self._blocks.main.items():
            traces[k] = np.vdot(self._t, kernel)
        for pattern, block in zip(self._blocks.patterns, self._inverses, strict=True):
            if self._blocks.main:  # this environment's diagonal block of V^-1
                block = block - block @ submatrix(self._c, pattern.members) @ block
            for k, kernel in pattern.kernels.items():
                traces[k] += np.vdot(block, kernel) * pattern.rows.shape[1]
            traces[pattern.residual] += block.diagonal() @ pattern.scale * pattern.rows.shape[1]
        return traces


def inseparable_terms(model: Model) -> list[str]:
    """Terms that only repeat the fixed effects, the residual or the terms before them."""
    probes = np.random.default_rng(0).normal(size=(len(model), 2))
    products = Blocks(model).times(model.least_squares_residuals(probes))
    images = [products[len(model.terms) :].sum(axis=0), *products[: len(model.terms)]]
    columns = np.column_stack([model.least_squares_residuals(image).ravel() for image in images])
    sizes = [1.0, *(np.abs(term.kernel.diagonal()).mean() for term in model.terms)]
    columns[:, np.abs(columns).max(axis=0) <= 1e-9 * np.array(sizes)] = 0
    kept = independent_columns(columns, 1e-5)
    return [term.name for k, term in enumerate(model.terms) if k + 1 not in kept]


# --- One kernel's eigenvectors make V diagonal; a second kernel of low rank is a small update.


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

    def inverse(self, variances: np.ndarray) -> "_SpectralInverse":
        return _SpectralInverse(self, variances)

    def times(self, columns: np.ndarray) -> np.ndarray:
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
