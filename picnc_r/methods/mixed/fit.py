"""A fitted mixed model: its parameters, its BLUPs and their prediction-error variances."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from picnc_r.core.memory import slices, without_caches
from picnc_r.methods.mixed.design import Design, sums
from picnc_r.methods.mixed.equations import Equations, SolvedEquations
from picnc_r.methods.mixed.forms import Unstructured
from picnc_r.methods.mixed.model import Model, Term
from picnc_r.methods.mixed.solvers import (
    Likelihood,
    MaximumLikelihood,
    Projection,
    likelihood_of,
    solver_of,
    split_symmetry,
)
from picnc_r.methods.mixed.structures import Kinship

CELLS_AT_ONCE = 2_000_000
_NEARLY_SINGULAR = 1e-5  # of the trait's variance
# Tests, errors and predictions all need it, and one for each of many traits would fill the memory.
_last_projection: "WeakKeyDictionary[Fit, Projection]" = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Estimates:
    """The effects of a factor's levels, and the variances of their errors."""

    values: np.ndarray
    errors: np.ndarray
    relative_errors: np.ndarray  # of each effect's difference from their mean

    @property
    def sed(self) -> float:
        """The standard error of a difference: the root of its mean variance over all pairs."""
        return float(np.sqrt(2 * self.relative_errors.sum() / (len(self.values) - 1)))


