"""The `met` command, then its report."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated

import numpy as np
import pandas as pd

from picnc_r.core.errors import PicncError, first_few
from picnc_r.core.options import Common
from picnc_r.io.phenotypes import joint_labels
from picnc_r.io.table import Table, TableOptions
from picnc_r.methods.forest.ensembles import TREES, TreeModel, tree_model
from picnc_r.methods.mixed.kernels import gaussian_relationship
from picnc_r.methods.mixed.model import Fit, RemlEngine, Term
from picnc_r.methods.mixed.reml import reml_engine
from picnc_r.results import MetResult
from picnc_r.runtime.command import command
from picnc_r.runtime.report import COLOURS, Section
from picnc_r.workflows.breeding import figures
from picnc_r.workflows.breeding.cross_validation import (
    ComparedModels,
    TreeInputs,
    ValidationOptions,
    accuracy_tables,
    cross_validate,
    marker_halves,
)
from picnc_r.workflows.breeding.figures import Tables, each_analysis, panels, shown
from picnc_r.workflows.breeding.fitting import (
    fit_each_environment,
    fit_study,
    observed_correlations,
    reproducible_rounding,
)
from picnc_r.workflows.breeding.genetic_values import GeneticValues
from picnc_r.workflows.breeding.goals import Signs, ranked
from picnc_r.workflows.breeding.options import (
    GenotypeFiles,
    KernelOptions,
    MarkerOptions,
    Percentile,
    Phenotypes,
    RecordOptions,
)
from picnc_r.workflows.breeding.population import load_population
from picnc_r.workflows.breeding.prediction import fitted_values
from picnc_r.workflows.breeding.records import lay_out, read_records
from picnc_r.workflows.breeding.selection import Selection, SelectionOptions
from picnc_r.workflows.breeding.study import Analysis, Study, set_up, terms_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


# --- The `met` command.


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
    selecting: SelectionOptions,
    reading: TableOptions,
    markers: MarkerOptions,
    common: Common,
) -> MetResult:
    """Genomic prediction in multi-environment trials, from adjusted means to ranked crosses.

    Example: picnc_r.met("means/blues.tsv", "parents.vcf", trait="blue",
        parents=("line", "tester"), dominance=True, cv="cv1", out="met")
    Reference: Barreto and others (2024), doi:10.1038/s41598-024-51792-3.
    """
    names = _model_names(validation, kernels)
    records = read_records(phenotypes, columns.id, columns.parents, columns.trait, reading)
    layout, table = lay_out(records, columns, env), records.table
    strata = table.text(validation.cross_type) if validation.cross_type else np.zeros(len(table))
    env_factors = _env_factors(table, env, validation)
    obstacle = "qgg has a single residual variance" if env_residuals else None
    engine = reml_engine(common.engine, layout.largest, obstacle)
    trees = {n: tree_model(n, validation.trees, common.engine) for n in names if n in TREES}
    population = load_population(genotypes, records, markers, kernels, common.engine, bool(trees))
    with reproducible_rounding(len(population.ids)):
        study = set_up(layout, population, kernels, columns.pcs, percentile, env_residuals)
        _require_residual_records(study, env_residuals)
        models = {name: trees.get(name) or _terms(name, study, kernels) for name in names}
        compared = _compared_models(study, engine, models, env_factors, validation)
        selection = Selection(study, selecting, columns.parents, percentile)
        fits, tables, r_objects = fit_study(study, engine)
        genetic_values, parts = [], []
        for analysis, fit, candidates in zip(study.analyses, fits, compared, strict=True):
            genetic_values.append(GeneticValues(analysis, fit, study.components))
            part = {
                "predictions": _predictions(study, analysis, fit, candidates, common.tree_seed),
                "hybrids": _ranked(study, analysis, genetic_values[-1], selection.signs),
                "environments": fit_each_environment(analysis, engine),
                "env_correlations": observed_correlations(analysis),
            }
            if validation.cv:
                setting = population.ids, strata, validation, common
                part["held_out"] = cross_validate(analysis, candidates, *setting)
                part |= accuracy_tables(part["held_out"], names, common.seed)
            parts.append(part)
        tables |= {name: study.stacked(part[name] for part in parts) for name in parts[0]}
        chosen = selection.findings(genetic_values)
    best = figures.best(tables["hybrids"], "genotypes, over environments", selection.signs)
    summary = f"{trial_summary(tables)} {chosen.summary}"
    report = [best, *chosen.sections, *trial_sections(tables)]
    return MetResult(summary, {**tables, **chosen.tables}, report, chosen.files, r_objects)


def _model_names(options: ValidationOptions, kernels: KernelOptions) -> list[str]:
    if not options.cv and {"additive", "gaussian"} & set(options.models):
        raise PicncError(
            "--models compares models under --cv. Give --cv too or, to fit a Gaussian kernel "
            "alone, --kernel gaussian."
        )
    return list(
        dict.fromkeys(options.models or ["gblup", "additive"][: 1 + kernels.with_dominance])
    )


def _env_factors(table: Table, env: str, options: ValidationOptions) -> pd.DataFrame:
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
        kernels = {name: gaussian_relationship(additive, options.bandwidth)}
    return terms_of(kernels, with_interactions=True)


def _compared_models(
    study: Study,
    engine: RemlEngine,
    models: Mapping[str, Sequence[Term] | TreeModel],
    env_factors: pd.DataFrame,
    options: ValidationOptions,
) -> list[ComparedModels]:
    """The models of each analysis. Trees are slow, so their cost is given before any fit."""
    trees = [model for model in models.values() if isinstance(model, TreeModel)]
    if not trees:
        return [ComparedModels(engine, models, None)] * len(study.analyses)
    halves = marker_halves(study.population)
    inputs = [TreeInputs.of(halves, analysis, env_factors) for analysis in study.analyses]
    fits = len(inputs) * (1 + len(set(options.cv)) * options.folds * options.repeats)
    for model in trees:
        inputs[0].announce(model, max(len(analysis.model) for analysis in study.analyses), fits)
    return [ComparedModels(engine, models, each) for each in inputs]


def _predictions(
    study: Study, analysis: Analysis, fit: Fit, compared: ComparedModels, seed: int
) -> pd.DataFrame:
    """Every subject in every environment, with a further column for each tree model."""
    individual, env = np.indices(analysis.observed.shape).reshape(2, -1)
    table = pd.DataFrame({"id": study.population.ids[individual], "env": analysis.envs[env]})
    table["observed"] = analysis.observed.ravel()
    table["predicted"] = fitted_values(analysis, fit, study.components.scores).ravel()
    for name, model in compared.models.items():
        if isinstance(model, TreeModel) and compared.inputs:
            table[name] = compared.inputs.predict(model, analysis.model, individual, env, seed)
    return table


def _ranked(study: Study, analysis: Analysis, values: GeneticValues, signs: Signs) -> pd.DataFrame:
    table = pd.DataFrame({"id": study.population.ids}).join(values.of_subjects())
    table["environments"] = np.bincount(analysis.model.individual, minlength=len(table))
    return ranked(table, signs[analysis.labels["trait"]])


# --- What `met` says of a trial.


def trial_summary(tables: Tables) -> str:
    cells = tables["predictions"]
    text = (
        f"Predicted {cells['id'].nunique():,} genotypes in {cells['env'].nunique()} environments "
        f"from {cells['observed'].count():,} records. {figures.heritabilities(tables)}"
    )
    if "mean_accuracy" in tables:
        first = tables["mean_accuracy"].iloc[0]
        text += (
            f" Accuracy within environments ({first['model']}, {first['scheme']}): "
            f"{figures.listed(tables['mean_accuracy'], 'r')}."
        )
    return text


def trial_sections(tables: Tables) -> list[Section]:
    return [
        *_accuracy(tables),
        *figures.variances(tables),
        Section(
            "Each environment alone",
            "Variances, heritabilities and tests from one environment's records. Blank rows have "
            "too few.",
            table=shown(tables["environments"]).filter(regex="^(?!.*_scaled$)"),
        ),
        _pattern(tables["predictions"]),
    ]


def _accuracy(tables: Tables) -> list[Section]:
    if "accuracy" not in tables:
        return []

    def draw(figure: "Figure") -> None:
        parts = each_analysis(tables["accuracy"], "scheme")
        r, se = tables["accuracy"]["r"], tables["accuracy"]["se"]
        for axes, rows in panels(figure, parts, across=3 if len(parts[0][1]) <= 18 else 1):
            _draw_accuracy(axes, rows)
            axes.set_ylim(min((r - se).min(), 0) - 0.02, min((r + se).max(), 1) + 0.02)
        handles = figure.axes[0].get_legend_handles_labels()
        figure.legend(*handles, loc="outside lower center", ncols=6)

    found = [
        Section(
            "Accuracy by model and environment",
            "The correlation of predicted and observed values within each environment, for hidden "
            "records, with one standard error. cv1 predicts hybrids that were never tested; cv2 "
            "predicts hybrids that were tested elsewhere. The table gives means over environments.",
            draw,
            shown(tables["mean_accuracy"]),
            rows=72,
        )
    ]
    if "differences" in tables:
        means = tables["differences"].query("env == 'mean'").drop(columns="env")
        text = (
            "Each model's accuracy less its rival's, on the same hidden records. Where low to "
            "high, a 95% interval, spans zero, these data do not tell the two apart."
        )
        found.append(Section("Is one model better?", text, table=shown(means), rows=60))
    return found


def _draw_accuracy(axes: "Axes", rows: pd.DataFrame) -> None:
    envs, models = pd.Index(rows["env"].unique()), rows["model"].unique()
    for k, model in enumerate(models):
        own = rows[rows["model"] == model]
        at = envs.get_indexer(own["env"]) + (k - (len(models) - 1) / 2) * 0.6 / len(models)
        axes.errorbar(at, own["r"], own["se"], fmt="o", ms=4, lw=1, color=COLOURS[k], label=model)
    axes.set_xticks(range(len(envs)), envs, rotation=90, fontsize=8)
    axes.set(ylabel="Accuracy (r)")


def _pattern(cells: pd.DataFrame) -> Section:
    def draw(figure: "Figure") -> None:
        from matplotlib.colors import ListedColormap

        parts, colours = each_analysis(cells), ListedColormap(["#eef1f4", COLOURS[0]])
        height = 1.2 + 0.14 * min(parts[0][1]["env"].nunique(), 40)
        for axes, rows in panels(figure, parts, height, across=1):
            envs = rows["env"].unique()
            seen = rows["observed"].notna().to_numpy().reshape(-1, len(envs)).T
            order = np.lexsort((*~seen[::-1], -seen.sum(axis=0)))
            axes.imshow(
                seen[:, order], colours, vmin=0, vmax=1, aspect="auto", interpolation="nearest"
            )
            axes.set_yticks(range(len(envs)), envs, fontsize=8 if len(envs) <= 40 else 5)
            axes.set(xlabel="Genotypes, the most widely tested first")

    text = (
        f"Blue cells have a record: {cells['observed'].notna().mean():.0%} of them. The others "
        "are predicted from relatives and from other environments."
    )
    return Section("What was grown where", text, draw)
