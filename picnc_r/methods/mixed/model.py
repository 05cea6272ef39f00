"""The linear mixed model under every command: fixed effects, random terms and a residual.

y = X b + sum over terms of Z u + e. A term's effects have the covariance G x K, where its structure
gives K among the levels of a factor, and its form gives G among the effects of one level. Those are
its effects in each environment, unless the term names other covariates.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Literal

import numpy as np

from picnc_r.methods.mixed.design import Design, Incidence, independent_columns, sums
from picnc_r.methods.mixed.forms import DiagonalForm, Form, Independent, Parameter, Same
from picnc_r.methods.mixed.frame import Frame, Written, interaction_text, quoted, sum_text
from picnc_r.methods.mixed.structures import Grid, Identity, SparseStructure, Structure

LEAST_ERROR = 1e-5  # of the trait's SD; a smaller known error is rounding, and leaves no digits
_FEW_PLOTS = 600  # with more, a field's likelihood is nearly normal about its peak


@dataclass(frozen=True, eq=False)
class Term:
    """A random effect. Its parameters, `own` below, are its form's and then its structure's."""

    name: str
    structure: Structure
    form: Form = field(default_factory=Same)
    source: str = ""  # what a main effect and its interaction have in common, such as "additive"
    design: str | None = None  # the model's factor that gives its levels, if not the individuals
    over: str | None = None  # the model's covariates that it multiplies, if not the environments
    written: Written | None = None  # in a formula, if that does not follow from the above

    @property
    def within_env(self) -> bool:
        return self.form.is_diagonal

    @property
    def factors(self) -> int:
        return self.form.factors

    def parameters(self, size: int) -> list[Parameter]:
        own = [Parameter(name, "correlation") for name in self.structure.correlations]
        return [*self.form.parameters(self.name, size), *own]

    def of_form(self, own: np.ndarray) -> np.ndarray:
        return own[: len(own) - len(self.structure.correlations)]

    def rho(self, own: np.ndarray) -> np.ndarray:
        return own[len(own) - len(self.structure.correlations) :]

    def loadings(self, own: np.ndarray, size: int) -> np.ndarray:
        """L, with G = LL'."""
        return self.form.loadings(self.of_form(own), size)

    def variances(self, own: np.ndarray, size: int) -> np.ndarray:
        """G's diagonal."""
        return self.form.variances(self.of_form(own), size)

    def covariance(self, own: np.ndarray, size: int) -> np.ndarray:
        """G."""
        return self.form.covariance(self.of_form(own), size)

    def parameter_of(self, effects: np.ndarray) -> np.ndarray:
        """Which of its variances these effects have, where G is diagonal or has one variance."""
        return (
            self.form.parameter_of(effects) if isinstance(self.form, DiagonalForm) else 0 * effects
        )


