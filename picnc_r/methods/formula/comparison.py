"""Likelihood-ratio tests between fits of `lmm`."""

from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from picnc_r.core.errors import PicncError
from picnc_r.methods.mixed.equations import least_squares_residuals
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.model import Model
from picnc_r.methods.mixed.reml import maximum_likelihood

if TYPE_CHECKING:
    from picnc_r.methods.formula.lmm import LmmFit


def compare(*fits: "LmmFit") -> pd.DataFrame:
    """Likelihood-ratio tests of nested models, each against the next smaller, in lme4's columns.

    REML compares only models with the same fixed effects, so others are refitted by maximum
    likelihood; `method` says which was used. The test of a variance at its bound is conservative.
    """
    from scipy.special import chdtrc

    # The result of the command `lmm` stands for its fit.
    unwrapped = (each if isinstance(each.fit, Fit) else each.fit for each in fits)
    ordered = sorted(unwrapped, key=lambda fit: fit.n_params)
    for smaller, larger in pairwise(ordered):
        _require_nested(smaller.fit.model, larger.fit.model)
    by_reml = (
        len({(f.fit.model.fixed.size, f.fit.is_reml) for f in ordered}) == 1
        and ordered[0].fit.is_reml
    )
    if not by_reml:
        refits = (
            maximum_likelihood(f.fit.model, f.fit.theta) if f.fit.is_reml else f.fit
            for f in ordered
        )
        ordered = [replace(f, fit=refit) for f, refit in zip(ordered, refits, strict=True)]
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
