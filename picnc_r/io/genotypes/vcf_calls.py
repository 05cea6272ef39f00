"""Genotypes from a VCF or BCF: a marker for each ALT allele."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from picnc_r.errors import PicncError
from picnc_r.io.genotypes.blocks import NO_POLYPLOIDS, Block, Genotypes, marker_table
from picnc_r.io.vcf import Vcf, VcfBlock


def read_vcf_calls(path: Path) -> Genotypes:
    vcf = Vcf(path)
    if not vcf.samples:
        raise PicncError(f"{path} has no samples. Give a VCF with genotype (GT) columns.")
    return Genotypes(str(path), pd.Index(vcf.samples), _blocks(vcf))


def _blocks(vcf: Vcf) -> Iterator[Block]:
    has_genotypes = []
    for block in vcf.blocks():
        alleles = block.alleles
        has_genotypes.append(block.has_genotypes.any())
        known = {name: getattr(alleles, name).to_pandas() for name in ("chrom", "ref", "alt")}
        markers = marker_table(alleles.id.to_pandas(), pos=alleles.pos, **known)
        markers["failed"] = block.failed[alleles.record]
        markers["marker"] = markers["marker"].where(markers["marker"] != ".", "")
        yield Block(markers, _dosages(block, markers, vcf))
    if has_genotypes and not any(has_genotypes):
        raise PicncError(f"{vcf.name} has no GT field. Give dosages such as DS as a table.")


def _dosages(block: VcfBlock, markers: pd.DataFrame, vcf: Vcf) -> np.ndarray:
    """A haploid call is an inbred's two copies; a call with one allele missing is missing."""
    copies, called, has_gap = block.genotypes(np.arange(len(markers)))
    if called.max() > 2:
        row, sample = np.argwhere(called > 2)[0]
        raise PicncError(
            f"{vcf.name}: {vcf.samples[sample]!r} has {called[row, sample]} alleles at "
            f"{markers['chrom'][row]}:{markers['pos'][row]}. {NO_POLYPLOIDS}"
        )
    dosages = copies.astype(np.float32)
    np.putmask(dosages, called != 2, np.nan)
    if (haploid := (called == 1) & ~has_gap).any():
        dosages[haploid] = 2 * copies[haploid]
    return dosages
