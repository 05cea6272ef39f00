"""The embedded R: start it once, and let Ctrl-C reach it."""

import ctypes
import functools
import os
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from r_bridge.errors import RUnavailableError

# --- Start R, or say what is missing.

INSTALL_R = (
    "Install R 4.1 or later (Debian, Ubuntu: `sudo apt-get install r-base`; macOS: "
    "`brew install r`), then run `picnc setup`."
)
_FOR_A_MISMATCH = (
    "R must be built with its shared library, and rpy2 must be the tested pair: "
    "pip install 'rpy2>=3.6,<3.6.7' 'rpy2-rinterface<3.6.6'"
)
_FOR_CONDA = (
    "An R from conda needs that environment's Python, or its C++ library loaded first: "
    "export LD_PRELOAD=$CONDA_PREFIX/lib/libstdc++.so.6"
)
# By default R would load the .RData that its user left in this folder. And its first heap is too
# small for the package Matrix, so it would collect garbage all through loading that.
_OPTIONS = "--quiet", "--no-save", "--no-restore", "--min-nsize=3M", "--min-vsize=128M"

r_lock = threading.RLock()  # R is single-threaded


@functools.cache
def start_r() -> Any:
    """rpy2's low-level interface to a running R. Hold `r_lock`."""
    home = os.environ.get("R_HOME")
    if not (Path(home, "bin", "R").exists() if home else shutil.which("R")):
        where = f"R_HOME is {home}, which holds no R" if home else "R is not on the PATH"
        raise RUnavailableError(f"{where}. {INSTALL_R}")
    os.environ.setdefault("RPY2_CFFI_MODE", "ABI")  # an API build dies after an R upgrade
    main_thread = threading.current_thread() is threading.main_thread()
    handler = signal.getsignal(signal.SIGINT)
    try:
        with _library_path_kept():
            from rpy2 import rinterface

            if not rinterface.embedded.isinitialized():
                rinterface.embedded.set_initoptions(("rpy2", *_OPTIONS))
            rinterface.initr(interactive=False, _c_stack_limit=-1)  # its limit is wrong on threads
    except Exception as error:
        remedy = _FOR_CONDA if "libstdc++" in str(error) else _FOR_A_MISMATCH
        raise RUnavailableError(f"rpy2 cannot start this R ({error}). {remedy}") from error
    if main_thread and handler is not None:
        signal.signal(signal.SIGINT, handler)  # rpy2 puts in its own
    return rinterface


@contextmanager
def _library_path_kept() -> Iterator[None]:
    """R puts the system's libraries first, and worker processes would load the wrong libpython."""
    before = os.environ.get("LD_LIBRARY_PATH")
    try:
        yield
    finally:
        os.environ.pop("LD_LIBRARY_PATH", None)
        if before is not None:
            os.environ["LD_LIBRARY_PATH"] = before


# --- Let Ctrl-C reach a running R call.
# Python runs signal handlers only between its own instructions, so during a long fit nothing would
# happen. Its C-level handler does write to the wake-up pipe at once; a thread that waits there
# raises libR's interrupt flag.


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
