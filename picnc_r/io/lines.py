"""Large text files as blocks of lines in Arrow arrays, so that no Python loop visits a line."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from picnc_r.errors import PicncError
from picnc_r.io.text import open_text

_BLOCK_CHARACTERS = 1 << 24


def line_blocks(path: Path) -> Iterator[pa.LargeStringArray]:
    """The lines that are not empty, each with its newline."""
    with open_text(path) as handle:
        while text := handle.read(_BLOCK_CHARACTERS):
            data = (text + handle.readline().removesuffix("\n") + "\n").encode()
            ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
            offsets = np.concatenate([[0], ends])
            lines = pa.LargeStringArray.from_buffers(
                len(ends), pa.py_buffer(offsets), pa.py_buffer(data)
            )
            empty = np.diff(offsets) == 1
            yield lines.filter(~empty) if empty.any() else lines


def flags(mask: pa.Array) -> np.ndarray:
    return mask.fill_null(False).to_numpy(zero_copy_only=False)


def without_comments(lines: pa.Array) -> pa.Array:
    """The lines that hold data, without their newlines."""
    skip = pc.or_(pc.starts_with(lines, "#"), pc.ascii_is_space(lines))
    return pc.ascii_rtrim(lines.filter(pc.invert(skip)), "\n")


def leading_fields(rows: pa.Array, count: int, lines: pa.Array, path: Path) -> list[pa.Array]:
    """The first `count` fields of each split line; a line with fewer is an error."""
    short = flags(pc.less(pc.list_value_length(rows), count))
    refuse_lines(short, lines, path, f"has fewer than {count} fields")
    return [pc.list_element(rows, field) for field in range(count)]


def positions(field: pa.Array, lines: pa.Array, path: Path) -> np.ndarray:
    """A field of coordinates as integers."""
    field = pc.ascii_trim_whitespace(field)
    plain = pc.and_(pc.ascii_is_decimal(field), pc.less(pc.binary_length(field), 16))
    refuse_lines(~flags(plain), lines, path, "has a position that is not a whole number")
    return field.cast(pa.int64()).to_numpy()


def refuse_lines(bad: np.ndarray, lines: pa.Array, path: Path, problem: str) -> None:
    if bad.any():
        line = lines[int(bad.argmax())].as_py().strip()
        raise PicncError(f"{path}: the line {line[:100]!r} {problem}.")


def captured(text: pa.Array, pattern: str) -> pa.Array:
    """What the pattern's one group, named `it`, matches in each string; else null."""
    return pc.struct_field(pc.extract_regex(text, pattern), "it")
