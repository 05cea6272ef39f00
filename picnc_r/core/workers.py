"""Who does a method's independent tasks. A method takes one `Workers` as an argument."""

import math
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import cache, lru_cache
from threading import Thread
from typing import Literal, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Value = TypeVar("Value")
RunsIn = Literal["compiled", "gpu", "python", "r", "own threads"]

_MOST_AHEAD = 8  # items of a stream in hand at once, which bounds the memory
_most_cores: ContextVar[int | None] = ContextVar("most_cores", default=None)


@contextmanager
def limited_to(cores: int | None) -> Iterator[None]:
    """No workers use more cores here, whoever made them."""
    token = _most_cores.set(cores or _most_cores.get())
    try:
        yield
    finally:
        _most_cores.reset(token)


@contextmanager
def blas_threads(count: int | None) -> Iterator[None]:
    """Limit the threads of matrix products, unless `count` is None."""
    if count:
        import scipy.linalg  # noqa: F401 (it has a BLAS of its own, which must be loaded to be limited)

    with _thread_pools(len(sys.modules)).limit(limits=count) if count else nullcontext():
        yield


@lru_cache(1)
def _thread_pools(modules: int) -> ThreadpoolController:
    """Finding them takes longer than a small fit, so it is done again only after an import."""
    return ThreadpoolController()


def within_task() -> AbstractContextManager[None]:
    """A task has one core, whichever workers it was handed."""
    return limited_to(1)


@dataclass(frozen=True)
class Workers:
    """This machine's threads: all of them, or so many.

    A command passes its own kind, which adds processes, a cluster, checkpoints and progress.
    """

    threads: int | None = None

    @property
    def cores(self) -> int:
        if limits := [cores for cores in (self.threads, _most_cores.get()) if cores]:
            return min(limits)
        usable = getattr(os, "sched_getaffinity", None)  # a cluster job's share; not on macOS
        return len(usable(0)) if usable else os.cpu_count() or 1

    def on_threads(self, function: Callable[[Item], Value], items: Sequence[Item]) -> list[Value]:
        """`function` of each item, in order, for compiled loops that share memory."""
        if min(self.cores, len(items)) <= 1:
            return list(map(function, items))
        return list(_in_order(function, items, self.cores, len(items)))

    def streamed(self, function: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
        """As `on_threads`, for items too large to hold at once: it works only a few ahead."""
        count = min(self.cores, _MOST_AHEAD)
        return _in_order(function, items, count, count) if count > 1 else map(function, items)

    def meanwhile(self, function: Callable[[], Value]) -> Callable[[], Value]:
        """Start a compiled loop on a spare core, if any. Call what is returned for its value."""
        if self.cores == 1:
            return cache(function)
        future: Future[Value] = Future()

        def work() -> None:
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)

        # An executor's thread would hold up the exit of a run that has failed.
        Thread(target=copy_context().run, args=[work], daemon=True).start()
        return future.result

    @property
    def is_cluster(self) -> bool:
        """Whether `run_tasks` reaches other machines."""
        return False

    def start_processes(self, warm_up: Callable[[], object]) -> None:
        """Long tasks in Python will follow: start their processes now, and `warm_up` each."""

    def run_tasks(
        self,
        function: Callable[[Item], Value],
        items: Sequence[Item],
        description: str,
        runs_in: RunsIn = "compiled",
        seconds: float = math.inf,
        resume: str | None = None,
    ) -> list[Value]:
        """`function` of each item, in order, each on one core.

        `seconds` estimates them all on one core; without it the work counts as long. With
        `resume`, a name unique within a command, the finished tasks of long work survive a kill.
        """
        # One BLAS thread a task keeps the rounding, and so the result, the same on any core count.
        with blas_threads(1):
            if runs_in in ("compiled", "gpu"):
                return self.on_threads(function, items)
            return list(map(function, items))

    @contextmanager
    def progress(self, description: str, total: int) -> Iterator[Callable[[int], None]]:
        """Yields `advance(n)`. Only a command draws a bar."""
        yield lambda amount: None


def _in_order(
    function: Callable[[Item], Value], items: Iterable[Item], count: int, ahead: int
) -> Iterator[Value]:
    def task(item: Item) -> Value:
        with within_task():
            return function(item)

    threads, futures = ThreadPoolExecutor(count), deque[Future[Value]]()
    try:
        for item in items:
            futures.append(threads.submit(copy_context().run, task, item))
            if len(futures) > ahead:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


ALL_CORES = Workers()
