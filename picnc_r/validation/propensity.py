"""Each gene's chance of being selected, given only its size and, optionally, its expression."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtr, ndtri

from picnc_r.validation.selection import Selection

_PRIOR_SD = 2.5  # of a standardised coefficient; it matters only where few genes are selected
_LARGEST_LOGIT = 15


@dataclass(frozen=True, eq=False)
class Propensity:
    selected: np.ndarray
    chance: np.ndarray
    design: np.ndarray

    def difference(self, values: np.ndarray) -> tuple[float, float]:
        """Selected genes against others of the same size, and p from the score test.

        p is for normal scores of the ranks: ratios such as Pn/Ps are too skewed to use as they are.
        """
        weights = self.chance * (1 - self.chance)
        _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
        normal = ndtri((np.cumsum(counts) - counts / 2)[place] / len(values))
        both, root = np.column_stack([values, normal]), np.sqrt(weights)[:, None]
        residuals = both - self.design @ np.linalg.lstsq(self.design * root, both * root)[0]
        excess, variance = (self.selected - self.chance) @ residuals, weights @ residuals[:, 1] ** 2
        if variance < 1e-12:
            return np.nan, np.nan
        return excess[0] / weights.sum(), 2 * ndtr(-abs(excess[1]) / np.sqrt(variance))


def propensity(genes: Selection, kept: np.ndarray, covariates: np.ndarray) -> Propensity:
    """A logistic model among the `kept` genes, on their number of variants and `covariates`.

    It starts from the exact chance under shuffled scores, and bends that to the data, because
    real scores cluster within genes.
    """
    variants, selected = genes.scored[kept], genes.selected[kept] > 0
    share = genes.selected.sum() / genes.scored.sum()
    log_missed = np.clip(variants * np.log1p(-min(share, 1 - 1e-9)), -_LARGEST_LOGIT, -1e-9)
    offset = np.log(-np.expm1(log_missed)) - log_missed
    columns = [offset, *_bent(np.log(variants))]
    for covariate in covariates[kept].T:
        columns += _bent(covariate)
    varying = [(column - column.mean()) / column.std() for column in columns if column.std() > 1e-9]
    design = np.column_stack([np.ones(len(offset)), *varying])
    return Propensity(selected, _logistic(design, selected, offset - offset.mean()), design)


def _bent(values: np.ndarray) -> list[np.ndarray]:
    """A line with a bend at each quartile, and a column for the missing values."""
    missing = np.isnan(values)
    if missing.all():
        return []
    knots = np.unique(np.quantile(values[~missing], [0, 0.25, 0.5, 0.75]))
    return [missing.astype(float), *(np.fmax(values - knot, 0) for knot in knots)]


def _logistic(design: np.ndarray, selected: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Newton's method, halving any step that would not help."""
    penalty = np.r_[1e-9, np.full(design.shape[1] - 1, _PRIOR_SD**-2)]

    def loss(coefficients: np.ndarray) -> float:
        logit = offset + design @ coefficients
        likelihood = np.logaddexp(0, logit).sum() - logit[selected].sum()
        return likelihood + penalty @ coefficients**2 / 2

    coefficients = np.zeros(len(penalty))
    coefficients[0] = np.log((selected.sum() + 0.5) / ((~selected).sum() + 0.5))
    reached = loss(coefficients)
    for _ in range(100):
        chance = expit(offset + design @ coefficients)
        slope = (selected - chance) @ design - penalty * coefficients
        curvature = (design.T * (chance * (1 - chance))) @ design + np.diag(penalty)
        step = np.linalg.solve(curvature, slope)
        if slope @ step < 1e-8:
            break
        while (tried := loss(coefficients + step)) > reached:
            step /= 2
        coefficients, reached = coefficients + step, tried
    return np.clip(chance, 1e-9, 1 - 1e-9)
