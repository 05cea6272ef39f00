"""Average-information REML within bounds, on whichever form of the model is cheapest."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from typing import Protocol

import numpy as np

from picnc_r.core.errors import PicncError
from picnc_r.methods.mixed.equations import Equations, least_squares_residuals
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.model import Model, Point, Term
from picnc_r.methods.mixed.structures import Grid

# The squared length of the last step, in standard errors. That step is still taken.
REPORTED, REFIT = 1e-10, 1e-5
RESIDUAL_FLOOR = 1e-6  # of the trait's variance
HIGHEST_CORRELATION = 0.999
_MOST_STEPS = 500
_STARTS = 3  # of a reported fit with common factors
_FEW_INDIVIDUALS = 500  # with more, a dense fit is costly, and its factors are well determined


class Likelihood(Protocol):
    def evaluate(self, theta: np.ndarray) -> Point: ...

    def restored(
        self, theta: np.ndarray, effects: np.ndarray, py: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A point's fixed effects and Py, as they are for the model that this is a form of."""


class NoConvergenceError(PicncError):
    """The likelihood has no clear maximum."""


def form_of(model: Model) -> Likelihood:
    if model.is_sparse:
        return Equations(model)
    # Imported here, because a small field trial is fitted sooner than Numba loads.
    from picnc_r.methods.mixed.covariances import Blocks, Spectral

    return Spectral.of(model) if Spectral.suits(model) else Blocks(model)


def reml(
    model: Model,
    tolerance: float = REPORTED,
    start: np.ndarray | None = None,
    form: Likelihood | None = None,
) -> Fit:
    form, bounds = form or form_of(model), Bounds.of(model)
    has_factors = any(term.factors for term in model.terms)
    is_small = len(np.unique(model.individual)) <= _FEW_INDIVIDUALS or model.is_sparse
    if start is None and has_factors and tolerance == REPORTED and is_small:
        start = _best_of_several_starts(model, form, bounds)
    start = starting_values(model, bounds) if start is None else start
    point, theta = maximise(form, bounds, start, tolerance)
    if has_factors:
        point = form.evaluate(theta := _principal_axes(model, theta))
    return finished(model, form, bounds, point, theta)


def _best_of_several_starts(model: Model, form: Likelihood, bounds: "Bounds") -> np.ndarray | None:
    """A weak factor can settle on any of several patterns, so the next strongest are tried too."""
    found = []
    for skipped in range(_STARTS):
        with suppress(NoConvergenceError):
            found.append(maximise(form, bounds, starting_values(model, bounds, skipped), 1e-3)[0])
    return max(found, key=lambda point: point.loglik).theta if found else None


def fit_at(model: Model, theta: np.ndarray) -> Fit:
    """The fit at parameters that are already known."""
    form = form_of(model)
    return finished(model, form, Bounds.of(model), form.evaluate(theta), theta)


def least_squares(model: Model) -> Fit:
    """Without random terms, and with one residual variance, REML has a closed form."""
    solved, freedom = Equations(model).at(np.ones(1)), len(model) - model.fixed.size
    variance = max(solved.sum_of_squares / max(freedom, 1), 1e-200)
    loglik = -(solved.log_determinant + freedom * (np.log(variance) + 1)) / 2
    covariance = np.array([[2 * variance**2 / max(freedom, 1)]])
    estimates = np.array([variance]), covariance, np.array([False])
    # One step of refinement mends the last digit, so that the mean of 1 and 2 is 1.5.
    effects = solved.solution + solved.fitted((solved.py * model.residual_scale)[:, None])[0][:, 0]
    return Fit(model, *estimates, loglik, effects, solved.py / variance)


# --- The parameters' scales, bounds and starting values.


