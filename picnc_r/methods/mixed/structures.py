"""How the levels of a random factor covary: not at all, by kinship, or by distance in a field."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from picnc_r.core.memory import slices

NO_CORRELATIONS = np.empty(0)


class Structure(ABC):
    """A covariance matrix K among levels, for a variance of one."""

    correlations: tuple[str, ...] = ()  # the names of its own parameters, `rho` below

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def times(self, columns: np.ndarray, rho: np.ndarray = NO_CORRELATIONS) -> np.ndarray:
        """K columns."""

    def slopes_times(self, columns: np.ndarray, rho: np.ndarray) -> list[np.ndarray]:
        """The derivatives of K columns against each correlation."""
        return []

    def among(self, levels: np.ndarray) -> "Structure":
        """The structure of some distinct levels, in order, without writing out the others."""
        everyone, parts = np.arange(len(self))[:, None], slices(len(levels), 256)
        return Kinship(
            np.hstack([self.times(1.0 * (everyone == levels[p]))[levels] for p in parts])
        )

    @cached_property
    def invertible(self) -> "SparseStructure":
        """As the mixed-model equations take it."""
        return self if isinstance(self, SparseStructure) else _Inverted(self.matrix)

    def root_times(self, columns: np.ndarray) -> np.ndarray:
        """F columns for some square F with FF' = K, which turns noise into draws of the effect."""
        return self._root @ columns

    @cached_property
    def _root(self) -> np.ndarray:
        return np.linalg.cholesky(self.matrix + 1e-6 * self.diagonal.mean() * np.eye(len(self)))

    @cached_property
    def matrix(self) -> np.ndarray:
        return self.times(np.eye(len(self)))

    @property
    def diagonal(self) -> np.ndarray:
        return np.ones(len(self))

    @cached_property
    def means(self) -> np.ndarray:
        """Each level's mean covariance with all of them."""
        return self.times(np.full((len(self), 1), 1 / len(self)))[:, 0]

    @property
    def spread(self) -> float:
        """The variance among the levels that one unit of variance gives."""
        return float(self.diagonal.mean() - self.means.mean())


class Kinship(Structure):
    """A dense matrix. `factor` is an F with K = FF', where the rank is low."""

    def __init__(self, matrix: np.ndarray, factor: np.ndarray | None = None) -> None:
        self.matrix, self.factor = matrix, factor

    def __len__(self) -> int:
        return len(self.matrix)

    def times(self, columns: np.ndarray, rho: np.ndarray = NO_CORRELATIONS) -> np.ndarray:
        return self.matrix @ columns

    def among(self, levels: np.ndarray) -> Structure:
        from picnc_r.methods.mixed.dense import submatrix

        return Kinship(submatrix(self.matrix, levels))

    @property
    def diagonal(self) -> np.ndarray:
        return self.matrix.diagonal()


class Precision(NamedTuple):
    """The entries of K^-1 with its log-determinant, or the derivatives of both."""

    values: np.ndarray
    log_determinant: float


