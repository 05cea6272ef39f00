"""Each run's scratch folder in the cache, which a killed run finds again."""

import shutil
import tempfile
import weakref
from pathlib import Path
from typing import IO

from picnc_r.running.cache import cache_folder, try_lock

CHECKPOINT = ".checkpoint"


class Workspace:
    """Scratch space named by a fingerprint of everything that decides a run's result.

    Changed inputs, settings or code give another name, so nothing stale is ever found in it.
    """

    def __init__(self, fingerprint: str | None = None) -> None:
        self._fingerprint = fingerprint
        self._folder: Path | None = None
        self._lock: IO[str] | None = None

    @property
    def folder(self) -> Path:
        if self._folder is None:
            if self._fingerprint:
                self._folder = cache_folder(f"work/{self._fingerprint}")
                self._lock = try_lock(self._folder / "lock")
            if self._lock is None or self._folder is None:  # no name, or a twin run holds it
                self._folder = Path(tempfile.mkdtemp(dir=cache_folder("work")))
                weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        return self._folder

    def discard_when_unused(self) -> None:
        """The run ended well: remove the folder once no result refers to it."""
        if self._lock and self._folder:
            weakref.finalize(self, _remove, self._folder, self._lock)

    def keep_for_resuming(self) -> None:
        """The run failed: keep the folder only if it holds finished work."""
        if self._lock and self._folder:
            if not any(self._folder.glob(f"*{CHECKPOINT}")):
                shutil.rmtree(self._folder, ignore_errors=True)
            self._lock.close()


def _remove(folder: Path, lock: IO[str]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    lock.close()
