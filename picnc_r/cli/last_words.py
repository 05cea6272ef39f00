"""Say something even when the process cannot: after a crash in R's C code, or a kill."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def last_words(message: str) -> Iterator[None]:
    """A child prints `message` if its pipe closes unwritten. Enter before any thread starts."""
    reader, writer = os.pipe()
    if (watcher := os.fork()) == 0:
        try:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            os.close(writer)
            if not os.read(reader, 1):
                os.write(2, f"{message}\n".encode())
        finally:
            os._exit(0)
    try:
        yield
    finally:
        os.write(writer, b".")
        with suppress(ChildProcessError):  # whoever started us may ignore SIGCHLD
            os.waitpid(watcher, 0)
        os.close(reader)
        os.close(writer)
