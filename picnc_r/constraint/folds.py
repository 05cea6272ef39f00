"""Group sequences into the folds that are left out in turn."""

from dataclasses import dataclass

import numpy as np

from picnc_r.errors import PicncError

_CHROMOSOME_SHARE = 0.01  # of the coding sites; a sequence with less is a scaffold
_FOLDS_OF_A_DRAFT = 10


@dataclass(frozen=True, eq=False)
class Folds:
    names: list[str]
    fold: np.ndarray  # by sequence; -1 if it has no training site
    stratum: np.ndarray  # by sequence: the chromosome that its sites count towards in the weights


def make_folds(
    names: list[str], sites: np.ndarray, wanted: int | None, most: int | None = None
) -> Folds:
    """`sites` counts each sequence's candidates. The largest go first, to the lightest fold."""
    by_size = np.argsort(-sites, kind="stable")[: np.count_nonzero(sites)]
    if len(by_size) < (wanted or 2):
        raise PicncError(
            f"Leaving chromosomes out needs training sites on at least {wanted or 2} sequences, "
            f"but only {len(by_size)} have genes and conservation scores. `score` without "
            "--model trains nothing, and needs none."
        )
    is_chromosome = sites >= _CHROMOSOME_SHARE * sites.sum()
    is_draft = sites[is_chromosome].sum() < sites.sum() / 2 or is_chromosome.sum() < 2
    if is_draft:
        is_chromosome[:] = False
    natural = min(_FOLDS_OF_A_DRAFT, len(by_size)) if is_draft else int(is_chromosome.sum())
    count = wanted or min(natural, most or natural)
    fold, load = np.full(len(sites), -1), np.zeros(count)
    for sequence in by_size:
        fold[sequence] = load.argmin()
        load[fold[sequence]] += sites[sequence]
    leaders = by_size[:count]
    # A scaffold with a stratum of its own would weigh as much as a chromosome.
    stratum = np.where(is_chromosome, np.arange(len(sites)), leaders[fold])
    fold = np.where(fold < 0, -1, np.argsort(np.argsort(leaders))[fold])  # in genome order
    is_named = stratum == np.arange(len(sites))
    return Folds([_label(names, fold == n, is_named) for n in range(count)], fold, stratum)


def _label(names: list[str], members: np.ndarray, is_named: np.ndarray) -> str:
    more = int((members & ~is_named).sum())
    shown = "+".join(names[sequence] for sequence in np.flatnonzero(members & is_named))
    return f"{shown}+{more} more" if more else shown
