"""95% limits of variances and covariances, and of their ratios.

A variance's standard error grows with its estimate, so a low estimate looks too sure, and one of
zero has no error at all. In a balanced trial the estimate is a difference of mean squares, whose
own chi-square limits combine into its limits (Ting and others 1990). Any other model has the like
of those: the independent axes along which a change of the estimate changes the information. The
limits of a ratio are the r at which top - r bottom is just told from zero (Fieller 1954).

As in an analysis of variance, the limits are set about an estimate that no bound holds, which is
one Newton step from the fit's. They are then cut to the bounds, and made to include the fit's own.
"""

from functools import cached_property

import numpy as np

from picnc_r.core.memory import slices
from picnc_r.methods.mixed.fit import CELLS_AT_ONCE, Fit
from picnc_r.methods.mixed.solvers import likelihood_of

LIMITS = ["lower", "upper"]
_TAIL = 0.025
_SIDES = np.array([[-1], [1]])
_FEW_PARAMETERS = 16
_HALVINGS = 16


class Intervals:
    """Its methods take sums as `Fit.sum_of` gives them, and return a row of lower limits and a row
    of upper ones."""

    def __init__(self, fit: Fit) -> None:
        self._fit, whole = fit, fit.whole
        self._model, self._theta, self._projection = whole.model, whole.tangent, whole.projection()
        sloped, self._projected = self._images(whole.py)
        score = np.zeros(len(self._theta))
        if (is_held := whole.at_boundary | (self._theta != whole.theta)).any():
            score = likelihood_of(self._model).evaluate(self._theta).score * is_held
            # A variance is zero because its levels differ less than chance would make them. The
            # average information then counts them for too little, so they are spread that far.
            seen, kinds = (
                whole.py @ sloped,
                np.array([each.kind for each in self._model.parameters]),
            )
            zero = (
                whole.at_boundary
                & (kinds == "variance")
                & (seen > 1e-12 * np.abs(score))
                & (score < 0)
            )
            rise = np.sqrt((seen * (seen - 2 * score))[zero]) - seen[zero]
            steps = rise / np.einsum("rk,rk->k", sloped, self._projected)[zero]
            sloped, self._projected = self._images(whole.py + self._projected[:, zero] @ steps)
        information = sloped.T @ self._projected / 2
        if not (information.diagonal() >= 0).all():  # records without error leave it no digits
            information = np.zeros_like(information)
        sizes = np.sqrt(np.where(information.diagonal() > 1e-280, information.diagonal(), np.inf))
        values, axes = np.linalg.eigh(information / np.outer(sizes, sizes))
        is_known = values > 1e-11 * values.max(initial=0)
        # Parameters by their independent errors.
        self._axes = axes[:, is_known] / np.sqrt(values[is_known]) / sizes[:, None]
        self._freed = score @ self._axes

    def _images(self, py: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Records by parameters: dV Py, and P times that."""
        sloped = self._model.slopes_times(self._theta, py[:, None])[:, :, 0].T
        return sloped, self._projection.times(sloped) if len(self._theta) else sloped

    def _bends(self, axes: np.ndarray) -> np.ndarray:
        """Parameters by axes by axes: how each parameter changes the information along these."""
        images = self._projected @ axes
        parts = slices(images.shape[1], CELLS_AT_ONCE // self._projected.size + 1)
        each = (images.T @ self._model.slopes_times(self._theta, images[:, p]) for p in parts)
        return np.concatenate(list(each), axis=2)

    @cached_property
    def _all_bends(self) -> np.ndarray:
        return self._bends(self._axes)

    def _strata(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each sum's error along some independent axes, and the matrix whose eigenvectors are its
        mean squares; then the step to the free estimate. Among many parameters, the axes are only
        those that these sums span."""
        errors = sums[:, 1:] @ self._axes
        steps = errors @ self._axes.T
        if len(self._theta) <= _FEW_PARAMETERS:
            return errors, np.tensordot(steps, self._all_bends, 1), self._freed
        span = np.linalg.qr(errors.T)[0]
        bends = np.tensordot(steps, self._bends(self._axes @ span), 1)
        return errors @ span, bends, self._freed @ span

    def of_covariances(self, sums: np.ndarray) -> np.ndarray:
        if not sums.size or not self._axes.size:
            return np.full((2, len(sums)), np.nan)
        errors, bends, freed = map(np.stack, zip(*map(self._strata, sums[:, None]), strict=True))
        return sums[:, 0] + _SIDES * (_SIDES * _reach(errors[:, 0], bends[:, 0], freed)).clip(0)

    def of_variances(self, sums: np.ndarray) -> np.ndarray:
        """They stop at zero, unless the estimate is a negative covariance between environments."""
        return self.of_covariances(sums).clip(np.where(sums[:, 0] < 0, -np.inf, 0))

    def of_ratios(self, tops: np.ndarray, bottoms: np.ndarray, lowest: np.ndarray) -> np.ndarray:
        """Of shares or correlations, each between its `lowest` and 1."""
        if not tops.size or not self._axes.size:
            return np.full((2, len(tops)), np.nan)
        strata = zip(*map(self._strata, np.stack([tops, bottoms], axis=1)), strict=True)
        (errors, bends, freed), top, bottom = map(np.stack, strata), tops[:, 0], bottoms[:, 0]
        inner = np.tile(top / np.where(bottom > 0, bottom, 1), (2, 1))
        outer = np.array([lowest, np.ones(len(tops))])
        for _ in range(_HALVINGS):
            r = (inner + outer) / 2
            own = errors[:, 0] - r[..., None] * errors[:, 1]
            reach = _reach(own, bends[:, 0] - r[..., None, None] * bends[:, 1], freed)
            is_allowed = _SIDES * (top - r * bottom + reach) > 0
            inner, outer = np.where(is_allowed, r, inner), np.where(is_allowed, outer, r)
        return np.where(bottom > 0, outer, np.nan)

    def of_correlations(self, sums: np.ndarray) -> np.ndarray:
        """Each has three sums: a covariance, and the two variances."""
        both, a, b = sums.swapaxes(0, 1)
        ratio = np.sqrt(a[:, :1] / b[:, :1])
        return self.of_ratios(both, (a / ratio + b * ratio) / 2, np.full(len(sums), -1))

    def of_parameters(self) -> np.ndarray:
        """In the order of `Fit.components`. A field's correlations reach on Fisher's scale."""
        fit, kinds = self._fit, np.array([each.kind for each in self._fit.model.parameters], str)
        is_rho, kept = kinds == "correlation", kinds != "loading"
        sums = np.c_[fit.theta * (is_rho | ~fit.at_boundary), fit.in_whole]
        found, r = np.empty((2, len(kinds))), fit.theta[is_rho].clip(-0.9999, 0.9999)
        found[:, kept & ~is_rho] = self.of_variances(sums[kept & ~is_rho])
        reach = (self.of_covariances(sums[is_rho]) - r) / (1 - r**2)
        found[:, is_rho] = np.tanh(np.arctanh(r) + reach)
        return found[:, kept]


def _reach(errors: np.ndarray, bends: np.ndarray, freed: np.ndarray) -> np.ndarray:
    """From each estimate to its two limits. It is what some mean squares add, less what others
    take away, and each part is taken as one chi-square with its variance and skewness."""
    from scipy.special import chdtri

    slopes, strata = np.linalg.eigh(bends)
    errors, freed = (np.einsum("...a,...as->...s", each, strata) for each in (errors, freed))
    parts = np.stack([slopes < 0, slopes >= 0], axis=-1)
    variances, thirds, shifts = (
        np.einsum("...s,...sp->...p", each, parts)
        for each in (errors**2, errors**2 * slopes, errors * freed)
    )
    slopes = thirds / variances.clip(1e-300)
    freedom = (8 * variances / (slopes**2).clip(1e-300 + variances / 1e6)).clip(1)
    sizes = (np.sqrt(variances * freedom / 2) + _SIDES.T * shifts).clip(0)
    quantiles = chdtri(freedom, np.where(_SIDES == _SIDES.T, 1 - _TAIL, _TAIL)[:, None])
    reach = np.linalg.norm(sizes * (freedom / quantiles - 1), axis=-1)
    return shifts.sum(axis=-1) + _SIDES * reach
