"""The `blues` command: analyse each trait in each environment, and tabulate."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.core.errors import first_few
from picnc_r.core.options import Common, Source
from picnc_r.io.table import TableOptions
from picnc_r.io.table_formats import read_table
from picnc_r.methods.genomic.transforms import on_own_scale
from picnc_r.methods.mixed.engines import RemlEngine, reml_engine, sparse_fits_run_in
from picnc_r.methods.trials.field import Spatial
from picnc_r.methods.trials.field_fit import FieldFit, components
from picnc_r.methods.trials.plots import Plots
from picnc_r.methods.trials.protocol import PROTOCOLS, TrialProtocol
from picnc_r.results import BluesResult
from picnc_r.runtime.command import command
from picnc_r.runtime.tasks import command_workers
from picnc_r.workflows.breeding import model_report
from picnc_r.workflows.breeding.field_book import FieldOptions, Trial, read_field_book
from picnc_r.workflows.breeding.field_report import means_sections, means_summary
from picnc_r.workflows.breeding.goals import Direction
from picnc_r.workflows.breeding.options import IdColumn, Traits
from picnc_r.workflows.breeding.yardstick import Yardstick

Protocol = Annotated[
    Literal["default", "paper"], "the best-supported analysis, or the trial paper's"
]
UNLINKED, BETTER = "unlinked_group", "better"  # columns that `met` reads
_SECONDS_A_PLOT, _SECONDS_A_FIELD = 1e-4, 0.2
_ON_OWN_SCALE = {  # values, and the errors of the first
    "blues": (("blue", "blup"), ("se", "se_relative")),
    "environments": (("mean", "min", "max"), ("sd", "sed")),
    "outliers": (("value", "low", "high"), ()),
}
_COMPONENT = ["component", "variance", "se", "at_boundary"]


@command
def blues(
    phenotypes: Annotated[Source, "table of plots"],
    *,
    trait: Traits,
    id: IdColumn = None,
    env: Annotated[
        str | None, "column of the environments (default: env); several as site:year; or none"
    ] = None,
    only: Annotated[str | None, "COLUMN=VALUE: analyse only those rows"] = None,
    drop_outliers: Annotated[
        bool | None, "leave out plots that their replicates contradict (default: as the protocol)"
    ] = None,
    keep_fillers: Annotated[
        bool, "take plots named filler, border and the like as entries"
    ] = False,
    protocol: Protocol = "default",
    field: FieldOptions,
    direction: Direction,
    yardstick: Yardstick,
    reading: TableOptions,
    common: Common,
) -> BluesResult:
    """Each genotype's adjusted mean (BLUE) and predicted value (BLUP), in each environment.

    Example: picnc_r.blues("plots.tsv", trait="yield", design="rep", blocks="rep:block",
        out="means")
    Reference: Barreto and others (2024), doi:10.1038/s41598-024-51792-3.
    """
    book = read_field_book(
        read_table(phenotypes, options=reading), trait, id, env, only, keep_fillers, field
    )
    yardstick.require_checks(book.plots["id"])
    if transforms := yardstick.transforms(book.traits):
        book = replace(book, traits={t: transforms[t].forward(y) for t, y in book.traits.items()})
    signs, trials, steps = direction.signs(book.traits), list(book.trials()), PROTOCOLS[protocol]
    if drop_outliers is not None:
        steps = replace(steps, drop_outliers=drop_outliers)
    is_plain = book.blocks.empty and book.covariates.empty and book.places.empty
    if steps.design and not (is_plain and book.design.shape[1] == len(steps.design)):
        log.note(
            f"The paper fits {' and '.join(steps.design)}, both as ``design``, and nothing else. "
            "This run fits what was named."
        )
    fields = sum(plots.places.size > 0 for *_, plots in trials) if field.spatial != "none" else 0
    seconds = sum(len(plots) for *_, plots in trials) * _SECONDS_A_PLOT + fields * _SECONDS_A_FIELD
    engine = _engine(common, trials, fields > 0)
    analyse = partial(_analysed, book.plots, field.spatial, engine, steps)
    runs_in = sparse_fits_run_in(engine)
    done = command_workers().run_tasks(analyse, trials, "Environments", runs_in, seconds)
    fits = {trial[:2]: fit for trial, (fit, _) in zip(trials, done, strict=True)}
    _announce_models(fits, bool(transforms))
    if model_report.has_few_covariances([len(part["fixed_effects"]) for _, part in done]):
        for fit, part in done:
            part["fixed_covariance"] = model_report.covariance_table(fit.covariance())
    tables = {name: _stacked([part[name] for _, part in done], list(fits)) for name in done[0][1]}
    for name, columns in _ON_OWN_SCALE.items():
        tables[name] = on_own_scale(tables[name], transforms, *columns)
    tables["blues"] = yardstick.compared(tables["blues"], "blup", "env")
    if direction.lower:
        tables["blues"][BETTER] = (
            tables["blues"]["trait"].map(signs).map({1: "higher", -1: "lower"})
        )
    tables["blues"] = book.described(tables["blues"])
    sections = means_sections(tables, signs, steps.outlier_rule)
    return BluesResult(means_summary(tables, signs), tables, sections, objects={"fits": fits})


def _engine(common: Common, trials: Sequence[Trial], is_spatial: bool) -> RemlEngine:
    largest = max((plots for *_, plots in trials), key=len)
    size = len(largest), len(largest.genotypes[1])
    reason = "lme4 takes longer to load than these fits take; ``engine=r`` uses it"
    return reml_engine(common.engine, "base" if is_spatial else "lme4", *size, reason=reason)


def _analysed(
    about: pd.DataFrame, spatial: Spatial, engine: RemlEngine, steps: TrialProtocol, trial: Trial
) -> tuple[FieldFit, dict[str, pd.DataFrame]]:
    trait, _, plots = trial
    named = replace(plots, y=plots.y.rename(trait))
    outliers, fit = steps.screen(named, spatial, engine, steps.drop_outliers)
    outliers = outliers.sort_index()
    quality = list(fit.quality(whole_errors=steps.whole_errors).items())
    environment = dict([*quality[:2], ("outliers", len(outliers)), *quality[2:]])
    fits = [("random", name, each) for name, each in fit.candidates.items() if not fit.is_flat]
    if fit.freedom and not (fit.borrows_variances or fit.is_exact):
        fits.append(("fixed", fit.spatial, fit.fixed))
    models = [
        (kind, name, name == fit.spatial, *row, each.llf, each.aic)
        for kind, name, each in fits
        for row in components(each)
    ]
    residuals = _about(about, fit.plots, fit.plots.y.index, with_places=True)
    residuals |= {
        "field_effect": fit.field_effects,
        "residual": fit.residuals,
        "fitted": fit.fitted,
    }
    means, design = fit.means(), {"spatial": fit.spatial, "adjusted": not fit.plots.fault}
    lower, upper = fit.variance_limits()
    if fit.plots.unlinked:
        means[UNLINKED] = fit.plots.unlinked_groups.astype(str)
    return fit, {
        "blues": means,
        "outliers": pd.DataFrame(_about(about, plots, outliers.index) | dict(outliers.items())),
        "environments": pd.DataFrame([{**environment, **design}]),
        "variances": pd.DataFrame(fit.variances(), columns=_COMPONENT).assign(
            lower=lower, upper=upper
        ),
        "models": pd.DataFrame(
            models, columns=["genotypes", "spatial", "chosen", *_COMPONENT, "loglik", "aic"]
        ),
        "residuals": pd.DataFrame(residuals),
        "fixed_effects": fit.coefficients(),
        "anova": fit.anova(),
    }


def _about(
    about: pd.DataFrame, plots: Plots, rows: pd.Index, with_places: bool = False
) -> dict[Any, Any]:
    at, own = about.index.get_indexer(rows), plots.y.index.get_indexer(rows)
    found = {name: about[name].array[at] for name in ("id", "data_row")}
    places = {
        name: values.to_numpy(int)[own] for name, values in plots.places.items() if with_places
    }
    return {**found, **places, "value": plots.y.to_numpy()[own]}


def _announce_models(fits: dict[tuple[str, str], FieldFit], is_transformed: bool) -> None:
    """One environment whose design cannot be fitted does not stop the others."""
    faults = [fit.plots.fault for fit in fits.values() if fit.plots.fault]
    if len(faults) == len(fits):
        raise faults[0]
    for fault in faults:
        log.warn(fault.as_relaxed)
    if skewed := [f"{trait} in {env}" for (trait, env), fit in fits.items() if fit.has_long_tail]:
        log.warn(
            f"The errors of {first_few(skewed)} are far from normal, as those of counts and scores "
            "often are, so no outlier is dropped there. Correct any slips in outliers.tsv"
            + ("." if is_transformed else ", or choose a scale with ``transform``.")
        )
    model_report.print_formulas({", ".join(key): f.fixed.model.formula for key, f in fits.items()})


def _stacked(parts: Sequence[pd.DataFrame], keys: Sequence[tuple[str, str]]) -> pd.DataFrame:
    table = pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
    labels = pd.DataFrame(keys).take(np.arange(len(keys)).repeat(list(map(len, parts))))
    table.insert(0, "env", labels[1].array)
    return table.assign(trait=labels[0].array)
