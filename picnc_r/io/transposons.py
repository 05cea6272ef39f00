"""Read transposons from GFF, BED or RepeatMasker's .out table."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from picnc_r.errors import PicncError
from picnc_r.io.gff import attribute, gff_blocks
from picnc_r.io.lines import leading_fields, line_blocks, positions, without_comments
from picnc_r.io.sources import suffix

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
