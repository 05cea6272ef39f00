"""Genetic values (BLUPs) with their standard errors, for subjects, crosses and new candidates."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from picnc_r.methods.mixed.covariances import Blocks
from picnc_r.methods.mixed.kernels import PrincipalComponents
from picnc_r.methods.mixed.model import Fit
from picnc_r.methods.mixed.reml import Projection
from picnc_r.workflows.breeding.study import Analysis

KernelRows = Mapping[str, tuple[np.ndarray, np.ndarray]]  # by term: against the subjects, and own
LINE = "line"  # the term whose kernel is the identity


@dataclass(frozen=True, eq=False)
class Solution:
    """All that prediction needs of a fit, as plain arrays.

    A candidate's covariance with the data is the sum, over the main genetic terms, of its kernel
    with the support times the term's multiplier. Its value is that times `py`.
    """

    support: np.ndarray  # positions among the subjects; one may repeat
    multipliers: Mapping[str, np.ndarray]  # by term, over the support
    variances: Mapping[str, float]  # by term
    py: np.ndarray  # over the support
    precision: np.ndarray  # support by support
    intercept: float  # the fixed part of an average environment, without principal components
    pc_effects: np.ndarray


def solution_of(analysis: Analysis, fit: Fit, pcs: int) -> tuple[Solution, dict[str, np.ndarray]]:
    """The solution, and the kernel of each of its terms among the subjects."""
    model, blocks = analysis.model, Blocks(analysis.model)
    support = np.unique(model.individual)
    main = [(t, v) for t, v in zip(model.terms, fit.variances, strict=False) if not t.within_env]
    projection = Projection(blocks, fit.variances)
    solution = Solution(
        support,
        multipliers={term.name: np.full(len(support), variance) for term, variance in main},
        variances={term.name: float(variance) for term, variance in main},
        py=blocks.sums(fit.py[:, None])[:, 0],
        precision=blocks.sums(projection.times(np.eye(len(support))[blocks.individual])),
        intercept=float(analysis.env_means(fit.effects).mean()),
        pc_effects=fit.effects[len(fit.effects) - pcs :],
    )
    return solution, {term.name: term.kernel for term, _ in main}


class Predictor:
    """Predicts the main genetic effects, as differences from the subjects' mean."""

    def __init__(self, solution: Solution, kernel_means: Mapping[str, np.ndarray]) -> None:
        """`kernel_means` has, for each term, every subject's mean kernel with all subjects."""
        self.solution, self.kernel_means = solution, kernel_means
        self.mean = solution.intercept + sum(
            (kernel_means[name][solution.support] * multiplier) @ solution.py
            for name, multiplier in solution.multipliers.items()
        )

    def of(self, kernels: KernelRows, components: np.ndarray) -> pd.DataFrame:
        """Reliability is the squared correlation expected between the prediction and the truth.

        A term that is not in `kernels` is no part of what is predicted.
        """
        solution, support = self.solution, self.solution.support
        shared, variance = np.zeros((len(components), len(support))), np.zeros(len(components))
        for name, size in solution.variances.items():
            if size and name in kernels:
                (rows, own), means = kernels[name], self.kernel_means[name]
                shared += solution.multipliers[name] * (rows.take(support, axis=1) - means[support])
                variance += size * (own - 2 * rows.mean(axis=1) + means.mean())
        value = shared @ solution.py
        explained = np.einsum("ij,ij->i", shared @ solution.precision, shared)
        reliability = np.divide(explained, variance, out=0 * variance, where=variance > 0)
        return pd.DataFrame(
            {
                "predicted": self.mean + components @ solution.pc_effects + value,
                "genetic_value": value,
                "se": np.sqrt((variance - explained).clip(0)),
                "reliability": reliability.clip(0, 1),
            }
        )


class GeneticValues(Predictor):
    """The predictor of a model that has just been fitted, whose kernels are still at hand."""

    def __init__(self, analysis: Analysis, fit: Fit, components: PrincipalComponents) -> None:
        self._scores = components.scores
        solution, self._kernels = solution_of(analysis, fit, self._scores.shape[1])
        super().__init__(solution, {name: k.mean(axis=0) for name, k in self._kernels.items()})

    def of_subjects(self) -> pd.DataFrame:
        return self.of({name: (k, k.diagonal()) for name, k in self._kernels.items()}, self._scores)
