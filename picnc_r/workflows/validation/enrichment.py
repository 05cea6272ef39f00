"""Enrichment of terms among selected genes: Fisher's test, and the same with unequal chances.

Given how many genes were selected in all, the number within a term is the sum of its genes' draws,
conditioned on that total. With equal chances this is Fisher's hypergeometric distribution; with
each gene's own chance it is the adjusted test.
"""

from collections.abc import Mapping
from math import lgamma

import numpy as np
import pandas as pd
from numba import njit
from scipy import sparse

from picnc_r.workflows.validation.gene_evidence import GeneSets
from picnc_r.workflows.validation.selection import Selection, propensity

_LARGEST_CONVOLVED = 500  # genes; a binomial of equal mean and variance stands in for more


def enrichment(
    sets: GeneSets, adjustments: Mapping[str, np.ndarray], genes: Selection
) -> pd.DataFrame:
    """One row a term. `adjustments` gives the covariates of each adjusted test, by its name."""
    kept = sets.background & (genes.scored > 0)
    members, selected = sets.members[:, kept], genes.selected[kept] > 0
    sizes = np.diff(members.indptr)
    large = sizes >= sets.fewest
    members, table = members[large], sets.terms[large].assign(genes=sizes[large])
    table = table.assign(selected=members @ selected.astype(int), all_genes=len(selected))
    table["all_selected"] = selected.sum()
    is_testable = 0 < selected.sum() < len(selected)
    for name in ("", *adjustments):
        chance = np.full(len(selected), selected.sum() / max(len(selected), 1))
        if name and is_testable:
            chance = propensity(genes, kept, adjustments[name]).chance
        ending = f"_{name}" * bool(name)
        expected = table[f"expected{ending}"] = pd.Series(members @ chance, table.index)
        table[f"ratio{ending}"] = table["selected"] / expected
        table[f"p{ending}"] = conditional_p(members, selected, chance) if is_testable else np.nan
        table[f"fdr{ending}"] = table.groupby("aspect")[f"p{ending}"].transform(benjamini_hochberg)
    table = table.sort_values(["p_length", "p"], kind="stable")
    return pd.DataFrame(genes.label, table.index).join(table)


def benjamini_hochberg(p: pd.Series) -> pd.Series:
    falling = p.sort_values(ascending=False)
    return (falling * len(p) / np.arange(len(p), 0, -1)).cummin().clip(upper=1)[p.index]


def conditional_p(
    members: sparse.csr_array, selected: np.ndarray, chance: np.ndarray
) -> np.ndarray:
    """Two-sided as in R's fisher.test: the chance of any count no likelier than the one seen."""
    seen, starts = members @ selected.astype(np.int64), members.indptr.astype(np.int64)
    moments = chance.sum(), chance @ chance
    return _two_sided(chance[members.indices], starts, seen, len(chance), selected.sum(), moments)


@njit(cache=True, nogil=True)
def _two_sided(
    chances: np.ndarray,
    starts: np.ndarray,
    seen: np.ndarray,
    genes: int,
    total: int,
    moments: tuple[float, float],
) -> np.ndarray:
    p = np.ones(len(seen))
    for term in range(len(seen)):
        own = chances[starts[term] : starts[term + 1]]
        size, mean, square = len(own), 0.0, 0.0
        for chance in own:
            mean, square = mean + chance, square + chance * chance
        low, high = max(0, total - (genes - size)), min(size, total)
        if low == high:
            continue
        logs = np.zeros(high + 1)
        if size <= _LARGEST_CONVOLVED:
            _convolve(own, logs)
        else:
            _add_binomial(logs, low, 0, 1, mean, square, size, high)
        others = moments[0] - mean, moments[1] - square
        _add_binomial(logs, low, total, -1, others[0], others[1], genes - size, total - low)
        top, tail, whole = logs[low:].max(), 0.0, 0.0
        for count in range(low, high + 1):
            mass = np.exp(logs[count] - top)
            whole += mass
            tail += mass * (logs[count] <= logs[seen[term]] + 1e-7)
        p[term] = tail / whole
    return p


@njit(cache=True, nogil=True)
def _convolve(chances: np.ndarray, logs: np.ndarray) -> None:
    """Fill in the log chance of each number of successes."""
    logs[0] = 1.0
    for done, chance in enumerate(chances):
        for count in range(min(done + 1, len(logs) - 1), 0, -1):
            logs[count] = logs[count] * (1 - chance) + logs[count - 1] * chance
        logs[0] *= 1 - chance
    for count in range(len(logs)):
        logs[count] = np.log(max(logs[count], 5e-324))


@njit(cache=True, nogil=True)
def _add_binomial(
    logs: np.ndarray,
    low: int,
    origin: int,
    sign: int,
    mean: float,
    square: float,
    size: int,
    most: int,
) -> None:
    """Add, but for a constant, the log chance of `origin + sign * count` successes.

    The binomial has the mean and variance of `size` draws, and room for `most` successes.
    """
    mean = min(max(mean, 1e-9 * size), (1 - 1e-9) * size)
    trials = max(min(mean * mean / max(square, 1e-300), size), most, mean * (1 + 1e-9))
    odds = np.log(mean / (trials - mean))
    for count in range(low, len(logs)):
        k = origin + sign * count
        logs[count] += k * odds - lgamma(k + 1.0) - lgamma(trials - k + 1.0)
