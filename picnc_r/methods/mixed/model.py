"""The linear mixed model under every breeding command: fixed effects, random terms, a residual.

y = X b + sum over terms of Z u + e. A term's effects have the covariance G x K, where its
structure gives K among the levels of a factor, and `across` gives G among the environments.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

import numpy as np

from picnc_r.methods.mixed.structures import Identity, SparseStructure, Structure

# --- Design matrices.


def sums(levels: np.ndarray, columns: np.ndarray, size: int) -> np.ndarray:
    """The total of each column within each level."""
    totals = np.empty((columns.shape[1], size))
    for total, column in zip(totals, columns.T, strict=True):
        total[:] = np.bincount(levels, column, size)
    return totals.T


@dataclass(frozen=True, eq=False)
class Design:
    """A sparse matrix in which every row has the same few entries. An unused one is zero."""

    columns: np.ndarray  # rows by entries
    values: np.ndarray
    size: int  # of a full row
    factors: int = 0  # how many of the entries are levels of factors; they come first

    @classmethod
    def of(cls, factors: Sequence[np.ndarray], slopes: np.ndarray) -> "Design":
        """A column for each level of each factor, then one for each covariate."""
        starts = list(accumulate((int(codes.max()) + 1 for codes in factors), initial=0))
        levels = np.column_stack(factors) + starts[:-1]
        places = np.broadcast_to(starts[-1] + np.arange(slopes.shape[1]), slopes.shape)
        values = np.hstack([np.ones(levels.shape), slopes])
        return cls(np.hstack([levels, places]), values, starts[-1] + slopes.shape[1], len(factors))

    def keeping(self, kept: np.ndarray) -> "Design":
        """Only these columns, which are in order."""
        place = np.full(self.size, -1)
        place[kept] = np.arange(len(kept))
        columns = place[self.columns]
        # An unused entry points at a column that its row has anyway, and so links nothing.
        spare = columns.max(axis=1, keepdims=True).clip(0)
        values = self.values * (columns >= 0)
        return Design(np.where(columns < 0, spare, columns), values, len(kept), self.factors)

    def times(self, effects: np.ndarray) -> np.ndarray:
        return np.einsum("re,re...->r...", self.values, effects[self.columns])

    def transposed_times(self, columns: np.ndarray) -> np.ndarray:
        terms = self.values[:, :, None] * columns[:, None, :]
        return sums(self.columns.ravel(), terms.reshape(self.values.size, -1), self.size)

    def dense(self) -> np.ndarray:
        matrix = np.zeros((len(self.columns), self.size))
        np.add.at(matrix, (np.arange(len(matrix))[:, None], self.columns), self.values)
        return matrix


def independent_columns(
    matrix: np.ndarray, tolerance: float = 1e-8, lengths: np.ndarray | None = None
) -> np.ndarray:
    """The columns that add something to those before them, as a share of their `lengths`."""
    lengths = np.linalg.norm(matrix, axis=0) if lengths is None else lengths
    kept = np.flatnonzero(lengths > 0)
    while True:
        triangle = np.linalg.qr(matrix[:, kept] / lengths[kept], mode="r")
        aliased = np.flatnonzero(np.abs(np.diagonal(triangle)) < tolerance)
        if not len(aliased):
            return kept[: len(matrix)]
        kept = np.delete(kept, aliased[0])


# --- Terms and their parameters.


class Parameter(NamedTuple):
    name: str
    kind: Literal["variance", "residual", "loading", "correlation"]
    env: int | None = None  # if it belongs to one


# In all environments the effects are the same; or they are independent, with one variance or with
# one each; or they are each environment's loadings times a few common factors.
Across = Literal["same", "independent", "diagonal", "factors"]


@dataclass(frozen=True, eq=False)
class Term:
    """A random effect."""

    name: str
    structure: Structure
    across: Across = "same"
    source: str = ""  # what a main effect and its interaction have in common, such as "additive"
    factors: int = 0  # how many, where `across` is "factors"
    design: str | None = None  # the model's factor that gives its levels, if not the individuals

    @property
    def within_env(self) -> bool:
        return self.across in ("independent", "diagonal")

    @property
    def of_single_records(self) -> bool:
        """Each record has an effect of its own."""
        return self.within_env and isinstance(self.structure, Identity)

    def parameters(self, envs: int) -> list[Parameter]:
        if self.across == "factors":
            return [Parameter(self.name, "loading", env) for env in range(envs)] * self.factors
        if self.across == "diagonal":
            return [Parameter(self.name, "variance", env) for env in range(envs)]
        own = [Parameter(name, "correlation") for name in self.structure.correlations]
        return [Parameter(self.name, "variance"), *own]

    def rho(self, own: np.ndarray) -> np.ndarray:
        return own[len(own) - len(self.structure.correlations) :]

    def loadings(self, own: np.ndarray, envs: int) -> np.ndarray:
        """Environments by factors, for a term whose G is loadings times their transpose."""
        if self.across == "factors":
            return own.reshape(self.factors, envs).T
        return np.full((envs, 1), np.sqrt(own[0]))

    def variances(self, own: np.ndarray, envs: int) -> np.ndarray:
        """G's diagonal."""
        if self.across == "factors":
            return (self.loadings(own, envs) ** 2).sum(axis=1)
        return own if self.across == "diagonal" else np.full(envs, own[0])

    def parameter_of(self, env: np.ndarray) -> np.ndarray:
        """Which of its variances holds in these environments."""
        return env * (self.across == "diagonal")

    def covariance(self, own: np.ndarray, envs: int) -> np.ndarray:
        """G."""
        if self.within_env:
            return np.diag(self.variances(own, envs))
        return self.loadings(own, envs) @ self.loadings(own, envs).T


