"""Join another table's values or regions to the scored sites."""

import numpy as np
import pandas as pd

from picnc_r.errors import PicncError, first_few
from picnc_r.io.table import Table
from picnc_r.io.tables import has_header, read_table
from picnc_r.running import journal
from picnc_r.running.options import Source
from picnc_r.validation.gene_names import GeneNames
from picnc_r.validation.scores import Scores
from picnc_r.variants.intervals import merged
from picnc_r.variants.names import SequenceNames

CHROM, POS = ("chrom", "chr", "chromosome"), ("pos", "position", "bp", "ps")


def _sequences(table: Table, column: str | int, scores: Scores) -> np.ndarray:
    """Each row's sequence, as a code of the scores' column `chrom`; -1 if it is not there."""
    if not {"chrom", "pos"} <= set(scores.sites):
        raise PicncError(f"{scores.name} needs the columns chrom and pos to match {table.name}.")
    names = SequenceNames(scores.sites["chrom"].cat.categories, scores.name, table.name)
    row, distinct = pd.factorize(table.labels(column))
    codes = np.array([names.index(name) for name in distinct])[row]
    names.conclude()
    return codes


def at_sites(
    table: Table,
    values: dict[str, np.ndarray],
    scores: Scores,
    names: GeneNames,
    either_way: bool = False,
) -> pd.DataFrame:
    """A table's values at the scored sites; the largest, where several rows match."""
    sites = scores.sites
    if all(np.isnan(column).all() for column in values.values()):
        raise PicncError(f"{table.name} has no value of {first_few(values)}.")
    if table.find(*CHROM) or not (table.find("aa_pos") and "aa_pos" in sites):
        rows, alleles = np.arange(len(table)), ["ref", "alt"]
        theirs = {"chrom": _sequences(table, table.require(*CHROM), scores)}
        theirs["pos"] = table.whole_numbers(table.require(*POS))
    else:
        genes = pd.Series(table.labels(table.require("gene", "gene_name", "transcript")))
        pairs = names.match(genes, table.name)
        rows, alleles = pairs["row"].to_numpy(), ["alt_aa"]
        theirs = {"gene": pairs["gene"].to_numpy(), "aa_pos": table.whole_numbers("aa_pos")[rows]}
    first, second = theirs
    ours = {first: sites[first].cat.codes, second: sites[second].fillna(-1).astype(np.int64)}
    alleles = list(filter(table.find, sites.columns.intersection(alleles)))
    spellings = pd.Index(sorted({a.upper() for n in alleles for a in sites[n].cat.categories}))
    for name in alleles:
        own = sites[name].cat
        ours[name] = spellings.get_indexer(own.categories.str.upper())[own.codes]
        theirs[name] = spellings.get_indexer(table.strings(name).to_pandas().str.upper())[rows]
    given = pd.DataFrame(theirs).join(pd.DataFrame(np.column_stack([*values.values()])[rows]))
    if either_way and {"ref", "alt"} <= set(theirs):
        given = pd.concat([given, given.rename(columns={"ref": "alt", "alt": "ref"})])
    largest = given.groupby(list(theirs), as_index=False, sort=False).max()
    found = pd.DataFrame(ours).merge(largest, how="left")[list(range(len(values)))]
    matched = int(found.notna().any(axis=1).sum())
    if not matched:
        raise PicncError(
            f"{table.name} matches no variant of {scores.name} by {', '.join(theirs)}. Use the "
            "same assembly, with positions counted from 1."
        )
    journal.count(f"variants found in {table.name}", matched)
    journal.note(f"{table.name}: values for {matched:,} of {len(sites):,} variants")
    return found.set_axis(list(values), axis=1)


def in_regions(source: Source, scores: Scores) -> np.ndarray:
    table = read_table(source, header=has_header(source))
    if len(table.columns) < 3:
        raise PicncError(f"{table.name} is not BED: it needs a sequence, a start and an end.")
    offset = _sequences(table, 0, scores) << 40  # lays the sequences end to end
    starts, ends = offset + table.whole_numbers(1), offset + table.whole_numbers(2)
    if (backwards := np.flatnonzero(ends < starts) + 1).size:
        raise PicncError(
            f"{table.name}: the end precedes the start in rows {first_few(backwards)}."
        )
    sites = scores.sites
    at = (sites["chrom"].cat.codes.to_numpy(np.int64) << 40) + sites["pos"].to_numpy(np.int64)
    inside = np.searchsorted(merged(starts, ends), at - 1, side="right") % 2 == 1
    journal.count(f"variants inside {table.name}", inside.sum())
    if inside.all() or not inside.any():
        journal.warn(
            f"{table.name} covers {'every' if inside.any() else 'no'} variant: not tested."
        )
    return inside
