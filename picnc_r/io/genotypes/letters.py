"""Calls written as alleles: HapMap's AG and R, A/G, A:G, AA/AB/BB, A/H/B and a VCF's 0/1."""

import itertools
import re
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from picnc_r.errors import PicncError, first_few
from picnc_r.io.genotypes.blocks import NO_POLYPLOIDS, Block, Genotypes, in_blocks
from picnc_r.io.genotypes.layout import UNCALLED, Columns, MarkersIn, oriented
from picnc_r.io.table import MISSING, Table

_LETTERS = "ACGT+-ID"  # in the order in which undeclared alleles are listed
_ALLELE = re.compile(r"[ACGT]+|INS|DEL|[+\-ID]")
_SYMBOLS = ("AB", "XY", "0123456789")  # stand for a marker's first allele, its second, and so on
_HETEROZYGOTES = {"R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC", "H": "AB"}
_UNKNOWN_ALLELES = {"N", "?", "."}


def read_letters(
    columns: Columns, tables: Iterable[Table], markers_in: MarkersIn, known: Collection[str]
) -> Genotypes:
    calls = _Calls(columns)
    parts: Iterable[Block] = (Block(columns.describe(t), calls.encode(t)) for t in tables)
    if columns.is_mapped and markers_in != "columns":  # needs no turning, so it can stream
        ids, parts = columns.headings, itertools.chain([next(iter(parts))], parts)
    else:
        ids, whole = oriented(columns, parts, markers_in, known)
        parts = in_blocks(whole)
    is_symbolic = calls.symbols() is not None
    has_alleles = not is_symbolic or bool({"alt", "alleles"} & columns.about.keys())
    blocks = map(calls.dosages, parts)
    return Genotypes(columns.table.name, ids, blocks, None, has_alleles, assumes_alt=is_symbolic)


