"""The kernels that picnc fits. Each is made from markers, unless it is `Given`."""

from collections.abc import Mapping
from functools import cached_property
from math import comb
from typing import Self

import numpy as np

from picnc_r.core.errors import PicncError
from picnc_r.core.memory import slices
from picnc_r.core.workers import ALL_CORES, Workers
from picnc_r.io.genotypes.blocks import block_length
from picnc_r.methods.genomic.kernel import (
    Kernel,
    LinearKernel,
    MarkerKernel,
    Newcomers,
    OfParents,
    Rows,
    midparents,
)
from picnc_r.methods.genomic.packed import PackedCalls
from picnc_r.methods.genomic.panel import Panel, Subjects
from picnc_r.methods.genomic.products import (
    add_call_products,
    add_products,
    symmetric,
)
from picnc_r.methods.genomic.shared_runs import MOST_MARKERS, SharedRuns
from picnc_r.methods.mixed.structures import Identity, Kinship, Structure

_KEPT_RUNS = 8  # blocks of markers, of up to 30 MB each


class Additive(LinearKernel):
    """VanRaden's (2008) G: the codes are x - 2p, and each weighs 1 / sum of 2pq. At ploidy k it
    is that of the copies less kp, over the sum of kpq (Endelman and others 2018).

    Args:
        panel, matrix: As for `MarkerKernel`.
        workers: Who counts the products.
    """

    name = "additive"
    remedy = (
        "Like an identity matrix, it relates nobody beyond the fixed effects, so it could only "
        "predict their mean: a baseline whose accuracy is 0. Give ``genotypes``, or a ``kinship`` "
        "made from markers or a pedigree."
    )

    def __init__(
        self, panel: Panel, matrix: np.ndarray | None = None, workers: Workers = ALL_CORES
    ) -> None:
        super().__init__(panel, matrix)
        self._workers, self._runs = workers, dict[int, SharedRuns]()

    def codes(self, dosages: np.ndarray, p: np.ndarray, unknown: np.ndarray) -> np.ndarray:
        return dosages - 2 * p

    @cached_property
    def weights(self) -> np.ndarray:
        p = self.panel.frequencies
        return np.full(len(p), self.panel.ploidy / 2 / max(np.sum(2 * p * (1 - p)), 1e-12))

    def _products(self) -> np.ndarray:
        panel, shares = self.panel, self.panel.subjects.shares
        lower, everything = np.zeros((len(shares), len(shares))), np.arange(len(panel.markers))
        with self._workers.progress("Markers", len(everything)) as advance:
            for part in slices(len(everything), block_length(len(shares))):
                rows = everything[part]
                if not add_call_products(panel.calls.dosages(rows), lower, self._workers):
                    add_products(panel.dosages(rows)[0] - 1, lower)
                advance(len(rows))
        # Centring each marker on a weighted mean is the same as centring the matrix twice.
        products = symmetric(lower)
        means = np.einsum("ij,j->i", products, shares)
        products -= means[:, None] + means - means @ shares
        return np.multiply(products, self.weights[0], out=products)

    def rows(self, new: Newcomers) -> Rows:
        panel, count = self.panel, len(new.twins)
        if not panel.calls.is_packed or (panel.tallies[0] < len(panel.ids)).any():
            return super().rows(new)
        products, own, gaps = np.zeros((count, len(panel.ids))), np.zeros(count), np.zeros(count)
        for part in slices(len(panel.markers), min(block_length(len(panel.ids)), MOST_MARKERS)):
            if (calls := new.packed(np.arange(part.start, part.stop))) is None:
                return super().rows(new)
            self._runs_of(part).add_products(calls, products, own)
            gaps += calls.missing(np.arange(len(calls)))
        # As in `_products`, the markers' means are taken out afterwards.
        shares, of_mean = panel.subjects.shares, self._mean_products
        means = products @ shares
        own = (own - 2 * means + of_mean @ shares) * self.weights[0]
        products -= means[:, None]
        products -= of_mean - of_mean @ shares
        against = panel.subjects.dosages(np.multiply(products, self.weights[0], out=products))
        if len(gapped := np.flatnonzero(gaps)):
            against[gapped], own[gapped] = super().rows(new.take(gapped))
        return Rows(against, own)

    def _runs_of(self, part: slice) -> SharedRuns:
        """Candidates come a few thousand at a time, so the first blocks' runs are kept."""
        fitted = PackedCalls(self.panel.calls.data[part], len(self.panel.ids))
        runs = self._runs.get(part.start) or SharedRuns(fitted)
        if len(self._runs) < _KEPT_RUNS:
            self._runs[part.start] = runs
        return runs

    @cached_property
    def _mean_products(self) -> np.ndarray:
        """(2p - 1)'(X - 1), for each of the genotyped."""
        panel = self.panel
        scores = np.outer(2 * panel.frequencies - 1, [-1.0, 0, 1, 0])[:, None]
        return panel.calls.sums(np.arange(len(scores)), scores, slice(0, len(panel.ids)))[0]


