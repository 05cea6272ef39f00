"""Open genotypes: a VCF's calls, then the one reader that chooses among the formats."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.core.errors import PicncError, first_few
from picnc_r.core.options import Source
from picnc_r.io.files import split_member, suffix
from picnc_r.io.genotypes.blocks import Block, Genotypes, marker_table
from picnc_r.io.genotypes.calls import Coding, Numbers, read_letters
from picnc_r.io.genotypes.dart import read_dart
from picnc_r.io.genotypes.exports import as_plain_table, with_true_headings
from picnc_r.io.genotypes.layout import Hints, MarkersIn, find_columns
from picnc_r.io.genotypes.matching import joined_panels, panels_of
from picnc_r.io.genotypes.plink import plink_set, read_plink
from picnc_r.io.table_formats import table_blocks
from picnc_r.io.vcf import Vcf, VcfBlock, is_vcf

# --- Genotypes from a VCF or BCF: a marker for each ALT allele.


def read_vcf_calls(path: Path, ploidy: int | None = None) -> Genotypes:
    """Unless it is given, the ploidy is that of the first calls."""
    vcf = Vcf(path)
    if not vcf.samples:
        raise PicncError(f"{path} has no samples. Give a VCF with genotype (GT) columns.")
    blocks = vcf.blocks()
    first = list(itertools.islice(blocks, 1))
    if not ploidy:
        calls = (b.genotypes(np.arange(min(len(b.alleles.record), 256))) for b in first)
        ploidy = max([2, *(int(each.called.max()) for each in calls)])
    blocks = itertools.chain(first, blocks)
    return Genotypes(str(path), pd.Index(vcf.samples), _blocks(vcf, blocks, ploidy), ploidy=ploidy)


def _blocks(vcf: Vcf, blocks: Iterator[VcfBlock], ploidy: int) -> Iterator[Block]:
    has_genotypes = []
    for block in blocks:
        alleles = block.alleles
        has_genotypes.append(block.has_genotypes.any())
        known = {name: getattr(alleles, name).to_pandas() for name in ("chrom", "ref", "alt")}
        markers = marker_table(alleles.id.to_pandas(), pos=alleles.pos, **known)
        markers["failed"] = block.failed[alleles.record]
        markers["marker"] = markers["marker"].where(markers["marker"] != ".", "")
        yield Block(markers, _dosages(block, markers, vcf, ploidy))
    if has_genotypes and not any(has_genotypes):
        raise PicncError(f"{vcf.name} has no GT field. Give dosages such as DS as a table.")


def _dosages(block: VcfBlock, markers: pd.DataFrame, vcf: Vcf, ploidy: int) -> np.ndarray:
    """A haploid call is an inbred's two copies; a call with one allele missing is missing."""
    copies, called, has_gap = block.genotypes(np.arange(len(markers)))
    if (unfit := (called > ploidy) | ((called < ploidy) & (called > 1) & ~has_gap)).any():
        row, sample = np.argwhere(unfit)[0]
        raise PicncError(
            f"{vcf.name}: {vcf.samples[sample]!r} has {called[row, sample]} alleles at "
            f"{markers['chrom'][row]}:{markers['pos'][row]}, where the ploidy is {ploidy}. Call "
            "everyone at one ploidy, and give no other as ``ploidy``."
        )
    dosages = np.divide(copies, ploidy / 2, dtype=np.float32)
    np.putmask(dosages, called != ploidy, np.nan)
    if (haploid := (called == 1) & ~has_gap).any():
        dosages[haploid] = 2 * copies[haploid]
    return dosages


# --- Open genotypes in whichever format they come.

CountedAllele = Literal["alt", "ref"]


@dataclass(frozen=True, eq=False)
class Expected:
    """What a model says of a table that is too small to show how it is written."""

    markers: Collection[str]
    if_no_twos: Callable[[], Coding]
    ploidy: int = 2


