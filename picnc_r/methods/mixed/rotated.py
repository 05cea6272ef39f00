"""The solver for a nearly full table of related individuals by a few traits or environments.

With one kinship K = U diag(values) U', the table's covariance is A x K + E x I. Multiplying it by
U' leaves a small block, value A + E, for each eigenvalue (Thompson and Shaw 1990). An empty cell
gets a fixed effect of its own, which is the same as leaving it out (Bartlett 1937). So after the
eigenvectors, the cost grows with the cube of the gaps alone.
"""

from itertools import combinations_with_replacement, pairwise

import numpy as np
from scipy.linalg import cho_solve

from picnc_r.methods.mixed.covariances import Covariance, Projection, axes_of
from picnc_r.methods.mixed.dense import factorise, invert_from_root
from picnc_r.methods.mixed.model import Model
from picnc_r.methods.mixed.structures import Identity, Structure

_MOST_COLUMNS, _MANY_GAPS = 50, 1000


class Rotated(Covariance):
    """Make it with `of`. `row` and `column` are each record's place in the table."""

    @classmethod
    def of(cls, model: Model, most_gaps: float) -> "Rotated | None":
        """None unless the records make such a table, with at most so many empty cells."""
        if not (table := cls.table_of(model, most_gaps)):
            return None
        structure, tested, row, column = table
        return cls(model, row, column, *axes_of(structure, tested))

    @staticmethod
    def table_of(
        model: Model, most_gaps: float
    ) -> tuple[Structure, np.ndarray, np.ndarray, np.ndarray] | None:
        """Its kinship, the tested individuals, and each record's row and column."""
        related = [term for term in model.terms if not isinstance(term.structure, Identity)]
        if len({term.structure for term in related}) != 1 or related[0].structure.correlations:
            return None
        tested, first, row = np.unique(
            model.levels(related[0]), return_index=True, return_inverse=True
        )
        for term in model.terms:
            levels = model.levels(term)
            own = tested if term in related else levels[first]
            if len(np.unique(own)) < len(own) or (own[row] != levels).any():
                return None
        inner = [model.inner(term) for term in model.terms]
        alike = [model.residual_scale, model.residual_of_record]
        alike += [part for each in inner for part in (each.columns, each.values)]
        column = np.unique(np.column_stack(alike), axis=0, return_inverse=True)[1].ravel()
        columns = column.max() + 1
        if columns > _MOST_COLUMNS or len(tested) * columns - len(model) > most_gaps:
            return None
        if np.bincount(row * columns + column).max() > 1:
            return None
        return related[0].structure, tested, row, column

    def __init__(
        self,
        model: Model,
        row: np.ndarray,
        column: np.ndarray,
        values: np.ndarray,
        vectors: np.ndarray,
    ) -> None:
        self.model, self.row, self.column, self.vectors = model, row, column, vectors
        self.fixed, self._origin = model.fixed.dense(), model.fixed.origin(model.y)
        self.y = model.y - self.fixed @ self._origin
        self.typical = np.unique(column, return_index=True)[1]  # a record of each column
        self.inner = [model.inner(term).rows(self.typical).dense() for term in model.terms]
        self.sizes = [
            np.ones(len(values)) if isinstance(term.structure, Identity) else values
            for term in model.terms
        ]
        is_empty = np.ones((len(self.typical), len(values)), bool)
        is_empty[column, row] = False
        self.gap_vectors = [vectors[empty] for empty in is_empty]
        self.gaps = [slice(*ends) for ends in pairwise(np.r_[0, is_empty.sum(axis=1).cumsum()])]

    def rotated(self, columns: np.ndarray) -> np.ndarray:
        """Eigenvalues by the table's columns by these columns of records."""
        table = np.zeros((len(self.vectors), len(self.typical), columns.shape[1]))
        table[self.row, self.column] = columns
        return (self.vectors.T @ table.reshape(len(table), -1)).reshape(table.shape)

    def records(self, rotated: np.ndarray) -> np.ndarray:
        table = (self.vectors @ rotated.reshape(len(rotated), -1)).reshape(rotated.shape)
        return table[self.row, self.column]

    def inverse(self, theta: np.ndarray) -> "_RotatedInverse":
        return _RotatedInverse(self, theta)

    def slopes_times(self, theta: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.model.slopes_times(theta, columns)

    def derivatives(
        self, theta: np.ndarray, projection: Projection
    ) -> tuple[np.ndarray, np.ndarray]:
        assert isinstance(projection.inverse, _RotatedInverse)
        images = self.slopes_times(theta, projection.py[:, None])[:, :, 0].T
        return images, projection.inverse.traces(self.rotated(projection.basis))

    def restored(
        self, theta: np.ndarray, effects: np.ndarray, py: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return effects + self._origin, py


class _RotatedInverse:
    """V^-1 = W - W D (D'WD)^-1 D'W, where W is the whole table's, and D picks its gaps."""

    def __init__(self, table: Rotated, theta: np.ndarray) -> None:
        self._table, self._theta, model = table, theta, table.model
        blocks = np.diag(model.residual_variances(theta)[table.typical])
        each = zip(model.each_term(theta), table.inner, table.sizes, strict=True)
        for (term, own), inner, sizes in each:
            among_columns = inner @ term.covariance(own, inner.shape[1]) @ inner.T
            blocks = blocks + sizes[:, None, None] * among_columns
        roots = np.linalg.cholesky(blocks)
        self.log_determinant = 2 * float(np.log(roots.diagonal(axis1=1, axis2=2)).sum())
        halves = np.linalg.inv(roots)
        self._blocks = halves.swapaxes(1, 2) @ halves
        gaps, vectors = table.gaps, table.gap_vectors
        self._gappy = [k for k, own in enumerate(vectors) if len(own)]
        self._root = np.zeros((gaps[-1].stop,) * 2)  # U, with U'U = D'WD
        for a, b in combinations_with_replacement(self._gappy, 2):
            self._root[gaps[a], gaps[b]] = vectors[a] * self._blocks[:, a, b] @ vectors[b].T
        if self._gappy:
            self.log_determinant += factorise(self._root)

    def solve(self, columns: np.ndarray) -> np.ndarray:
        table, rotated = self._table, self._table.rotated(columns)
        if self._gappy:
            solved = self._blocks @ rotated
            at_gaps = np.vstack([table.gap_vectors[a] @ solved[:, a] for a in self._gappy])
            filled = cho_solve((self._root.T, True), at_gaps, check_finite=False)
            for a in self._gappy:
                rotated[:, a] -= table.gap_vectors[a].T @ filled[table.gaps[a]]
        return table.records(self._blocks @ rotated)

    def traces(self, less: np.ndarray | None = None) -> np.ndarray:
        """Of (V^-1 - LL') dV, for a rotated L."""
        table, model, vectors = self._table, self._table.model, self._table.gap_vectors
        # Only the gradient needs this inverse, so half the digits serve where it is costly.
        kind = np.float32 if len(self._root) > _MANY_GAPS else np.float64
        inverse, vectors = self._root.astype(kind), [own.astype(kind) for own in vectors]
        if self._gappy:
            invert_from_root(inverse)
        lost = np.zeros(self._blocks.shape)
        for a, b in combinations_with_replacement(self._gappy, 2):
            product = inverse[table.gaps[a], table.gaps[b]] @ vectors[b]
            lost[:, a, b] = lost[:, b, a] = np.einsum("gl,gl->l", vectors[a], product)
        blocks = self._blocks - self._blocks @ lost @ self._blocks
        if less is not None:
            blocks -= less @ less.swapaxes(1, 2)
        each = zip(model.each_term(self._theta), table.inner, table.sizes, strict=True)
        found = [
            term.form.traces(own, inner.T @ np.tensordot(sizes, blocks, 1) @ inner)
            for (term, own), inner, sizes in each
        ]
        if model.residual != "known":
            by_column = blocks.sum(axis=0).diagonal() * model.residual_scale[table.typical]
            found.append(np.bincount(model.residual_of_record[table.typical], by_column))
        return np.concatenate(found)
