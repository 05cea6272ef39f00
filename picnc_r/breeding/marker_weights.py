"""Find the weighted markers among the genotypes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from picnc_r.breeding.weight_table import place_keys, read_weights
from picnc_r.errors import PicncError, first_few
from picnc_r.io.genotypes.blocks import Block, RowStore
from picnc_r.io.genotypes.panels import allele_pairs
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
        placed, named = self._markers["pos"] > 0, self._markers["marker"] != ""
        self._placed = np.flatnonzero(placed)
        self._positions = pd.Index(self._markers["pos"][placed].unique())
        self._places = place_keys(self._markers[placed], self._markers["chrom"][placed])
        self._named = np.flatnonzero(named & ~self._markers["marker"].duplicated(keep=False))
        self._names = pd.Index(self._markers["marker"].iloc[self._named])
        self._sequences = SequenceNames(
            self._markers["chrom"].unique(), self._name, "the genotypes"
        )
        self._pairs = allele_pairs(self._markers).to_numpy()
        self._found: list[np.ndarray] = []
        self._store: RowStore | None = None
        self._by_position, self._examples = 0, list[str]()

    def add(self, block: Block) -> None:
        rows = self._rows_by_position(block.markers)
        self._by_position += int((rows >= 0).sum())
        by_name = np.r_[self._named, -1][self._names.get_indexer(block.markers["marker"])]
        left = np.flatnonzero((rows < 0) & (by_name >= 0))
        ours, theirs = self._pairs[by_name[left]], allele_pairs(block.markers.iloc[left]).to_numpy()
        agree = left[(ours == theirs) | (ours == "/") | (theirs == "/")]
        rows[agree] = by_name[agree]
        self._examples = self._examples or _described(block.markers)
        self._store = self._store or RowStore(block.dosages.shape[1])
        self._store.append(block.dosages[rows >= 0])
        self._found.append(rows[rows >= 0])

    def _rows_by_position(self, markers: pd.DataFrame) -> np.ndarray:
        rows = np.full(len(markers), -1)
        if len(self._placed) and markers["pos"].any():
            spelling = {
                name: self._sequences.match(name) or "" for name in markers["chrom"].unique()
            }
            near = np.flatnonzero(self._positions.get_indexer(markers["pos"]) >= 0)
            if len(near):
                places = place_keys(markers.iloc[near], markers["chrom"].iloc[near].map(spelling))
                rows[near] = np.r_[self._placed, -1][self._places.get_indexer(places)]
        return rows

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


def _described(markers: pd.DataFrame) -> list[str]:
    return [
        f"{m.marker} {m.chrom}:{m.pos} {m.ref}/{m.alt}".strip() if m.pos else m.marker
        for m in markers.head(3).itertuples()
    ]