class SparseStructure(Structure):
    """A structure whose inverse is sparse, so that it suits the mixed-model equations."""

    @property
    @abstractmethod
    def pattern(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of the inverse's entries, in both triangles. Repeats add up."""

    @abstractmethod
    def precision(self, rho: np.ndarray) -> list[Precision]:
        """The inverse, then its derivative against each correlation."""


class _Inverted(SparseStructure):
    """A dense matrix by its inverse. Markers' kinships are singular, so an eigenvalue of zero is
    raised to a size that changes no digit that is shown."""

    def __init__(self, matrix: np.ndarray) -> None:
        values, vectors = np.linalg.eigh(matrix)
        values, self.matrix = values.clip(1e-7 * values.mean()), matrix
        self._precision = Precision(((vectors / values) @ vectors.T).ravel(), -np.log(values).sum())

    def __len__(self) -> int:
        return len(self.matrix)

    def times(self, columns: np.ndarray, rho: np.ndarray = NO_CORRELATIONS) -> np.ndarray:
        return self.matrix @ columns

    @property
    def pattern(self) -> tuple[np.ndarray, np.ndarray]:
        return np.divmod(np.arange(self.matrix.size), len(self))

    def precision(self, rho: np.ndarray) -> list[Precision]:
        return [self._precision]


@dataclass(frozen=True, eq=False)
class Identity(SparseStructure):
    levels: int

    def __len__(self) -> int:
        return self.levels

    def times(self, columns: np.ndarray, rho: np.ndarray = NO_CORRELATIONS) -> np.ndarray:
        return columns

    def among(self, levels: np.ndarray) -> Structure:
        return Identity(len(levels))

    def root_times(self, columns: np.ndarray) -> np.ndarray:
        return columns

    @property
    def pattern(self) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(self.levels), np.arange(self.levels)

    def precision(self, rho: np.ndarray) -> list[Precision]:
        return [Precision(np.ones(self.levels), 0.0)]


class Grid(SparseStructure):
    """AR1 x AR1: plots covary as rho_row^(rows apart) times rho_col^(columns apart).

    Its levels are the crossings of the rows and columns that have plots, so a gap in the numbering
    counts as distance and costs nothing. A field of one row or column has one correlation.
    """

    def __init__(self, *places: np.ndarray, axes: Sequence[str] = ("row", "col")) -> None:
        """`places` are each plot's whole-numbered position along each of the named `axes`."""
        along = {axis: at for axis, at in zip(axes, places, strict=True) if np.ptp(at)}
        self.axes = tuple(along)
        self.places = {f"rho_{axis}": _steps(at) for axis, at in along.items()}
        self.correlations = tuple(self.places)
        found = [np.unique(at, return_inverse=True) for at in self.places.values()]
        self._positions, self._shape = [at for at, _ in found], [len(at) for at, _ in found]
        self.level_of_plot = np.asarray(np.ravel_multi_index([k for _, k in found], self._shape))

    def __len__(self) -> int:
        return int(np.prod(self._shape))

    @property
    def spread(self) -> float:
        return 1.0

    def times(self, columns: np.ndarray, rho: np.ndarray = NO_CORRELATIONS) -> np.ndarray:
        return self._product(columns, rho, None)

    def slopes_times(self, columns: np.ndarray, rho: np.ndarray) -> list[np.ndarray]:
        return [self._product(columns, rho, axis) for axis in range(len(rho))]

    def _product(self, columns: np.ndarray, rho: np.ndarray, sloped: int | None) -> np.ndarray:
        field = columns.reshape(*self._shape, -1)
        for axis, (at, r) in enumerate(zip(self._positions, rho, strict=False)):
            lags = np.arange(at[-1] + 1)
            powers = lags * r ** np.maximum(lags - 1, 0) if axis == sloped else r**lags
            along = np.tensordot(powers[np.abs(at[:, None] - at)], field, (1, axis))
            field = along.swapaxes(0, axis)
        return field.reshape(columns.shape)

    @cached_property
    def pattern(self) -> tuple[np.ndarray, np.ndarray]:
        rows = columns = np.zeros(1, int)
        for size in self._shape:
            own = np.arange(size)
            rows = np.add.outer(rows * size, np.r_[own, own[1:], own[:-1]]).ravel()
            columns = np.add.outer(columns * size, np.r_[own, own[:-1], own[1:]]).ravel()
        return rows, columns

    def precision(self, rho: np.ndarray) -> list[Precision]:
        axes = [_chain(np.diff(at), r) for at, r in zip(self._positions, rho, strict=True)]
        found = []
        for sloped in (None, *range(len(axes))):
            values, log_determinant = np.ones(1), 0.0
            for axis, (chain, size) in enumerate(zip(axes, self._shape, strict=True)):
                part = chain[axis == sloped]
                values = np.outer(values, part.values).ravel()
                if sloped in (None, axis):
                    log_determinant += part.log_determinant * len(self) / size
            found.append(Precision(values, log_determinant))
        return found


def _steps(positions: np.ndarray) -> np.ndarray:
    """From zero, and in plots where the numbering goes in twos or tens."""
    offsets = positions - positions.min()
    return offsets // np.gcd.reduce(offsets)


def _chain(gaps: np.ndarray, rho: float) -> tuple[Precision, Precision]:
    """The tridiagonal inverse of one AR1 series, and its derivative."""
    r, slope = rho**gaps, gaps * rho ** (gaps - 1)
    gain = 1 / (1 - r * r)

    def tridiagonal(base: float, added: np.ndarray, beside: np.ndarray) -> np.ndarray:
        diagonal = np.full(len(gaps) + 1, base)
        diagonal[1:] += added
        diagonal[:-1] += added
        return np.concatenate([diagonal, beside, beside])

    steep = slope * gain**2
    return (
        Precision(tridiagonal(1.0, gain - 1, -r * gain), np.log(gain).sum()),
        Precision(tridiagonal(0.0, 2 * r * steep, -(1 + r * r) * steep), 2 * (r * gain) @ slope),
    )
