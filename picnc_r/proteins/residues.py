"""Protein letters as the integers that a model reads."""

from collections.abc import Sequence

import numpy as np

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
