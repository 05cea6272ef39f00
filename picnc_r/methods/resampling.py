"""Resampling: seeded random streams, stratified folds, accuracy and its permutation p."""

import numpy as np

# --- Random streams that do not depend on the order of the work.


def generator(seed: int, *purpose: int | str) -> np.random.Generator:
    """A random stream for one purpose, the same whichever worker asks and whenever."""
    words = [int.from_bytes(str(part).encode(), "little") for part in purpose]
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=words))


# --- What the tests of a prediction share: folds, accuracy, and its permutation p.


def stratified_folds(strata: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each row's fold. Dealt like cards, stratum after stratum, so each fold gets its share.

    Several sets of strata, with the rows along the last axis, are dealt from the same shuffle.
    """
    shuffle = np.broadcast_to(rng.random(strata.shape[-1]), strata.shape)
    return np.argsort(np.lexsort((shuffle, strata))) % count


def correlation(observed: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Pearson's r along the last axis.

    It is 0 for a model that predicts one value for all, and NaN where there is nothing to predict.
    """
    x, y = (values - values.mean(axis=-1, keepdims=True) for values in (predicted, observed))
    xx, yy = (x * x).sum(axis=-1), (y * y).sum(axis=-1)
    r = (x * y).sum(axis=-1) / np.sqrt(np.where((xx > 1e-14 * yy) & (yy > 0), xx * yy, np.inf))
    return np.where((np.ptp(observed, axis=-1) > 0) & (y.shape[-1] > 2), r, np.nan)


def permutation_p(real: np.ndarray, shuffled: np.ndarray, tie: float = 1e-12) -> np.ndarray:
    """(1 + shuffles at least as good) / (1 + shuffles), with a shuffle in each row."""
    beaten = (shuffled < real - tie).sum(axis=0)
    return np.where(np.isnan(real), np.nan, (1 + len(shuffled) - beaten) / (1 + len(shuffled)))
