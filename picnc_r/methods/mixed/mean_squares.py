"""95% limits from the mean squares that an estimate of a variance is made of.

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

from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.information import (
    AverageInformation,
    ExpectedInformation,
    Lacking,
    Slopes,
)

_TAIL = 0.025
_SIDES = np.array([[-1], [1]])
_FEW_PARAMETERS = 16
_MOST_WORK = 1.2e10  # of the expected information: parameters times records cubed
_HALVINGS = 16


class MeanSquares:
    """Of the fit's model with any `lacking` factors. Sums and limits are as in `Intervals`."""

    def __init__(self, fit: Fit, lacking: Lacking = ()) -> None:
        whole, slopes = fit.whole, Slopes(fit.whole, lacking)
        # The records say little of a singular G, and too much of the factors fitted to them.
        is_curved = whole.loadings or (whole.tangent != whole.theta).any()
        is_small = len(whole.theta) * len(whole.model) ** 3 <= _MOST_WORK
        kind = ExpectedInformation if is_curved and is_small else AverageInformation
        self._information = kind(slopes)
        information = self._information.matrix
        # Records without error leave it no digits. Only its floor then holds the residual up.
        presses = (slopes.score[: len(whole.theta)] * whole.theta)[whole.model.spans[-1]]
        if (presses < -0.4).any() or not (information.diagonal() >= 0).all():
            information = np.zeros_like(information)
        sizes = np.sqrt(np.where(information.diagonal() > 1e-280, information.diagonal(), np.inf))
        values, axes = np.linalg.eigh(information / np.outer(sizes, sizes))
        is_known = values > 1e-11 * values.max(initial=0)
        # Parameters by their independent errors, and the step along those to the free estimate.
        self.axes = axes[:, is_known] / np.sqrt(values[is_known]) / sizes[:, None]
        self.freed = slopes.score @ self.axes

    @cached_property
    def _all_bends(self) -> np.ndarray:
        return self._information.bends(self.axes)

    def _strata(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each sum's error along some independent axes, and the matrix whose eigenvectors are its
        mean squares; then the step to the free estimate. Among many parameters, the axes are only
        those that these sums span."""
        errors = sums[:, 1:] @ self.axes
        if len(self.axes) <= _FEW_PARAMETERS:
            return errors, np.tensordot(errors, self._all_bends, 1), self.freed
        span = np.linalg.qr(errors.T)[0]
        bends = self._information.bends(self.axes @ span)
        return errors @ span, np.tensordot(errors @ span, bends, 1), self.freed @ span

    def of_covariances(self, sums: np.ndarray) -> np.ndarray:
        if not sums.size or not self.axes.size:
            return np.full((2, len(sums)), np.nan)
        errors, bends, freed = map(np.stack, zip(*map(self._strata, sums[:, None]), strict=True))
        return sums[:, 0] + _SIDES * (_SIDES * _reach(errors[:, 0], bends[:, 0], freed)).clip(0)

    def of_ratios(self, tops: np.ndarray, bottoms: np.ndarray, lowest: np.ndarray) -> np.ndarray:
        if not tops.size or not self.axes.size:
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
