"""Write scores as a bgzip VCF, in the INFO field PICNC."""

import struct
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from isal import isal_zlib

from picnc_r.core.memory import slices
from picnc_r.io.files import BGZF_END, as_bytes, constant_text, joined_text
from picnc_r.io.vcf import Vcf, VcfBlock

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
            yield _with_scores(block, values)

    _write_bgzf(text(), path)


def _with_scores(block: VcfBlock, values: np.ndarray) -> bytes:
    """The block's lines, with one number an allele in INFO, in place of any earlier score."""
    record, first = block.alleles.record, np.flatnonzero(block.alleles.number == 1)
    text = pa.array(values, from_pandas=True).cast(pa.large_string()).fill_null(".")
    lists = pa.LargeListArray.from_arrays(np.append(first, len(record)), text)
    info = block.fields[7]
    if pc.any(pc.match_substring(info, f"{_KEY}=")).as_py():
        info = pc.ascii_ltrim(pc.replace_substring_regex(info, f"(^|;){_KEY}=[^;]*", ""), ";")
    has_value = np.bincount(record, ~np.isnan(values)) > 0
    bare = pc.less_equal(pc.binary_length(pc.ascii_trim(info, ".")), 0)
    added = joined_text(f"{_KEY}=", pc.binary_join(lists, constant_text(",")))
    info = pc.if_else(
        has_value,
        pc.if_else(bare, added, joined_text(info, added, between=";")),
        pc.if_else(bare, constant_text("."), info),
    )
    return as_bytes(joined_text(*block.fields[:7], info, *block.fields[8:], between="\t"))


def write_scored_sites(scores: pd.DataFrame, genome_order: np.ndarray, path: Path) -> None:
    """A VCF without samples."""
    sequence, names = pd.factorize(scores["chrom"])
    place = (sequence << 40 | scores["pos"].to_numpy()) << 2 | pd.factorize(scores["alt"])[0]
    best = scores["picnc"].groupby(place).transform("max").round(6).to_numpy()
    rows = genome_order[~pd.Index(place[genome_order]).duplicated()]
    contigs = [f"##contig=<ID={name}>" for name in names]
    titles = "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO"

    def text() -> Iterable[bytes]:
        yield "\n".join(["##fileformat=VCFv4.2", *contigs, _INFO_LINE, titles, ""]).encode()
        for block in slices(len(rows), 200_000):
            part = pa.table(scores[["chrom", "pos", "ref", "alt"]].take(rows[block]))
            columns = (*part.columns[:4], pa.array(best[rows[block]]))
            chrom, pos, ref, alt, score = (column.cast(pa.large_string()) for column in columns)
            info = joined_text(f"{_KEY}=", score)
            yield as_bytes(joined_text(chrom, pos, ".", ref, alt, ".", ".", info, between="\t"))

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
