"""What a fit over environments says of the genotypes: where each does well, and how steadily."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd

from picnc_r.core.memory import require_memory
from picnc_r.methods.genomic.genetic_values import GeneticValues
from picnc_r.methods.genomic.index import ranked
from picnc_r.methods.genomic.study import Analysis
from picnc_r.methods.mixed.design import Design
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.inference import Nearby, most_shift
from picnc_r.methods.mixed.structures import Structure
from picnc_r.methods.trials.environments import has_own_parameters
from picnc_r.methods.trials.estimation import steadied
from picnc_r.methods.trials.seasons import by_environment

_NEGLIGIBLE = 0.04  # of an error variance, and so 2% of a standard error
_MISFIT_BY_CHANCE = 0.01
_PRIOR_FREEDOM = 4  # what the other genotypes count for, in environments


def cell_predictions(analysis: Analysis, fit: Fit, ids: pd.Index) -> pd.DataFrame:
    """`id env observed predicted se`, for every subject in every environment.

    The errors allow for those of the variances (Kackar and Harville 1984), unless there are only a
    few of those, and they add under 2%.

    Args:
        analysis: Its records and covariates.
        fit: Of its model.
        ids: The subjects' names.
    """
    predicted, steady = analysis.fitted_values(by_environment(fit)), steadied(fit)
    errors = _errors(analysis, steady)
    if steady is not fit:
        errors += (analysis.fitted_values(by_environment(steady)) - predicted) ** 2
    individual, env = np.indices(analysis.observed.shape).reshape(2, -1)
    cells = {
        "observed": analysis.observed,
        "predicted": predicted,
        "se": errors.clip(0) ** 0.5,
    }
    named = {"id": ids[individual], "env": analysis.envs[env]}
    return pd.DataFrame(named | {name: values.ravel() for name, values in cells.items()})


def _errors(analysis: Analysis, grouped: Fit) -> np.ndarray:
    fit = by_environment(grouped)
    model, is_alone = fit.model, fit.whole is fit
    if is_alone and (grouped.model.is_table or model.is_sparse):
        errors = fit.cell_errors(analysis.slopes_in)
    else:
        terms = [_Covariances(term.structure, *fit.with_records(term)) for term in model.terms]
        errors = _errors_by_records(analysis, grouped, terms)
    errors = errors + _from_misfit(fit, errors)
    if not np.isfinite(grouped.whole.covariance).any():
        return errors
    added = Nearby.of(grouped).error(lambda moved: analysis.fitted_values(by_environment(moved)))
    added = added.clip(0, most_shift(model) ** 2)
    if is_alone and not has_own_parameters(model) and added.mean() < _NEGLIGIBLE * errors.mean():
        return errors
    return errors + added


def _from_misfit(fit: Fit, errors: np.ndarray) -> np.ndarray:
    """What to add to the cells' `errors` in an environment whose residuals are clearly too large,
    as where it varies more than the model allows. The excess may be genetic or error. A record's
    cell takes whichever would make it miss by more, and an empty cell takes all of it."""
    from scipy.special import chdtrc

    model, cells = fit.model, (fit.model.individual, fit.model.env)
    noise, counts = model.residual_variances(fit.theta), np.bincount(model.env)
    expected = (noise - errors[cells]).clip(0)  # a residual's variance
    squares, freedom = (
        np.bincount(model.env, x / noise) for x in ((noise * fit.py) ** 2, expected)
    )
    ratios = np.divide(squares, freedom, out=np.ones(len(counts)), where=freedom >= 1)
    excess = (ratios - 1) * (chdtrc(counts, counts * ratios) < _MISFIT_BY_CHANCE)
    reach = errors + np.bincount(model.env, noise) / counts
    reach[cells] = np.maximum(errors[cells], expected)
    return excess * reach


class _Covariances(NamedTuple):
    """A term's, in each environment, for a relationship of 1."""

    structure: Structure
    with_records: np.ndarray
    own: np.ndarray


