"""What a fit's records tell of its variance parameters, and how that changes with them.

Each kind of information has a `matrix` over the parameters. Its `bends` are the third derivatives
along some axes: how a step along one changes the information between two others.
"""

from collections.abc import Sequence

import numpy as np

from picnc_r.core.memory import slices
from picnc_r.methods.mixed.design import Design
from picnc_r.methods.mixed.fit import CELLS_AT_ONCE, Fit
from picnc_r.methods.mixed.model import Term
from picnc_r.methods.mixed.solvers import likelihood_of
from picnc_r.methods.mixed.structures import Structure

Lacking = Sequence[tuple[Term, np.ndarray]]  # common factors, each as a term and its loadings
_ROWS_AT_ONCE = 32


class Slopes:
    """The derivatives dV of the records' covariance, at a fit's `tangent`.

    After the fit's parameters comes the variance of each `lacking` factor. `score` is zero
    except where a bound holds a parameter.
    """

    def __init__(self, fit: Fit, lacking: Lacking) -> None:
        self.fit, self.projection, self._lacking, model = fit, fit.projection(), [], fit.model
        for term, loadings in lacking:
            values = model.inner(term).times(loadings)[:, None]
            z = Design(model.levels(term)[:, None], values, len(term.structure))
            self._lacking.append((term.structure, z))
        self.of_py = self.times(fit.py[:, None])[:, :, 0].T
        self.seen, self.score = fit.py @ self.of_py, np.zeros(len(fit.theta) + len(lacking))
        if (is_held := fit.at_boundary | (fit.tangent != fit.theta)).any():
            self.score[: len(is_held)] = likelihood_of(model).evaluate(fit.tangent).score * is_held
        for k, (structure, z) in enumerate(self._lacking, len(fit.theta)):
            self.score[k] = (self.seen[k] - self._trace(structure, z)) / 2

    def times(self, columns: np.ndarray) -> np.ndarray:
        """Parameters by records by columns."""
        own = self.fit.model.slopes_times(self.fit.tangent, columns)
        more = [z.times(among.times(z.transposed_times(columns))) for among, z in self._lacking]
        return np.concatenate([own, more]) if more else own

    def _trace(self, structure: Structure, z: Design) -> float:
        """Of P Z K Z', for a few of the levels that have records at a time."""
        levels, total = np.unique(z.columns), 0.0
        for part in slices(len(levels), CELLS_AT_ONCE // max(len(self.fit.model), z.size) + 1):
            ones = 1.0 * (np.arange(z.size)[:, None] == levels[part])
            projected = z.transposed_times(self.projection.times(z.times(ones)))
            total += float(np.vdot(projected, structure.times(ones)))
        return total


class AverageInformation:
    """From these records, at the cost of a few solutions (Gilmour and others 1995)."""

    def __init__(self, slopes: Slopes) -> None:
        self._slopes, fit, seen, score = slopes, slopes.fit, slopes.seen, slopes.score
        sloped = slopes.of_py
        self._projected = slopes.projection.times(sloped) if sloped.size else sloped
        # A variance is zero because its levels differ less than chance would make them. They
        # would then count for too little, so they are spread that far.
        zero = (seen > 1e-12 * np.abs(score)) & (score < 0)
        zero[: len(fit.theta)] &= fit.at_boundary & (fit.model.kinds == "variance")
        if zero.any():
            rise = np.sqrt((seen * (seen - 2 * score))[zero]) - seen[zero]
            steps = rise / np.einsum("rk,rk->k", sloped, self._projected)[zero]
            py = fit.py + self._projected[:, zero] @ steps
            sloped = slopes.times(py[:, None])[:, :, 0].T
            self._projected = slopes.projection.times(sloped)
        self.matrix = sloped.T @ self._projected / 2

    def bends(self, axes: np.ndarray) -> np.ndarray:
        images = self._projected @ axes
        parts = slices(images.shape[1], CELLS_AT_ONCE // self._projected.size + 1)
        each = [images.T @ self._slopes.times(images[:, part]) for part in parts]
        return np.tensordot(axes.T, np.concatenate(each, axis=2), 1)


class ExpectedInformation:
    """Its mean over all records that the fit might give. It holds dV P for each parameter."""

    def __init__(self, slopes: Slopes) -> None:
        self._each = slopes.times(slopes.projection.times(np.eye(len(slopes.fit.model))))
        self.matrix = _traces(self._each, self._each) / 2

    def bends(self, axes: np.ndarray) -> np.ndarray:
        along = np.tensordot(axes.T, self._each, 1)
        found = np.empty((len(along),) * 3)
        for a, b in zip(*np.triu_indices(len(along)), strict=True):
            found[a, b] = found[b, a] = _traces(along, (along[a] @ along[b])[None])[:, 0]
        return found


def _traces(each: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Of each matrix times each of the others, by a few rows at a time, which stay in the cache."""
    found = np.zeros((len(each), len(others)))
    for rows in slices(each.shape[1], _ROWS_AT_ONCE):
        turned = others[:, :, rows].swapaxes(1, 2).reshape(len(others), -1)
        found += each[:, rows].reshape(len(each), -1) @ turned.T
    return found
