"""F tests beside a field that has a nugget.

The field takes some of the noise for trend, and Wald's test then rejects a true hypothesis twice as
often as it should. So the covariance is estimated under the hypothesis, as in a score test.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from picnc_r.methods.mixed.design import Design
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.inference import FTest, f_test_of
from picnc_r.methods.mixed.reml import NoConvergenceError, reml
from picnc_r.methods.mixed.solvers import solver_of

_FEW_RECORDS = 2000  # with more, the field is well known
_FEWEST_FREEDOM = 10  # a term of whole plots has fewer, and their variance would hide its effect


def under_hypothesis(fit: Fit, contrasts: np.ndarray, wald: FTest) -> FTest:
    """That these contrasts are zero. `wald` is their usual test, which stands where it is sound."""
    from scipy.linalg import solve_triangular

    model = fit.model
    if len(model) > _FEW_RECORDS or not wald.den_df >= _FEWEST_FREEDOM:
        return wald
    # Orthonormal columns, and records without the untested effects, keep the digits in any units.
    basis, triangle = np.linalg.qr(model.fixed.dense())
    axes, root = np.linalg.qr(solve_triangular(triangle, contrasts.T, trans="T"), "complete")
    tested, kept = np.hsplit(basis @ axes, [len(contrasts)])
    if not kept.size:
        return wald
    y = tested @ np.linalg.solve(root[: len(contrasts)].T, contrasts @ fit.effects)
    y += model.y - model.fixed.times(fit.effects)
    residuals = y - kept @ (kept.T @ y)
    reduced = replace(model, y=residuals, fixed=Design.of_matrix(kept))
    with suppress(NoConvergenceError):
        null = reml(reduced, start=fit.theta, residuals=residuals)
        left = residuals @ solver_of(model).projection(null.theta).times(residuals[:, None])[:, 0]
        freedom = len(model) - model.fixed.size
        return f_test_of((null.py @ residuals / left - 1) * freedom, len(contrasts), freedom)
    return wald
