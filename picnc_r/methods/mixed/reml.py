"""REML: the average-information optimiser, the fast and qgg engines, and the choice of one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy.optimize import nnls

from picnc_r.core.errors import PicncError
from picnc_r.core.memory import machine_bytes, require_memory
from picnc_r.core.options import Engine
from picnc_r.methods.mixed.covariances import (
    Blocks,
    Spectral,
    alike_environments,
    inseparable_terms,
)
from picnc_r.methods.mixed.model import Fit, Model, RemlEngine, Term, WarmStart
from picnc_r.runtime.costs import RATES, announce
from picnc_r.runtime.engines import uses_r
from picnc_r.runtime.tasks import RunsIn
from r_bridge.packages import qgg_greml

# --- Average-information REML with the variances kept within their bounds.

# The squared length of the last step, in standard errors. That step is still taken.
REPORTED, REFIT = 1e-12, 1e-5
RESIDUAL_FLOOR = 1e-6  # of the trait's variance
_MOST_STEPS = 200


class Inverse(Protocol):
    """V^-1 at given variances."""

    log_determinant: float  # of V

    def solve(self, columns: np.ndarray) -> np.ndarray: ...

    def traces(self) -> np.ndarray:
        """tr(V^-1 V_k) for each parameter k."""


class Covariance(Protocol):
    """V = sum of variance_k V_k, in whichever form makes it cheap to invert."""

    @property
    def y(self) -> np.ndarray: ...

    @property
    def fixed(self) -> np.ndarray: ...

    def inverse(self, variances: np.ndarray) -> Inverse: ...

    def times(self, columns: np.ndarray) -> np.ndarray:
        """V_k columns, stacked over the parameters."""


class Projection:
    """P = V^-1 - V^-1 X (X'V^-1 X)^-1 X'V^-1."""

    def __init__(self, covariance: Covariance, variances: np.ndarray) -> None:
        self.inverse = covariance.inverse(variances)
        solved = self.inverse.solve(np.column_stack([covariance.y, covariance.fixed]))
        weighted = solved[:, 1:]
        root = np.linalg.cholesky(covariance.fixed.T @ weighted)
        self._whitening = np.linalg.inv(root)
        self.basis = weighted @ self._whitening.T
        self.py = solved[:, 0] - self.basis @ (self.basis.T @ covariance.y)
        self.log_determinant = self.inverse.log_determinant + 2 * np.log(root.diagonal()).sum()

    def times(self, columns: np.ndarray) -> np.ndarray:
        return self.inverse.solve(columns) - self.basis @ (self.basis.T @ columns)

    def effects(self, y: np.ndarray) -> np.ndarray:
        return self._whitening.T @ (self.basis.T @ y)


@dataclass(frozen=True, eq=False)
class Point:
    """The likelihood and its derivatives at some variances."""

    variances: np.ndarray
    loglik: float
    score: np.ndarray
    information: np.ndarray
    py: np.ndarray
    effects: np.ndarray
    py_slopes: np.ndarray  # against each variance
    effect_slopes: np.ndarray


def evaluate(covariance: Covariance, variances: np.ndarray) -> Point:
    projection = Projection(covariance, variances)
    py = projection.py
    products = covariance.times(np.column_stack([py, projection.basis]))
    images = products[:, :, 0].T
    of_fixed = np.einsum("knf,nf->k", products[:, :, 1:], projection.basis)
    projected = projection.times(images)
    return Point(
        variances,
        loglik=-(projection.log_determinant + covariance.y @ py) / 2,
        score=(py @ images - projection.inverse.traces() + of_fixed) / 2,
        information=images.T @ projected / 2,
        py=py,
        effects=projection.effects(covariance.y),
        py_slopes=-projected,
        effect_slopes=-projection.effects(images),
    )


@dataclass(frozen=True, eq=False)
class Bounds:
    units: np.ndarray  # the value at which each variance alone would explain the trait
    terms: int  # the others are residual variances

    @property
    def lowest(self) -> np.ndarray:
        return RESIDUAL_FLOOR * self.units * (np.arange(len(self.units)) >= self.terms)

    def newton_target(self, at: np.ndarray, score: np.ndarray, curve: np.ndarray) -> np.ndarray:
        """The maximum of the quadratic model within the bounds, by non-negative least squares."""
        lowest = self.lowest
        # V may be singular without a residual, so that bound is approached in stages.
        lowest[self.terms :] = np.maximum(lowest, at / 10)[self.terms :]
        scaled = curve * np.outer(self.units, self.units)
        ridge = 1e-9 + 1e-11 * np.abs(scaled.diagonal())
        root = np.linalg.cholesky((scaled + scaled.T) / 2 + np.diag(ridge))
        wanted = np.linalg.solve(root, score * self.units) + root.T @ ((at - lowest) / self.units)
        return lowest + self.units * nnls(root.T, wanted, maxiter=100 * len(at))[0]


def maximise(covariance: Covariance, bounds: Bounds, start: np.ndarray, tolerance: float) -> Fit:
    path = [evaluate(covariance, np.maximum(start, bounds.lowest))]
    for _ in range(_MOST_STEPS):
        point = path[-1]
        target = bounds.newton_target(point.variances, point.score, _curvature(path))
        step = target - point.variances
        gain = float(step @ point.score)
        if abs(gain) < tolerance:
            return _finished(point, target, bounds)
        following = _uphill(covariance, point, target)
        if following is None or (gain < 1e-7 and following.loglik <= point.loglik):
            if gain < 1e-4:  # rounding, in a nearly singular V, hides any further rise
                return _finished(point, target, bounds)
            if len(path) == 1:
                break
        path = [*path[-3:], following] if following else [point]
    raise PicncError(
        "REML did not converge: these data cannot separate the variances. Fit fewer terms."
    )


def _curvature(path: Sequence[Point]) -> np.ndarray:
    """Average information converges linearly; BFGS updates from the last steps speed it up."""
    curve = path[-1].information
    for before, after in zip(path[:-1], path[1:], strict=True):  # noqa: RUF007
        step, fall = after.variances - before.variances, before.score - after.score
        expected, seen = step @ curve @ step, step @ fall
        if 0 < expected < 1 and expected / 20 < seen < 20 * expected:
            image = curve @ step
            curve = curve + np.outer(fall, fall) / seen - np.outer(image, image) / expected
    return curve


def _uphill(covariance: Covariance, point: Point, target: np.ndarray) -> Point | None:
    for _ in range(12):
        try:
            trial = evaluate(covariance, target)
            if trial.loglik > point.loglik - 1e-8:
                return trial
        except np.linalg.LinAlgError:
            pass
        target = (point.variances + target) / 2
    return None


def _finished(point: Point, variances: np.ndarray, bounds: Bounds) -> Fit:
    """The last step is so short that a first-order update serves, in place of another inverse."""
    step, at_boundary = variances - point.variances, variances <= bounds.lowest * (1 + 1e-9)
    free = np.ix_(~at_boundary, ~at_boundary)
    units = np.outer(variances, variances)[free].clip(
        np.outer(bounds.units, bounds.units)[free] / 1e4
    )
    covariance = np.full_like(point.information, np.nan)
    covariance[free] = np.linalg.pinv(point.information[free] * units, hermitian=True) * units
    return Fit(
        variances,
        covariance,
        at_boundary,
        loglik=float(point.loglik + step @ point.score / 2),
        effects=point.effects + point.effect_slopes @ step,
        py=point.py + point.py_slopes @ step,
    )


# --- The fast REML engine: pick the cheapest form of V, then maximise.

_USUAL_STEPS = 8
# In a large model the last step on a dense kernel misses by little, and a standard error is small,
# so refits may stop sooner: held-out accuracy then moves by about 1e-5.
_LARGE_RECORDS, _LARGE_REFIT = 1500, 3e-3


class FastReml:
    runs_in: RunsIn = "compiled"
    refit_share = 0.25

    def fit(self, model: Model, *, reported: bool = False) -> Fit:
        form = Spectral.of(model) if Spectral.suits(model) else Blocks(model)
        return _solve(form, _bounds(model), None, REPORTED if reported else REFIT)

    def refitter(self, model: Model) -> "FastRefitter":
        return FastRefitter(model)

    def seconds(self, model: Model) -> float:
        a_cube = RATES["inversion"]
        if np.ptp(model.env) == 0:
            return a_cube * len(model) ** 3 * (4 if Spectral.suits(model) else _USUAL_STEPS)
        sizes = [len(np.unique(model.individual)), *map(len, alike_environments(model))]
        return _USUAL_STEPS * sum(4 * a_cube * size**3 + RATES["REML block"] for size in sizes)

    def bytes(self, model: Model) -> float:
        sizes = [len(np.unique(model.individual)), *map(len, alike_environments(model))]
        columns = len(model) * model.parameters * (model.fixed.shape[1] + 1)
        return 8.0 * ((len(model.terms) / 2 + 2) * sum(size**2 for size in sizes) + columns)


def _bounds(model: Model, sizes: list[float] | None = None) -> Bounds:
    variance = model.least_squares_residuals(model.y).var()
    sizes = sizes or [term.size for term in model.terms]
    units = variance / np.r_[sizes, np.ones(model.parameters - len(sizes))]
    return Bounds(units, len(model.terms))


def _solve(
    form: Spectral | Blocks, bounds: Bounds, start: np.ndarray | None, tolerance: float
) -> Fit:
    if start is None:
        start = bounds.units / 2
        start[: bounds.terms] /= max(bounds.terms, 1)
    fit = maximise(form, bounds, start, tolerance)
    return replace(fit, py=form.rotation.T @ fit.py) if isinstance(form, Spectral) else fit


class FastRefitter:
    """The base fit's P gives a new term's gradient for one pass over its kernel.

    Where that gradient is not positive the term's variance is zero and the base fit stands.
    Otherwise the same P gives the first Newton step for nothing.
    """

    def __init__(self, model: Model) -> None:
        self._model, self._sizes = model, [term.size for term in model.terms]
        self._spectral = Spectral.of(model) if Spectral.suits(model) else None
        blocks = Blocks(model)
        self.base = _solve(self._spectral or blocks, _bounds(model), None, REPORTED)
        size, projection = len(model.terms[0].kernel), Projection(blocks, self.base.variances)
        # Laid out as the kernels are, with zeros for everyone held out, so none need be copied.
        self._p, self._py = np.zeros((size, size)), np.zeros(size)
        self._p[np.ix_(model.individual, model.individual)] = projection.times(np.eye(len(model)))
        self._py[model.individual] = self.base.py
        self._images = np.zeros((model.parameters, size))
        self._images[:, model.individual] = blocks.times(self.base.py[:, None])[:, :, 0]

    def fit_with(self, term: Term, warm: WarmStart) -> Fit:
        position, image = len(self._model.terms), term.kernel @ self._py
        trace = np.vdot(self._p, term.kernel)
        score = (image @ self._py - trace) / 2
        unchanged = self.base.with_null_term(position)
        rounding = 1e-9 * term.kernel.diagonal().mean() * self._p.trace()
        if score <= 1e-6 * trace + rounding:
            return unchanged
        model = self._model.with_terms([*self._model.terms, term])
        bounds = _bounds(model, [*self._sizes, term.size])
        images = np.insert(self._images, position, image, axis=0)
        scores = np.insert(np.zeros(len(self._images)), position, score)
        guess = bounds.newton_target(unchanged.variances, scores, images @ self._p @ images.T / 2)
        start = warm.corrected(guess)
        if self._spectral and term.factor is not None:
            form = self._spectral.with_factor(term.factor[model.individual])
            return warm.learn(guess, _solve(form, bounds, start, REFIT))
        tolerance = max(REFIT, _LARGE_REFIT * min(len(model) / _LARGE_RECORDS, 1) ** 2)
        return warm.learn(guess, _solve(Blocks(model), bounds, start, tolerance))


# --- The R engine for REML: qgg, on kernels written out for the records.

_USUAL_QGG_STEPS = 15


class QggReml:
    runs_in: RunsIn = "r"
    refit_share = 1.0

    def fit(self, model: Model, *, reported: bool = False, start: np.ndarray | None = None) -> Fit:
        # qgg has one residual variance; dividing each record by its scale makes that true.
        root = model.residual_scale**-0.5
        both = 1.0 if np.all(root == 1) else np.outer(root, root)
        kernels = {term.name: model.record_kernel(term) * both for term in model.terms}
        value = qgg_greml(model.y * root, model.fixed * root[:, None], kernels, start, reported)
        from_r: dict[str, object] = {"own_steps": int(value["own_steps"][0])}
        if reported:
            plain, names = value["uncorrected"], [*kernels, "residual"]
            from_r["fit"] = value["fit"]
            from_r["uncorrected"] = plain and {
                "variances": dict(zip(names, plain["variances"].tolist(), strict=True)),
                "llik": float(plain["llik"][0]),
            }
        loglik = float(value["loglik"][0] + np.log(root).sum())
        estimates = value["variances"], value["covariance"], value["at_boundary"]
        return Fit(*estimates, loglik, value["effects"], value["py"] * root, from_r)

    def refitter(self, model: Model) -> "QggRefitter":
        return QggRefitter(self, model)

    def seconds(self, model: Model) -> float:
        a_cell = RATES["inversion"] * len(model) + RATES["qgg cell"] * model.parameters
        return _USUAL_QGG_STEPS * a_cell * len(model) ** 2 + RATES["qgg call"]

    def bytes(self, model: Model) -> float:
        return 8.0 * (3 * len(model.terms) + 8) * len(model) ** 2


class QggRefitter:
    def __init__(self, engine: QggReml, model: Model) -> None:
        self._engine, self._model, self.base = engine, model, engine.fit(model)

    def fit_with(self, term: Term, warm: WarmStart) -> Fit:
        position = len(self._model.terms)
        model = self._model.with_terms([*self._model.terms, term])
        if inseparable_terms(model):
            return self.base.with_null_term(position)
        guess = np.insert(self.base.variances, position, self.base.variances[-1] / term.size / 20)
        return warm.learn(guess, self._engine.fit(model, start=warm.corrected(guess)))


# --- Choose the REML engine, and say what its work will cost.


def reml_engine(engine: Engine, records: int, obstacle: str | None = None) -> RemlEngine:
    """`records` is the size of the largest model to come."""
    needed = 8 * 20 * records**2
    if not obstacle and needed > machine_bytes():
        obstacle = f"qgg would need about {needed / 1e9:,.0f} GB for {records:,} records"
    return QggReml() if uses_r("REML", "qgg", engine, obstacle) else FastReml()


def announce_reml(
    engine: RemlEngine, what: str, models: Sequence[Model], times: float = 1
) -> float:
    """Estimate `times` fits of each model, refuse what cannot fit, and give the seconds."""
    needed = max(map(engine.bytes, models))
    require_memory(needed, f"A model of {max(map(len, models)):,} records")
    seconds = times * sum(map(engine.seconds, models))
    fast = None if isinstance(engine, FastReml) else times * sum(map(FastReml().seconds, models))
    announce(what, seconds, memory=needed, fast=fast)
    return seconds
