"""The plots that do not fit the rest of their trial."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from picnc_r.methods.mixed.design import Design
from picnc_r.methods.mixed.engines import RemlEngine
from picnc_r.methods.trials.field import Spatial, fit_field
from picnc_r.methods.trials.field_fit import FieldFit, studentised
from picnc_r.methods.trials.plots import Plots

_LIMIT, _LIMIT_P = 3.5, 0.002  # a studentised residual must pass both
_AMPLE_FREEDOM = 25  # from here on the first is the stricter
_SINGLE_PLOT_LIMIT = 5.0
_MOST_SUSPECTS = 2000
_GROSS = 0.2  # of the sum of squares


def most_slips(records: int) -> float:
    """More outliers than this belong to the trait."""
    return max(5, 0.02 * records)


def screen_by_residuals(
    plots: Plots, spatial: Spatial = "auto", engine: RemlEngine | None = None, drop: bool = False
) -> tuple[pd.DataFrame, FieldFit]:
    """Fit a trial, and find the plots that the rest of it contradicts.

    A gross outlier distorts the variances, and may hide others, so the search is then repeated on
    a fit without it.

    Args:
        plots: Their design is `relaxed()` if it must be.
        spatial: As `fit_field` takes it.
        engine: Likewise.
        drop: Whether to fit again without the outliers.

    Returns:
        `low high residual dropped` for each outlier, under the plots' index; and the fit to report.
        If that `has_long_tail`, nothing was dropped.
    """
    fit = fit_field(plots.relaxed(), spatial, engine)
    found, clean, most = [], fit, most_slips(len(fit.plots))
    while True:
        suspects, share = _contradicted_plots(clean)
        found.append(suspects)
        # The tail of a skewed trait has no end: each plot that is cut off exposes the next.
        if is_tail := sum(map(len, found)) > most or share > 1 - 1e-9:
            break
        if len(suspects) and (drop or share > _GROSS):
            clean = fit_field(
                clean.plots.without(suspects.index), spatial, engine if drop else None
            )
        if share <= _GROSS:
            break
    drop &= not is_tail
    singles = _extreme_single_plots(clean).assign(dropped=False)
    outliers = pd.concat([pd.concat(found).assign(dropped=drop), singles])
    fit = replace(fit, has_long_tail=True) if is_tail else fit
    return outliers[~outliers.index.duplicated()], clean if drop else fit


def _contradicted_plots(field: FieldFit) -> tuple[pd.DataFrame, float]:
    """The plots that their genotype's other plots contradict, and their share of the squares.

    The worst is deleted, and the rest are judged again without it, so that one bad plot does not
    condemn its neighbours. With two plots either could be wrong, and the other genotypes decide.
    """
    fit, y, freedom = field.fixed, field.plots.y.to_numpy(), field.freedom
    genotype = field.plots.genotypes[0]
    found: dict[int, tuple[float, float, float]] = {}
    if freedom < 3 or field.is_exact:
        return _listed(field, found), 0
    sizes = np.abs(np.where(np.bincount(genotype)[genotype] > 1, studentised(fit), np.nan))
    total = squares = fit.solved.sum_of_squares
    usual = min(np.nanmedian(sizes) / 0.6745, math.sqrt(squares / freedom))
    suspects = np.argsort(-sizes, kind="stable")[:_MOST_SUSPECTS]
    suspects = suspects[sizes[suspects] > 3.2 * usual * math.sqrt(freedom / (freedom + 10))]
    entries = np.zeros((len(y), 1), int), np.zeros((len(y), 1))
    entries[0][suspects, 0], entries[1][suspects] = np.arange(len(suspects)), 1
    p, py = fit.precision_of(Design(*entries, len(suspects))), fit.py[suspects]
    least, tie = 1e-4 * p.diagonal(), 1 + 1e-4 * np.nan_to_num(np.abs(field.residuals[suspects]))
    while freedom >= 3 and (is_open := p.diagonal() > least).any():
        worst = int((is_open * tie * py**2 / np.maximum(p.diagonal(), least)).argmax())
        miss, freedom = py[worst] / p[worst, worst], freedom - 1
        rest = max(squares - miss * py[worst], 1e-12 * total)
        sd = math.sqrt(rest / freedom / p[worst, worst])
        if abs(miss) <= _LIMIT * sd or abs(miss) <= (reach := _limit(freedom) * sd):
            break
        found[suspects[worst]] = y[suspects[worst]] - miss, reach, miss / sd
        py, p = py - p[worst] * miss, p - np.outer(p[worst], p[worst] / p[worst, worst])
        squares = rest
    return _listed(field, found), 1 - squares / total


def _limit(freedom: int) -> float:
    if freedom >= _AMPLE_FREEDOM:
        return _LIMIT
    from scipy.special import stdtrit

    return max(_LIMIT, float(stdtrit(freedom, 1 - _LIMIT_P / 2)))


def _extreme_single_plots(field: FieldFit) -> pd.DataFrame:
    """A genotype's only plot may be a slip or a winner, and the data cannot say which."""
    genotype, y, found = field.plots.genotypes[0], field.plots.y.to_numpy(), {}
    is_single = np.bincount(genotype)[genotype] == 1
    for plot in np.flatnonzero(is_single & (np.abs(field.residuals) > _SINGLE_PLOT_LIMIT)):
        size = field.residuals[plot]
        sd = size / field.random.py[plot]
        found[int(plot)] = y[plot] - size * sd, _SINGLE_PLOT_LIMIT * sd, size
    return _listed(field, found)


def _listed(field: FieldFit, found: dict[int, tuple[float, float, float]]) -> pd.DataFrame:
    expected, reach, residual = np.reshape(list(found.values()), (-1, 3)).T
    table = {"low": expected - reach, "high": expected + reach, "residual": residual}
    return pd.DataFrame(table, field.plots.y.index[list(found)])


def screen_by_quartiles(
    plots: Plots, spatial: Spatial = "auto", engine: RemlEngine | None = None, drop: bool = False
) -> tuple[pd.DataFrame, FieldFit]:
    """As `screen_by_residuals`, by the rule of Barreto and others (2024): an outlier lies more
    than 1.5 interquartile ranges beyond the quartiles of the raw values."""
    lower, upper = np.quantile(plots.y, [0.25, 0.75])
    low, high = lower - 1.5 * (upper - lower), upper + 1.5 * (upper - lower)
    rows = plots.y.index[~plots.y.between(low, high)]
    outliers = pd.DataFrame({"low": low, "high": high, "residual": np.nan, "dropped": drop}, rows)
    return outliers, fit_field((plots.without(rows) if drop else plots).relaxed(), spatial, engine)
