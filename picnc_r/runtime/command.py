"""The `@command` decorator: arguments checked and fingerprinted, then the run and its record."""

import dataclasses
import functools
import hashlib
import itertools
import json
import os
import shlex
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

import picnc_r
from picnc_r.core import journal, log, watch
from picnc_r.core.cache import NAME_LENGTH, Workspace, remove_abandoned, unwritable_cache
from picnc_r.core.errors import PicncError
from picnc_r.core.options import Common
from picnc_r.core.wording import flag
from picnc_r.core.workers import blas_threads
from picnc_r.io.files import split_member
from picnc_r.registry import COMMANDS, affects
from picnc_r.runtime.folder import FORMAT_VERSION, RunFolder
from picnc_r.runtime.kept import StandIn, write_frame
from picnc_r.runtime.results import Result
from picnc_r.runtime.signature import (
    Option,
    call_with,
    items_of,
    options_of,
    with_options,
    wording_of,
)
from r_bridge.errors import RBridgeError
from r_bridge.session import write_replay

# --- A command's arguments: checked before the work, recorded, and summed up in a fingerprint.

_NO_EFFECT_ON_RESULT = {"out", "overwrite", "threads", "scheduler", "quiet"}
# Their folders keep the DataFrames that they were given, for `crosscheck` to start from.
CROSSCHECKED = (
    "kinship",
    "gblup",
    "blues",
    "met",
    "lmm",
    "prioritize",
    "validate",
    "diallel classify",
)


def check_input(option: Option, value: Any, common: Common) -> None:
    for item in items_of(value):
        if isinstance(item, str | os.PathLike):
            path, _ = split_member(item)
            if not path.exists():
                raise PicncError(f"{option.mention}: there is no file {path}. Check the path.")
            if not (path.is_file() or path.is_dir()):
                raise PicncError(f"{option.mention}: {path} is a device. Give a saved file.")
            if common.out and path.resolve().is_relative_to(Path(common.out).resolve()):
                raise PicncError(f"``out`` would replace the input {path}. Choose another folder.")
            watch.checksum(path)


def recorded(value: Any, is_input: bool, frames: dict[str, pd.DataFrame]) -> Any:
    """A value for run.json. Each DataFrame is put in `frames`, by its checksum."""
    if isinstance(value, StandIn):
        return {"from": value.shown}
    if isinstance(value, list | tuple):
        return [recorded(item, is_input, frames) for item in value]
    if isinstance(value, Mapping):
        return {name: recorded(item, is_input, frames) for name, item in value.items()}
    if isinstance(value, pd.DataFrame):
        frames[digest := _checksum(value)] = value
        return {"dataframe": list(value.shape), "sha256": digest}
    if isinstance(value, str | os.PathLike):
        return str(Path(value).absolute()) if is_input else str(value)
    return value


def _checksum(frame: pd.DataFrame) -> str:
    """Of its names, values and levels. Numbers are taken as their bytes, which is quick."""
    digest = hashlib.sha256(repr((frame.index.name, frame.columns.tolist())).encode())
    parts: list[Any] = [frame.index]
    for kind, run in itertools.groupby(enumerate(frame.dtypes), lambda column: column[1]):
        places = [place for place, _ in run]
        if getattr(kind, "char", "O") in "bBhHiIlLfd":
            parts.append(frame.iloc[:, places[0] : places[-1] + 1])
        else:
            parts += [frame.iloc[:, place] for place in places]
    for part in parts:
        if isinstance(getattr(part, "dtype", None), pd.CategoricalDtype):
            digest.update(repr(part.array.categories.tolist()).encode())
            part = part.array.codes
        values = np.asarray(part)
        if values.dtype.kind not in "biuf":
            values = pd.util.hash_array(values.astype(object))
        digest.update(values.dtype.str.encode())
        digest.update(np.ascontiguousarray(values.T).data)
    return digest.hexdigest()


def fingerprint(name: str, arguments: Mapping[str, Any], inputs: Mapping[str, str]) -> str:
    settings = {key: arguments[key] for key in arguments.keys() - _NO_EFFECT_ON_RESULT}
    text = json.dumps([name, settings, inputs, _code_checksum()], sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:NAME_LENGTH]


