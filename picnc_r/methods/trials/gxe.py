"""Genotype by environment: the structures on offer, and the choice among them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.core.errors import PicncError, first_few
from picnc_r.methods.genomic.study import LINE, Analysis
from picnc_r.methods.mixed.engines import FastReml, RemlEngine
from picnc_r.methods.mixed.equations import least_squares_residuals
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.forms import Diagonal, Factors
from picnc_r.methods.mixed.model import Model
from picnc_r.methods.mixed.reml import NoConvergenceError
from picnc_r.methods.trials.environments import has_own_parameters
from picnc_r.methods.trials.estimation import TrialEngine
from picnc_r.methods.trials.odd_records import shared_variance

_FACTORS = {"cs": 0, "diag": 0} | {f"fa{count}": count for count in range(1, 9)}
_FEWEST_RECORDS = 5  # in an environment that has variances of its own
_RECORDS_A_PARAMETER = 10  # `auto` tries no richer model
_MOST_PARAMETERS = 1000
_ROUNDING = 1e-11

GxeName = Literal["cs", "diag", "fa1", "fa2", "fa3", "fa4", "fa5", "fa6", "fa7", "fa8", "auto"]


@dataclass(frozen=True)
class Gxe:
    """How genetic effects covary across environments (Smith, Cullis and Thompson 2001).

    The models that its methods take have compound symmetry: each kernel has a main effect and an
    interaction with environments.

    Args:
        gxe: That, a variance for each environment, so many common factors, or the best by AIC.
        env_residuals: Whether each environment has a residual variance of its own, by plain REML.
            If None, it has a moderated one, except under compound symmetry.
        negative: Whether compound symmetry may have a negative covariance.
    """

    gxe: GxeName = "cs"
    env_residuals: bool | None = None
    negative: bool = False

    def engine(self, engine: RemlEngine) -> RemlEngine:
        """That engine, estimating as this structure asks."""
        is_plain = not self.by_env
        return TrialEngine(engine, self.env_residuals is None, self.negative and is_plain)

    @property
    def by_env(self) -> bool:
        """Whether environments may have parameters of their own."""
        return self.gxe != "cs" or bool(self.env_residuals)

    def require_support(self, analysis: Analysis) -> None:
        """Raise `PicncError` if its records cannot estimate this structure."""
        model, name = analysis.model, analysis.name
        if self.env_residuals and model.residual == "known":
            raise PicncError("``se`` gives every error variance already. Drop ``env_residuals``.")
        lacking = _without_a_variance(model, analysis.envs)
        if lacking and (self.env_residuals or self.gxe not in ("cs", "auto")):
            option = "``env_residuals``" if self.env_residuals else f"``gxe={self.gxe}``"
            raise PicncError(f"{name}: {lacking}. Remove them, or drop {option}.")
        if not _is_identified(_FACTORS.get(self.gxe, 0), model.envs):
            raise PicncError(
                f"{name} has {model.envs} environments, whose variances and covariances are too "
                f"few to estimate ``gxe={self.gxe}``. Take fewer factors, or ``gxe=auto``."
            )

    def applied(self, model: Model, name: str) -> Model:
        """The model under that structure. It has compound symmetry, and its first term is the one
        that changes: the genome-wide kernel or, without one, the line."""
        (first, *others), by_env = model.terms, name != "cs"
        if by_env:
            others = [
                replace(term, form=Diagonal()) if term.source == first.source else term
                for term in others
            ]
        if factors := _FACTORS[name]:
            first = replace(first, form=Factors(factors))
            # What markers miss of a line also counts for more in some environments than in others.
            others = [
                replace(t, form=Factors(1)) if t.source == LINE and not t.within_env else t
                for t in others
            ]
        by_env = by_env if self.env_residuals is None else self.env_residuals
        residual = "by env" if by_env and model.residual == "one" else model.residual
        return replace(model, terms=[first, *others], residual=residual)

    def compared(self, model: Model) -> dict[str, Fit]:
        """Ever richer structures, until another factor no longer lowers AIC."""
        engine = self.engine(FastReml())
        fits = {"cs": engine.fit(self.applied(model, "cs"))}
        if _without_a_variance(model, pd.RangeIndex(model.envs)):
            return fits
        most = usual = min(len(model) / _RECORDS_A_PARAMETER, _MOST_PARAMETERS)
        for name, factors in list(_FACTORS.items())[1:]:
            candidate = self.applied(model, name)
            if not _is_identified(factors, model.envs) or len(candidate.parameters) > most:
                break
            try:
                fit = engine.fit(candidate)
            except NoConvergenceError:
                break
            if _lacks_a_factor(fit, lambda: fits["cs"]):
                most = _MOST_PARAMETERS
                continue
            fits[name], most = fit, usual
            if factors > 1 and _best_of(fits) != name:
                break
        return fits

    def fit(self, engine: RemlEngine, model: Model) -> Fit:
        """The model's fit under this structure, chosen from these records alone."""
        engine = self.engine(engine)
        if self.gxe != "auto":
            return engine.fit(self.applied(model, self.gxe))
        fits = self.compared(model)
        best = fits[_best_of(fits)]
        return engine.fit(best.model, start=best.theta)

    def chosen(self, analysis: Analysis) -> tuple[Analysis, dict[str, pd.DataFrame]]:
        """The analysis under its structure and, if that was chosen, the table of the candidates."""
        if self.gxe != "auto":
            return replace(analysis, model=self.applied(analysis.model, self.gxe)), {}
        fits = self.compared(analysis.model)
        best = _best_of(fits)
        log.note(f"{analysis.name}: ``gxe={best}`` has the lowest AIC of {first_few(fits, 10)}")
        if lacking := _without_a_variance(analysis.model, analysis.envs):
            log.note(f"  {lacking}. Remove them to try the richer structures.")
        rows = [(name, f.free_parameters, f.llf, f.aic, name == best) for name, f in fits.items()]
        table = pd.DataFrame(rows, columns=["gxe", "parameters", "loglik", "aic", "chosen"])
        return replace(analysis, model=fits[best].model), {"gxe_models": table}


