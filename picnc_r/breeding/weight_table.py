"""Read a table of scores as marker weights."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from picnc_r.errors import PicncError, first_few
from picnc_r.io.genotypes.blocks import marker_table
from picnc_r.io.genotypes.matching import allele_pairs
from picnc_r.io.table import MISSING, Table
from picnc_r.io.tables import read_table
from picnc_r.io.value_columns import holds_row_numbers
from picnc_r.running import journal
from picnc_r.running.options import Source

_NAME_COLUMNS = ("marker", "id", "snp", "rs", "rs#", "name")


def _place_keys(markers: pd.DataFrame) -> pd.Index:
    place = markers["chrom"] + ":" + markers["pos"].astype(str)
    return pd.Index(place + ":" + allele_pairs(markers))


def read_weights(source: Source, scores: Sequence[str]) -> tuple[str, pd.DataFrame, pd.DataFrame]:
    """The table's name, its distinct markers, and their weights under each score."""
    table = read_table(source)
    if len(table.columns) > 2 and holds_row_numbers(table, 0):
        table = table.select(range(1, len(table.columns)))
    elif len(table.columns) == 2 and pd.notna(pd.to_numeric(table.columns[1], errors="coerce")):
        table = read_table(source, header=False)
    return table.name, *_one_row_a_marker(table, _score_columns(table, scores))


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
    keys = _place_keys(markers) if placed else pd.Index(markers["marker"])
    by_marker = weights.groupby(keys.to_numpy(), sort=False)
    highest = by_marker.max()
    conflicts = highest.index[(highest > by_marker.min()).any(axis=1)]
    # An allele in two genes has two scores, and matters as much as the higher says.
    if len(conflicts) and not table.find("gene", "transcript"):
        raise PicncError(
            f"{table.name} gives different weights to {first_few(conflicts)}. Keep one of each."
        )
    return markers[~keys.duplicated()].reset_index(drop=True), highest.reset_index(drop=True)
