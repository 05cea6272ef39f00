"""Observed conservation at every coding site, and the class that it puts the site in."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

from picnc_r.errors import PicncError
from picnc_r.io.conservation import (
    conservation_rows,
    open_bigwig,
    rates_files,
    read_bigwig,
    read_rates,
)
from picnc_r.io.sources import suffix
from picnc_r.running import journal
from picnc_r.running.options import Source
from picnc_r.running.tasks import on_threads
from picnc_r.variants import intervals
from picnc_r.variants.coding import Coding
from picnc_r.variants.genome import sequence_numbers


class SiteClass(IntEnum):
    UNKNOWN = 0  # no scores were given for its sequence
    UNALIGNED = 1
    SHALLOW = 2  # aligned, but not above the tree-size cutoff
    VARIABLE = 3
    CONSERVED = 4


@dataclass(frozen=True)
class Cutoffs:
    tree_size: float
    ratio: float


@dataclass(frozen=True, eq=False)
class Conservation:
    scores: np.ndarray  # sites by N and RS; NaN if unknown
    cutoffs: Cutoffs

    def classes(self, sites: np.ndarray | slice) -> np.ndarray:
        n, rs = self.scores[sites].T
        with np.errstate(invalid="ignore", divide="ignore"):
            # Scores are held in single precision, which must not lift 0.95 above 0.95.
            conserved = rs / n > np.float32(self.cutoffs.ratio + 1e-6)
        deep = n > np.float32(self.cutoffs.tree_size)
        conditions = [deep & conserved, deep & ~np.isnan(rs), (n > 0) & ~deep, n == 0]
        return np.select(conditions, np.array([4, 3, 2, 1], np.uint8), np.uint8(0))


def load_conservation(sources: Sequence[Source], coding: Coding, cutoffs: Cutoffs) -> Conservation:
    scores = np.full((3 * len(coding.codons), 2), np.nan, np.float32)
    paths = [Path(source) for source in sources if not isinstance(source, pd.DataFrame)]
    if any(suffix(path) in (".bw", ".bigwig") for path in paths):
        _from_bigwigs(paths, coding, scores)
    elif any(path.is_dir() or suffix(path) == ".rates" for path in paths):
        _from_rates(paths, coding, scores)
    else:
        _from_tables(sources, coding, scores)
    n, rs = scores.T
    if (n < 0).any() or (rs > 1.02 * n + 0.01).any():
        raise PicncError(
            "--conservation has sites where RS exceeds N, or N is negative. "
            "The neutral score N comes first, and rejected substitutions second."
        )
    return Conservation(scores, cutoffs)


def _rising_sites(coding: Coding, sequence: int) -> tuple[np.ndarray, np.ndarray]:
    """A sequence's sites and their 0-based places on it, by place."""
    sites = coding.sites_on(sequence)
    places = coding.coordinates_of(sites) - coding.genome.offsets[sequence]
    order = np.argsort(places, kind="stable")
    return sites[order], places[order]


def _matched(given: Sequence[str], coding: Coding) -> dict[int, str]:
    """The given name of each sequence that has genes in use."""
    names = coding.genome.names_in("--conservation")
    by_sequence: dict[int, str] = {}
    for name in given:
        if names.index(name) >= 0 and by_sequence.setdefault(names.index(name), name) != name:
            raise PicncError(f"--conservation has scores twice for {names.match(name)!r}.")
    names.conclude()
    used = set(coding.column("sequence")[coding.usable])
    return {sequence: name for sequence, name in by_sequence.items() if sequence in used}


def _from_rates(paths: Sequence[Path], coding: Coding, scores: np.ndarray) -> None:
    files = {name: file for path in paths for name, file in rates_files(path).items()}
    matched = _matched(list(files), coding)

    def read(sequence: int) -> None:
        sites, places = _rising_sites(coding, sequence)
        length = coding.genome.lengths[sequence]
        scores[sites] = read_rates(files[matched[sequence]], places, length)
        advance(1)

    with journal.progress("Reading conservation", len(matched)) as advance:
        on_threads(read, list(matched))


def _from_bigwigs(paths: Sequence[Path], coding: Coding, scores: np.ndarray) -> None:
    if len(paths) != 2:
        raise PicncError("--conservation needs two bigWig files: the neutral score N, then RS.")
    for column, path in enumerate(paths):
        lengths = open_bigwig(path).chroms()
        for sequence, name in _matched(list(lengths), coding).items():
            if lengths[name] != coding.genome.lengths[sequence]:
                raise PicncError(
                    f"{name!r} has {lengths[name]:,} bases in {path} but "
                    f"{coding.genome.lengths[sequence]:,} in the genome: another assembly."
                )
            sites, places = _rising_sites(coding, sequence)
            scores[sites, column] = read_bigwig(path, name, places)


def _from_tables(sources: Sequence[Source], coding: Coding, scores: np.ndarray) -> None:
    """Places that the table leaves out are unaligned, on the sequences that it lists at all."""
    names, started = coding.genome.names_in("--conservation"), set()
    rising = lru_cache(1)(partial(_rising_sites, coding))
    for rows in (rows for source in sources for rows in conservation_rows(source)):
        for sequence, part in rows.groupby(sequence_numbers(names, rows["chrom"])):
            if sequence < 0:
                continue
            start, end = part["start"].to_numpy(), part["end"].to_numpy()
            if (start >= end).any() or end.max() > coding.genome.lengths[sequence]:
                raise PicncError(
                    f"--conservation has rows on {part['chrom'].iat[0]!r} that are empty or past "
                    "its end. Starts count from 0, as in BED, and must be of this assembly."
                )
            sites, places = rising(sequence)
            if sequence not in started:
                started.add(sequence)
                scores[sites] = 0
            rank, row = intervals.expand(*(np.searchsorted(places, e) for e in (start, end)))
            scores[sites[rank]] = part[["n", "rs"]].to_numpy()[row]
    names.conclude()
