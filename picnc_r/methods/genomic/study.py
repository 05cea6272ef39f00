"""Set up a study: the kernels that its traits share, and a mixed model for each trait."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.core.errors import PicncError, first_few
from picnc_r.methods.genomic.components import PrincipalComponents, principal_components
from picnc_r.methods.genomic.covariates import Covariate, MarkerCovariate, as_marker, is_inherited
from picnc_r.methods.genomic.kernel import Kernel
from picnc_r.methods.genomic.kernels import Line
from picnc_r.methods.genomic.panel import Panel
from picnc_r.methods.genomic.population import Population
from picnc_r.methods.mixed.design import Design
from picnc_r.methods.mixed.equations import inseparable_terms, is_constant
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.forms import Independent, Same
from picnc_r.methods.mixed.frame import Frame, Variable
from picnc_r.methods.mixed.model import Model, Term
from picnc_r.methods.mixed.structures import Identity

_FAR = 100  # standard deviations
FEWEST_SPARE_RECORDS = 5  # beyond the fixed effects
LINE = Line.name


@dataclass(frozen=True, eq=False)
class Observations:
    """The rows of a table that concern one trait. A subject has at most one in an environment.

    Args:
        labels: The `trait` and, if the table has several, the `group`.
        y: The trait's values. A row with NaN is not fitted, but its covariates are used.
        individual: Each row's position among the subjects.
        envs: Each row's environment, or '' if there is only one.
        covariates: Fixed effects: floats, or Categoricals whose first level is the reference.
        weights: A row's error variance is inversely proportional to this.
        known_errors: Whether it is exactly one over the weight.
        rows: Their positions in the table.
    """

    labels: dict[str, str]
    y: np.ndarray
    individual: np.ndarray
    envs: np.ndarray
    covariates: pd.DataFrame
    weights: np.ndarray
    known_errors: bool
    rows: np.ndarray

    @classmethod
    def of(cls, y: np.ndarray, trait: str = "y") -> "Observations":
        """One value for each subject, in their order, with no fixed effect but the mean."""
        rows, blank = np.arange(len(y)), np.full(len(y), "", object)
        return cls(
            {"trait": trait}, y, rows, blank, pd.DataFrame(index=rows), np.ones(len(y)), False, rows
        )


@dataclass(frozen=True, eq=False)
class Analysis:
    """The mixed model of one trait, with what it takes to predict every subject from its fit."""

    labels: dict[str, str]  # the trait and, with --by, the group
    model: Model
    rows: np.ndarray  # of the table, for the model's records
    envs: pd.Index
    fixed_names: list[str]
    observed: np.ndarray  # subjects by environments
    # Covariates of the table's rows that have them all, whether or not they have the trait.
    known_cells: tuple[np.ndarray, np.ndarray]
    known_covariates: np.ndarray
    origins: np.ndarray  # from which the model measures each slope's covariate
    components: np.ndarray  # the subjects' principal components
    fixed_terms: Mapping[str, np.ndarray]  # the columns of each; first the mean, or environments
    panel: Panel | None
    kernels: Mapping[str, Kernel]  # by the source of their terms
    imputation_error: np.ndarray  # of the subjects, as in `Panel`
    # The covariates that belong to the genotype, by their places among the slopes.
    markers: Mapping[int, MarkerCovariate]
    inherited: Mapping[int, Covariate]

    @property
    def name(self) -> str:
        return ", ".join(self.labels.values())

    def labelled(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(**self.labels)

    def slopes_in(self, env: int) -> np.ndarray:
        """Subjects by slopes. An unknown covariate is its marker, or its environment's mean."""
        (individual, envs), count = self.known_cells, self.known_covariates.shape[1]
        values = np.tile(self.usual_covariates[env], (len(self.components), 1))
        for place, marker in self.markers.items():
            values[:, place] = marker.values
        if count:
            values[individual[envs == env]] = self.known_covariates[envs == env]
        return np.hstack([values, self.components])

    @cached_property
    def usual_covariates(self) -> np.ndarray:
        """Environments by covariates: their means."""
        return self.model.env_means(self.model.slopes[:, : self.known_covariates.shape[1]])

    def env_means(self, effects: np.ndarray) -> np.ndarray:
        means, slopes = np.split(effects, [len(self.envs)])
        return means + self.usual_covariates @ slopes[: self.known_covariates.shape[1]]

    def fitted_values(self, fit: Fit) -> np.ndarray:
        """Every subject in every environment."""
        means, slopes = np.split(fit.effects, [len(self.envs)])
        of_slopes = np.column_stack([self.slopes_in(env) @ slopes for env in range(len(means))])
        return means + of_slopes + fit.blups()[:, :-1]