class _Calls:
    """The distinct calls of a table, each numbered and split into its alleles."""

    def __init__(self, columns: Columns) -> None:
        self._columns, self._is_hapmap = columns, "alleles" in columns.about
        self._numbers: dict[str, int] = {}
        self._pairs: list[tuple[str, ...]] = []  # empty for a missing call

    def encode(self, table: Table) -> np.ndarray:
        """The number of each cell's call."""
        cells = [table.cells[column].cast(pa.string()) for column in self._columns.calls]
        flat = pa.chunked_array([chunk for column in cells for chunk in column.chunks], pa.string())
        encoded = flat.combine_chunks().fill_null("").dictionary_encode()
        texts = encoded.dictionary.to_pylist()
        kinds = encoded.indices.to_numpy().reshape(len(cells), len(table)).T
        for kind, text in enumerate(texts):
            if text not in self._numbers:
                pair = self._split(text)
                if len(pair) not in (0, 2) or not all(map(_is_allele, pair)):
                    raise self._refusal(table, text, pair, *np.argwhere(kinds == kind)[0])
                self._numbers[text] = len(self._pairs)
                self._pairs.append(pair)
        return np.array([self._numbers[text] for text in texts], np.float32)[kinds]

    def _split(self, text: str) -> tuple[str, ...]:
        call = text.strip().upper()
        if call == "0":
            return ("+", "-") if self._is_hapmap else ()
        if call in UNCALLED:
            return ()
        alleles = re.split(r" ?[/|:] ?| ", call)
        if len(alleles) == 1:
            alleles = list(_HETEROZYGOTES.get(call, call * 2 if len(call) == 1 else call))
        return () if len(alleles) == 2 and _UNKNOWN_ALLELES & {*alleles} else tuple(alleles)

    def _refusal(
        self, table: Table, text: str, alleles: tuple[str, ...], row: int, column: int
    ) -> PicncError:
        is_polyploid = all(map(_is_allele, alleles)) and len(set(alleles)) <= 2
        return PicncError(
            f"{table.name}, column {self._columns.headings[column]!r}, data row "
            f"{table.first_row + row + 1}: {text[:20]!r} is not a diploid "
            f"{'HapMap ' * self._is_hapmap}call. {f'{NO_POLYPLOIDS} ' * is_polyploid}Write calls "
            "as A/G, AG or R, and NA where missing, and remove columns that are not genotypes."
        )

    def symbols(self) -> str | None:
        """The symbols in which the table is written, if it does not name bases."""
        zeros = ("0", "0")
        alleles = {a for pair in self._pairs for a in pair if pair != zeros} - {"-"}
        if all(map(_ALLELE.fullmatch, alleles)):  # among bases, 0/0 is PLINK's missing call
            self._pairs = [() if pair == zeros else pair for pair in self._pairs]
            return None
        symbols = next((symbols for symbols in _SYMBOLS if alleles <= set(symbols)), None)
        name, seen = self._columns.table.name, first_few(self._numbers, 10)
        if symbols is None:
            raise PicncError(
                f"{name} mixes ways of writing calls: {seen}. Write all of them as bases, or all "
                "as AA, AB and BB, and NA where missing."
            )
        if zeros in self._pairs and "0" not in alleles and ("2" in alleles or "0" not in symbols):
            raise PicncError(
                f"{name} has the calls {seen}, among which 0/0 may be missing or a homozygote. "
                "Write missing calls as NA, and numbered alleles from 0."
            )
        return symbols

    def dosages(self, part: Block) -> Block:
        """From the numbers of calls: a marker for each allele after the first."""
        kinds, markers, symbols = part.dosages.astype(np.intp), part.markers, self.symbols()
        seen = np.zeros((len(part), len(self._pairs)), bool)
        seen[np.arange(len(part))[:, None], kinds] = True
        declared = markers.get("alleles", markers["ref"] + "/" + markers["alt"])
        patterns: dict[tuple[str, bytes], list[tuple[str, str, list[float]]]] = {}
        found = []
        for said, present in zip(declared, seen, strict=True):
            if (key := (said, present.tobytes())) not in patterns:
                patterns[key] = self._counted(said, present, symbols)
            found.append(patterns[key])
        rows = np.repeat(np.arange(len(part)), list(map(len, found)))
        ref, alt, by_kind = zip(*itertools.chain.from_iterable(found), strict=True)
        markers = markers.iloc[rows].reset_index(drop=True).drop(columns="alleles", errors="ignore")
        return Block(
            markers.assign(ref=pd.Series(ref), alt=pd.Series(alt)),
            np.take_along_axis(np.array(by_kind, np.float32), kinds[rows], axis=1),
        )

    def _counted(
        self, said: str, present: np.ndarray, symbols: str | None
    ) -> list[tuple[str, str, list[float]]]:
        """A marker's REF and each ALT, with the copies of that ALT in each kind of call."""
        called = {a for kind in np.flatnonzero(present) for a in self._pairs[kind]}
        declared = _declared(said)
        if symbols:
            listed = [symbol for at, symbol in enumerate(symbols) if at < 2 or symbol in called]
            names = dict(zip(symbols, declared, strict=False))
        else:
            listed = _listed(declared, called)
            names = {allele: allele for allele in listed}

        sound = [pair if {*pair} <= {*listed} else () for pair in self._pairs]

        def copies(alt: str) -> list[float]:
            return [pair.count(alt) if pair else np.nan for pair in sound]

        return [(names.get(listed[0], ""), names.get(alt, ""), copies(alt)) for alt in listed[1:]]


def _is_allele(text: str) -> bool:
    return bool(_ALLELE.fullmatch(text)) or (len(text) == 1 and text in "".join(_SYMBOLS))


def _declared(text: str) -> list[str]:
    text = "" if text in MISSING else text.upper().strip("[]")
    alleles = re.split("[/|:,]", text) if re.search("[/|:,]", text) else list(text)
    return list(filter(_ALLELE.fullmatch, alleles))


def _listed(declared: list[str], called: set[str]) -> list[str]:
    """The declared alleles, then any others that were called. '' stands for no second allele."""
    # A gap is a deletion where the marker has one, and a failed call elsewhere.
    sure = called if "+" in called else called - {"-"}
    if not sure <= set(declared):  # the declaration is wrong, and would count a SNP twice
        declared = [allele for allele in declared if allele in called]
    others = sorted(sure, key=lambda allele: (_LETTERS.index(allele[0]), allele))
    distinct = list(dict.fromkeys(declared + others))
    return distinct + [""] * (2 - len(distinct))
