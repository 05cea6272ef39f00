"""Average-information REML within bounds, by whichever solver is cheapest."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from picnc_r.core.errors import PicncError
from picnc_r.methods.mixed.design import Design, Incidence
from picnc_r.methods.mixed.equations import Equations, least_squares_residuals
from picnc_r.methods.mixed.field_scale import OnScale, Scale
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.forms import Diagonal, Form, Independent, Limits, effect_scales
from picnc_r.methods.mixed.model import Model, Point, Term
from picnc_r.methods.mixed.solvers import Likelihood, MaximumLikelihood, likelihood_of, solver_of

# The squared length of the last step, in standard errors. That step is still taken.
REPORTED, REFIT = 1e-10, 1e-5
RESIDUAL_FLOOR = 1e-6  # of the trait's variance
HIGHEST_CORRELATION = 0.999
_MOST_STEPS = 500
_REACH = 0.4  # of one step, in units; on a field's own scale it is 1
_STARTS = 3  # of a reported fit with common factors
_FEW_RECORDS = 2000  # with more, the likelihood of a correlation seldom has a second peak
# Starts for alternate correlations, as shares of the way to their lowest or highest values.
_CORRELATIONS = (0.95, 0.95), (-0.6, -0.6), (0.9, -0.6), (-0.6, 0.9)
_CLEAR_ERROR = 0.15  # the standard error of a correlation
_FEW_INDIVIDUALS = 500  # with more, a dense fit is costly, and its factors are well determined


class NoConvergenceError(PicncError):
    """The likelihood has no clear maximum."""


def reml(
    model: Model,
    tolerance: float = REPORTED,
    start: np.ndarray | None = None,
    likelihood: Likelihood | None = None,
    residuals: np.ndarray | None = None,
) -> Fit:
    """Maximise the restricted likelihood (Gilmour, Thompson and Cullis 1995).

    Args:
        model: What to fit.
        tolerance: The squared length of the last step, in standard errors.
        start: A value for each of `model.parameters`.
        likelihood: A solver for the model, if one is at hand.
        residuals: Likewise, those of least squares.
    """
    likelihood, bounds = likelihood or likelihood_of(model), Bounds.of(model, residuals)
    first = starting_values(model, bounds) if start is None else start
    if tolerance == REPORTED and (others := _other_starts(model, bounds, start is None)):
        found = peaks(likelihood, bounds, [first])
        if not any(_is_clear(finished(model, likelihood, bounds, at, at.theta)) for at in found):
            found += peaks(likelihood, bounds, others)
        first = max(found, key=lambda point: point.loglik).theta if found else first
    point, theta = maximise(likelihood, bounds, first, tolerance)
    if (nudged := bounds.off_saddles(theta)) is not None:
        with suppress(NoConvergenceError):
            other = maximise(likelihood, bounds, nudged, tolerance)
            point, theta = other if other[0].loglik > point.loglik else (point, theta)
    # Each finer scale costs three digits, and records without error gain nothing from it.
    finer = bounds.on_finer_scale(point, theta)
    with suppress(NoConvergenceError, np.linalg.LinAlgError):
        for _ in range(2 if model.is_sparse else 1):  # a dense V would have no digits left
            if finer:
                other, tried = maximise(likelihood, finer, finer.start, tolerance), finer
                if not (finer := tried.on_finer_scale(*other)) and other[0].loglik > point.loglik:
                    (point, theta), bounds = other, tried
    if tolerance == REPORTED and any(term.factors for term in model.terms):
        point = likelihood.evaluate(theta := _principal_axes(model, theta))
    return finished(model, likelihood, bounds, point, theta)


def maximum_likelihood(model: Model, start: np.ndarray | None = None) -> Fit:
    """For comparing models whose fixed effects differ."""
    return replace(reml(model, REPORTED, start, MaximumLikelihood(model)), is_reml=False)


def _other_starts(model: Model, bounds: "Bounds", with_factors: bool) -> list[np.ndarray]:
    """A small model's correlations and common factors may give its likelihood several peaks."""
    places, starts = np.flatnonzero(model.kinds == "correlation"), []
    if len(places) and len(model) <= _FEW_RECORDS:
        for k, pair in enumerate(_CORRELATIONS[: 2 * len(places)]):
            start = starting_values(model, bounds, k % _STARTS)
            shares = np.resize(pair, len(places))
            limits = np.where(shares > 0, bounds.highest[places], -bounds.lowest[places])
            start[places] = shares * limits
            starts.append(start)
    elif with_factors and any(term.factors for term in model.terms):
        tested = (len(np.unique(model.levels(term))) for term in model.terms)
        if model.is_sparse or max(tested) <= _FEW_INDIVIDUALS:
            starts = [starting_values(model, bounds, k) for k in range(1, _STARTS)]
    return starts


