"""`picnc lmm`: any mixed model, by its formula."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.core.errors import first_few
from picnc_r.core.options import Common, Source
from picnc_r.io.table import TableOptions
from picnc_r.io.table_formats import read_table
from picnc_r.methods.formula import lmm as library
from picnc_r.methods.formula.lmm import LmmFit
from picnc_r.methods.formula.specification import Parsed
from picnc_r.results import FitSummary, LmmResult
from picnc_r.runtime.command import command
from picnc_r.runtime.report import GREY, Section, panel_grid

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@command
def lmm(
    formula: Annotated[str, "such as 'yield ~ gen + rep + (1 | rep:block)'"],
    data: Annotated[Source, "table with a row for each record"],
    matrices: Annotated[Mapping[str, Source] | None, "the matrices that rel() names"] = None,
    *,
    residual: Annotated[
        str | None,
        "a factor, for a variance in each level; us(trait | unit); ar1(row):ar1(col); or known(se)",
    ] = None,
    weights: Annotated[str | None, "column that divides each record's residual variance"] = None,
    reml: Annotated[bool, "maximise the restricted likelihood, not the full one"] = True,
    means: Annotated[Sequence[str], "factors whose marginal means go in a table"] = (),
    contrasts: Annotated[Sequence[str], "factors whose means' differences go in a table"] = (),
    new: Annotated[Source | None, "table of further rows to predict"] = None,
    design: Annotated[
        Source | None, "another coding of the fixed effects, such as R's model matrix"
    ] = None,
    derivatives: Annotated[
        bool, "also write the fixed effects' covariance and its derivatives, as R needs them"
    ] = False,
    reading: TableOptions,
    common: Common,
) -> LmmResult:
    """Fit a linear mixed model by its formula, with tests, marginal means and BLUPs.

    Example: picnc_r.lmm("yield ~ gen + rep + (1 | rep:block)", "plots.csv", means="gen",
        out="fit")
    Reference: Bates and others (2015), doi:10.18637/jss.v067.i01.
    """
    coded = None if design is None else whole_table(design)
    options: dict[str, Any] = {"weights": weights, "reml": reml, "design": coded}
    table = read_data(data, formula, residual, weights, reading)
    fit = library.lmm(formula, table, matrices, residual=residual, engine=common.engine, **options)
    log.note(f"Model: {fit.formula}")
    log.detail("formula", fit.formula)
    log.detail("loadings", fit.fit.loadings)
    log.detail("components", _components(fit))
    tables = _Tables(
        models=partial(_model_table, fit),
        variances=lambda: fit.variances,
        fixed_effects=lambda: fit.fixed_effects,
        anova=fit.anova,
        random_effects=lambda: fit.random_effects,
        residuals=partial(_residual_table, fit),
    )
    asked = {"means": fit.means(means)} if means else {}
    if contrasts:
        asked["contrasts"] = fit.contrasts(contrasts)
    if new is not None:
        rows = whole_table(new, fit.specification.data.frame, reading)
        asked["predictions"] = rows.assign(predicted=fit.predict(rows))
    tables.made |= asked
    files = {"covariance.f64": partial(_write_derivatives, fit)} if derivatives else {}
    summary = f"{fit.formula}, on {fit.nobs:,} records, has the log-likelihood {fit.llf:.3f}."
    return LmmResult(FitSummary(summary), tables, files=files, fit=fit, describe=_sections)


def read_data(
    source: Source, formula: str, residual: str | None, weights: str | None, options: TableOptions
) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame) and not options.missing:
        return source
    table = read_table(source, options=options)
    parsed = Parsed(formula, residual, weights, table.columns)
    text = set(parsed.groups) - parsed.of_sides
    frame = table.frame(parsed.columns, text)
    if slopes := [name for name in frame if name in parsed.of_sides and frame[name].dtype == float]:
        log.read(table.name, "numbers", f"{first_few(slopes, 20)}; C(name) makes one a factor")
    if factors := [name for name in frame if frame[name].dtype != float]:
        log.read(table.name, "factors", first_few(factors, 20))
    return frame.set_axis(table.data_rows)


def whole_table(
    source: Source, like: pd.DataFrame | None = None, options: TableOptions | None = None
) -> pd.DataFrame:
    """A table whose columns are text where they were in the one that it is `like`."""
    if isinstance(source, pd.DataFrame):
        return source
    text = [] if like is None else list(map(str, like.select_dtypes("category")))
    return read_table(source, options=options).frame(text=text)


class _Tables(Mapping[str, pd.DataFrame]):
    """Each is made when it is first asked for."""

    def __init__(self, **makers: Callable[[], pd.DataFrame]) -> None:
        self._makers = makers
        self.made: dict[str, pd.DataFrame] = {}

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self.made:
            self.made[name] = self._makers[name]()
        return self.made[name]

    def __iter__(self) -> Iterator[str]:
        return iter({**self._makers, **self.made})

    def __len__(self) -> int:
        return len({**self._makers, **self.made})


def _components(fit: LmmFit) -> list[dict[str, Any]]:
    random = (each for each in fit.specification.components if not each.is_residual)
    return [
        {
            "name": c.name,
            "columns": c.columns,
            "factor": c.factor,
            "effects": ["Intercept"] if c.within else c.effect_names,
        }
        for c in random
    ]


def _model_table(fit: LmmFit) -> pd.DataFrame:
    method = "REML" if fit.fit.is_reml else "ML"
    row = fit.formula, method, fit.nobs, fit.n_params, fit.llf, fit.aic, fit.bic
    columns = ["formula", "method", "records", "parameters", "loglik", "aic", "bic"]
    return pd.DataFrame([row], columns=columns)


def _residual_table(fit: LmmFit) -> pd.DataFrame:
    values = {"observed": fit.fit.model.y, "fitted": fit.fittedvalues, "residual": fit.resid}
    table = pd.DataFrame({"data_row": fit.specification.data.rows + 1, **values})
    return table.reset_index(drop=True)


def _write_derivatives(fit: LmmFit, path: Path) -> None:
    np.concatenate([[fit.cov_params()], fit.cov_params_errors()]).astype("<f8").tofile(path)


def _sections(tables: Mapping[str, pd.DataFrame]) -> list[Section]:
    texts = {
        "anova": (
            "Tests of the fixed terms",
            "Type III F tests, with Satterthwaite's degrees of freedom.",
        ),
        "means": ("Marginal means", "Other factors are averaged, with 95% confidence limits."),
        "contrasts": ("Differences", "The p values allow for all the pairs, by Tukey's method."),
        "variances": (
            "Variances",
            "A row with an other effect is a covariance. Lower and upper are 95% limits.",
        ),
        "fixed_effects": ("Fixed effects", "Lower and upper are 95% confidence limits."),
    }
    shown = [name for name in texts if name in tables and len(tables[name])]
    residuals = Section(
        "Residuals",
        "Their spread should not follow the fitted values, and their quantiles should lie near "
        "the line.",
        partial(_draw_residuals, tables["residuals"]),
    )
    return [*(Section(*texts[name], table=tables[name], rows=40) for name in shown), residuals]


def _draw_residuals(table: pd.DataFrame, figure: "Figure") -> None:
    from scipy.special import ndtri

    left, right = panel_grid(figure, 2)
    residuals = table["residual"].to_numpy()
    dots: dict[str, Any] = {"s": 8, "alpha": 0.5, "rasterized": True}
    left.scatter(table["fitted"], residuals, **dots)
    left.axhline(0, color=GREY, linewidth=1)
    left.set(xlabel="Fitted", ylabel="Residual")
    right.scatter(ndtri((np.arange(len(table)) + 0.5) / len(table)), np.sort(residuals), **dots)
    right.axline((0, residuals.mean()), slope=residuals.std(), color=GREY, linewidth=1)
    right.set(xlabel="Normal quantile", ylabel="Residual")
