"""Independent tasks: local workers, a Dask cluster, then running them with checkpoints."""

import gc
import math
import os
import pickle
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import (
    BrokenExecutor,
    CancelledError,
    Executor,
    ThreadPoolExecutor,
    as_completed,
)
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

from picnc_r.core import journal, log
from picnc_r.core.cache import CHECKPOINT, Workspace, written_whole
from picnc_r.core.errors import PicncError
from picnc_r.core.options import Common
from picnc_r.core.process import start_worker
from picnc_r.core.watch import require_unchanged_inputs
from picnc_r.core.workers import Item, RunsIn, Value, Workers, blas_threads

# --- This machine's threads and processes, and a task as any worker runs it.

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_IDLE_SECONDS = 30  # after which a process ends


def command_workspace() -> Workspace:
    """The running command's scratch space, for it to pass down; outside one, a temporary one."""
    return journal.active().workspace


@contextmanager
def local_workers(count: int, processes: bool) -> Iterator[Executor]:
    if not processes:
        threads = ThreadPoolExecutor(count)
        try:
            yield threads
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
        return
    # loky starts fresh interpreters: forked ones would share R's random stream.
    from joblib.externals.loky import get_reusable_executor

    pool = get_reusable_executor(
        count,
        timeout=_IDLE_SECONDS,
        env=_ONE_THREAD,
        initializer=start_worker,
        initargs=(os.getpid(),),
    )
    journal.active().has_processes = True
    try:
        yield pool
    except BrokenExecutor:
        raise PicncError(
            "A worker process died, most often for lack of memory. Try fewer ``threads``."
        ) from None
    except BaseException:
        pool.shutdown(wait=True, kill_workers=True)
        # These threads free the pool's locks as they end. An exit before that is told as a leak.
        for thread in threading.enumerate():
            if thread.name == "QueueFeederThread":
                thread.join(1)
        raise


@dataclass(frozen=True)
class Task:
    """A function as a worker runs it: on one core, giving its value and its warnings."""

    function: Callable[[Any], Any]
    keep_r_in: Path | None

    @classmethod
    def of(cls, function: Callable[[Any], Any]) -> "Task":
        return cls(function, journal.active().r.keep_in)

    def __call__(self, item: Any) -> tuple[Any, list[str]]:
        active = journal.Journal(Common(threads=1, quiet=True), in_worker=True)
        active.r.keep_in = self.keep_r_in
        with journal.recording(active):
            return self.function(item), active.warnings


def _by_file(task: Task, workspace: Workspace) -> Callable[[Any], tuple[Any, list[str]]]:
    """The task for processes, each of which reads its data once and not with every item."""
    from joblib.externals.loky.backend.reduction import dump

    with (path := workspace.folder / "task").open("wb") as file:
        dump(task, file)
    return partial(_run_from, path)


def _run_from(path: Path, item: Any) -> tuple[Any, list[str]]:
    return _task_in(path)(item)


@lru_cache(1)
def _task_in(path: Path) -> Task:
    with path.open("rb") as file:
        return pickle.load(file)


def _warm(warm_up: bytes) -> None:
    """The libraries load as the function is unpickled. None of their objects is garbage."""
    pickle.loads(warm_up)()
    gc.freeze()


def relay_warnings(outcome: tuple[Any, list[str]]) -> Any:
    value, warned = outcome
    for warning in warned:
        log.warn(warning)
    return value


# --- Run tasks on a Dask cluster.

_SECONDS_BETWEEN_ROLL_CALLS = 3.0


def finished_on_cluster(
    function: Callable[[Item], Value], items: Sequence[Item], scheduler: str
) -> Iterator[tuple[int, Value]]:
    try:
        import distributed
    except ImportError:
        raise PicncError("``scheduler`` needs Dask: pip install 'dask[distributed]'") from None
    try:
        client = distributed.Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise PicncError(f"No Dask scheduler answers at {scheduler}: {error}") from None
    with (
        client,
        _failures_explained(scheduler),
        _roll_calls(client, scheduler),
        warnings.catch_warnings(),
    ):
        # Submitted, not scattered: the scheduler can then replace whatever a lost worker held.
        warnings.filterwarnings("ignore", "Sending large graph")
        shared = client.submit(pickle.loads, distributed.protocol.pickle.dumps(Task.of(function)))
        futures = {
            client.submit(_on_cluster_worker, shared, pickle.dumps(item), pure=False): index
            for index, item in enumerate(items)
        }
        for future in distributed.as_completed(futures, loop=client.loop):
            yield futures[future], relay_warnings(future.result())


@contextmanager
def _failures_explained(scheduler: str) -> Iterator[None]:
    from distributed import KilledWorker
    from distributed.client import ClosedClientError
    from distributed.comm import CommClosedError

    again = "The same command takes up any finished work."
    try:
        yield
    except KilledWorker as error:
        raise PicncError(
            f"Each Dask worker that took up one of the tasks died, last {error.last_worker.address}"
            ". Most often it lacked memory, or its job ended; its log says which. Give each worker "
            f"at least ``memory`` gigabytes, or lower that. {again}"
        ) from None
    except (CancelledError, ClosedClientError, CommClosedError):
        raise PicncError(
            f"The Dask scheduler at {scheduler} went away, or cancelled the work. {again}"
        ) from None
    except (ImportError, FileNotFoundError) as error:
        raise PicncError(
            f"A Dask worker lacks what this machine has ({error}). Start the workers in the same "
            "environment, with PICNC_CACHE on a file system that they share."
        ) from None


