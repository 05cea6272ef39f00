"""Selected sites or genes against all: frequency, expression and polymorphism."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from picnc_r.validation.propensity import propensity
from picnc_r.validation.selection import Selection

_COLUMNS = ["n", "selected", "mean_all", "mean", "difference", "low", "high", "t", "df", "p"]


def welch(selected: np.ndarray, everything: np.ndarray) -> dict[str, float]:
    """R's `t.test(selected, everything)`, the paper's test, with its 95% interval."""
    row = dict.fromkeys(_COLUMNS, np.nan) | {"n": len(everything), "selected": len(selected)}
    if len(selected):
        row |= {"mean_all": everything.mean(), "mean": selected.mean()}
        row["difference"] = difference = row["mean"] - row["mean_all"]
    if 1 < len(selected) < len(everything) and np.ptp(everything) > 0:
        sizes = np.array([len(selected), len(everything)])
        parts = np.array([selected.var(ddof=1), everything.var(ddof=1)]) / sizes
        se, df = np.sqrt(parts.sum()), parts.sum() ** 2 / (parts**2 / (sizes - 1)).sum()
        reach, t = stdtrit(df, 0.975) * se, difference / se
        row |= {"low": difference - reach, "high": difference + reach, "t": t, "df": df}
        row["p"] = 2 * stdtr(df, -abs(t))
    return row


def frequency_drops(sites: Sequence[Selection], maf: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(
        {**each.label, "threshold": each.threshold, **welch(maf[each.selected], maf[each.scored])}
        for each in sites
    )


def property_differences(
    genes: Sequence[Selection], properties: pd.DataFrame, sizes: np.ndarray
) -> pd.DataFrame:
    rows = []
    for name, column in properties.items():
        values = column.to_numpy()
        for each in genes:
            kept = (each.scored > 0) & ~np.isnan(values)
            row = welch(values[kept & (each.selected > 0)], values[kept])
            adjusted = np.nan, np.nan
            if not np.isnan(row["p"]):
                adjusted = propensity(each, kept, sizes).difference(values[kept])
            row["difference_length"], row["p_length"] = adjusted
            rows.append({"property": name, **each.label, **row})
    return pd.DataFrame(rows)
