"""Hybrids against their parents."""

import numpy as np
import pandas as pd

from picnc_r.diallel.griffing import CrossMeans, Plots


def heterosis(plots: Plots) -> pd.DataFrame:
    """Each hybrid against the mean, the higher and the lower of its parents, where both grew."""
    cells = CrossMeans(plots)
    mothers, fathers = cells.crosses
    selves = np.stack([cells.find(mothers, mothers), cells.find(fathers, fathers)])
    hybrids = np.flatnonzero((mothers != fathers) & (selves >= 0).all(axis=0))
    selves = selves[:, hybrids]
    low, high = map(cells.picker, np.take_along_axis(selves, cells.means[selves].argsort(0), 0))
    table = pd.DataFrame(
        {
            "parent1": plots.parents[mothers[hybrids]],
            "parent2": plots.parents[fathers[hybrids]],
            "mean": cells.means[hybrids],
        }
    )
    for name, base in {"mid": (low + high) / 2, "high": high, "low": low}.items():
        gain = cells.tested(cells.picker(hybrids) - base)
        level = table[f"{name}_parent"] = pd.Series(base @ cells.means)
        table[f"{name}_heterosis"] = gain["estimate"]
        table[f"{name}_percent"] = 100 * gain["estimate"] / level.where(level > 0)
        table[f"{name}_p"] = gain["p"]
    return table