def _is_clear(fit: Fit) -> bool:
    """A field whose correlations are well known seldom has a higher peak."""
    is_bent = np.isin(fit.model.kinds, ["loading", "correlation"])
    is_known = fit.model.of_fields & (fit.covariance.diagonal() < _CLEAR_ERROR**2)
    return bool(is_known[is_bent].all())


def peaks(likelihood: Likelihood, bounds: "Bounds", starts: Sequence[np.ndarray]) -> list[Point]:
    """Roughly where each start leads."""
    found = []
    for start in starts:
        with suppress(NoConvergenceError, np.linalg.LinAlgError):
            found.append(maximise(likelihood, bounds, start, 1e-3)[0])
    return found


def fit_at(model: Model, theta: np.ndarray) -> Fit:
    """The fit at parameters that are already known."""
    solver = solver_of(model)
    return finished(model, solver, Bounds.of(model), solver.evaluate(theta), theta)


def least_squares(model: Model) -> Fit:
    """Without random terms, and with one residual variance, REML has a closed form."""
    solved, freedom = Equations(model).projection(np.ones(1)), len(model) - model.fixed.size
    variance = max(solved.sum_of_squares / max(freedom, 1), 1e-200)
    loglik = -(solved.log_determinant + freedom * (np.log(variance) + 1)) / 2
    covariance = np.array([[2 * variance**2 / max(freedom, 1)]])
    estimates = np.array([variance]), covariance, np.array([False])
    # One step of refinement mends the last digit, so that the mean of 1 and 2 is 1.5.
    effects = solved.solution + solved.fitted((solved.py * model.residual_scale)[:, None])[0][:, 0]
    return Fit(model, *estimates, loglik, effects, solved.py / variance)


def without_residual(model: Model, residuals: np.ndarray, inner: Design) -> Model:
    """The equations need some independent error, and this much changes no digit that is shown."""
    scales = effect_scales(inner, residuals**2)
    floor = RESIDUAL_FLOOR * inner.powered(2).times(scales)
    return replace(model, residual="known", residual_scale=np.maximum(floor, floor.mean() * 1e-20))


# --- The parameters' scales, bounds and starting values.


