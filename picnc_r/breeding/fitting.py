"""Run many fits, and predict from one."""

import copy
import hashlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from picnc_r.breeding.analyses import FEWEST_SPARE_RECORDS, Analysis, is_constant
from picnc_r.engines.reml.choice import announce
from picnc_r.engines.reml.model import Fit, Model, RemlEngine, Term
from picnc_r.errors import PicncError
from picnc_r.running.tasks import run_tasks

Item = TypeVar("Item")
Value = TypeVar("Value")

_WORTH_PROCESSES_SECONDS = 20
_WORTH_ALL_CORES = 4000  # individuals


def steady_rounding(individuals: int) -> AbstractContextManager[Any]:
    """One BLAS thread gives the same last digits on any machine; only large matrices need more."""
    return threadpool_limits(1) if individuals < _WORTH_ALL_CORES else nullcontext()


def run_fits(
    in_r: bool,
    function: Callable[[Item], Value],
    items: Sequence[Item],
    description: str,
    seconds: float,
    resume: str | None = None,
) -> list[Value]:
    """R fits one model at a time, so it gets processes where they repay their start."""
    long = seconds > _WORTH_PROCESSES_SECONDS
    processes, in_turn = in_r and long, in_r and not long
    resume = resume if long else None
    return run_tasks(
        function, items, description, processes=processes, threaded=in_turn, resume=resume
    )


def checkpoint_name(analysis: Analysis, part: object) -> str:
    """Safe as a file name, whatever the trait is called."""
    return hashlib.sha256(repr((analysis.labels, part)).encode()).hexdigest()[:16]


def fit_all(
    engine: RemlEngine, models: Sequence[Model], description: str, reported: bool = False
) -> list[Fit]:
    if not models:
        return []
    seconds, fit = announce(engine, description, models), partial(_fit, engine, reported)
    if len(models[0].terms[0].kernel if models[0].terms else ()) >= _WORTH_ALL_CORES:
        return list(map(fit, models))
    # A reported fit stays in this process, so that its R object is within reach.
    return run_fits(engine.in_r, fit, models, description, 0 if reported else seconds)


def _fit(engine: RemlEngine, reported: bool, model: Model) -> Fit:
    if model.terms or model.residual_by_env:
        return engine.fit(model, reported=reported)
    root = model.residual_scale**-0.5
    basis, triangle = np.linalg.qr(model.fixed * root[:, None])
    effects = np.linalg.solve(triangle, basis.T @ (model.y * root))
    errors, freedom = (model.y - model.fixed @ effects) * root, len(model) - len(effects)
    variance = errors @ errors / freedom
    loglik = np.log(root).sum() - np.log(np.abs(triangle.diagonal())).sum()
    loglik -= freedom * (np.log(variance) + 1) / 2
    covariance = np.array([[2 * variance**2 / freedom]])
    py = errors * root / variance
    return Fit(np.array([variance]), covariance, np.array([False]), loglik, effects, py)


def _py_by_cell(model: Model, fit: Fit, envs: int) -> np.ndarray:
    """Py as individuals by environments, 0 where there is no record."""
    cells = np.zeros((len(model.terms[0].kernel), envs))
    cells[model.individual, model.env] = fit.py
    return cells


def _genetic_values(
    terms: Sequence[Term], fit: Fit, py: np.ndarray, who: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """Individuals by environments: the sum over terms of variance times K Py."""
    values = np.zeros(py[who].shape)
    for term, variance in zip(terms, fit.variances, strict=False):
        if variance:
            weights = py if term.within_env else py.sum(axis=1, keepdims=True)
            values += variance * (term.kernel[who] @ weights)
    return values


def fitted_values(analysis: Analysis, fit: Fit, components: np.ndarray) -> np.ndarray:
    """Every subject in every environment."""
    py = _py_by_cell(analysis.model, fit, len(analysis.envs))
    genetic = _genetic_values(analysis.model.terms, fit, py)
    return analysis.fixed_part(fit.effects, components) + genetic


class Split:
    """A model without its hidden records, and what predicting them takes. No hidden y is kept."""

    def __init__(self, model: Model, train: np.ndarray, test: np.ndarray, name: str) -> None:
        self.training, columns = model.subset(train)
        if len(train) < len(columns) + FEWEST_SPARE_RECORDS or is_constant(self.training):
            raise PicncError(
                f"{name} leaves {len(train)} records to train on, too few or all alike."
            )
        self.test, self._envs = test, int(model.env.max()) + 1
        self.individual, self.env = model.individual[test], model.env[test]
        self._fixed = model.fixed[test][:, columns]
        # A dropped effect does no harm if, in the hidden records too, it follows from the others.
        dropped = np.delete(model.fixed, columns, axis=1)
        implied = self._fixed @ np.linalg.lstsq(self.training.fixed, dropped[train])[0]
        self.estimable = np.isclose(implied, dropped[test], atol=1e-6).all(axis=1)

    def with_terms(self, terms: Sequence[Term]) -> "Split":
        other = copy.copy(self)
        other.training = self.training.with_terms(terms)
        return other

    def predict(self, fit: Fit, terms: Sequence[Term]) -> np.ndarray:
        py = _py_by_cell(self.training, fit, self._envs)
        genetic = _genetic_values(terms, fit, py, self.individual)
        predicted = self._fixed @ fit.effects + genetic[np.arange(len(self.test)), self.env]
        return np.where(self.estimable, predicted, np.nan)


def held_out(engine: RemlEngine, split: Split) -> np.ndarray:
    return split.predict(engine.fit(split.training), split.training.terms)


def correlation(observed: np.ndarray, predicted: np.ndarray) -> float:
    """Pearson's r. A model that predicts one value for all has an accuracy of 0."""
    if len(observed) < 3 or not np.ptp(observed):
        return np.nan
    return float(np.corrcoef(observed, predicted)[0, 1]) if np.ptp(predicted) else 0.0