@dataclass(frozen=True, eq=False)
class Study:
    """What `set_up` gives."""

    population: Population
    kernels: Mapping[str, Kernel]  # by name, but for the line's own
    components: PrincipalComponents
    analyses: Sequence[Analysis]

    def stacked(self, tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
        """One table an analysis, end to end, each with its trait and group."""
        labelled = (a.labelled(table) for a, table in zip(self.analyses, tables, strict=True))
        return pd.concat(labelled, ignore_index=True)


def set_up(
    population: Population,
    traits: Sequence[Observations],
    kernels: Sequence[Kernel] = (),
    *,
    pcs: int = 0,
    line: bool = True,
    individual: str = "id",
    env: str = "env",
) -> Study:
    """A model for each trait: y = fixed effects + an effect for each kernel + error.

    In several environments, each kernel has an effect within each environment too.

    Args:
        population: The subjects.
        traits: The records of each analysis.
        kernels: Those to fit; by default the population's additive one.
        pcs: How many principal components of the additive kernel are fixed effects.
        line: Whether to fit each subject's own effect, where the records can tell it from error.
        individual, env: The names of those two factors in the models' formulas.
    """
    named = {kernel.name: kernel for kernel in kernels or [population.additive]}
    is_unrelated = isinstance(population.additive.structure, Identity)
    if is_unrelated and pcs:
        raise PicncError("``pcs`` needs ``genotypes``, ``kinship`` or ``pedigree``.")
    components = principal_components(population.additive.structure, pcs)
    several, known_errors = bool(traits[0].envs[0]), traits[0].known_errors
    terms, own = [] if is_unrelated else terms_of(named, several), {LINE: Line(population.subjects)}
    # A line's own effect differs from error if the line recurs, or if the error's size is known.
    if is_unrelated or (line and (several or known_errors)):
        terms += terms_of(own, several and known_errors)
    frame = Frame("", {}, [], individual, env)
    setting = population, components.scores, terms, {**named, **own}, frame
    return Study(population, named, components, [_analysis(each, *setting) for each in traits])


def terms_of(kernels: Mapping[str, Kernel], with_interactions: bool) -> list[Term]:
    """Compound symmetry is a main effect plus an effect within each environment."""
    terms = []
    for name, kernel in kernels.items():
        terms.append(Term(name, kernel.structure, Same(), name))
        if with_interactions and kernel.has_interactions:
            terms.append(Term(f"{name}:env", kernel.structure, Independent(), name))
    return terms


def _analysis(
    seen: Observations,
    population: Population,
    components: np.ndarray,
    terms: Sequence[Term],
    kernels: Mapping[str, Kernel],
    frame: Frame,
) -> Analysis:
    y, individual, name = seen.y, seen.individual, ", ".join(seen.labels.values())
    measured = np.flatnonzero(~np.isnan(y))
    used, envs = _usable(seen, measured, name)
    env = envs.get_indexer(pd.Index(seen.envs))
    pcs = {f"PC{k + 1}": scores[individual] for k, scores in enumerate(components.T)}
    if clash := sorted(pcs.keys() & set(seen.covariates)):
        raise PicncError(
            f"The covariates {first_few(clash)} are named as ``pcs`` are. Rename them."
        )
    origins = _far_origins(seen.covariates.iloc[used])
    shifted = seen.covariates.assign(**{t: seen.covariates[t] - at for t, at in origins.items()})
    covariates = shifted.assign(**pcs)
    columns = {str(term): dict(_coded(values, used)) for term, values in covariates.items()}
    coded = np.column_stack(
        [np.empty((len(y), 0)), *(c for each in columns.values() for c in each.values())]
    )
    names = [f"env {e}" if e else "mean" for e in envs]
    fixed_terms = {frame.env if envs[0] else "mean": np.arange(len(envs))}
    for term, each in columns.items():
        if each:
            fixed_terms[term] = len(names) + np.arange(len(each))
            names += each
    _require_enough(name, len(used), len(names))
    variables: dict[str, Variable] = {frame.individual: _factor(individual[used], population.ids)}
    if envs[0]:
        variables[frame.env] = _factor(env[used], envs)
    variables |= {term: _variable(covariates[term].iloc[used]) for term in columns}
    written = [(frame.env,) if envs[0] else (), *((term,) for term in columns if columns[term])]
    frame = replace(frame, response=seen.labels["trait"], variables=variables, fixed=written)
    fixed, weights = Design.of([env[used]], coded[used]), seen.weights[used]
    model = Model(
        y[used], fixed, individual[used], env[used], terms, weights.mean() / weights, frame=frame
    )
    if seen.known_errors:
        model = replace(model, residual_scale=1 / weights, residual="known")
    _require_estimable(model, name, names)
    observed, placed = np.full((len(components), len(envs)), np.nan), measured[env[measured] >= 0]
    observed[individual[placed], env[placed]] = y[placed]
    known = np.r_[np.flatnonzero((env >= 0) & ~np.isnan(coded).any(axis=1)), used]
    of_slopes = np.array([origins.get(term, 0.0) for term, each in columns.items() for _ in each])
    return Analysis(
        seen.labels,
        _with_separable_terms(model, name, kernels),
        seen.rows[used],
        envs,
        names,
        observed,
        (individual[known], env[known]),
        coded[known, : coded.shape[1] - len(pcs)],
        of_slopes,
        components,
        fixed_terms,
        population.panel,
        kernels,
        population.subjects.dosages(population.imputation_error),
        *_of_genotypes(shifted.iloc[used], of_slopes, model, population),
    )


def _far_origins(covariates: pd.DataFrame) -> dict[str, float]:
    """A covariate far from zero, such as a date or an easting, would cost the solvers their digits.
    One that varies only by rounding stays as it is, and is refused as a constant."""
    return {
        str(term): x.mean()
        for term, x in covariates.select_dtypes(float).items()
        if _FAR * x.std() < abs(x.mean()) < 1e12 * x.std()
    }


def _of_genotypes(
    covariates: pd.DataFrame, origins: np.ndarray, model: Model, population: Population
) -> tuple[dict[int, MarkerCovariate], dict[int, Covariate]]:
    """The covariates that are markers, and the others that relatives share."""
    markers, inherited, start, who = {}, {}, 0, model.individual
    usual = origins + model.env_means(model.slopes).mean(axis=0)
    for term, values in covariates.items() if population.panel else ():
        assert population.panel
        columns, is_number = dict(_coded(values, np.arange(len(who)))), values.dtype.kind == "f"
        may_be_marker = is_number and not population.is_single_step
        if may_be_marker and (
            marker := as_marker(str(term), values.to_numpy(), who, population.panel)
        ):
            markers[start] = marker
        elif columns and is_inherited(columns, who, population):
            for place, name in enumerate(columns, start):
                level = None if is_number else name.removeprefix(f"{term} ")
                inherited[place] = Covariate(str(term), level, float(usual[place]))
        start += len(columns)
    return markers, inherited


def _usable(seen: Observations, measured: np.ndarray, name: str) -> tuple[np.ndarray, pd.Index]:
    """The records that can be fitted, by environment and subject; and their environments."""
    complete = seen.covariates.notna().all(axis=1).to_numpy() & ~np.isnan(seen.weights)
    used = measured[complete[measured]]
    used = used[np.lexsort((seen.individual[used], pd.factorize(seen.envs[used], sort=True)[0]))]
    log.count(f"records of {name}", len(used))
    log.count(f"rows without a value of {name}", len(seen.y) - len(measured))
    if lacking := len(measured) - len(used):
        log.warn(f"{name}: {lacking:,} records lack a covariate or weight and are not fitted")
    envs = pd.Index(np.unique(seen.envs[used]))
    if len(lost := pd.Index(seen.envs[measured]).difference(envs)) and lost[0]:
        raise PicncError(
            f"{name}: no record of {first_few(lost)} has its covariates and weight, so the whole "
            "environment would be left out. Fill them in, drop that option, or remove those rows."
        )
    if len(envs) == 1 and envs[0]:
        raise PicncError(f"{name} has records in {envs[0]!r} only. For one environment, use gblup.")
    _require_enough(name, len(used), len(envs))
    return used, envs


def _factor(codes: np.ndarray, levels: pd.Index) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, levels).remove_unused_categories()