class Dominance(MarkerKernel):
    """Vitezica's (2013) D: the codes are -2p^2, 2pq and -2q^2, and weigh 1 / sum of (2pq)^2.

    At any ploidy that is -2 (a - p)(b - p), summed over each pair of an individual's alleles a and
    b: the digenic dominance of Endelman and others (2018).
    """

    name, share = "dominance", "d2"
    remedy = "Drop ``dominance`` and ``dominance_kinship``."

    def codes(self, dosages: np.ndarray, p: np.ndarray, unknown: np.ndarray) -> np.ndarray:
        if (k := self.panel.ploidy) == 2:
            codes = dosages * (2 * p - 1) + (1 - 2 * p**2) - np.abs(dosages - 1)
        else:  # a fraction lies between its neighbours
            copies = dosages * (k / 2)
            whole = np.floor(copies)
            codes = (k - 1) * p * (2 * copies - k * p) - whole * (2 * copies - whole - 1)
        return np.where(unknown, 0, codes) if unknown.any() else codes

    def cross_codes(self, first: np.ndarray, second: np.ndarray, p: np.ndarray) -> np.ndarray:
        codes = first - 2 * p
        codes *= second - 2 * p
        codes *= -(self.panel.ploidy**2) / 8
        if self.passed_on:
            known = np.zeros((), bool)
            codes += self.passed_on * (self.codes(first, p, known) + self.codes(second, p, known))
        return codes

    @property
    def passed_on(self) -> float:
        """The share of an individual's pairs of alleles that a gamete keeps together."""
        return comb(self.panel.ploidy // 2, 2) / comb(self.panel.ploidy, 2)

    @cached_property
    def weights(self) -> np.ndarray:
        p = self.panel.frequencies
        return np.full(len(p), 1 / comb(self.panel.ploidy, 2) / np.sum((2 * p * (1 - p)) ** 2))


class Weighted(LinearKernel):
    """G_CDS of Ramstein and Buckler (2022): X W X' / sum(w), of the uncentred dosages.

    Args:
        panel: With its calls imputed.
        weights: Of each marker, from 0 up.
    """

    name = "weighted"
    remedy = "Raise ``percentile``, or drop ``marker_weights``."

    def __init__(self, panel: Panel, weights: np.ndarray) -> None:
        super().__init__(panel)
        self.weights = weights / weights.sum()

    def codes(self, dosages: np.ndarray, p: np.ndarray, unknown: np.ndarray) -> np.ndarray:
        return dosages

    @staticmethod
    def size(structure: Structure) -> float:
        return structure.spread

    def saved(self) -> dict[str, np.ndarray]:
        return {"weights": self.weights}


class Gaussian(Kernel):
    """exp(-h d^2 / median d^2), where d is the distance between two genotypes (Crossa and others
    2010).

    Args:
        linear: The additive kernel that gives the distances.
        bandwidth: h.
    """

    name, has_effects, remedy = "gaussian", False, Additive.remedy

    def __init__(self, linear: Kernel, bandwidth: float = 1.0) -> None:
        self._linear, self._own = linear, linear.matrix.diagonal()
        distances = self._own[:, None] + self._own - 2 * linear.matrix
        typical = np.median(distances[np.triu(np.ones(distances.shape, bool), 1)])
        if typical <= 1e-10 * self._own.mean():
            raise PicncError(
                "Most individuals have the same genotype, so a Gaussian kernel has no scale."
            )
        self._decay = float(bandwidth / typical)

    def _of(self, linear: Rows, theirs: np.ndarray | None = None) -> Rows:
        own = self._own if theirs is None else theirs
        distances = (linear.own[:, None] + own - 2 * linear.against).clip(0)
        return Rows(np.exp(-self._decay * distances), np.ones(len(distances)))

    @cached_property
    def structure(self) -> Structure:
        return Kinship(self._of(Rows(self._linear.matrix, self._own)).against)

    def rows(self, new: Newcomers) -> Rows:
        return self._of(new.rows_of(self._linear))

    def of_parents(self, new: Newcomers | None = None) -> OfParents:
        of_crosses, among = self._linear.of_parents(new)
        assert among is not None
        among = self._of(Rows(among, among.diagonal()), among.diagonal()).against
        return OfParents(lambda pairs: self._of(of_crosses(pairs)), among)

    def saved(self) -> dict[str, np.ndarray]:
        return {"own": self._own, "decay": np.array(self._decay)}

    @classmethod
    def restored(cls, additive: LinearKernel, arrays: Mapping[str, np.ndarray]) -> Self:
        kernel = cls.__new__(cls)
        kernel._linear, kernel._own, kernel._decay = additive, arrays["own"], float(arrays["decay"])
        return kernel


class Line(Kernel):
    """A genotype's own effect, which its markers and pedigree do not explain.

    Args:
        subjects: Who has one each.
    """

    name, is_inherited, is_optional = "line", False, True

    def __init__(self, subjects: Subjects) -> None:
        self._subjects = subjects

    @cached_property
    def structure(self) -> Structure:
        return Identity(len(self._subjects))

    def rows(self, new: Newcomers) -> Rows:
        is_subject = new.twins[:, None] == np.arange(len(self._subjects))
        return Rows(is_subject * float(self._subjects.parents is None), np.ones(len(new.twins)))

    def of_parents(self, new: Newcomers | None = None) -> OfParents:
        """A cross has the effect of its hybrid, or the mean of its reciprocal hybrids'."""
        subjects = self._subjects
        twins, key = new.twins if new else np.arange(subjects.genotyped), [subjects.genotyped, 1]

        def of_crosses(pairs: np.ndarray) -> Rows:
            if subjects.parents is None:
                return Rows(np.zeros((len(pairs), len(subjects))), np.ones(len(pairs)))
            same = (np.sort(twins[pairs]) @ key)[:, None] == np.sort(subjects.parents) @ key
            share = 1 / same.sum(axis=1).clip(1)
            return Rows(same * share[:, None], share)

        return OfParents(of_crosses)

    def effects(self, loads: np.ndarray) -> None:
        return None

    @classmethod
    def restored(cls, additive: LinearKernel, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(additive.subjects)


class Given(Kernel):
    """An additive matrix that was made elsewhere, or a pedigree's.

    Args:
        of_genotyped: Among the individuals that it names. It is written out only if need be.
        subjects: Those individuals, or hybrids of them.
    """

    share, remedy = Additive.share, Additive.remedy

    def __init__(self, of_genotyped: Structure, subjects: Subjects) -> None:
        self.name, self._given, self._subjects = Additive.name, of_genotyped, subjects

    @cached_property
    def structure(self) -> Structure:
        if self._subjects.parents is None:
            return self._given
        return Kinship(self._subjects.expand(self._given.matrix))

    def of_parents(self, new: Newcomers | None = None) -> OfParents:
        return midparents(self._subjects.dosages(self._given.matrix), self._given.matrix)


class GivenDominance(Kernel):
    """Dominance without markers.

    Args:
        matrix: The dominance matrix of the subjects or, if they are hybrids, the additive one of
            their parents, whose relationships are then multiplied (Cockerham 1954).
        subjects: Whom it is for.
    """

    share, is_inherited, remedy = Dominance.share, False, Dominance.remedy

    def __init__(self, matrix: np.ndarray, subjects: Subjects) -> None:
        self.name, self._given, self._hybrids = Dominance.name, matrix, subjects.parents

    @cached_property
    def structure(self) -> Structure:
        hybrids = self._hybrids
        return Kinship(self._given if hybrids is None else self._of_crosses(hybrids).against)

    def _of_crosses(self, pairs: np.ndarray) -> Rows:
        k, (a, b) = self._given, pairs.T
        if self._hybrids is None:  # nothing is known of a new cross, so it counts as average
            means = self.structure.means
            return Rows(np.tile(means, (len(pairs), 1)), np.full(len(pairs), means.mean()))
        c, d = self._hybrids.T
        rows = k[np.ix_(a, c)] * k[np.ix_(b, d)] + k[np.ix_(a, d)] * k[np.ix_(b, c)]
        return Rows(rows / 4, (k[a, a] * k[b, b] + k[a, b] ** 2) / 4)

    def of_parents(self, new: Newcomers | None = None) -> OfParents:
        return OfParents(self._of_crosses)
