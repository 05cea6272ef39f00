"""The steps that gblup, prioritize and met share, from files to fitted models."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from picnc_r.breeding import relationships
from picnc_r.breeding.analyses import Analysis, Layout, analyses
from picnc_r.breeding.fitting import fit_all
from picnc_r.breeding.marker_weights import weighted_kernels
from picnc_r.breeding.options import KernelOptions
from picnc_r.breeding.parameters import (
    likelihood_ratios,
    ratio_table,
    reduced_fits,
    variance_table,
)
from picnc_r.breeding.population import Population
from picnc_r.breeding.relationships import Relationship
from picnc_r.breeding.structure import Components, principal_components
from picnc_r.engines.reml.model import Fit, RemlEngine, Term
from picnc_r.errors import PicncError
from picnc_r.running import journal


@dataclass(frozen=True, eq=False)
class Study:
    population: Population
    kernels: Mapping[str, Relationship]
    components: Components
    analyses: Sequence[Analysis]

    def stacked(self, tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
        """One table an analysis, end to end, each with its trait and group."""
        labelled = (a.labelled(table) for a, table in zip(self.analyses, tables, strict=True))
        return pd.concat(labelled, ignore_index=True)


def set_up(
    layout: Layout,
    population: Population,
    options: KernelOptions,
    pcs: int,
    percentile: float | None,
    residual_by_env: bool = False,
) -> Study:
    """Without a `percentile`, marker weights are left for the caller to add."""
    kernels = {"additive": population.additive}
    if options.kernel == "gaussian":
        kernels = {"gaussian": relationships.gaussian(population.additive, options.bandwidth)}
    if population.dominance:
        kernels["dominance"] = population.dominance
    if population.weighted and percentile is not None:
        kernels["weighted"] = _weighted(population, percentile)
    elif percentile:
        raise PicncError("--percentile applies to --marker-weights. Give that file too.")
    components = principal_components(population.additive.matrix, pcs)
    terms = terms_of(kernels, with_interactions=bool(layout.envs[0]))
    found = analyses(layout, population.ids, terms, components.scores, residual_by_env)
    return Study(population, kernels, components, found)


def terms_of(kernels: Mapping[str, Relationship], with_interactions: bool) -> list[Term]:
    """Compound symmetry is a main effect plus an effect within each environment."""
    return [
        Term(f"{name}:env" if within else name, kernel.matrix, within)
        for name, kernel in kernels.items()
        for within in (False, True)[: 1 + with_interactions]
    ]


def _weighted(population: Population, percentile: float) -> Relationship:
    assert population.weighted
    if population.weighted.weights.shape[1] > 1:
        raise PicncError("Give one column as --scores here; `picnc prioritize` compares several.")
    weights = population.weighted.weights.iloc[:, 0].to_numpy()
    kernel, markers = next(weighted_kernels(population.weighted.dosages, weights, [percentile]))
    journal.count("markers with a weight", len(markers))
    return relationships.additive(kernel, population.subjects)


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
