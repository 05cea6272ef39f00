"""The embedded R: start it once, and call the functions of R/ in it."""

import functools
import gzip
import os
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from r_bridge import convert
from r_bridge.errors import RCallError, RUnavailableError
from r_bridge.interrupts import interruptible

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

_lock = threading.RLock()  # R is single-threaded


@dataclass(frozen=True)
class Reply:
    value: Any
    warnings: tuple[str, ...]
    output: str


@dataclass
class Observer:
    """Hears of every call made within `observed_by`."""

    on_warning: Callable[[str], None]
    keep_in: Path | None = None  # a folder that gets each call's arguments and value as rds
    fits: dict[str, Any] = field(default_factory=dict)  # each function's last fitted object


_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


def r_package_folder() -> Path:
    """Where R/ and inst/ are: inside this package in a wheel, beside it in a checkout."""
    here = Path(__file__).parent
    return here if (here / "R").is_dir() else here.parent


def r_sources() -> list[Path]:
    return sorted((r_package_folder() / "R").glob("*.R"))


@functools.cache
def _functions() -> Any:
    """Start R and return an environment that holds the functions of R/."""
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

            # By default R would load the .RData that its user left in this folder.
            if not rinterface.embedded.isinitialized():
                rinterface.embedded.set_initoptions(
                    ("rpy2", "--quiet", "--no-save", "--no-restore")
                )
            rinterface.initr(interactive=False, _c_stack_limit=-1)  # its limit is wrong on threads
    except Exception as error:
        remedy = _FOR_CONDA if "libstdc++" in str(error) else _FOR_A_MISMATCH
        raise RUnavailableError(f"rpy2 cannot start this R ({error}). {remedy}") from error
    if main_thread and handler is not None:
        signal.signal(signal.SIGINT, handler)  # rpy2 puts in its own
    base = rinterface.baseenv
    functions = base["new.env"](parent=base["parent.env"](rinterface.globalenv))
    for source in (*r_sources(), Path(__file__).with_name("capture.R")):
        base["sys.source"](convert.to_r(str(source)), envir=functions)
    return functions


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


def call(function: str, /, **arguments: Any) -> Reply:
    """Call a function of R/ with converted arguments. User text only ever travels as data."""
    observer = None if function == "need_package" else _observer.get()
    keep = None
    if observer and observer.keep_in:
        keep = str(observer.keep_in / f"{time.time_ns()}.{os.getpid()}-{function}.rds")
    with _lock:
        functions = _functions()
        converted = [convert.to_r(value) for value in (function, arguments, keep)]
        with interruptible():
            reply = convert.from_r(functions["capture"](*converted))
    if reply["error"] is not None:
        missing = reply["missing_package"][0]
        raise RUnavailableError(reply["error"][0]) if missing else RCallError(reply["error"][0])
    if keep:
        _require_whole(keep)
    if observer:
        for warning in reply["warnings"]:
            observer.on_warning(f"R, in {function}: {warning}")
        if isinstance(reply["value"], dict) and reply["value"].get("fit") is not None:
            observer.fits[function] = reply["value"]["fit"]
    return Reply(reply["value"], tuple(reply["warnings"]), "\n".join(reply["output"]))


def _require_whole(rds: str) -> None:
    """R says nothing if the disk fills as it closes a compressed file."""
    try:
        with gzip.open(rds) as file:
            file.seek(0, os.SEEK_END)
    except (EOFError, OSError):
        Path(rds).unlink()
        raise RCallError(f"Cannot keep R's fit in {Path(rds).parent}: the disk is full.") from None


@contextmanager
def observed_by(observer: Observer) -> Iterator[None]:
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


def package_version(package: str) -> str | None:
    """The version of an R package ('base' for R itself); None if it cannot load or R is absent."""
    try:
        return require_package(package)
    except RUnavailableError:
        return None


def require_package(package: str) -> str:
    """The installed version of an R package, or an error with the remedy."""
    return call("need_package", package=package).value[0]