@dataclass(frozen=True, eq=False)
class Bounds:
    units: np.ndarray  # the value at which a variance or loading alone would explain the trait
    lowest: np.ndarray
    highest: np.ndarray
    staged: np.ndarray  # variances without which V may be singular, or a correlation is lost
    bent: np.ndarray  # parameters in which V is not linear
    factors: Sequence[tuple[np.ndarray, np.ndarray]]  # each pair of factors: their loadings' places

    @classmethod
    def of(cls, model: Model, variance: float | None = None) -> "Bounds":
        """`variance` is the trait's, beyond the fixed effects."""
        variance = variance or least_squares_residuals(model, model.y[:, None]).var()
        kinds = np.array([parameter.kind for parameter in model.parameters], str)
        units, staged = np.full(len(kinds), variance), kinds == "residual"
        factors: list[tuple[np.ndarray, np.ndarray]] = []
        for term, span in zip(model.terms, model.spans, strict=False):
            places = np.arange(span.start, span.stop).reshape(max(term.factors, 1), -1)
            factors += combinations(places, 2)
            is_spatial = isinstance(term.structure, Grid)
            units[span] /= 1 if is_spatial else term.structure.spread
            staged[span.start] = is_spatial
        loading, correlation = kinds == "loading", kinds == "correlation"
        units = np.where(correlation, 1, np.where(loading, np.sqrt(units), units))
        highest = np.where(correlation, HIGHEST_CORRELATION, np.inf)
        lowest = np.where(loading | correlation, -highest, RESIDUAL_FLOOR * units * staged)
        return cls(units, lowest, highest, staged, loading | correlation, factors)

    def reached(self, theta: np.ndarray) -> np.ndarray:
        margin = 1e-12 * self.units
        return (theta <= self.lowest + margin) | (theta >= self.highest - margin)

    def newton_target(
        self, at: np.ndarray, score: np.ndarray, curve: np.ndarray, damping: float = 0.0
    ) -> np.ndarray:
        """The maximum of the quadratic model, within the bounds and the reach of one step."""
        reach = np.where(self.bent, self.units * 0.4, np.inf)
        # A correlation, like a residual variance, nears the point where V is singular in stages.
        low = np.maximum(at - reach, np.where(self.staged, at / 10, self.lowest))
        high, limited = at + reach, np.isfinite(self.highest)
        low[limited] = np.maximum(low, (at - 4) / 5)[limited]
        high[limited] = np.minimum(high, (at + 4) / 5)[limited]
        low, high = low.clip(self.lowest), np.minimum(high, self.highest)
        scaled = (curve + curve.T) / 2 * np.outer(self.units, self.units)
        for first, second in self.factors:  # rotating them changes nothing, so no step should
            turn = np.zeros(len(at))
            turn[first], turn[second] = -at[second], at[first]
            scaled += (
                np.outer(turn, turn) * scaled.diagonal()[first].mean() / (turn @ turn + 1e-300)
            )
        ridge = 1e-9 + (1e-11 + damping) * np.abs(scaled.diagonal())
        room = (low - at) / self.units, (high - at) / self.units
        step = _best_step(scaled + np.diag(ridge), score * self.units, *room)
        return np.where(
            step <= room[0], low, np.where(step >= room[1], high, at + step * self.units)
        )


