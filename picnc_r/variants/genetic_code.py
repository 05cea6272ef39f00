"""Bases as 0 to 3 (A, C, G, T) or UNKNOWN, and the standard genetic code."""

import itertools

import numpy as np

BASES = "ACGT"
UNKNOWN = 4
UNKNOWN_RESIDUE = ord("X")
COMPLEMENT = np.array([3, 2, 1, 0, UNKNOWN], np.uint8)
NOT_DNA = 255

_RESIDUES = "KNKNTTTTRSRSIIMIQHQHPPPPRRRRLLLLEDEDAAAAGGGGVVVV*Y*YSSSS*CWCLFLF"
PLACE_VALUE = np.array([25, 5, 1], np.uint8)  # a codon's number is its bases in base 5
START_CODON, UNKNOWN_CODON = 0 * 25 + 3 * 5 + 2, 124


def _base_of_letter() -> bytes:
    table = bytearray([NOT_DNA]) * 256
    for letters, base in zip(("A", "C", "G", "TU", "NRYSWKMBDHVX-."), range(5), strict=True):
        for letter in letters + letters.lower():
            table[ord(letter)] = base
    return bytes(table)


def _residue_of_codon() -> np.ndarray:
    table = np.full(125, UNKNOWN_RESIDUE, np.uint8)
    for bases, residue in zip(itertools.product(range(4), repeat=3), _RESIDUES, strict=True):
        table[np.dot(bases, PLACE_VALUE)] = ord(residue)
    return table


BASE_OF_LETTER = _base_of_letter()  # for bytes.translate
RESIDUE_OF_CODON = _residue_of_codon()  # ASCII


def codon_numbers(bases: np.ndarray) -> np.ndarray:
    return bases[0::3] * PLACE_VALUE[0] + bases[1::3] * PLACE_VALUE[1] + bases[2::3]


def changed_codons(codons: np.ndarray, place: np.ndarray, base: np.ndarray) -> np.ndarray:
    value = PLACE_VALUE[place]
    return codons - codons // value % 5 * value + base * value
