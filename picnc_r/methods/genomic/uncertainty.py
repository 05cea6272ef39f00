"""Errors of prediction that allow for the genetic variance being only an estimate.

The usual error takes it as known. In a small trial its 95% intervals then cover 70 to 90%, and have
no width at all where the estimate is zero. So the squared error is averaged over the variances that
the data allow (Harville and Carriquiry 1992), with flat priors on the genetic and the residual
standard deviation (Gelman 2006). How far the prediction moves among them counts twice, as in Prasad
and Rao (1990), since an average of the usual error falls short of it by as much.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg.lapack import dpstrf

from picnc_r.methods.genomic.kernel import Kernel
from picnc_r.methods.mixed.dense import submatrix
from picnc_r.methods.mixed.design import Design
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.model import Term
from picnc_r.methods.mixed.profiles import ALLOWED_FALL

_WELL_KNOWN = 0.3  # the error of log(genetic / residual variance); the average then adds under 2%
_ANGLES = (np.arange(200) + 0.5) / 200 * np.pi / 2
_FINE_STEPS = 10_000
_MOST_TESTED, _MOST_TO_APPORTION, _MOST_WRITTEN_OUT = 3000, 1000, 1000


def is_uncertain(fit: Fit) -> bool:
    """Whether the average matters, and the fit has plain main effects that it applies to."""
    model = fit.model
    spans = zip(model.terms, model.spans, strict=False)
    main = {term: span for term, span in spans if not term.within_env}
    if not main or len(np.unique(model.individual)) > _MOST_TESTED:
        return False
    if model.is_sparse and len(model.terms[0].structure) > _MOST_WRITTEN_OUT:
        return False
    if not all(term.form.is_one_effect and fit.theta[span] >= 0 for term, span in main.items()):
        return False
    totals = np.zeros((2, len(fit.theta)))
    for term, span in main.items():
        totals[0, span] = term.structure.spread
    totals[1, model.spans[-1]] = 1
    if model.residual == "known" or len(main) < len(model.terms):
        totals = totals[:1]
    if not (sizes := totals @ (fit.theta * ~fit.at_boundary)).all():
        return True
    gradient = ([1, -1][: len(sizes)] / sizes) @ totals
    return bool(gradient @ np.nan_to_num(fit.covariance) @ gradient > _WELL_KNOWN**2)


class HeritabilityCurve:
    """The fit's likelihood as all its main genetic variances are multiplied by t.

    The records' covariance is s (V0 + t ZKZ'). K sums the main terms in their fitted proportions,
    or is the first alone if all are zero. V0 is the rest, and s is 1 if the errors are known.
    With G for the variance that K gives the subjects, and E for V0's mean diagonal over the records
    that an individual has, the angle whose tangent is the root of t G / E takes 200 even steps.

    Args:
        fit: One that `is_uncertain`.
        shape: Other terms for K, each with its variance at t = 1.
    """

    def __init__(self, fit: Fit, shape: dict[Term, float] | None = None) -> None:
        model, (tested, place) = fit.model, np.unique(fit.model.individual, return_inverse=True)
        self.shape = {term: float(own[0]) for term, own in fit.each_term() if not term.within_env}
        if fit.is_zero(list(self.shape)):
            self.shape = {term: float(k == 0) for k, term in enumerate(self.shape)}
        self._fit, self.shape = fit, shape or self.shape
        genetic = sum(size * term.structure.spread for term, size in self.shape.items())
        rest = fit.with_terms([term for term in model.terms if term not in self.shape])
        theta, residual = rest.theta.copy(), rest.model.spans[-1]
        theta[residual] = np.where(rest.at_boundary[residual], 1e-3 * genetic, theta[residual])
        rest = replace(rest, theta=theta)
        self._noise = rest.model.residual_variances(theta).mean() + sum(
            term.structure.spread * term.variances(own, model.envs).mean()
            for term, own in rest.each_term()
        )
        self._t = t = np.tan(_ANGLES) ** 2 * self._noise * len(tested) / len(model) / genetic

        # With K = FF' and F'Z'P0 ZF = U diag(values) U', each t costs only a division.
        z, y = Design.of_factor(place, len(tested)), model.y - model.fixed.times(fit.effects)
        py = rest.projection().times(y[:, None])
        self._precision, self._py = rest.precision_of(z), z.transposed_times(py)[:, 0]
        kernel = sum(
            size * submatrix(term.structure.matrix, tested) for term, size in self.shape.items()
        )
        lower, pivots, rank, _ = dpstrf(kernel, lower=True)
        root = np.tril(lower)[np.argsort(pivots), :rank]
        values, axes = np.linalg.eigh(root.T @ self._precision @ root)
        root, growth = root @ axes, 1 + np.outer(t, values.clip(0))
        self._images, self._scores, self._gains = (
            self._precision @ root,
            self._py @ root,
            t[:, None] / growth,
        )
        squares, freedom = y @ py[:, 0] - self._gains @ self._scores**2, len(y) - model.fixed.size
        is_known = model.residual == "known"
        self._scales = np.ones(len(t)) if is_known else squares / max(freedom - 4, 1)  # mean s
        fitted = squares if is_known else freedom * np.log(squares)
        self._loglik = -(np.log(growth).sum(axis=1) + fitted) / 2

    @property
    def _weights(self) -> np.ndarray:
        """A step of the angle sweeps an area of the two deviations that grows as their squares."""
        weights = np.exp(self._loglik - self._loglik.max()) * self._scales / np.cos(_ANGLES) ** 2
        return weights / weights.sum()

    @property
    def mean(self) -> float:
        """Of s t."""
        return float(self._weights @ (self._scales * self._t))

    def apportioned(self) -> "HeritabilityCurve":
        """One record each barely tells two kinships apart, and often leaves one at zero. So here
        each has its mean variance, given the others'."""
        fit = self._fit
        whole = [term for term in self.shape if getattr(term.structure, "factor", None) is None]
        if len(whole) < 2 or fit.model.envs > 1 or len(fit.model) > _MOST_TO_APPORTION:
            return self
        means = {term: HeritabilityCurve(fit, {term: 1.0}).mean for term in whole}
        return HeritabilityCurve(fit, self.shape | means)

    def averaged(self) -> tuple[np.ndarray, np.ndarray]:
        """Loads l and a matrix M, such that the mean prediction is c'l, and its squared error is
        `mean` v - c'Mc. Here v and c are as for t = 1."""
        weights, t = self._weights, self._t
        each = t[:, None] * (self._py - (self._gains * self._scores) @ self._images.T)
        shifts = each - weights @ each
        squared = weights * self._scales * t**2
        matrix = (
            squared.sum() * self._precision
            - (self._images * (squared @ self._gains)) @ self._images.T
        )
        return weights @ each, matrix - 2 * (shifts.T * weights) @ shifts

    def interval(self) -> tuple[float, float]:
        """The 95% likelihood interval of the genetic share of a record's variance, with each kernel
        scaled by its `size`."""
        sizes = (size * Kernel.kinds[t.source].size(t.structure) for t, size in self.shape.items())
        genetic, steps = self._t * sum(sizes), np.arange(len(self._t))
        between = np.linspace(0, steps[-1], _FINE_STEPS)  # whole steps would cut the interval short
        allowed = np.interp(between, steps, self._loglik) >= self._loglik.max() - ALLOWED_FALL
        shares = np.interp(between, steps, genetic / (genetic + self._noise))[allowed]
        return 0.0 if allowed[0] else shares.min(), 1.0 if allowed[-1] else shares.max()
