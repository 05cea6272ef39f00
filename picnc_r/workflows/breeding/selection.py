"""From the fits of `gblup` or `met` to decisions: an index, crosses, and a model to keep."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.core.errors import PicncError
from picnc_r.core.options import AtLeast, Source
from picnc_r.io.genetic_map import read_map
from picnc_r.methods.genomic.contributions import require_reachable
from picnc_r.methods.genomic.crosses import Crossing, CrossPlan
from picnc_r.methods.genomic.genetic_values import GeneticValues
from picnc_r.methods.genomic.index import Goal, index_table
from picnc_r.methods.genomic.kernel import Kernel
from picnc_r.methods.genomic.linkage_map import on_map
from picnc_r.methods.genomic.model import GenomicModel
from picnc_r.methods.genomic.parents import (
    Mating,
    Parents,
    best_parents,
    require_memory_for_crosses,
)
from picnc_r.methods.genomic.population import Population
from picnc_r.methods.genomic.progeny import Progeny
from picnc_r.methods.genomic.storage import save_model
from picnc_r.methods.genomic.study import Study
from picnc_r.methods.genomic.transforms import Transform, on_own_scale
from picnc_r.runtime.results import Result
from picnc_r.runtime.tasks import command_workers
from picnc_r.workflows.breeding import selection_figures
from picnc_r.workflows.breeding.goals import Direction, IndexOptions, best_ends, index_text


@dataclass(frozen=True, kw_only=True)
class CrossOptions:
    """Crosses of lines or clones."""

    map: Annotated[Source | None, "genetic map: a table of marker, chrom and cM, or a .bim"] = None
    map_columns: Annotated[
        Sequence[str], "the map's columns of the marker, the linkage group and the cM"
    ] = ()
    cm_per_mb: Annotated[
        float | None, "make a rough map from positions in base pairs, at this rate", AtLeast(1e-6)
    ] = None
    progeny: Annotated[
        Progeny, "doubled haploids, lines by selfing, or F1 clones; auto is f1 for outbreds, or dh"
    ] = "auto"
    selected: Annotated[
        float, "share of each cross's progeny that will be kept", AtLeast(1e-6, 1)
    ] = 0.1
    top_parents: Annotated[
        int | None, "cross only this many of the best parents (default: 100, or all)", AtLeast(2)
    ] = None
    shortlist: Annotated[int, "crosses in the shortlist", AtLeast(1)] = 10
    max_uses: Annotated[int, "crosses of the shortlist that may share a family", AtLeast(1)] = 3
    coancestry: Annotated[
        float | None,
        "optimal contributions: the most gain from parents with this mean coancestry, such as 0.05",
        AtLeast(1e-4, 1),
    ] = None

    @property
    def asks_for_map(self) -> bool:
        return self.map is not None or self.cm_per_mb is not None

    @property
    def asks_for_crosses(self) -> bool:
        return self.asks_for_map or bool(self.top_parents or self.coancestry)

    def plan(self, by_pool: bool = True) -> CrossPlan:
        sizes = self.selected, self.shortlist, self.max_uses
        return CrossPlan(self.progeny, *sizes, by_pool, self.coancestry, self.asks_for_map)

    def mapped(self, population: Population, own: pd.DataFrame) -> Population:
        """With places from the map that was asked for, or else from the genotype file's `own`."""
        assert population.panel
        name, chart = "the genotypes", own
        if self.map is not None:
            name, chart = read_map(self.map, self.cm_per_mb, self.map_columns)
        elif not self.cm_per_mb and not (own["cm"] > 0).any():
            return population
        try:
            return replace(population, panel=on_map(population.panel, name, chart, self.cm_per_mb))
        except PicncError as error:
            if self.asks_for_map:
                raise
            log.note(f"The centimorgans in the genotypes are not used: {error}")
            return population

    def require_effects(self, kernels: Iterable[Kernel]) -> None:
        if self.asks_for_map and (lacking := [k.name for k in kernels if not k.has_effects]):
            raise PicncError(
                f"A {lacking[0]} kernel has no marker effects, which the variance of progeny "
                "needs. Drop ``map`` and ``cm_per_mb``, or fit with ``kernel=additive``."
            )


