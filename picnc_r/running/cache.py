"""The cache folder, and safe writing where several runs may meet."""

import fcntl
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import platformdirs

from picnc_r.errors import PicncError


def cache_folder(name: str) -> Path:
    try:
        (cache_root() / name).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise unwritable_cache(error) from None
    return cache_root() / name


def cache_root() -> Path:
    folder = os.environ.get("PICNC_CACHE") or platformdirs.user_cache_dir("picnc")
    return Path(folder).expanduser().absolute()


def unwritable_cache(error: OSError) -> PicncError:
    cause = os.strerror(error.errno) if error.errno else "the disk is full"  # NumPy gives no code
    return PicncError(
        f"Cannot write scratch files in {error.filename or cache_root()}: {cause}. Make room "
        "there, or set PICNC_CACHE to another folder, and run again."
    )


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """A temporary name to write to, which becomes `path` only if the block ends well."""
    partial = path.with_name(f".{uuid.uuid4().hex}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def try_lock(path: Path) -> IO[str] | None:
    """An open file whose lock ends with it or with the process; None if another holds it."""
    handle = path.open("a")
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        handle.close()
        return None
    return handle
