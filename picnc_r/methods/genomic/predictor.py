"""Genetic values (BLUPs) with their standard errors, for subjects, crosses and new candidates.

With v for an individual's genetic variance, c for its covariance with the records, and P for REML's
projection, its value is c'Py, the variance of its error is v - c'Pc, and its reliability is
c'Pc / v (Henderson 1975; VanRaden 2008). uncertainty.py widens the error of a small trial.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.core.memory import slices
from picnc_r.methods.genomic.components import PrincipalComponents
from picnc_r.methods.genomic.covariates import Covariate
from picnc_r.methods.genomic.joint import TraitFit
from picnc_r.methods.genomic.kernel import Kernel, Rows
from picnc_r.methods.genomic.learned import FixedMarkers
from picnc_r.methods.genomic.products import quadratic_forms
from picnc_r.methods.genomic.single_step import Interpolation
from picnc_r.methods.genomic.study import Analysis
from picnc_r.methods.genomic.uncertainty import HeritabilityCurve, is_uncertain
from picnc_r.methods.mixed.design import Design, sums
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.inference import Nearby, most_shift
from picnc_r.methods.mixed.model import Term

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


def _loads(term: Term, fit: Fit) -> np.ndarray:
    """What the term's kernel multiplies to give its mean effects over the environments."""
    model, own = fit.model, dict(fit.each_term())[term]
    with_mean = term.covariance(own, model.envs).mean(axis=0)
    return np.bincount(model.individual, with_mean[model.env] * fit.py, len(term.structure))


