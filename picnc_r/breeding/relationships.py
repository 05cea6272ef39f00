"""Kernels among the subjects, each able to reach crosses that nobody has made."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from picnc_r.engines.kinship.subjects import Subjects
from picnc_r.errors import PicncError
from picnc_r.running.tasks import slices

# For pairs of parents: their kernel against the subjects, and each with itself.
OfCrosses = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Relationship:
    matrix: np.ndarray
    of_crosses: OfCrosses  # only for subjects that have parents


def additive(
    of_genotyped: np.ndarray, subjects: Subjects, matrix: np.ndarray | None = None
) -> Relationship:
    """A hybrid's dosages are the mean of its parents', and so are its rows of such a kernel."""

    def of_crosses(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (a, b), k, rows = pairs.T, of_genotyped, subjects.dosages(of_genotyped)
        return (rows[a] + rows[b]) / 2, (k[a, a] + 2 * k[a, b] + k[b, b]) / 4

    return Relationship(subjects.expand(of_genotyped) if matrix is None else matrix, of_crosses)


def dominance_from_markers(
    matrix: np.ndarray, subjects: Subjects, dosages: np.ndarray, scale: float
) -> Relationship:
    def of_crosses(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, diagonal = np.zeros((len(pairs), len(subjects))), np.zeros(len(pairs))
        for markers in slices(len(dosages), 1024):
            p = subjects.frequencies(dosages[markers])
            tested = subjects.dominance_codes(dosages[markers], p).astype(np.float32)
            gametes = np.ascontiguousarray((dosages[markers] / 2 - p[:, None]).T, np.float32)
            for part in slices(len(pairs), 512):
                halved = gametes[pairs[part, 0]] * gametes[pairs[part, 1]]  # codes over -2
                rows[part] += halved @ tested
                diagonal[part] += np.einsum("ij,ij->i", halved, halved)
        return rows * (-2 / scale), diagonal * (4 / scale)

    return Relationship(matrix, of_crosses)


def dominance_from_kinship(k: np.ndarray, parents: np.ndarray) -> Relationship:
    """Cockerham's product of the parents' relationships, for want of their markers."""

    def of_crosses(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (a, b), (c, d) = pairs.T, parents.T
        rows = k[np.ix_(a, c)] * k[np.ix_(b, d)] + k[np.ix_(a, d)] * k[np.ix_(b, c)]
        return rows / 4, (k[a, a] * k[b, b] + k[a, b] ** 2) / 4

    return Relationship(of_crosses(parents)[0], of_crosses)


def gaussian(linear: Relationship, bandwidth: float) -> Relationship:
    """exp(-h d^2 / median d^2), where an additive kernel gives the distances between genotypes."""
    own = linear.matrix.diagonal()
    distances = (own[:, None] + own - 2 * linear.matrix).clip(0)
    typical = np.median(distances[np.triu(np.ones(distances.shape, bool), 1)])
    if typical <= 1e-10 * own.mean():
        raise PicncError(
            "Most individuals have the same genotype, so a Gaussian kernel has no scale."
        )

    def of_crosses(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, diagonal = linear.of_crosses(pairs)
        apart = (diagonal[:, None] + own - 2 * rows).clip(0)
        return np.exp(-bandwidth / typical * apart), np.ones(len(pairs))

    return Relationship(np.exp(-bandwidth / typical * distances), of_crosses)