@contextmanager
def _roll_calls(client: Any, scheduler: str) -> Iterator[None]:
    """Say so when the scheduler has no workers. They may be in a queue, so the run waits on."""
    done = threading.Event()

    def call_the_roll() -> None:
        with suppress(Exception):  # a lost scheduler fails the tasks, which says so
            while not done.wait(_SECONDS_BETWEEN_ROLL_CALLS):
                if not client.nthreads():
                    log.warn(
                        f"The Dask scheduler at {scheduler} has no workers, and the run waits for "
                        f"one. Start some (`dask worker {scheduler}`), or leave out ``scheduler``."
                    )

    threading.Thread(target=copy_context().run, args=[call_the_roll], daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _on_cluster_worker(task: "Task", item: bytes) -> tuple[Any, list[str]]:
    with blas_threads(1):
        return task(pickle.loads(item))


# --- Run independent tasks on threads, local processes or a Dask cluster.

_LONG_SECONDS = 20  # enough to repay the start of R in processes, and to be worth resuming
_PYTHON_SECONDS = 3  # enough to repay the start of processes without R
_TRIAL_SECONDS = 1  # of work, from which the rest can be foretold


def command_workers() -> Workers:
    """The running command's workers, for it to pass down."""
    return _CommandWorkers(journal.active().common.threads)


def import_while_waiting(*modules: str) -> None:
    """Have slow imports done when this thread next waits for processes, rather than at the end."""
    journal.active().imports_wanted += modules


class _CommandWorkers(Workers):
    """Adds processes, a cluster, checkpoints and progress bars to this machine's threads."""

    @property
    def is_cluster(self) -> bool:
        return bool(journal.active().common.scheduler)

    def start_processes(self, warm_up: Callable[[], object]) -> None:
        if self.cores > 1 and not self.is_cluster:
            with local_workers(self.cores, processes=True) as pool:
                for _ in range(self.cores):
                    pool.submit(_warm, pickle.dumps(warm_up))

    @contextmanager
    def progress(self, description: str, total: int) -> Iterator[Callable[[int], None]]:
        with journal.progress(description, total) as advance:
            yield advance

    def run_tasks(
        self,
        function: Callable[[Item], Value],
        items: Sequence[Item],
        description: str,
        runs_in: RunsIn = "compiled",
        seconds: float = math.inf,
        resume: str | None = None,
    ) -> list[Value]:
        is_long, workspace, paths = seconds > _LONG_SECONDS, command_workspace(), []
        if resume and is_long:
            name = f"{resume}-{journal.state()}"
            paths = [
                workspace.folder / f"{name}-{index}{CHECKPOINT}" for index in range(len(items))
            ]
        if done := _restored(paths):
            log.note(f"{description}: resuming after {len(done)} finished parts")
        missing = [index for index in range(len(items)) if index not in done]
        todo = [items[index] for index in missing]
        # One BLAS thread a task keeps the rounding, and so the result, the same on any core count.
        with self.progress(description, len(missing)) as advance, blas_threads(1):
            for place, value in self._finished(function, todo, runs_in, seconds):
                if paths:
                    require_unchanged_inputs()
                    with written_whole(paths[missing[place]]) as file, file.open("wb") as handle:
                        pickle.dump(value, handle, protocol=5)
                done[missing[place]] = value
                advance(1)
        return [done[index] for index in range(len(items))]

    def _finished(
        self,
        function: Callable[[Item], Value],
        items: Sequence[Item],
        runs_in: RunsIn,
        seconds: float,
    ) -> Iterator[tuple[int, Value]]:
        """The choice among a cluster, this thread, threads and processes.

        Compiled code (BLAS, torch, Numba) frees the GIL, so threads suit it. Python and R need
        processes, which only long work repays; short work in R stays here, with its fitted objects.
        Tasks with their own threads share out the cores themselves.
        """
        is_long = seconds > _LONG_SECONDS
        if runs_in == "python":
            is_long |= seconds > _PYTHON_SECONDS or journal.active().has_processes
        in_turn = runs_in == "own threads" or (runs_in == "r" and not is_long)
        scheduler = journal.active().common.scheduler
        if scheduler and runs_in != "gpu":  # one process feeds the card
            yield from finished_on_cluster(function, items, scheduler)
        elif in_turn or min(self.cores, len(items)) <= 1:
            yield from enumerate(map(function, items))
        else:
            task, tried = Task.of(function), 0
            if runs_in == "python" and not is_long:
                # A sparse fit's cost, for one, is unknown until it is factorised. So time a few.
                start, spent = time.monotonic(), 0.0
                while tried < len(items) and spent < _TRIAL_SECONDS:
                    yield tried, relay_warnings(task(items[tried]))
                    tried, spent = tried + 1, time.monotonic() - start
                left = len(items) - tried
                is_long = left > 1 and spent / tried * left > _PYTHON_SECONDS
            processes, scratch = is_long and runs_in in ("python", "r"), Workspace()
            with local_workers(self.cores, processes) as executor:
                sent = _by_file(task, scratch) if processes else task
                futures = {executor.submit(sent, items[i]): i for i in range(tried, len(items))}
                while processes and (wanted := journal.active().imports_wanted):
                    import_module(wanted.pop())
                for future in as_completed(futures):
                    yield futures[future], relay_warnings(future.result())


def _restored(paths: Sequence[Path]) -> dict[int, Any]:
    """The finished tasks. One whose file a power cut left short is done again."""
    done = {}
    for index, path in enumerate(paths):
        with suppress(FileNotFoundError, EOFError, pickle.UnpicklingError), path.open("rb") as file:
            done[index] = pickle.load(file)
    return done
