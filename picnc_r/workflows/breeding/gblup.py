"""The `gblup` command."""

from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np
import pandas as pd

from picnc_r.core.options import Common
from picnc_r.io.table import TableOptions
from picnc_r.methods.genomic.genetic_values import GeneticValues
from picnc_r.methods.genomic.index import ranks
from picnc_r.methods.genomic.joint_model import with_other_traits
from picnc_r.methods.genomic.large_effects import LargeEffects
from picnc_r.methods.genomic.study import Analysis, Study
from picnc_r.methods.genomic.transforms import on_own_scale
from picnc_r.methods.genomic.validation import Fold, Split, accuracies, held_out
from picnc_r.methods.mixed.engines import RemlEngine, announce_reml
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.trials.variances import variance_table
from picnc_r.results import GblupResult
from picnc_r.runtime.command import command
from picnc_r.runtime.results import Result
from picnc_r.runtime.tasks import command_workers
from picnc_r.workflows.breeding import figures
from picnc_r.workflows.breeding.fitting import (
    engine_for,
    fit_study,
    reproducible_rounding,
    with_directions,
)
from picnc_r.workflows.breeding.loci import search_for, with_loci
from picnc_r.workflows.breeding.markers import MarkerOptions
from picnc_r.workflows.breeding.model_report import heritabilities, model_sections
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
from picnc_r.workflows.breeding.records import lay_out, read_records
from picnc_r.workflows.breeding.selection import Selection, SelectionOptions
from picnc_r.workflows.breeding.selection_figures import decisions
from picnc_r.workflows.breeding.study import holdouts, set_up
from picnc_r.workflows.breeding.yardstick import Yardstick, advice

_SMALLEST_FOLD = 5  # records, on average


@command
def gblup(
    phenotypes: Phenotypes,
    genotypes: GenotypeFiles = None,
    *,
    columns: RecordOptions,
    kernels: KernelOptions,
    percentile: Percentile = None,
    large_effects: WithLargeEffects = None,
    joint: Joint = False,
    fold: Annotated[str | None, "measure accuracy by leaving out each level of this column"] = None,
    selecting: SelectionOptions,
    yardstick: Yardstick,
    reading: TableOptions,
    markers: MarkerOptions,
    common: Common,
) -> GblupResult:
    """Genomic prediction: variances, heritability, and a prediction for everyone genotyped.

    Example: picnc_r.gblup("traits.tsv", "snps.vcf", trait="yield", fold="family", out="gblup")
    Reference: Ramstein and Buckler (2022), Genome Biol 23:183, doi:10.1186/s13059-022-02747-2.
    """
    records = read_records(phenotypes, columns.id, columns.parents, columns.trait, reading)
    layout, folds = lay_out(records, columns), holdouts(records.table, fold)
    layout, transforms = yardstick.applied(layout, bool(columns.se))
    engine = engine_for(layout, common.engine, 3 + folds.count, joint=joint)
    population = load_population(genotypes, records, markers, kernels, common.engine)
    yardstick.require_checks(population.ids)
    with reproducible_rounding(len(population.ids)):
        plain = set_up(layout, population, kernels, columns.pcs, percentile)
        selection = Selection(plain, with_directions(selecting, layout), columns.parents)
        search = search_for(population, large_effects, percentile)
        study, loci = with_loci(plain, search)
        fits, tables, r_objects = fit_study(study, engine, joint)
        fitted = list(zip(study.analyses, fits, strict=True))
        genetic_values = [
            GeneticValues(analysis, fit, study.components) for analysis, fit in fitted
        ]
        each_table = (rows for _, rows in figures.each_analysis(tables["heritability"]))
        tables["heritability"] = pd.concat(map(_with_interval, each_table, genetic_values))
        predictions = [
            _predictions(study, *pair, values)
            for pair, values in zip(fitted, genetic_values, strict=True)
        ]
        if fold:
            trained = with_other_traits(plain.analyses) if joint else plain.analyses
            each = zip(trained, predictions, strict=True)
            accuracy, by_fold = zip(
                *(
                    _validate(engine, search, folds.folds(a, population), a, table)
                    for a, table in each
                ),
                strict=True,
            )
            tables |= {"accuracy": study.stacked(accuracy), "folds": study.stacked(by_fold)}
        for analysis, table in zip(study.analyses, predictions, strict=True):
            table["rank"] = ranks(table["predicted"], selection.signs[analysis.labels["trait"]])
        tables["predictions"] = yardstick.compared(
            on_own_scale(study.stacked(predictions), transforms)
        )
        chosen = selection.findings(genetic_values, transforms)
    report = [*figures.fold_accuracy(tables), *model_sections(tables)]
    best = figures.best(tables["predictions"], "individuals", selection.signs)
    by_trait = advice(tables["predictions"], selection.signs)
    summary = f"{decisions(chosen.tables, yardstick.checks, by_trait)}\n\n{_summary(study, tables)}"
    found = Result(summary, tables, [best], objects=r_objects).followed_by(chosen).followed_by(loci)
    return GblupResult.of(replace(found, sections=[*found.sections, *report]))


