"""Fit a study's models: the fits, variance components and tests, and each environment alone."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc
from threadpoolctl import threadpool_limits

from picnc_r.core import journal
from picnc_r.methods.mixed.covariances import inseparable_terms
from picnc_r.methods.mixed.model import Fit, Model, RemlEngine, least_squares
from picnc_r.methods.mixed.reml import announce_reml
from picnc_r.runtime.tasks import run_tasks
from picnc_r.workflows.breeding.study import Analysis, Study, is_constant

# --- Run many fits.

_WORTH_ALL_CORES = 4000  # individuals


def reproducible_rounding(individuals: int) -> AbstractContextManager[Any]:
    """One BLAS thread gives the same last digits on any machine; only large matrices need more."""
    return threadpool_limits(1) if individuals < _WORTH_ALL_CORES else nullcontext()


def checkpoint_name(analysis: Analysis, part: object) -> str:
    """Safe as a file name, whatever the trait is called."""
    return hashlib.sha256(repr((analysis.labels, part)).encode()).hexdigest()[:16]


def fit_all(
    engine: RemlEngine, models: Sequence[Model], description: str, reported: bool = False
) -> list[Fit]:
    if not models:
        return []
    seconds, fit = announce_reml(engine, description, models), partial(_fit, engine, reported)
    if len(models[0].terms[0].kernel if models[0].terms else ()) >= _WORTH_ALL_CORES:
        return list(map(fit, models))
    # A reported fit stays in this process, so that its R object is within reach.
    return run_tasks(fit, models, description, engine.runs_in, 0 if reported else seconds)


def _fit(engine: RemlEngine, reported: bool, model: Model) -> Fit:
    if model.terms or model.residual_by_env:
        return engine.fit(model, reported=reported)
    return least_squares(model)


# --- Variance components, the ratios made of them, and likelihood-ratio tests.


def variance_table(model: Model, fit: Fit, envs: Iterable[str] = ()) -> pd.DataFrame:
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


# --- Fit and test a study's models, and tabulate them.


def fit_study(
    study: Study, engine: RemlEngine
) -> tuple[list[Fit], dict[str, pd.DataFrame], dict[str, Any]]:
    """Fit and test every analysis: the fits, their tables, and the R objects behind them."""
    models = [analysis.model for analysis in study.analyses]
    fits = fit_all(engine, models, "Fitting", reported=True)
    fitted = list(zip(models, fits, strict=True))
    reduced = reduced_fits(engine, fitted, "Testing terms")
    each = list(zip(study.analyses, fits, reduced, strict=True))
    tables = {
        "variances": [variance_table(a.model, fit, a.envs) for a, fit, _ in each],
        "heritability": [ratio_table(a.model, fit) for a, fit, _ in each],
        "tests": [likelihood_ratios(a.model, fit, others) for a, fit, others in each],
        "fixed_effects": [
            pd.DataFrame({"effect": a.fixed_names, "estimate": fit.effects}) for a, fit, _ in each
        ],
        "models": [_model_table(*parts) for parts in each],
    }
    named = {analysis.name: fit for analysis, fit, _ in each}
    journal.detail("reml_loglik", {name: fit.loglik for name, fit in named.items()})
    return fits, {name: study.stacked(parts) for name, parts in tables.items()}, _from_r(named)


def _model_table(
    analysis: Analysis, fit: Fit, reduced: Mapping[str, tuple[Any, Fit]]
) -> pd.DataFrame:
    models = {"full": (analysis.model, fit)} | {f"without {k}": v for k, v in reduced.items()}
    return pd.concat(
        variance_table(model, fit, analysis.envs).assign(model=name, loglik=fit.loglik)
        for name, (model, fit) in models.items()
    )[["model", "component", "variance", "se", "at_boundary", "loglik"]]


def _from_r(fits: Mapping[str, Fit]) -> dict[str, Any]:
    said = {name: fit.from_r for name, fit in fits.items() if fit.from_r}
    if not said:
        return {}
    journal.detail("qgg_uncorrected", {name: r["uncorrected"] for name, r in said.items()})
    journal.detail("steps_after_qgg", {name: r["own_steps"] for name, r in said.items()})
    objects = {name: r["fit"] for name, r in said.items()}
    return {"r_fit": objects if len(objects) > 1 else next(iter(objects.values()))}


# --- Each environment on its own, and how the environments agree.

_FEWEST_SPARE_RECORDS = 10


def fit_each_environment(analysis: Analysis, engine: RemlEngine) -> pd.DataFrame:
    """A row an environment: variances, heritabilities and tests from its records only."""
    model = analysis.model
    main = replace(model, terms=[t for t in model.terms if not t.within_env], residual_by_env=False)
    alone = {e: main.subset(np.flatnonzero(model.env == e))[0] for e in range(len(analysis.envs))}
    usable = {env: one for env, one in alone.items() if _can_stand_alone(one)}
    if skipped := len(alone) - len(usable):
        journal.note(f"{analysis.name}: {skipped} environments have too few records to fit alone")
    models = list(usable.values())
    fitted = list(zip(models, fit_all(engine, models, "Each environment"), strict=True))
    reduced, rows = reduced_fits(engine, fitted, "Tests in each environment"), {}
    for env, (one, fit), others in zip(usable, fitted, reduced, strict=True):
        ratios = ratio_table(one, fit).set_index("parameter")
        rows[env] = pd.concat(
            [
                variance_table(one, fit).set_index("component")["variance"],
                ratios["value"],
                ratios["scaled"].add_suffix("_scaled"),
                likelihood_ratios(one, fit, others).set_index("term")["p"].add_prefix("p_"),
            ]
        )
    counts = np.bincount(model.env)
    table = {"env": analysis.envs, "n": counts, "mean": np.bincount(model.env, model.y) / counts}
    return pd.DataFrame(table).join(pd.DataFrame(rows).T)


def _can_stand_alone(model: Model) -> bool:
    enough = len(model) >= model.fixed.shape[1] + _FEWEST_SPARE_RECORDS
    return enough and not is_constant(model) and not inseparable_terms(model)


def observed_correlations(analysis: Analysis) -> pd.DataFrame:
    """Compound symmetry expects these to be alike; one that stands out may belong in --by."""
    seen = ~np.isnan(analysis.observed) * 1.0
    r = pd.DataFrame(analysis.observed).corr(min_periods=5).to_numpy()
    a, b = np.triu_indices(len(analysis.envs), 1)
    shared = (seen.T @ seen)[a, b].astype(int)
    pairs = {"env1": analysis.envs[a], "env2": analysis.envs[b]}
    return pd.DataFrame({**pairs, "shared": shared, "r": r[a, b]})
