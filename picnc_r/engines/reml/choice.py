"""Choose the REML engine, and say what its work will cost."""

from collections.abc import Sequence

from picnc_r.engines.choice import uses_r
from picnc_r.engines.reml.fast import FastReml
from picnc_r.engines.reml.model import Model, RemlEngine
from picnc_r.engines.reml.qgg import QggReml
from picnc_r.engines.room import machine_bytes, require_room
from picnc_r.running import journal
from picnc_r.running.options import Engine

_WORTH_SAYING_SECONDS = 10


def reml_engine(engine: Engine, records: int, obstacle: str | None = None) -> RemlEngine:
    """`records` is the size of the largest model to come."""
    needed = 8 * 20 * records**2
    if not obstacle and needed > machine_bytes():
        obstacle = f"qgg would need about {needed / 1e9:,.0f} GB for {records:,} records"
    return QggReml() if uses_r("REML", "qgg", engine, obstacle) else FastReml()


def announce(engine: RemlEngine, what: str, models: Sequence[Model], times: float = 1) -> float:
    """Estimate `times` fits of each model, refuse what cannot fit, and give the seconds."""
    needed = max(map(engine.bytes, models))
    require_room(needed, f"A model of {max(map(len, models)):,} records")
    seconds = times * sum(map(engine.seconds, models))
    if seconds > _WORTH_SAYING_SECONDS:
        fast = times * sum(map(FastReml().seconds, models))
        hint = f"; --engine fast would take {journal.duration(fast)}" * engine.in_r
        journal.note(
            f"{what}: about {journal.duration(seconds)} of one core and "
            f"{max(needed / 1e9, 0.1):.1f} GB a fit{hint}"
        )
    return seconds
