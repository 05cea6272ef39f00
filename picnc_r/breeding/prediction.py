"""Predict from a fit: every subject, or the records that it did not see."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from picnc_r.breeding.analyses import FEWEST_SPARE_RECORDS, Analysis, is_constant
from picnc_r.engines.reml.model import Fit, Model, RemlEngine, Term
from picnc_r.errors import PicncError
from picnc_r.running import journal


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
    return held_out_with_fit(engine, split)[0]


def held_out_with_fit(engine: RemlEngine, split: Split) -> tuple[np.ndarray, Fit]:
    fit = engine.fit(split.training)
    if has_no_genetic_variance(split.training, fit):
        journal.warn(
            "The genetic variance is zero in some training folds. They predict only their fixed "
            "effects, and their accuracy within the fold counts as 0."
        )
    return split.predict(fit, split.training.terms), replace(fit, from_r={})


def has_no_genetic_variance(model: Model, fit: Fit) -> bool:
    return bool(fit.at_boundary[: len(model.terms)].all())
