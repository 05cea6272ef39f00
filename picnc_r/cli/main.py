"""The `picnc` command: signals and crashes, then the subcommand and its exit status."""

import faulthandler
import gc
import io
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FrameType
from typing import NoReturn

import picnc_r
from picnc_r.core.errors import PicncError
from picnc_r.core.process import keep_memory
from picnc_r.core.wording import Wording, language, speaking, worded
from picnc_r.registry import COMMANDS, load

# --- Say why the process ends, also when it cannot: after a crash in R's C code, or a kill.

_IF_KILLED = (
    "picnc: error: The run was killed or crashed, in R or elsewhere; most often memory ran out. "
    "No results were written. The same command takes up any finished work; try fewer --threads."
)
_REQUESTS_TO_STOP = {
    signal.SIGTERM: "as by `kill` or at a cluster job's time limit",
    signal.SIGHUP: "as when its terminal closes",
}
_SECONDS_TO_CLEAN_UP = 3


class _Stopped(SystemExit):
    """Unwinds the run as Ctrl-C does. `code` is the signal."""

    code: signal.Signals


@contextmanager
def reporting_termination() -> Iterator[None]:
    """Enter before any thread starts."""
    with _watcher() as dismiss:
        only_once = threading.Lock()

        def leave(number: signal.Signals) -> NoReturn:
            only_once.acquire()
            with suppress(OSError):  # the terminal may be gone
                print(
                    f"picnc: error: The run was stopped by {number.name}, "
                    f"{_REQUESTS_TO_STOP[number]}. No results were written. The same command "
                    "takes up any finished work.",
                    file=sys.stderr,
                    flush=True,
                )
            dismiss()
            os._exit(128 + number)  # worker threads would otherwise finish their tasks first

        heeded = [n for n in _REQUESTS_TO_STOP if signal.getsignal(n) != signal.SIG_IGN]  # nohup
        try:
            for number in heeded:
                _stop_on(number, leave)
            yield
        except _Stopped as stop:
            leave(stop.code)
        finally:
            for number in heeded:
                signal.signal(number, signal.SIG_DFL)


def _stop_on(number: signal.Signals, leave: Callable[[signal.Signals], NoReturn]) -> None:
    """Python runs no handler during a long call of R or LAPACK, so a thread stands by to leave.

    faulthandler's own handler is in C, and wakes that thread at once.
    """

    def unwind(_: int, frame: FrameType | None) -> None:
        signal.signal(number, lambda *_: None)  # `timeout` sends it twice
        callers = (
            caller.f_globals.get("__name__", "") for caller, _ in traceback.walk_stack(frame)
        )
        if not any(name.startswith("rpy2") for name in callers):  # R's callbacks swallow errors
            raise _Stopped(number)

    def stand_by() -> None:
        os.read(reader, 1)
        time.sleep(_SECONDS_TO_CLEAN_UP)
        leave(number)

    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.signal(number, unwind)
    faulthandler.register(number, writer, all_threads=False, chain=True)
    threading.Thread(target=stand_by, daemon=True).start()


@contextmanager
def _watcher() -> Iterator[Callable[[], object]]:
    """A child that speaks if its pipe closes unwritten. Yields the call that sends it away."""
    reader, writer = os.pipe()
    if (watcher := os.fork()) == 0:
        try:
            for number in (signal.SIGINT, *_REQUESTS_TO_STOP):
                signal.signal(number, signal.SIG_IGN)
            os.close(writer)
            if not os.read(reader, 1):
                os.write(2, f"{_IF_KILLED}\n".encode())
        finally:
            os._exit(0)
    try:
        yield lambda: os.write(writer, b".")
    finally:
        os.write(writer, b".")
        with suppress(ChildProcessError):  # whoever started us may ignore SIGCHLD
            os.waitpid(watcher, 0)
        os.close(reader)
        os.close(writer)


# --- The `picnc` command: find the subcommand, call its function, and end with a clear status.


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the locale cannot show
    keep_memory()
    with reporting_termination():
        status = execute(sys.argv[1:])
    gc.freeze()  # or every library is searched for cycles at exit
    if status == 130:
        sys.stderr.flush()
        os._exit(status)  # worker threads would otherwise finish their tasks first
    sys.exit(status)


def execute(words: Sequence[str]) -> int:
    if words and words[0] == "--from-r":
        with speaking("r"):
            return _reported(lambda: _for_r(words[1]))
    name = next((n for n in COMMANDS if n.split() == list(words[: len(n.split())])), None)
    with speaking("shell"):
        if name is None:
            return _without_command(words)
        return _reported(lambda: _for_the_shell(name, words[len(name.split()) :]))


def _for_r(request: str) -> int:
    from picnc_r.cli.from_r import requested
    from picnc_r.runtime.signature import MissingArgumentError

    with worded(Wording()):
        function, arguments = requested(request)
    try:
        function(**arguments)
    except MissingArgumentError as error:
        raise PicncError(
            f"The argument `{error.args[0]}` is missing, and has no default."
        ) from None
    return 0


def _for_the_shell(name: str, words: Sequence[str]) -> int:
    from picnc_r.cli.parser import parse

    function = load(name)
    arguments = parse(name, function, words)
    result = function(**arguments)
    if not arguments.get("quiet"):
        if hasattr(result, "listing"):
            print(result.listing, end="\n\n")
        print(getattr(result, "summary", result))
        if arguments.get("out"):
            print(f"Report: {os.path.join(arguments['out'], 'report.html')}")  # noqa: PTH118
    return 0 if getattr(result, "passed", True) else 1


def _reported(run: Callable[[], int]) -> int:
    try:
        return run()
    except PicncError as error:
        return _fail(str(error))
    except MemoryError:
        advice = Wording()("Use fewer ``threads`` or a smaller input.")
        return _fail(f"This machine ran out of memory. {advice}")
    except OSError as error:
        return _fail(f"{error.filename or 'A file'}: {error.strerror or error}.")
    except KeyboardInterrupt:
        print("\nInterrupted. No results were written.", file=sys.stderr)
        return 130


def _fail(message: str) -> int:
    if language() == "r":
        from picnc_r.core.voice import signal_in_r

        signal_in_r("error", message)
    else:
        print(f"picnc: error: {message}", file=sys.stderr)
    return 2


def _without_command(words: Sequence[str]) -> int:
    if list(words) == ["--version"]:
        print(f"picnc {picnc_r.__version__}")
        return 0
    named = [word for word in words[:2] if word not in ("-h", "--help")]
    group = [name for name in COMMANDS if name.split()[:1] == named[:1]]
    if named and (not group or len(named) > 1):
        return _fail(f"There is no command {' '.join(named)!r}. `picnc --help` lists them.")
    print("usage: picnc COMMAND [options]\n\ncommands:")
    for name in group or COMMANDS:
        print(f"  {name:<19}{COMMANDS[name][1]}")
    print("\n`picnc COMMAND --help` gives a command's options.")
    return 0
