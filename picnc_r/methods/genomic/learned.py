"""Kernels that let a fit learn how far to trust a score of the markers.

Each has a variance of its own, which REML takes to zero where the score says nothing of the trait.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from picnc_r.methods.genomic.kernel import (
    Effects,
    Kernel,
    LinearKernel,
    MarkerKernel,
    Newcomers,
    OfParents,
    Rows,
    midparents,
)
from picnc_r.methods.genomic.kernels import Additive, Dominance, Weighted
from picnc_r.methods.genomic.panel import Panel
from picnc_r.methods.genomic.population import Population
from picnc_r.methods.mixed.structures import Kinship, Structure

_INBRED = 0.05  # of the calls are heterozygous, at most


class Smooth(Weighted):
    """A weighted kernel that nobody asked for by name."""

    is_optional = True


class Load(Kernel):
    """Random slopes on one or a few sums over the markers, F = (X - 2p) A, so that K = FF'.

    Args:
        panel: With its calls imputed.
        coefficients: A, as markers by sums. For a load, each marker's harm, negative if the counted
            allele is the harmless one.
    """

    name, share, is_optional, has_interactions = "load", "h2", True, False
    coding: ClassVar[type[MarkerKernel]] = Additive

    def __init__(self, panel: Panel, coefficients: np.ndarray) -> None:
        self._panel, self._coding = panel, self.coding(panel)
        self._coefficients = coefficients.reshape(len(coefficients), -1)
        self._rows = np.flatnonzero(self._coefficients.any(axis=1))

    @cached_property
    def values(self) -> np.ndarray:
        """F: subjects by sums."""
        blocks = self._panel.blocks(among=self._rows)
        return np.sum(
            [self._coding.subject_codes(rows).T @ self._coefficients[rows] for rows in blocks],
            axis=0,
        )

    @staticmethod
    def size(structure: Structure) -> float:
        return structure.spread

    def standardised(self) -> Self | None:
        """Scaled so that its variance is one among the subjects, unless it has none."""
        spread = np.sqrt(self.values.var(axis=0).sum()) if len(self._rows) else 0
        return type(self)(self._panel, self._coefficients / spread) if spread > 1e-12 else None

    @cached_property
    def structure(self) -> Structure:
        return Kinship(self.values @ self.values.T, self.values)

    def _sums(self, source: Newcomers | Panel) -> np.ndarray:
        total, p = (
            np.zeros((len(source.ids), self.values.shape[1])),
            self._panel.frequencies[:, None],
        )
        for rows in self._panel.blocks(len(total), self._rows):
            dosages, unknown = source.dosages(rows)
            total += self._coding.codes(dosages, p[rows], unknown).T @ self._coefficients[rows]
        return total

    def _of(self, sums: np.ndarray) -> Rows:
        return Rows(sums @ self.values.T, (sums**2).sum(axis=1))

    def rows(self, new: Newcomers) -> Rows:
        return self._of(self._sums(new))

    def of_parents(self, new: Newcomers | None = None) -> OfParents:
        sums = self._sums(new or self._panel)
        return midparents(self._of(sums).against, sums @ sums.T)

    def effects(self, loads: np.ndarray) -> Effects:
        sizes = self._coefficients @ (self.values.T @ loads)
        return self._coding.effects(0 * loads)._replace(sizes=sizes)

    def saved(self) -> dict[str, np.ndarray]:
        return {"coefficients": self._coefficients}

    @classmethod
    def restored(cls, additive: LinearKernel, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(additive.panel, **arrays)


class HomozygousLoad(Load):
    """A slope on the dominance codes, each times its marker's harm. It is positive where harm is
    recessive, as in heterosis and inbreeding depression."""

    name, share, is_inherited, coding = "homozygous_load", "d2", False, Dominance

    def of_parents(self, new: Newcomers | None = None) -> OfParents:
        source, p = new or self._panel, self._panel.frequencies[:, None]
        table = np.zeros((len(source.ids),) * 2)
        for rows in self._panel.blocks(len(table), self._rows):
            centred = (source.dosages(rows)[0] - 2 * p[rows]) * (self._panel.ploidy / 2)
            table -= centred.T @ (centred * self._coefficients[rows]) / 2
        if passed_on := Dominance(self._panel).passed_on:
            own = self._sums(source)
            table += passed_on * (own + own.T)
        return OfParents(lambda pairs: self._of(table[tuple(pairs.T)][:, None]))


class FixedMarkers(Load):
    """Markers that were fitted as covariates, with their estimates as the coefficients."""

    name = "fixed_markers"


def emphasis(population: Population, score: str) -> np.ndarray:
    """The size that each marker's effect is expected to have: the square of that score as a share
    of the highest, or 0 without one. What stands for an effect's variance takes its square."""
    assert population.panel and population.scores is not None
    sizes, scores = np.zeros(len(population.panel.markers)), population.scores[score]
    sizes[scores.index] = (scores.fillna(0) / scores.max()) ** 2
    return sizes


def _hedged(weights: np.ndarray, p: np.ndarray) -> np.ndarray:
    """With half of the kernel's variance spread evenly over the markers that have a weight. A few
    hundred records may by chance favour a score of noise, which then does less harm."""
    variances = (p * (1 - p)).clip(1e-12)
    return np.sum([half / (half @ variances) for half in (weights, weights > 0)], axis=0)


def learned_kernels(population: Population, score: str) -> list[Kernel]:
    """A kernel, a load, and its homozygous part if that varies, all weighted by `emphasis`.

    Args:
        population: With markers and `scores`. Where its `annotations` do not say which allele is
            the harmful one, the rarer is taken.
        score: The column to use.
    """
    panel, sizes = population.panel, emphasis(population, score)
    assert panel
    sides = np.sign(0.5 - panel.frequencies)
    if population.annotations is not None:
        known = population.annotations["side"].dropna()
        sides[known.index] = known
    loads = {Load: sizes * sides}
    if panel.subjects.parents is not None or panel.heterozygosity > _INBRED:
        loads[HomozygousLoad] = sizes
    scaled = (kind(panel, coefficients).standardised() for kind, coefficients in loads.items())
    return [Smooth(panel, _hedged(sizes**2, panel.frequencies)), *filter(None, scaled)]
