"""Logarithms, then batch, outlier and sample-amount corrections."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from picnc_r.diallel.data import Diallel
from picnc_r.diallel.options import Transform
from picnc_r.errors import PicncError
from picnc_r.running import journal
from picnc_r.stats.two_way import fit_two_way, indicators, require_separable

OUTLIER_LIMIT = 4
_LARGEST_LOG = 50
_CELLS_A_BLOCK = 500_000


@dataclass(frozen=True, eq=False)
class Normalised:
    diallel: Diallel
    outliers: pd.DataFrame
    medians: pd.DataFrame


def normalised(diallel: Diallel, batch: Sequence[str], transform: Transform) -> Normalised:
    samples = diallel.profiled
    given = diallel.profiles.loc[samples.index].to_numpy()
    transform = fitting_transform(given) if transform == "auto" else transform
    logs = _logarithms(given, transform)
    genotypes = pd.factorize(samples["genotype"])[0]
    batches = indicators(diallel.factors(batch, samples), len(samples))
    require_separable(genotypes, batches, "--batch")
    levels, studentised = _without_batches(logs, genotypes, batches)
    rows, columns = np.nonzero(np.abs(studentised) > OUTLIER_LIMIT)
    levels[rows, columns] = np.nan
    if transform != "log2-cpm":  # counts per million are already corrected for amount
        levels = _at_genotype_median(levels, genotypes)
    journal.count("outliers blanked", len(rows))
    features = diallel.profiles.columns
    outliers = {"sample": samples.index[rows], "feature": features[columns]}
    outliers |= {"value": logs[rows, columns], "studentised": studentised[rows, columns]}
    medians = samples[["genotype"]].assign(before=_medians(logs), after=_medians(levels))
    profiles = pd.DataFrame(levels, samples.index, features).loc[diallel.profiles.index]
    return Normalised(
        replace(diallel, profiles=profiles), pd.DataFrame(outliers), medians.reset_index()
    )


def fitting_transform(values: np.ndarray) -> Transform:
    """Logarithms are small or negative; raw levels are large, or are shares of a fixed total."""
    totals = np.nansum(values, axis=1)
    are_shares = np.ptp(totals) < 1e-3 * abs(totals.mean())
    are_counts = bool((values == 0).any()) and not np.nansum(values % 1)
    if np.nanmin(values) < 0:
        return "none"
    if are_counts:
        return "log2-cpm"
    return "log10" if np.nanmax(values) > _LARGEST_LOG or are_shares else "none"


def _logarithms(values: np.ndarray, transform: Transform) -> np.ndarray:
    journal.detail("transform", transform)
    if transform == "none":
        if np.nanmax(np.abs(values)) > _LARGEST_LOG:
            journal.warn("No logarithm was taken, though the levels are too large to be logs.")
        journal.note("Levels are taken as logarithms already; --transform changes that.")
        return values
    if np.nanmin(values) < 0:
        raise PicncError(
            f"--transform {transform} needs levels of zero or more, but --profiles has "
            f"{np.nanmin(values):g}. If they are logarithms already, use --transform none."
        )
    if transform == "log2-cpm":
        journal.note("Levels are taken as counts, and become log2 counts per million.")
        return np.log2((values + 0.5) / (np.nansum(values, axis=1, keepdims=True) + 1) * 1e6)
    zeros = int((values == 0).sum())
    journal.count("zeros taken as missing", zeros)
    journal.note("Levels become log10" + f"; {zeros:,} zeros count as missing" * (zeros > 0) + ".")
    return np.log10(np.where(values > 0, values, np.nan))


def _without_batches(
    logs: np.ndarray, genotypes: np.ndarray, batches: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The levels less their batch effects, and R's `rstudent` of the genotype + batch fit."""
    levels, studentised = np.empty_like(logs), np.empty_like(logs)
    step = max(1, _CELLS_A_BLOCK // (len(logs) * max(1, batches.shape[1])))
    for start in range(0, logs.shape[1], step):
        block = np.s_[:, start : start + step]
        fit = fit_two_way(logs[block], genotypes, batches)
        levels[block] = logs[block] - fit.shift.T
        free, df = np.maximum(1 - fit.leverage, 1e-12), fit.df[:, None]
        others = (fit.residuals**2).sum(axis=1, keepdims=True) - fit.residuals**2 / free
        # Where the other samples fit exactly, there is no spread to judge this one by.
        judged = (df > 1) & (free > 1e-8) & (others > 1e-12)
        spread = np.sqrt(np.where(judged, others * free / np.maximum(df - 1, 1), np.inf))
        studentised[block] = (fit.residuals / spread).T
    return levels, studentised


def _medians(levels: np.ndarray) -> np.ndarray:
    return np.array([_median(row) for row in levels])


def _median(levels: np.ndarray) -> float:
    seen = levels[~np.isnan(levels)]
    return float(np.median(seen)) if seen.size else np.nan


def _at_genotype_median(levels: np.ndarray, genotypes: np.ndarray) -> np.ndarray:
    own = _medians(levels)
    target = np.array([_median(levels[genotypes == g]) for g in range(genotypes.max() + 1)])
    if np.nanmin(own) >= 1:
        return levels / (own / target[genotypes])[:, None]
    journal.note(
        "Some samples have a median log level under 1, where a ratio of medians is unstable, so "
        "each sample is shifted to its genotype's median instead."
    )
    return levels - (own - target[genotypes])[:, None]
