"""Whether a site lies in a helitron, or in a TIR, LINE or LTR element."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from picnc_r.errors import PicncError, first_few
from picnc_r.io.transposons import transposon_blocks
from picnc_r.running import journal
from picnc_r.variants import intervals
from picnc_r.variants.genome import Genome, sequence_numbers

CLASSES = ("helitron", "line", "ltr", "tir")

# RepeatMasker's, EDTA's, the Sequence Ontology's and Wicker's (2007) names. The first match wins:
# "DNA/Helitron" is not TIR, "SINE/tRNA-RTE" is not LINE, and "nonLTR/LINE" is not LTR.
_WORD = "(?:^|[^a-z])(?:{})(?:[^a-z]|$)"
_NAMES = (
    ("helitron", "helitron|" + _WORD.format("dhh|rc")),
    ("other", "retroposon/|crypton|" + _WORD.format("sines?|dyc")),
    ("line", _WORD.format("lines?|ri[ilrtj]|l1|rte|jockey")),
    ("ltr", "copia|gypsy|long_terminal|sololtr|" + _WORD.format("ltr|rl[bcegrx]|ty[1-5]|tsu4")),
    ("ltr", "endogenous_retrovirus|" + _WORD.format("trim|lard|bel.pao|h?erv[kl]?")),
    ("tir", r"terminal_inverted|dna_transposon|(?:^|[\s#=])dna(?:auto|nona)?\??(?:/|$)"),
    ("tir", "mudr|mutator|cact[ag]|mariner|tcmar|harbinger|tourist|stowaway|piggybac"),
    ("tir", _WORD.format("tir|mite|hat|mule(?:tir)?|en.?spm|dspm|transib|merlin|dt[abcehmprtx]")),
    ("other", "sine|nonltr|simple_repeat|low_complexity|satellite|rrna|trna"),
)


@dataclass(frozen=True, eq=False)
class Transposons:
    edges: list[np.ndarray]  # for each class

    def at(self, coordinates: np.ndarray) -> np.ndarray:
        """Sites by classes, 1 inside an element."""
        return np.column_stack([np.searchsorted(e, coordinates, "right") % 2 for e in self.edges])


def classify(kind: pd.Series, name: pd.Series) -> np.ndarray:
    """An index into CLASSES, or one past the last for any other repeat."""
    classes = [(*CLASSES, "other").index(label) for label, _ in _NAMES]
    found = np.full(len(kind), -1)
    for text in (kind, name):
        codes, distinct = pd.factorize(text[found < 0].str.lower())
        distinct = distinct.str.replace(r"non.?ltr", "nonltr", regex=True)
        matches = [distinct.str.contains(pattern) for _, pattern in _NAMES]
        found[found < 0] = np.select(matches, classes, -1)[codes]
    return np.where(found < 0, len(CLASSES), found)


def load_transposons(path: Path, genome: Genome) -> Transposons:
    names, parts, kinds = genome.names_in(path), [np.empty((0, 3), np.int64)], set()
    for rows in transposon_blocks(path):
        sequence = sequence_numbers(names, rows["chrom"])
        rows, sequence = rows[sequence >= 0], sequence[sequence >= 0]
        if (rows["end"] > genome.lengths[sequence]).any():
            raise PicncError(
                f"{path} has elements past the end of their sequence in {genome.source}: "
                "the two files are of different assemblies."
            )
        edges = rows[["start", "end"]].to_numpy() + genome.offsets[sequence, None]
        parts.append(np.column_stack([classify(rows["kind"], rows["name"]), edges]))
        kinds.update(rows["kind"].head())
    names.conclude()
    group, start, end = np.concatenate(parts).T
    for number, label in enumerate([*CLASSES, "other (not used)"]):
        journal.count(f"transposons: {label}", (group == number).sum())
    if (group == len(CLASSES)).all():
        seen = first_few(sorted(kinds)) or "no rows"
        raise PicncError(
            f"{path} names no helitron, TIR, LINE or LTR element (it has {seen}"
            "). Give each row a class such as LTR/Copia, or leave out --transposons."
        )
    members = (group == number for number in range(len(CLASSES)))
    return Transposons([intervals.merged(start[member], end[member]) for member in members])
