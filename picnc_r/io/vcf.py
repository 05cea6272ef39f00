"""Read a VCF or BCF in blocks, with a row for each ALT allele."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from picnc_r.errors import PicncError, first_few, require_distinct
from picnc_r.io.lines import (
    captured,
    flags,
    leading_fields,
    line_blocks,
    positions,
    refuse_lines,
    without_comments,
)
from picnc_r.io.sources import suffix
from picnc_r.io.text import composed, open_bytes, open_text
from picnc_r.io.vcf_genotypes import Calls, count_alleles, depth_fields
from picnc_r.running import journal

_FIXED_FIELDS = 8
_PASSING = pa.array(["PASS", ".", ""], pa.large_string())  # '.': no filter was applied


class Vcf:
    def __init__(self, path: Path) -> None:
        self.name = path
        self._text = _as_text(path)
        with open_text(self._text) as handle:
            lines = (line.rstrip() for line in handle if line.strip())
            comments = list(itertools.takewhile(lambda line: line.startswith("#"), lines))
        last = next((i for i, line in enumerate(comments) if line.startswith("#CHROM\t")), None)
        if last is None:
            raise PicncError(f"{path} is not a VCF: it has no tab-separated #CHROM line.")
        self.header = comments[: last + 1]
        self.samples = re.split(r" *\t *", composed(comments[last]))[_FIXED_FIELDS + 1 :]
        require_distinct(self.samples, str(path), "samples")

    def info_description(self, key: str) -> str | None:
        return next(filter(re.compile(rf"##INFO=<(.*, ?)?ID={key}[,>]").match, self.header), None)

    def blocks(self) -> Iterator["VcfBlock"]:
        for block in line_blocks(self._text):
            if len(lines := without_comments(block)):
                yield VcfBlock(lines, self)

    def blocks_with(self, ranks: np.ndarray) -> Iterator[tuple["VcfBlock", np.ndarray, slice]]:
        """For rising ranks of alleles in the file: each block, its own of them, and their slice."""
        before = 0
        for block in self.blocks():
            after = before + len(block.alleles.record)
            mine = slice(*np.searchsorted(ranks, [before, after]))
            yield block, ranks[mine] - before, mine
            before = after


def is_vcf(path: Path) -> bool:
    return suffix(path) in (".vcf", ".bcf")


def _as_text(path: Path) -> Path:
    with open_bytes(path) as handle:
        if handle.read(3) != b"BCF":
            return path
    import pysam.bcftools

    text = journal.active().workspace.folder / f"{abs(hash(path))}.vcf.gz"
    try:
        options = ("--no-version", "-Oz1", "-o", str(text))
        pysam.bcftools.view(*options, str(path.absolute()), catch_stdout=False)
    except pysam.SamtoolsError:
        raise PicncError(
            f"{path} is a damaged BCF, or there is no room to unpack it in {text.parent}."
        ) from None
    return text


@dataclass(frozen=True)
class Alleles:
    """One item for each ALT allele of a block."""

    record: np.ndarray  # its line in the block
    number: np.ndarray  # 1 for a line's first ALT
    chrom: pa.Array
    pos: np.ndarray
    id: pa.Array
    ref: pa.Array  # upper case, as is `alt`
    alt: pa.Array


class VcfBlock:
    def __init__(self, lines: pa.Array, vcf: Vcf) -> None:
        self.lines, self._vcf = lines, vcf
        count = _FIXED_FIELDS + 2 * bool(vcf.samples)  # FORMAT, then all samples as one field
        rows = pc.split_pattern(lines, "\t", max_splits=_FIXED_FIELDS + 1)
        self.fields = leading_fields(rows, count, lines, vcf.name)
        self.fields[:5] = map(pc.ascii_trim_whitespace, self.fields[:5])  # Breedbase pads them

    @cached_property
    def alleles(self) -> Alleles:
        chrom, pos, name, ref, alt = self.fields[:5]
        alts = pc.split_pattern(pc.ascii_upper(alt), ",")
        record = pc.list_parent_indices(alts).to_numpy()
        return Alleles(
            record,
            np.arange(len(record)) - alts.offsets.to_numpy()[record] + 1,
            chrom.take(record),
            positions(pos, self.lines, self._vcf.name)[record],
            name.take(record),
            pc.ascii_upper(ref).take(record),
            alts.flatten(),
        )

    @cached_property
    def failed(self) -> np.ndarray:
        """By line: whether FILTER names a filter that the record failed."""
        verdict = pc.ascii_upper(pc.ascii_trim_whitespace(self.fields[6]))
        return ~flags(pc.is_in(verdict, _PASSING))

    def info(self, key: str) -> pa.Array:
        """An INFO field's text on each line; null where absent."""
        return captured(self.fields[7], rf"(?:^|;){key}=(?P<it>[^;]*)")

    @cached_property
    def has_genotypes(self) -> np.ndarray:
        """By line."""
        if not self._vcf.samples:
            return np.zeros(len(self.lines), bool)
        first = flags(pc.starts_with(self.fields[-2], "GT"))
        if not first.all():
            later = flags(pc.match_substring_regex(self.fields[-2], ":GT(:|$)"))
            refuse_lines(later, self.lines, self._vcf.name, "does not have GT first in its FORMAT")
        return first

    def genotypes(self, alleles: np.ndarray) -> Calls:
        """The calls of some of the block's alleles."""
        record = self.alleles.record[alleles]
        shape = len(record), len(self._vcf.samples)
        calls = Calls(*(np.zeros(shape, kind) for kind in (np.uint8, np.uint8, np.bool_)))
        if self._vcf.samples:
            _, offsets, data = self.fields[-1].buffers()
            sound, voided = count_alleles(
                np.frombuffer(data, np.uint8),
                np.frombuffer(offsets, np.int64),
                np.where(self.has_genotypes[record], record, -1),
                self.alleles.number[alleles],
                np.bincount(self.alleles.record)[record],
                depth_fields(self.fields[-2])[record],
                *calls,
            )
            if voided:
                journal.note(f"{self._vcf.name}: read calls of 0/0 that have no reads as missing")
            if not sound.all():
                samples = f"{len(self._vcf.samples)} samples ({first_few(self._vcf.samples, 2)})"
                problem = f"does not have one genotype of its alleles for each of the {samples}"
                refuse_lines(~sound, self.lines.take(record), self._vcf.name, problem)
        return calls

    def frequencies(self) -> np.ndarray:
        """Each allele's frequency: from genotypes or, on lines without them, AF or AC and AN."""
        calls, typed = self.genotypes(np.arange(len(self.alleles.record))), self.has_genotypes
        with np.errstate(invalid="ignore", divide="ignore"):
            found = calls.copies.sum(axis=1) / calls.called.sum(axis=1)
            if typed.all():
                return found
            stated = self._info_numbers("AF", self.alleles.number - 1)
            counted = self._info_numbers("AC", self.alleles.number - 1)
            counted /= self._info_numbers("AN", np.zeros_like(self.alleles.number))
        return np.select([typed[self.alleles.record], np.isnan(stated)], [found, counted], stated)

    def _info_numbers(self, key: str, item: np.ndarray) -> np.ndarray:
        lists = pc.split_pattern(self.info(key).fill_null(""), ",")
        text = captured(lists.flatten(), r"^(?P<it>[0-9]*\.?[0-9]+(?:[eE][+-]?[0-9]+)?)$")
        values = np.append(text.cast(pa.float64()).to_numpy(zero_copy_only=False), np.nan)
        offsets, record = lists.offsets.to_numpy(), self.alleles.record
        place = offsets[record] + item
        return values[np.where(place < offsets[record + 1], place, -1)]
