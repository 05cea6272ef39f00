"""What `gblup`, `prioritize` and `met` share: the choice of engine, and the fits' tables."""

import hashlib
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.core.options import Engine
from picnc_r.core.workers import blas_threads
from picnc_r.methods.genomic.joint import JointEngine, fit_jointly, trait_correlations
from picnc_r.methods.genomic.study import LINE, Analysis, Study
from picnc_r.methods.mixed.engines import RemlEngine, reml_engine
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.trials import terms
from picnc_r.methods.trials.odd_records import warn_of_slips
from picnc_r.methods.trials.variances import heritability_table, variance_limits, variance_table
from picnc_r.runtime.tasks import command_workers
from picnc_r.workflows.breeding import model_report
from picnc_r.workflows.breeding.blues import BETTER
from picnc_r.workflows.breeding.goals import Direction
from picnc_r.workflows.breeding.records import RecordLayout
from picnc_r.workflows.breeding.selection import SelectionOptions


def engine_for(
    layout: RecordLayout,
    engine: Engine,
    fits: float | None,
    related: bool = True,
    by_env: bool = False,
    joint: bool = False,
) -> RemlEngine:
    """qgg and lme4 estimate one residual variance, and one variance for each term.

    `fits` are those of one analysis, and there is one of each trait in each group.
    """
    if joint:
        return JointEngine(reml_engine(engine, "base", layout.largest * len(layout.traits)))
    if layout.known_errors or by_env:
        return reml_engine(engine, "base", layout.largest)
    fits = fits and fits * len(layout.traits) * len(set(layout.groups))
    return reml_engine(
        engine, "qgg" if related else "lme4", layout.largest, len(set(layout.envs)), fits
    )


def with_directions(selecting: SelectionOptions, layout: RecordLayout) -> SelectionOptions:
    """A table from `blues` remembers the traits in which less is better."""
    table, lower = layout.records.table, list(selecting.direction.lower)
    if table.find(BETTER):
        is_lower = table.text(BETTER) == "lower"
        lower += [name for name, y in layout.traits.items() if is_lower[~np.isnan(y)].all()]
    return replace(selecting, direction=Direction(lower=lower))


def reproducible_rounding(individuals: int) -> AbstractContextManager[Any]:
    """One BLAS thread gives the same last digits on any machine; only large matrices need more."""
    return blas_threads(1 if individuals < terms.WORTH_ALL_CORES else None)


def checkpoint_name(analysis: Analysis, part: object) -> str:
    """Safe as a file name, whatever the trait is called."""
    return hashlib.sha256(repr((analysis.labels, part)).encode()).hexdigest()[:16]


def fit_study(
    study: Study, engine: RemlEngine, joint: bool = False
) -> tuple[list[Fit], dict[str, pd.DataFrame], dict[str, Any]]:
    """Fit and test every analysis: the fits, their tables, and the objects for a result."""
    analyses, models = study.analyses, [analysis.model for analysis in study.analyses]
    for analysis in analyses:
        warn_of_slips(analysis)
    together = fit_jointly(analyses, engine) if joint else []
    formulas = [fit.among.joint.formula for fit in together] or [model.formula for model in models]
    model_report.print_formulas({a.name: text for a, text in zip(analyses, formulas, strict=True)})
    both = terms.fit_and_reduce(engine, models, "Fitting", command_workers(), reported=True)
    fits: list[Fit] = [*together] or [fit for fit, _ in both]
    are_few = model_report.has_few_covariances([fit.model.fixed.size for fit in fits])
    parts = [_tables(a, f, *each, are_few) for a, f, each in zip(analyses, fits, both, strict=True)]
    named = {analysis.name: fit for analysis, fit in zip(analyses, fits, strict=True)}
    log.detail("reml_loglik", {name: fit.loglik for name, fit in named.items()})
    tables = {name: study.stacked(part[name] for part in parts) for name in parts[0]}
    if joint:
        tables["trait_correlations"] = trait_correlations(analyses, together)
    return fits, tables, {"fits": named, **_from_r(named)}


def _tables(
    analysis: Analysis, fit: Fit, alone: Fit, reduced: Mapping[str, Fit], with_covariance: bool
) -> dict[str, pd.DataFrame]:
    _warn_of_ties(analysis, fit)
    fixed, limits, models = terms.FixedTerms(analysis, fit), variance_limits(fit), []
    for name, each in ({"full": alone} | {f"without {t}": f for t, f in reduced.items()}).items():
        models.append(variance_table(each, analysis.envs).assign(loglik=each.llf, aic=each.aic))
        models[-1].insert(0, "model", name)
    tables = {
        "variances": variance_table(fit, analysis.envs, limits),
        "heritability": heritability_table(fit, limits),
        "tests": terms.likelihood_ratios(alone, reduced),
        "fixed_effects": fixed.effects(),
        "anova": fixed.anova(),
        "models": pd.concat(models),
        "residuals": terms.residual_table(analysis, fit),
    }
    if with_covariance:
        tables["fixed_covariance"] = model_report.covariance_table(fixed.covariance())
    return tables


def _warn_of_ties(analysis: Analysis, fit: Fit) -> None:
    shared = [term for term in fit.model.terms if not term.within_env]
    of_relatives = [term for term in shared if term.source != LINE]
    if fit.is_zero(shared):
        what, who = "genetic variance", "all genotypes"
    elif of_relatives and fit.is_zero(of_relatives):
        what, who = "variance that relatives share", "all untested genotypes and crosses"
    else:
        return
    log.warn(
        f"{analysis.name}: the {what} is estimated as zero, so {who} are predicted alike, and "
        "their ranks are no ground for selection"
    )


def _from_r(fits: Mapping[str, Fit]) -> dict[str, Any]:
    objects = {name: fit.from_r["fit"] for name, fit in fits.items() if fit.from_r}
    if not objects:
        return {}
    if qgg := {name: fit.from_r for name, fit in fits.items() if "uncorrected" in fit.from_r}:
        log.detail("qgg_uncorrected", {name: r["uncorrected"] for name, r in qgg.items()})
        log.detail("steps_after_qgg", {name: r["own_steps"] for name, r in qgg.items()})
    return {"r_fit": objects if len(objects) > 1 else next(iter(objects.values()))}
