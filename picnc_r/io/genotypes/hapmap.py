"""HapMap tables, with calls of one letter or two."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from picnc_r.errors import PicncError
from picnc_r.io.genotypes.blocks import Block, Genotypes, marker_table
from picnc_r.io.table import MISSING, Table

_LEADING = 11  # columns before the first individual
_LETTERS = "ACGT+-ID"
_HETEROZYGOTES = {"R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC", "0": "+-"}
_UNCALLED = {"N", "NN", "?", "??", "X", "XX", "..", "00", *map(str.upper, MISSING)} - {"-"}
_GAP = _LETTERS.index("-")


def is_hapmap(table: Table) -> bool:
    """Some tools keep HapMap's columns above numeric calls; those are numeric tables."""
    if [name.casefold() for name in table.columns[1:2]] != ["alleles"]:
        return False
    calls = range(_LEADING, min(len(table.columns), _LEADING + 20))
    lettered = (pc.match_substring_regex(table.strings(c), "^[ACGTacgt/|+]+$") for c in calls)
    return any(pc.any(found).as_py() for found in lettered)


def read_hapmap(first: Table, tables: Iterable[Table]) -> Genotypes:
    return Genotypes(first.name, pd.Index(first.columns[_LEADING:]), _blocks(tables))


def _blocks(tables: Iterable[Table]) -> Iterator[Block]:
    for table in tables:
        calls, copies = _calls(table)
        seen = np.zeros((len(table), len(copies)), bool)
        seen[np.arange(len(table))[:, None], calls] = True
        present = seen @ (copies > 0)
        declared, names = table.text(1), table.labels(0)
        alleles = [_alleles(*pair) for pair in zip(declared, present, strict=True)]
        rows = np.repeat(np.arange(len(table)), [len(listed) - 1 for listed in alleles])
        ref = np.array([listed[0] for listed in alleles])[rows]
        alt = np.array([allele for listed in alleles for allele in listed[1:]])
        # A gap is a deletion where the marker has one, and a failed call elsewhere.
        has_gap = np.array([_GAP in listed for listed in alleles])[rows]
        failed = (copies.sum(axis=1) == 0) | ((copies[:, _GAP] > 0) & ~has_gap[:, None])
        by_call = np.where(failed, np.nan, np.c_[copies, np.zeros(len(copies))].T[alt])
        letters = np.array([*_LETTERS, ""])
        markers = marker_table(
            names[rows],
            chrom=table.text(2)[rows],
            pos=np.nan_to_num(table.numbers(3)).astype(np.int64)[rows],
            ref=letters[ref],
            alt=letters[alt],
        )
        yield Block(markers, np.take_along_axis(by_call.astype(np.float32), calls[rows], axis=1))


def _alleles(declared: str, present: np.ndarray) -> list[int]:
    """The declared alleles, then any others that were called. -1 stands for no second allele."""
    letters = "" if declared in MISSING else declared.upper()
    listed = [_LETTERS.index(letter) for letter in letters if letter in _LETTERS]
    gaps_are_calls = present[_LETTERS.index("+")]
    called = [int(a) for a in np.flatnonzero(present) if a != _GAP or gaps_are_calls]
    if not set(called) <= set(listed):  # the declaration is wrong, and would count a SNP twice
        listed = [allele for allele in listed if present[allele]]
    distinct = list(dict.fromkeys(listed + called))
    return distinct + [-1] * (2 - len(distinct))


def _calls(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's kind of call, and the copies of each letter in each kind."""
    columns = [cells.cast(pa.string()) for cells in table.cells[_LEADING:]]
    flat = pa.chunked_array([chunk for cells in columns for chunk in cells.chunks], pa.string())
    encoded = flat.combine_chunks().fill_null("").dictionary_encode()
    calls = encoded.indices.to_numpy().reshape(len(columns), len(table)).T
    copies = np.zeros((len(encoded.dictionary), len(_LETTERS)))
    for kind, text in enumerate(encoded.dictionary.to_pylist()):
        call = text.strip().upper()
        call = call if call in _UNCALLED else call.replace("/", "").replace("|", "")
        pair = _HETEROZYGOTES.get(call, call * 2 if len(call) == 1 else call)
        if call in _UNCALLED or (len(pair) == 2 and "N" in pair):
            continue
        if len(pair) != 2 or not set(pair) <= set(_LETTERS):
            row, column = np.argwhere(calls == kind)[0]
            raise PicncError(
                f"{table.name}, marker {table.text(0)[row]!r}, individual "
                f"{table.columns[_LEADING + column]!r}: {text[:20]!r} is not a diploid HapMap "
                "call. Write calls as AG or R, and NN or N where missing."
            )
        copies[kind] = [pair.count(letter) for letter in _LETTERS]
    return calls, copies
