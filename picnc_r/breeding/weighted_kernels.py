"""G_CDS: the kernel of the markers whose weights reach a percentile."""

from collections.abc import Iterator, Sequence

import numpy as np

from picnc_r.engines.kinship.fast import add_products, symmetric
from picnc_r.io.genotypes.blocks import block_length
from picnc_r.running.tasks import slices


def prioritised(weights: np.ndarray, percentile: float) -> np.ndarray:
    """Which markers keep a weight: those at or above R's default quantile, ties included."""
    return (weights >= np.nanquantile(weights, percentile / 100)) & (weights > 0)


def scaled_dosages(dosages: np.ndarray, weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return dosages[rows] * np.sqrt(weights[rows])[:, None]


def weighted_kernels(
    dosages: np.ndarray, weights: np.ndarray, percentiles: Sequence[float]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """X W X' / sum(w) and its markers for each falling percentile, adding each marker once."""
    lower, included = np.zeros((dosages.shape[1],) * 2), np.zeros(len(weights), bool)
    for percentile in percentiles:
        chosen = prioritised(weights, percentile)
        added, included = np.flatnonzero(chosen & ~included), chosen
        for part in slices(len(added), block_length(dosages.shape[1]) // 2):
            add_products(scaled_dosages(dosages, weights, added[part]), lower)
        yield symmetric(lower) / weights[chosen].sum(), np.flatnonzero(chosen)
