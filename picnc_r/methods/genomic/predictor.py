"""Genetic values (BLUPs) with their standard errors, for subjects, crosses and new candidates.

With v for an individual's genetic variance, c for its covariance with the records, and P for REML's
projection, its value is c'Py, the variance of its error is v - c'Pc, and its reliability is
c'Pc / v (Henderson 1975; VanRaden 2008). uncertainty.py widens the error of a small trial.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from picnc_r.core.memory import slices
from picnc_r.methods.genomic.covariates import Covariate
from picnc_r.methods.genomic.kernel import Kernel, Rows
from picnc_r.methods.genomic.products import quadratic_forms

KernelRows = Mapping[Kernel, Rows]
_ROWS_AT_ONCE = 512  # so that they stay in the cache


@dataclass(frozen=True, eq=False)
class Part:
    """One main genetic term of a fit."""

    kernel: Kernel
    variance: float
    multiplier: np.ndarray  # of its kernel with the support, to give the covariance with the data
    means: np.ndarray  # each subject's mean kernel with all subjects
    fixed: np.ndarray | None = None  # its loads, if its effect was fitted as a fixed one
    shifts: np.ndarray | None = None  # of its loads, as `Nearby.shifts` gives them
    allowed: float | None = None  # the variance that averaged errors take, if it is another


@dataclass(frozen=True, eq=False)
class Solution:
    """All that prediction needs of a fit."""

    parts: list[Part]
    support: np.ndarray  # positions among the subjects; one may repeat
    py: np.ndarray  # over the support
    precision: np.ndarray  # support by support
    intercept: float  # the fixed part of an average environment, without principal components
    pc_effects: np.ndarray
    genetic_sd: float  # among the subjects, as the variances imply it
    # With these, the squared error is `inflation` v - c' `averaged` c.
    inflation: float = 1.0
    averaged: np.ndarray | None = None
    covariates: Sequence[
        Covariate
    ] = ()  # of the genotype, which the intercept holds at their means
    # A joint fit has its support once for each trait, and this trait's starts here.
    joint_place: int | None = None
    most_shift: float | None = None  # the root of the most that the parts' `shifts` may add


class Predictor:
    """Predicts the main genetic effects of one analysis, as differences from the subjects' mean.

    A kernel that is absent from the rows given to a method is no part of what that predicts.

    Args:
        labels: The analysis' trait and group.
        solution: Of its fit.
    """

    def __init__(self, labels: Mapping[str, str], solution: Solution) -> None:
        self.labels, self.solution, self.genetic_sd = labels, solution, solution.genetic_sd
        # By kernel: its effect in anyone is their row of it times these.
        self.loads = {
            part.kernel: np.bincount(
                solution.support, part.multiplier * solution.py, len(part.means)
            )
            if part.fixed is None
            else part.fixed
            for part in solution.parts
        }
        self.mean_effects = {p.kernel: p.means @ self.loads[p.kernel] for p in solution.parts}
        self.mean = solution.intercept + sum(self.mean_effects.values())

    def values(self, rows: KernelRows, components: np.ndarray) -> np.ndarray:
        """The column `predicted` of `of`, without the cost of its errors."""
        total = self.mean + components @ self.solution.pc_effects
        for kernel, loads in self.loads.items():
            if kernel in rows:
                total += rows[kernel].against @ loads - self.mean_effects[kernel]
        return total

    def of(
        self, rows: KernelRows, components: np.ndarray, imputation_error: np.ndarray
    ) -> pd.DataFrame:
        """The columns `predicted genetic_value se reliability` of some individuals.

        Args:
            rows: Theirs, of each kernel.
            components: Individuals by principal components.
            imputation_error: The share of the genetic variance that each one's imputed calls miss.
                It is added to v.
        """
        parts, found = [part for part in self.solution.parts if part.kernel in rows], []
        for some in slices(max(len(components), 1), _ROWS_AT_ONCE):
            contrasts = {}
            for part in parts:
                against, own = (each[some] for each in rows[part.kernel])
                evenly = np.full(len(part.means), 1 / len(part.means))
                own = own - 2 * against @ evenly + part.means.mean()
                contrasts[part.kernel] = Rows(against - part.means, own)
            found.append(self._moments(contrasts, imputation_error[some]))
        table = self._table(*np.hstack(found))
        fixed = self.mean + components @ self.solution.pc_effects
        table.insert(0, "predicted", fixed + table["genetic_value"])
        return table

    def of_contrasts(self, rows: KernelRows, imputation_error: np.ndarray) -> pd.DataFrame:
        """As `of`, for any differences between individuals, and so without `predicted`."""
        return self._table(*self._moments(rows, imputation_error))

    def _on_support(self, rows: Rows) -> np.ndarray:
        """Most often every subject has records, and nothing need be copied."""
        against, support = rows.against, self.solution.support
        is_everyone = np.array_equal(support, np.arange(against.shape[1]))
        return against if is_everyone else against.take(support, axis=1)

    def _moments(self, rows: KernelRows, imputation_error: np.ndarray) -> np.ndarray:
        solution, variance = self.solution, imputation_error * self.genetic_sd**2
        covariances = []
        for part in solution.parts:
            if part.variance and part.kernel in rows:
                covariances.append(part.multiplier * self._on_support(rows[part.kernel]))
                variance += part.variance * rows[part.kernel].own
        shared = reduce(np.add, covariances or [np.zeros((len(variance), len(solution.support)))])
        explained = quadratic_forms(shared, solution.precision)
        errors = variance - explained
        parts = [p for p in solution.parts if p.kernel in rows]
        if solution.averaged is not None:
            v, c = variance, shared
            for part in parts:
                if part.allowed is not None and (more := part.allowed - part.variance):
                    v = v + more * rows[part.kernel].own
                    c = c + more * self._on_support(rows[part.kernel])
            errors = solution.inflation * v - quadratic_forms(c, solution.averaged)
        if shifts := [rows[p.kernel].against @ p.shifts.T for p in parts if p.shifts is not None]:
            errors += (
                np.linalg.norm(np.sum(shifts, axis=0), axis=1).clip(0, solution.most_shift) ** 2
            )
        fixed = (p for p in solution.parts if p.fixed is not None and p.kernel in rows)
        known = sum((rows[p.kernel].against @ self.loads[p.kernel] for p in fixed), 0 * variance)
        return np.array(
            [shared @ solution.py + known, variance + known**2, explained + known**2, errors]
        )

    def _table(
        self, values: np.ndarray, variance: np.ndarray, explained: np.ndarray, errors: np.ndarray
    ) -> pd.DataFrame:
        """A negative covariance between environments leaves no main effect to have an error."""
        rounding = 1e-12 * self.genetic_sd**2
        reliability = np.divide(explained, variance, out=0 * variance, where=variance > rounding)
        errors = np.where(variance < -rounding, np.nan, np.sqrt(errors.clip(0)))
        return pd.DataFrame(
            {"genetic_value": values, "se": errors, "reliability": reliability.clip(0, 1)}
        )


def combined(predictors: Sequence[Predictor], weights: np.ndarray) -> Predictor | None:
    """For the errors of a weighted sum of traits, which are known only if they were fitted jointly.

    Args:
        predictors: Of one group's traits.
        weights: One for each.
    """
    solutions = [predictor.solution for predictor in predictors]
    parts: dict[Kernel, list[tuple[Any, Part]]] = {}
    if any(solution.joint_place is None for solution in solutions):
        return None
    for weight, solution in zip(weights, solutions, strict=True):
        for part in (part for part in solution.parts if part.shifts is not None):
            parts.setdefault(part.kernel, []).append((weight, part))
    summed, places = [], [solution.joint_place for solution in solutions]
    for kernel, own in parts.items():
        multiplier = np.sum([weight * part.multiplier for weight, part in own], axis=0)
        shifts = np.sum([weight * part.shifts for weight, part in own], axis=0)
        variance = float(weights @ multiplier[places])
        summed.append(Part(kernel, variance, multiplier, own[0][1].means, shifts=shifts))
    # The kernels are taken to spread the sum's variances as they do its traits'.
    of_traits = sum(part.variance for solution in solutions for part in solution.parts)
    spread = sum(solution.genetic_sd**2 for solution in solutions) / (of_traits or 1)
    sd = float(np.sqrt(max(spread * sum(part.variance for part in summed), 0)))
    most = np.abs(weights) @ [solution.most_shift or np.inf for solution in solutions]
    whole = replace(solutions[0], parts=summed, genetic_sd=sd, most_shift=most)
    return Predictor(predictors[0].labels, whole)
