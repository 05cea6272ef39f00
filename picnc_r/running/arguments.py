"""A command's arguments: checked before the work, recorded, and summed up in a fingerprint."""

import functools
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

import picnc_r
from picnc_r.errors import PicncError
from picnc_r.io.sources import split_member
from picnc_r.running import journal
from picnc_r.running.option_values import Option
from picnc_r.running.options import Common
from picnc_r.running.workspace import NAME_LENGTH

_NO_EFFECT_ON_RESULT = {"out", "overwrite", "threads", "scheduler", "quiet"}


def check_input(option: Option, value: Any, common: Common) -> None:
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, str | os.PathLike):
            path, _ = split_member(item)
            if not path.exists():
                raise PicncError(f"{option.flag}: there is no file {path}. Check the path.")
            if not (path.is_file() or path.is_dir()):
                raise PicncError(f"{option.flag}: {path} is a pipe or device. Give a saved file.")
            if common.out and path.resolve().is_relative_to(Path(common.out).resolve()):
                raise PicncError(f"--out would replace the input {path}. Choose another folder.")
            journal.checksum(path)


def recorded(value: Any, is_input: bool) -> Any:
    if isinstance(value, list | tuple):
        return [recorded(item, is_input) for item in value]
    if isinstance(value, pd.DataFrame):
        digest = hashlib.sha256(pd.util.hash_pandas_object(value).to_numpy().tobytes())
        digest.update(repr(list(value.columns)).encode())
        return {"dataframe": list(value.shape), "sha256": digest.hexdigest()}
    if isinstance(value, str | os.PathLike):
        return str(Path(value).absolute()) if is_input else str(value)
    return value


def fingerprint(name: str, arguments: Mapping[str, Any], inputs: Mapping[str, str]) -> str:
    settings = {key: arguments[key] for key in arguments.keys() - _NO_EFFECT_ON_RESULT}
    text = json.dumps([name, settings, inputs, _code_checksum()], sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:NAME_LENGTH]


@functools.cache
def _code_checksum() -> str:
    sources = sorted(Path(picnc_r.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
