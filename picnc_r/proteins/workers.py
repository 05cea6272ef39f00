"""Weights load again in each worker process, once, and must be the ones that the run chose."""

import threading
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import TypeVar

from picnc_r.errors import PicncError

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


def once_a_process(load: Callable[[Key], Value]) -> Callable[[Key], Value]:
    """Keep the last model. Threads that ask together wait for one copy."""
    cached, lock = lru_cache(maxsize=1)(load), threading.Lock()

    def get(key: Key) -> Value:
        with lock:
            return cached(key)

    return get


def need_same_weights(source: str, expected: str, found: str) -> None:
    if found != expected:
        raise PicncError(
            f"The weights {source} differ from those the run began with. "
            "Give every worker the same copy, and run again."
        )
