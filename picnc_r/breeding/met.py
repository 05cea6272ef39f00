"""The `met` command."""

from collections.abc import Mapping, Sequence
from typing import Annotated

import numpy as np
import pandas as pd

from picnc_r.breeding import relationships
from picnc_r.breeding.analyses import Analysis
from picnc_r.breeding.cross_validation import Contenders, ValidationOptions, cross_validate
from picnc_r.breeding.crosses import cross_tables, ranked, require_room_for_crosses
from picnc_r.breeding.environments import each_alone, observed_correlations
from picnc_r.breeding.estimates import estimate
from picnc_r.breeding.fitting import steady_rounding
from picnc_r.breeding.layout import lay_out
from picnc_r.breeding.merit import Merit
from picnc_r.breeding.options import (
    Crosses,
    GenotypeFiles,
    KernelOptions,
    MarkerOptions,
    Percentile,
    Phenotypes,
    RecordOptions,
)
from picnc_r.breeding.population import load_population
from picnc_r.breeding.prediction import fitted_values
from picnc_r.breeding.records import read_records
from picnc_r.breeding.reports.trial import trial_sections, trial_summary
from picnc_r.breeding.study import Study, set_up, terms_of
from picnc_r.breeding.tree_models import TreeInputs, marker_halves
from picnc_r.breeding.trial_accuracy import accuracy_tables
from picnc_r.engines.forest.trials import TREES, TreeModel
from picnc_r.engines.reml.choice import reml_engine
from picnc_r.engines.reml.model import Fit, RemlEngine, Term
from picnc_r.errors import PicncError, first_few
from picnc_r.io.phenotypes import joint_labels
from picnc_r.io.table import Table, TableOptions
from picnc_r.running.command import command
from picnc_r.running.options import Common
from picnc_r.running.result import Result


@command
def met(
    phenotypes: Phenotypes,
    genotypes: GenotypeFiles = None,
    *,
    columns: RecordOptions,
    env: Annotated[str, "column of the environments; join several as site:year"] = "env",
    env_residuals: Annotated[bool, "a residual variance for each environment"] = False,
    kernels: KernelOptions,
    percentile: Percentile = 0.0,
    validation: ValidationOptions,
    crosses: Crosses = "all",
    reading: TableOptions,
    markers: MarkerOptions,
    common: Common,
) -> Result:
    """Genomic prediction in multi-environment trials, from adjusted means to ranked crosses."""
    names = _model_names(validation, kernels)
    records = read_records(phenotypes, columns.id, columns.parents, columns.trait, reading)
    layout, table = lay_out(records, columns, env), records.table
    strata = table.text(validation.cross_type) if validation.cross_type else np.zeros(len(table))
    places = _places(table, env, validation)
    obstacle = "qgg has a single residual variance" if env_residuals else None
    engine = reml_engine(common.engine, layout.largest, obstacle)
    trees = {n: TreeModel.choose(n, validation.trees, common.engine) for n in names if n in TREES}
    population = load_population(genotypes, records, markers, kernels, common.engine, bool(trees))
    with steady_rounding(len(population.ids)):
        study = set_up(layout, population, kernels, columns.pcs, percentile, env_residuals)
        _require_residual_records(study, env_residuals)
        models = {name: trees.get(name) or _terms(name, study, kernels) for name in names}
        contenders = _contenders(study, engine, models, places, validation)
        require_room_for_crosses(study, crosses)
        fits, tables, r_objects = estimate(study, engine)
        merits, parts = [], []
        for analysis, fit, rivals in zip(study.analyses, fits, contenders, strict=True):
            merits.append(Merit(analysis, fit, study.components))
            part = {
                "predictions": _predictions(study, analysis, fit, rivals, common.tree_seed),
                "hybrids": _ranked(study, analysis, merits[-1]),
                "environments": each_alone(analysis, engine),
                "env_correlations": observed_correlations(analysis),
            }
            if validation.cv:
                setting = population.ids, strata, validation, common
                part["held_out"] = cross_validate(analysis, rivals, *setting)
                part |= accuracy_tables(part["held_out"], names, common.seed)
            parts.append(part)
        tables |= {name: study.stacked(part[name] for part in parts) for name in parts[0]}
        tables |= cross_tables(study, merits, crosses)
    summary, report = trial_summary(tables), trial_sections(tables)
    return Result(summary, tables, report, objects=r_objects)


def _model_names(options: ValidationOptions, kernels: KernelOptions) -> list[str]:
    if not options.cv and {"additive", "gaussian"} & set(options.models):
        raise PicncError(
            "--models compares models under --cv. Give --cv too or, to fit a Gaussian kernel "
            "alone, --kernel gaussian."
        )
    return list(
        dict.fromkeys(options.models or ["gblup", "additive"][: 1 + kernels.with_dominance])
    )


def _places(table: Table, env: str, options: ValidationOptions) -> pd.DataFrame:
    """What the trees know of each row's environment."""
    named = {"location": options.location, "year": options.year}
    columns = {role: column for role, column in named.items() if column} or {"env": env}
    return pd.DataFrame({role: joint_labels(table, [column]) for role, column in columns.items()})


def _require_residual_records(study: Study, env_residuals: bool) -> None:
    for analysis in study.analyses:
        if env_residuals and len(small := analysis.envs[np.bincount(analysis.model.env) < 5]):
            raise PicncError(
                f"{analysis.name}: {first_few(small)} have under 5 records, too few for a residual "
                "variance of their own. Remove them, or drop --env-residuals."
            )


def _terms(name: str, study: Study, options: KernelOptions) -> list[Term]:
    kernels, additive = study.kernels, study.population.additive
    if name == "additive":
        kernels = {name: additive}
    elif name == "gaussian":
        kernels = {name: relationships.gaussian(additive, options.bandwidth)}
    return terms_of(kernels, with_interactions=True)


def _contenders(
    study: Study,
    engine: RemlEngine,
    models: Mapping[str, Sequence[Term] | TreeModel],
    places: pd.DataFrame,
    options: ValidationOptions,
) -> list[Contenders]:
    """The models of each analysis. Trees are slow, so their cost is given before any fit."""
    trees = [model for model in models.values() if isinstance(model, TreeModel)]
    if not trees:
        return [Contenders(engine, models, None)] * len(study.analyses)
    halves = marker_halves(study.population)
    inputs = [TreeInputs.of(halves, analysis, places) for analysis in study.analyses]
    fits = len(inputs) * (1 + len(set(options.cv)) * options.folds * options.repeats)
    for model in trees:
        inputs[0].announce(model, max(len(analysis.model) for analysis in study.analyses), fits)
    return [Contenders(engine, models, each) for each in inputs]


def _predictions(
    study: Study, analysis: Analysis, fit: Fit, contenders: Contenders, seed: int
) -> pd.DataFrame:
    """Every subject in every environment, with a further column for each tree model."""
    individual, env = np.indices(analysis.observed.shape).reshape(2, -1)
    table = pd.DataFrame({"id": study.population.ids[individual], "env": analysis.envs[env]})
    table["observed"] = analysis.observed.ravel()
    table["predicted"] = fitted_values(analysis, fit, study.components.scores).ravel()
    for name, model in contenders.models.items():
        if isinstance(model, TreeModel) and contenders.inputs:
            table[name] = contenders.inputs.predict(model, analysis.model, individual, env, seed)
    return table


def _ranked(study: Study, analysis: Analysis, merit: Merit) -> pd.DataFrame:
    table = pd.DataFrame({"id": study.population.ids}).join(merit.of_subjects())
    table["environments"] = np.bincount(analysis.model.individual, minlength=len(table))
    return ranked(table)