@functools.cache
def _code_checksum() -> str:
    sources = sorted(Path(picnc_r.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


# --- The decorator that makes a workflow a public function and a command.

Returned = TypeVar("Returned", bound=Result)
_preface = ContextVar("preface", default="")


def command(workflow: Callable[..., Returned]) -> Callable[..., Returned]:
    """Give a workflow the common options, input checks, a journal and whole-or-nothing output.

    The workflow receives the common options only if it has a parameter of type `Common`.
    """
    options = list({o.name: o for o in options_of(workflow) + options_of(Common)}.values())
    options.sort(key=lambda option: option.parameter.kind)

    def run(**values: Any) -> Returned:
        common = call_with(Common, values)
        out = RunFolder(Path(common.out), overwrite=common.overwrite) if common.out else None
        active = journal.Journal(common, wording_of(options, values))
        with out or nullcontext(), journal.recording(active), blas_threads(common.threads):
            try:
                result = _execute(workflow, options, values)
                if out:
                    result.publish(out, then=watch.require_unchanged_inputs)
            except BaseException as error:
                active.workspace.keep_for_resuming()
                _raise_as_our_own(error)
                raise
            active.workspace.discard_when_unused()
        return result

    name = _command_name(workflow)
    options = [dataclasses.replace(o, listed=affects(o.name, name)) for o in options]
    return with_options(functools.wraps(workflow)(run), options)


@contextmanager
def summaries_begin_with(text: str) -> Iterator[None]:
    """Put the text at the head of the summary and report of each command called within."""
    token = _preface.set(f"{text} ")
    try:
        yield
    finally:
        _preface.reset(token)


def _execute(
    workflow: Callable[..., Returned], options: list[Option], values: Mapping[str, Any]
) -> Returned:
    active, started = journal.active(), time.monotonic()
    name = _command_name(workflow)
    inputs = {option.name: option for option in options if option.is_path and option.name != "out"}
    for key, option in inputs.items():
        check_input(option, values[key], active.common)
    frames: dict[str, pd.DataFrame] = {}
    arguments = {key: recorded(value, key in inputs, frames) for key, value in values.items()}
    active.workspace = Workspace(fingerprint(name, arguments, active.inputs))
    active.command_line = _as_typed(name, options, arguments)
    remove_abandoned(active.workspace)
    if active.common.keep_r:
        active.r.keep_in = active.workspace.folder / "r"
        active.r.keep_in.mkdir(exist_ok=True)
    try:
        result = call_with(workflow, values)
    finally:  # how the inputs were read often explains an error
        if readings := active.reading_rows():
            active.say(_listing(readings))
    watch.require_unchanged_inputs()
    files = dict(result.files)
    if frames and name in CROSSCHECKED:
        files["inputs"] = functools.partial(_write_frames, frames)
    if active.r.keep_in and any(active.r.keep_in.iterdir()):
        files["r"] = functools.partial(write_replay, active.r.keep_in)
    elif active.r.keep_in:
        log.warn("``keep_r`` kept nothing, because no step ran in R. Add ``engine=r``.")
    record = {
        "format_version": FORMAT_VERSION,
        "picnc_version": picnc_r.__version__,
        "command": name,
        "arguments": arguments,
        "seed": active.common.seed,
        "inputs": active.inputs,
        "read": readings,
        "steps": active.steps,
        "counts": active.counts,
        "details": active.details,
        "notes": active.notes,
        "warnings": active.warnings,
        "seconds": round(time.monotonic() - started, 2),
    }
    objects = {**result.objects, "workspace": active.workspace}
    return dataclasses.replace(
        result,
        summary=_preface.get() + active.wording(result.summary),
        sections=[
            dataclasses.replace(s, title=active.wording(s.title), text=active.wording(s.text))
            for s in result.sections
        ],
        files=files,
        record=record,
        objects=objects,
        r_objects=active.r.fits,
    )


def command_line() -> str:
    """The running command as a line of the shell, with the options that shape its result."""
    return journal.active().command_line


def _as_typed(name: str, options: list[Option], arguments: Mapping[str, Any]) -> str:
    def shown(item: Any) -> str:
        return item.get("from", "a DataFrame") if isinstance(item, dict) else str(item)

    words = ["picnc", *name.split()]
    for option in (option for option in options if option.name not in _NO_EFFECT_ON_RESULT):
        value, default = arguments[option.name], option.parameter.default
        if value == (list(default) if isinstance(default, tuple) else default):
            continue
        if isinstance(value, bool):
            words.append(option.flag if value else flag(f"no_{option.name}"))
        elif isinstance(value, list) and (option.is_path or option.kind(tuple)):
            words += [option.flag, *map(shown, value)]
        elif isinstance(value, list):
            words.append(f"{option.flag}={','.join(map(str, value))}")
        else:
            words += [option.flag, shown(value)]
    return shlex.join(words)


def _listing(readings: list[dict[str, str]]) -> str:
    width, lines = max(len(row["part"]) for row in readings), ["How the inputs were read:"]
    for source, rows in itertools.groupby(readings, lambda row: row["input"]):
        lines += [f"  {source}", *(f"    {r['part']:<{width}}  {r['reading']}" for r in rows)]
    return "\n".join(lines)


def _write_frames(frames: Mapping[str, pd.DataFrame], folder: Path) -> None:
    folder.mkdir()
    for digest, frame in frames.items():
        write_frame(frame, folder.parent / kept_frame(digest))


def kept_frame(digest: str) -> Path:
    """Where a run folder has the DataFrame with this checksum."""
    return Path("inputs", f"{digest[:12]}.arrow")


def _raise_as_our_own(error: BaseException) -> None:
    if (interrupt := _interrupt_behind(error)) is error:
        return
    if interrupt:
        raise interrupt from None
    watch.require_unchanged_inputs()  # a changed input can cause any other error
    if isinstance(error, RBridgeError):
        raise PicncError(str(error)) from error
    # Inputs and the output folder have their own errors, which leaves the scratch files.
    if type(error) is OSError or isinstance(error, PermissionError):
        raise unwritable_cache(error) from error


def _interrupt_behind(error: BaseException | None) -> BaseException | None:
    """A signal while a Numba kernel hands back its arrays arrives wrapped in a SystemError."""
    if error is None or isinstance(error, KeyboardInterrupt | SystemExit):
        return error
    return _interrupt_behind(error.__cause__ or error.__context__)


def _command_name(workflow: Callable[..., Result]) -> str:
    module = workflow.__module__.removeprefix("picnc_r.workflows.")
    names = (name for name, (home, _) in COMMANDS.items() if home == module)
    word = workflow.__name__.replace("_", "-")
    return next((name for name in names if name.split()[-1] == word), word)
