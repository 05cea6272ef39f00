"""Support vector regression, as e1071 fits it by default, for very many small problems."""

import numpy as np

from picnc_r.diallel.svm import compiled

REGRESSION_COST, EPSILON, TOLERANCE = 1.0, 0.1, 1e-3  # e1071's defaults


@compiled
def _regression(kernel: np.ndarray, y: np.ndarray, beta: np.ndarray) -> float:
    """Fill the zeroed `beta` with the dual coefficients, and return the intercept.

    libsvm's pairwise steps (Fan, Chen and Lin 2005), on alpha - alpha* as one variable.
    """
    n, gradient = len(y), -y
    # What the slope gains on raising or lowering each coefficient; huge at its bound.
    rise, fall = np.full(n, EPSILON), np.full(n, -EPSILON)
    while True:
        i, lowest = 0, 1e300
        for k in range(n):
            if gradient[k] + rise[k] < lowest:
                i, lowest = k, gradient[k] + rise[k]
        j, best, widest = 0, 0.0, -1e300
        for k in range(n):
            excess = gradient[k] + fall[k] - lowest
            widest = max(widest, excess)
            gain = max(excess, 0.0) ** 2 / max(1.0 - kernel[i, k], 1e-12)
            if gain > best:
                j, best = k, gain
        if widest < TOLERANCE:
            return -lowest - widest / 2
        step = min(
            (gradient[j] + fall[j] - lowest) / max(2.0 - 2.0 * kernel[i, j], 1e-12),
            -beta[i] if rise[i] < 0 else REGRESSION_COST - beta[i],
            beta[j] if fall[j] > 0 else REGRESSION_COST + beta[j],
        )
        beta[i] += step
        beta[j] -= step
        for k in range(n):
            gradient[k] += step * (kernel[i, k] - kernel[j, k])
        for k in (i, j):
            rise[k] = -EPSILON if beta[k] < -1e-12 else EPSILON
            fall[k] = EPSILON if beta[k] > 1e-12 else -EPSILON
            if beta[k] > REGRESSION_COST - 1e-12:
                rise[k] = 1e30
            if beta[k] < 1e-12 - REGRESSION_COST:
                fall[k] = -1e30


@compiled
def _regressions(kernel: np.ndarray, ys: np.ndarray, betas: np.ndarray, bias: np.ndarray) -> None:
    for t in range(len(ys)):
        bias[t, 0] = _regression(kernel, ys[t], betas[t])


def regression_predictions(kernel: np.ndarray, traits: np.ndarray) -> np.ndarray:
    """Fit each row of `traits`, standardised, and predict; traits by predicted rows.

    `kernel` has a column for each training row. Its rows are those same ones, with ones on the
    diagonal, and then the rows to predict.
    """
    n, mean = kernel.shape[1], traits.mean(axis=1, keepdims=True)
    spread = traits.std(axis=1, ddof=1, keepdims=True)
    standard = (traits - mean) / np.where(spread > 1e-12 * np.abs(mean), spread, np.inf)
    betas, intercepts = np.zeros(traits.shape), np.zeros((len(traits), 1))
    _regressions(kernel[:n], standard, betas, intercepts)
    return mean + spread * (betas @ kernel[n:].T + intercepts)
