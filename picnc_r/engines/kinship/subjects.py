"""Whom a kinship is for, and their genotype codes."""

from dataclasses import dataclass

import numba
import numpy as np


@dataclass(frozen=True, eq=False)
class Subjects:
    """Whom a matrix is for: the genotyped individuals themselves, or crosses of them."""

    genotyped: int
    parents: np.ndarray | None = None  # crosses by 2, positions among the genotyped

    def __len__(self) -> int:
        return self.genotyped if self.parents is None else len(self.parents)

    @property
    def shares(self) -> np.ndarray:
        """How much of the subjects' gene pool each genotyped individual makes up."""
        if self.parents is None:
            return np.full(self.genotyped, 1 / self.genotyped)
        return np.bincount(self.parents.ravel(), minlength=self.genotyped) / self.parents.size

    def frequencies(self, dosages: np.ndarray) -> np.ndarray:
        return weighted_means(dosages, self.shares) / 2

    def dosages(self, dosages: np.ndarray) -> np.ndarray:
        """The subjects' columns, from the genotyped individuals' columns."""
        if self.parents is None:
            return dosages
        first, second = (dosages.take(side, axis=-1) for side in self.parents.T)
        return (first + second) / 2

    def expand(self, matrix: np.ndarray) -> np.ndarray:
        """An additive matrix of the genotyped individuals, as one of the subjects."""
        return matrix if self.parents is None else self.dosages(self.dosages(matrix).T)

    def dominance_codes(
        self, dosages: np.ndarray, p: np.ndarray, unknown: np.ndarray | None = None
    ) -> np.ndarray:
        """Vitezica's -2p^2, 2pq and -2q^2, or their expectation. `unknown` calls get 0."""
        p = p[:, None]
        if self.parents is not None:
            gametes = dosages / 2 - p
            first, second = (gametes.take(side, axis=1) for side in self.parents.T)
            first *= second
            return np.multiply(first, -2, out=first)
        codes = dosages * (2 * p - 1) + (1 - 2 * p**2) - np.abs(dosages - 1)
        return codes if unknown is None else np.where(unknown, 0, codes)


@numba.njit(cache=True, nogil=True, fastmath=True)
def weighted_means(dosages: np.ndarray, shares: np.ndarray) -> np.ndarray:
    means = np.zeros(len(dosages))
    for marker in range(len(dosages)):
        total = 0.0
        for i in range(len(shares)):
            total += dosages[marker, i] * shares[i]
        means[marker] = total
    return means
