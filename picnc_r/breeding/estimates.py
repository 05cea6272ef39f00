"""Fit and test a study's models, and tabulate them."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from picnc_r.breeding.analyses import Analysis
from picnc_r.breeding.fitting import fit_all
from picnc_r.breeding.parameters import (
    likelihood_ratios,
    ratio_table,
    reduced_fits,
    variance_table,
)
from picnc_r.breeding.study import Study
from picnc_r.engines.reml.model import Fit, RemlEngine
from picnc_r.running import journal


def estimate(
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
