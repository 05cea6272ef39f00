"""Amino acids: their letters as integers, their properties, and how far a substitution goes."""

from collections.abc import Sequence

import numpy as np

# --- Protein letters as the integers that a model reads.

AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
STOP = ord("*")


def letters(protein: str) -> np.ndarray:
    return np.frombuffer(protein.encode("ascii", "replace"), np.uint8)


def token_table(vocabulary: Sequence[str]) -> np.ndarray:
    """The token of each ASCII code. Inner stops and letters that the model lacks become X."""
    table = np.full(256, vocabulary.index("X"))
    for token, word in enumerate(vocabulary):
        if len(word) == 1 and word.isalpha():
            table[ord(word)] = token
    return table


# --- Amino acids' properties, and how far a new residue lies from those seen at its site.

GAP, UNKNOWN = 20, 21
RESIDUE_NUMBER = token_table([*AMINO_ACIDS, "-", "X"]).astype(np.uint8)  # by ASCII code
RESIDUE_NUMBER[ord("-")] = GAP


def _numbers(text: str) -> np.ndarray:
    """In the order of AMINO_ACIDS."""
    return np.array(text.split(), float)


# Henikoff and Henikoff 1992, in half bits, with its background frequencies in per cent.
BLOSUM62 = _numbers("""
     4  0 -2 -1 -2  0 -2 -1 -1 -1 -1 -2 -1 -1 -1  1  0  0 -3 -2
     0  9 -3 -4 -2 -3 -3 -1 -3 -1 -1 -3 -3 -3 -3 -1 -1 -1 -2 -2
    -2 -3  6  2 -3 -1 -1 -3 -1 -4 -3  1 -1  0 -2  0 -1 -3 -4 -3
    -1 -4  2  5 -3 -2  0 -3  1 -3 -2  0 -1  2  0  0 -1 -2 -3 -2
    -2 -2 -3 -3  6 -3 -1  0 -3  0  0 -3 -4 -3 -3 -2 -2 -1  1  3
     0 -3 -1 -2 -3  6 -2 -4 -2 -4 -3  0 -2 -2 -2  0 -2 -3 -2 -3
    -2 -3 -1  0 -1 -2  8 -3 -1 -3 -2  1 -2  0  0 -1 -2 -3 -2  2
    -1 -1 -3 -3  0 -4 -3  4 -3  2  1 -3 -3 -3 -3 -2 -1  3 -3 -1
    -1 -3 -1  1 -3 -2 -1 -3  5 -2 -1  0 -1  1  2  0 -1 -2 -3 -2
    -1 -1 -4 -3  0 -4 -3  2 -2  4  2 -3 -3 -2 -2 -2 -1  1 -2 -1
    -1 -1 -3 -2  0 -3 -2  1 -1  2  5 -2 -2  0 -1 -1 -1  1 -1 -1
    -2 -3  1  0 -3  0  1 -3  0 -3 -2  6 -2  0  0  1  0 -3 -4 -2
    -1 -3 -1 -1 -4 -2 -2 -3 -1 -3 -2 -2  7 -1 -2 -1 -1 -2 -4 -3
    -1 -3  0  2 -3 -2  0 -3  1 -2  0  0 -1  5  1  0 -1 -2 -2 -1
    -1 -3 -2  0 -3 -2  0 -3  2 -2 -1  0 -2  1  5 -1 -1 -3 -3 -2
     1 -1  0  0 -2  0 -1 -2  0 -2 -1  1 -1  0 -1  4  1 -2 -3 -2
     0 -1 -1 -1 -2 -2 -2 -1 -1 -1 -1  0 -1 -1 -1  1  5  0 -2 -2
     0 -1 -3 -2 -1 -3 -3  3 -2  1  1 -3 -2 -2 -3 -2  0  4 -3 -1
    -3 -2 -4 -3  1 -2 -2 -3 -3 -2 -1 -4 -4 -2 -3 -3 -2 -3 11  2
    -2 -2 -3 -2  3 -3  2 -1 -2 -1 -1 -2 -3 -1 -2 -2 -2 -1  2  7
""").reshape(20, 20)
_BACKGROUND = _numbers(
    "7.4 2.5 5.4 5.4 4.7 7.4 2.6 6.8 5.8 9.9 2.5 4.5 3.9 3.4 5.2 5.7 5.1 7.3 1.3 3.2"
)
BACKGROUND = _BACKGROUND / _BACKGROUND.sum()
_ODDS = BACKGROUND * 2 ** (BLOSUM62 / 2)
REPLACED_BY = _ODDS / _ODDS.sum(axis=1, keepdims=True)  # P(column's residue | row's residue)

# Kyte and Doolittle 1982; Zamyatnin 1972, in cubic angstroms.
_HYDROPATHY = _numbers(
    "1.8 2.5 -3.5 -3.5 2.8 -0.4 -3.2 4.5 -3.9 3.8 1.9 -3.5 -1.6 -3.5 -4.5 -0.8 -0.7 4.2 -0.9 -1.3"
)
_VOLUME = _numbers(
    "88.6 108.5 111.1 138.4 189.9 60.1 153.2 166.7 168.6 166.7 "
    "162.9 114.1 112.7 143.8 173.4 89.0 116.1 140.0 227.8 193.6"
)
_CHARGE = np.array([(residue in "KR") - (residue in "DE") for residue in AMINO_ACIDS], float)
_DISORDER_PRONE = np.isin(list(AMINO_ACIDS), list("DEKNPQS")).astype(float)
_PROLINE = AMINO_ACIDS.index("P")


def smoothed(values: np.ndarray, width: float) -> np.ndarray:
    """A Gaussian mean along a protein, with a standard deviation of `width` residues."""
    reach = int(3 * width)
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
    padded = values[np.arange(-reach, len(values) + reach).clip(0, len(values) - 1)]
    return np.convolve(padded, kernel / kernel.sum(), "valid")


def own_profile(sequence: np.ndarray) -> np.ndarray:
    """A protein without relatives: each site holds its own residue or, if unknown, any."""
    return np.vstack([np.eye(20), BACKGROUND, BACKGROUND])[sequence]


def chemistry(profile: np.ndarray, position: np.ndarray, new: np.ndarray) -> dict[str, np.ndarray]:
    """How each new residue differs from its site, whose residues have the shares in `profile`."""
    site = profile[position]

    def spread(values: np.ndarray) -> np.ndarray:
        return np.sqrt((site @ values**2 - (site @ values) ** 2).clip(0))

    def departure(values: np.ndarray) -> np.ndarray:
        return np.abs(values[new] - site @ values) / (spread(values) + values.std() / 2)

    # A proline breaks a helix or strand, unless those nearby show that there is none.
    no_prolines = np.exp(-20 * smoothed(profile[:, _PROLINE], 2)[position])
    return {
        "hydropathy_lost": (site @ _HYDROPATHY - _HYDROPATHY[new]).clip(0),
        "hydropathy_spread": spread(_HYDROPATHY),
        "charge_change": departure(_CHARGE),
        "volume_change": departure(_VOLUME),
        "new_proline": (new == _PROLINE) * no_prolines,
        "disorder_nearby": smoothed(profile @ _DISORDER_PRONE, 5)[position],
    }
