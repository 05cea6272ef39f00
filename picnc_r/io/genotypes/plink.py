"""PLINK 1 binary genotypes: a .bed file with its .bim and .fam."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from picnc_r.errors import PicncError
from picnc_r.io.genotypes.blocks import Block, Genotypes, block_length, marker_table
from picnc_r.io.text import composed, open_text
from picnc_r.running import journal

_MARKER_MAJOR = b"\x6c\x1b\x01"


def read_plink(path: Path) -> Genotypes:
    bed, bim, fam = (path.with_suffix(ending) for ending in (".bed", ".bim", ".fam"))
    for part in (bed, bim, fam):
        if not part.is_file():
            raise PicncError(f"{path} needs {part.name} beside it. Keep the three files together.")
        journal.checksum(part)
    people = pd.concat(_six_columns(fam, 100_000))
    # Individual names need be unique only within a family; plink2 then joins the two.
    ids = people[1] if people[1].is_unique else people[0] + "_" + people[1]
    with open_text(bim) as lines:
        count = sum(1 for line in lines if not line.isspace())
    with bed.open("rb") as handle:
        if handle.read(3) != _MARKER_MAJOR:
            raise PicncError(f"{bed} is not a PLINK 1 bed file. Write one with plink --make-bed.")
    if bed.stat().st_size != 3 + count * -(-len(ids) // 4):
        raise PicncError(
            f"{bed} does not hold the {len(ids):,} individuals of {fam.name} at the {count:,} "
            f"markers of {bim.name}. It is truncated, or the files are of different sets."
        )
    return Genotypes(
        str(bed), pd.Index(ids).map(composed), _blocks(bed, bim, len(ids), count), count
    )


def _six_columns(path: Path, rows: int) -> Iterator[pd.DataFrame]:
    with open_text(path) as handle:
        try:
            settings = {"header": None, "dtype": str, "na_filter": False, "quoting": 3}
            for part in pd.read_csv(handle, sep=r"\s+", chunksize=rows, **settings):
                if part.shape[1] != 6 or (part[5] == "").any():
                    raise ValueError
                yield part
        except ValueError:
            raise PicncError(
                f"{path} does not have PLINK's six fields on each line. Names cannot hold spaces."
            ) from None


def _blocks(bed: Path, bim: Path, individuals: int, count: int) -> Iterator[Block]:
    from bed_reader import open_bed

    start = 0
    with open_bed(bed, iid_count=individuals, sid_count=count, num_threads=1) as reader:
        for part in _six_columns(bim, block_length(individuals)):
            chrom, name, _, pos, counted, other = (part[column].array for column in range(6))
            positions = pd.to_numeric(pd.Series(pos), errors="coerce").fillna(0).astype(np.int64)
            markers = marker_table(name, chrom=chrom, pos=positions, ref=other, alt=counted)
            yield Block(markers, reader.read(np.s_[:, start : start + len(part)], order="F").T)
            start += len(part)
