"""Limits and errors that still hold where a variance is estimated as zero, or nearly so."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from picnc_r.methods.formula.specification import Specification
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.forms import Correlated, Unstructured
from picnc_r.methods.mixed.intervals import Intervals
from picnc_r.methods.mixed.model import Term
from picnc_r.methods.mixed.reml import Bounds

_FEW_EFFECTS = 30
_FEW_RECORDS = 3000  # with more, a variance that the slopes hide is too small to matter


class Limits:
    """Under `cs` and `rr` an effect's variance is a parameter's square, whose slope vanishes near
    zero. So their limits also reach those of a `wider` model, where each has a variance besides."""

    def __init__(self, fit: Fit, specification: Specification) -> None:
        self._fit, self.own = fit, Intervals(fit)
        self.lacking = [
            (term, effect)
            for component, (term, *others) in specification.components.items()
            if (term.factors or isinstance(term.form, Correlated)) and not others
            if component.inner.size <= _FEW_EFFECTS and len(fit.model) <= _FEW_RECORDS
            if not component.structure.correlations
            for effect in np.eye(component.inner.size)
        ]
        self.wider = Intervals(fit, self.lacking) if self.lacking else None

    def sum_of(self, terms: Sequence[Term], weights: np.ndarray) -> np.ndarray:
        """As `Fit.sum_of`, and then against the further variances."""
        more = [each @ weights @ each if term in terms else 0 for term, each in self.lacking]
        return np.r_[self._fit.sum_of(dict.fromkeys(terms, weights)), more]

    def of_entry(self, terms: Sequence[Term], picked: np.ndarray) -> tuple[float, float]:
        limits = Intervals.of_variances if picked.trace() else Intervals.of_covariances
        sums = self.sum_of(terms, picked)[None]
        ends = limits(self.own, sums[:, : 1 + len(self._fit.theta)])
        ends = np.r_[ends, limits(self.wider, sums)] if self.wider else ends
        return ends.min(), ends.max()


def raised(fit: Fit, terms: Sequence[Term], limits: Limits) -> Fit:
    """With these terms' variances and the residual's off zero, where BLUPs would pass for exact.

    A free G has a variance along each principal axis. Those do not depend on the effects' coding.
    """
    model, theta, intervals = fit.model, fit.theta.copy(), limits.own
    kinds = np.array([each.kind for each in model.parameters])
    units = Bounds.of(model).units  # however ill known, none gains more than the trait's variance
    plain = _off_zero(theta + intervals.axes @ intervals.freed, intervals.axes)
    plain = np.minimum(plain, theta + units)
    theta[kinds == "residual"] = plain[kinds == "residual"]
    for term in terms:
        span = model.spans[model.terms.index(term)]
        own, errors = theta[span], intervals.axes[span]
        if isinstance(form := term.form, Unstructured):
            root = np.asarray(np.linalg.qr(model.inner(term).dense() * fit.py[:, None], mode="r"))
            entries, size = term.of_form(own), len(root)
            slopes = form.slopes(term.of_form(fit.tangent[span]), size)
            errors = root @ np.tensordot(errors[: len(entries)].T, slopes, 1) @ root.T
            g = root @ form.covariance(entries, size) @ root.T
            values, axes = np.linalg.eigh(g + np.tensordot(intervals.freed, errors, 1))
            sizes = np.sqrt(_off_zero(values, np.einsum("aj,kab,bj->jk", axes, errors, axes)))
            entries[:] = form.of_loadings(np.linalg.solve(root, axes * sizes))
        elif isinstance(form, Correlated) and limits.wider and term in dict(limits.lacking):
            deviations, wider = term.of_form(own)[:-1], limits.wider
            sums = np.array([limits.sum_of([term], np.diag(e)) for e in np.eye(len(deviations))])
            errors = sums[:, 1:] @ wider.axes
            variances = _off_zero(sums[:, 0] + errors @ wider.freed, errors)
            deviations[:] = np.minimum(variances**0.5, np.hypot(deviations, units[span][:-1]))
        else:
            np.copyto(own, plain[span], where=kinds[span] == "variance")
    return replace(fit, theta=theta)


def _off_zero(free: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The peak of a variance's likelihood times the variance (Chung and others 2013), if that
    likelihood is normal about the `free` estimate. `errors` has its independent parts."""
    return (free + np.sqrt(free**2 + 4 * (errors**2).sum(axis=1))) / 2
