"""This machine's threads and processes, and a task as any worker runs it."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from picnc_r.errors import PicncError
from picnc_r.running import journal
from picnc_r.running.options import Common

Item = TypeVar("Item")
Value = TypeVar("Value")
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@contextmanager
def local_workers(cores: int, processes: bool) -> Iterator[Executor]:
    if not processes:
        threads = ThreadPoolExecutor(cores)
        try:
            yield threads
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
        return
    # loky starts fresh interpreters: forked ones would share R's random stream.
    from joblib.externals.loky import get_reusable_executor

    pool = get_reusable_executor(
        cores, env=_ONE_THREAD, initializer=_follow, initargs=(os.getpid(),)
    )
    try:
        yield pool
    except BrokenExecutor:
        raise PicncError(
            "A worker process died, most often for lack of memory. Run again with fewer --threads."
        ) from None
    except BaseException:
        pool.shutdown(wait=True, kill_workers=True)
        raise


def _follow(parent: int) -> None:
    """Leave signals to the parent, which ends its workers; and end with it, however it dies."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@dataclass(frozen=True)
class Task:
    """A function as a worker runs it: on one core, giving its value and its warnings."""

    function: Callable[[Any], Any]
    keep_r_in: Path | None

    @classmethod
    def of(cls, function: Callable[[Any], Any]) -> "Task":
        return cls(function, journal.active().r.keep_in)

    def __call__(self, item: Any) -> tuple[Any, list[str]]:
        log = journal.Journal(Common(threads=1, quiet=True), in_worker=True)
        log.r.keep_in = self.keep_r_in
        with journal.recording(log):
            return self.function(item), log.warnings


def heard(outcome: tuple[Any, list[str]]) -> Any:
    value, warned = outcome
    for warning in warned:
        journal.warn(warning)
    return value
