"""Sparse Cholesky factors from CHOLMOD, and the inverse's entries on the matrix's own pattern."""

from functools import cached_property
from typing import Any

import numba
import numpy as np
from cvxopt import cholmod, matrix, spmatrix

from picnc_r.methods.mixed.dense import invert_from_root

_PERMUTE = 7  # CHOLMOD's code for "apply the factor's ordering"
_DENSE_SPEEDUP = 60  # of LAPACK's inverse, a cube, over Takahashi's loop, a sum of squares


class SparsePattern:
    """One triangle's entries of a symmetric matrix whose values will change."""

    def __init__(self, rows: np.ndarray, columns: np.ndarray, size: int) -> None:
        # cvxopt stores a column in time that grows with its square, so the full ones go last.
        self.first_order = np.argsort(np.bincount(np.r_[rows, columns]), kind="stable")
        self.size, self.entries = size, (rows, columns)
        rows, columns = _lower(np.argsort(self.first_order), rows, columns)
        self._stored = np.lexsort((rows, columns))
        places = (matrix(each[self._stored]) for each in (rows, columns))
        self._matrix = spmatrix(1.0, *places, (size, size))
        self.layout: _Layout | None = None  # of the factor: the same for any values

    def factor(self, values: np.ndarray) -> "SparseFactor":
        return SparseFactor(self, values)

    def factorise(self, values: np.ndarray) -> Any:
        self._matrix.V = matrix(values[self._stored])
        factor = cholmod.symbolic(self._matrix)
        try:
            cholmod.numeric(self._matrix, factor)
        except ArithmeticError:
            raise np.linalg.LinAlgError("the matrix is not positive definite") from None
        return factor


def _lower(place: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, ...]:
    return np.maximum(place[rows], place[columns]), np.minimum(place[rows], place[columns])


class SparseFactor:
    def __init__(self, pattern: SparsePattern, values: np.ndarray) -> None:
        self._pattern, self._values = pattern, values
        order = matrix(pattern.first_order.astype(float))
        cholmod.solve(self._factor, order, sys=_PERMUTE)
        self._order = np.asarray(order)[:, 0].astype(int)
        self.pivots = np.empty(pattern.size)
        self.pivots[self._order] = np.asarray(cholmod.diag(self._factor))[:, 0] ** 2

    @cached_property
    def _factor(self) -> Any:
        return self._pattern.factorise(self._values)

    def solve(self, columns: np.ndarray) -> np.ndarray:
        order, solved = self._pattern.first_order, np.empty(columns.shape)
        if columns.size:
            ordered = matrix(columns[order])
            cholmod.solve(self._factor, ordered)
            solved[order] = ordered
        return solved

    def inverse_entries(self) -> np.ndarray:
        lower = cholmod.getfactor(self._factor)
        del self._factor  # CHOLMOD has emptied it, so a later solve factorises again
        layout = self._pattern.layout or _Layout(lower, self._order, *self._pattern.entries)
        self._pattern.layout, values = layout, np.asarray(lower.V)[:, 0]
        del lower
        return layout.inverse_entries(values)


class _Layout:
    """The factor as sparse leading columns and a tail, which fills in and is inverted whole."""

    def __init__(self, lower: Any, order: np.ndarray, rows: np.ndarray, cols: np.ndarray) -> None:
        starts, factor_rows = (np.asarray(part)[:, 0] for part in lower.CCS[:2])
        size, counts = len(order), np.diff(starts)
        costs = np.r_[0, np.cumsum(counts**2.0)] + np.arange(size, -1, -1) ** 3.0 / _DENSE_SPEEDUP
        self._head = head = int(costs[:-1].argmin())
        self._starts, self._rows = starts, factor_rows.astype(np.uint32)
        rows, cols = _lower(np.argsort(order), rows, cols)
        self._in_head = cols < head
        keys = np.repeat(np.arange(head) * size, counts[:head]) + factor_rows[: starts[head]]
        self._head_places = np.searchsorted(keys, (cols * size + rows)[self._in_head])
        self._tail_places = rows[~self._in_head] - head, cols[~self._in_head] - head

    def inverse_entries(self, values: np.ndarray) -> np.ndarray:
        tail = invert_from_root(_tail(self._starts, self._rows, values, self._head))
        _takahashi(self._starts, self._rows, values, tail)
        entries = np.empty(len(self._in_head))
        entries[self._in_head] = values[self._head_places]
        entries[~self._in_head] = tail[self._tail_places]
        return entries


@numba.njit(cache=True, nogil=True)
def _tail(starts: np.ndarray, rows: np.ndarray, values: np.ndarray, head: int) -> np.ndarray:
    size = len(starts) - 1 - head
    upper = np.zeros((size, size))
    for column in range(size):
        for entry in range(starts[head + column], starts[head + column + 1]):
            upper[column, rows[entry] - head] = values[entry]
    return upper


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _takahashi(starts: np.ndarray, rows: np.ndarray, values: np.ndarray, tail: np.ndarray) -> None:
    """Overwrite the factor's leading columns with the inverse Z, from the last to the first.

    With l a column below its pivot p, over p: Z[below, j] = -Z[below, below] l. Every entry of
    Z[below, below] is on the factor's pattern, and is already known.
    """
    head = len(starts) - 1 - len(tail)
    # A column's values by row, and zero elsewhere, so that another column needs no search.
    scaled, product = np.zeros(len(starts)), np.zeros(len(starts))
    for column in range(head - 1, -1, -1):
        first, end = starts[column] + 1, starts[column + 1]
        below, pivot = rows[first:end], values[first - 1]
        for a, row in enumerate(below):
            scaled[row], product[row] = values[first + a] / pivot, 0.0
        for a, later in enumerate(below):
            weight = scaled[later]
            if later >= head:
                known, offset = tail[later - head], np.uint32(head)
                total = known[later - head] * weight
                for row in below[a + 1 :]:
                    z = known[np.uint32(row - offset)]
                    total += z * scaled[row]
                    product[row] += z * weight
            else:
                total = values[starts[later]] * weight
                for entry in range(np.uint64(starts[later] + 1), np.uint64(starts[later + 1])):
                    total += values[entry] * scaled[rows[entry]]
                    product[rows[entry]] += values[entry] * weight
            product[later] += total
        own = 1 / pivot**2
        for a, row in enumerate(below):
            own += scaled[row] * product[row]
            values[first + a], scaled[row] = -product[row], 0.0
        values[first - 1] = own
