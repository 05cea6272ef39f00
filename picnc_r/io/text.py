"""Open a user's file, compressed or not, and turn what goes wrong into our own error."""

import lzma
import sys
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from isal import isal_zlib
from xopen import xopen

from picnc_r.errors import PicncError

if sys.version_info >= (3, 14):
    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError  # comes with xopen

_SAMPLE_BYTES = 1 << 22
_BGZF_START = b"\x1f\x8b\x08\x04"
BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")


def composed(name: str) -> str:
    """One spelling of what looks alike: a letter and its accent, and a non-breaking space."""
    return unicodedata.normalize("NFC", name).replace("\N{NO-BREAK SPACE}", " ")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise PicncError(
            f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, 'CSV UTF-8')."
        ) from None
    except (EOFError, zlib.error, isal_zlib.error, lzma.LZMAError, ZstdError):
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
def open_text(path: Path, encoding: str = "utf-8-sig") -> Iterator[IO[str]]:
    with reading(path), xopen(path, "rt", encoding=encoding, threads=0) as handle:
        _require_bgzip_end(path)
        yield handle


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    with reading(path), xopen(path, "rb", threads=0) as handle:
        _require_bgzip_end(path)
        yield handle


def spreadsheet_encoding(path: Path) -> str:
    """UTF-8, or what Excel saves: Windows-1252, or UTF-16 behind a byte-order mark."""
    from bs4 import UnicodeDammit

    with open_bytes(path) as handle:
        sample = handle.read(_SAMPLE_BYTES) + handle.readline()
    sample += b"\0" * (len(sample) % 2)  # a line of UTF-16 ends one byte after its newline
    return UnicodeDammit(sample, user_encodings=["utf-8", "cp1252"]).original_encoding or "utf-8"
