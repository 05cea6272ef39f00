"""Settings for a process that is picnc's own: the command or a worker, never a user's Python."""

import atexit
import ctypes
import gc
import os
import signal
import threading
import time

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # glibc's malloc.h
_KEPT_BYTES = {_M_TRIM_THRESHOLD: 2**27, _M_TOP_PAD: 2**24, _M_MMAP_THRESHOLD: 2**25}


def keep_memory() -> None:
    """Call before the libraries load.

    Python would search their objects for cycles again and again, and glibc would hand each
    array's memory back to the system, only to fetch it again for the next.
    """
    gc.set_threshold(400_000)
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # macOS has none
        for setting, size in _KEPT_BYTES.items():
            mallopt(setting, size)


def start_worker(parent: int) -> None:
    """Leave signals to the parent, which ends its workers; and end with it, however it dies."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    keep_memory()
    atexit.register(gc.freeze)  # or the parent waits while every library is searched for cycles
