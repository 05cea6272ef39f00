"""What a path names: a kind of file, and perhaps one sheet or object in it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from picnc_r.errors import PicncError, first_few
from picnc_r.running.options import File, Source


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
    return (
        Path(name.stem).suffix
        if name.suffix in (".gz", ".bgz", ".bz2", ".xz", ".zst")
        else name.suffix
    )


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
