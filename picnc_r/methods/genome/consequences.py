"""What any allele does to a transcript: indels, several changed bases, and splice sites.

A *place* is a coordinate that rises along the transcript: on the minus strand it is negated. An
*index* counts the spliced transcript's bases from its first whole codon.
"""

from bisect import bisect_right
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from picnc_r.methods.genome import hgvs
from picnc_r.methods.genome.alleles import GenomeEdits
from picnc_r.methods.genome.coding import Coding
from picnc_r.methods.genome.sequences import (
    PLACE_VALUE,
    RESIDUE_OF_CODON,
    code_offsets,
    merged_intervals,
    overlapping_intervals,
)

SPLICE_SITES = {"splice_donor": "GT", "splice_acceptor": "AG"}
IN_FRAME = ("inframe_insertion", "inframe_deletion")
LOSSES_OF_FUNCTION = ("stop_gained", "start_lost", "frameshift", *SPLICE_SITES)
NO_CHANGE = ("synonymous", "untranslatable_codon")

_SHORTEST_INTRON = 6  # a shorter gap between exons stands for a shift of frame
_BASES_READ_ON = 9000  # in search of the next stop
_LETTERS = bytes.maketrans(bytes(range(5)), b"ACGTN")
_COMPLEMENT = str.maketrans("ACGT", "TGCA")
_CODON_LETTERS = np.frombuffer(b"ACGTN", np.uint8)[np.arange(125)[:, None] // PLACE_VALUE % 5]
_GENE_BITS = 40  # below a gene's number lies a coordinate


class Edit(NamedTuple):
    """New bases for those from `start` to `end`, which are places or indices."""

    start: int
    end: int
    bases: str

    @property
    def shift(self) -> int:
        return len(self.bases) - (self.end - self.start)

    def moved(self, by: int) -> "Edit":
        """The same insertion or deletion, further along its repeat."""
        turn = by % len(self.bases) if self.bases else 0
        return Edit(self.start + by, self.end + by, self.bases[turn:] + self.bases[:turn])

    def hits(self, start: int, end: int) -> bool:
        return self.start < end and self.end > start


@dataclass(slots=True)
class Effect:
    consequence: str
    first: int = 0  # the residues from here to `end` are lost or disturbed
    end: int = 0
    ref_aa: str | None = None
    alt_aa: str | None = None
    hgvs_p: str = hgvs.UNKNOWN_PROTEIN
    added: int = 0  # residues in place of a lost stop
    is_single: bool = False  # one codon turns into another, and no other residue changes
    new_ending: str = ""  # the residues from `first` on, after a frameshift or a lost stop
    hgvs_c: str = ""
    edit: Edit | None = None  # by indices, if the allele acts through the codons


def _reverse_complement(bases: str) -> str:
    return bases[::-1].translate(_COMPLEMENT)


def _letters(bases: np.ndarray) -> str:
    return bases.tobytes().translate(_LETTERS).decode()


def _shared_start(old: str, new: str) -> int:
    """Of two strings that differ."""
    same = 0
    while old[same : same + 1] == new[same : same + 1]:
        same += 1
    return same


@cache
def _residue_of_letters(offset: int) -> dict[str, str]:
    """By a codon's letters, in the genetic code with that offset."""
    codons = (letters.tobytes().decode() for letters in _CODON_LETTERS)
    return dict(zip(codons, map(chr, RESIDUE_OF_CODON[offset:]), strict=False))


def _translated(bases: str, offset: int) -> str:
    """Up to the first stop."""
    residue_of, residues = _residue_of_letters(offset), []
    for at in range(0, len(bases) - 2, 3):
        residues.append(residue_of[bases[at : at + 3]])
        if residues[-1] == "*":
            break
    return "".join(residues)


class Transcripts:
    """The exons and splice sites of all genes."""

    def __init__(self, coding: Coding) -> None:
        self.coding, self.bases = coding, coding.genome.bases()
        self.of = lru_cache(maxsize=64)(lambda gene: Transcript(self, gene))
        pieces, parts = coding.pieces, coding.models.parts
        self._pieces = gene, start, end = [pieces[n].to_numpy() for n in ("gene", "start", "end")]
        firsts = np.flatnonzero(np.diff(gene, prepend=-1))
        self.low, self.high = np.minimum.reduceat(start, firsts), np.maximum.reduceat(end, firsts)
        # Between its first and last coding base, a transcript's exons are its CDS rows.
        exons = parts[parts["part"] == "exon"]
        owner, left, right = (exons[name].to_numpy() for name in ("gene", "start", "end"))
        starts = np.concatenate([start, left, np.maximum(left, self.high[owner])])
        ends = np.concatenate([end, np.minimum(right, self.low[owner]), right])
        base, real = np.concatenate([gene, owner, owner]) << _GENE_BITS, starts < ends
        edges = merged_intervals((base + starts)[real], (base + ends)[real])
        owner, self.edges = np.divmod(edges, 1 << _GENE_BITS)
        self.first_edge = owner.searchsorted(np.arange(len(firsts) + 1))
        left, right, owner = self.edges[1:-1:2], self.edges[2::2], owner[1:-1].reshape(-1, 2).T
        is_intron = (owner[0] == owner[1]) & (right - left >= _SHORTEST_INTRON)
        sites = np.append(left[is_intron], right[is_intron] - 2)
        self._splice_sites = [np.tile(owner[0, is_intron], 2), sites, sites + 2]
        names = ("minus", "first_codon", "end_codon", "protein_length", "has_start", "has_stop")
        self.columns = {name: coding.column(name) for name in (*names, "end_offset")}
        self.columns["offset"] = code_offsets(coding.column("code"))

    def near(self, edits: GenomeEdits, alleles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of one of these alleles and a gene that it may change, but for SNVs in codons."""
        is_indel = (edits.length != edits.end - edits.start)[alleles]
        start = (edits.start - edits.left)[alleles] - is_indel
        end = (edits.end + edits.right)[alleles] + is_indel
        pairs = []
        for rows, (gene, *targets) in (
            (np.flatnonzero(~edits.is_snv[alleles]), self._pieces),
            (np.arange(len(alleles)), self._splice_sites),
        ):
            row, target = overlapping_intervals(start[rows], end[rows], *targets)
            pairs.append(alleles[rows[row]] << 32 | gene[target])
        return np.divmod(np.unique(np.concatenate(pairs)), 1 << 32)

    def effects(
        self, edits: GenomeEdits, alleles: np.ndarray, genes: np.ndarray
    ) -> list[Effect | None]:
        """None where the allele leaves the gene's codons and splice sites as they are."""
        columns = (edits.start, edits.end, edits.first, edits.length, edits.left, edits.right)
        order = np.argsort(genes, kind="stable")
        rows = np.column_stack([order, genes[order], *(c[alleles[order]] for c in columns)])
        found: list[Effect | None] = [None] * len(genes)
        for row, gene, start, end, first, length, left, right in rows.tolist():
            transcript, bases = self.of(gene), _letters(edits.bases[first : first + length])
            if transcript.minus:
                edit = Edit(-end, -start, _reverse_complement(bases)).moved(left)
            else:
                edit = Edit(start, end, bases).moved(right)
            found[row] = transcript.effect(edit, left + right)
        return found


class Transcript:
    def __init__(self, every: Transcripts, gene: int) -> None:
        own = {name: column[gene].item() for name, column in every.columns.items()}
        self.minus, self.has_start, self.has_stop = own["minus"], own["has_start"], own["has_stop"]
        self.length: int = own["protein_length"]
        self._genome, self._offset, self._end_offset = every.bases, own["offset"], own["end_offset"]
        self._codons = every.coding.codons[own["first_codon"] : own["end_codon"]]
        edges = every.edges[every.first_edge[gene] : every.first_edge[gene + 1]]
        low, high = int(every.low[gene]), int(every.high[gene])
        self._edges: list[int] = (-edges[::-1] if self.minus else edges).tolist()
        self._start, self._end = (-high, -low) if self.minus else (low, high)  # of the CDS
        self._exons = list(zip(self._edges[::2], self._edges[1::2], strict=True))
        self._before = list(accumulate((end - start for start, end in self._exons), initial=0))
        self._origin = 0
        self._first_index = int(every.coding.first_sites[gene]) - 3 * own["first_codon"]
        self._origin = self._index(self._start) - self._first_index
        self._end_index = self._index(self._end)

    # --- Places, indices and sequences.

    def _index(self, place: int) -> int:
        """In an intron, that of the next exon's first base."""
        edge = bisect_right(self._edges, place, 1, len(self._edges) - 1)
        along = place - self._edges[edge - 1] if edge % 2 else 0
        return self._before[edge // 2] + along - self._origin

    def _bases(self, start: int, end: int) -> str:
        if self.minus:
            return _reverse_complement(_letters(self._genome[max(-end, 0) : max(-start, 0)]))
        return _letters(self._genome[start:end])

    def _after_the_cds(self, index: int) -> str:
        """From that index on: along the exons, then on in the genome, up to an unknown base."""
        parts, skipped = [], index - self._end_index
        *inner, (last, _) = self._exons
        for start, end in (*inner, (last, self._edges[-1] + skipped + _BASES_READ_ON)):
            start = max(start, self._end)
            if start + skipped < end:
                parts.append(self._bases(start + skipped, end))
            skipped = max(skipped - max(end - start, 0), 0)
        return "".join(parts).partition("N")[0]

    @cached_property
    def _cds(self) -> str:
        return _CODON_LETTERS[self._codons % 125].tobytes().decode()

    @cached_property
    def _protein(self) -> str:
        """With its stop."""
        return RESIDUE_OF_CODON[self._codons].tobytes().decode()

    # --- From an allele to its effect.

    def effect(self, edit: Edit, slack: int) -> Effect | None:
        """`edit` lies as far 3' as it can, and may lie up to `slack` bases before that.

        All those placements give one sequence, so a splice site, start or stop that any of them
        spares is still there. One among the codons is preferred, since it leaves the whole of the
        signals beside them as they were, and an insertion there follows the first ATG or AG.
        """
        if self._is_within_codons(edit.start - slack, edit.end):
            effect = self._of_exons(edit)
        else:
            placements = [edit.moved(-by) for by in range(slack + 1)]
            mildest = min(placements, key=self._severity)
            effect = self._of_splicing(mildest) or self._of_exons(mildest)
            if slack and not any(map(self._has_both_ends_in_exons, placements)):
                effect = self._beside_a_splice_site(placements, effect)
        if effect:
            effect.hgvs_c = self._name(edit)
        return effect

    def _beside_a_splice_site(
        self, placements: list[Edit], mildest: Effect | None
    ) -> Effect | None:
        """An indel that leaves a GT or AG, but can be placed in it, changes the rest of the signal.

        It is named a splice change, and loses what its mildest placement loses.
        """
        hit = next(filter(None, map(self._splice_site_hit, placements)), None)
        if not hit or (mildest and mildest.consequence not in ("frameshift", "stop_gained")):
            return mildest
        first = self._residue_at(hit[1])
        return Effect(hit[0], first, self.length if mildest else first)

    def _residue_at(self, place: int) -> int:
        return min(max(self._index(place) // 3, 0), self.length - 1)

    def _has_both_ends_in_exons(self, edit: Edit) -> bool:
        """An insertion at an exon's very edge has not."""
        is_at_edge = edit.start == edit.end and edit.start in self._edges
        return self._is_in_exon(edit.start) and self._is_in_exon(edit.end) and not is_at_edge

    def _is_within_codons(self, start: int, end: int) -> bool:
        edge = bisect_right(self._edges, start)
        in_one_exon = edge % 2 == 1 and end <= self._edges[edge]
        return in_one_exon and self._index(start) >= 3 and self._index(end) <= 3 * self.length

    def _severity(self, edit: Edit) -> int:
        if self._splice_site_hit(edit):
            return 3
        spliced = self._spliced(edit)
        if spliced is None:
            return 1
        return 2 * (spliced.start < 3 or spliced.end > 3 * self.length)

    def _is_in_exon(self, place: int) -> bool:
        """Of the point before that base. An exon's two edges count."""
        return any(bisect_right(self._edges, at) % 2 for at in (place - 1, place))

    def _splice_site_hit(self, edit: Edit) -> tuple[str, int, str] | None:
        """The first one's kind and place, and its new bases if those are known."""
        first = max(bisect_right(self._edges, edit.start) - 2, 0) // 2
        for (_, start), (end, _) in pairwise(self._exons[first:]):
            if start >= edit.end:
                break
            is_whole = edit.start <= start and end <= edit.end and edit.shift != 0
            if end - start < _SHORTEST_INTRON or (is_whole and self._has_both_ends_in_exons(edit)):
                continue  # two exons that a deletion joins need no splicing
            for kind, site in zip(SPLICE_SITES, (start, end - 2), strict=True):
                if not edit.hits(site, site + 2):
                    continue
                if edit.shift:
                    return kind, site, ""
                around = self._bases(edit.start - 1, edit.start) + edit.bases
                new = (around + self._bases(edit.end, edit.end + 1))[site - edit.start + 1 :][:2]
                if new != self._bases(site, site + 2):
                    return kind, site, new
        return None

    def _of_splicing(self, edit: Edit) -> Effect | None:
        """The protein is lost from the intron on, unless that lies outside the CDS or the site
        turns into the usual one."""
        if not (hit := self._splice_site_hit(edit)):
            return None
        kind, _, new = hit
        if self.has_start and edit.shift and edit.hits(self._start, self._start + 1):
            return Effect("start_lost", 0, self.length, "M", None, hgvs.LOST_START)
        first = self._residue_at(edit.start)
        if edit.hits(self._start, self._end) and new != SPLICE_SITES[kind]:
            return Effect(kind, first, self.length)
        return self._of_exons(edit) or Effect(kind, first, first)

    def _spliced(self, edit: Edit) -> Edit | None:
        """The edit by indices, if it changes the CDS."""
        if not edit.hits(self._start, self._end):
            return None
        start, end = self._index(edit.start), self._index(edit.end)
        if edit.shift:
            is_exonic = start < end or (edit.start == edit.end and self._is_in_exon(edit.start))
            return Edit(start, end, edit.bases) if is_exonic else None
        bases = "".join(
            base
            for place, base in enumerate(edit.bases, edit.start)
            if place >= self._start and bisect_right(self._edges[:-1], place) % 2
        )
        start = max(start, self._first_index)
        return Edit(start, start + len(bases), bases) if bases else None

    def _of_exons(self, edit: Edit) -> Effect | None:
        if (spliced := self._spliced(edit)) is None:
            return None
        if spliced.start >= 0:
            effect = self.effect_on_protein([spliced])
            effect.edit = spliced
            return effect
        if self.has_start:
            return self._lost_start(spliced.end, None)
        if spliced.end <= 0:
            return Effect("untranslatable_codon")
        return self.effect_on_protein([Edit(0, spliced.end, spliced.bases[-spliced.start :])])

    def _lost_start(self, intact_from: int, new: str | None) -> Effect:
        """All is lost before the next methionine."""
        restart = self._protein.find("M", max(-(-intact_from // 3), 1))
        end = self.length if restart < 0 else restart
        return Effect("start_lost", 0, end, "M", new, hgvs.LOST_START, is_single=bool(new))

    def effect_on_protein(self, edits: list[Edit]) -> Effect:
        """Of edits by indices, in rising order, on one chromosome."""
        protein, cds = self._protein, self._cds
        codon, end, shift = edits[0].start // 3, edits[-1].end, sum(edit.shift for edit in edits)
        ends = [3 * codon, *(edit.end for edit in edits)]
        bases = "".join(cds[at : e.start] + e.bases for at, e in zip(ends, edits, strict=False))
        end_codon, hits_stop = -(-end // 3), self.has_stop and end > 3 * self.length
        if shift % 3 or hits_stop:
            new = _translated(bases + cds[end:], self._end_offset)
            if "*" not in new:
                onward = self._after_the_cds(max(end, len(cds))) if self.has_stop else ""
                new = _translated(bases + cds[end:] + onward, self._end_offset)
        else:
            new = _translated(bases + cds[end : 3 * end_codon], self._offset)
            new += protein[end_codon:]
        old, new = protein[codon:], "".join(new.partition("*")[:2])
        if new == old:
            return Effect("synonymous")
        same = _shared_start(old, new)
        first, old, new = codon + same, old[same:], new[same:]
        if first == 0 and self.has_start:
            is_single = not shift and old[1 : len(new)] == new[1:]
            return self._lost_start(end, new[0] if is_single else None)
        keeps_the_end = shift % 3 == 0 and len(new) - len(old) == shift // 3
        if keeps_the_end and new.endswith("*") == self.has_stop:
            return self._in_frame(first, old, new, len(protein) - end_codon)
        if not old:
            return Effect("untranslatable_codon")
        if shift % 3 == 0 and not hits_stop:
            name = hgvs.replacement(protein, first, old[: max(end_codon - first, 0)], new)
            is_single = not shift and new == "*"
            return Effect("stop_gained", first, self.length, old[0], new, name, 0, is_single)
        kind = "frameshift"
        if hits_stop and new == "*":
            kind = "stop_gained"
        elif shift % 3 == 0 or (old == "*" and end > len(cds)):
            kind = "stop_lost"
        name = hgvs.new_ending(protein, first, new)
        if shift % 3 == 0 and len(old) > 1 and new:
            name = hgvs.replacement(protein, first, old, new)
        is_single = not shift and old == "*" and bool(new) and end <= len(cds)
        added = len(new.rstrip("*")) if hits_stop or old == "*" else 0
        alt_aa = new[0] if is_single or kind == "stop_gained" else None
        return Effect(
            kind, first, self.length, old[0], alt_aa, name, added, is_single, new.rstrip("*")
        )

    def _in_frame(self, first: int, old: str, new: str, unchanged: int) -> Effect:
        """`old` and `new` differ in their first residue, and not in their last `unchanged`."""
        shorter = min(len(old), len(new))
        same = min(max(unchanged, 0), shorter)
        while same < shorter and old[-1 - same] == new[-1 - same]:
            same += 1
        old, new = old[: len(old) - same], new[: len(new) - same]
        if len(old) == len(new) and "X" in old + new:
            return Effect("untranslatable_codon")
        kind = "missense" if len(old) == len(new) else IN_FRAME[len(new) < len(old)]
        name = hgvs.replacement(self._protein, first, old, new)
        # An insertion disturbs the residue on either side.
        first, end = (first, first + len(old)) if old else (max(first - 1, 0), first + 1)
        is_single = len(old) == len(new) == 1
        return Effect(
            kind, first, min(end, self.length), old or "-", new or "-", name, 0, is_single
        )

    # --- HGVS names of bases.

    def _name(self, edit: Edit) -> str:
        start, end, new = edit
        if start == end:
            if self._bases(start - len(new), start) == new:
                return f"c.{self._numbers(start - len(new), start)}dup"
            return f"c.{self._numbers(start - 1, start + 1)}ins{new}"
        numbers, old = self._numbers(start, end), "" if edit.shift else self._bases(start, end)
        if len(old) == 1:
            return f"c.{numbers}{old}>{new}"
        if old and new == _reverse_complement(old):
            return f"c.{numbers}inv"
        return f"c.{numbers}del{'ins' * bool(new)}{new}"

    def _numbers(self, start: int, end: int) -> str:
        first = self._number(start)
        return first if end - start == 1 else f"{first}_{self._number(end - 1)}"

    def _number(self, place: int) -> str:
        edge = bisect_right(self._edges, place)
        if edge % 2 == 0 and 0 < edge < len(self._edges):
            last, following = self._edges[edge - 1] - 1, self._edges[edge]
            nearest = last if place - last <= following - place else following
            return f"{self._number(nearest)}{place - nearest:+}"
        index = self._index(place)
        if index >= self._end_index:
            return f"*{index - self._end_index + 1}"
        return str(index - self._first_index + (index >= self._first_index))
