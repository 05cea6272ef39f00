"""Variance components, the ratios made of them, and likelihood-ratio tests."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from picnc_r.breeding.fitting import fit_all
from picnc_r.engines.reml.model import Fit, Model, RemlEngine


def variance_table(model: Model, fit: Fit, envs: Sequence[str] = ()) -> pd.DataFrame:
    residuals = [f"residual:{env}" for env in envs] if model.residual_by_env else ["residual"]
    return pd.DataFrame(
        {
            "component": [term.name for term in model.terms] + residuals,
            "variance": np.where(fit.at_boundary, 0, fit.variances),
            "se": np.sqrt(fit.covariance.diagonal()),
            "at_boundary": fit.at_boundary,
        }
    )


def ratio_table(model: Model, fit: Fit) -> pd.DataFrame:
    """Heritabilities and correlations between environments, with delta-method errors.

    `value` is the plain ratio of the components; `scaled` first multiplies each by its kernel's
    mean diagonal, which makes it a share of the variance among these individuals.
    """
    residuals = model.parameters - len(model.terms)
    effect = np.array([term.name.removesuffix(":env") for term in model.terms] + [""] * residuals)
    main = np.array([not term.within_env for term in model.terms] + [False] * residuals)
    plain = np.r_[np.ones(len(model.terms)), np.full(residuals, 1 / residuals)]
    diagonals = [
        term.size if term.name.startswith("weighted") else term.kernel.diagonal().mean()
        for term in model.terms
    ]
    everything, genetic = np.ones(len(effect), bool), effect != ""
    shares = {"h2": (np.isin(effect, ["additive", "weighted"]), everything)}
    shares |= {"d2": (effect == "dominance", everything)}
    if {"dominance", "gaussian"} & set(effect):
        shares["H2"] = (genetic, everything)
    if (genetic & ~main).any():
        for name in dict.fromkeys(effect[genetic]):
            shares[f"correlation:{name}"] = (main & (effect == name), effect == name)
        shares["correlation:genetic"] = (main, genetic)
    rows = [
        (
            name,
            *_ratio(fit, plain * top, plain * bottom),
            *_ratio(fit, scaled * top, scaled * bottom),
        )
        for scaled in [plain * np.r_[diagonals, np.ones(residuals)]]
        for name, (top, bottom) in shares.items()
        if top.any()
    ]
    return pd.DataFrame(rows, columns=["parameter", "value", "se", "scaled", "scaled_se"])


def _ratio(fit: Fit, top: np.ndarray, bottom: np.ndarray) -> tuple[float, float]:
    total = bottom @ fit.variances
    if not total:
        return np.nan, np.nan
    ratio = top @ fit.variances / total
    gradient = (top - ratio * bottom) / total
    variance = gradient @ np.nan_to_num(fit.covariance) @ gradient
    return float(ratio), float(np.sqrt(variance)) if variance > 1e-12 else np.nan


def reduced_fits(
    engine: RemlEngine, fitted: Sequence[tuple[Model, Fit]], description: str
) -> list[dict[str, tuple[Model, Fit]]]:
    """Each model without each term. An effect takes its interaction with it."""
    reduced: list[dict[str, tuple[Model, Fit]]] = [{} for _ in fitted]
    pending = []
    for found, (model, fit) in zip(reduced, fitted, strict=True):
        for term in model.terms:
            kept = [t.name not in (term.name, f"{term.name}:env") for t in model.terms]
            smaller = model.with_terms(
                [t for t, keep in zip(model.terms, kept, strict=True) if keep]
            )
            dropped = np.flatnonzero(np.logical_not(kept))
            found[term.name] = (smaller, fit.without(dropped))
            if not fit.at_boundary[dropped].all():
                pending.append((found, term.name, smaller))
    fits = fit_all(engine, [model for *_, model in pending], description)
    for (found, name, model), fit in zip(pending, fits, strict=True):
        found[name] = (model, fit)
    return reduced


def likelihood_ratios(
    model: Model, fit: Fit, reduced: dict[str, tuple[Model, Fit]]
) -> pd.DataFrame:
    rows = []
    for name, (smaller, other) in reduced.items():
        lrt, dropped = (
            max(2 * (fit.loglik - other.loglik), 0.0),
            len(model.terms) - len(smaller.terms),
        )
        # A variance cannot be negative, so under the null each is zero half of the time.
        p = chdtrc(1, lrt) / 2 + (chdtrc(2, lrt) / 4 if dropped == 2 else 0)
        rows.append((name, lrt, p if lrt else 1.0, chdtrc(1, lrt), dropped))
    return pd.DataFrame(rows, columns=["term", "lrt", "p", "p_chisq1", "variances"])