@dataclass(frozen=True, kw_only=True)
class SelectionOptions:
    """Crosses."""

    direction: Direction
    indexing: IndexOptions
    crosses: Annotated[
        Mating, "auto is between two pools, else any two parents; lines need ``map``"
    ] = "auto"
    crossing: CrossOptions

    def goal(self, traits: Collection[str]) -> Goal:
        scale = self.indexing.index_scale or "sd"
        return Goal(self.direction.signs(traits), self.indexing.weights(traits), scale)


class Selection:
    """Made before the fits, so that no mistake in these options loses one."""

    def __init__(
        self,
        study: Study,
        options: SelectionOptions,
        parent_columns: Sequence[str] | None,
        by_pool: bool = True,
    ) -> None:
        """Unless `by_pool`, pools limit no crosses, and all parents are measured from one mean."""
        population, crossing, design = study.population, options.crossing, options.crosses
        goal = options.goal(dict.fromkeys(a.labels["trait"] for a in study.analyses))
        crossing.require_effects(study.kernels.values())
        if population.panel:
            population = crossing.mapped(population, population.panel.markers)
        elif crossing.asks_for_map:
            raise PicncError("``map`` and ``cm_per_mb`` need markers. Give ``genotypes``.")
        self.signs, self._options, self._plan = goal.signs, crossing, crossing.plan(by_pool)
        self._model = GenomicModel(population, study.components, [], goal, parent_columns or ())
        self._parents, self._pairs = Parents(population), np.empty((0, 2), int)
        count, analyses = len(population.genotyped), len(study.analyses)
        if parent_columns:
            if crossing.top_parents:
                raise PicncError("With ``parents``, every parent is crossed. Drop ``top_parents``.")
            if design != "none":
                design = "all" if design == "auto" and not by_pool else design
                self._pairs = self._parents.pairs(design, np.arange(count), analyses)
        elif design == "all" and not crossing.coancestry:
            count = min(count, crossing.top_parents or count)
            require_memory_for_crosses(count * (count - 1) // 2, analyses)
        elif design == "factorial" or not crossing.asks_for_crosses:
            design = "none"
        if design != "none" and study.analyses[0].model.is_sparse:
            raise PicncError(
                "A fit of so large a pedigree, or of no relatives, ranks no crosses. Drop those "
                "options. With ``genotypes``, `picnc predict` then ranks crosses of the genotyped."
            )
        if design != "none":
            self._plan = self._plan.suited(self._parents, population.ploidy)
        if design != "none" and crossing.coancestry:
            require_reachable(self._parents.kinship / population.ploidy, crossing.coancestry)
        tested = np.concatenate([analysis.model.individual for analysis in study.analyses])
        self._design, self._available = design, self._parents.available(tested)

    def findings(
        self, predictors: Sequence[GeneticValues], transforms: Mapping[str, Transform]
    ) -> Result:
        """The tables, report sections, sentences and saved model that a command adds to its own."""
        model = replace(self._model, predictors=predictors, transforms=transforms)
        tables, plan = {}, self._plan
        values = np.array([p.of_subjects()["predicted"] for p in predictors])
        said = [best_ends(self.signs)]
        if model.indices:
            errors = model.index_errors()
            tables["index"] = index_table(model.indices, model.population.ids, values, errors)
            said.append(index_text(model.goal))
        if model.has_effects:
            tables["marker_effects"] = model.effect_table()
        if len(self._pairs):
            tables |= Crossing(model, self._parents, plan).tables(self._pairs, command_workers())
        elif not model.parent_columns and self._design != "none":
            merits, top = model.merits(values)[:, self._available], self._options.top_parents
            chosen = self._available[best_parents(merits, self._design, top, bool(plan.coancestry))]
            tables |= Crossing(model, self._parents, plan).among(chosen, command_workers())
        if "crosses" in tables:
            said.insert(0, f"Ranked {len(tables['crosses']) // len(predictors):,} crosses.")
        tables = {name: on_own_scale(table, transforms) for name, table in tables.items()}
        sections = [
            *selection_figures.index(tables, model.goal),
            *selection_figures.crosses(tables, model.goal, plan),
        ]
        return Result(" ".join(said), tables, sections, {"model": partial(save_model, model)})
