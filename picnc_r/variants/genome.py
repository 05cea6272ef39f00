"""A genome as one byte a base in a scratch file, which is mapped and never held whole.

A *coordinate* is a 0-based place in that file. Unknown bases lie between the sequences, so a
window around any site stays within the file and never reaches another sequence.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from picnc_r.errors import PicncError, require_distinct
from picnc_r.io.fasta import fasta_pieces
from picnc_r.running import journal
from picnc_r.variants.genetic_code import BASE_OF_LETTER, NOT_DNA, UNKNOWN
from picnc_r.variants.names import SequenceNames

_GAP = bytes([UNKNOWN]) * 64


@dataclass(frozen=True, eq=False)
class Genome:
    source: Path
    packed: Path
    names: list[str]
    lengths: np.ndarray
    offsets: np.ndarray  # the coordinate of each sequence's first base
    checksums: list[str]  # of the bases, whatever their name, case or line width

    def bases(self) -> np.ndarray:
        """A fresh mapping: the pages that a caller touches are let go with it."""
        return np.asarray(np.memmap(self.packed, np.uint8, "r"))

    def names_in(self, file: object) -> SequenceNames:
        return SequenceNames(self.names, f"the genome {self.source}", str(file))

    def coordinates(self, sequence: np.ndarray, place: np.ndarray) -> np.ndarray:
        """Coordinates of 0-based places; -1 off the end, or on the unknown sequence -1."""
        inside = (sequence >= 0) & (place >= 0) & (place < self.lengths[sequence])
        return np.where(inside, self.offsets[sequence] + place, -1)


def sequence_numbers(names: SequenceNames, chrom: object) -> np.ndarray:
    """Each row's sequence in the genome, or -1."""
    codes, distinct = pd.factorize(pd.array(chrom, dtype="str"))
    return np.array([names.index(name) for name in distinct], np.int64)[codes]


def load_genome(path: Path) -> Genome:
    packed = journal.active().workspace.folder / "genome.bases"
    names, offsets, digests = [], [], []
    with packed.open("wb") as file:
        for piece in fasta_pieces(path):
            if isinstance(piece, str):
                file.write(_GAP)
                names.append(piece)
                offsets.append(file.tell())
                digests.append(hashlib.sha256())
                continue
            bases = piece.translate(BASE_OF_LETTER)
            if (stray := bases.find(NOT_DNA)) >= 0:
                raise PicncError(
                    f"{path}: sequence {names[-1]!r} holds {chr(piece[stray])!r}, which is not "
                    "a base. Give the genome's DNA in FASTA."
                )
            file.write(bases)
            digests[-1].update(bases)
        file.write(_GAP)
        lengths = np.diff([*offsets, file.tell()]) - len(_GAP)
    if not lengths.sum():
        raise PicncError(f"{path} holds no sequence.")
    require_distinct(names, str(path), "sequences")
    checksums = [digest.hexdigest()[:20] for digest in digests]
    return Genome(path, packed, names, lengths, np.array(offsets), checksums)
