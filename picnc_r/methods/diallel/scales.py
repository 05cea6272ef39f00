"""Tell logarithms, raw levels and counts apart by how replicates scatter, whatever the unit.

Throughout, `values` and `logs` are samples by features, and `genotypes` codes each sample.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from picnc_r.core.errors import PicncError
from picnc_r.methods.least_squares import group_sums

LARGEST_LOG = 50
MOST_NEGATIVE = 0.1  # of raw levels, as subtracting a background leaves them
_FEATURES_SURVEYED = 1000


def surveyed(values: np.ndarray) -> np.ndarray:
    """Evenly spaced features, enough to judge the whole table by."""
    return values[:, :: -(-values.shape[1] // _FEATURES_SURVEYED)]


def genotype_means(values: np.ndarray, genotypes: np.ndarray) -> np.ndarray:
    """Genotypes by features, over the values that are not missing."""
    sums, seen = group_sums(genotypes), ~np.isnan(values)
    counts = sums @ seen
    return sums @ np.where(seen, values, 0) / np.where(counts, counts, np.nan)


def medians(values: np.ndarray) -> np.ndarray:
    """Of each row, over its values that are not missing. One sort is far quicker than nanmedian."""
    counts = (~np.isnan(values)).sum(axis=1, keepdims=True)
    middle = np.hstack([(counts - 1) // 2, counts // 2])
    return np.take_along_axis(np.sort(values), middle, axis=1).mean(axis=1)


def are_logarithms(values: np.ndarray, genotypes: np.ndarray) -> bool:
    """The scatter of raw levels grows with their mean, and that of logarithms does not."""
    totals = np.nansum(values, axis=1)
    are_shares = any(np.isclose(totals, whole, rtol=1e-3).mean() > 0.9 for whole in (1, 100))
    values = surveyed(values)
    seen = values[~np.isnan(values)]
    is_large = np.quantile(np.abs(seen), 0.75) > LARGEST_LOG
    if (seen < 0).mean() > MOST_NEGATIVE:
        return not is_large or _refuse("are too large for logarithms, and often negative")
    if is_large or are_shares or (seen % 1 > 0).sum() <= 0.1 * (seen != 0).sum():
        return False
    slope, error = _scatter_against_mean(values, genotypes)
    if slope - 2 * error > 0.25 and slope > 0.5:
        return False
    if slope + 2 * error < 0.5:
        return True
    if np.nanmax(medians(values.T)) > LARGEST_LOG:
        return False
    # Over a narrow range the logarithm is nearly a straight line, so little hangs on it.
    low, high = np.quantile(seen, [0.1, 0.9])
    return high < 4 * low or _refuse("could be logarithms or raw levels")


def _refuse(finding: str) -> bool:
    raise PicncError(
        f"The values of ``profiles`` {finding}. Give ``transform=none`` to take them as they are, "
        "log10 for raw levels, or log2-cpm for counts."
    )


def _scatter_against_mean(values: np.ndarray, genotypes: np.ndarray) -> tuple[float, float]:
    """Taylor's slope of log SD on log mean, with an error that takes each feature as a cluster."""
    means = genotype_means(values, genotypes)
    variances = genotype_means((values - means[genotypes]) ** 2, genotypes)
    usable = (group_sums(genotypes) @ (values <= 0) == 0) & (variances > 1e-12 * means**2)
    usable &= means <= np.nanquantile(means, 0.99)  # one wrong cell would set the slope
    features = np.nonzero(usable)[1]
    x, y = np.log(means[usable]), np.log(variances[usable]) / 2
    if (clusters := len(set(features))) < 3 or not np.ptp(x):
        return np.nan, np.nan
    x, y = x - x.mean(), y - y.mean()
    slope = x @ y / (x @ x)
    scores = np.bincount(features, x * (y - slope * x))
    return slope, np.sqrt(scores @ scores) / (x @ x) * clusters / (clusters - 2)


@dataclass(frozen=True, eq=False)
class Amounts:
    """How much of everything each sample has, as the typical ratio over the features."""

    of_samples: np.ndarray  # against the sample's genotype
    of_genotypes: np.ndarray  # against the lines
    differ: bool  # between genotypes, by more than between replicates
    move_together: bool  # nearly every feature lies on one side, in some genotype or in the hybrids

    @classmethod
    def of(cls, logs: np.ndarray, genotypes: np.ndarray, parents: np.ndarray) -> "Amounts":
        """`parents` has two codes a genotype: -1 in a line, or for a parent without a profile."""
        logs = surveyed(logs) if logs.shape[1] else np.zeros((len(logs), 1))
        within, is_hybrid = np.zeros(len(logs)), (parents >= 0).all(axis=1)
        # Where a value is missing, the mean holds the other samples' amounts, so iterate.
        for _ in range(4 if np.isnan(logs).any() else 2):
            means = genotype_means(logs - within[:, None], genotypes)
            within = np.nan_to_num(medians(logs - means[genotypes]))
        deviations = means - genotype_means(means, is_hybrid.astype(int))[0]
        # Against its parents' mean, a hybrid's additive features all show its amount alone.
        deviations[is_hybrid] -= deviations[parents[is_hybrid]].mean(axis=1)
        between = np.array([_typical(row) for row in deviations])
        between[is_hybrid] += between[parents[is_hybrid]].mean(axis=1)
        freedom = len(means) - 1, len(logs) - len(means)
        squares = between[genotypes].var() * len(logs), within @ within
        ratio = squares[0] * freedom[1] / max(squares[1] * freedom[0], 1e-20)
        pooled = genotype_means(deviations, is_hybrid.astype(int))[1:]
        together = _is_one_sided(deviations, 0.03) or _is_one_sided(pooled, 0.08)
        return cls(within, between, not special.fdtrc(*freedom, ratio) > 0.01, together)


