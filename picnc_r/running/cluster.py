"""Run tasks on a Dask cluster."""

import pickle
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any

from threadpoolctl import threadpool_limits

from picnc_r.errors import PicncError
from picnc_r.running import journal
from picnc_r.running.workers import Item, Task, Value, heard

_SECONDS_BETWEEN_ROLL_CALLS = 3.0


def finished_on_cluster(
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
            yield futures[future], heard(future.result())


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
            f"at least --memory gigabytes, or lower that. {again}"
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
                    journal.warn(
                        f"The Dask scheduler at {scheduler} has no workers, and the run waits for "
                        f"one. Start some (`dask worker {scheduler}`), or leave out --scheduler."
                    )

    threading.Thread(target=copy_context().run, args=[call_the_roll], daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _on_cluster_worker(task: "Task", item: bytes) -> tuple[Any, list[str]]:
    with threadpool_limits(1):
        return task(pickle.loads(item))