# --- The model.


@dataclass(frozen=True, eq=False)
class Model:
    """With a kinship or with several environments, there is one record of an individual in each,
    and the fixed effects are the environments' means and then slopes."""

    y: np.ndarray
    fixed: Design  # of full rank
    individual: np.ndarray
    env: np.ndarray  # from 0, without gaps
    terms: Sequence[Term]
    residual_scale: np.ndarray  # a record's residual variance, as a multiple of the estimate
    residual: Literal["one", "by env", "known"] = "one"  # if known, the scale is the variance
    design: Mapping[str, np.ndarray] = field(default_factory=dict)  # levels of further factors

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def envs(self) -> int:
        return int(self.env.max()) + 1

    @property
    def is_sparse(self) -> bool:
        return all(isinstance(term.structure, SparseStructure) for term in self.terms)

    @cached_property
    def parameters(self) -> list[Parameter]:
        """Those of each term in turn, then the residual's."""
        residuals = {"one": [None], "by env": range(self.envs), "known": []}[self.residual]
        of_terms = [each for term in self.terms for each in term.parameters(self.envs)]
        return of_terms + [Parameter("residual", "residual", env) for env in residuals]

    @cached_property
    def spans(self) -> list[slice]:
        """Where the parameters of each term are, and last those of the residual."""
        starts = accumulate((len(term.parameters(self.envs)) for term in self.terms), initial=0)
        return [slice(*ends) for ends in pairwise([*starts, len(self.parameters)])]

    def each_term(self, theta: np.ndarray) -> Iterator[tuple[Term, np.ndarray]]:
        return ((term, theta[span]) for term, span in zip(self.terms, self.spans, strict=False))

    def levels(self, term: Term) -> np.ndarray:
        return self.individual if term.design is None else self.design[term.design]

    @cached_property
    def residual_of_record(self) -> np.ndarray:
        """Which of the residual variances each record has."""
        return self.env * (self.residual == "by env")

    def residual_variances(self, theta: np.ndarray) -> np.ndarray:
        if self.residual == "known":
            return self.residual_scale
        return self.residual_scale * theta[self.spans[-1]][self.residual_of_record]

    def with_terms(self, terms: Sequence[Term]) -> "Model":
        return replace(self, terms=terms)

    def without(self, terms: Collection[Term]) -> "Model":
        return self.with_terms([term for term in self.terms if term not in terms])

    @property
    def slopes(self) -> np.ndarray:
        """The covariates, records by effects, where the only fixed factor is the environment."""
        return self.fixed.values[:, 1:]

    def env_means(self, columns: np.ndarray) -> np.ndarray:
        return sums(self.env, columns, self.envs) / np.bincount(self.env)[:, None]

    def independent_slopes(self) -> np.ndarray:
        centred = self.slopes - self.env_means(self.slopes)[self.env]
        return independent_columns(centred, lengths=np.linalg.norm(self.slopes, axis=0))

    def subset(self, rows: np.ndarray) -> tuple["Model", np.ndarray]:
        """The model of these records, with their environments numbered anew, and the slopes that
        they can still estimate."""
        kept = {name: getattr(self, name)[rows] for name in ("y", "individual", "residual_scale")}
        env = np.unique(self.env[rows], return_inverse=True)[1]
        smaller = replace(self, fixed=Design.of([env], self.slopes[rows]), env=env, **kept)
        slopes = smaller.independent_slopes()
        return replace(smaller, fixed=Design.of([env], smaller.slopes[:, slopes])), slopes

    def among_tested(self) -> "Model":
        """The model without the individuals that have no record."""
        tested, individual = np.unique(self.individual, return_inverse=True)
        cut = {each: each.among(tested) for each in {term.structure for term in self.terms}}
        terms = [replace(term, structure=cut[term.structure]) for term in self.terms]
        return replace(self, individual=individual, terms=terms)

    def cells(self, term: Term, columns: np.ndarray) -> np.ndarray:
        """Levels by environments by columns: the totals of the records in each."""
        size = len(term.structure)
        totals = sums(self.levels(term) * self.envs + self.env, columns, size * self.envs)
        return totals.reshape(size, self.envs, -1)

    def slopes_times(self, theta: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The derivative of V columns against each parameter: parameters by records by columns."""
        products, records = np.zeros((len(theta), *columns.shape)), np.arange(len(self))
        for term, span in zip(self.terms, self.spans, strict=False):
            own, levels, structure = theta[span], self.levels(term), term.structure
            if term.across == "same":
                totals = sums(levels, columns, len(structure))
                sloped = [own[0] * each for each in structure.slopes_times(totals, term.rho(own))]
                products[span] = [
                    m[levels] for m in (structure.times(totals, term.rho(own)), *sloped)
                ]
            elif term.of_single_records:
                products[span][term.parameter_of(self.env), records] = columns
            else:
                cells = self.cells(term, columns)
                spread = structure.times(cells.reshape(len(cells), -1)).reshape(cells.shape)
                if term.within_env:
                    products[span][term.parameter_of(self.env), records] = spread[levels, self.env]
                    continue
                by_factor = products[span].reshape(term.factors, self.envs, *columns.shape)
                for slopes, loading in zip(by_factor, term.loadings(own, self.envs).T, strict=True):
                    slopes[:] = spread[levels].swapaxes(0, 1) * loading[self.env, None]
                    slopes[self.env, records] += (loading @ spread)[levels]
        if self.residual != "known":
            scaled = self.residual_scale[:, None] * columns
            products[self.spans[-1]][self.residual_of_record, records] = scaled
        return products


@dataclass(frozen=True, eq=False)
class Point:
    """The REML likelihood and its derivatives at some parameters."""

    theta: np.ndarray
    loglik: float  # -(log|V| + log|X'V^-1 X| + y'Py) / 2
    score: np.ndarray
    information: np.ndarray  # the average of the observed and the expected
    py: np.ndarray
    effects: np.ndarray  # fixed
    py_slopes: np.ndarray  # against each parameter
    effect_slopes: np.ndarray
