"""Join genotype files: more markers of the same individuals, or further panels."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from picnc_r.errors import PicncError, first_few
from picnc_r.io.genotypes.blocks import Block, Genotypes, gathered, in_blocks
from picnc_r.io.genotypes.matching import MarkerIndex, hides_strand
from picnc_r.running import journal
from picnc_r.variants.names import bare

_STRAY_STRANDS = 0.01  # of the shared markers: more than third alleles can explain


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
        itertools.chain.from_iterable(of_individuals(file, first.ids).blocks for file in files),
        sum(counts) if all(counts) else None,
        all(file.has_alleles for file in files),
        any(file.assumes_alt for file in files),
    )


def of_individuals(file: Genotypes, ids: pd.Index) -> Genotypes:
    order = file.ids.get_indexer(ids)
    blocks = (Block(block.markers, block.dosages.take(order, axis=1)) for block in file.blocks)
    return replace(file, ids=ids, blocks=blocks)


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
    return Genotypes(
        f"{first.name} with {second.name}",
        first.ids.append(second.ids),
        _shared_markers(first, second),
        assumes_alt=first.assumes_alt or second.assumes_alt,
    )


def _shared_markers(first: Genotypes, second: Genotypes) -> Iterator[Block]:
    other = gathered(second.blocks, len(second.ids))
    if not len(other):
        raise PicncError(f"{second.name} has no markers.")
    lengths: list[int] = []
    shared = gathered(_paired(first, other, lengths), len(first.ids) + len(second.ids))
    if not len(shared):
        raise PicncError(
            f"{first.name} and {second.name} have no marker with the same position and alleles "
            "or, where positions are lacking, name. Use panels called on one assembly."
        )
    rows = _of_known_strand(shared.markers, second.name)
    _compare_frequencies(shared.markers.iloc[rows], first, second)
    flipped = shared.markers["swapped"].iloc[rows].sum()
    journal.count(f"markers shared with {second.name}", len(rows))
    journal.count(f"markers recoded in {second.name}", flipped)
    say = journal.warn if len(rows) < min(sum(lengths), len(other)) / 2 else journal.note
    say(
        f"The panels share {len(rows):,} of their {sum(lengths):,} and {len(other):,} markers; "
        f"{flipped:,} counted the other allele in {second.name} and were recoded"
    )
    yield from in_blocks(shared, rows)


def _paired(first: Genotypes, second: Block, lengths: list[int]) -> Iterator[Block]:
    """The first panel's markers that the second has, with the calls of both counting one allele."""
    chrom = second.markers["chrom"].map(_bare_names(second.markers))
    index = MarkerIndex(second.markers.assign(chrom=chrom), either_strand=True)
    for block in first.blocks:
        markers = block.markers
        lengths.append(len(block))
        named = index.by_name(markers)
        positions = markers["pos"].iloc[named["row"]], second.markers["pos"].iloc[named["partner"]]
        unplaced = np.minimum(*(column.to_numpy() for column in positions)) <= 0
        placed = index.by_position(markers, _bare_names(markers))
        found = pd.concat([placed, named[unplaced]]).drop_duplicates("row").sort_values("row")
        ours, theirs = block.take(found["row"].to_numpy()), second.take(found["partner"].to_numpy())
        swapped = found["swapped"].to_numpy()
        added = np.where(swapped[:, None], 2 - theirs.dosages, theirs.dosages)
        described = _completed(ours.markers, theirs.markers, swapped).assign(
            swapped=swapped,
            other_strand=found["other_strand"].to_numpy(),
            hides_strand=hides_strand(ours.markers) | hides_strand(theirs.markers),
            first=pd.DataFrame(ours.dosages).mean(axis=1) / 2,
            second=pd.DataFrame(added).mean(axis=1) / 2,
        )
        yield Block(described, np.hstack([ours.dosages, added]))


def _bare_names(markers: pd.DataFrame) -> dict[str, str]:
    return {name: bare(name) for name in markers["chrom"].unique()}


def _completed(ours: pd.DataFrame, theirs: pd.DataFrame, swapped: np.ndarray) -> pd.DataFrame:
    """Our markers, with the places and alleles that only the other panel gives."""
    places = {name: ours[name].where(ours["pos"] > 0, theirs[name]) for name in ("chrom", "pos")}
    alleles = {
        name: ours[name].where(ours[name] != "", theirs[other].where(swapped, theirs[name]))
        for name, other in (("ref", "alt"), ("alt", "ref"))
    }
    return ours.assign(**places, **alleles)


def _of_known_strand(markers: pd.DataFrame, name: str) -> np.ndarray:
    """Where panels differ in strand, an A/T marker may count either allele."""
    turned, hidden = markers["other_strand"].sum(), markers["hides_strand"].to_numpy()
    if turned <= _STRAY_STRANDS * (~hidden).sum():
        return np.flatnonzero(~markers["other_strand"])
    journal.count(f"markers on the other strand in {name}", turned)
    journal.count(f"markers dropped for an unknown strand in {name}", hidden.sum())
    journal.note(
        f"{name} has {turned:,} markers on the other strand, which were recoded; left out "
        f"{hidden.sum():,} such as A/T and C/G, whose strand cannot be told"
    )
    return np.flatnonzero(~hidden)


def _compare_frequencies(markers: pd.DataFrame, first: Genotypes, second: Genotypes) -> None:
    """A table may count REF, or the minor allele, beside columns that suggest ALT."""
    p, q = markers[["first", "second"]].dropna().to_numpy().T - 0.5
    r = np.corrcoef(p, q)[0, 1] if len(p) > 2 and p.std() * q.std() > 0 else 0
    is_reversed = r < -0.2 and r * np.sqrt(len(p)) < -2.3
    # Diverged panels disagree at some markers, but not at nearly all where an allele is common.
    sides = [(p, q), (-p, -q), (q, p), (-q, -p)]
    opposed = (other[(own > 0.2) & (abs(other) > 0.1)] < 0 for own, other in sides)
    is_folded = any(len(side) >= 8 and side.mean() > 0.9 for side in opposed)
    if not (is_reversed or is_folded):
        return
    problem = (
        f"Alleles that are common in {first.name} are rare in {second.name}, or the reverse: "
        f"their frequencies correlate {r:.2f} over {len(p):,} markers"
    )
    if doubtful := [panel.name for panel in (first, second) if panel.assumes_alt]:
        raise PicncError(
            f"{problem}. The dosages of {' or '.join(doubtful)} may not count ALT. Give "
            "--counted-allele ref or alt, or one for each file, as in alt,ref. If they count "
            "the minor allele, put that allele in the column alt."
        )
    journal.warn(f"{problem}. Check that both files name their alleles rightly.")