@dataclass(frozen=True, eq=False)
class Fit:
    model: Model
    theta: np.ndarray  # the estimates of the model's parameters
    covariance: np.ndarray  # of those; NaN for one at its bound
    at_boundary: np.ndarray
    loglik: float  # -(log|V| + log|X'V^-1 X| + y'Py) / 2
    effects: np.ndarray  # fixed
    py: np.ndarray
    from_r: dict[str, Any] = field(default_factory=dict)  # uncorrected, own_steps, fit
    is_reml: bool = True  # if not, `loglik` lacks its middle term

    __getstate__ = without_caches

    def each_term(self) -> Iterator[tuple[Term, np.ndarray]]:
        return self.model.each_term(self.theta)

    def likelihood(self) -> Likelihood:
        """The one whose peak this is."""
        return likelihood_of(self.model) if self.is_reml else MaximumLikelihood(self.model)

    @property
    def free_parameters(self) -> int:
        """Rotating a term's factors changes nothing, so some of its loadings do not count."""
        rotations = sum(term.factors * (term.factors - 1) // 2 for term in self.model.terms)
        return len(self.theta) - rotations

    @property
    def loadings(self) -> int:
        """How many its common factors have."""
        return sum(term.factors * self.model.inner(term).size for term in self.model.terms)

    def freedom_over(self, smaller: "Fit") -> int:
        """What common factors add to a likelihood ratio's degrees of freedom, beyond their count.

        A factor that is not there takes whichever pattern best fits the noise. The ratio is then
        the square of a random matrix's largest eigenvalue, whose mean is under 2 loadings - 3.
        """
        return max(self.loadings - smaller.loadings - 3, 0)

    @property
    def llf(self) -> float:
        """The log-likelihood with its constant, as lme4 gives it for this fixed design."""
        contrasts = len(self.model) - (self.model.fixed.size if self.is_reml else 0)
        return float(self.loglik - contrasts * np.log(2 * np.pi) / 2)

    @property
    def aic(self) -> float:
        """As lme4's, it counts the fixed effects too."""
        return 2 * (self.free_parameters + self.model.fixed.size - self.llf)

    def components(self, envs: Sequence[str] | Any = ()) -> list[tuple[str, float, float, bool]]:
        """The name, estimate, standard error and boundary flag of each parameter but loadings."""
        found, errors = [], np.sqrt(self.covariance.diagonal().clip(0))
        for k, (name, kind, env) in enumerate(self.model.parameters):
            if kind != "loading":
                value = 0.0 if self.at_boundary[k] and kind != "correlation" else self.theta[k]
                label = name if env is None else f"{name}:{envs[env]}"
                found.append((label, float(value), float(errors[k]), bool(self.at_boundary[k])))
        return found

    def is_zero(self, terms: Sequence[Term]) -> bool:
        each = zip(self.model.terms, self.model.spans, strict=False)
        return all(self.at_boundary[span].all() for term, span in each if term in terms)

    def with_terms(self, terms: Sequence[Term]) -> "Fit":
        """The same fit with more or fewer terms: right only if their variances are zero."""
        model, spans = self.model.with_terms(terms), self.model.spans
        old = dict(zip([*self.model.terms, None], spans, strict=True))
        source = np.full(len(model.parameters), -1)
        for term, span in zip([*terms, None], model.spans, strict=True):
            if term in old:
                source[span] = np.arange(old[term].start, old[term].stop)
        covariance = np.pad(self.covariance, (0, 1), constant_values=np.nan)
        return replace(
            self,
            model=model,
            theta=np.append(self.theta, 0)[source],
            covariance=covariance[np.ix_(source, source)],
            at_boundary=np.append(self.at_boundary, True)[source],
        )

    def split_symmetry(self) -> "Fit":
        """The same fit, with each compound symmetry as a main effect and an interaction. The main
        effect's variance is the covariance between environments, and may be negative."""
        model, matrix = split_symmetry(self.model)
        covariance = matrix @ np.nan_to_num(self.covariance) @ matrix.T
        at_boundary = (matrix != 0) @ ~self.at_boundary == 0
        covariance[at_boundary] = covariance[:, at_boundary] = np.nan
        theta = matrix @ self.theta
        return replace(
            self, model=model, theta=theta, covariance=covariance, at_boundary=at_boundary
        )

    # --- One trait's part of a joint fit has its errors from the whole, and overrides these.

    @property
    def whole(self) -> "Fit":
        return self

    @property
    def contrasts(self) -> np.ndarray:
        """The fixed effects, as rows of weights on those of the `whole`."""
        return np.eye(self.model.fixed.size)

    @property
    def in_whole(self) -> np.ndarray:
        """The parameters' gradients against those of the `whole`, at its `tangent`."""
        return np.eye(len(self.theta))

    @property
    def recorded(self) -> np.ndarray:
        """The individual of each of the `whole`'s records."""
        return self.model.individual

    def with_records(self, term: Term) -> tuple[np.ndarray, np.ndarray]:
        """For a relationship of 1, in each environment: the term's covariance with each of the
        `whole`'s records, and its variance."""
        g = term.covariance(dict(self.each_term())[term], self.model.envs)
        return g[:, self.model.env], g.diagonal()

    def with_py(self, py: np.ndarray) -> "Fit":
        """With other weights on the `whole`'s records."""
        return replace(self, py=py)

    def nearby(self, length: float) -> Iterator["Fit"]:
        """The fit, and then the fit moved so many standard errors along each independent error of
        its parameters. Their fixed effects start from zero, since a trait far from it would lose
        the digits of a short step."""
        centred = replace(self.model, y=self.model.y - self.model.fixed.times(self.effects))
        likelihood, covariance = likelihood_of(centred), np.nan_to_num(self.covariance)
        point = likelihood.evaluate(self.theta)
        for step in (0 * self.theta, *length * independent_errors(covariance)):
            moved = point.effects + point.effect_slopes @ step, point.py + point.py_slopes @ step
            effects, py = likelihood.restored(self.theta + step, *moved)
            yield replace(self, theta=self.theta + step, effects=effects, py=py)

    # --- Sums of variances and covariances.

    @cached_property
    def tangent(self) -> np.ndarray:
        """The parameters at which their gradients are taken. The factor of a singular G hides some
        of the ways in which G could differ, so a little is added to it."""
        model, theta = self.model, self.theta.copy()
        for term, own in model.each_term(theta):
            if isinstance(term.form, Unstructured):
                squares = (model.y - model.fixed.times(self.effects)) ** 2 / term.structure.spread
                least = term.form.limits(model.inner(term), squares, _NEARLY_SINGULAR).start
                if (np.abs(entries := term.of_form(own)) < least).any():
                    both = (term.form.loadings(each, 0) for each in (entries, least))
                    entries[:] = term.form.of_loadings(np.hstack(list(both)))
        return theta

    def sum_of(self, weights: Mapping[Term, np.ndarray]) -> np.ndarray:
        """The entries of these terms' G times symmetric weights: the total, then its gradient."""
        found = np.zeros(1 + len(self.theta))
        for term, span in zip(self.model.terms, self.model.spans, strict=False):
            if (matrix := weights.get(term)) is not None:
                found[0] += np.vdot(term.covariance(self.theta[span], len(matrix)), matrix)
                own = term.of_form(self.tangent[span])
                found[1:][span][: len(own)] = term.form.traces(own, matrix)
        return found

    # --- BLUPs: (G x K) Z'Py.

    def effects_of(self, term: Term) -> np.ndarray:
        """Levels by a level's effects: one term's BLUPs."""
        own, cells = dict(self.each_term())[term], self.model.cells(term, self.py[:, None])
        return _times(term, own, term.form.times(term.of_form(own), cells)[:, :, 0], None)

    def blups(self, terms: Sequence[Term] = (), levels: np.ndarray | None = None) -> np.ndarray:
        """Levels by environments: the sum of these terms' effects, or of all, on the same levels.

        One more column, the last, is for an average or new environment: it has the mean of what
        the environments share, and nothing that is particular to one.
        """
        model, total = self.model, np.zeros(())
        for term, own in self.each_term():
            if terms and term not in terms:
                continue
            if term.within_env:
                cells = model.cells(term, self.py[:, None])[:, :, 0]
                effects = _times(term, own, cells * term.variances(own, model.envs), levels)
                total = total + np.pad(effects, ((0, 0), (0, 1)))
            else:
                left, right = term.form.halves(term.of_form(own), model.envs)
                weighted = right[model.env] * self.py[:, None]
                totals = sums(model.levels(term), weighted, len(term.structure))
                scores = _times(term, own, totals, levels)
                total = total + scores @ np.vstack([left, left.mean(axis=0)]).T
        return total

    # --- Prediction-error variances.

    @cached_property
    def solved(self) -> SolvedEquations:
        """Behind `main_effects` and `fixed_effects`. It is costly with a large, dense kinship."""
        return Equations(self.model, every_cell=True).projection(self.theta)

    def projection(self) -> Projection:
        if self.model.is_sparse:
            return self.solved
        if (found := _last_projection.get(self)) is None:
            _last_projection.clear()
            found = _last_projection[self] = solver_of(self.model).projection(self.theta)
        return found

    def _estimates(self, values: np.ndarray, rows: Design) -> Estimates:
        errors, equal = self.solved.variances(rows), np.full((len(values), 1), 1 / len(values))
        with_mean = rows.times(self.solved.factor.solve(rows.transposed_times(equal)))[:, 0]
        return Estimates(values, errors, (errors - 2 * with_mean + with_mean.mean()).clip(0))

    def main_effects(self, terms: Sequence[Term]) -> Estimates:
        """The sum of these terms, in an average environment."""
        return self._estimates(self.blups(terms)[:, -1], self.solved.main_effects(list(terms)))

    def fixed_effects(self, places: np.ndarray, added: np.ndarray) -> Estimates:
        """Some of the fixed effects, each plus the same combination of the equations' effects. A
        place of -1 stands for an effect that was aliased, and so is zero."""
        size = self.solved.design.size
        rows = Design(places.clip(0)[:, None], (places >= 0)[:, None] * 1.0, size)
        common = np.pad(added, (0, size - len(added)))
        solution = np.r_[self.effects, self.solved.solution[len(self.effects) :]]
        own = self._estimates(np.append(self.effects, 0)[places] + common @ solution, rows)
        with_common = self.solved.factor.solve(common[:, None])[:, 0]
        return replace(own, errors=own.errors + 2 * rows.times(with_common) + common @ with_common)

    def precision_of(self, design: Design) -> np.ndarray:
        """Z'PZ for this Z, a few columns at a time."""
        model, found = self.model, np.empty((design.size, design.size))
        projection = self.projection()
        for part in slices(design.size, CELLS_AT_ONCE // len(model) + 1):
            columns = design.times(np.eye(design.size, part.stop - part.start, -part.start))
            found[:, part] = design.transposed_times(projection.times(columns))
        return found

    def cell_errors(self, slopes_in: Callable[[int], np.ndarray]) -> np.ndarray:
        """Individuals by environments: the error variance of each predicted value.

        `slopes_in` gives everyone's covariates in an environment.
        """
        assert self.model.is_table
        projection = self.projection()
        return (projection if hasattr(projection, "cell_errors") else self.solved).cell_errors(
            slopes_in
        )


def independent_errors(covariance: np.ndarray) -> np.ndarray:
    """Rows R with R'R = covariance, whatever the parameters' scales."""
    sizes = np.sqrt(covariance.diagonal().clip(1e-300))
    values, axes = np.linalg.eigh(covariance / np.outer(sizes, sizes))
    return sizes * (axes * np.sqrt(values.clip(0))).T[values > 1e-12]


def _times(term: Term, own: np.ndarray, columns: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
    if rows is not None and isinstance(term.structure, Kinship):
        return term.structure.matrix[rows] @ columns
    product = term.structure.times(columns, term.rho(own))
    return product if rows is None else product[rows]
