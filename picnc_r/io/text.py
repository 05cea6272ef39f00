"""Open a user's file, compressed or not, and turn what goes wrong into our own error."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pandas as pd
from isal import isal_zlib
from xopen import xopen

from picnc_r.errors import PicncError, first_few
from picnc_r.running.options import File, Source

_BGZF_START = b"\x1f\x8b\x08\x04"
BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")


def split_member(source: File) -> tuple[Path, str | None]:
    """`book.xlsx::Sheet2` names a sheet, and `data.RData::X` an object."""
    text = str(source)
    if "::" in text and not Path(text).exists():
        path, member = text.rsplit("::", 1)
        return Path(path), member
    return Path(text), None


def suffix(path: Path) -> str:
    """The lower-case ending that says what a file holds: `.vcf` for `a.VCF.gz`."""
    name = Path(path.name.lower())
    return Path(name.stem).suffix if name.suffix in (".gz", ".bgz", ".bz2", ".xz") else name.suffix


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        _require_bgzip_end(path)
        yield
    except UnicodeDecodeError:
        raise PicncError(
            f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, 'CSV UTF-8')."
        ) from None
    except (EOFError, zlib.error, isal_zlib.error):
        raise PicncError(f"{path} is truncated or damaged. Copy or download it again.") from None
    except OSError as error:
        raise PicncError(f"Cannot read {path}: {error.strerror or error}.") from None


def _require_bgzip_end(path: Path) -> None:
    """A bgzip file cut between blocks is valid gzip; only its end marker gives it away."""
    with path.open("rb") as handle:
        start = handle.read(16)
        if start.startswith(_BGZF_START) and start[12:14] == b"BC":
            handle.seek(max(0, path.stat().st_size - len(BGZF_END)))
            if handle.read() != BGZF_END:
                raise EOFError


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    with reading(path), xopen(path, "rt", encoding="utf-8-sig", threads=0) as handle:
        yield handle


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    with reading(path), xopen(path, "rb", threads=0) as handle:
        yield handle


def chosen_member(members: Mapping[Any, Any], member: str | None, path: Path, kind: str) -> Any:
    if member is None and len(members) == 1:
        return next(iter(members.values()))
    if member not in members:
        raise PicncError(
            f"{path} holds the {kind}s {first_few(members, 12)}. "
            f"Name one of them, as in {path}::{next(iter(members))}"
        )
    return members[member]


def file_labels(sources: Sequence[Source], fallback: str) -> list[str]:
    """A distinct short name for each file."""
    stems = [fallback if isinstance(source, pd.DataFrame) else _stem(source) for source in sources]
    return [f"{stem} {i + 1}" if stems.count(stem) > 1 else stem for i, stem in enumerate(stems)]


def _stem(source: File) -> str:
    path, member = split_member(source)
    return member or Path(path.name.removesuffix(".gz")).stem
