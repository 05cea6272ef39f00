"""GFF3 and GTF rows, then transposons from GFF, BED or RepeatMasker."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from picnc_r.core.errors import PicncError
from picnc_r.io.files import (
    captured,
    flags,
    leading_fields,
    line_blocks,
    positions,
    refuse_lines,
    suffix,
    without_comments,
)

# --- Read the rows of a GFF3 or GTF file.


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


# --- Read transposons from GFF, BED or RepeatMasker's .out table.

_GENE_ROWS = ("gene", "mrna", "cds", "exon", "protein", "chromosome", "region")


def transposon_blocks(path: Path) -> Iterator[pd.DataFrame]:
    """chrom, start and end (0-based, half-open), and text that may name the class.

    `kind` is the field meant for the class, and `name` is anything else that could tell.
    """
    readers = {".gff": _gff, ".gff3": _gff, ".gtf": _gff, ".bed": _bed, ".out": _repeatmasker}
    if suffix(path) not in readers:
        raise PicncError(
            f"{path}: transposons must be in a file ending in .gff3, .gff, .gtf, .bed, or .out "
            "for RepeatMasker."
        )
    for columns in readers[suffix(path)](path):
        yield pa.table(columns, names=["chrom", "start", "end", "kind", "name"]).to_pandas()


def _gff(path: Path) -> Iterator[list[pa.Array]]:
    for block in gff_blocks(path):
        rows = block.filter(pc.invert(pc.is_in(block["type"], pa.array(_GENE_ROWS))))
        text = rows["attributes"].combine_chunks()
        stated = attribute(text, "Classification", "classification", "class_id", "class", "sup")
        kind = pc.coalesce(stated, rows["type"].combine_chunks())
        yield [rows["chrom"], rows["start"], rows["end"], kind, text]


def _bed(path: Path) -> Iterator[list[pa.Array]]:
    for block in line_blocks(path):
        lines = without_comments(block)
        titles = pc.match_substring_regex(lines, r"(?i)^(track |browser |chr(om)?\s+(chrom)?start)")
        lines = lines.filter(pc.invert(titles))
        rows = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines), max_splits=3)
        chrom, start, end, rest = leading_fields(rows, 4, lines, path)
        last = pc.replace_substring_regex(rest, r"^.*\s", "")
        yield [chrom, positions(start, lines, path), positions(end, lines, path), last, rest]


def _repeatmasker(path: Path) -> Iterator[list[pa.Array]]:
    for block in line_blocks(path):
        lines = pc.ascii_trim_whitespace(without_comments(block))
        lines = lines.filter(pc.invert(pc.match_substring_regex(lines, r"^(SW|score|bit)\s")))
        fields = leading_fields(pc.ascii_split_whitespace(lines), 11, lines, path)
        start, end = (positions(fields[column], lines, path) for column in (5, 6))
        yield [fields[4], start - 1, end, fields[10], fields[9]]
