"""The likelihoods of fitted formulas, and the tests between them."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from picnc_r.core.errors import PicncError
from picnc_r.methods.formula.specification import Specification
from picnc_r.methods.mixed.equations import least_squares_residuals
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.model import Model
from picnc_r.methods.mixed.reml import maximum_likelihood


@dataclass(frozen=True, eq=False, repr=False)
class Likelihoods:
    """A fit's likelihood and information criteria."""

    specification: Specification
    fit: Fit  # in the solvers' own terms

    @property
    def formula(self) -> str:
        return self.specification.text

    @property
    def nobs(self) -> int:
        return len(self.fit.model)

    @property
    def n_params(self) -> int:
        """Fixed effects and variance parameters."""
        return self.fit.free_parameters + self.fit.model.fixed.size

    @property
    def llf(self) -> float:
        """The log-likelihood, as lme4 gives it."""
        return self.fit.llf - (self.specification.fixed.log_determinant if self.fit.is_reml else 0)

    @property
    def aic(self) -> float:
        return 2 * (self.n_params - self.llf)

    @property
    def bic(self) -> float:
        return float(self.n_params * np.log(self.nobs) - 2 * self.llf)


def compare(*fits: Likelihoods) -> pd.DataFrame:
    """Likelihood-ratio tests of nested models, each against the next smaller, in lme4's columns.

    REML compares only models with the same fixed effects, so others are refitted by maximum
    likelihood; `method` says which was used. The test of a variance at its bound is conservative.
    """
    from scipy.special import chdtrc

    # The result of the command `lmm` stands for its fit.
    unwrapped = (each.fit if isinstance(each.fit, Likelihoods) else each for each in fits)
    ordered = sorted(unwrapped, key=lambda fit: fit.n_params)
    for smaller, larger in pairwise(ordered):
        _require_nested(smaller.fit.model, larger.fit.model)
    by_reml = (
        len({(f.fit.model.fixed.size, f.fit.is_reml) for f in ordered}) == 1
        and ordered[0].fit.is_reml
    )
    if not by_reml:
        ordered = [
            replace(f, fit=maximum_likelihood(f.fit.model, f.fit.theta)) if f.fit.is_reml else f
            for f in ordered
        ]
    # With log|X'X| added, REML's likelihood is the same for any coding of the fixed effects.
    coding = [
        np.log(f.specification.fixed.root.diagonal()).sum() if by_reml else 0 for f in ordered
    ]
    rises = np.diff(
        [f.fit.llf + own for f, own in zip(ordered, coding, strict=True)], prepend=np.nan
    )
    rows = [(f.formula, f.n_params, f.aic, f.bic, f.llf) for f in ordered]
    table = pd.DataFrame(rows, columns=["model", "npar", "AIC", "BIC", "logLik"])
    table = table.assign(Chisq=2 * rises.clip(0), Df=table["npar"].diff())
    added = [0, *(larger.fit.freedom_over(smaller.fit) for smaller, larger in pairwise(ordered))]
    p = chdtrc(table["Df"].where(table["Df"] > 0) + added, table["Chisq"])
    return table.assign(p=p, method="REML" if by_reml else "ML")


def _require_nested(smaller: Model, larger: Model) -> None:
    if not np.array_equal(smaller.y, larger.y):
        raise PicncError(
            "These fits have different records or responses, so their likelihoods cannot be "
            "compared. Fit both to the rows that have no gap in either."
        )
    probe = smaller.fixed.times(np.sin(np.arange(1.0, smaller.fixed.size + 1) ** 2))
    if np.abs(least_squares_residuals(larger, probe[:, None])).max() > 1e-7 * np.abs(probe).max():
        raise PicncError(
            "The smaller model has fixed effects that the larger lacks, so no likelihood-ratio "
            "test applies. Fit both with ``reml=False``, and compare their AIC."
        )