def _with_interval(ratios: pd.DataFrame, values: GeneticValues) -> pd.DataFrame:
    """In a small trial, the likelihood itself bounds the whole genetic share, which is last."""
    if values.curve:
        ratios.loc[ratios.index[-1], ["lower", "upper"]] = values.curve.interval()
    return ratios


def _predictions(study: Study, analysis: Analysis, fit: Fit, values: GeneticValues) -> pd.DataFrame:
    predicted = analysis.fitted_values(fit)
    named = pd.DataFrame({"id": study.population.ids, "observed": analysis.observed[:, 0]})
    return named.join(values.of_subjects().assign(predicted=predicted[:, 0]))


def _validate(
    engine: RemlEngine,
    search: LargeEffects | None,
    folds: list[Fold],
    analysis: Analysis,
    predictions: pd.DataFrame,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Accuracy, and each fold's variances. Folds and held-out predictions join `predictions`."""
    splits = [fold.split for fold in folds]
    seconds = announce_reml(engine, "Folds", [split.training for split in splits])
    done = command_workers().run_tasks(
        partial(_fit_fold, engine, search),
        splits,
        f"Folds of {analysis.name}",
        engine.runs_in,
        seconds,
    )
    predicted, by_fold, are_zero = map(list, zip(*done, strict=True))
    who = analysis.model.individual[np.concatenate([split.test for split in splits])]
    levels = np.repeat([fold.level for fold in folds], list(map(len, predicted)))
    predictions["fold"] = pd.Series(levels, who)
    predictions["held_out"] = pd.Series(np.concatenate(predicted), who)
    # A fit that does not converge stops the run, so no row says otherwise.
    variances = pd.concat(
        table.assign(converged=True, fold=fold.level)
        for fold, table in zip(folds, by_fold, strict=True)
    )
    accuracy = accuracies(analysis.model.y, folds, predicted).assign(
        folds=len(folds), folds_at_boundary=sum(are_zero)
    )
    return accuracy, variances[["fold", *variances.columns[:-1]]]


def _fit_fold(
    engine: RemlEngine, search: LargeEffects | None, split: Split
) -> tuple[np.ndarray, pd.DataFrame, bool]:
    fit = search.fit(engine, split.training) if search else engine.fit(split.training)
    return held_out(fit, split), variance_table(fit), fit.is_zero(fit.model.terms)


def _summary(study: Study, tables: dict[str, pd.DataFrame]) -> str:
    records = sum(len(analysis.model) for analysis in study.analyses)
    text = (
        f"Predicted {len(study.population.ids):,} individuals from {records:,} records. "
        f"{heritabilities(tables)}"
    )
    if (accuracy := tables.get("accuracy")) is not None:
        # Pooling mixes in the folds' means, so it is only for folds too small to have their own r.
        is_ample = accuracy["n"] >= _SMALLEST_FOLD * accuracy["folds"]
        is_within = (is_ample & accuracy["r_within"].notna()).all()
        where, column = ("within folds", "r_within") if is_within else ("over all folds", "r")
        text += f" Held-out accuracy {where}: {figures.listed(accuracy, column)}."
        if empty := accuracy["folds_at_boundary"].sum():
            folds = accuracy["folds"].sum()
            text += f" In {empty} of {folds} training folds the genetic variance is zero."
    return text
