"""The decorator that makes a workflow a public function and a command."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

import picnc_r
from picnc_r.errors import PicncError
from picnc_r.io.run_folder import FORMAT_VERSION, RunFolder
from picnc_r.registry import COMMANDS
from picnc_r.running import journal
from picnc_r.running.arguments import check_input, fingerprint, recorded
from picnc_r.running.cache import unwritable_cache
from picnc_r.running.option_values import Option
from picnc_r.running.options import Common
from picnc_r.running.result import Result
from picnc_r.running.signature import call_with, options_of, with_options
from picnc_r.running.workspace import Workspace, remove_abandoned
from r_bridge.errors import RBridgeError
from r_bridge.replay import write_replay

_preface = ContextVar("preface", default="")


def command(workflow: Callable[..., Result]) -> Callable[..., Result]:
    """Give a workflow the common options, input checks, a journal and whole-or-nothing output.

    The workflow receives the common options only if it has a parameter of type `Common`.
    """
    options = list({o.name: o for o in options_of(workflow) + options_of(Common)}.values())
    options.sort(key=lambda option: option.parameter.kind)

    def run(**values: Any) -> Result:
        common = call_with(Common, values)
        out = RunFolder(Path(common.out), overwrite=common.overwrite) if common.out else None
        with out or nullcontext(), journal.recording(journal.Journal(common)) as log:
            try:
                result = _execute(workflow, options, values)
                if out:
                    out.publish(functools.partial(_write_files, result))
            except BaseException as error:
                log.workspace.keep_for_resuming()
                _raise_as_our_own(error)
                raise
            log.workspace.discard_when_unused()
        return result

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
    workflow: Callable[..., Result], options: list[Option], values: Mapping[str, Any]
) -> Result:
    log, started = journal.active(), time.monotonic()
    name = _command_name(workflow)
    inputs = {option.name: option for option in options if option.is_path and option.name != "out"}
    for key, option in inputs.items():
        check_input(option, values[key], log.common)
    arguments = {key: recorded(value, key in inputs) for key, value in values.items()}
    log.workspace = Workspace(fingerprint(name, arguments, log.inputs))
    remove_abandoned(log.workspace)
    if log.common.keep_r:
        log.r.keep_in = log.workspace.folder / "r"
        log.r.keep_in.mkdir(exist_ok=True)
    with threadpool_limits(log.common.threads):
        result = call_with(workflow, values)
    journal.require_unchanged_inputs()
    files = dict(result.files)
    if log.r.keep_in and any(log.r.keep_in.iterdir()):
        files["r"] = functools.partial(write_replay, log.r.keep_in)
    elif log.r.keep_in:
        journal.warn("--keep-r kept nothing, because no step ran in R. Add --engine r.")
    record = {
        "format_version": FORMAT_VERSION,
        "picnc_version": picnc_r.__version__,
        "command": name,
        "arguments": arguments,
        "seed": log.common.seed,
        "inputs": log.inputs,
        "steps": log.steps,
        "counts": log.counts,
        "details": log.details,
        "notes": log.notes,
        "warnings": log.warnings,
        "seconds": round(time.monotonic() - started, 2),
    }
    objects = {**result.objects, "r_objects": log.r.fits, "workspace": log.workspace}
    summary = _preface.get() + result.summary
    return dataclasses.replace(result, summary=summary, files=files, record=record, objects=objects)


def _write_files(result: Result, folder: Path) -> None:
    result.write_files(folder)
    journal.require_unchanged_inputs()


def _raise_as_our_own(error: BaseException) -> None:
    if (interrupt := _interrupt_behind(error)) is error:
        return
    if interrupt:
        raise interrupt from None
    journal.require_unchanged_inputs()  # a changed input can cause any other error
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
    module = workflow.__module__.removeprefix("picnc_r.")
    names = (name for name, (home, _) in COMMANDS.items() if home == module)
    word = workflow.__name__.replace("_", "-")
    return next((name for name in names if name.split()[-1] == word), word)
