"""Read marker weights, find their markers in the genotypes, and make weighted kernels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from picnc_r.engines.kinship import add_products, symmetric
from picnc_r.errors import PicncError, first_few
from picnc_r.io.genotypes.blocks import Block, RowStore, block_length, marker_table
from picnc_r.io.genotypes.panels import allele_pairs
from picnc_r.io.table import MISSING, Table
from picnc_r.io.tables import read_table
from picnc_r.running import journal
from picnc_r.running.options import Source
from picnc_r.running.tasks import slices
from picnc_r.variants.names import SequenceNames

_NAME_COLUMNS = ("marker", "id", "snp", "rs", "rs#", "name")


@dataclass(frozen=True, eq=False)
class WeightedMarkers:
    weights: pd.DataFrame  # markers by scores; NaN where a score has no value
    dosages: np.ndarray  # markers by genotyped individuals


class WeightMatcher:
    """Keeps the weighted markers of a stream: by position and alleles first, then by name."""

    def __init__(self, source: Source, scores: Sequence[str]) -> None:
        table = _read(source)
        self._name = table.name
        self._markers, self._weights = _one_row_a_marker(table, _score_columns(table, scores))
        placed, named = self._markers["pos"] > 0, self._markers["marker"] != ""
        self._placed = np.flatnonzero(placed)
        self._positions = pd.Index(self._markers["pos"][placed].unique())
        self._places = _places(self._markers[placed], self._markers["chrom"][placed])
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
                places = _places(markers.iloc[near], markers["chrom"].iloc[near].map(spelling))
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


def _places(markers: pd.DataFrame, chrom: pd.Series) -> pd.Index:
    return pd.Index(chrom + ":" + markers["pos"].astype(str) + ":" + allele_pairs(markers))


def _described(markers: pd.DataFrame) -> list[str]:
    return [
        f"{m.marker} {m.chrom}:{m.pos} {m.ref}/{m.alt}".strip() if m.pos else m.marker
        for m in markers.head(3).itertuples()
    ]


def _read(source: Source) -> Table:
    table = read_table(source)
    if len(table.columns) == 2 and pd.notna(pd.to_numeric(table.columns[1], errors="coerce")):
        return read_table(source, header=False)
    return table


def _score_columns(table: Table, scores: Sequence[str]) -> pd.DataFrame:
    if not scores:
        lone = table.columns[1] if len(table.columns) == 2 else None
        scores = [table.find("weight", "picnc") or lone or table.require("weight", "picnc")]
    return pd.DataFrame({score: _weights(table, score) for score in scores})


def _weights(table: Table, score: str) -> np.ndarray:
    direction, _, column = score.partition(":")
    if direction in ("high", "low") and column:
        ranks = pd.Series(table.numbers(column)).rank(pct=True, ascending=direction == "high")
        return ranks.to_numpy()
    truths = pd.Series(table.text(score)).str.upper()
    if truths.isin(["TRUE", "FALSE"]).any():
        return truths.map({"TRUE": 1.0, "FALSE": 0.0}).to_numpy(float)
    values = table.numbers(score)
    if score.casefold() in ("sift", "sift_score"):
        journal.note(f"Marker weights: {score} is weighted as 1 - SIFT score, and 0 where missing")
        values = 1 - np.nan_to_num(values, nan=1)
    if (values < 0).any():
        raise PicncError(
            f"{table.name}: {score!r} gives negative weights, as in data row "
            f"{np.argmax(values < 0) + 1}. To weight by rank, give --scores high:{score} if high "
            f"values matter most, or --scores low:{score}."
        )
    return values


def _one_row_a_marker(table: Table, weights: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    placed = all(table.find(column) for column in ("chrom", "pos", "ref", "alt"))
    name = table.find(*_NAME_COLUMNS) or (None if placed else table.columns[0])
    names = table.text(name) if name else np.full(len(table), "")
    markers = marker_table(np.where(pd.Series(names).isin(MISSING) & placed, "", names))
    if placed:
        known = {column: table.text(column) for column in ("chrom", "ref", "alt")}
        markers = markers.assign(pos=table.whole_numbers("pos"), **known)
    keys = _places(markers, markers["chrom"]) if placed else pd.Index(markers["marker"])
    by_marker = weights.groupby(keys.to_numpy(), sort=False)
    highest = by_marker.max()
    conflicts = highest.index[(highest > by_marker.min()).any(axis=1)]
    # An allele in two genes has two scores, and matters as much as the higher says.
    if len(conflicts) and not table.find("gene", "transcript"):
        raise PicncError(
            f"{table.name} gives different weights to {first_few(conflicts)}. Keep one of each."
        )
    return markers[~keys.duplicated()].reset_index(drop=True), highest.reset_index(drop=True)


def prioritised(weights: np.ndarray, percentile: float) -> np.ndarray:
    """Which markers keep a weight: those at or above R's default quantile, ties included."""
    return (weights >= np.nanquantile(weights, percentile / 100)) & (weights > 0)


def scaled_dosages(dosages: np.ndarray, weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return dosages[rows] * np.sqrt(weights[rows])[:, None]


def weighted_kernels(
    dosages: np.ndarray, weights: np.ndarray, percentiles: Sequence[float]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """X W X' / sum(w) and its markers for each falling percentile, adding each marker once."""
    lower, included = np.zeros((dosages.shape[1],) * 2), np.zeros(len(weights), bool)
    for percentile in percentiles:
        chosen = prioritised(weights, percentile)
        added, included = np.flatnonzero(chosen & ~included), chosen
        for part in slices(len(added), block_length(dosages.shape[1]) // 2):
            add_products(scaled_dosages(dosages, weights, added[part]), lower)
        yield symmetric(lower) / weights[chosen].sum(), np.flatnonzero(chosen)
