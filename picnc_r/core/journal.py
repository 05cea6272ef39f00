"""A running command's record: what it hears from the library, tells its user and puts in run.json.

From a worker only warnings reach it: a task returns whatever else it has to say.
"""

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from picnc_r.core import log
from picnc_r.core.cache import Workspace
from picnc_r.core.options import Common
from picnc_r.core.voice import say_note, say_warning, warnings_heard_by
from picnc_r.core.watch import InputFile, watching
from picnc_r.core.wording import Wording
from picnc_r.core.workers import limited_to
from r_bridge.session import Observer, observed_by

_LOG_INTERVAL_SECONDS = 30


@dataclass
class Journal:
    common: Common
    wording: Wording = field(default_factory=Wording)
    workspace: Workspace = field(default_factory=Workspace)
    files: dict[str, InputFile] = field(default_factory=dict)  # by absolute path
    steps: dict[str, dict[str, str]] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    readings: dict[tuple[str, str], str] = field(default_factory=dict)  # by input and part
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    r: Observer = field(default_factory=lambda: Observer(log.warn))
    command_line: str = ""
    has_processes: bool = False  # running, so that even short work repays them
    imports_wanted: list[str] = field(default_factory=list)  # later, and best done while they work
    in_worker: bool = False  # its warnings go back with its result, and are said there

    @property
    def quiet(self) -> bool:
        return self.common.quiet

    @property
    def inputs(self) -> dict[str, str]:
        """The SHA-256 of each input file."""
        return {self.wording.unaliased(name): file.sha256 for name, file in self.files.items()}

    @cached_property
    def console(self) -> Console:
        return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def record(self, section: str, name: Any, value: Any) -> None:
        getattr(self, section)[name] = value

    def note(self, text: str) -> None:
        if (text := self.wording(text)) not in self.notes:
            self.notes.append(text)
            self.say(text)

    def say(self, text: str) -> None:
        if not self.quiet:
            say_note(text, self.wording.language, self.console)

    def warn(self, text: str) -> None:
        """Tell the user, once and even when quiet, of something that limits the result."""
        if self.in_worker:
            self.warnings.append(text)
        elif (text := self.wording(text)) not in self.warnings:
            self.warnings.append(text)
            say_warning(text, self.wording.language, self.console)

    def reading_rows(self) -> list[dict[str, str]]:
        """How each input was read, with an input's rows together."""
        order = list(dict.fromkeys(source for source, _ in self.readings))
        return [
            {
                "input": self.wording(source),
                "part": self.wording(part),
                "reading": self.wording(how),
            }
            for (source, part), how in sorted(
                self.readings.items(), key=lambda row: order.index(row[0][0])
            )
            if how
        ]


_active: ContextVar[Journal] = ContextVar("journal")


def active() -> Journal:
    """The running command's journal or, outside one, a quiet one that nobody reads."""
    return _active.get(None) or Journal(Common(quiet=True))


@contextmanager
def recording(journal: Journal) -> Iterator[Journal]:
    token = _active.set(journal)
    try:
        with (
            log.heard_by(journal),
            warnings_heard_by(journal.warn),
            limited_to(journal.common.threads),
            watching(journal.files),
            observed_by(journal.r),
        ):
            yield journal
    finally:
        _active.reset(token)


def state() -> str:
    """A checksum of the files, packages and weights used so far, for naming resumable work."""
    journal = active()
    used = repr((journal.inputs, journal.steps, journal.details.get("embedder")))
    return hashlib.sha256(used.encode()).hexdigest()[:10]


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar with the time left; in a log file, a line now and then. Yields `advance(n)`."""
    journal = active()
    live = journal.console.is_terminal or journal.console.is_jupyter
    columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(elapsed_when_finished=True))
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        *columns,
        console=journal.console,
        speed_estimate_period=3600,
        transient=True,
        disable=journal.common.quiet or not live,
    )
    task = bar.add_task(description, total=total)
    done, started, logged = 0, time.monotonic(), time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, logged
        done, now = done + amount, time.monotonic()
        bar.advance(task, amount)
        due = now - logged > _LOG_INTERVAL_SECONDS and 0 < done < total
        if due and not live:
            logged, left = now, log.duration((now - started) * (total - done) / done)
            journal.say(f"{description}: {done:,} of {total:,}, about {left} left")

    with bar:
        yield advance
