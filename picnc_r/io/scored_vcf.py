"""Write scores as a bgzip VCF, in the INFO field PICNC."""

import struct
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from isal import isal_zlib

from picnc_r.io.text import BGZF_END
from picnc_r.io.vcf import Vcf
from picnc_r.running.tasks import slices

_KEY = "PICNC"
_INFO_LINE = (
    f'##INFO=<ID={_KEY},Number=A,Type=Float,Description="Predicted constraint of a nonsynonymous '
    'allele, 0 to 1; the highest where genes overlap">'
)
_BGZF_BYTES = 60_000


def write_scored_vcf(vcf: Vcf, scores: pd.Series, path: Path) -> None:
    """The whole input again. `scores` is indexed by the rank of an allele in the file."""
    *meta, titles = (line for line in vcf.header if line != vcf.info_description(_KEY))

    def text() -> Iterable[bytes]:
        yield "\n".join([*meta, _INFO_LINE, titles, ""]).encode()
        for block, alleles, rows in vcf.blocks_with(scores.index.to_numpy()):
            values = np.full(len(block.alleles.record), np.nan)
            values[alleles] = scores.iloc[rows].round(6)
            yield block.with_info(_KEY, values)

    _write_bgzf(text(), path)


def write_scored_sites(scores: pd.DataFrame, path: Path) -> None:
    """A VCF without samples, from rows in genome order."""
    best = scores.groupby(["chrom", "pos", "ref", "alt"], sort=False, as_index=False)["picnc"].max()
    contigs = [f"##contig=<ID={name}>" for name in best["chrom"].unique()]
    titles = "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO"

    def text() -> Iterable[bytes]:
        yield "\n".join(["##fileformat=VCFv4.2", *contigs, _INFO_LINE, titles, ""]).encode()
        for block in slices(len(best), 200_000):
            rows = zip(*(column.iloc[block].tolist() for _, column in best.items()), strict=True)
            lines = (f"{c}\t{p}\t.\t{r}\t{a}\t.\t.\t{_KEY}={s:.6f}\n" for c, p, r, a, s in rows)
            yield "".join(lines).encode()

    _write_bgzf(text(), path)


def _write_bgzf(pieces: Iterable[bytes], path: Path) -> None:
    """The blocked gzip of the SAM specification, 4.1, with ISA-L's much faster deflate."""
    with path.open("wb") as file:
        for piece in pieces:
            for block in slices(len(piece), _BGZF_BYTES):
                data = piece[block]
                packed = isal_zlib.compress(data, wbits=-15)
                file.write(BGZF_END[:16] + struct.pack("<H", len(packed) + 25) + packed)
                file.write(struct.pack("<II", isal_zlib.crc32(data), len(data)))
        file.write(BGZF_END)
