"""REML for a model without random terms, which has a closed form."""

import numpy as np

from picnc_r.engines.reml.model import Fit, Model


def least_squares(model: Model) -> Fit:
    root = model.residual_scale**-0.5
    basis, triangle = np.linalg.qr(model.fixed * root[:, None])
    effects = np.linalg.solve(triangle, basis.T @ (model.y * root))
    errors, freedom = (model.y - model.fixed @ effects) * root, len(model) - len(effects)
    variance = errors @ errors / freedom
    loglik = np.log(root).sum() - np.log(np.abs(triangle.diagonal())).sum()
    loglik -= freedom * (np.log(variance) + 1) / 2
    covariance = np.array([[2 * variance**2 / freedom]])
    py = errors * root / variance
    return Fit(np.array([variance]), covariance, np.array([False]), loglik, effects, py)
