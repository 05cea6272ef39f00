"""Predict from a fit: held-out records, and folds named by columns."""

import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from picnc_r.core import journal
from picnc_r.core.errors import PicncError
from picnc_r.io.phenotypes import joint_labels, named_levels
from picnc_r.io.table import Table
from picnc_r.methods.mixed.model import Fit, Model, RemlEngine, Term
from picnc_r.methods.resampling import correlation
from picnc_r.workflows.breeding.study import FEWEST_SPARE_RECORDS, Analysis, is_constant

# --- Predict from a fit: every subject, or the records that it did not see.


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


# --- Validation by columns of the table: leave each level out, or predict one panel from another.


@dataclass(frozen=True, eq=False)
class Fold:
    validation: str
    level: str
    split: Split


@dataclass(frozen=True, eq=False)
class FoldColumns:
    name: str | None  # of the column whose levels are left out
    levels: np.ndarray  # '' for a row that is never left out
    panels: np.ndarray

    @classmethod
    def read(cls, table: Table, fold: str | None, across: str | None = None) -> "FoldColumns":
        blank = np.full(len(table), "", object)
        levels = named_levels(table, fold) if fold else blank
        return cls(fold, levels, joint_labels(table, [across]) if across else blank)

    def folds(self, analysis: Analysis) -> list[Fold]:
        folds = []
        for validation, level, train, test in self._partitions(analysis.rows):
            name = f"{analysis.name}: holding out {level!r}"
            split = Split(analysis.model, np.flatnonzero(train), np.flatnonzero(test), name)
            if not split.estimable.all():
                raise PicncError(
                    f"{name} leaves no record to estimate one of its fixed effects. Drop the "
                    "covariate that follows the folds or panels."
                )
            folds.append(Fold(validation, level, split))
        if not folds:
            raise PicncError(
                f"{analysis.name}: --fold or --across has a single level among the records, so "
                "nothing can be held out."
            )
        return folds

    def _partitions(self, rows: np.ndarray) -> Iterator[tuple[str, str, np.ndarray, np.ndarray]]:
        levels, panels = self.levels[rows], self.panels[rows]
        for panel in np.unique(panels):
            inside = panels == panel
            validation = f"leave one {self.name} out" + (f" in {panel}" if panel else "")
            present = np.unique(levels[inside])
            for level in filter(None, present if len(present) > 1 else ()):
                yield validation, level, inside & (levels != level), inside & (levels == level)
        for source, target in itertools.permutations(np.unique(panels), 2):
            yield f"{source} to {target}", target, panels == source, panels == target


def accuracies(y: np.ndarray, folds: list[Fold], predicted: list[np.ndarray]) -> pd.DataFrame:
    """For each validation: r over all its held-out records, and the mean r within its folds."""
    by_validation: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {}
    for fold, values in zip(folds, predicted, strict=True):
        by_validation.setdefault(fold.validation, []).append((y[fold.split.test], values))
    rows = []
    for validation, pairs in by_validation.items():
        observed, values = map(np.concatenate, zip(*pairs, strict=True))
        within = pd.Series([float(correlation(*pair)) for pair in pairs]).mean()
        rows.append((validation, len(observed), float(correlation(observed, values)), within))
    return pd.DataFrame(rows, columns=["validation", "n", "r", "r_within"])
