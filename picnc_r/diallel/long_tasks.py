"""Announce how long some tasks take; long ones get processes and survive a kill."""

from collections.abc import Callable, Sequence

from picnc_r.running import journal
from picnc_r.running.tasks import Item, Value, run_tasks

LONG_SECONDS = 20


def run_estimated(
    function: Callable[[Item], Value], items: Sequence[Item], verb: str, what: str, seconds: float
) -> list[Value]:
    wait = journal.duration(seconds / journal.active().common.cores)
    journal.note(f"{verb} {what} takes about {wait}.")
    is_long = seconds > LONG_SECONDS
    return run_tasks(function, items, verb, processes=is_long, resume=verb if is_long else None)
