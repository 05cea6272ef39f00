"""Which numbers of each command are compared, and how closely they must agree."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from picnc_r.engines.forest.trials import TREES
from picnc_r.io.table import Table

_RELATIVE = 1e-4  # the engines' promise: of a variance, or of the predictions' SD
_SEED_SDS = 4.0
_FOREST_ACCURACY = 0.005  # what binning may cost, beyond chance
_NAMING_NUMBERS = ("pos", "percentile")


@dataclass(frozen=True)
class Compared:
    table: str
    columns: Sequence[str] = ()  # none: every number
    each_row: bool = True  # else one line for a column
    least: float = 0.0  # a further tolerance: absolute for a row, in SDs for a whole column


_FORESTS = [
    Compared("accuracy", ["accuracy", "auc", "auc_aligned"]),
    Compared("held_out", ["picnc"], each_row=False),
    Compared("scores", ["picnc"], each_row=False),
]
_MIXED_MODELS = [
    Compared("variances", ["variance"]),
    Compared("tests", ["lrt"], least=1e-3),
    Compared("predictions", ["predicted", *TREES], each_row=False),
    # The many fits of a cross-validation stop within 0.003 standard errors of the optimum.
    Compared("accuracy", ["r"], least=5e-4),
    Compared("predictions", ["held_out"], each_row=False, least=1e-3),
]
QUANTITIES = {
    "train": _FORESTS,
    "run": _FORESTS,
    "kinship": [Compared(name, each_row=False) for name in ("additive", "dominance")],
    "gblup": _MIXED_MODELS,
    "prioritize": _MIXED_MODELS,
    "met": _MIXED_MODELS,
}


def compare(
    what: Compared, stored: Table, refit: pd.DataFrame, reseeded: Sequence[pd.DataFrame]
) -> list[dict[str, object]]:
    """Rows of the agreement table. `reseeded` are fits that differ only in their trees' seed."""
    numbers = [name for name, dtype in refit.dtypes.items() if dtype.kind == "f"]
    keys = [n for n, t in refit.dtypes.items() if t.kind in "OU" or n in _NAMING_NUMBERS]
    labels = _labels(refit, keys)
    stored_keys = {k: stored.numbers(k) if k in _NAMING_NUMBERS else stored.text(k) for k in keys}
    stored_labels = _labels(pd.DataFrame(stored_keys), keys)
    groups = [[name] for name in what.columns if name in numbers] if what.columns else [numbers]
    rows = []
    for columns in groups:

        def values(table: pd.DataFrame, columns: list[str] = columns) -> np.ndarray:
            return table[columns].set_axis(_labels(table, keys)).reindex(labels).to_numpy(float)

        theirs = pd.DataFrame(stored.matrix(columns), stored_labels).reindex(labels).to_numpy()
        ours, name = values(refit), f"{what.table}: {columns[0]}" if what.columns else what.table
        spread = np.var([values(t) for t in reseeded], axis=0, ddof=1) if reseeded else 0 * ours
        for scope, part in _scopes(refit):
            if what.each_row:
                arrays = theirs[part, 0], ours[part, 0], spread[part, 0]
                rows += _row_by_row(name, labels[part], *arrays, what.least)
            else:
                arrays = theirs[part], ours[part], spread[part]
                rows.append(_as_a_whole(name, scope, *arrays, what.least))
    return rows


def _labels(table: pd.DataFrame, keys: Sequence[str]) -> pd.Index:
    """What each row is about. A percentile names a row of accuracies, but not a variant."""
    keys = [key for key in keys if key != "percentile" or "pos" not in keys]
    texts = [
        table[key].map("{:.15g}".format).replace("nan", "NA")
        if key in _NAMING_NUMBERS
        else table[key].astype("str").fillna("NA")
        for key in keys
    ]
    joined = texts[0].str.cat(texts[1:], sep=", ") if texts[1:] else texts[0]
    repeat = joined.groupby(joined).cumcount()
    return pd.Index(joined.where(repeat == 0, joined + " #" + repeat.astype(str)))


def _scopes(table: pd.DataFrame) -> list[tuple[str, np.ndarray]]:
    """Each trait is judged on its own scale."""
    by = [name for name in ("trait", "group") if name in table]
    if not by:
        return [("all rows", np.arange(len(table)))]
    groups = table.groupby(by, sort=False, dropna=False).indices
    return [(", ".join(map(str, np.atleast_1d(key))), rows) for key, rows in groups.items()]


def _row_by_row(
    name: str,
    labels: pd.Index,
    stored: np.ndarray,
    refit: np.ndarray,
    spread: np.ndarray,
    least: float,
) -> list[dict[str, object]]:
    size = np.abs(np.nan_to_num(refit))
    tolerance = _RELATIVE * (size + 0.01 * size.max()) + least
    if (random := spread > 1e-20).any():
        # A few seeds give a poor estimate for one row, so no row gets less than the rows' mean.
        variance = np.maximum(spread, spread[random].mean())
        tolerance += random * (_SEED_SDS * np.sqrt(2 * variance) + _FOREST_ACCURACY)
    rows = zip(labels, stored, refit, _differences(stored, refit), tolerance, strict=True)
    return [_row(name, *row) for row in rows]


def _as_a_whole(
    name: str, scope: str, stored: np.ndarray, refit: np.ndarray, spread: np.ndarray, least: float
) -> dict[str, object]:
    differences, scale = _differences(stored, refit), np.nanstd(refit)
    if np.nanmax(spread) > 1e-20:
        # Twice the distance between two seeds, and a tenth of the SD for the engines' bins.
        tolerance = 2 * np.sqrt(2 * np.nanmean(spread)) + 0.1 * scale
        means, distance = (np.nanmean(stored), np.nanmean(refit)), np.sqrt(np.mean(differences**2))
        return _row(name, f"{scope}: means, and root mean square", *means, distance, tolerance)
    worst = np.unravel_index(differences.argmax(), differences.shape)
    where = f"{scope}: the worst of {differences.size:,}"
    return _row(
        name, where, stored[worst], refit[worst], differences[worst], (_RELATIVE + least) * scale
    )


def _differences(stored: np.ndarray, refit: np.ndarray) -> np.ndarray:
    """Missing on both sides is agreement; on one side, it is infinitely far."""
    one_sided = np.where(np.isnan(stored) & np.isnan(refit), 0, np.inf)
    return np.where(np.isnan(stored - refit), one_sided, np.abs(stored - refit))


def _row(*values: object) -> dict[str, object]:
    names = ("quantity", "of", "stored", "refit", "difference", "tolerance")
    return dict(zip(names, values, strict=True))