class GeneticValues(Predictor):
    """The predictor of a model that has just been fitted, whose matrices are still at hand.

    What is predicted is a term's mean over the environments.

    Args:
        analysis: What was fitted.
        fit: Of its model.
        components: The study's.
    """

    def __init__(self, analysis: Analysis, fit: Fit, components: PrincipalComponents) -> None:
        self._analysis, self._fit, self._scores = analysis, fit, components.scores
        with_mean, self._variances = {}, {}  # by term: of each environment, and of each subject
        for term, own in fit.each_term():
            if not term.within_env:
                structure, (left, right) = term.structure, term.form.halves(own, fit.model.envs)
                with_mean[term] = right @ left.mean(axis=0)
                spread = structure.diagonal - 2 * structure.means + structure.means.mean()
                self._variances[term] = with_mean[term].mean() * spread
        self.curve = HeritabilityCurve(fit) if is_uncertain(fit) else None
        # Sparse equations give the subjects' errors, unless those need the kernels written out.
        self._by_equations = fit.model.is_sparse and fit.whole is fit and not self.curve
        if isinstance(fit, TraitFit):
            solution = self._joint_solution(fit)
        else:
            has_newcomers = analysis.panel or not self._by_equations
            solution = self._averaged(self._solution(with_mean if has_newcomers else {}))
        super().__init__(analysis.labels, self._with_covariates(solution))
        self._subjects = self._of_terms(list(self._variances))

    @cached_property
    def _nearby(self) -> Nearby | None:
        """Loadings are many and uncertain, and their errors add to those of the values."""
        has_factors = any(term.factors for term in self._fit.model.terms)
        return (
            Nearby.of(self._fit)
            if has_factors and np.isfinite(self._fit.covariance).any()
            else None
        )

    def _solution(self, with_mean: Mapping[Term, np.ndarray]) -> Solution:
        """A main effect has the same covariance with a record in any environment. That of common
        factors follows their loadings, so they take a further copy of the tested as support."""
        fit, model = self._fit, self._fit.model
        tested, place = np.unique(model.individual, return_inverse=True)
        factors = [term for term in with_mean if not term.form.is_one_effect]
        weights = [np.ones(len(model))] if len(factors) < len(with_mean) else []
        copies = {term: len(weights) + k for k, term in enumerate(factors)}
        weights += [with_mean[term][model.env] for term in factors]
        support, parts = np.tile(tested, len(weights)), []
        for term, covariances in with_mean.items():
            copy, size = (copies[term], 1.0) if term in factors else (0, covariances[0])
            multiplier = np.eye(len(weights))[copy].repeat(len(tested)) * size
            kernel = self._analysis.kernels[term.source]
            parts.append(Part(kernel, float(covariances.mean()), multiplier, term.structure.means))
        py, precision = np.empty(0), np.empty((0, 0))
        if self._by_equations and parts:
            parts, support, py, precision = self._through_genotyped(parts, with_mean)
        elif parts:
            places = place[:, None] + len(tested) * np.arange(len(weights))
            design = Design(places, np.column_stack(weights), len(support))
            py, precision = design.transposed_times(fit.py[:, None])[:, 0], fit.precision_of(design)
            if nearby := self._nearby:
                shifts = (list(nearby.shifts(partial(_loads, term))) for term in with_mean)
                parts = [replace(p, shifts=np.array(s)) for p, s in zip(parts, shifts, strict=True)]
        return Solution(
            parts,
            support,
            py,
            precision,
            most_shift=most_shift(model),
            intercept=float(self._analysis.env_means(fit.effects).mean()),
            pc_effects=fit.effects[len(fit.effects) - self._scores.shape[1] :],
            genetic_sd=float(
                np.sqrt(max(sum(each.mean() for each in self._variances.values()), 0))
            ),
        )

    def _through_genotyped(
        self, parts: list[Part], with_mean: Mapping[Term, np.ndarray]
    ) -> tuple[list[Part], np.ndarray, np.ndarray, np.ndarray]:
        """Single step on a large pedigree has too many tested to be the support. But a newcomer's
        covariance with anyone follows from that with the genotyped. So each term's support is
        those, and one more subject, through whom the subjects' mean is reached as well."""
        fit, model, panel = self._fit, self._fit.model, self._analysis.panel
        assert panel
        count = len(panel.ids)
        each = [
            (Interpolation(t.structure, count), with_mean[t][model.env, None]) for t in with_mean
        ]

        def gathered(columns: np.ndarray) -> np.ndarray:
            size = len(parts[0].means)
            return np.vstack([b.gather(sums(model.individual, w * columns, size)) for b, w in each])

        columns = (
            weights * basis.columns(part)[model.individual]
            for basis, weights in each
            for part in slices(count + 1, 128)
        )
        precision = np.hstack([gathered(fit.projection().times(each)) for each in columns])
        copies = np.eye(len(parts)).repeat(count + 1, axis=1)
        parts = [replace(part, multiplier=own) for part, own in zip(parts, copies, strict=True)]
        return (
            parts,
            np.concatenate([basis.support for basis, _ in each]),
            gathered(fit.py[:, None])[:, 0],
            precision,
        )

    def _joint_solution(self, fit: TraitFit) -> Solution:
        (tested, py, precision), parts = fit.among.by_individual, []
        for term in self._variances:
            kernel, covariances = self._analysis.kernels[term.source], fit.with_traits(term)
            own = float(covariances[fit.trait]), covariances.repeat(len(tested))
            shifts = np.hstack(list(Nearby.of(fit).shifts(partial(TraitFit.loads, term=term)))).T
            parts.append(Part(kernel, *own, term.structure.means, shifts=shifts))
        return replace(
            self._solution({}),
            parts=parts,
            support=np.resize(tested, len(py)),
            py=py,
            precision=precision,
            joint_place=fit.trait * len(tested),
        )

    def _averaged(self, solution: Solution) -> Solution:
        if not self.curve:
            return solution
        log.detail(f"errors averaged over heritabilities: {self._analysis.name}", True)
        curve, parts = self.curve.apportioned(), []
        loads, averaged = curve.averaged()
        for part, size in zip(solution.parts, curve.shape.values(), strict=True):
            apart = size * loads - part.variance * solution.py  # it counts twice, as the others do
            shifts = np.sqrt(2) * np.bincount(solution.support, apart, len(part.means))
            parts.append(replace(part, allowed=size, shifts=shifts[None]))
        return replace(
            solution, parts=parts, inflation=curve.mean, averaged=averaged, most_shift=None
        )

    def _with_covariates(self, solution: Solution) -> Solution:
        analysis, slopes = self._analysis, self._fit.effects[len(self._analysis.envs) :]
        own = [each._replace(effect=float(slopes[k])) for k, each in analysis.inherited.items()]
        solution = replace(solution, covariates=own)
        if not (analysis.markers and analysis.panel):
            return solution
        sizes, intercept = np.zeros(len(analysis.panel.markers)), solution.intercept
        for k, marker in analysis.markers.items():
            sizes[marker.row] += slopes[k] * marker.slope
            intercept += slopes[k] * (marker.mean - analysis.usual_covariates[:, k].mean())
        kernel = FixedMarkers(analysis.panel, sizes)
        f = kernel.values[:, 0]
        part = Part(kernel, 0.0, 0 * solution.py, f * f.mean(), f / (f @ f))
        sd = float(np.sqrt(solution.genetic_sd**2 + f.var()))
        return replace(solution, parts=[*solution.parts, part], intercept=intercept, genetic_sd=sd)

    def of_subjects(self) -> pd.DataFrame:
        """The table of `of`, for all the subjects."""
        return self._subjects.copy()

    def breeding_values(self) -> pd.DataFrame:
        """The part that progeny inherit, where the model has both that and another part."""
        inherited = [t for t in self._variances if self._analysis.kernels[t.source].is_inherited]
        if not 0 < len(inherited) < len(self._variances):
            return self._subjects[[]]
        table = self._of_terms(inherited)[["genetic_value", "reliability"]]
        return table.set_axis(["breeding_value", "breeding_reliability"], axis=1)

    def _of_terms(self, terms: list[Term]) -> pd.DataFrame:
        kernels = self._analysis.kernels
        if not self._by_equations:
            rows = {
                kernels[t.source]: Rows(t.structure.matrix, t.structure.diagonal) for t in terms
            }
            for kernel in (part.kernel for part in self.solution.parts if part.fixed is not None):
                rows[kernel] = Rows(kernel.matrix, kernel.structure.diagonal)
            return self.of(rows, self._scores, self._analysis.imputation_error)
        # A sparse model's equations hold all the subjects.
        effects, variance = (
            self._fit.main_effects(terms),
            np.sum([self._variances[t] for t in terms], axis=0),
        )
        explained = (variance - effects.relative_errors).clip(0)
        variance += self._analysis.imputation_error * self.genetic_sd**2
        errors = variance - explained
        if self._nearby:
            shifts = np.array(list(self._nearby.shifts(lambda fit: fit.blups(terms)[:, -1])))
            added = np.linalg.norm(shifts - shifts.mean(axis=1, keepdims=True), axis=0)
            errors += added.clip(0, self.solution.most_shift) ** 2
        table = self._table(effects.values - effects.values.mean(), variance, explained, errors)
        fixed = self.solution.intercept + self._scores @ self.solution.pc_effects
        table.insert(0, "predicted", fixed + effects.values)
        return table
