"""The `met` command."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.core.errors import PicncError
from picnc_r.core.options import Common, Engine
from picnc_r.io.table import TableOptions
from picnc_r.methods.forest.ensembles import TREES, TreeModel, tree_model
from picnc_r.methods.genomic.joint_model import with_other_traits
from picnc_r.methods.genomic.kernel import Kernel
from picnc_r.methods.genomic.kernels import Gaussian
from picnc_r.methods.genomic.large_effects import LargeEffects
from picnc_r.methods.genomic.population import Population
from picnc_r.methods.genomic.study import LINE, Analysis, Study, terms_of
from picnc_r.methods.genomic.transforms import on_own_scale
from picnc_r.methods.mixed.engines import RemlEngine
from picnc_r.methods.mixed.model import Term
from picnc_r.methods.mixed.structures import Identity
from picnc_r.methods.trials import environments
from picnc_r.methods.trials.cross_validation import CrossValidation, Plan
from picnc_r.methods.trials.estimation import as_effects
from picnc_r.methods.trials.genotypes import cell_predictions, ranking, winners
from picnc_r.methods.trials.gxe import Gxe, warn_of_too_few_factors
from picnc_r.methods.trials.odd_records import levelled, require_distinct_environments
from picnc_r.methods.trials.plots import unlinked_factor
from picnc_r.methods.trials.trees import TreeInputs, marker_halves
from picnc_r.results import MetResult
from picnc_r.runtime.command import command
from picnc_r.runtime.tasks import command_workers
from picnc_r.workflows.breeding import figures
from picnc_r.workflows.breeding.blues import UNLINKED
from picnc_r.workflows.breeding.fitting import (
    checkpoint_name,
    engine_for,
    fit_study,
    reproducible_rounding,
    with_directions,
)
from picnc_r.workflows.breeding.loci import search_for, with_loci
from picnc_r.workflows.breeding.met_options import (
    GxeOptions,
    TrialKernels,
    TrialMarkers,
    ValidationOptions,
)
from picnc_r.workflows.breeding.met_report import gxe_sections, trial_sections, trial_summary
from picnc_r.workflows.breeding.options import (
    GenotypeFiles,
    Joint,
    KernelOptions,
    Percentile,
    Phenotypes,
    RecordOptions,
    WithLargeEffects,
)
from picnc_r.workflows.breeding.population import load_population
from picnc_r.workflows.breeding.records import RecordLayout, lay_out, read_records
from picnc_r.workflows.breeding.selection import Selection, SelectionOptions
from picnc_r.workflows.breeding.selection_figures import decisions
from picnc_r.workflows.breeding.study import set_up
from picnc_r.workflows.breeding.yardstick import Yardstick, advice


@command
def met(
    phenotypes: Phenotypes,
    genotypes: GenotypeFiles = None,
    *,
    columns: RecordOptions,
    env: Annotated[str, "column of the environments; join several as site:year"] = "env",
    structure: GxeOptions,
    kernels: TrialKernels,
    percentile: Percentile = None,
    large_effects: WithLargeEffects = None,
    joint: Joint = False,
    validation: ValidationOptions,
    selecting: SelectionOptions,
    yardstick: Yardstick,
    reading: TableOptions,
    markers: TrialMarkers,
    common: Common,
) -> MetResult:
    """Multi-environment trials, with markers, a pedigree or neither: from means to a ranking.

    Example: picnc_r.met("means/blues.tsv", "parents.vcf", trait="blue",
        parents=("line", "tester"), dominance=True, cv="cv1", out="met")
    Reference: Barreto and others (2024), doi:10.1038/s41598-024-51792-3.
    """
    steps, workers = structure.steps, command_workers()
    gxe = Gxe(structure.gxe, structure.env_residuals, steps.negative_covariance and not joint)
    if joint and gxe.by_env:
        raise PicncError("``joint`` needs compound symmetry. Drop ``gxe`` and ``env_residuals``.")
    plan = Plan(validation.cv, validation.folds, validation.repeats, common.seed)
    layout, population, terms = read_trial(
        phenotypes,
        genotypes,
        columns,
        env,
        structure,
        kernels,
        validation,
        reading,
        markers,
        common.engine,
    )
    layout, transforms = yardstick.applied(layout, bool(columns.se))
    yardstick.require_checks(population.ids)
    strata = validation.strata(layout.records, steps)
    env_factors = validation.env_factors(layout.records.table, env)
    names = validation.names(bool(population.dominance))
    count = None if steps.insists_on_r else 5 + len(names) * plan.fits(len(set(layout.envs)))
    is_related = not isinstance(population.additive.structure, Identity)
    engine = engine_for(layout, common.engine, count, is_related, gxe.by_env, joint)
    seasons = validation.seasons(layout, structure, is_related)
    selecting = with_directions(selecting, layout)
    runs = len(layout.traits) * len(set(layout.groups)) * (1 + plan.fits(len(set(layout.envs))))
    cells = layout.largest * len(population.panel.markers) * runs if population.panel else 0
    growing = validation.trees, common.engine, workers, 0 if steps.insists_on_r else cells
    trees = {name: tree_model(name, *growing) for name in names if name in TREES}
    with reproducible_rounding(len(population.ids)):
        symmetric = set_up(seasons.layout, population, terms, columns.pcs, percentile, steps.line)
        symmetric = given = seasons.applied(symmetric)
        if steps.levels_errors and gxe.gxe in ("cs", "auto"):
            symmetric = replace(given, analyses=[*map(levelled, given.analyses)])
        trained = with_other_traits(symmetric.analyses) if joint else symmetric.analyses
        for analysis in symmetric.analyses:
            require_distinct_environments(analysis)
            gxe.require_support(analysis)
        rivals = _Rivals(symmetric, names, trees, env_factors, terms.bandwidth)
        rivals.announce(plan)
        selection = Selection(symmetric, selecting, columns.parents, by_pool=steps.by_pool)
        search = search_for(population, large_effects, percentile)
        searched, loci = with_loci(symmetric, search)
        analyses, parts = zip(*map(gxe.chosen, searched.analyses), strict=True)
        study, values = replace(symmetric, analyses=analyses), []
        fits, tables, objects = fit_study(study, gxe.engine(engine), joint)
        stages = given.analyses, symmetric.analyses, trained, analyses, fits, parts
        for own, plain, beside, analysis, fit, part in zip(*stages, strict=True):
            warn_of_too_few_factors(plain, fit)
            effects, sign = as_effects(fit), selection.signs[analysis.labels["trait"]]
            values.append(seasons.values(analysis, effects, study))
            table = cell_predictions(analysis, effects, population.ids)
            part["predictions"] = table.assign(**rivals.everywhere(plain, common.tree_seed))
            part["hybrids"] = ranking(effects, values[-1], population.ids, sign)
            part["winners"] = winners(table, sign)
            alone = replace(analysis.model, residual_scale=own.model.residual_scale)
            part["environments"] = environments.each_environment(
                replace(analysis, model=alone), engine, workers
            )
            part |= environments.environment_tables(analysis, fit)
            if not environments.has_own_parameters(fit.model):
                part["symmetry"] = environments.symmetry_tests(effects, common.seed)
            if validation.cv:
                folds = CrossValidation(
                    beside, plan, population.same_genotype, strata[plain.rows], workers
                )
                hidden = rivals.held_out(plain, folds, gxe, engine, common.tree_seed, search)
                part |= folds.tables(population.ids, hidden, within_folds=steps.within_folds)
        for name in dict.fromkeys(name for part in parts for name in part):
            each = zip(analyses, parts, strict=True)
            labelled = [analysis.labelled(part[name]) for analysis, part in each if name in part]
            tables[name] = pd.concat(labelled, ignore_index=True)
        chosen = selection.findings(values, transforms).followed_by(loci)
    for name in ("predictions", "hybrids", "winners"):
        tables[name] = on_own_scale(tables[name], transforms, ("predicted", "observed", *trees))
    tables["hybrids"] = yardstick.compared(tables["hybrids"])
    overall = tables["hybrids"].drop(columns="genetic_value")
    report = [
        figures.best(overall, "genotypes, over environments", selection.signs),
        *chosen.sections,
        *gxe_sections(tables, selection.signs),
        *trial_sections(tables),
    ]
    summary = decisions(chosen.tables, yardstick.checks, advice(overall, selection.signs)) + "\n\n"
    summary += f"{trial_summary(tables, seasons.trend, yardstick.transform)} {chosen.summary}"
    return MetResult(summary, {**tables, **chosen.tables}, report, chosen.files, objects)


def read_trial(
    phenotypes: Phenotypes,
    genotypes: GenotypeFiles,
    columns: RecordOptions,
    env: str,
    structure: GxeOptions,
    kernels: TrialKernels,
    validation: ValidationOptions,
    reading: TableOptions,
    markers: TrialMarkers,
    engine: Engine,
) -> tuple[RecordLayout, Population, KernelOptions]:
    """The records, the genotypes and the kernels to fit, as the protocol takes them."""
    steps, of_parents = structure.steps, bool(columns.parents)
    sources = (genotypes or None, kernels.kinship, kernels.pedigree, columns.parents)
    validation.require_support(is_related=any(source is not None for source in sources))
    records = read_records(phenotypes, columns.id, columns.parents, columns.trait, reading)
    records, terms = structure.kept(records, columns.trait, env), kernels.under(steps)
    layout = _with_unlinked_groups(lay_out(records, columns, env, not steps.known_errors))
    for column in filter(None, (validation.cross_type, validation.location, validation.year)):
        records.table.require(column)  # a slip here should not wait for the genotypes
    population = load_population(
        genotypes,
        records,
        markers.under(steps, of_parents),
        terms,
        engine,
        any(name in TREES for name in validation.models),
        may_be_unrelated=True,
        dominance_if_possible=kernels.dominance is None,
    )
    validation.name_departures(steps, of_parents, bool(population.dominance))
    return layout, population, terms


def _with_unlinked_groups(layout: RecordLayout) -> RecordLayout:
    """Where `blues` could not compare some groups of genotypes, the other environments can."""
    table = layout.records.table
    if not table.find(UNLINKED) or UNLINKED in layout.covariates:
        return layout
    factor = unlinked_factor(layout.envs, table.numbers(UNLINKED), layout.traits)
    if len(factor.categories) == 1:
        return layout
    log.note(f"{table.name}: in its environment, each {UNLINKED} gets a mean of its own")
    return replace(layout, covariates=layout.covariates.assign(**{UNLINKED: factor}))


@dataclass(frozen=True, eq=False)
class _Rivals:
    """The models to compare."""

    study: Study
    names: Sequence[str]
    trees: Mapping[str, TreeModel]
    env_factors: pd.DataFrame
    bandwidth: float

    @cached_property
    def _inputs(self) -> dict[Analysis, TreeInputs]:
        halves = marker_halves(self.study.population)
        return {each: TreeInputs.of(halves, each, self.env_factors) for each in self.study.analyses}

    @cached_property
    def _gaussian(self) -> Kernel:
        return Gaussian(self.study.population.additive, self.bandwidth)

    def announce(self, plan: Plan) -> None:
        """Trees are slow, so their cost is given before any fit."""
        largest = max(self.study.analyses, key=lambda analysis: len(analysis.model))
        fits = sum(1 + plan.fits(analysis.model.envs) for analysis in self.study.analyses)
        for trees in self.trees.values():
            self._inputs[largest].announce(trees, len(largest.model), fits)

    def everywhere(self, analysis: Analysis, seed: int) -> dict[str, np.ndarray]:
        """What each kind of trees predicts of every subject in every environment."""
        individual, env = np.indices(analysis.observed.shape).reshape(2, -1)
        cells = analysis.model, individual, np.r_[analysis.model.env, env], seed
        return {name: self._inputs[analysis].predict(t, *cells) for name, t in self.trees.items()}

    def held_out(
        self,
        analysis: Analysis,
        folds: CrossValidation,
        gxe: Gxe,
        engine: RemlEngine,
        seed: int,
        search: LargeEffects | None,
    ) -> dict[str, np.ndarray]:
        found = {}
        for name in self.names:
            resume = checkpoint_name(analysis, name)
            if name in self.trees:
                found[name] = folds.by_trees(self.trees[name], self._inputs[analysis], seed, resume)
            else:
                own = self._terms(name, analysis), gxe, engine, resume
                found[name] = folds.by_reml(name, *own, search if name == "gblup" else None)
        return found

    def _terms(self, name: str, analysis: Analysis) -> Sequence[Term]:
        """A rival has one kernel in place of the fitted model's, and the same other effects."""
        if name == "gblup":
            return analysis.model.terms
        kernel = self._gaussian if name == "gaussian" else self.study.population.additive
        lines = [term for term in analysis.model.terms if term.source == LINE or term.over]
        return terms_of({name: kernel}, with_interactions=True) + lines
