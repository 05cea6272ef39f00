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
NOT_INHERITED = ("dominance", LINE)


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
    """Predicts the main genetic effects, as differences from the subjects' mean.

    A term that is absent from the kernels given to a method is no part of what that predicts.
    """

    def __init__(
        self,
        labels: Mapping[str, str],
        solution: Solution,
        kernel_means: Mapping[str, np.ndarray],
        genetic_sd: float,
    ) -> None:
        self.labels, self.solution = labels, solution  # the trait and, with --by, the group
        self.kernel_means = kernel_means  # by term: each subject's mean kernel with all subjects
        self.genetic_sd = genetic_sd  # among the subjects, as the variances imply it
        self.mean_effects = {
            t: means @ self.loads(t, len(means)) for t, means in kernel_means.items()
        }
        self.mean = solution.intercept + sum(self.mean_effects.values())

    def loads(self, term: str, subjects: int) -> np.ndarray:
        """The term's effect in anyone is their kernel with the subjects times this."""
        solution = self.solution
        return np.bincount(
            solution.support, solution.multipliers.get(term, 0) * solution.py, subjects
        )

    def values(self, kernels: KernelRows, components: np.ndarray) -> np.ndarray:
        """The column `predicted` of `of`, without the cost of its errors."""
        total = self.mean + components @ self.solution.pc_effects
        for name, means in self.kernel_means.items():
            if name in kernels:
                total += kernels[name][0] @ self.loads(name, len(means)) - self.mean_effects[name]
        return total

    def of(self, kernels: KernelRows, components: np.ndarray) -> pd.DataFrame:
        contrasts = {
            name: (rows - means, own - 2 * rows.mean(axis=1) + means.mean())
            for name, means in self.kernel_means.items()
            if name in kernels and self.solution.variances[name]
            for rows, own in [kernels[name]]
        }
        table = self.of_contrasts(contrasts, len(components))
        fixed = self.mean + components @ self.solution.pc_effects
        table.insert(0, "predicted", fixed + table["genetic_value"])
        return table

    def of_contrasts(self, kernels: KernelRows, count: int) -> pd.DataFrame:
        """Reliability is the squared correlation expected between the prediction and the truth."""
        solution, support = self.solution, self.solution.support
        shared, variance = np.zeros((count, len(support))), np.zeros(count)
        for name, size in solution.variances.items():
            if size and name in kernels:
                rows, own = kernels[name]
                shared += solution.multipliers[name] * rows.take(support, axis=1)
                variance += size * own
        explained = np.einsum("ij,ij->i", shared @ solution.precision, shared)
        is_uncertain = variance > 1e-12 * self.genetic_sd**2
        reliability = np.divide(explained, variance, out=0 * variance, where=is_uncertain)
        return pd.DataFrame(
            {
                "genetic_value": shared @ solution.py,
                "se": np.sqrt((variance - explained).clip(0)),
                "reliability": reliability.clip(0, 1),
            }
        )


class GeneticValues(Predictor):
    """The predictor of a model that has just been fitted, whose kernels are still at hand."""

    def __init__(self, analysis: Analysis, fit: Fit, components: PrincipalComponents) -> None:
        solution, kernels = solution_of(analysis, fit, components.scores.shape[1])
        means = {name: kernel.mean(axis=0) for name, kernel in kernels.items()}
        variance = sum(
            solution.variances[name] * (kernel.diagonal().mean() - means[name].mean())
            for name, kernel in kernels.items()
        )
        super().__init__(analysis.labels, solution, means, float(np.sqrt(variance)))
        rows = {name: (kernel, kernel.diagonal()) for name, kernel in kernels.items()}
        self._subjects = self.of(rows, components.scores)

    def of_subjects(self) -> pd.DataFrame:
        return self._subjects.copy()