def _errors_by_records(analysis: Analysis, fit: Fit, terms: Sequence[_Covariances]) -> np.ndarray:
    """Subjects by environments, with P written out."""
    whole, contrasts, who = fit.whole, fit.contrasts, fit.recorded
    envs, found = len(analysis.envs), []
    require_memory(24 * len(who) ** 2, f"The errors of {len(who):,} records' predictions")
    p = whole.precision_of(Design.of_factor(np.arange(len(who)), len(who)))
    weights = whole.projection().weights(contrasts.T)
    covariance = contrasts @ whole.projection().covariance_times(contrasts.T)
    # A main effect covaries with all the records, but alike in every environment.
    is_main = [bool((term.with_records == term.with_records[0]).all()) for term in terms]
    local = list(compress(terms, np.logical_not(is_main)))
    main = np.zeros((len(analysis.observed), len(who)))
    for term in compress(terms, is_main):
        main += term.structure.matrix[:, who] * term.with_records[0]
    images, main_weights = main @ p, main @ weights
    of_main = (images * main).sum(axis=1)
    for env in range(envs):
        rows = np.flatnonzero(np.any([term.with_records[env] for term in local], axis=0))
        shared, slopes = np.zeros((len(main), len(rows))), analysis.slopes_in(env)
        for term in local:
            shared += term.structure.matrix[:, who[rows]] * term.with_records[env, rows]
        errors = sum(term.structure.diagonal * term.own[env] for term in terms) - of_main
        errors -= ((2 * images[:, rows] + shared @ p[np.ix_(rows, rows)]) * shared).sum(axis=1)
        fixed = np.c_[np.tile(np.eye(1, envs, env), (len(slopes), 1)), slopes]
        with_fixed = fixed @ covariance - 2 * (main_weights + shared @ weights[rows])
        found.append(errors + (with_fixed * fixed).sum(axis=1))
    return np.column_stack(found)


def ranking(fit: Fit, values: GeneticValues, ids: pd.Index, sign: int = 1) -> pd.DataFrame:
    """The subjects by their overall performance, the best first.

    Args:
        fit: Over environments.
        values: Of that fit.
        ids: The subjects' names.
        sign: -1 if less is better.
    """
    model, table = fit.model, pd.DataFrame({"id": ids})
    table = table.join(values.of_subjects()).join(values.breeding_values())
    table["environments"] = np.bincount(model.individual, minlength=len(table))
    if any(term.within_env or term.factors > 1 for term in model.terms):
        table["stability"] = stability(fit)
    # Without genetic variance all predictions tie, and only the records can order the genotypes.
    centred = sign * (model.y - model.env_means(model.y[:, None])[model.env, 0])
    merit = np.bincount(model.individual, centred, len(table)) / table["environments"].clip(1)
    return ranked(table.iloc[np.argsort(-merit, kind="stable")], sign)


def winners(cells: pd.DataFrame, sign: int = 1, count: int = 3) -> pd.DataFrame:
    """The best predicted among the genotypes that each environment had. The records break ties.

    Args:
        cells: From `cell_predictions`.
        sign: -1 if less is better.
        count: How many to list for each environment.
    """
    grown = cells.dropna(subset="observed")
    order = grown.sort_values(
        ["env", "predicted", "observed"], ascending=[True, sign < 0, sign < 0]
    )
    best = order.assign(rank=order.groupby("env").cumcount() + 1).query(f"rank <= {count}")
    return best[["env", "rank", "id", "predicted", "se", "observed"]]


def stability(fit: Fit) -> np.ndarray:
    """For each subject, the SD of its records about what its own level leads one to expect.

    This is Shukla's (1972) measure, in which an environment that only spreads the genotypes wider,
    or is noisy for all of them, adds nothing. It is drawn towards the common value as far as the
    records are few, on the cube root's scale, where chance strays as far up as down. It is NaN
    for a subject with fewer than two records.
    """
    model, who, size = fit.model, fit.model.individual, len(fit.model.terms[0].structure)
    shared = [(t, t.loadings(own, model.envs)) for t, own in fit.each_term() if not t.within_env]
    with_overall = sum(term.structure.spread * each @ each.mean(axis=0) for term, each in shared)
    slopes = np.where(np.any(with_overall), with_overall, np.ones(model.envs))[model.env]
    residuals, lengths = model.y - model.fixed.times(fit.effects), np.bincount(who, slopes**2)[who]
    weights = np.divide(slopes, lengths, out=0 * slopes, where=lengths > 0)
    squares = (residuals - weights * np.bincount(who, slopes * residuals)[who]) ** 2
    left = (1 - weights * slopes).clip(1e-12)  # of each record's degree of freedom
    common = squares.sum() / left.sum()
    prior = _PRIOR_FREEDOM
    by_env = (np.bincount(model.env, squares) + prior * common) / (
        np.bincount(model.env, left) + prior
    )
    freedom = np.bincount(who, minlength=size) - 1.0
    freedom[freedom < 1] = np.nan
    roots = np.cbrt(np.bincount(who, squares / by_env[model.env], size) / freedom)
    shrunk = 1 + (roots - 1 + 2 / (9 * freedom)) * freedom / (freedom + prior)
    return np.asarray(np.sqrt(common * shrunk**3))
