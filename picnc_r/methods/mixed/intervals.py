"""95% limits of variances and covariances, and of their ratios."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.information import Lacking
from picnc_r.methods.mixed.mean_squares import MeanSquares
from picnc_r.methods.mixed.model import Term
from picnc_r.methods.mixed.profiles import profile_limits

LIMITS = ["lower", "upper"]


class Intervals:
    """Its methods take sums as `sum_of` gives them, and return a row of lower limits and a row of
    upper ones.

    Args:
        fit: The fitted model.
        lacking: Common factors that it might also have, which the slopes at its estimate hide. The
            limits of sums then also reach those of a `wider` model, which has them.
    """

    def __init__(self, fit: Fit, lacking: Lacking = ()) -> None:
        self._fit, self.lacking, self.own = fit, lacking, MeanSquares(fit)
        self.wider = MeanSquares(fit, lacking) if lacking else None

    def sum_of(self, terms: Sequence[Term], weights: np.ndarray) -> np.ndarray:
        """As `Fit.sum_of`, and then against the variances of the lacking factors."""
        more = [each @ weights @ each if term in terms else 0 for term, each in self.lacking]
        return np.r_[self._fit.sum_of(dict.fromkeys(terms, weights)), more]

    def _widest(self, limits: Callable[..., np.ndarray], *sums: np.ndarray) -> np.ndarray:
        own = limits(self.own, *(each[:, : 1 + len(self.own.axes)] for each in sums))
        wider = limits(self.wider, *sums) if self.wider else own
        return np.array([np.fmin(own[0], wider[0]), np.fmax(own[1], wider[1])])

    def of_covariances(self, sums: np.ndarray) -> np.ndarray:
        return self._widest(MeanSquares.of_covariances, sums)

    def of_variances(self, sums: np.ndarray) -> np.ndarray:
        return _above_zero(self.of_covariances(sums), sums[:, 0])

    def of_ratios(self, tops: np.ndarray, bottoms: np.ndarray, lowest: np.ndarray) -> np.ndarray:
        """Of shares or correlations, each between its `lowest` and 1."""
        return self._widest(partial(MeanSquares.of_ratios, lowest=lowest), tops, bottoms)

    def of_correlations(self, sums: np.ndarray) -> np.ndarray:
        """Each has three sums: a covariance, and the two variances."""
        both, a, b = sums.swapaxes(0, 1)
        ratio = np.sqrt(a[:, :1] / b[:, :1])
        return self.of_ratios(both, (a / ratio + b * ratio) / 2, np.full(len(sums), -1))

    def of_parameters(self) -> np.ndarray:
        """In the order of `Fit.components`. Correlations reach on Fisher's scale."""
        fit, model = self._fit, self._fit.model
        is_rho, kept = model.kinds == "correlation", model.kinds != "loading"
        is_profiled = (model.of_fields | (model.kinds == "residual")) & kept
        is_profiled &= model.has_small_field and self.own.axes.size > 0
        sums = np.c_[fit.theta * (is_rho | ~fit.at_boundary), fit.in_whole]
        found, r = np.full((2, len(kept)), np.nan), fit.theta[is_rho].clip(-0.9999, 0.9999)
        found[:, kept & ~is_profiled] = self.own.of_covariances(sums[kept & ~is_profiled])
        found[:, is_rho] = np.tanh(np.arctanh(r) + (found[:, is_rho] - r) / (1 - r**2))
        found[:, ~is_rho] = _above_zero(found, sums[:, 0])[:, ~is_rho]
        if is_profiled.any():
            found[:, is_profiled] = profile_limits(fit, np.flatnonzero(is_profiled))
        return found[:, kept]


def _above_zero(limits: np.ndarray, estimates: np.ndarray) -> np.ndarray:
    """They stop at zero, unless the estimate is a negative covariance between environments."""
    return limits.clip(np.where(estimates < 0, -np.inf, 0))
