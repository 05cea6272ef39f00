"""Fit many models, and test their terms: random ones by likelihood ratios, fixed ones by F."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest

import numpy as np
import pandas as pd

from picnc_r.core.workers import ALL_CORES, Workers
from picnc_r.methods.genomic.kernel import Kernel
from picnc_r.methods.genomic.study import LINE, Analysis
from picnc_r.methods.mixed.engines import RemlEngine, announce_reml, fits_run_in
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.inference import FTest, Inference
from picnc_r.methods.mixed.model import Model
from picnc_r.methods.trials.estimation import steadied
from picnc_r.methods.trials.field_fit import MOST_TESTED

WORTH_ALL_CORES = 4000  # individuals; such fits are made one at a time
_FEW_RECORDS = 500


def fit_all(
    engine: RemlEngine,
    models: Sequence[Model],
    description: str,
    workers: Workers = ALL_CORES,
    *,
    reported: bool = False,
    starts: Sequence[np.ndarray | None] = (),
) -> list[Fit]:
    """A fit of each model, after saying what they will cost.

    Args:
        engine: Our solver or R's package.
        models: Independent of each other.
        description: Of the work, for messages.
        workers: Who shares it out.
        reported: As `RemlEngine.fit` takes it.
        starts: The parameters to start each from, if any.
    """
    if not models:
        return []
    seconds = announce_reml(engine, description, models)
    fit, tasks = partial(_fit, engine, reported), list(zip_longest(models, starts))
    if len(np.unique(models[0].individual)) >= WORTH_ALL_CORES and not models[0].is_sparse:
        return list(map(fit, tasks))
    # A reported fit of R's stays in this process, so that its R object is within reach.
    runs_in = fits_run_in(engine, models[0])
    stays = reported and runs_in == "r"
    fits = workers.run_tasks(fit, tasks, description, runs_in, 0 if stays else seconds)
    return [replace(fit, model=model) for fit, model in zip(fits, models, strict=True)]


def _fit(engine: RemlEngine, reported: bool, task: tuple[Model, np.ndarray | None]) -> Fit:
    return engine.fit(task[0], reported=reported, start=task[1])


def fit_and_reduce(
    engine: RemlEngine,
    models: Sequence[Model],
    description: str,
    workers: Workers = ALL_CORES,
    *,
    reported: bool = False,
) -> list[tuple[Fit, dict[str, Fit]]]:
    """The fit of each model, and its fits without each term, by that term's name. An effect takes
    its interaction with it. The arguments are as in `fit_all`."""
    fits, testing = (
        fit_all(engine, models, description, workers, reported=reported),
        "Testing terms",
    )
    found = list(zip(fits, _reduced_fits(engine, fits, testing, workers), strict=True))
    for k, (fit, reduced) in enumerate(found):
        # With few records the likelihood may have two peaks, and a smaller model find the higher.
        best = max(reduced.values(), key=lambda other: other.loglik, default=fit)
        if best.loglik > fit.loglik + 1e-4:
            start = best.with_terms(fit.model.terms).theta
            if (again := engine.fit(fit.model, reported=reported, start=start)).loglik > fit.loglik:
                found[k] = again, _reduced_fits(engine, [again], testing, workers)[0]
    return found


def _reduced_fits(
    engine: RemlEngine, fits: Sequence[Fit], description: str, workers: Workers
) -> list[dict[str, Fit]]:
    reduced: list[dict[str, Fit]] = [{} for _ in fits]
    pending = []
    for found, fit in zip(reduced, fits, strict=True):
        terms = fit.model.terms
        for term in terms:
            alike = [t for t in terms if t.source == term.source]
            dropped = [term] if term.within_env else alike
            found[term.name] = fit.with_terms([t for t in terms if t not in dropped])
            if not fit.is_zero(dropped):
                pending.append((found, term.name))
    # Loadings are slow to find, so those of a genome-wide term start where they were. That may not
    # be the highest peak, so a small model also starts afresh.
    tasks: list[tuple[dict[str, Fit], str, np.ndarray | None]] = []
    for found, name in pending:
        smaller = found[name]
        is_slow = any(t.factors and t.source != LINE for t in smaller.model.terms)
        if is_slow:
            tasks.append((found, name, smaller.theta))
        if not is_slow or len(smaller.model) <= _FEW_RECORDS:
            tasks.append((found, name, None))
    models, starts = [found[name].model for found, name, _ in tasks], [task[2] for task in tasks]
    refitted = zip(fit_all(engine, models, description, workers, starts=starts), tasks, strict=True)
    for fit, (found, name, _) in sorted(refitted, key=lambda pair: pair[0].loglik):
        found[name] = fit
    return reduced


def likelihood_ratios(fit: Fit, reduced: Mapping[str, Fit]) -> pd.DataFrame:
    """`term lrt p p_chisq1 variances`, for a fit against each from `fit_and_reduce`.

    A variance cannot be negative, so under the null each is zero half of the time, and `p` is from
    that mixture of chi-squares (Self and Liang 1987). `variances` counts the parameters dropped.
    A kernel that was chosen on these records has no p.
    """
    from scipy.special import chdtrc

    def variances(of: Fit) -> int:
        return sum(parameter.kind == "variance" for parameter in of.model.parameters)

    rows = []
    for name, other in reduced.items():
        lrt = max(2 * (fit.loglik - other.loglik), 0.0)
        dropped = fit.free_parameters - other.free_parameters
        bounded = variances(fit) - variances(other)
        shares = [math.comb(bounded, zeros) / 2**bounded for zeros in range(bounded + 1)]
        freedom = dropped + fit.freedom_over(other) - np.arange(bounded + 1)
        p = float(np.dot(shares, chdtrc(freedom.clip(1), lrt) * (freedom > 0)))
        is_chosen = Kernel.kinds.get(name, Kernel).is_chosen
        tests = (np.nan, np.nan) if is_chosen else (p if lrt else 1.0, chdtrc(1, lrt))
        rows.append((name, lrt, *tests, dropped))
    return pd.DataFrame(rows, columns=["term", "lrt", "p", "p_chisq1", "variances"])


class FixedTerms:
    """The fixed effects of an analysis: a mean for each environment, and then slopes.

    Args:
        analysis: Which names them.
        fit: Of its model.
    """

    def __init__(self, analysis: Analysis, fit: Fit) -> None:
        # Without a residual variance, a centred kinship would leave the means no error at all.
        is_exact = fit.at_boundary[fit.model.spans[-1]].any()
        self._analysis, self._fit = analysis, steadied(fit) if is_exact else fit
        # Variances by environment may be moderated, and so not at the likelihood's own peak.
        is_plain = all(parameter.env is None for parameter in fit.model.parameters)
        whole, self._rows = self._fit.whole, fit.contrasts
        self._inference = Inference(whole, observed=None if is_plain and whole is fit else False)
        self._columns = (self._rows != 0).argmax(axis=1)
        # The means are given where each covariate is zero.
        envs, self._to_zero = fit.model.envs, np.eye(len(self._rows))
        self._to_zero[:envs, envs:] = -analysis.origins
        self._rows = self._to_zero @ self._rows

    def effects(self) -> pd.DataFrame:
        """`effect term estimate se df t p`. Means are not tested against zero, and where they are
        many they have the residual's degrees of freedom, not Satterthwaite's."""
        model, terms = self._fit.model, self._analysis.fixed_terms
        rows, plain = self._rows, 0 if model.envs <= MOST_TESTED else model.envs
        tests = self._inference.t_tests(rows[plain:])
        table = (
            tests[["se", "df", "t", "p"]].set_axis(tests.index + plain).reindex(range(len(rows)))
        )
        table.loc[: plain - 1, "se"] = np.sqrt(self._inference.variances(rows[:plain]))
        table.loc[: plain - 1, "df"] = len(model) - len(rows)
        table.loc[: model.envs - 1, ["t", "p"]] = np.nan
        term = np.repeat(list(terms), list(map(len, terms.values())))
        estimates = self._to_zero @ self._fit.effects
        named = {"effect": self._analysis.fixed_names, "term": term, "estimate": estimates}
        return pd.DataFrame(named).join(table)

    def covariance(self) -> np.ndarray:
        """Effects by effects."""
        return self._inference.covariance(self._rows)

    def anova(self) -> pd.DataFrame:
        """`term df den_df F p`: that the environments are alike, and that each other term is 0."""
        rows = [
            (term, *self._inference.term_test(self._columns[columns], equal=k == 0))
            for k, (term, columns) in enumerate(self._analysis.fixed_terms.items())
            if k or len(columns) > 1
        ]
        return pd.DataFrame(rows, columns=["term", *FTest._fields])


def residual_table(analysis: Analysis, fit: Fit) -> pd.DataFrame:
    """`id env observed fitted residual` for each record. As in lme4, the fitted value has all the
    random effects. A single environment has no column."""
    model, frame = fit.model, analysis.model.named
    factors = (
        {"id": frame.individual, "env": frame.env} if model.envs > 1 else {"id": frame.individual}
    )
    table = pd.DataFrame({key: np.asarray(frame.variables[name]) for key, name in factors.items()})
    residuals = fit.py * model.residual_variances(fit.theta)
    return table.assign(observed=model.y, fitted=model.y - residuals, residual=residuals)
