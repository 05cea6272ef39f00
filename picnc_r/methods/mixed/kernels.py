"""Kernels: additive, dominance and Gaussian; of weighted markers; and principal components."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import eigh

from picnc_r.core.errors import PicncError
from picnc_r.core.memory import slices
from picnc_r.io.genotypes.blocks import block_length
from picnc_r.methods.mixed.kinship import Subjects, add_products, symmetric
from picnc_r.methods.mixed.structures import Kinship, Structure

# --- Kernels among the subjects, each able to reach crosses that nobody has made.

# For pairs of parents: their kernel against the subjects, and each with itself.
OfCrosses = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


# For some markers: dosages as markers by individuals, and which of them are only a mean.
Dosages = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Relationship:
    covariance: np.ndarray | Structure  # a structure is written out only if that is asked for
    of_crosses: OfCrosses
    of_genotyped: Callable[[], np.ndarray] | None = (
        None  # unless, like dominance, no parent passes it on
    )
    decay: float = 0.0  # of a Gaussian kernel with squared distance

    @cached_property
    def structure(self) -> Structure:
        return (
            self.covariance if isinstance(self.covariance, Structure) else Kinship(self.covariance)
        )

    @property
    def matrix(self) -> np.ndarray:
        return self.structure.matrix


def sparse_relationship(structure: Structure) -> Relationship:
    def of_crosses(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return linear_of_crosses(structure.matrix, structure.matrix, pairs)

    return Relationship(structure, of_crosses, lambda: structure.matrix)


def additive_relationship(
    of_genotyped: np.ndarray, subjects: Subjects, matrix: np.ndarray | None = None
) -> Relationship:
    def of_crosses(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return linear_of_crosses(subjects.dosages(of_genotyped), of_genotyped, pairs)

    matrix = subjects.expand(of_genotyped) if matrix is None else matrix
    return Relationship(matrix, of_crosses, lambda: of_genotyped)


def linear_of_crosses(
    rows: np.ndarray, among: np.ndarray, pairs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A hybrid's dosages are the mean of its parents', and so are its rows of such a kernel."""
    a, b = pairs.T
    return (rows[a] + rows[b]) / 2, (among[a, a] + 2 * among[a, b] + among[b, b]) / 4


def dominance_of_crosses(
    of_parents: Dosages,
    of_genotyped: Dosages,
    p: np.ndarray,
    subjects: Subjects,
    pairs: np.ndarray,
    precision: type = np.float64,
) -> tuple[np.ndarray, np.ndarray]:
    rows, diagonal = np.zeros((len(pairs), len(subjects))), np.zeros(len(pairs))
    for block in slices(len(p), 1024):
        markers = np.arange(block.start, block.stop)
        dosages, unknown = of_genotyped(markers)
        tested: np.ndarray = subjects.dominance_codes(dosages, p[block], unknown).astype(precision)
        gametes: np.ndarray = (of_parents(markers)[0] / 2 - p[block, None]).T.astype(precision, "C")
        for part in slices(len(pairs), 512):
            halved = gametes[pairs[part, 0]] * gametes[pairs[part, 1]]  # codes over -2
            rows[part] += halved @ tested
            diagonal[part] += np.einsum("ij,ij->i", halved, halved)
    scale = np.sum((2 * p * (1 - p)) ** 2)
    return rows * (-2 / scale), diagonal * (4 / scale)


def dominance_from_kinship(k: np.ndarray, parents: np.ndarray) -> Relationship:
    """Cockerham's product of the parents' relationships, for want of their markers."""

    def of_crosses(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (a, b), (c, d) = pairs.T, parents.T
        rows = k[np.ix_(a, c)] * k[np.ix_(b, d)] + k[np.ix_(a, d)] * k[np.ix_(b, c)]
        return rows / 4, (k[a, a] * k[b, b] + k[a, b] ** 2) / 4

    return Relationship(of_crosses(parents)[0], of_crosses)


def gaussian_relationship(linear: Relationship, bandwidth: float) -> Relationship:
    """exp(-h d^2 / median d^2), where an additive kernel gives the distances between genotypes."""
    own = linear.matrix.diagonal()
    distances = (own[:, None] + own - 2 * linear.matrix).clip(0)
    typical = np.median(distances[np.triu(np.ones(distances.shape, bool), 1)])
    if typical <= 1e-10 * own.mean():
        raise PicncError(
            "Most individuals have the same genotype, so a Gaussian kernel has no scale."
        )

    decay = float(bandwidth / typical)

    def of_crosses(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return gaussian_rows(*linear.of_crosses(pairs), own, decay)

    def of_genotyped() -> np.ndarray:
        assert linear.of_genotyped
        kinship = linear.of_genotyped()
        return gaussian_rows(kinship, kinship.diagonal(), kinship.diagonal(), decay)[0]

    return Relationship(np.exp(-decay * distances), of_crosses, of_genotyped, decay)


def gaussian_rows(
    rows: np.ndarray, diagonal: np.ndarray, own: np.ndarray, decay: float
) -> tuple[np.ndarray, np.ndarray]:
    """From additive kernels: with the subjects, each with itself, and the subjects' own."""
    return np.exp(-decay * (diagonal[:, None] + own - 2 * rows).clip(0)), np.ones(len(rows))


# --- G_CDS: the kernel of the markers whose weights reach a percentile.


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


# --- Principal components of a kinship matrix.

_LARGEST_DENSE = 500


@dataclass(frozen=True, eq=False)
class PrincipalComponents:
    scores: np.ndarray  # individuals by components: eigenvectors times the roots of their values
    shares: np.ndarray  # of the total variance
    loadings: np.ndarray
    centre: np.ndarray

    def of(self, kernel_rows: np.ndarray) -> np.ndarray:
        """The scores of further individuals, from their kinship with these."""
        return (kernel_rows - self.centre) @ self.loadings


def principal_components(kinship: Structure, count: int) -> PrincipalComponents:
    size, means = len(kinship), kinship.means
    if not count:
        return PrincipalComponents(np.empty((size, 0)), np.empty(0), np.empty((size, 0)), means)
    centred = kinship.matrix - means - means[:, None] + means.mean()
    if size <= _LARGEST_DENSE or count > size / 20:
        values, vectors = eigh(centred, subset_by_index=(max(size - count, 0), size - 1))
    else:
        from scipy.sparse.linalg import eigsh

        values, vectors = eigsh(centred, count, which="LA", v0=np.sin(np.arange(size)))
    values, vectors = values[::-1], vectors[:, ::-1]
    if (usable := int((values > 1e-10 * values[0]).sum())) < count:
        raise PicncError(f"--pcs is {count}, but the kinship has only {usable} components.")
    vectors = vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(count)])
    roots = np.sqrt(values)
    return PrincipalComponents(vectors * roots, values / centred.trace(), vectors / roots, means)
