"""Run independent tasks on threads, local processes or a Dask cluster."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from picnc_r.running import journal
from picnc_r.running.cluster import finished_on_cluster
from picnc_r.running.workers import Item, Task, Value, heard, local_workers
from picnc_r.running.workspace import CHECKPOINT, written_whole

_LONG_SECONDS = 20


def is_long(seconds: float) -> bool:
    """Whether work repays the start of processes, and is worth resuming."""
    return seconds > _LONG_SECONDS


def run_tasks(
    function: Callable[[Item], Value],
    items: Sequence[Item],
    description: str,
    *,
    processes: bool = False,
    threaded: bool = False,
    resume: str | None = None,
) -> list[Value]:
    """`function` of each item, in order, each on one core, behind a progress bar.

    Threads suit code that frees the GIL (BLAS, torch, Numba's nogil). R and plain Python need
    `processes`. `threaded` tasks share out the cores themselves, so one machine runs them in turn.
    With `resume`, a name unique within the command, finished tasks survive a kill.
    """
    workers = 1 if threaded else journal.active().common.cores
    run = partial(_run, function, description, workers, processes)
    if not resume:
        return run(items, lambda index, value: None)
    folder, name = journal.active().workspace.folder, f"{resume}-{journal.state()}"
    paths = [folder / f"{name}-{index}{CHECKPOINT}" for index in range(len(items))]
    missing = [index for index, path in enumerate(paths) if not path.exists()]
    if len(missing) < len(items):
        journal.note(f"{description}: resuming after {len(items) - len(missing)} finished parts")

    def keep(index: int, value: Value) -> None:
        with written_whole(paths[missing[index]]) as file, file.open("wb") as handle:
            pickle.dump(value, handle, protocol=5)

    todo = [items[index] for index in missing]
    fresh = dict(zip(missing, run(todo, keep), strict=True))
    return [fresh[i] if i in fresh else _restore(path) for i, path in enumerate(paths)]


def on_threads(function: Callable[[Item], Value], items: Sequence[Item]) -> list[Value]:
    """`function` of each item on this machine's cores, for loops inside one task."""
    cores = min(journal.active().common.cores, len(items))
    if cores <= 1:
        return list(map(function, items))
    with local_workers(cores, processes=False) as executor:
        return list(map(heard, executor.map(Task.of(function), items)))


def slices(total: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def _restore(path: Path) -> Value:  # type: ignore[type-var]
    with path.open("rb") as handle:
        return pickle.load(handle)


def _run(
    function: Callable[[Item], Value],
    description: str,
    workers: int,
    processes: bool,
    items: Sequence[Item],
    keep: Callable[[int, Value], None],
) -> list[Value]:
    common = journal.active().common
    values: dict[int, Value] = {}
    # One BLAS thread a task keeps the rounding, and so the result, the same on any core count.
    with journal.progress(description, len(items)) as advance, threadpool_limits(1):
        for index, value in _finished(function, items, processes, workers, common.scheduler):
            keep(index, value)
            values[index] = value
            advance(1)
    return [values[index] for index in range(len(items))]


def _finished(
    function: Callable[[Item], Value],
    items: Sequence[Item],
    processes: bool,
    cores: int,
    scheduler: str | None,
) -> Iterator[tuple[int, Value]]:
    if scheduler:
        yield from finished_on_cluster(function, items, scheduler)
    elif min(cores, len(items)) <= 1:
        yield from enumerate(map(function, items))
    else:
        with local_workers(cores, processes) as executor:
            task = Task.of(function)
            futures = {executor.submit(task, item): i for i, item in enumerate(items)}
            for future in as_completed(futures):
                yield futures[future], heard(future.result())
