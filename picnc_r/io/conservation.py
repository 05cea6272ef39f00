"""Read neutral scores (N) and rejected substitutions (RS) at chosen places."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from picnc_r.errors import PicncError
from picnc_r.io.lines import flags, leading_fields, line_blocks, refuse_lines
from picnc_r.io.sources import suffix
from picnc_r.io.table import PLAIN_NUMBER
from picnc_r.io.tables import has_header, table_blocks
from picnc_r.running.options import Source

_NEUTRAL, _REJECTED = ("tree_size", "neutral", "N"), ("rs", "rejected", "gerp")
_BIGWIG_WINDOW = 1 << 22


def rates_files(path: Path) -> dict[str, Path]:
    """The SEQUENCE.rates files at `path`, by sequence name. gerpcol adds .rates to .mfa or .maf."""
    files: dict[str, Path] = {}
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        if suffix(file) == ".rates" and not file.name.startswith("."):
            stem = file.name[: file.name.lower().rindex(".rates")]
            name = stem.removesuffix(".mfa").removesuffix(".maf").removesuffix(".fa")
            if files.setdefault(name, file) != file:
                raise PicncError(f"{files[name]} and {file} are both for {name!r}. Remove one.")
    if not files:
        raise PicncError(f"{path} holds no SEQUENCE.rates or SEQUENCE.rates.gz file.")
    return files


def read_rates(path: Path, places: np.ndarray, length: int) -> np.ndarray:
    """N and RS at rising 0-based places. Only those lines are parsed: 2% of them in maize."""
    values, seen = np.zeros((len(places), 2), np.float32), 0
    for block in line_blocks(path):
        if len(block) and not block[-1].as_py().strip():
            block = block.filter(pc.invert(pc.ascii_is_space(block)))
        mine = slice(*np.searchsorted(places, [seen, seen + len(block)]))
        encoded = block.take(places[mine] - seen).dictionary_encode()
        lines = pc.ascii_trim_whitespace(encoded.dictionary)
        fields = leading_fields(pc.ascii_split_whitespace(lines, max_splits=1), 2, lines, path)
        for column, field in enumerate(fields):
            bad = ~flags(pc.match_substring_regex(field, PLAIN_NUMBER))
            refuse_lines(bad, lines, path, "is not two numbers, N and RS")
            values[mine, column] = field.cast(pa.float32()).to_numpy()[encoded.indices.to_numpy()]
        seen += len(block)
    if seen != length:
        raise PicncError(
            f"{path} has {seen:,} lines, but its sequence has {length:,} bases. It needs a line "
            "for each base of this assembly, without a header or the alignment's gap columns."
        )
    return values


def open_bigwig(path: Path) -> Any:
    import pybigtools

    try:
        return pybigtools.open(str(path))
    except Exception as error:
        raise PicncError(f"{path} is not a readable bigWig file: {error}") from None


def read_bigwig(path: Path, name: str, places: np.ndarray) -> np.ndarray:
    """Values at rising 0-based places; 0 where the file has none."""
    track, values = open_bigwig(path), np.zeros(len(places), np.float32)
    for window in np.unique(places // _BIGWIG_WINDOW) * _BIGWIG_WINDOW:
        mine = slice(*np.searchsorted(places, [window, window + _BIGWIG_WINDOW]))
        start, end = int(places[mine][0]), int(places[mine][-1]) + 1
        try:
            values[mine] = track.values(name, start, end, fillna=0)[places[mine] - start]
        except Exception as error:
            raise PicncError(f"{path} is truncated or damaged: {error}") from None
    return values


def conservation_rows(source: Source) -> Iterator[pd.DataFrame]:
    """chrom, start and end (0-based, half-open), N and RS of a BED-like table."""
    header = has_header(source)
    for table in table_blocks(source, header=header):
        if not header and len(table.columns) != 5:
            raise PicncError(
                f"{table.name} has {len(table.columns)} columns and no header. Give the five "
                "columns chrom start end N RS (as in BED), or the header chrom pos N RS (1-based)."
            )
        wanted = [("chrom", "chr", "chromosome"), ("start", "chromStart"), ("end", "chromEnd")]
        if by_base := table.find("pos") and not table.find(*wanted[1]):
            wanted[1:] = [("pos",), ("pos",)]
        names = [table.require(*n) for n in (*wanted, _NEUTRAL, _REJECTED)] if header else range(5)
        yield pd.DataFrame(
            {
                "chrom": table.labels(names[0]),
                "start": table.whole_numbers(names[1]) - bool(by_base),
                "end": table.whole_numbers(names[2]),
                "n": table.numbers(names[3]),
                "rs": table.numbers(names[4]),
            }
        )
