"""Choose the forest engine."""

from picnc_r.engines.choice import uses_r
from picnc_r.engines.forest.batches import ForestEngine
from picnc_r.engines.forest.fast import FastForest
from picnc_r.engines.forest.ranger import RangerForest
from picnc_r.running.options import Engine


def forest_engine(
    engine: Engine, step: str = "Forest", obstacle: str | None = None
) -> ForestEngine:
    return RangerForest() if uses_r(step, "ranger", engine, obstacle) else FastForest()
