"""Bases as 0 to 3 (A, C, G, T) or UNKNOWN, and NCBI's genetic codes.

A codon's number is its bases in base 5, plus the offset of its gene's genetic code, so that one
look-up translates the codons of any mixture of genes. The standard code's offset is 0.
"""

import itertools

import numpy as np

BASES = "ACGT"
UNKNOWN = 4
UNKNOWN_RESIDUE = ord("X")
COMPLEMENT = np.array([3, 2, 1, 0, UNKNOWN], np.uint8)
NOT_DNA = 255

_RESIDUES = "KNKNTTTTRSRSIIMIQHQHPPPPRRRRLLLLEDEDAAAAGGGGVVVV*Y*YSSSS*CWCLFLF"
PLACE_VALUE = np.array([25, 5, 1], np.uint8)
START_CODON, UNKNOWN_CODON = 0 * 25 + 3 * 5 + 2, 124
_CODONS = 125

# How each of NCBI's translation tables differs from the standard one.
GENETIC_CODES = {
    1: "",
    2: "TGA=W ATA=M AGA=* AGG=*",
    3: "TGA=W ATA=M CTT=T CTC=T CTA=T CTG=T",
    4: "TGA=W",
    5: "TGA=W ATA=M AGA=S AGG=S",
    6: "TAA=Q TAG=Q",
    9: "TGA=W AAA=N AGA=S AGG=S",
    10: "TGA=C",
    11: "",
    12: "CTG=S",
    13: "TGA=W ATA=M AGA=G AGG=G",
    14: "TAA=Y TGA=W AAA=N AGA=S AGG=S",
    15: "TAG=Q",
    16: "TAG=L",
    21: "TGA=W ATA=M AAA=N AGA=S AGG=S",
    22: "TAG=L TCA=*",
    23: "TTA=*",
    24: "TGA=W AGA=S AGG=K",
    25: "TGA=G",
    26: "CTG=A",
    27: "TAA=Q TAG=Q TGA=W",
    28: "TAA=Q TAG=Q TGA=W",
    29: "TAA=Y TAG=Y",
    30: "TAA=E TAG=E",
    31: "TAA=E TAG=E TGA=W",
    32: "TAG=W",
    33: "TAA=Y TGA=W AGA=S AGG=K",
}
# In three codes a codon stops only at a gene's end, which then reads as in another code.
CODE_AT_THE_END = {27: 6, 28: 1, 31: 4}


def _base_of_letter() -> bytes:
    table = bytearray([NOT_DNA]) * 256
    for letters, base in zip(("A", "C", "G", "TU", "NRYSWKMBDHVX-."), range(5), strict=True):
        for letter in letters + letters.lower():
            table[ord(letter)] = base
    return bytes(table)


def _residue_of_codon() -> np.ndarray:
    tables = np.full((max(GENETIC_CODES), _CODONS), UNKNOWN_RESIDUE, np.uint8)
    standard = dict(zip(map("".join, itertools.product(BASES, repeat=3)), _RESIDUES, strict=True))
    numbers = np.array(list(itertools.product(range(4), repeat=3))) @ PLACE_VALUE
    for code, changes in GENETIC_CODES.items():
        residues = standard | {change[:3]: change[-1] for change in changes.split()}
        tables[code - 1, numbers] = list(map(ord, residues.values()))
    return tables.ravel()


BASE_OF_LETTER = _base_of_letter()  # for bytes.translate
RESIDUE_OF_CODON = _residue_of_codon()  # ASCII
STANDARD_CODE = RESIDUE_OF_CODON[:_CODONS]


def code_offsets(codes: np.ndarray) -> np.ndarray:
    return (_CODONS * (codes - 1)).astype(np.uint16)


def codon_numbers(bases: np.ndarray) -> np.ndarray:
    """Without an offset."""
    return bases[0::3] * PLACE_VALUE[0] + bases[1::3] * PLACE_VALUE[1] + bases[2::3]


def changed_codons(codons: np.ndarray, place: np.ndarray, base: np.ndarray) -> np.ndarray:
    value = PLACE_VALUE[place]
    return codons - codons // value % 5 * value + base * value
