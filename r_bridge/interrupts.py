"""Let Ctrl-C reach a running R call.

Python runs signal handlers only between its own instructions, so during a long fit nothing would
happen. Its C-level handler does write to the wake-up pipe at once; a thread that waits there
raises libR's interrupt flag.
"""

import ctypes
import functools
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@functools.cache
def _pending_flag() -> ctypes.c_int:
    from rpy2.rinterface_lib import openrlib
    from rpy2.situation import get_rlib_path

    library = ctypes.CDLL(get_rlib_path(openrlib.R_HOME, os.uname().sysname))
    return ctypes.c_int.in_dll(library, "R_interrupts_pending")


@functools.cache
def _wakeup_pipe() -> int:
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    flag = _pending_flag()

    def watch() -> None:
        while signals := os.read(reader, 64):
            if signal.SIGINT in signals:
                flag.value = 1

    threading.Thread(target=watch, name="r-interrupts", daemon=True).start()
    return writer


@contextmanager
def interruptible() -> Iterator[None]:
    main_thread = threading.current_thread() is threading.main_thread()
    if not main_thread or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return
    received: list[int] = []
    _pending_flag().value = 0
    # Raising from the handler could happen inside one of rpy2's callbacks, which swallow it.
    handler = signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    pipe = signal.set_wakeup_fd(_wakeup_pipe(), warn_on_full_buffer=False)
    try:
        yield
    finally:
        signal.set_wakeup_fd(pipe)
        signal.signal(signal.SIGINT, handler)
        if received:
            _pending_flag().value = 0
            raise KeyboardInterrupt from None
