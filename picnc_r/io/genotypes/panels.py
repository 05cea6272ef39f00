"""Join genotype files: more markers of the same individuals, or further panels."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from picnc_r.errors import PicncError, first_few
from picnc_r.io.genotypes.blocks import Block, Genotypes, RowStore
from picnc_r.running import journal
from picnc_r.variants.names import bare


def joined(files: Sequence[Genotypes]) -> Genotypes:
    by_individuals: dict[frozenset[str], list[Genotypes]] = {}
    for file in files:
        by_individuals.setdefault(frozenset(file.ids), []).append(file)
    panel, *others = map(_end_to_end, by_individuals.values())
    for other in others:
        panel = _side_by_side(panel, other)
    return panel


def _end_to_end(files: Sequence[Genotypes]) -> Genotypes:
    first, *others = files
    if not others:
        return first
    counts = [file.marker_count or 0 for file in files]
    return Genotypes(
        f"{first.name} and {len(others)} more",
        first.ids,
        itertools.chain.from_iterable(_reordered(file, first.ids) for file in files),
        sum(counts) if all(counts) else None,
        all(file.has_alleles for file in files),
    )


def _reordered(file: Genotypes, ids: pd.Index) -> Iterator[Block]:
    order = file.ids.get_indexer(ids)
    return (Block(block.markers, block.dosages.take(order, axis=1)) for block in file.blocks)


def _side_by_side(first: Genotypes, second: Genotypes) -> Genotypes:
    if len(shared := first.ids.intersection(second.ids)):
        raise PicncError(
            f"{first.name} and {second.name} share some individuals ({first_few(shared)}) but not "
            "all. Give files of the same individuals, or panels with none in common."
        )
    for panel in (first, second):
        if not panel.has_alleles:
            raise PicncError(
                f"{panel.name} does not say which allele it counts, so it cannot be joined to "
                "another panel. Give VCF, PLINK or HapMap files, or one table of everyone."
            )
    name = f"{first.name} with {second.name}"
    return Genotypes(name, first.ids.append(second.ids), _shared_markers(first, second))


def allele_pairs(markers: pd.DataFrame) -> pd.Series:
    """The two alleles, in one spelling whichever of them a file counts."""
    ref, alt = markers["ref"].str.upper(), markers["alt"].str.upper()
    return ref.where(ref < alt, alt) + "/" + alt.where(ref < alt, ref)


def _keys(markers: pd.DataFrame) -> pd.Index:
    chrom = markers["chrom"].map({name: bare(name) for name in markers["chrom"].unique()})
    place = (chrom + ":" + markers["pos"].astype(str)).where(markers["pos"] > 0, markers["marker"])
    return pd.Index(place + ":" + allele_pairs(markers))


def _shared_markers(first: Genotypes, second: Genotypes) -> Iterator[Block]:
    store, tables = RowStore(len(second.ids)), []
    for block in second.blocks:
        store.append(block.dosages)
        tables.append(block.markers)
    if not tables:
        raise PicncError(f"{second.name} has no markers.")
    markers, dosages = pd.concat(tables, ignore_index=True), store.array()
    keys = _keys(markers)
    rows = np.flatnonzero(~keys.duplicated())
    keys, counted = keys[rows], markers["alt"].str.upper().to_numpy()
    read = shared = flipped = 0
    for block in first.blocks:
        found = keys.get_indexer(_keys(block.markers))
        kept, partners = block.take(np.flatnonzero(found >= 0)), rows[found[found >= 0]]
        flip = kept.markers["alt"].str.upper().to_numpy() != counted[partners]
        added = np.where(flip[:, None], 2 - dosages[partners], dosages[partners])
        read, shared, flipped = read + len(block), shared + len(kept), flipped + flip.sum()
        if len(kept):
            yield Block(kept.markers, np.hstack([kept.dosages, added]))
    if not shared:
        raise PicncError(
            f"{first.name} and {second.name} have no marker with the same position and alleles. "
            "Use panels called on one assembly and strand."
        )
    journal.count(f"markers shared with {second.name}", shared)
    journal.count(f"markers recoded in {second.name}", flipped)
    say = journal.warn if shared < min(read, len(markers)) / 2 else journal.note
    say(
        f"The panels share {shared:,} of their {read:,} and {len(markers):,} markers; "
        f"{flipped:,} counted the other allele in {second.name} and were recoded"
    )
