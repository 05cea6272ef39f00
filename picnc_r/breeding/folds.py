"""Validation by columns of the table: leave each level out, or predict one panel from another."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from picnc_r.breeding.analyses import Analysis
from picnc_r.breeding.prediction import Split
from picnc_r.errors import PicncError
from picnc_r.io.phenotypes import joint_labels, named_levels
from picnc_r.io.table import Table
from picnc_r.stats.prediction import correlation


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