def steady_shifts(logs: np.ndarray, rough: np.ndarray) -> np.ndarray:
    """Each sample's amount, as its weighted mean over the features that vary least after `rough`.

    One set of weights for all samples shrinks a feature's contrasts and its error alike, so the t
    tests stay valid. Medians would leave the genotypes' amounts an error that no test counts.
    """
    if not logs.shape[1]:
        return rough
    left = logs - rough[:, None]
    left = left - np.nanmean(left, axis=0)
    variances = np.nanmean(left**2, axis=0)
    weights = (variances + np.quantile(variances, 0.25) + 1e-12) ** -2.0
    totals = ~np.isnan(left) @ weights
    return rough + np.nan_to_num(left) @ weights / np.where(totals > 0, totals, 1)


def _is_one_sided(rows: np.ndarray, exceptions: float) -> bool:
    above, below = (rows > 1e-9).sum(axis=1), (rows < -1e-9).sum(axis=1)
    fewer, count = np.minimum(above, below), np.maximum(above + below, 1)
    allowed = np.where(count < 300, exceptions, 0.25)  # most of a transcriptome does not change
    return bool(((fewer <= allowed * count) & (special.bdtr(fewer, count, 0.5) < 5e-5)).any())


def _typical(ratios: np.ndarray) -> float:
    """The mean around the densest half. Heterosis in one direction would drag a median along."""
    ratios = np.sort(ratios[~np.isnan(ratios)])
    if not (half := len(ratios) // 2):
        return float(ratios.sum())
    start = np.argmin(ratios[half:] - ratios[:-half])
    low, high = ratios[[start, start + half]]
    reach = high - low
    return float(ratios[(ratios >= low - reach) & (ratios <= high + reach)].mean())


def count_unit(values: np.ndarray, genotypes: np.ndarray, parents: np.ndarray) -> float | None:
    """What one read amounts to if these are counts, perhaps filtered, estimated or rescaled."""
    values = surveyed(values)
    positive = values[values > 0]
    if not positive.size:
        return None
    logs = np.log(np.where(values > 0, values, np.nan))
    amounts = Amounts.of(logs, genotypes, parents)
    noise = _counting_noise(logs - amounts.of_samples[:, None], genotypes)
    for unit in (1.0, positive.min()):
        reads = positive / unit
        # Whole numbers may be rounded intensities. Counts are small somewhere, or scatter so.
        is_whole = (np.abs(reads - reads.round()) < 1e-3).mean() > 0.5
        if is_whole and (
            np.quantile(reads, 0.05) <= 10 or amounts.move_together or 0 < noise < 5 * unit
        ):
            return unit
    return noise if noise and amounts.move_together else None


def _counting_noise(logs: np.ndarray, genotypes: np.ndarray) -> float:
    """u in variance(log x) = dispersion + u / mean, which is 1 for reads; 0 if it does not show."""
    logs = logs[:, np.isnan(logs).mean(axis=0) < 0.1]
    if logs.shape[1] < 12 or len(logs) == genotypes.max() + 1:
        return 0.0
    squares = (logs - genotype_means(logs, genotypes)[genotypes]) ** 2
    variance = np.nansum(squares, axis=0) / (len(logs) - genotypes.max() - 1)
    rarity = np.nanmean(np.exp(-logs), axis=0)
    # Spearman's one-sided t test, as the beta tail that it is. scipy.stats is slow to import.
    rho = pd.DataFrame(np.c_[rarity, variance]).corr("spearman").to_numpy()[0, 1]
    shape = len(rarity) / 2 - 1
    if not special.betainc(shape, shape, (1 - rho) / 2) < 1e-3:
        return 0.0
    common, _, rare = np.array_split(np.argsort(rarity), 3)
    rise, run = (np.median(v[rare]) - np.median(v[common]) for v in (variance, rarity))
    return max(rise / run, 0.0)


def too_rare(counts: np.ndarray, genotypes: np.ndarray) -> np.ndarray:
    """Features whose log counts per million would differ between genotypes by depth alone.

    A count of zero becomes half a read over the library, which is lower the deeper the library.
    """
    from scipy import stats

    libraries = np.nansum(counts, axis=1)
    depths = np.array([np.median(libraries[genotypes == g]) for g in range(genotypes.max() + 1)])
    shares = np.nansum(counts, axis=0) / libraries.sum()
    shallow = np.flatnonzero(shares * depths.min() < 3)
    extremes = np.array([depths.min(), depths.max()])[:, None]
    expected = shares[shallow] * extremes
    # From 20 reads up, half a read makes the expected log equal to the log of the expectation.
    reads = np.arange(60)
    chances = stats.poisson.pmf(reads, np.minimum(expected, 20)[:, :, None])
    logs = chances @ np.log(reads + 0.5)
    scatter = np.sqrt((chances @ np.log(reads + 0.5) ** 2 - logs**2).clip(0).mean(axis=0))
    logs += np.log(np.maximum(expected / 20, 1)) - np.log(extremes + 1)
    standard_error = scatter * np.sqrt(2 * len(depths) / len(genotypes))
    rare = np.zeros(counts.shape[1], bool)
    rare[shallow] = np.abs(logs[0] - logs[1]) > np.maximum(standard_error, 0.01)
    return rare
