"""Trees for a trial: markers with location and year in, predictions out."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from picnc_r.breeding.analyses import Analysis
from picnc_r.breeding.population import Population
from picnc_r.engines.forest.trials import TreeData, TreeModel
from picnc_r.engines.reml.model import Model
from picnc_r.engines.room import require_room
from picnc_r.errors import PicncError, first_few
from picnc_r.running import journal
from picnc_r.running.tasks import slices


@dataclass(frozen=True, eq=False)
class TreeInputs:
    halves: np.ndarray  # subjects by markers
    factors: pd.DataFrame  # by environment

    @classmethod
    def of(cls, halves: np.ndarray, analysis: Analysis, columns: pd.DataFrame) -> "TreeInputs":
        """`columns` holds the location and year of each row, or else its environment."""
        pairs = columns.iloc[analysis.rows].assign(code=analysis.model.env).drop_duplicates()
        if len(mixed := pairs["code"][pairs["code"].duplicated()].unique()):
            raise PicncError(
                f"The environments {first_few(analysis.envs[mixed])} have more than one location "
                "or year. Name each trial apart in the --env column."
            )
        return cls(halves, pairs.set_index("code").sort_index().astype("category"))

    def predict(
        self, trees: TreeModel, training: Model, individual: np.ndarray, env: np.ndarray, seed: int
    ) -> np.ndarray:
        factors = self.factors.iloc[np.r_[training.env, env]].reset_index(drop=True)
        y = np.r_[training.y, np.full(len(env), np.nan)]
        data = TreeData(self.halves, np.r_[training.individual, individual], factors, y)
        return trees.predict(data, seed)

    def announce(self, trees: TreeModel, records: int, fits: int) -> float:
        markers, cells = self.halves.shape[1], len(self.halves) * len(self.factors)
        needed = trees.bytes(records + cells, markers)
        require_room(needed, f"{trees.method.capitalize()} on {markers:,} markers")
        seconds = fits * trees.seconds(records, markers)
        fast = fits * TreeModel(trees.method, trees.trees, in_r=False).seconds(records, markers)
        journal.note(
            f"{trees.method}: {fits} fit(s) of {trees.trees} trees on {records:,} records and "
            f"{markers:,} markers, about {journal.duration(seconds)} of one core and "
            f"{max(needed / 1e9, 0.1):.1f} GB a fit"
            + f"; --engine fast would take {journal.duration(fast)}"
            * trees.in_r
        )
        return seconds


def marker_halves(population: Population) -> np.ndarray:
    """Twice the subjects' dosages, rounded, at the markers that vary among them."""
    parts = []
    for rows in slices(len(population.dosages), 4096):
        halves = np.rint(2 * population.subjects.dosages(population.dosages[rows])).astype(np.uint8)
        parts.append(halves[np.ptp(halves, axis=1) > 0])
    return np.ascontiguousarray(np.vstack(parts).T)
