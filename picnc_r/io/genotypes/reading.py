"""Open genotypes in whichever format they come."""

import itertools
from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

from picnc_r.errors import PicncError
from picnc_r.io.genotypes.blocks import Genotypes
from picnc_r.io.genotypes.hapmap import is_hapmap, read_hapmap
from picnc_r.io.genotypes.numeric import Coding, MarkersIn, columns_from_names, read_numeric
from picnc_r.io.genotypes.panels import joined
from picnc_r.io.genotypes.plink import read_plink
from picnc_r.io.genotypes.vcf_calls import read_vcf_calls
from picnc_r.io.sources import split_member, suffix
from picnc_r.io.tables import table_blocks
from picnc_r.io.vcf import is_vcf
from picnc_r.running.options import Source


def read_genotypes(
    sources: Sequence[Source],
    coding: Coding = "auto",
    markers_in: MarkersIn = "auto",
    known: Collection[str] = (),
) -> Genotypes:
    """One or more files as one stream of markers. `known` names some of the individuals."""
    paths = [Path(source).resolve() for source in sources if not isinstance(source, pd.DataFrame)]
    sets = [p.with_suffix("") if suffix(p) in (".bed", ".bim", ".fam") else p for p in paths]
    if len(set(sets)) < len(sets):
        raise PicncError("--genotypes names the same data twice. For PLINK, give the .bed alone.")
    return joined([_read(source, coding, markers_in, known) for source in sources])


def _read(
    source: Source, coding: Coding, markers_in: MarkersIn, known: Collection[str]
) -> Genotypes:
    if not isinstance(source, pd.DataFrame):
        path, _ = split_member(source)
        if is_vcf(path):
            return read_vcf_calls(path)
        if suffix(path) in (".bed", ".bim", ".fam"):
            return read_plink(path)
        if suffix(path) in (".ped", ".pgen", ".bgen"):
            raise PicncError(f"Cannot read {path}. Convert it with plink --make-bed.")
    rest = table_blocks(source)
    first = next(rest)
    order = columns_from_names(first)
    first = first.select(order)
    tables = itertools.chain([first], (table.select(order) for table in rest))
    if is_hapmap(first):
        return read_hapmap(first, tables)
    return read_numeric(first, tables, coding, markers_in, known)
