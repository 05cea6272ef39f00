"""Several genotype files: match their markers and alleles, then join them."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.core.errors import PicncError, first_few
from picnc_r.core.memory import slices
from picnc_r.io.genotypes.blocks import Block, Genotypes, block_length, gathered, in_blocks
from picnc_r.io.names import bare_chromosome, bare_chromosomes

# --- Find the markers of one file in another, by position or name, and by their alleles.

_UNKNOWN = ["", "0", ".", "N"]  # the second allele of a marker that does not vary, for one
_COMPLEMENTS = {"A": "T", "C": "G", "G": "C", "T": "A"}


def allele_pairs(markers: pd.DataFrame) -> pd.Series:
    """The two alleles, in one spelling whichever of them a file counts."""
    ref, alt = markers["ref"].str.upper(), markers["alt"].str.upper()
    return ref.where(ref < alt, alt) + "/" + alt.where(ref < alt, ref)


def _alleles(markers: pd.DataFrame) -> np.ndarray:
    """Markers by REF and ALT, with '' for an unknown allele."""
    alleles = (markers[column].str.upper() for column in ("ref", "alt"))
    return np.column_stack([column.mask(column.isin(_UNKNOWN), "") for column in alleles])


def _complement(alleles: np.ndarray) -> np.ndarray:
    bases = pd.Series(alleles.ravel(), dtype=object).map(_COMPLEMENTS).fillna("?")
    return bases.to_numpy().reshape(alleles.shape)


def on_other_strand(markers: pd.DataFrame) -> pd.DataFrame:
    alleles = _alleles(markers)
    turned = np.where(alleles == "", "", _complement(alleles))
    return markers.assign(ref=pd.array(turned[:, 0], "str"), alt=pd.array(turned[:, 1], "str"))


def hides_strand(markers: pd.DataFrame) -> np.ndarray:
    """A/T and C/G read alike on both strands, and one allele alone tells nothing."""
    alleles = _alleles(markers)
    return (alleles == "").any(axis=1) | (_complement(alleles[:, 0]) == alleles[:, 1])


class MarkerIndex:
    """A file's markers. Its searches give a row for each marker that was found:

    `row` among those sought, `partner` among ours, whether the two count different alleles
    (`swapped`), and whether they are read on different strands (`other_strand`).
    """

    def __init__(self, markers: pd.DataFrame, either_strand: bool = False) -> None:
        self._markers, self._either_strand = markers, either_strand
        once = markers.drop_duplicates(["marker", "chrom", "pos", "ref", "alt"])
        self._placed = once.loc[once["pos"] > 0, ["chrom", "pos"]]
        self._named = once.loc[~once["marker"].isin(["", "."]), ["marker"]]

    def by_position(self, markers: pd.DataFrame, spelling: Mapping[str, str]) -> pd.DataFrame:
        """`spelling` gives our name for each of their chromosomes."""
        respelt = markers.assign(chrom=markers["chrom"].map(spelling).astype("str"))
        return self._agreeing(respelt, self._placed, needs_allele=True)

    def by_name(self, markers: pd.DataFrame) -> pd.DataFrame:
        return self._agreeing(markers, self._named, needs_allele=False)

    def _agreeing(
        self, markers: pd.DataFrame, keys: pd.DataFrame, needs_allele: bool
    ) -> pd.DataFrame:
        """Of each marker's candidates, which share its `keys`, the one whose alleles fit best."""
        sought = markers[keys.columns].assign(row=np.arange(len(markers)))
        pairs = sought.merge(keys.reset_index())
        rows, partners = pairs["row"].to_numpy(), pairs["index"].to_numpy()
        theirs, ours = _alleles(markers.iloc[rows]), _alleles(self._markers.iloc[partners])
        readings = [ours, ours[:, ::-1]]
        fits = [(theirs == read).all(axis=1) & (read != "").all(axis=1) for read in readings]
        fits += [
            (_complement(theirs) == read).all(axis=1) & self._either_strand for read in readings
        ]
        has_allele = (theirs != "").any(axis=1) & (ours != "").any(axis=1)
        loose = [
            ((theirs == read) | (theirs == "") | (read == "")).all(axis=1)
            & (has_allele | (not needs_allele))
            for read in readings
        ]
        # With one allele each, A against A is the same way round, and A against G is swapped.
        agrees = ((theirs == readings[1]) & (theirs != "")).any(axis=1)
        fits += [loose[0] & ~(loose[1] & agrees), loose[1]]
        fit = np.select(fits, range(len(fits)), -1)
        found = pd.DataFrame({"row": rows, "partner": partners, "fit": fit // 2})
        found = found.assign(swapped=fit % 2 == 1, other_strand=fit // 2 == 1)[fit >= 0]
        found = found[found["fit"] == found.groupby("row")["fit"].transform("min")]
        # One SNP may stand twice in a file, under two names; any other tie is undecided.
        is_twin = needs_allele & (found["fit"] < 2)
        undecided = found["row"].duplicated(keep=False) & ~is_twin
        # An insertion, A to AT, may stand beside the deletion AT to A.
        found = found[~undecided].sort_values(["row", "swapped"])
        return found.drop_duplicates("row").drop(columns="fit")


# --- Join genotype files: more markers of the same individuals, or further panels.

STRAY_STRANDS = 0.01  # of the shared markers: more than third alleles can explain


def panels_of(files: Sequence[Genotypes]) -> list[Genotypes]:
    """A panel is the files of one set of individuals, such as one for each chromosome."""
    if len(files) == 1:
        return list(files)
    by_individuals: dict[frozenset[str], list[Genotypes]] = {}
    for file in files:
        by_individuals.setdefault(frozenset(file.ids), []).append(file)
    return list(map(_end_to_end, by_individuals.values()))


def joined_panels(files: Sequence[Genotypes]) -> Genotypes:
    return reduce(_side_by_side, panels_of(files))


def _end_to_end(files: Sequence[Genotypes]) -> Genotypes:
    first, *others = files
    if not others:
        return first

    def reordered(file: Genotypes) -> Iterator[Block]:
        order = file.ids.get_indexer(first.ids)
        return (Block(block.markers, block.dosages.take(order, axis=1)) for block in file.blocks)

    counts = [file.marker_count or 0 for file in files]
    return Genotypes(
        f"{first.name} and {len(others)} more",
        first.ids,
        itertools.chain.from_iterable(map(reordered, files)),
        sum(counts) if all(counts) else None,
        all(file.has_alleles for file in files),
        any(file.assumes_alt for file in files),
        ploidy=first.ploidy,
    )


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
        ploidy=first.ploidy,
    )


def _shared_markers(first: Genotypes, second: Genotypes) -> Iterator[Block]:
    """Those of the first panel that the second has, with the calls of both counting one allele."""
    ours, theirs = (gathered(panel.blocks, len(panel.ids)) for panel in (first, second))
    if not len(found := _paired(ours.markers, theirs.markers)):
        raise PicncError(
            f"{first.name} and {second.name} have no marker with the same position and alleles "
            "or, where positions are lacking, name. Use panels called on one assembly."
        )
    hidden = (
        hides_strand(ours.markers)[found["row"]] | hides_strand(theirs.markers)[found["partner"]]
    )
    found = found[_of_known_strand(found["other_strand"].to_numpy(), hidden, second.name)]
    rows, partners, swapped = (found[name].to_numpy() for name in ("row", "partner", "swapped"))
    own, other = _leanings(ours)[rows], _leanings(theirs)[partners]
    _compare_frequencies(np.c_[own, np.where(swapped, -other, other)], first, second)
    log.count(f"markers shared with {second.name}", len(rows))
    log.count(f"markers recoded in {second.name}", swapped.sum())
    say = log.warn if len(rows) < min(len(ours), len(theirs)) / 2 else log.note
    say(
        f"The panels share {len(rows):,} of their {len(ours):,} and {len(theirs):,} markers; "
        f"{swapped.sum():,} counted the other allele in {second.name} and were recoded"
    )
    for part in slices(len(rows), block_length(len(first.ids) + len(second.ids))):
        left, right = ours.take(rows[part]), theirs.take(partners[part])
        added = np.where(swapped[part, None], 2 - right.dosages, right.dosages)
        yield Block(
            _completed(left.markers, right.markers, swapped[part]), np.c_[left.dosages, added]
        )


def _paired(ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.DataFrame:
    """By position, and by name where either has none."""
    index = MarkerIndex(theirs.assign(chrom=bare_chromosomes(theirs["chrom"])), either_strand=True)
    placed = index.by_position(ours, {c: bare_chromosome(c) for c in ours["chrom"].unique()})
    named = index.by_name(ours)
    unplaced = (
        np.minimum(ours["pos"].array[named["row"]], theirs["pos"].array[named["partner"]]) <= 0
    )
    return pd.concat([placed, named[unplaced]]).drop_duplicates("row").sort_values("row")


def _leanings(whole: Block) -> np.ndarray:
    """Each marker's frequency, less a half."""
    return (
        np.concatenate([pd.DataFrame(b.dosages).mean(axis=1) for b in in_blocks(whole)]) / 2 - 0.5
    )


def _completed(ours: pd.DataFrame, theirs: pd.DataFrame, swapped: np.ndarray) -> pd.DataFrame:
    """Our markers, with the loci and alleles that only the other panel gives."""
    loci = {name: ours[name].where(ours["pos"] > 0, theirs[name]) for name in ("chrom", "pos")}
    alleles = {
        name: ours[name].where(ours[name] != "", theirs[other].where(swapped, theirs[name]))
        for name, other in (("ref", "alt"), ("alt", "ref"))
    }
    return ours.assign(**loci, **alleles)


def _of_known_strand(is_turned: np.ndarray, hidden: np.ndarray, name: str) -> np.ndarray:
    """Where panels differ in strand, an A/T marker may count either allele."""
    if (turned := is_turned.sum()) <= STRAY_STRANDS * (~hidden).sum():
        return ~is_turned
    log.count(f"markers on the other strand in {name}", turned)
    log.count(f"markers dropped for an unknown strand in {name}", hidden.sum())
    log.note(
        f"{name} has {turned:,} markers on the other strand, which were recoded; left out "
        f"{hidden.sum():,} such as A/T and C/G, whose strand cannot be told"
    )
    return ~hidden


def _compare_frequencies(leanings: np.ndarray, first: Genotypes, second: Genotypes) -> None:
    """A table may count REF, or the minor allele, beside columns that suggest ALT."""
    p, q = leanings[~np.isnan(leanings).any(axis=1)].T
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
            "``counted_allele=ref`` or alt, or one for each file, as in alt,ref. If they count "
            "the minor allele, put that allele in the column alt."
        )
    log.warn(f"{problem}. Check that both files name their alleles rightly.")
