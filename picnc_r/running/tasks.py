"""Run independent tasks on threads, local processes or a Dask cluster."""

import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from picnc_r.errors import PicncError
from picnc_r.running import journal
from picnc_r.running.options import Common
from picnc_r.running.workspace import CHECKPOINT, written_whole

Item = TypeVar("Item")
Value = TypeVar("Value")

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def generator(seed: int, *purpose: int | str) -> np.random.Generator:
    """A random stream for one purpose, the same whichever worker asks and whenever."""
    words = [int.from_bytes(str(part).encode(), "little") for part in purpose]
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=words))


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
    with _local_workers(cores, processes=False) as executor:
        return list(map(_heard, executor.map(_Task.of(function), items)))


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
        yield from _finished_on_cluster(function, items, scheduler)
    elif min(cores, len(items)) <= 1:
        yield from enumerate(map(function, items))
    else:
        with _local_workers(cores, processes) as executor:
            task = _Task.of(function)
            futures = {executor.submit(task, item): i for i, item in enumerate(items)}
            for future in as_completed(futures):
                yield futures[future], _heard(future.result())


@contextmanager
def _local_workers(cores: int, processes: bool) -> Iterator[Executor]:
    if not processes:
        threads = ThreadPoolExecutor(cores)
        try:
            yield threads
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
        return
    # loky starts fresh interpreters: forked ones would share R's random stream.
    from joblib.externals.loky import get_reusable_executor

    pool = get_reusable_executor(cores, env=_ONE_THREAD, initializer=_ignore_interrupts)
    try:
        yield pool
    except BrokenExecutor:
        raise PicncError(
            "A worker process died, most often for lack of memory. Run again with fewer --threads."
        ) from None
    except BaseException:
        pool.shutdown(wait=True, kill_workers=True)
        raise


def _ignore_interrupts() -> None:
    import signal

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers


def _finished_on_cluster(
    function: Callable[[Item], Value], items: Sequence[Item], scheduler: str
) -> Iterator[tuple[int, Value]]:
    try:
        import distributed
    except ImportError:
        raise PicncError("--scheduler needs Dask: pip install 'dask[distributed]'") from None
    try:
        client = distributed.Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise PicncError(f"No Dask scheduler answers at {scheduler}: {error}") from None
    with client, warnings.catch_warnings():
        # Submitted, not scattered: the scheduler can then replace whatever a lost worker held.
        warnings.filterwarnings("ignore", "Sending large graph")
        shared = client.submit(pickle.loads, distributed.protocol.pickle.dumps(_Task.of(function)))
        futures = {
            client.submit(_on_cluster_worker, shared, pickle.dumps(item), pure=False): index
            for index, item in enumerate(items)
        }
        for future in distributed.as_completed(futures, loop=client.loop):
            yield futures[future], _heard(future.result())


def _on_cluster_worker(task: "_Task", item: bytes) -> tuple[Any, list[str]]:
    with threadpool_limits(1):
        return task(pickle.loads(item))


@dataclass(frozen=True)
class _Task:
    """A function as a worker runs it: on one core, giving its value and its warnings."""

    function: Callable[[Any], Any]
    keep_r_in: Path | None

    @classmethod
    def of(cls, function: Callable[[Any], Any]) -> "_Task":
        return cls(function, journal.active().r.keep_in)

    def __call__(self, item: Any) -> tuple[Any, list[str]]:
        log = journal.Journal(Common(threads=1, quiet=True), in_worker=True)
        log.r.keep_in = self.keep_r_in
        with journal.recording(log):
            return self.function(item), log.warnings


def _heard(outcome: tuple[Any, list[str]]) -> Any:
    value, warned = outcome
    for warning in warned:
        journal.warn(warning)
    return value