def _variable(values: pd.Series) -> Variable:
    if values.dtype.kind == "f":
        return values.to_numpy()
    return pd.Categorical(values).remove_unused_categories()


def _coded(values: pd.Series, used: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Treatment contrasts. A level without a record has no effect, and counts as missing."""
    if values.dtype.kind == "f":
        yield str(values.name), values.to_numpy()
        return
    levels = pd.Categorical(values.iloc[used]).remove_unused_categories().categories
    for level in levels[1:]:
        yield f"{values.name} {level}", np.where(values.isin(levels), values == level, np.nan)


def _require_enough(name: str, records: int, fixed_effects: int) -> None:
    if records < fixed_effects + FEWEST_SPARE_RECORDS:
        raise PicncError(
            f"{name} has {records} usable records for {fixed_effects} fixed effects: too few to "
            "estimate variances."
        )


def _require_estimable(model: Model, name: str, fixed_names: Sequence[str]) -> None:
    if aliased := list(np.delete(fixed_names[model.envs :], model.independent_slopes())):
        raise PicncError(
            f"{name}: the fixed effects {first_few(aliased)} are constant, or follow from the "
            "environments and the covariates before them. Drop them."
        )
    if is_constant(model):
        raise PicncError(
            f"{name} does not vary beyond its fixed effects: there is nothing to predict."
        )


def _with_separable_terms(model: Model, name: str, kernels: Mapping[str, Kernel]) -> Model:
    """An optional term is fitted wherever it can be. Any other was asked for."""
    repeats = inseparable_terms(model)
    if needed := [term for term in repeats if not kernels[term.source].is_optional]:
        remedy = kernels[needed[0].source].remedy
        if needed[0].within_env and not any(
            term.source == needed[0].source for term in needed if not term.within_env
        ):
            remedy = "If the genotypes are unrelated, leave out the kinship."
        raise PicncError(
            f"{name}: the {first_few(term.name for term in needed)} kernel cannot be told from the "
            "other kernels, the fixed effects or the residual in these records. " + remedy
        )
    if len(repeats) == len(model.terms):
        raise PicncError(
            f"{name}: no genotype has records in two environments, so genotypes cannot be told "
            "from error. Give ``genotypes``, ``pedigree`` or ``se``."
        )
    return model.without(repeats)


def with_separable_lines(model: Model) -> Model:
    """For a part of the records, in which the lines may no longer recur."""
    lines = [term for term in model.terms[1:] if term.source == LINE]
    repeats = set(lines) & set(inseparable_terms(model) if lines else ())
    return model.without(repeats)
