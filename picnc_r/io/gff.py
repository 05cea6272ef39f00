"""Read the rows of a GFF3 or GTF file."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from picnc_r.io.lines import (
    captured,
    flags,
    leading_fields,
    line_blocks,
    positions,
    refuse_lines,
    without_comments,
)


def gff_blocks(path: Path) -> Iterator[pa.Table]:
    """Rows with `start` and `end` 0-based and half-open, and `type` in lower case."""
    for block in line_blocks(path):
        sequences = np.flatnonzero(flags(pc.starts_with(block, ">")))  # a ##FASTA tail
        lines = without_comments(block[: sequences[0]] if len(sequences) else block)
        fields = leading_fields(pc.split_pattern(lines, "\t", max_splits=8), 9, lines, path)
        start, end = (positions(fields[column], lines, path) for column in (3, 4))
        refuse_lines((start < 1) | (end < start), lines, path, "has an impossible start or end")
        yield pa.table(
            {
                "chrom": _unescaped(pc.ascii_trim_whitespace(fields[0])),
                "type": pc.ascii_lower(fields[2]),
                "start": start - 1,
                "end": end,
                "strand": fields[6],
                "phase": fields[7],
                "attributes": fields[8],
            }
        )
        if len(sequences):
            return


def _unescaped(names: pa.Array) -> pa.Array:
    distinct = names.dictionary_encode()
    plain = pa.array(map(unquote, distinct.dictionary.to_pylist()), names.type)
    return plain.take(distinct.indices)


def attribute(attributes: pa.Array, *keys: str) -> pa.Array:
    """The value of the first key that a row has, in `key=value` or `key "value"` form."""
    found = pa.nulls(len(attributes), pa.large_string())
    for key in keys:
        wanted = pc.and_(pc.match_substring(attributes, key), found.is_null())
        if pc.any(wanted).as_py():
            pattern = rf'(?:^|;)\s*{key}(?:=| +)"?(?P<it>[^;"]*[^;"\s])'
            found = pc.coalesce(found, captured(pc.if_else(wanted, attributes, None), pattern))
    return found


def bare_name(attributes: pa.Array) -> pa.Array:
    """The last column where it is a name alone, as AUGUSTUS, SNAP and geneid write it."""
    return captured(attributes, r'^\s*"?(?P<it>[^\s=;".][^\s=;"]*)"?;?\s*$')