def read_genotypes(
    sources: Sequence[Source],
    coding: Coding = "auto",
    markers_in: MarkersIn = "auto",
    known: Collection[str] = (),
    counted_allele: Sequence[CountedAllele] = (),
    keep_filtered: bool = False,
    ploidy: int | None = None,
) -> Genotypes:
    """One or more files as one stream of markers. `known` names some of the individuals."""
    if len(counted_allele) not in (0, 1, len(sources)):
        raise PicncError(
            f"``counted_allele`` has {len(counted_allele)} values for {len(sources)} files. "
            "Give one for all of them, or one for each."
        )
    hints = Hints(markers_in, known, ploidy=ploidy or 2)
    files = [_read(source, coding, hints, ploidy) for source in _distinct(sources)]
    _require_ploidy(files, ploidy or max(f.ploidy for f in files), "``ploidy`` or another file")
    # A short chromosome's file may lack 2s by chance, and must not be doubled for that.
    doubled = [file.name for file in files if file.coding == "inbred"]
    if coding == "auto" and 0 < len(doubled) < len(files):
        raise PicncError(
            f"{first_few(doubled)} have only 0 and 1, unlike the other genotype files. Give "
            "``coding=dosage`` or centred if 1 is a heterozygote there, or else ``coding=inbred``."
        )
    if counted_allele:
        files = list(map(_counting, files, itertools.cycle(counted_allele)))
    return joined_panels(files if keep_filtered else _without_failed(files))


def read_panels(
    sources: Sequence[Source],
    coding: Coding,
    markers_in: MarkersIn,
    keep_filtered: bool,
    expected: Expected,
) -> list[Genotypes]:
    """As `read_genotypes`, but files of different individuals stay apart."""
    hints = Hints(markers_in, (), expected.markers, expected.ploidy)
    files = [_read(s, coding, hints, hints.ploidy, expected.if_no_twos) for s in _distinct(sources)]
    _require_ploidy(files, expected.ploidy, "the model")
    return panels_of(files if keep_filtered else _without_failed(files))


def _distinct(sources: Sequence[Source]) -> Sequence[Source]:
    paths = [Path(source).resolve() for source in sources if not isinstance(source, pd.DataFrame)]
    if len({plink_set(path) or path for path in paths}) < len(paths):
        raise PicncError(
            "``genotypes`` names the same data twice. For PLINK, give the .bed or .pgen alone."
        )
    return sources


def _require_ploidy(files: Sequence[Genotypes], ploidy: int, source: str) -> None:
    if other := [file for file in files if file.ploidy != ploidy]:
        raise PicncError(
            f"{other[0].name} has calls of {other[0].ploidy} alleles, but {source} has {ploidy}. "
            "Give polyploids as a VCF, or as a table with ``ploidy``."
        )


def _read(
    source: Source,
    coding: Coding,
    hints: Hints,
    ploidy: int | None,
    if_no_twos: Callable[[], Coding] | None = None,
) -> Genotypes:
    if not isinstance(source, pd.DataFrame):
        path, _ = split_member(source)
        if is_vcf(path):
            return read_vcf_calls(path, ploidy)
        if calls := plink_set(path):
            return read_plink(calls)
        if suffix(path) in (".ped", ".tped", ".bgen"):
            raise PicncError(f"Cannot read {path}. Convert it with plink --make-bed.")
    rest = table_blocks(source)
    first = next(rest)
    if report := read_dart(first, rest, coding):
        return report
    if export := as_plain_table(first, rest, hints.individuals):
        rest, hints = export, replace(hints, markers_in="rows")
    else:
        rest = with_true_headings(first, rest)
    first = next(rest)
    columns, tables = find_columns(first, hints), itertools.chain([first], rest)
    if columns.has_letters:
        return read_letters(columns, tables)
    return Numbers(columns, tables).genotypes(coding, if_no_twos)


def _counting(file: Genotypes, allele: CountedAllele) -> Genotypes:
    if file.assumes_alt and allele == "ref":
        file = replace(file, blocks=(Block(b.markers, 2 - b.dosages) for b in file.blocks))
    return replace(file, assumes_alt=False)


def _without_failed(files: Sequence[Genotypes]) -> list[Genotypes]:
    counts = [0] * len(files)

    def passing(number: int) -> Iterator[Block]:
        file, kept = files[number], 0
        for block in file.blocks:
            rows = np.flatnonzero(~block.markers["failed"])
            kept, counts[number] = kept + len(rows), counts[number] + len(block) - len(rows)
            if len(rows):
                yield block if len(rows) == len(block) else block.take(rows)
        log.read(file.name, "genotypes", f"{len(file.ids):,} individuals at {kept:,} markers")
        if failed := counts[number]:
            if not kept:
                raise PicncError(
                    f"All {failed:,} markers of {file.name} failed FILTER. "
                    "Give ``keep_filtered`` to use them."
                )
            log.count("markers dropped for failing FILTER", sum(counts))
            log.read(
                file.name, "failed FILTER", f"{failed:,} markers, which ``keep_filtered`` keeps"
            )

    return [replace(file, blocks=passing(number)) for number, file in enumerate(files)]
