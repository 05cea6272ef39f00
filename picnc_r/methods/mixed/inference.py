"""Standard errors and tests of fixed effects, with Satterthwaite's degrees of freedom.

The variance of an estimate is itself estimated. Its gradient against the variance parameters, and
their covariance, give the degrees of freedom (Giesbrecht and Burns 1985; Fai and Cornelius 1996 for
an F test), as in lmerTest.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from picnc_r.core.memory import slices
from picnc_r.methods.mixed.design import Design
from picnc_r.methods.mixed.equations import Equations, least_squares_residuals
from picnc_r.methods.mixed.fit import CELLS_AT_ONCE, Fit
from picnc_r.methods.mixed.model import Model
from picnc_r.methods.mixed.reml import Bounds
from picnc_r.methods.mixed.solvers import general_solver

_CHEAP = 5000  # records times variance parameters
_SHORT_STEP = 1e-6  # of a standard error
_FEW_RECORDS = 2000
_ENDLESS = 1e9  # degrees of freedom; more are rounding
_MOST_OBSERVED = 40  # parameters; each costs two evaluations of the likelihood
_MOST_CONTRASTS, _SAMPLED_CONTRASTS = 100, 12
_nearby: "WeakKeyDictionary[Fit, Nearby]" = WeakKeyDictionary()


class FTest(NamedTuple):
    df: int
    den_df: float
    F: float
    p: float


class Inference:
    """Contrasts are rows of weights on the columns of the model's fixed design.

    Args:
        fit: The fitted model.
        observed: Whether the variance parameters' covariance comes from the observed information,
            as in lmerTest, or from the fit's average information, which costs nothing and differs
            little in a large model. By default a small model takes the first.
        widened: Whether the errors of those parameters add to the fixed effects' own, as in Kenward
            and Roger (1997). With loadings, which are many and unsure, they always do.
    """

    def __init__(self, fit: Fit, observed: bool | None = None, widened: bool = False) -> None:
        is_cheap = len(fit.model) * len(fit.theta) <= _CHEAP
        self.fit, self._projection = fit, fit.projection()
        self._observed = is_cheap if observed is None else observed
        self._widened = widened or fit.loadings > 0

    @cached_property
    def parameter_covariance(self) -> np.ndarray:
        """Zero for a parameter at its bound."""
        fit, model, free = self.fit, self.fit.model, np.flatnonzero(~self.fit.at_boundary)
        if not (self._observed and model.terms and 0 < len(free) <= _MOST_OBSERVED):
            return np.nan_to_num(fit.covariance)
        if (bounds := Bounds.of(model)).are_undercut(fit.theta):
            return np.nan_to_num(fit.covariance)
        # With a residual at its floor the score has fewer digits, above all that of blocks.
        is_floored = model.residual == "known" or fit.at_boundary[model.spans[-1]].any()
        is_general = is_floored and fit.is_reml and len(model) <= _FEW_RECORDS
        likelihood = general_solver(model) if is_general else fit.likelihood()
        point = likelihood.evaluate(fit.theta)
        curves = np.maximum(bounds.information(point).diagonal(), bounds.units**-2.0)
        # Each step leads away from the nearer bound, and two of them cancel the curve's slope.
        is_high = bounds.highest - fit.theta < fit.theta - bounds.lowest
        length, falls = 1e-2 if is_floored else 3e-4, []  # in standard errors
        steps = np.where(is_high, -length, length) / np.sqrt(curves)
        for step in np.diag(steps)[free]:
            try:
                near, far = (likelihood.evaluate(fit.theta + k * step).score for k in (1, 2))
            except np.linalg.LinAlgError:  # V has too few digits to be moved
                return np.nan_to_num(fit.covariance)
            falls.append(((3 * point.score - 4 * near + far) * steps / 2)[free])
        values, vectors = np.linalg.eigh((np.array(falls) + np.transpose(falls)) / 2)
        kept = values > 1e-14
        axes = np.diag(steps)[:, free] @ vectors[:, kept]
        return (axes / values[kept]) @ axes.T

    def _parts(self, count: int) -> list[slice]:
        model = self.fit.model
        width = max(len(self.fit.theta), model.fixed.columns.shape[1] + len(model.terms))
        return slices(count, CELLS_AT_ONCE // (len(model) * width) + 1)

    @cached_property
    def _shifts(self) -> np.ndarray:
        """The fixed effects by the parameters' errors."""
        if not self._widened:
            return np.empty((self.fit.model.fixed.size, 0))
        return np.column_stack(list(Nearby.of(self.fit).shifts(lambda fit: fit.effects)))

    def _covariance_times(self, columns: np.ndarray) -> np.ndarray:
        return self._projection.covariance_times(columns) + self._shifts @ (
            self._shifts.T @ columns
        )

    def covariance(self, contrasts: np.ndarray) -> np.ndarray:
        found = contrasts @ self._covariance_times(contrasts.T)
        return (found + found.T) / 2

    def variances(self, contrasts: np.ndarray) -> np.ndarray:
        products = (
            np.einsum("cf,fc->c", contrasts[part], self._covariance_times(contrasts[part].T))
            for part in slices(len(contrasts), 256)
        )
        return np.concatenate([np.empty(0), *products]).clip(0)

    def _sloped(self, contrasts: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For a few contrasts at a time, their weights h on the records, and dV h."""
        for part in self._parts(len(contrasts)):
            weights = self._projection.weights(contrasts[part].T)
            yield weights, self.fit.model.slopes_times(self.fit.theta, weights)

    def covariance_slopes(self, contrasts: np.ndarray) -> np.ndarray:
        """Parameters by contrasts by contrasts: the derivatives of their covariance."""
        parts = self._parts(len(contrasts))
        weights = np.hstack([self._projection.weights(contrasts[part].T) for part in parts])
        return np.concatenate([weights.T @ sloped for _, sloped in self._sloped(contrasts)], axis=2)

    @property
    def freedom_at_bounds(self) -> float:
        """Beside known errors every variance may be at its bound, and so pass for known too. The
        tests then have the records' own degrees of freedom, as in a meta-analysis."""
        model = self.fit.model
        is_held = model.residual == "known" and model.terms and self.fit.at_boundary.all()
        return max(len(model) - model.fixed.size, 1) if is_held else np.inf

    def freedom(self, variances: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """Of estimates with these variances, whose gradients are parameters by estimates."""
        spread = np.einsum("kc,kc->c", self.parameter_covariance @ gradients, gradients)
        found = np.full(len(spread), self.freedom_at_bounds, float)
        np.divide(2 * variances**2, spread, out=found, where=spread > 0)
        found[found > _ENDLESS] = np.inf
        # The mean under a nearly flat field is as one record. Less would give limits of 1e20.
        return found.clip(1) if self._widened else found

    def gradients(self, contrasts: np.ndarray) -> np.ndarray:
        """Parameters by contrasts: the derivatives of their variances."""
        parts = (np.einsum("krc,rc->kc", sloped, h) for h, sloped in self._sloped(contrasts))
        return np.hstack([np.empty((len(self.fit.theta), 0)), *parts])

    def t_tests(self, contrasts: np.ndarray, level: float = 0.95) -> pd.DataFrame:
        """A row for each contrast, with the columns `estimate se df t p lower upper`."""
        variances = self.variances(contrasts)
        df = self.freedom(variances, self.gradients(contrasts))
        return t_table(contrasts @ self.fit.effects, variances, df, level)

    def f_test(self, contrasts: np.ndarray) -> FTest:
        """That all these independent contrasts are zero."""
        variances, axes = np.linalg.eigh(self.covariance(contrasts))
        apart = axes.T @ contrasts
        den_df = _pooled(self.freedom(variances, self.gradients(apart)))
        return f_test_of(self._wald(contrasts), len(contrasts), den_df)

    def hotelling_test(self, contrasts: np.ndarray) -> FTest:
        """As `f_test`, where the contrasts' covariances are estimated as freely as their variances.
        F then has the mean that Kenward and Roger (1997) give it, as Hotelling's T squared does."""
        if len(contrasts) > _MOST_CONTRASTS:  # all their slopes would fill the memory
            return self.f_test(contrasts)
        variances, axes = np.linalg.eigh(self.covariance(contrasts))
        slopes = self.covariance_slopes((axes / np.sqrt(variances)).T @ contrasts)
        slopes = slopes.reshape(len(slopes), -1)
        spread = np.vdot(self.parameter_covariance, slopes @ slopes.T)
        den_df = 2 * len(contrasts) / spread if spread > 0 else np.inf
        return f_test_of(self._wald(contrasts), len(contrasts), den_df)

    def _wald(self, contrasts: np.ndarray) -> float:
        estimates = contrasts @ self.fit.effects
        return float(estimates @ np.linalg.solve(self.covariance(contrasts), estimates))

    def term_test(self, columns: np.ndarray, *, equal: bool = False) -> FTest:
        """That the effects of these columns are all zero or, for a factor's means, all `equal`.

        Beyond a hundred columns, a few contrasts among them give the denominator's freedom.
        """
        tested = columns[1:] if equal else columns

        def contrasts(weights: np.ndarray) -> np.ndarray:
            rows = np.zeros((len(weights), self.fit.model.fixed.size))
            rows[:, tested] = weights
            if equal:
                rows[:, columns[0]] = -weights.sum(axis=1)
            return rows

        if len(tested) <= _MOST_CONTRASTS:
            return self.f_test(contrasts(np.eye(len(tested))))
        waves = np.sin(np.arange(1.0, _SAMPLED_CONTRASTS * len(tested) + 1) ** 2)
        den_df = self.f_test(contrasts(waves.reshape(_SAMPLED_CONTRASTS, -1))).den_df
        if self.fit.model.is_sparse:
            return f_test_of(self._rise_without(columns, equal), len(tested), den_df)
        return f_test_of(self._wald(contrasts(np.eye(len(tested)))), len(tested), den_df)

    def _rise_without(self, columns: np.ndarray, equal: bool) -> float:
        """Wald's statistic is the rise of y'Py under the hypothesis, which needs no covariance."""
        fit, fixed = self.fit, self.fit.model.fixed
        merged = np.where(np.isin(fixed.columns, columns), columns[0], fixed.columns)
        kept = np.delete(np.arange(fixed.size), columns[1:] if equal else columns)
        reduced = replace(fit.model, fixed=Design(merged, fixed.values, fixed.size).keeping(kept))
        return Equations(reduced).projection(fit.theta).sum_of_squares - fit.solved.sum_of_squares


class Nearby:
    """A fit, moved a short way along each independent error of its variance parameters.

    It is for predictions that are linear in the fixed effects, which are here taken from zero.
    """

    def __init__(self, fit: Fit) -> None:
        self._fits = list(fit.nearby(_SHORT_STEP))

    @classmethod
    def of(cls, fit: Fit) -> "Nearby":
        """It takes an evaluation of the likelihood, so it is made once for a fit."""
        if fit not in _nearby:
            _nearby[fit] = cls(fit)
        return _nearby[fit]

    def shifts(self, prediction: Callable[[Fit], np.ndarray]) -> Iterator[np.ndarray]:
        """Their squares add up to what those errors add to the prediction's error variance.

        That is twice its own variance by the delta method, since the usual error variance at the
        estimates is too small by as much again (Kackar and Harville 1984; Prasad and Rao 1990).
        """
        start = prediction(self._fits[0])
        yield 0 * start
        for fit in self._fits[1:]:
            yield 2**0.5 * (prediction(fit) - start) / _SHORT_STEP

    def error(self, prediction: Callable[[Fit], np.ndarray]) -> np.ndarray:
        """The sum of the squared `shifts`."""
        return reduce(np.add, map(np.square, self.shifts(prediction)))


def most_shift(model: Model) -> float:
    """The records' SD about the fixed effects. A shift is of first order, and runs wild where
    variances are hardly told apart, though no prediction could truly move further than this."""
    return float(least_squares_residuals(model, model.y[:, None]).std())


def error_from_parameters(
    fit: Fit, predictions: Sequence[Callable[[Fit], np.ndarray]]
) -> list[np.ndarray]:
    """What the errors of the variance parameters add to the error variance of each prediction."""
    return list(map(Nearby.of(fit).error, predictions))


def t_table(
    estimates: np.ndarray, variances: np.ndarray, df: np.ndarray, level: float = 0.95
) -> pd.DataFrame:
    from scipy.special import stdtr, stdtrit

    errors = np.sqrt(variances)
    t = np.divide(estimates, errors, out=np.full(len(errors), np.nan), where=errors > 0)
    margin = errors * stdtrit(df, (1 + level) / 2)
    tests = {"estimate": estimates, "se": errors, "df": df, "t": t, "p": 2 * stdtr(df, -np.abs(t))}
    return pd.DataFrame({**tests, "lower": estimates - margin, "upper": estimates + margin})


def _pooled(freedom: np.ndarray) -> float:
    """The denominator at which F has the same mean as the mean of these squared t."""
    if np.isinf(freedom).all() or np.ptp(freedom) <= 1e-6 * freedom.min():
        return float(freedom.mean())
    return 2.0 if freedom.min() <= 2 else float(2 + 1 / np.mean(1 / (freedom - 2)))


def f_test_of(wald: float, df: int, den_df: float) -> FTest:
    from scipy.special import chdtrc, fdtrc

    ratio = max(wald, 0.0) / max(df, 1)  # an aliased term has no df
    p = chdtrc(df, ratio * df) if den_df > _ENDLESS else fdtrc(df, den_df, ratio)
    return FTest(df, den_df, ratio, float(p))
