"""A few large effects beside the kinship, for prediction and for fine-mapping.

SuSiE is fitted by generalised least squares, under the covariance that the mixed model's other
terms give the records. Each effect's posterior mean is then a sum over the markers, and one more
kernel has a random slope on each sum. So the large effects reach predictions, errors, marker
effects and crosses as any kernel's do.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from picnc_r.methods.genomic.learned import Load
from picnc_r.methods.genomic.panel import Panel
from picnc_r.methods.genomic.single_effects import SingleEffects, fit_single_effects
from picnc_r.methods.genomic.study import Analysis
from picnc_r.methods.mixed.dense import submatrix
from picnc_r.methods.mixed.design import Design
from picnc_r.methods.mixed.engines import FastReml, RemlEngine
from picnc_r.methods.mixed.equations import inseparable_terms, least_squares_residuals
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.model import Model, Term

_LEAST_EVIDENCE = 2.0  # log Bayes factor
_NEGLIGIBLE = 1e-6  # probability
_MOST_ROUNDS, _SETTLED = 3, 0.1  # of the genetic variance
_EXPLAINED = 1e-6  # of the trait's variance is left
_ALL_UP_TO, _SHORTLIST, _PROBES = 4000, 1500, 24
_FEWEST_COPIES = 6  # of the rarer allele
_FARTHEST, _PULLS = 3, 6  # studentised residual, and the half steps towards it
_PURITY, _SAMPLED = 0.5, 100  # the least correlation within a credible set that makes it a locus
LOCUS_COLUMNS = ["locus", "marker", "probability", "effect", "chrom", "pos", "ref", "alt"]


class Large(Load):
    """A sum for each large effect. A slope on each marker would let REML go on to fit the noise
    that chose the unlikely ones."""

    name, is_chosen = "large", True


@dataclass(frozen=True, eq=False)
class Loci:
    """What a search found among the markers at these `rows` of the `panel`."""

    panel: Panel
    rows: np.ndarray
    effects: SingleEffects
    theta: np.ndarray  # the searched model's parameters, beside these effects

    @cached_property
    def kernel(self) -> Large | None:
        """None if there is no large effect."""
        alpha = self.effects.alpha
        sizes = np.zeros((len(self.panel.markers), len(alpha)))
        sizes[self.rows] = np.where(alpha > _NEGLIGIBLE, alpha * self.effects.means, 0).T
        return Large(self.panel, sizes).standardised() if len(alpha) else None

    def extended(self, model: Model) -> Model:
        """With the kernel's term, if there is one and the records can tell it from the others."""
        if not self.kernel:
            return model
        term = Term(Large.name, self.kernel.structure, source=Large.name)
        larger = model.with_terms([*model.terms, term])
        return model if inseparable_terms(larger) else larger

    def added_to(self, analysis: Analysis) -> Analysis:
        """The analysis that was searched, `extended`."""
        kernels = {**analysis.kernels, Large.name: self.kernel} if self.kernel else analysis.kernels
        return replace(analysis, model=self.extended(analysis.model), kernels=kernels)

    def table(self) -> pd.DataFrame:
        """The 95% credible set of each locus, indexed by the panel's rows.

        `probability` is that the marker has an effect, and `effect` is that of one copy of `alt` if
        it is the locus' cause. An effect whose markers are not all linked is no locus.
        """
        effects, parts = self.effects, list[pd.DataFrame]()
        for k in range(len(effects.evidence)):
            members = effects.credible_set(k)
            sample = self.rows[members[:: len(members) // _SAMPLED + 1]]
            linkage = np.corrcoef(self.panel.subjects.dosages(self.panel.dosages(sample)[0]))
            if np.abs(linkage).min() >= _PURITY:
                about = {
                    "probability": effects.probabilities[members],
                    "effect": effects.means[k, members] * 2 / self.panel.ploidy,
                }
                parts.append(
                    self.panel.markers.iloc[self.rows[members]].assign(
                        locus=len(parts) + 1, **about
                    )
                )
        return pd.concat(
            parts or [self.panel.markers[:0].assign(locus=0, probability=0.0, effect=0.0)]
        )[LOCUS_COLUMNS]


@dataclass(frozen=True, eq=False)
class LargeEffects:
    """The search for them.

    Args:
        panel: With its calls imputed.
        emphasis: For each marker, from `learned.emphasis`. Half of the prior is spread by its
            square, and half evenly. Without it, all is spread evenly.
        most: How many effects there may be.
    """

    panel: Panel
    emphasis: np.ndarray | None = None
    most: int = 10

    @cached_property
    def _prior(self) -> np.ndarray:
        even = np.full(len(self.panel.markers), 1 / len(self.panel.markers))
        if self.emphasis is None:
            return even
        return (even + self.emphasis**2 / np.sum(self.emphasis**2)) / 2

    @cached_property
    def _name_ranks(self) -> np.ndarray:
        """Of the subjects, so that their order in a file changes no draw."""
        ranks, parents = np.argsort(self.panel.ids.argsort()), self.panel.subjects.parents
        return ranks if parents is None else ranks[parents] @ [len(ranks), 1]

    def search(self, model: Model) -> Loci:
        """Large effects inflate the other variances, so those are estimated again without them."""
        tested, place = np.unique(model.individual, return_inverse=True)
        z, fit = Design.of_factor(place, len(tested)), FastReml().fit(model)
        rows, values = np.empty(0, int), np.zeros(len(tested))
        whole = least_squares_residuals(model, model.y[:, None]).var()
        for following in range(_MOST_ROUNDS - 1, -1, -1):
            precision = fit.precision_of(z)
            left = _without_outliers(z.transposed_times(fit.py[:, None])[:, 0], precision)
            rows = np.union1d(rows, self._promising(tested, precision, left))
            x = self._codes(rows, tested)
            images = x @ precision.astype(np.float32)
            effects = fit_single_effects(
                x @ (left + precision @ values),
                np.einsum("mi,mi->m", x, images, dtype=np.float64),
                lambda b, x=x, images=images: images @ (b.astype(np.float32) @ x),  # type: ignore[misc]
                self._prior[rows],
                self.most,
                least_evidence=_LEAST_EVIDENCE,
            )
            if not (following and len(effects.evidence)):
                break
            values, before = effects.sizes @ x, fit.theta
            rest = replace(model, y=model.y - values[place])
            if least_squares_residuals(model, rest.y[:, None]).var() < _EXPLAINED * whole:
                break  # a Mendelian trait leaves only rounding to fit
            fit = FastReml().fit(rest, start=before)
            if np.abs(fit.theta - before).sum() < _SETTLED * np.abs(before[:-1]).sum():
                break
        return Loci(self.panel, rows, effects, fit.theta)

    def _dosages(self, rows: np.ndarray, tested: np.ndarray) -> np.ndarray:
        panel = self.panel
        if panel.subjects.parents is not None:
            return panel.subjects.dosages(panel.dosages(rows)[0])[:, tested].astype(np.float32)
        calls = panel.calls.dosages(rows, tested)
        if (panel.tallies[0, rows] < len(panel.ids)).any():
            np.copyto(calls, panel.means[rows, None], where=np.isnan(calls))
        return calls

    def _codes(self, rows: np.ndarray, tested: np.ndarray) -> np.ndarray:
        dosages = self._dosages(rows, tested)
        return np.subtract(dosages, dosages.mean(axis=1, keepdims=True), out=dosages)

    def _promising(self, tested: np.ndarray, precision: np.ndarray, left: np.ndarray) -> np.ndarray:
        """The markers that may explain what is `left`. x'Px is costly, so among many markers it is
        estimated from a few draws whose covariance is P."""
        panel, size = self.panel, len(tested)
        copies = 2 * np.minimum(panel.frequencies, 1 - panel.frequencies) * len(panel.subjects)
        rows = panel.order[copies[panel.order] >= _FEWEST_COPIES - 1e-6]
        if len(rows) <= _ALL_UP_TO:
            return rows
        by_name, columns = np.argsort(self._name_ranks[tested]), np.empty((size, 1 + _PROBES))
        jitter = 1e-8 * precision.trace() * np.eye(size)
        root = np.linalg.cholesky(submatrix(precision, by_name) + jitter)
        columns[by_name, 1:] = root @ np.random.default_rng(0).normal(size=(size, _PROBES))
        columns[:, 0] = left
        columns = (columns - columns.mean(axis=0)) / np.abs(columns).mean()
        sums = np.vstack(
            [
                self._dosages(b, tested) @ columns.astype(np.float32)
                for b in panel.blocks(among=rows)
            ]
        )
        squares = np.mean(sums[:, 1:] ** 2, axis=1)
        chi2 = sums[:, 0] ** 2 / squares.clip(1e-6 * squares.mean())
        return rows[np.argsort(-chi2 / 2 - np.log(self._prior[rows]), kind="stable")[:_SHORTLIST]]

    def extended(self, model: Model) -> Model:
        """With the large effects that its own records show, as a training fold must find them."""
        return self.search(model).extended(model)

    def fit(self, engine: RemlEngine, model: Model) -> Fit:
        """Of the `extended` model, starting where the search ended."""
        loci = self.search(model)
        larger, start = loci.extended(model), loci.theta
        if larger is not model:
            size = self._codes(loci.rows, model.individual).T @ loci.effects.sizes
            start = np.insert(start, larger.spans[-2].start, size.var())
        return engine.fit(larger, start=start)


def _without_outliers(py: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Py with outlying records drawn in (Huber 1964). Among many rare alleles, a few outliers
    always share one, which would pass for a locus."""
    own = precision.diagonal().clip(1e-9 * precision.diagonal().max())
    limit = _FARTHEST * np.sqrt(own)
    for _ in range(_PULLS):
        py = py - precision @ ((py - py.clip(-limit, limit)) / own) / 2
    return py
