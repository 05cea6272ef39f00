"""Announce how long some tasks take; long ones get processes and survive a kill."""

from collections.abc import Callable, Sequence

from picnc_r.running import journal
from picnc_r.running.tasks import is_long, run_tasks
from picnc_r.running.workers import Item, Value


def run_estimated(
    function: Callable[[Item], Value], items: Sequence[Item], verb: str, what: str, seconds: float
) -> list[Value]:
    wait = journal.duration(seconds / journal.active().common.cores)
    journal.note(f"{verb} {what} takes about {wait}.")
    long = is_long(seconds)
    return run_tasks(function, items, verb, processes=long, resume=verb if long else None)
