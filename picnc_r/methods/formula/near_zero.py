"""Limits and errors that still hold where a variance is estimated as zero, or nearly so."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from picnc_r.methods.formula.specification import Specification
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.forms import Correlated, Unstructured
from picnc_r.methods.mixed.intervals import Intervals
from picnc_r.methods.mixed.mean_squares import MeanSquares
from picnc_r.methods.mixed.model import Term
from picnc_r.methods.mixed.reml import Bounds

_FEW_EFFECTS = 30
_FEW_RECORDS = 3000  # with more, a variance that the slopes hide is too small to matter


def intervals_of(fit: Fit, specification: Specification) -> Intervals:
    """Under `cs` and `rr` an effect's variance is a parameter's square, whose slope vanishes near
    zero. So their limits allow each effect a variance besides."""
    lacking = [
        (term, effect)
        for component, (term, *others) in specification.components.items()
        if (term.factors or isinstance(term.form, Correlated)) and not others
        if component.inner.size <= _FEW_EFFECTS and len(fit.model) <= _FEW_RECORDS
        if not component.structure.correlations
        for effect in np.eye(component.inner.size)
    ]
    return Intervals(fit, lacking)


def raised(fit: Fit, terms: Sequence[Term], limits: Intervals) -> Fit:
    """With these terms' variances and the residual's off zero, where BLUPs would pass for exact."""
    model, theta, squares = fit.model, fit.theta.copy(), limits.own
    units = Bounds.of(model).units  # however ill known, none gains more than the trait's variance
    plain = _off_zero(theta, squares.axes, squares)
    np.copyto(theta, np.minimum(plain, theta + units), where=model.kinds == "residual")
    for term in terms:
        span, tail = model.spans[model.terms.index(term)], _tail(len(np.unique(model.levels(term))))
        own, size = theta[span], term.structure.spread / term.structure.diagonal.mean()
        if isinstance(term.form, Unstructured):
            term.of_form(own)[:] = term.form.of_loadings(_along_axes(fit, term, squares, tail))
        elif isinstance(term.form, Correlated) and limits.wider and term in dict(limits.lacking):
            deviations, wider = term.of_form(own)[:-1], limits.wider
            sums = np.array([limits.sum_of([term], np.diag(e)) for e in np.eye(len(deviations))])
            variances = _off_zero(sums[:, 0], sums[:, 1:] @ wider.axes, wider)
            most = sums[:, 0] + size * units[span][: len(sums)] ** 2
            deviations[:] = np.sqrt(np.minimum(variances, most) + tail * sums[:, 0])
        else:
            variances = np.minimum(plain[span], own + size * units[span])
            np.copyto(own, variances + tail * own, where=model.kinds[span] == "variance")
    return replace(fit, theta=theta)


def _along_axes(fit: Fit, term: Term, squares: MeanSquares, tail: float) -> np.ndarray:
    """The loadings of a free G that is raised along each principal axis. Those axes do not depend
    on the effects' coding."""
    model, form = fit.model, term.form
    span, size = model.spans[model.terms.index(term)], model.inner(term).size
    root = np.asarray(np.linalg.qr(model.inner(term).dense() * fit.py[:, None], mode="r"))
    slopes = form.slopes(term.of_form(fit.tangent[span]), size)
    errors = root @ np.tensordot(squares.axes[span][: len(slopes)].T, slopes, 1) @ root.T
    g = root @ term.covariance(fit.theta[span], size) @ root.T
    axes = np.linalg.eigh(g + np.tensordot(squares.freed, errors, 1)).eigenvectors
    variances, errors = (np.einsum("aj,...ab,bj->j...", axes, each, axes) for each in (g, errors))
    sizes = _off_zero(variances, errors, squares) + tail * variances.clip(0)
    return np.linalg.solve(root, axes * np.sqrt(sizes))


def _off_zero(variances: np.ndarray, errors: np.ndarray, squares: MeanSquares) -> np.ndarray:
    """The peak of a variance's likelihood times the variance (Chung and others 2013), if that
    likelihood is normal about the estimate that no bound holds. `errors` has independent parts."""
    free = variances + errors @ squares.freed
    return (free + np.sqrt(free**2 + 4 * (errors**2).sum(axis=1))) / 2


def _tail(levels: int) -> float:
    """A variance from so many levels calls for Student's t, whose tail is longer than `_off_zero`
    allows for. This is the rest, as a share of the variance."""
    from scipy.special import ndtri, stdtrit

    df = max(levels - 1, 1)
    return float((stdtrit(df, 0.975) / ndtri(0.975)) ** 2 - (1 + np.sqrt(1 + 8 / df)) / 2)
