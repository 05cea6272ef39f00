"""A programme over locations and years: their interactions with genotypes, and the genetic trend.

A genotype's effect at a location recurs in each year, and its effect in a year at each location
(Comstock and Moll 1963). Where later genotypes are better, BLUPs about one mean hide most of that
gain, so it gets a slope of its own (Mackay and others 2011).
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from picnc_r.core.errors import PicncError, first_few
from picnc_r.methods.genomic.components import PrincipalComponents
from picnc_r.methods.genomic.genetic_values import GeneticValues
from picnc_r.methods.genomic.study import Analysis
from picnc_r.methods.genomic.validation import Split
from picnc_r.methods.mixed.design import Design
from picnc_r.methods.mixed.equations import inseparable_terms
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.forms import Factors, Independent
from picnc_r.methods.mixed.frame import Written
from picnc_r.methods.mixed.model import Model
from picnc_r.methods.trials.estimation import restated

FIRST_YEAR = "first_year"
_FEWEST_COHORTS, _FOLLOWS = 3, 0.8

# --- Groups of environments.


def with_groups(analysis: Analysis, groups: Mapping[str, np.ndarray]) -> Analysis:
    """The analysis with an effect of its first term for each genotype in each group.

    Args:
        analysis: Under compound symmetry.
        groups: By name, such as `location`: the group of each row of the table. One that only
            repeats the environments, or has one level, adds no term.
    """
    model, frame = analysis.model, analysis.model.named
    factors = {name: pd.Categorical(labels[analysis.rows]) for name, labels in groups.items()}
    for name, factor in factors.items():
        if len(mixed := np.flatnonzero(pd.Series(factor.codes).groupby(model.env).nunique() > 1)):
            raise PicncError(
                f"The environments {first_few(analysis.envs[mixed])} have more than one {name}. "
                "Name each trial apart in the column ``env``."
            )
    codes = {
        n: f.codes.astype(int) for n, f in factors.items() if 1 < len(f.categories) < model.envs
    }
    first = model.terms[0]
    terms = [
        replace(first, name=f"{first.name}:{name}", form=Independent(), over=name, written=written)
        for name in codes
        for written in [Written([()], (frame.individual, name))]
    ]
    wider = replace(
        model,
        terms=[*model.terms, *terms],
        design=codes,
        covariates={name: Design.of_factor(own, own.max() + 1) for name, own in codes.items()},
        frame=replace(frame, variables={**factors, **frame.variables}),
    )
    return replace(analysis, model=wider.without(inseparable_terms(wider))) if terms else analysis


def by_environment(fit: Fit) -> Fit:
    """The same fit with each group's effect as a factor that loads on the group's environments, so
    that it predicts cells as any other does. Part of a joint fit does so already."""
    model, terms, theta = fit.model, [], []
    if model.is_table or fit.whole is not fit:
        return fit
    for term, own in fit.each_term():
        if term.over is not None:
            loadings = np.sqrt(own) * model.env_means(model.inner(term).dense())
            term = replace(term, form=Factors(loadings.shape[1]), over=None, written=None)
            own = loadings.T.ravel()
        terms.append(term)
        theta.append(own)
    return restated(fit, terms, theta)


class GroupedSplit(Split):
    """A hidden record also gets its genotype's effects at its location and in its year, even if its
    environment is new."""

    def __init__(self, model: Model, train: np.ndarray, test: np.ndarray, name: str) -> None:
        super().__init__(model, train, test, name)
        self._groups = {name: codes[test] for name, codes in model.design.items()}

    def predict(self, fit: Fit) -> np.ndarray:
        grouped = {term: self._groups[term.over] for term in fit.model.terms if term.over}
        found = super().predict(
            fit.with_terms(fit.model.without(grouped).terms) if grouped else fit
        )
        return found + sum(fit.effects_of(t)[self.individual, at] for t, at in grouped.items())


# --- The genetic trend.


def with_cohorts(
    covariates: pd.DataFrame,
    ids: np.ndarray,
    years: np.ndarray,
    envs: np.ndarray,
    groups: np.ndarray,
    traits: Mapping[str, np.ndarray],
) -> pd.DataFrame | None:
    """The covariates, with each genotype's date last; or None if there is no trend to estimate.

    The date is a covariate that belongs to the genotypes and follows their first years, such as the
    year of release. Failing that it is the first year itself.

    Args:
        covariates: Rows of a table by covariates.
        ids: Each row's genotype.
        years: Its year.
        envs: Its environment.
        groups: The group that it is analysed in.
        traits: The values of each, with NaN where a row has none.
    """
    first = pd.Series(years).groupby(ids).transform("min")
    rows = pd.DataFrame({"first": first, "env": envs, "group": groups})
    for _, own in (each for y in traits.values() for each in rows[~np.isnan(y)].groupby("group")):
        if (
            own["first"].nunique() < _FEWEST_COHORTS
            or own.groupby("env")["first"].nunique().max() < 2
        ):
            return None
    for name, values in covariates.select_dtypes(float).items():
        if (
            values.nunique() > 1
            and values.groupby(ids).nunique().max() == 1
            and values.corr(first) > _FOLLOWS
        ):
            return covariates.drop(columns=[name]).join(values)
    return covariates.assign(**{FIRST_YEAR: first})


def with_trend(analysis: Analysis) -> Analysis:
    """For unrelated genotypes: the last covariate is part of a genotype, wherever it is grown."""
    (individual, _), known = analysis.known_cells, analysis.known_covariates
    dates = np.full((len(analysis.observed), 1), analysis.model.slopes[:, -1].mean())
    dates[individual] = known[:, -1:]
    return replace(analysis, components=dates, known_covariates=known[:, :-1])


class ValuesWithTrend(GeneticValues):
    """The values of an analysis `with_trend`. Reliabilities compare genotypes of one date."""

    def __init__(self, analysis: Analysis, fit: Fit) -> None:
        nothing = np.empty(0)
        super().__init__(
            analysis, fit, PrincipalComponents(analysis.components, nothing, nothing, nothing)
        )
        whole, rows, dates = fit.whole, fit.contrasts, analysis.components[:, 0]
        self.mean += dates.mean() * fit.effects[-1]  # from which an index is measured
        dates, slope = dates - dates.mean(), rows[-1:].T
        # The slope's weights, in the place of Py, give its covariance with each genotype's effect.
        weights = whole.projection().weights(slope)[:, 0]
        shared = fit.with_py(weights).blups(list(self._variances))[:, -1]
        variance = rows[-1] @ whole.projection().covariance_times(slope)[:, 0]
        added = dates * (dates * variance - 2 * (shared - shared.mean()))
        self._subjects["genetic_value"] += dates * fit.effects[-1]
        self._subjects["se"] = np.sqrt((self._subjects["se"] ** 2 + added).clip(0))
