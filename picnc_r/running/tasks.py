"""Run independent tasks on threads, local processes or a Dask cluster."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from picnc_r.running import journal
from picnc_r.running.cache import written_whole
from picnc_r.running.cluster import finished_on_cluster
from picnc_r.running.workers import Item, Task, Value, heard, local_workers
from picnc_r.running.workspace import CHECKPOINT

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
    done = _restored(paths)
    missing = [index for index in range(len(items)) if index not in done]
    if done:
        journal.note(f"{description}: resuming after {len(done)} finished parts")

    def keep(index: int, value: Value) -> None:
        journal.require_unchanged_inputs()
        with written_whole(paths[missing[index]]) as file, file.open("wb") as handle:
            pickle.dump(value, handle, protocol=5)

    todo = [items[index] for index in missing]
    done.update(zip(missing, run(todo, keep), strict=True))
    return [done[index] for index in range(len(items))]


def on_threads(function: Callable[[Item], Value], items: Sequence[Item]) -> list[Value]:
    """`function` of each item on this machine's cores, for loops inside one task."""
    cores = min(journal.active().common.cores, len(items))
    if cores <= 1:
        return list(map(function, items))
    with local_workers(cores, processes=False) as executor:
        return list(map(heard, executor.map(Task.of(function), items)))


def slices(total: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def _restored(paths: Sequence[Path]) -> dict[int, Any]:
    """The finished tasks. One whose file a power cut left short is done again."""
    done = {}
    for index, path in enumerate(paths):
        with suppress(FileNotFoundError, EOFError, pickle.UnpicklingError), path.open("rb") as file:
            done[index] = pickle.load(file)
    return done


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
