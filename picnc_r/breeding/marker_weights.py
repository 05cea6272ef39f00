"""Find the weighted markers among the genotypes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from picnc_r.breeding.weight_table import read_weights
from picnc_r.errors import PicncError, first_few
from picnc_r.io.genotypes.blocks import Block, RowStore
from picnc_r.io.genotypes.matching import MarkerIndex
from picnc_r.io.genotypes.plink import raw_markers
from picnc_r.running import journal
from picnc_r.running.options import Source
from picnc_r.variants.names import SequenceNames


@dataclass(frozen=True, eq=False)
class WeightedMarkers:
    weights: pd.DataFrame  # markers by scores; NaN where a score has no value
    dosages: np.ndarray  # markers by genotyped individuals


class WeightMatcher:
    """Keeps the weighted markers of a stream: by position and alleles first, then by name."""

    def __init__(self, source: Source, scores: Sequence[str]) -> None:
        self._name, self._markers, self._weights = read_weights(source, scores)
        self._index = MarkerIndex(self._markers)
        self._sequences = SequenceNames(
            self._markers["chrom"].unique(), self._name, "the genotypes"
        )
        self._found: list[np.ndarray] = []
        self._store: RowStore | None = None
        self._by_position, self._examples = 0, list[str]()

    def add(self, block: Block) -> None:
        markers, rows = block.markers, np.full(len(block), -1)
        if self._markers["pos"].any() and markers["pos"].any():
            spelling = {
                name: self._sequences.match(name) or "" for name in markers["chrom"].unique()
            }
            found = self._index.by_position(markers, spelling)
            rows[found["row"]] = found["partner"]
            self._by_position += len(found)
        for spelled in _spellings(markers):
            left = np.flatnonzero(rows < 0)
            found = self._index.by_name(spelled.iloc[left])
            rows[left[found["row"]]] = found["partner"]
        self._examples = self._examples or _described(markers)
        self._store = self._store or RowStore(block.dosages.shape[1])
        self._store.append(block.dosages[rows >= 0])
        self._found.append(rows[rows >= 0])

    def matched(self) -> WeightedMarkers:
        found = np.concatenate(self._found)
        if self._by_position or not len(found):
            self._sequences.conclude()
        if not len(found) or self._store is None:
            raise PicncError(
                f"No marker of {self._name} ({first_few(_described(self._markers), 2)}) is among "
                f"the genotypes that passed quality control ({first_few(self._examples, 2)}). "
                "Use the same marker names, or positions and alleles of one assembly."
            )
        distinct, offered = len(np.unique(found)), len(self._markers)
        journal.count("weighted markers offered", offered)
        journal.count("weighted markers matched", len(found))
        (journal.warn if distinct < offered / 10 else journal.note)(
            f"Marker weights: {distinct:,} of {offered:,} are in the genotypes "
            f"({self._by_position:,} by position and alleles, "
            f"{len(found) - self._by_position:,} by name)"
        )
        weights = self._weights.iloc[found].reset_index(drop=True)
        if empty := [name for name in weights if not (weights[name] > 0).any()]:
            raise PicncError(
                f"{self._name}: no matched marker has a positive {first_few(empty)}. "
                "Name other columns with --scores."
            )
        return WeightedMarkers(weights, self._store.array())


def _spellings(markers: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Either file may come from PLINK's .raw, in which a marker's name ends in an allele."""
    yield markers
    if (markers["alt"] != "").any():
        yield markers.assign(marker=markers["marker"] + "_" + markers["alt"])
    else:
        yield raw_markers(markers["marker"])


def _described(markers: pd.DataFrame) -> list[str]:
    return [
        f"{m.marker} {m.chrom}:{m.pos} {m.ref}/{m.alt}".strip() if m.pos else m.marker
        for m in markers.head(3).itertuples()
    ]
