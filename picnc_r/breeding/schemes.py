"""Which records each validation scheme hides. Nothing here sees a trait's values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from picnc_r.running.seeds import generator
from picnc_r.stats.prediction import stratified_folds

# The share of a hybrid's environments that is hidden when its fold's turn comes.
HIDDEN_SHARES = {"cv1": 1.0, "cv2-50": 0.5, "cv2-25": 0.25}


@dataclass(frozen=True, eq=False)
class Turn:
    scheme: str
    repeat: int
    fold: int
    hidden: np.ndarray  # a mask of the records


def turns(
    individual: np.ndarray,
    strata: np.ndarray,
    schemes: Sequence[str],
    folds: int,
    repeats: int,
    seed: int,
) -> Iterator[Turn]:
    """`individual` and `strata` have an item for each record. Schemes share a repeat's folds."""
    _, first, hybrid = np.unique(individual, return_index=True, return_inverse=True)
    stratum = np.unique(strata[first], return_inverse=True)[1]
    for scheme in schemes:
        for repeat in range(1, repeats + 1):
            fold = stratified_folds(stratum, folds, generator(seed, "folds", repeat))[hybrid]
            chosen = _chosen(hybrid, HIDDEN_SHARES[scheme], generator(seed, scheme, repeat))
            for number in np.unique(fold[chosen]):
                yield Turn(scheme, repeat, int(number) + 1, chosen & (fold == number))


def _chosen(hybrid: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """That share of each hybrid's records, rounded at random. CV2 always leaves it one."""
    counts = np.bincount(hybrid)
    wanted = np.floor(share * counts + rng.random(len(counts)))
    wanted = counts if share == 1 else np.minimum(wanted, counts - 1)
    place = np.argsort(np.lexsort((rng.random(len(hybrid)), hybrid)))
    return place - (np.cumsum(counts) - counts)[hybrid] < wanted[hybrid]
