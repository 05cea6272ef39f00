"""A symmetric matrix with a fixed pattern, and its Cholesky factor."""

from collections.abc import Callable
from functools import cache
from typing import Protocol

import numpy as np
import pandas as pd

from picnc_r.methods.mixed.design import Design

_LARGEST_DENSE = 250  # equations; up to here, loading a sparse solver takes longer than the fit


class Factor(Protocol):
    pivots: np.ndarray  # their product is the determinant

    def solve(self, columns: np.ndarray) -> np.ndarray: ...

    def inverse_entries(self) -> np.ndarray: ...


class _DenseFactor:
    def __init__(self, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
        matrix = np.zeros((rows[-1] + 1,) * 2)
        matrix[rows, columns] = values
        root = np.linalg.cholesky(matrix)
        self.pivots, self._whitening = root.diagonal() ** 2, _inverse_of_lower(root)
        self._entries = rows, columns

    def solve(self, columns: np.ndarray) -> np.ndarray:
        return self._whitening.T @ (self._whitening @ columns)

    def inverse_entries(self) -> np.ndarray:
        return (self._whitening.T @ self._whitening)[self._entries]


def _inverse_of_lower(root: np.ndarray) -> np.ndarray:
    """By halves, since NumPy's inverse does not know a triangle, and SciPy is slow to load."""
    if (half := len(root) // 2) < 20:
        return np.linalg.inv(root)
    found, top, bottom = np.zeros_like(root), slice(half), slice(half, None)
    for part in (top, bottom):
        found[part, part] = _inverse_of_lower(root[part, part])
    found[bottom, top] = -found[bottom, bottom] @ root[bottom, top] @ found[top, top]
    return found


class Pattern:
    """The lower triangle's entries, each known by its key."""

    def __init__(self, size: int, *pairs: tuple[np.ndarray, np.ndarray]) -> None:
        self.size, keys = size, [self._keys(size, *pair) for pair in pairs]
        diagonal = np.arange(size) * (size + 1)
        self._sorted, places = _distinct(np.concatenate([*keys, diagonal]), size**2)
        *self.places, self.diagonal = np.split(places, np.cumsum([len(each) for each in keys]))
        rows, columns = np.divmod(self._sorted, size)
        self.factor: Callable[[np.ndarray], Factor]
        if size <= _LARGEST_DENSE:
            self.factor = lambda values: _DenseFactor(rows, columns, values)
        else:
            from picnc_r.methods.mixed.cholesky import SparsePattern

            self.factor = SparsePattern(rows, columns, size).factor

    @staticmethod
    def _keys(size: int, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return (np.maximum(rows, columns) * size + np.minimum(rows, columns)).ravel()

    def lookup(self, values: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The values at these places, and zero off the pattern."""
        keys = self._keys(self.size, rows, columns)
        places = np.searchsorted(self._sorted, keys)
        return (values[places] * (self._sorted[places] == keys)).reshape(rows.shape)

    def total(self, places: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.bincount(places, values.ravel(), len(self._sorted))

    # The first places are those of a design's pairs of entries.

    def cross_products(self, design: Design, weights: np.ndarray) -> np.ndarray:
        """The entries of W' diag(weights) W."""
        if self.size <= _LARGEST_DENSE and not design.is_large:
            return self.total(self.places[0], np.multiply(*pairs(design.values)) * weights[:, None])
        from picnc_r.methods.mixed import loops

        places = self.places[0].reshape(len(weights), -1)
        return loops.cross_products(places, design.packed[1], weights, len(self._sorted))

    def paired_times(self, design: Design, entries: np.ndarray) -> np.ndarray:
        """W times the matrix that has these entries, at W's own entries."""
        places, values = self.places[0].reshape(len(design.values), -1), design.values
        if self.size <= _LARGEST_DENSE and not design.is_large:
            first, second = _triangle(values.shape[1])
            pair = np.empty((values.shape[1],) * 2, int)
            pair[first, second] = pair[second, first] = np.arange(len(first))
            return np.einsum("ref,rf->re", entries[places][:, pair], values)
        from picnc_r.methods.mixed import loops

        return loops.paired_times(places, design.packed[1], entries)


def _distinct(keys: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """As `np.unique` with its inverse. Most keys repeat, so only the distinct are sorted."""
    if limit <= 4 * len(keys):
        is_seen = np.bincount(keys, minlength=limit) > 0
        return np.flatnonzero(is_seen), (np.cumsum(is_seen) - 1)[keys]
    places, distinct = pd.factorize(keys, sort=True)
    return distinct, places


def pairs(entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's entries two at a time, an entry with itself too."""
    first, second = _triangle(entries.shape[1])
    return entries[:, first], entries[:, second]


@cache
def _triangle(size: int) -> tuple[np.ndarray, ...]:
    return np.nonzero(np.tri(size, dtype=bool))


def estimable_columns(design: Design) -> np.ndarray:
    """Columns of full rank that span the same. The pivot of any other is only the ridge."""
    pattern = Pattern(design.size, pairs(design.columns))
    lengths = np.sqrt(np.bincount(design.columns.ravel(), design.values.ravel() ** 2, design.size))
    scaled = design.values / np.where(lengths > 0, lengths, 1)[design.columns]
    values = pattern.cross_products(
        Design(design.columns, scaled, design.size), np.ones(len(scaled))
    )
    values[pattern.diagonal] += 1e-12
    return np.flatnonzero(pattern.factor(values).pivots > 1e-6)
