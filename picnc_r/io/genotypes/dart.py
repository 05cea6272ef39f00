"""DArT's reports: SNPs in one row or two, and SilicoDArT's presence and absence."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.core.errors import PicncError, first_few
from picnc_r.core.memory import slices
from picnc_r.io.genotypes.blocks import Block, Genotypes, block_length
from picnc_r.io.genotypes.calls import Coding, Numbers
from picnc_r.io.genotypes.layout import Columns, Hints
from picnc_r.io.table import Table, plain

_NAMES = ("alleleid", "markername", "cloneid")
_METRIC = re.compile(
    r"alleleid|cloneid|markername|snp(position)?|(allele|trimmed|clusterconsensus)sequence.*"
    r"|chrom.*|aln(cnt|evalue).*|strand.*|callrate|oneratio.*|freqh(om.*|ets)|(avg)?pic(ref|snp)?"
    r"|avgcount.*|repavg|reproducibility|(avg|stdev)readdepth|qpmr|rdepth|clusteridx"
)
_OWN_METRICS = {"repavg", "oneratio", "oneratioref", "allelesequence", "snpposition", "avgpic"}
_ALLELE_ID = r"^\d+\|F\|\d+-"
_CHANGE = r"(?P<offset>\d+):(?P<ref>[ACGT])>(?P<alt>[ACGT])$"
_MOST_TITLE_ROWS = 12


def read_dart(first: Table, rest: Iterable[Table], coding: Coding) -> Genotypes | None:
    """None for any other table. A report may have lost its rows of plates and its metrics."""
    headings, skipped, metrics = _header(first)
    keys = [plain(heading) for heading in headings[:metrics]]
    is_report = skipped > 0 or bool(_OWN_METRICS & set(keys))
    if not keys and re.search(_ALLELE_ID, first.strings(0)[0].as_py()):  # under another heading
        keys, metrics = ["alleleid"], 1
    if not (is_report and set(_NAMES) & set(keys)) and "alleleid" not in keys:
        return None
    first = replace(first, columns=headings, cells=[cells[skipped:] for cells in first.cells])
    if not len(first) or metrics == len(headings):
        raise PicncError(f"{first.name} is a DArT report without calls. Export it again.")
    tables = itertools.chain([first], (replace(table, columns=headings) for table in rest))
    names = next(keys.index(name) for name in _NAMES if name in keys)
    columns = Columns(
        first, names, _map_columns(keys), list(range(metrics, len(headings))), Hints("rows")
    )
    numbers = Numbers(columns, tables)
    if numbers.high > 2 and is_report:
        raise PicncError(
            f"{numbers.first_offender} is not a call. Give DArT's report of SNP calls, not of "
            "read counts. Give polyploid dosages as a plain table, with ``ploidy``."
        )
    markers, is_ref = _described(numbers.whole.markers, _is_by_tag(keys, columns))
    numbers.whole = Block(markers, numbers.whole.dosages)
    if is_ref.any() and not is_ref.all():
        return _two_rows(numbers, is_ref)
    return numbers.genotypes("dart" if is_report and coding == "auto" else coding)


def _header(table: Table) -> tuple[list[str], int, int]:
    """The true headings, the rows of plates and wells above them, and the columns before calls."""
    headings, skipped, starred = table.columns, 0, 0
    tops = list(table.text(0)[:_MOST_TITLE_ROWS])
    row = next((at for at, cell in enumerate(tops) if plain(cell) in _NAMES), None)
    if row is not None and set(tops[:row]) <= {"*", ""}:
        starred = max((at + 1 for at, name in enumerate(headings) if name == "*"), default=0)
        headings, skipped = [str(cells[row]).strip() for cells in table.cells], row + 1
    count = int(len(headings) > 1 and plain(headings[1]) in _NAMES)  # after R's row numbers
    while count < len(headings) and _METRIC.fullmatch(plain(headings[count])):
        count += 1
    if count:  # the last metric closes the run, whatever else a user added to it
        ends = (at + 1 for at, name in enumerate(headings[:60]) if plain(name) == "repavg")
        count = max(count, next(ends, 0))
    return headings, skipped, max(starred, count)


def _map_columns(keys: list[str]) -> dict[str, int]:
    """A report may place its tags on several genomes; the first is taken."""
    patterns = {"chrom": "chrom(?!pos).*", "pos": "chrompossnp.*", "snp": "snp"}
    if not any(re.fullmatch(patterns["pos"], key) for key in keys):
        patterns["pos"] = "chrompos.*"
    return {
        column: at
        for column, pattern in patterns.items()
        for at, key in reversed(list(enumerate(keys)))
        if re.fullmatch(pattern, key)
    }


def _is_by_tag(keys: list[str], columns: Columns) -> bool:
    return "pos" in columns.about and not keys[columns.about["pos"]].startswith("chrompossnp")


def _described(rows: pd.DataFrame, is_by_tag: bool) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows with their alleles, and which of them are the reference allele's."""
    change = rows.get("snp", rows["marker"]).str.extract(_CHANGE).fillna("")
    names = rows["marker"]
    is_ref = rows["snp"] == "" if "snp" in rows else names.str.contains(r"\|\d+--")
    if not is_ref.any() and "snp" not in rows and list(names[::2]) == list(names[1::2]):
        is_ref = pd.Series(rows.index % 2 == 0)  # both rows have one name, the reference first
    offsets = pd.to_numeric(change["offset"], errors="coerce").fillna(0).astype(np.int64)
    pos = rows["pos"] + offsets * (rows["pos"] > 0) * is_by_tag
    markers = rows.drop(columns=["snp", "place"], errors="ignore")
    return markers.assign(pos=pos, ref=change["ref"], alt=change["alt"]), is_ref.to_numpy()


def _two_rows(numbers: Numbers, is_ref: np.ndarray) -> Genotypes:
    """A SNP has a row for each allele, with 1 where the sample has it."""
    markers, presence = numbers.whole.markers, numbers.whole.dosages
    if numbers.high > 1 or numbers.low < 0 or numbers.fractional:
        raise PicncError(
            f"{numbers.name} has two rows a SNP, as in DArT's reports, but values other than 0 "
            "and 1. Give the report of SNP calls, not of read counts."
        )
    # 123|F|0--12:A>G pairs with 123|F|0-12:A>G-12:A>G, even after a spreadsheet has sorted them.
    name = markers["marker"].str.replace(r"\|.*?(\d+:[ACGT]>[ACGT])?$", r"|\1", regex=True)
    snp = pd.Index(name + "#" + name.groupby([name, is_ref]).cumcount().astype(str))
    if len(lone := markers["marker"][~snp.duplicated(keep=False)]):
        raise PicncError(
            f"{numbers.name} is a two-row DArT report, but {first_few(lone, 3)} lack the row of "
            "the other allele. Keep or remove both rows of a SNP."
        )
    alts = np.flatnonzero(~is_ref)
    refs = np.flatnonzero(is_ref)[snp[is_ref].get_indexer(snp[alts])]

    def blocks() -> Iterator[Block]:
        for part in slices(len(alts), block_length(len(numbers.ids))):
            alt, ref = numbers.whole.take(alts[part]), presence[refs[part]]
            neither = ref + alt.dosages == 0
            yield Block(alt.markers, np.where(neither, np.nan, 1 + alt.dosages - ref))

    log.read(numbers.name, "calls", "DArT's two rows for each SNP")
    return Genotypes(numbers.name, numbers.ids, blocks(), len(alts))
