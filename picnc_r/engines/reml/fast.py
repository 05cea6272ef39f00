"""The fast REML engine: pick the cheapest form of V, then maximise."""

from dataclasses import replace

import numpy as np

from picnc_r.engines.reml.blocks import Blocks, alike_environments
from picnc_r.engines.reml.model import Fit, Model, Term, WarmStart
from picnc_r.engines.reml.optimiser import REFIT, REPORTED, Bounds, Projection, maximise
from picnc_r.engines.reml.spectral import Spectral

_SECONDS_A_CUBE = 4e-11  # to invert a matrix, for each cube of its size
_USUAL_STEPS = 8
# In a large model the last step on a dense kernel misses by little, and a standard error is small,
# so refits may stop sooner: held-out accuracy then moves by about 1e-5.
_LARGE_RECORDS, _LARGE_REFIT = 1500, 3e-3


class FastReml:
    in_r = False

    def fit(self, model: Model, *, reported: bool = False) -> Fit:
        form = Spectral.of(model) if Spectral.suits(model) else Blocks(model)
        return _solve(form, _bounds(model), None, REPORTED if reported else REFIT)

    def refitter(self, model: Model) -> "FastRefitter":
        return FastRefitter(model)

    def seconds(self, model: Model) -> float:
        if np.ptp(model.env) == 0:
            return (
                _SECONDS_A_CUBE * len(model) ** 3 * (4 if Spectral.suits(model) else _USUAL_STEPS)
            )
        sizes = [len(np.unique(model.individual)), *map(len, alike_environments(model))]
        return _USUAL_STEPS * sum(4 * _SECONDS_A_CUBE * size**3 + 2e-4 for size in sizes)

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
