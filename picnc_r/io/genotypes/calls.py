"""The calls in a genotype table: written as alleles, or as dosages."""

import itertools
import re
from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from picnc_r.core import log
from picnc_r.core.errors import PicncError, first_few
from picnc_r.io.genotypes.blocks import Block, Genotypes, in_blocks
from picnc_r.io.genotypes.layout import UNCALLED, Columns, oriented
from picnc_r.io.table import MISSING, Table, plain

# --- Calls written as alleles: HapMap's AG and R, A/G, A:G, AA/AB/BB, A/H/B and a VCF's 0/1.

_LETTERS = "ACGT+-ID"  # in the order in which undeclared alleles are listed
_ALLELE = re.compile(r"[ACGT]+|INS|DEL|[+\-ID]")
_SYMBOLS = ("AB", "XY", "0123456789")  # stand for a marker's first allele, its second, and so on
_HETEROZYGOTES = {"R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC", "H": "AB"}
_UNKNOWN_ALLELES = {"N", "?", "."}


def read_letters(columns: Columns, tables: Iterable[Table]) -> Genotypes:
    calls, ploidy = _Calls(columns), columns.hints.ploidy
    parts: Iterable[Block] = (Block(columns.describe(t), calls.encode(t)) for t in tables)
    if columns.is_mapped and columns.hints.markers_in != "columns":  # it can stream
        ids, parts = columns.headings, itertools.chain([next(iter(parts))], parts)
    else:
        ids, whole = oriented(columns, parts)
        parts = in_blocks(whole)
    is_symbolic = calls.symbols() is not None
    log.read(columns.table.name, "calls read as missing", first_few(calls.missing, 8))
    has_alleles = not is_symbolic or bool({"alt", "alleles"} & columns.about.keys())
    blocks = map(calls.dosages, parts)
    return Genotypes(columns.table.name, ids, blocks, None, has_alleles, is_symbolic, ploidy=ploidy)


class _Calls:
    """The distinct calls of a table, each numbered and split into its alleles."""

    def __init__(self, columns: Columns) -> None:
        self._columns, self._ploidy = columns, columns.hints.ploidy
        self._is_hapmap = "alleles" in columns.about
        self._numbers: dict[str, int] = {}
        self._pairs: list[tuple[str, ...]] = []  # empty for a missing call

    @property
    def missing(self) -> list[str]:
        return sorted(text for text, number in self._numbers.items() if not self._pairs[number])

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
                if len(pair) not in (0, self._ploidy) or not all(map(_is_allele, pair)):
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
        is_uncalled = len(alleles) == self._ploidy and _UNKNOWN_ALLELES & {*alleles}
        return () if is_uncalled else tuple(alleles)

    def _refusal(
        self, table: Table, text: str, alleles: tuple[str, ...], row: int, column: int
    ) -> PicncError:
        remedy = "Write calls as A/G, AG or R, and NA where missing, and remove other columns."
        if all(map(_is_allele, alleles)) and len(set(alleles)) <= 2:
            remedy = f"If every call has {len(alleles)} alleles, give that ``ploidy``. {remedy}"
        return PicncError(
            f"{table.name}, column {self._columns.headings[column]!r}, data row "
            f"{table.first_row + row + 1}: {text[:20]!r} is not a "
            f"{'HapMap ' if self._is_hapmap else ''}call of {self._ploidy} alleles. {remedy}"
        )

    def symbols(self) -> str | None:
        """The symbols in which the table is written, if it does not name bases."""
        zeros = ("0",) * self._ploidy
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
        if symbols == "AB" and "X" in self._numbers and ("A", "B") not in self._pairs:
            raise PicncError(f"{name}: X may be missing or, as in MSTmap, H. Write NA or H for it.")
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
            return [2 * pair.count(alt) / len(pair) if pair else np.nan for pair in sound]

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


# --- Tables of dosages, in any of the usual codings.

