"""The kernels and analyses that gblup, prioritize and met set up alike."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from picnc_r.breeding import relationships
from picnc_r.breeding.analyses import Analysis, analyses
from picnc_r.breeding.layout import Layout
from picnc_r.breeding.options import KernelOptions
from picnc_r.breeding.population import Population
from picnc_r.breeding.relationships import Relationship
from picnc_r.breeding.structure import Components, principal_components
from picnc_r.breeding.weighted_kernels import weighted_kernels
from picnc_r.engines.reml.model import Term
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
