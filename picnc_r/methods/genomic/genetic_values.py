"""What prediction needs of a fit, and the genetic values of the subjects that were fitted."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.core.memory import slices
from picnc_r.methods.genomic.components import PrincipalComponents
from picnc_r.methods.genomic.joint import TraitFit
from picnc_r.methods.genomic.kernel import Rows
from picnc_r.methods.genomic.learned import FixedMarkers
from picnc_r.methods.genomic.predictor import Part, Predictor, Solution
from picnc_r.methods.genomic.single_step import Interpolation
from picnc_r.methods.genomic.study import Analysis
from picnc_r.methods.genomic.uncertainty import HeritabilityCurve, is_uncertain
from picnc_r.methods.mixed.design import Design, sums
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.inference import Nearby, most_shift
from picnc_r.methods.mixed.model import Term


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