Coding = Literal["auto", "dosage", "centred", "inbred", "dart"]

_RANGES = {"dosage": (0, 2), "centred": (-1, 1), "inbred": (0, 1), "dart": (0, 2)}
_TO_DOSAGES = {
    "dosage": lambda values: values,
    "centred": lambda values: values + 1,
    "inbred": lambda values: values * 2,
    "dart": lambda values: np.where(values == 0, 0, 3 - values),  # 2 is the heterozygote
}
_SAMPLED_MARKERS = 500


class Numbers:
    """A table's values, markers by individuals, before their coding is known."""

    def __init__(self, columns: Columns, tables: Iterable[Table]) -> None:
        self._columns, self.name, self._ploidy = columns, columns.table.name, columns.hints.ploidy
        self.low, self.high, self.fractional = np.inf, -np.inf, 0
        self.first_offender = ""  # a cell that no coding explains
        self.ids, self.whole = oriented(columns, map(self._surveyed, tables))

    def _surveyed(self, table: Table) -> Block:
        values = table.matrix(self._columns.calls).astype(np.float32)
        low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
        if (low < -self._ploidy / 2 or high > self._ploidy) and not self.first_offender:
            row, column = np.argwhere((values < -self._ploidy / 2) | (values > self._ploidy))[0]
            self.first_offender = (
                f"{table.name}, column {self._columns.headings[column]!r}, data row "
                f"{table.first_row + row + 1}: {values[row, column]:g}"
            )
        self.low, self.high = np.fmin(self.low, low), np.fmax(self.high, high)
        self.fractional += int(np.count_nonzero(values > np.floor(values)))
        return Block(self._columns.describe(table), values)

    def genotypes(
        self, coding: Coding, if_no_twos: Callable[[], Coding] | None = None
    ) -> Genotypes:
        if self.first_offender:
            raise PicncError(
                f"{self.first_offender} is not a dosage from 0 to {self._ploidy}; the values run "
                f"from {self.low:g} to {self.high:g}. Write missing calls as NA or, if these are "
                "polyploids, give their ``ploidy``."
            )
        if self._ploidy > 2:
            coding = self._polyploid_coding(coding)
        by_plink = self._columns.is_raw or "counted" in self._columns.about
        if coding == "auto" and if_no_twos and not by_plink and 0 <= self.low <= self.high <= 1:
            coding = if_no_twos()
        elif coding == "auto":
            coding = "dosage" if by_plink else self._likely_coding()
        unit = 1 if coding == "inbred" else self._ploidy / 2
        low, high = (unit * end for end in _RANGES[coding])
        if self.low < low or self.high > high:
            raise PicncError(
                f"{self.name} has values from {self.low:g} to {self.high:g}, but {coding} coding "
                f"runs from {low:g} to {high:g}. Write missing calls as NA, or give another "
                "``coding``."
            )
        if coding == "dart" and (self.fractional or self._ploidy > 2):
            raise PicncError(
                f"{self.name} has fractions or polyploid calls, which DArT's reports do not. Give "
                "``coding=dosage``."
            )
        log.read(
            self.name, "numbers", f"from {self.low:g} to {self.high:g}, as ``coding={coding}``"
        )
        convert, markers = _TO_DOSAGES[coding], self.whole.markers
        return Genotypes(
            self.name,
            self.ids,
            (Block(part.markers, convert(part.dosages / unit)) for part in in_blocks(self.whole)),
            len(markers),
            bool((markers["alt"] != "").any()),
            assumes_alt="alt" in self._columns.about and not by_plink,
            coding=coding,
            ploidy=self._ploidy,
        )

    def _polyploid_coding(self, given: Coding) -> Coding:
        if given == "auto" and self.low >= 0 and self.high <= self._ploidy - 2:
            raise PicncError(
                f"{self.name} has no value above {self.high:g}, though the ploidy is "
                f"{self._ploidy}. If they do count copies among {self._ploidy}, give "
                "``coding=dosage``; if they are shares from 0 to 1, ``coding=inbred``."
            )
        return given if given != "auto" else "centred" if self.low < 0 else "dosage"

    def _likely_coding(self) -> Coding:
        values = self.whole.dosages
        sample = np.array(values[:: max(1, len(values) // _SAMPLED_MARKERS)])
        if (self.low, self.high, self.fractional) == (1, 2, 0) and len(sample) >= 20:
            raise PicncError(
                f"{self.name} has only 1 and 2. If those are homozygotes, write them as 0 and 2. "
                "If 1 is the heterozygote, give ``coding=dosage``."
            )
        if self.high > 1:
            return "dosage" if self.fractional or self.low < 0 else self._dosage_or_dart(sample)
        if self.low < 0:
            if not self.fractional and _compare_heterozygotes(1 - sample)[1]:
                raise PicncError(
                    f"{self.name} has the values -1, 0 and 1, but 0 is common and -1 rare, as if "
                    "-1 marked missing calls of inbred lines. If it does, write those as NA; if "
                    "0 is the heterozygote, give ``coding=centred``."
                )
            return "centred"
        # A backcross has no second homozygote either, and about half of each marker is 1.
        shares = pd.DataFrame(sample).mean(axis=1).loc[lambda share: share > 0]
        if shares.between(0.25, 0.75).mean() > 0.95 or self.fractional > values.size / 2:
            raise PicncError(
                f"{self.name} has no value above 1, so 1 may be a homozygote or a heterozygote. "
                "Give ``coding=inbred`` for the first, or ``coding=dosage`` for the second."
            )
        log.warn(
            f"{self.name} has no value above 1: read as inbred lines, with 1 as two copies. "
            "If 1 is a heterozygote, give ``coding=dosage``."
        )
        return "inbred"

    def _dosage_or_dart(self, sample: np.ndarray) -> Coding:
        """DArT's calls pass for dosages, so its names and the calls themselves must agree."""
        heading = plain(self._columns.table.columns[self._columns.names or 0])
        names = self.whole.markers["marker"].head(_SAMPLED_MARKERS)
        has_dart_names = heading == "alleleid" or names.str.contains("|F|", regex=False).all()
        favours_two, is_rare_code = _compare_heterozygotes(sample)
        if has_dart_names and favours_two:
            return "dart"
        if has_dart_names or is_rare_code:
            sign = (
                "names its markers as DArT does"
                if has_dart_names
                else "has too many 1s for so few 2s, as DArT's calls of inbred lines do"
            )
            raise PicncError(
                f"{self.name} {sign}, so the heterozygote may be 1 or 2. Give ``coding=dart`` if "
                "it is 2, as in DArT's one-row reports, or ``coding=dosage`` if it is 1."
            )
        return "dosage"


def _compare_heterozygotes(values: np.ndarray) -> tuple[bool, bool]:
    """Whether 2 fits far better as the heterozygote than 1, and 0 and 1 then look like inbreds."""
    zeros, ones, twos = ((values == value).sum(axis=1) for value in range(3))
    with_one, _ = _inbreeding_fit(zeros, ones, twos)
    with_two, inbreeding = _inbreeding_fit(zeros, twos, ones)
    favours_two = with_two - with_one > max(10, len(values) / 4)
    return favours_two, favours_two and inbreeding > 0.7


def _inbreeding_fit(first: np.ndarray, hets: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """The best log-likelihood of markers' genotype counts under Wright's F from 0 to 1, and F."""
    from scipy.special import xlogy

    p = (second + hets / 2) / (first + hets + second).clip(1)
    f = np.linspace(0, 0.995, 200)[:, None]
    het = 2 * p * (1 - p) * (1 - f)
    fits = xlogy(first, 1 - p - het / 2) + xlogy(hets, het) + xlogy(second, p - het / 2)
    best = fits.sum(axis=1).argmax()
    return fits[best].sum(), f[best, 0]