def _without_a_variance(model: Model, envs: pd.Index) -> str:
    """Names any environments that cannot have their own. One in which the trait does not vary,
    such as a site without the disease, would take all the others' errors to zero with its own."""
    records = pd.Series(model.y).groupby(model.env).agg(["size", "min", "max"]).set_axis(envs)
    if len(small := envs[records["size"] < _FEWEST_RECORDS]):
        return (
            f"{first_few(small)} have under {_FEWEST_RECORDS} records, too few for a variance of "
            "their own"
        )
    if len(flat := envs[records["max"] - records["min"] <= _ROUNDING * np.abs(model.y).max()]):
        return (
            f"the trait does not vary in {first_few(flat)}, so they have no variance of their own"
        )
    return ""


def _best_of(fits: dict[str, Fit]) -> str:
    return min(fits, key=lambda name: fits[name].aic)


def _lacks_a_factor(fit: Fit, symmetric: Callable[[], Fit]) -> bool:
    """With none, the main effect is no larger than the least varied environment allows. With too
    few, the markers' may all go to contrasts between environments. Overall performance then falls
    to the line's own effect, and the breeding values say nothing of it."""
    if not fit.loadings and has_own_parameters(fit.model):
        model, main = fit.model, _overall_variances(fit).sum()
        total = np.var(least_squares_residuals(model, model.y[:, None]))
        return bool(shared_variance(model) > max(2 * main, total / 10))
    if not any(term.factors and term.source != LINE for term in fit.model.terms):
        return False
    share = _explained_by_relatives(fit)
    return share < 1 / 4 and _explained_by_relatives(symmetric()) > max(4 * share, 1 / 4)


def _explained_by_relatives(fit: Fit) -> float:
    """Their share of the variance of overall performance."""
    totals = _overall_variances(fit)
    return float(totals[0] / totals.sum()) if totals.any() else 0.0


def _overall_variances(fit: Fit) -> np.ndarray:
    """Of what relatives share, and of the line's own effect."""
    totals = np.zeros(2)
    for term, own in fit.each_term():
        if not term.within_env:
            overall = term.covariance(own, fit.model.envs).mean()
            totals[int(term.source == LINE)] += term.structure.spread * overall
    return totals


def warn_of_too_few_factors(symmetric: Analysis, fit: Fit) -> None:
    """`fit` is of the analysis under any structure."""
    if not _lacks_a_factor(fit, lambda: FastReml().fit(symmetric.model)):
        return
    if not fit.loadings:
        log.warn(
            f"{symmetric.name}: this model has one main effect for environments whose scales "
            "differ, and the least varied holds it down. Overall performance is then ranked "
            "poorly. Take ``gxe=auto``, without ``env_residuals``."
        )
    else:
        log.warn(
            f"{symmetric.name}: these factors all describe contrasts between environments, and "
            "leave overall performance to `line`. Breeding values, crosses and untested genotypes "
            "are then predicted poorly. Take one more factor, or ``gxe=auto``."
        )


def _is_identified(factors: int, envs: int) -> bool:
    """Ledermann's bound: no more parameters than there are variances and covariances."""
    return factors < envs and (envs - factors) ** 2 >= envs + factors