@dataclass(frozen=True, eq=False)
class Model:
    """Any records, terms and fixed effects can be fitted. `slopes`, `subset` and the errors of
    cells are for a model that `is_table`."""

    y: np.ndarray
    fixed: Design  # of full rank
    individual: np.ndarray
    env: np.ndarray  # from 0, without gaps
    terms: Sequence[Term]
    residual_scale: np.ndarray  # a record's residual variance, as a multiple of the estimate
    residual: Literal["one", "by env", "known"] = "one"  # if known, the scale is the variance
    design: Mapping[str, np.ndarray] = field(default_factory=dict)  # levels of further factors
    covariates: Mapping[str, Design] = field(default_factory=dict)  # that terms multiply
    frame: Frame | None = None

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def envs(self) -> int:
        return int(self.env.max()) + 1

    @property
    def is_sparse(self) -> bool:
        return all(isinstance(term.structure, SparseStructure) for term in self.terms)

    @cached_property
    def has_single_records(self) -> bool:
        """No individual has two records in one environment."""
        return bool(np.diff(np.sort(self.individual * self.envs + self.env)).all())

    @cached_property
    def has_env_means(self) -> bool:
        """The fixed effects are a mean for each environment, and then slopes."""
        fixed, slopes = self.fixed, np.arange(self.envs, self.fixed.size)
        return (
            fixed.columns.shape[1] == 1 + len(slopes)
            and np.array_equal(fixed.columns[:, 0], self.env)
            and bool((fixed.values[:, 0] == 1).all() and (fixed.columns[:, 1:] == slopes).all())
        )

    @cached_property
    def is_table(self) -> bool:
        """The records are cells of individuals by environments, and so are all random effects."""
        of_cells = all(
            term.design is None and term.over is None and not term.structure.correlations
            for term in self.terms
        )
        return of_cells and self.has_env_means and self.has_single_records

    def of_single_records(self, term: Term) -> bool:
        """Each record has an effect of its own."""
        is_plain = (
            term.design is None and term.over is None and isinstance(term.structure, Identity)
        )
        return term.within_env and is_plain and self.has_single_records

    @cached_property
    def _environments(self) -> Design:
        return Design.of_factor(self.env, self.envs)

    def inner(self, term: Term) -> Design:
        """Records by the effects of one level."""
        return self._environments if term.over is None else self.covariates[term.over]

    def incidence(self, term: Term) -> Incidence:
        if term not in self._incidences:
            z = Incidence(self.levels(term), len(term.structure), self.inner(term))
            self._incidences[term] = z
        return self._incidences[term]

    @cached_property
    def _incidences(self) -> dict[Term, Incidence]:
        return {}

    @cached_property
    def parameters(self) -> list[Parameter]:
        """Those of each term in turn, then the residual's."""
        residuals = {"one": [None], "by env": range(self.envs), "known": []}[self.residual]
        of_terms = [each for term in self.terms for each in term.parameters(self.inner(term).size)]
        return of_terms + [Parameter("residual", "residual", env) for env in residuals]

    @cached_property
    def kinds(self) -> np.ndarray:
        """Of each parameter."""
        return np.array([parameter.kind for parameter in self.parameters], str)

    @cached_property
    def of_fields(self) -> np.ndarray:
        """Which parameters are the variances and correlations of fields."""
        found = np.zeros(len(self.parameters), bool)
        for term, own in self.each_term(found):
            own[:] = bool(term.structure.correlations)
        return found

    @property
    def has_small_field(self) -> bool:
        return bool(self.of_fields.any()) and len(self) <= _FEW_PLOTS

    @cached_property
    def spans(self) -> list[slice]:
        """Where the parameters of each term are, and last those of the residual."""
        counts = (len(term.parameters(self.inner(term).size)) for term in self.terms)
        starts = accumulate(counts, initial=0)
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
        kept["design"] = {name: levels[rows] for name, levels in self.design.items()}
        kept["covariates"] = {name: design.rows(rows) for name, design in self.covariates.items()}
        env = np.unique(self.env[rows], return_inverse=True)[1]
        smaller = replace(
            self, fixed=Design.of([env], self.slopes[rows]), env=env, frame=None, **kept
        )
        slopes = smaller.independent_slopes()
        return replace(smaller, fixed=Design.of([env], smaller.slopes[:, slopes])), slopes

    def among_tested(self) -> "Model":
        """The model without the levels that have no record. A field keeps its gaps."""
        factors = {term.design: self.levels(term) for term in self.terms}
        terms = list(self.terms)
        for name in list(factors):
            own = {term.structure for term in terms if term.design == name}
            if not any(structure.correlations for structure in own):
                tested, factors[name] = np.unique(factors[name], return_inverse=True)
                cut = {structure: structure.among(tested) for structure in own}
                terms = [
                    replace(term, structure=cut[term.structure]) if term.design == name else term
                    for term in terms
                ]
        individual = factors.get(None, self.individual)
        design = {name: factors.get(name, levels) for name, levels in self.design.items()}
        return replace(self, individual=individual, design=design, terms=terms)

    def cells(self, term: Term, columns: np.ndarray) -> np.ndarray:
        """Levels by a level's effects by columns: the totals of the records in each."""
        return self.incidence(term).gather(columns)

    def slopes_times(self, theta: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The derivative of V columns against each parameter: parameters by records by columns."""
        products, records = np.zeros((len(theta), *columns.shape)), np.arange(len(self))
        for term, span in zip(self.terms, self.spans, strict=False):
            if self.of_single_records(term):
                products[span][term.parameter_of(self.env), records] = columns
                continue
            z, own, rho = self.incidence(term), term.of_form(theta[span]), term.rho(theta[span])
            if term.form.is_one_effect:
                z = z.as_one_effect
            cells = z.gather(columns)
            flat = cells.reshape(len(cells), -1)
            spread = term.structure.times(flat, rho).reshape(cells.shape)
            term.form.add_slopes_times(own, z, spread, products[span][: len(own)])
            for k, slope in enumerate(
                term.structure.slopes_times(flat, rho), span.start + len(own)
            ):
                products[k] = z.scatter(term.form.times(own, slope.reshape(cells.shape)))
        if self.residual != "known":
            scaled = self.residual_scale[:, None] * columns
            products[self.spans[-1]][self.residual_of_record, records] = scaled
        return products

    # --- In the user's words.

    @property
    def named(self) -> Frame:
        """Its frame or, if it has none, one with plain names."""
        return self.frame or Frame("y", {"x": self.fixed.dense()}, [("x",)])

    def written(self, term: Term) -> Written:
        frame = self.frame or Frame("y", {}, [])
        group = (term.design or frame.individual,)
        if term.written or term.form == Same():
            return term.written or Written([()], group)
        if term.form == Independent():
            return Written([()], (*group, frame.env))
        return Written([(frame.env,)], group)

    @property
    def formula(self) -> str:
        """As `lmm` takes it, with each relationship matrix named for its term's source."""
        frame = self.frame or Frame("y", {}, [("x",)])
        parts = [sum_text(frame.fixed), *map(self._term_text, self.terms)]
        residuals = {"by env": quoted(frame.env), "known": f"known({quoted(frame.errors)})"}
        if self.residual == "known" and self.terms and isinstance(self.terms[-1].structure, Grid):
            residuals["known"] = parts.pop()
        text = f"{quoted(frame.response)} ~ {' + '.join(parts)}"
        return text if self.residual == "one" else f"{text}, residual = {residuals[self.residual]}"

    def _term_text(self, term: Term) -> str:
        effects, (first, *others) = self.written(term)
        if isinstance(term.structure, Grid):
            return ":".join(f"ar1({quoted(axis)})" for axis in term.structure.axes)
        group = quoted(first)
        if not isinstance(term.structure, Identity):
            group = f"rel({group}, {quoted(term.source or term.name)})"
        if others:
            group += ":" + interaction_text(tuple(others))
        keyword = "" if list(effects) == [()] else term.form.keyword
        rank = f", {term.factors}" if term.factors else ""
        return f"{keyword}({sum_text(effects)} | {group}{rank})"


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
