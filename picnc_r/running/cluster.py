"""Run tasks on a Dask cluster."""

import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from threadpoolctl import threadpool_limits

from picnc_r.errors import PicncError
from picnc_r.running.workers import Item, Task, Value, heard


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
    with client, warnings.catch_warnings():
        # Submitted, not scattered: the scheduler can then replace whatever a lost worker held.
        warnings.filterwarnings("ignore", "Sending large graph")
        shared = client.submit(pickle.loads, distributed.protocol.pickle.dumps(Task.of(function)))
        futures = {
            client.submit(_on_cluster_worker, shared, pickle.dumps(item), pure=False): index
            for index, item in enumerate(items)
        }
        for future in distributed.as_completed(futures, loop=client.loop):
            yield futures[future], heard(future.result())


def _on_cluster_worker(task: "Task", item: bytes) -> tuple[Any, list[str]]:
    with threadpool_limits(1):
        return task(pickle.loads(item))