@dataclass(frozen=True, eq=False)
class Bounds:
    units: np.ndarray  # the value at which a variance or loading alone would explain the trait
    lowest: np.ndarray
    highest: np.ndarray
    start: np.ndarray
    staged: np.ndarray  # these variances near their floors in stages, since V may be singular there
    bent: np.ndarray  # parameters in which V is not linear
    of_fields: np.ndarray
    forms: Sequence[tuple[Form, slice]]

    @classmethod
    def of(cls, model: Model, residuals: np.ndarray | None = None) -> "Bounds":
        """The start has half of the variance of least squares' `residuals` in the random terms."""
        if residuals is None:
            residuals = least_squares_residuals(model, model.y[:, None])[:, 0]
        squares, parts, forms = residuals**2, [], []
        for term, span in zip(model.terms, model.spans, strict=False):
            share, ones = 1 / (2 * len(model.terms)), np.ones(len(term.structure.correlations))
            parts.append(
                term.form.limits(model.inner(term), squares / term.structure.spread, share)
            )
            highest = HIGHEST_CORRELATION * ones
            parts.append(Limits(ones, -highest, highest, ones / 2))
            forms.append((term.form, slice(span.start, span.stop - len(ones))))
        if model.residual != "known":
            form = Diagonal() if model.residual == "by env" else Independent()
            unweighted = squares / np.median(model.residual_scale)
            parts.append(form.limits(Design.of_factor(model.env, model.envs), unweighted, 1 / 2))
        units, lowest, highest, start = np.hstack([np.empty((4, 0)), *parts])
        bent = np.isin(model.kinds, ["loading", "correlation"])
        staged = (model.kinds == "residual") | (model.of_fields & ~bent)
        lowest = np.where(staged, RESIDUAL_FLOOR * units, lowest)
        return cls(units, lowest, highest, start, staged, bent, model.of_fields, forms)

    def off_saddles(self, theta: np.ndarray) -> np.ndarray | None:
        """Another start, if some G is singular in a way that could hide a rise."""
        nudged = theta.copy()
        for form, span in self.forms:
            if form.has_saddles:
                is_zero = np.abs(theta[span]) < 1e-3 * self.units[span]
                nudged[span] = np.where(is_zero, self.start[span] / 4, theta[span])
        return nudged if np.abs((nudged - theta) / self.units).max(initial=0) > 1e-3 else None

    def on_finer_scale(self, point: Point, theta: np.ndarray) -> "Bounds | None":
        """Where one term leaves a millionth of the variance or less, a residual presses on its
        floor, and the other parameters start again on the scale of what is left."""
        is_pressed = self.staged & self.reached(theta) & (point.score * theta < -0.1)
        if not is_pressed.any():
            return None
        finer = np.where(self.bent, 1e-3**0.5, 1e-3)
        finer[np.isfinite(self.highest) | (np.abs(theta) > finer * self.units)] = 1
        start = np.where(finer < 1, self.start * finer, theta)
        return replace(self, units=self.units * finer, lowest=self.lowest * finer, start=start)

    def information(self, point: Point) -> np.ndarray:
        curve = point.information.copy()
        for form, span in self.forms:
            curve[span, span] += form.curvature(point.theta[span], point.score[span])
        return curve

    def are_undercut(self, theta: np.ndarray) -> bool:
        """A residual is far below its floor, where the likelihood has few digits left."""
        return bool((self.staged & (theta < self.lowest / 2)).any())

    def reached(self, theta: np.ndarray) -> np.ndarray:
        margin = 1e-12 * self.units
        return (theta <= self.lowest + margin) | (theta >= self.highest - margin)

    @property
    def _pairs_of_factors(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for form, span in self.forms:
            places = np.arange(span.start, span.stop).reshape(max(form.factors, 1), -1)
            yield from combinations(places, 2)

    def newton_target(
        self, at: np.ndarray, score: np.ndarray, curve: np.ndarray, damping: float = 0.0
    ) -> np.ndarray:
        """The maximum of the quadratic model, within the bounds and the reach of one step."""
        reach = np.where(self.bent | self.of_fields, self.units * _REACH, np.inf)
        low = np.maximum(at - reach, np.where(self.staged, at / 10, self.lowest))
        low, high = low.clip(self.lowest), np.minimum(at + reach, self.highest)
        scaled = (curve + curve.T) / 2 * np.outer(self.units, self.units)
        for first, second in self._pairs_of_factors:  # rotating them changes nothing
            turn = np.zeros(len(at))
            turn[first], turn[second] = -at[second], at[first]
            turn /= self.units
            scaled += (
                np.outer(turn, turn) * scaled.diagonal()[first].mean() / (turn @ turn + 1e-300)
            )
        # A loading near zero has almost no information, and needs damping all the more.
        ridge = 1e-9 + (1e-11 + damping) * np.abs(scaled.diagonal()) + damping * self.bent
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
        inward = (score - curve @ step) * np.where(step <= low, 1, -1) * (held & (low < high))
        if inward.max() <= 1e-12:
            break
        held[inward.argmax()] = False
    return step


def starting_values(model: Model, bounds: Bounds, skipped: int = 0) -> np.ndarray:
    """The bounds' own, but for common factors, which start from the data's leading patterns. A
    weak factor can settle on any of several, so the last may have some `skipped`."""
    theta = bounds.start.copy()
    for term, (_, span) in zip(model.terms, bounds.forms, strict=True):
        if term.factors:
            patterns = _leading_factors(model, term)
            chosen = np.minimum(
                [*range(term.factors - 1), term.factors - 1 + skipped], len(patterns) - 1
            )
            theta[span] = bounds.units[span] * patterns[:, chosen].T.ravel()
    return theta


def _leading_factors(model: Model, term: Term) -> np.ndarray:
    """Of the correlations between a level's effects, drawn towards 0.3 where data are few."""
    z, residuals = model.incidence(term), least_squares_residuals(model, model.y[:, None])
    cells = (z.gather(residuals)[:, :, 0] / np.sqrt(effect_scales(z.inner, residuals[:, 0] ** 2))).T
    seen = (
        Incidence(z.levels, z.count, z.inner.powered(2)).gather(np.ones((len(model), 1)))[:, :, 0].T
    )
    values, vectors = np.linalg.eigh((cells @ cells.T + 0.3 * 5) / (seen @ seen.T + 5))
    return (vectors * np.sqrt((values - 0.6).clip(0.1) * 0.7))[:, ::-1]


def _principal_axes(model: Model, theta: np.ndarray) -> np.ndarray:
    """Rotate each term's factors so that the first explains most, with loadings mostly above 0."""
    theta = theta.copy()
    for term, own in model.each_term(theta):
        if term.factors:
            loadings = term.loadings(own, model.inner(term).size)
            vectors, sizes, _ = np.linalg.svd(loadings, full_matrices=False)
            term.of_form(own)[:] = (
                vectors * sizes * np.where(vectors.sum(axis=0) < 0, -1, 1)
            ).T.ravel()
    return theta


# --- The climb.


def maximise(
    likelihood: Likelihood, bounds: Bounds, start: np.ndarray, tolerance: float
) -> tuple[Point, np.ndarray]:
    """The last point that was evaluated, and the optimum, which is one very short step on."""
    start = start.clip(bounds.lowest, bounds.highest)
    if not bounds.of_fields.any():
        return _climb(likelihood, bounds, start, tolerance)
    scale = Scale(bounds.of_fields & bounds.bent, bounds.of_fields & ~bounds.bent, bounds.units)
    straight = OnScale(likelihood, scale)
    units = np.where(bounds.of_fields, 1 / _REACH, bounds.units)
    lowest, highest = scale.places(bounds.lowest), scale.places(bounds.highest)
    placed = replace(bounds, units=units, lowest=lowest, highest=highest)
    point, x = _climb(straight, placed, scale.places(start), tolerance)
    return straight.of_values(point), scale.values(x).clip(bounds.lowest, bounds.highest)


def _climb(
    likelihood: Likelihood, bounds: Bounds, start: np.ndarray, tolerance: float
) -> tuple[Point, np.ndarray]:
    path, damping = [likelihood.evaluate(start)], 0.0
    for _ in range(_MOST_STEPS):
        point, curve = path[-1], _curvature(path, bounds)
        target = bounds.newton_target(point.theta, point.score, curve, damping)
        gain = float((target - point.theta) @ point.score)
        if abs(gain) < tolerance:
            return point, target
        try:
            trial = likelihood.evaluate(target)
            rise = trial.loglik - point.loglik
        except np.linalg.LinAlgError:
            trial, rise = point, -np.inf
        # Rounding, in a nearly singular V, hides any further rise.
        if rise <= 0 and gain < (1e-7 if damping < 1 else 1e-4):
            if rise > -1e-5:  # the score keeps more digits, and may give one better step
                onward = bounds.newton_target(target, trial.score, curve, damping)
                is_nearer = abs((onward - target) @ trial.score) < abs(gain)
                return (trial, onward) if is_nearer else (point, target)
            if damping > 1e6:
                return point, point.theta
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


def _curvature(path: Sequence[Point], bounds: Bounds) -> np.ndarray:
    """Average information converges linearly; BFGS updates from the last steps speed it up."""
    curve = bounds.information(path[-1])
    for before, after in zip(path[:-1], path[1:], strict=True):  # noqa: RUF007
        step, fall = after.theta - before.theta, before.score - after.score
        expected, seen = step @ curve @ step, step @ fall
        if 0 < expected < 1 and expected / 20 < seen < 20 * expected:
            image = curve @ step
            curve = curve + np.outer(fall, fall) / seen - np.outer(image, image) / expected
    return curve


def finished(
    model: Model, likelihood: Likelihood, bounds: Bounds, point: Point, theta: np.ndarray
) -> Fit:
    """The last step is so short that a first-order update serves, in place of another inverse."""
    step, at_boundary = theta - point.theta, bounds.reached(theta)
    free = np.ix_(~at_boundary, ~at_boundary)
    sizes = np.where(bounds.bent, bounds.units, theta.clip(bounds.units / 100))
    units, covariance = np.outer(sizes, sizes)[free], np.full_like(point.information, np.nan)
    if units.size:
        values, axes = np.linalg.eigh(bounds.information(point)[free] * units)
        is_known = values > 1e-11 * values.max()  # rounding can leave others far below zero
        covariance[free] = (axes[:, is_known] / values[is_known]) @ axes[:, is_known].T * units
    py, effects = point.py + point.py_slopes @ step, point.effects + point.effect_slopes @ step
    loglik = float(point.loglik + step @ point.score / 2)
    return Fit(
        model, theta, covariance, at_boundary, loglik, *likelihood.restored(theta, effects, py)
    )