def _best_step(
    curve: np.ndarray, score: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Maximise score's - s'curve s / 2 for low <= s <= high, by an active-set search."""
    step, held = np.zeros(len(score)), ((low >= 0) & (score <= 0)) | ((high <= 0) & (score >= 0))
    for _ in range(10 * len(score)):
        free, move = np.flatnonzero(~held), np.zeros(len(score))
        move[free] = np.linalg.solve(curve[free][:, free], (score - curve @ step)[free])
        wall = np.where(move < 0, low, high)
        beyond = np.flatnonzero(np.abs(move) > np.abs(wall - step))
        if len(beyond):
            shares = (wall - step)[beyond] / move[beyond]
            step, first = step + shares.min() * move, beyond[shares.argmin()]
            step[first], held[first] = wall[first], True
            continue
        step = step + move
        inward = (score - curve @ step) * np.where(step <= low, 1, -1) * held
        if inward.max() <= 1e-12:
            break
        held[inward.argmax()] = False
    return step


def starting_values(model: Model, bounds: Bounds, skipped: int = 0) -> np.ndarray:
    """Half of the variance for the residual and half for the terms, in each environment."""
    theta, spread = bounds.units / 2, np.ones(model.envs)
    envs = np.array([-1 if each.env is None else each.env for each in model.parameters], int)
    if (envs >= 0).any():
        residuals = least_squares_residuals(model, model.y[:, None])
        spread = (model.env_means(residuals**2)[:, 0] / residuals.var()).clip(1e-3)
        theta[envs >= 0] *= spread[envs[envs >= 0]]
    for term, span in zip(model.terms, model.spans, strict=False):
        theta[span] /= len(model.terms)
        theta[span][len(theta[span]) - len(term.structure.correlations) :] = 0.5
        if term.factors:
            chosen = np.minimum(
                [*range(term.factors - 1), term.factors - 1 + skipped], model.envs - 1
            )
            loadings = (
                _leading_factors(model, term, residuals)[:, chosen] * np.sqrt(spread)[:, None]
            )
            theta[span] = bounds.units[span] * loadings.T.ravel()
    return theta


def _leading_factors(model: Model, term: Term, residuals: np.ndarray) -> np.ndarray:
    """Of the correlations between environments, drawn towards 0.3 where they share few records."""
    standard = residuals / np.sqrt(model.env_means(residuals**2).clip(1e-300))[model.env]
    cells, seen = model.cells(term, np.column_stack([standard, np.ones(len(model))])).T
    values, vectors = np.linalg.eigh((cells @ cells.T + 0.3 * 5) / (seen @ seen.T + 5))
    return (vectors * np.sqrt((values - 0.6).clip(0.1) * 0.7))[:, ::-1]


def _principal_axes(model: Model, theta: np.ndarray) -> np.ndarray:
    """Rotate each term's factors so that the first explains most, with loadings mostly above 0."""
    theta = theta.copy()
    for term, own in model.each_term(theta):
        if term.factors:
            vectors, sizes, _ = np.linalg.svd(term.loadings(own, model.envs), full_matrices=False)
            own[:] = (vectors * sizes * np.where(vectors.sum(axis=0) < 0, -1, 1)).T.ravel()
    return theta


# --- The climb.


def maximise(
    form: Likelihood, bounds: Bounds, start: np.ndarray, tolerance: float
) -> tuple[Point, np.ndarray]:
    """The last point that was evaluated, and the optimum, which is one very short step on."""
    path, damping = [form.evaluate(start.clip(bounds.lowest, bounds.highest))], 0.0
    for _ in range(_MOST_STEPS):
        point, curve = path[-1], _curvature(path)
        target = bounds.newton_target(point.theta, point.score, curve, damping)
        gain = float((target - point.theta) @ point.score)
        if abs(gain) < tolerance:
            return point, target
        try:
            trial = form.evaluate(target)
            rise = trial.loglik - point.loglik
        except np.linalg.LinAlgError:
            trial, rise = point, -np.inf
        # Rounding, in a nearly singular V, hides any further rise.
        if rise <= 0 and gain < (1e-7 if damping < 1 else 1e-4):
            return point, target
        if rise > -1e-8:
            path = [*path[-7:], trial]
        # Levenberg and Marquardt: trust the quadratic model as far as it has just proved right.
        if rise < gain / 20:
            damping = max(damping * 8, 0.01)
        elif rise > gain / 4:
            damping /= 8
    raise NoConvergenceError(
        "REML did not converge: these data cannot separate the variances. Fit fewer terms."
    )


def _curvature(path: Sequence[Point]) -> np.ndarray:
    """Average information converges linearly; BFGS updates from the last steps speed it up."""
    curve = path[-1].information
    for before, after in zip(path[:-1], path[1:], strict=True):  # noqa: RUF007
        step, fall = after.theta - before.theta, before.score - after.score
        expected, seen = step @ curve @ step, step @ fall
        if 0 < expected < 1 and expected / 20 < seen < 20 * expected:
            image = curve @ step
            curve = curve + np.outer(fall, fall) / seen - np.outer(image, image) / expected
    return curve


def finished(
    model: Model, form: Likelihood, bounds: Bounds, point: Point, theta: np.ndarray
) -> Fit:
    """The last step is so short that a first-order update serves, in place of another inverse."""
    step, at_boundary = theta - point.theta, bounds.reached(theta)
    free = np.ix_(~at_boundary, ~at_boundary)
    sizes = np.where(bounds.bent, bounds.units, theta.clip(bounds.units / 100))
    units, covariance = np.outer(sizes, sizes)[free], np.full_like(point.information, np.nan)
    if units.size:
        scaled = point.information[free] * units
        covariance[free] = np.linalg.pinv(scaled, 1e-11, hermitian=True) * units
    py, effects = point.py + point.py_slopes @ step, point.effects + point.effect_slopes @ step
    loglik = float(point.loglik + step @ point.score / 2)
    return Fit(model, theta, covariance, at_boundary, loglik, *form.restored(theta, effects, py))
