"""Henderson's mixed-model equations, which fit any model, and suit those with sparse inverses.

Each effect is written as a loading, or the root of a variance, times a standard effect v whose
covariance is K. So a variance may be zero, and the equations are C (b, v) = W'R^-1 y with
W = (X, Z loadings) and C = W'R^-1 W + K^-1. The likelihood's gradient needs C^-1 only where C
itself has entries.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from picnc_r.methods.mixed.design import Design, independent_columns
from picnc_r.methods.mixed.forms import NEARLY_ZERO
from picnc_r.methods.mixed.model import Model, Point, Term
from picnc_r.methods.mixed.patterns import Pattern, pairs
from picnc_r.methods.mixed.structures import Identity, Precision, SparseStructure

# --- The equations of a model.


@dataclass(frozen=True, eq=False)
class _Block:
    """The equations of one term: its structure's levels, once for each factor or environment."""

    term: Term
    structure: SparseStructure
    copies: int
    start: int
    by_record: bool  # its levels are the records

    @property
    def end(self) -> int:
        return self.start + self.copies * len(self.structure)

    @cached_property
    def pattern(self) -> tuple[np.ndarray, np.ndarray]:
        starts = np.arange(self.start, self.end, len(self.structure))[:, None]
        rows, columns = self.structure.pattern
        return starts + rows, starts + columns

    def columns(self, levels: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """Rows by entries: the equations that bear on these levels, and these of their effects."""
        copies = effects if self.term.within_env and not self.by_record else np.arange(self.copies)
        return self.start + copies * len(self.structure) + levels[:, None]

    def weights(self, own: np.ndarray, size: int) -> np.ndarray:
        """A level's effects by entries."""
        if self.term.within_env:
            return np.sqrt(self.term.variances(own, size))[:, None]
        return self.term.loadings(own, size)

    def values(self, weights: np.ndarray, inner: Design) -> np.ndarray:
        """Rows by entries, beside `columns`."""
        if self.term.within_env:
            return inner.values * weights[inner.columns, 0]
        return inner.times(weights)


class Equations:
    def __init__(self, model: Model, *, every_cell: bool = False) -> None:
        """With `every_cell`, errors can be had for levels and cells that have no record."""
        self.model, self.blocks, size = model, [], model.fixed.size
        self.origin = model.fixed.origin(model.y)
        self.y, columns = model.y - model.fixed.times(self.origin), [model.fixed.columns]
        for term in model.terms:
            structure, levels, inner = (
                term.structure.invertible,
                model.levels(term),
                model.inner(term),
            )
            copies, by_record = term.form.rank(inner.size), model.of_single_records(term)
            if by_record:
                structure, levels, copies = Identity(len(model)), np.arange(len(model)), 1
            self.blocks.append(_Block(term, structure, copies, size, by_record))
            columns.append(self.blocks[-1].columns(levels, inner.columns))
            size = self.blocks[-1].end
        self.columns, self.size = np.hstack(columns), size
        self.entries = np.cumsum([each.shape[1] for each in columns])  # where each part's end
        priors = [block.pattern for block in self.blocks]
        self.off_diagonal = [np.where(rows == columns, 1, 0.5) for rows, columns in priors]
        cells = map(pairs, self._unrecorded_links() if every_cell else ())
        self.pattern = Pattern(size, pairs(self.columns), *priors, *cells)

    def _unrecorded_links(self) -> Iterator[np.ndarray]:
        """Without relatives, the effects that no record links are independent."""
        related = [block for block in self.blocks if not isinstance(block.structure, Identity)]
        if related and self.model.is_table:
            yield from map(self.cell_columns, range(self.model.envs))
            return
        for structure in {block.structure for block in related}:
            levels, alike = (
                np.arange(len(structure)),
                [b for b in related if b.structure is structure],
            )
            sizes = [block.copies for block in alike if block.term.within_env]
            for effect in range(max(sizes, default=1)):
                own = [np.full((len(levels), 1), min(effect, b.copies - 1)) for b in alike]
                yield np.hstack([b.columns(levels, e) for b, e in zip(alike, own, strict=True)])

    def cell_columns(self, env: int) -> np.ndarray:
        """The random equations of every individual in an environment. Where an effect belongs to a
        record that does not exist, another of the individual's equations stands in."""
        model, everyone = self.model, np.arange(len(self.model.terms[0].structure))
        records = np.flatnonzero(model.env == env)
        found = [block.columns(everyone, np.full((len(everyone), 1), env)) for block in self.blocks]
        stand_in = next(c for b, c in zip(self.blocks, found, strict=True) if not b.by_record)
        for block, columns in zip(self.blocks, found, strict=True):
            if block.by_record:
                columns[:, 0] = stand_in[:, 0]
                columns[model.individual[records], 0] = block.start + records
        return np.hstack(found)

    def projection(self, theta: np.ndarray) -> "SolvedEquations":
        return SolvedEquations(self, theta)

    def restored(
        self, theta: np.ndarray, effects: np.ndarray, py: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return effects, py

    def evaluate(self, theta: np.ndarray) -> Point:
        solved = self.projection(theta)
        images = self.model.slopes_times(theta, solved.py[:, None])[:, :, 0].T
        solutions, projected = solved.fitted(images)
        return Point(
            theta,
            solved.loglik,
            score=(solved.py @ images - solved.traces()) / 2,
            information=images.T @ projected / 2,
            py=solved.py,
            effects=solved.solution[: self.model.fixed.size],
            py_slopes=-projected,
            effect_slopes=-solutions[: self.model.fixed.size],
        )


class SolvedEquations:
    """The equations at given parameters. C^-1 is the covariance of the errors of (b, v)."""

    def __init__(self, equations: Equations, theta: np.ndarray) -> None:
        self._equations, self._model = equations, equations.model
        model, pattern = self._model, equations.pattern
        self._errors = model.residual_variances(theta)
        is_variance = model.kinds == "variance"
        least = NEARLY_ZERO * self._errors.mean()
        self._terms = list(model.each_term(np.where(is_variance, theta.clip(least), theta)))
        each = list(zip(equations.blocks, self._terms, strict=True))
        self._weights = [block.weights(own, model.inner(term).size) for block, (term, own) in each]
        of_terms = (
            block.values(weights, model.inner(block.term))
            for block, weights in zip(equations.blocks, self._weights, strict=True)
        )
        values = np.hstack([model.fixed.values, *of_terms])
        self.design = Design(equations.columns, values, equations.size)
        self._priors = [block.structure.precision(term.rho(own)) for block, (term, own) in each]
        entries = pattern.cross_products(self.design, 1 / self._errors)
        log_determinant = np.log(self._errors).sum()
        for block, places, halves, (prior, *_) in self._each_prior():
            entries += pattern.total(places, halves * prior.values)
            log_determinant -= block.copies * prior.log_determinant
        self.factor = pattern.factor(entries)
        self.log_determinant = float(log_determinant + np.log(self.factor.pivots).sum())
        self.solution, self.py = (each[:, 0] for each in self.fitted(equations.y[:, None]))
        self.solution[: model.fixed.size] += equations.origin

    def _each_prior(self) -> Iterator[tuple[_Block, np.ndarray, np.ndarray, list[Precision]]]:
        equations = self._equations
        places = equations.pattern.places[1:]
        return zip(equations.blocks, places, equations.off_diagonal, self._priors, strict=False)

    def fitted(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The solutions that these columns would have as y, and P columns."""
        weighted = self.design.transposed_times(columns / self._errors[:, None])
        solutions = self.factor.solve(weighted)
        return solutions, (columns - self.design.times(solutions)) / self._errors[:, None]

    def times(self, columns: np.ndarray) -> np.ndarray:
        return self.fitted(columns)[1]

    def _with_fixed(self, contrasts: np.ndarray) -> np.ndarray:
        return self.factor.solve(
            np.pad(contrasts, ((0, self.design.size - len(contrasts)), (0, 0)))
        )

    def covariance_times(self, contrasts: np.ndarray) -> np.ndarray:
        return self._with_fixed(contrasts)[: len(contrasts)]

    def weights(self, contrasts: np.ndarray) -> np.ndarray:
        return self.design.times(self._with_fixed(contrasts)) / self._errors[:, None]

    @cached_property
    def sum_of_squares(self) -> float:
        """y'Py, as a sum of positive parts, which keeps its digits when the residual is tiny."""
        total = self.py**2 @ self._errors
        for block, _, _, (prior, *_) in self._each_prior():
            rows, columns = block.pattern
            total += (self.solution[rows] * self.solution[columns] @ prior.values).sum()
        return float(total)

    @property
    def loglik(self) -> float:
        return -(self.log_determinant + self.sum_of_squares) / 2

    @cached_property
    def _inverse(self) -> np.ndarray:
        return self.factor.inverse_entries()

    @cached_property
    def _influence(self) -> np.ndarray:
        """Records by entries: R^-1 W C^-1, at the entries of W."""
        return (
            self._equations.pattern.paired_times(self.design, self._inverse) / self._errors[:, None]
        )

    @property
    def p_diagonal(self) -> np.ndarray:
        return (1 - np.einsum("re,re->r", self._influence, self.design.values)) / self._errors

    def traces(self) -> np.ndarray:
        """tr(P dV) for each parameter."""
        model, ends = self._model, self._equations.entries
        found: list[ArrayLike] = []
        for k, (block, places, _, (_, *slopes)) in enumerate(self._each_prior()):
            (term, own), influence = self._terms[k], self._influence[:, ends[k] : ends[k + 1]]
            inner, own = model.inner(term), term.of_form(own)
            if term.within_env:
                by_entry = influence * inner.values / self._weights[k][inner.columns, 0]
                parameter = term.parameter_of(inner.columns)
                found.append(np.bincount(parameter.ravel(), by_entry.ravel(), len(own)))
            else:
                found.append(term.form.from_loadings(own, 2 * inner.transposed_times(influence)))
            for slope in slopes:
                inverse = self._inverse[places].reshape(block.copies, -1)
                found.append([np.sum(inverse @ slope.values - slope.log_determinant)])
        if model.residual != "known":
            by_record = self.p_diagonal * model.residual_scale
            found.append(np.bincount(model.residual_of_record, by_record))
        return np.concatenate([[], *found])

    # --- Prediction-error variances.

    def variances(self, rows: Design) -> np.ndarray:
        """The diagonal of L C^-1 L', for rows whose entries are linked, or independent."""
        entries = self._equations.pattern.lookup(self._inverse, *pairs(rows.columns))
        first, second = pairs(np.arange(rows.columns.shape[1])[None])
        return (entries * np.multiply(*pairs(rows.values))) @ np.where(first == second, 1, 2)[0]

    def main_effects(self, terms: list[Term]) -> Design:
        """The rows that give, for each level, the sum of these terms in an average environment."""
        each = zip(self._equations.blocks, self._weights, strict=True)
        chosen = [(block, weights) for block, weights in each if block.term in terms]
        levels = np.arange(len(terms[0].structure))
        columns = np.hstack([block.columns(levels, levels[:, None]) for block, _ in chosen])
        values = np.concatenate([weights.mean(axis=0) for _, weights in chosen])
        return Design(columns, np.broadcast_to(values, columns.shape), self.design.size)

    def effect_errors(self, terms: Sequence[Term]) -> np.ndarray:
        """Levels by a level's effects: the error variance of these terms' BLUPs together."""
        model, size = self._model, self._model.inner(terms[0]).size
        size = 1 if terms[0].form.is_one_effect else size
        levels, effects = np.divmod(np.arange(len(terms[0].structure) * size), size)
        inner, unseen = Design.of_factor(effects, size), np.zeros(len(levels))
        columns, values = [], []
        for block, weights in zip(self._equations.blocks, self._weights, strict=True):
            if block.term not in terms:
                continue
            values.append(block.values(weights, inner))
            if block.by_record:  # a cell without a record has no equation, and its whole variance
                record = np.full(len(levels), -1)
                record[model.individual * size + model.env] = np.arange(len(model))
                columns.append(block.start + record.clip(0)[:, None])
                unseen += values[-1][:, 0] ** 2 * (record < 0)
                values[-1][record < 0] = 0
            else:
                columns.append(block.columns(levels, inner.columns))
        rows = Design(np.hstack(columns), np.hstack(values), self.design.size)
        return (self.variances(rows) + unseen).reshape(-1, size)

    def cell_errors(self, slopes_in: Callable[[int], np.ndarray]) -> np.ndarray:
        """Individuals by environments: the error variance of mean, slopes and random effects."""
        model, equations, found = self._model, self._equations, []
        of_slopes = np.eye(equations.size, model.slopes.shape[1], -model.envs)
        with_slopes, places = self.factor.solve(of_slopes), np.arange(model.envs, model.fixed.size)
        for env in range(model.envs):
            columns = equations.cell_columns(env)
            values = np.tile(np.concatenate([w[env] for w in self._weights]), (len(columns), 1))
            stands_in = (columns == columns[:, :1]) & (np.arange(columns.shape[1]) > 0)
            unseen = (values**2 * stands_in).sum(axis=1)
            random = Design(columns, values * ~stands_in, equations.size)
            if env % 64 == 0:  # a solve reads the whole factor, so it serves many at once
                with_means = self.factor.solve(np.eye(equations.size, 64, -env))
            with_fixed = np.column_stack([with_means[:, env % 64], with_slopes])
            fixed = np.column_stack([np.ones(len(columns)), slopes_in(env)])
            shared = 2 * random.times(with_fixed) + fixed @ with_fixed[[env, *places]]
            found.append(self.variances(random) + unseen + (shared * fixed).sum(axis=1))
        return np.column_stack(found)


# --- What least squares on the fixed effects says of a model.


def least_squares_equations(model: Model) -> SolvedEquations:
    ones = np.ones(len(model))
    plain = Model(model.y, model.fixed, model.individual, model.env, [], ones, "known")
    return Equations(plain).projection(np.empty(0))


Residuals = Callable[[np.ndarray], np.ndarray]


def beyond(model: Model) -> Residuals:
    """What gives any columns' residuals from least squares on the fixed effects."""
    if not model.has_env_means:
        return least_squares_equations(model).times

    def centred(columns: np.ndarray) -> np.ndarray:
        return columns - model.env_means(columns)[model.env]

    if not model.slopes.size:
        return centred
    basis = np.linalg.qr(centred(model.slopes))[0]

    def residuals(columns: np.ndarray) -> np.ndarray:
        columns = centred(columns)
        return columns - basis @ (basis.T @ columns)

    return residuals


def least_squares_residuals(model: Model, columns: np.ndarray) -> np.ndarray:
    return beyond(model)(columns)


def is_constant(model: Model) -> bool:
    residuals = least_squares_residuals(model, model.y[:, None])
    return bool(residuals.std() <= 1e-11 * np.abs(model.y).max())


def inseparable_terms(model: Model) -> list[Term]:
    """Terms that only repeat the fixed effects, the residual or the terms before them."""
    probes = least_squares_residuals(model, np.sin(np.arange(2.0 * len(model)) ** 2).reshape(-1, 2))
    theta = np.where(model.kinds == "correlation", 0.5, 1.0)
    products = model.slopes_times(theta, probes)
    images = [products[span].sum(axis=0) for span in (model.spans[-1], *model.spans[:-1])]
    projected = least_squares_residuals(model, np.hstack(images)).reshape(len(model), -1, 2)
    columns = projected.swapaxes(1, 2).reshape(-1, len(images))
    sizes = [1.0, *(np.abs(term.structure.diagonal).mean() for term in model.terms)]
    columns[:, np.abs(columns).max(axis=0) <= 1e-9 * np.array(sizes)] = 0
    kept = independent_columns(columns, 1e-5)
    return [term for k, term in enumerate(model.terms) if k + 1 not in kept]
