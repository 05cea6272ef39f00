"""Which features have classes even enough to be learnt."""

import numpy as np

CLASSES = np.arange(-2, 3)
BALANCE_LIMIT = 0.75


def class_counts(labels: np.ndarray) -> np.ndarray:
    """Hybrids in each class, features by classes."""
    return (labels[:, :, None] == CLASSES).sum(axis=1)


def is_balanced(labels: np.ndarray) -> np.ndarray:
    """Whether the commonest class of each feature covers under three quarters of its hybrids."""
    counts = class_counts(labels)
    return counts.max(axis=1) < BALANCE_LIMIT * counts.sum(axis=1)


def learnable(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which features can be learnt, and their labels less any class that only one hybrid has."""
    counts = class_counts(labels)
    features = np.flatnonzero(is_balanced(labels) & ((counts > 1).sum(axis=1) > 1))
    kept = labels[features]
    alone = ((kept[:, :, None] == CLASSES) & (counts[features, None, :] == 1)).any(axis=2)
    return features, np.where(alone, np.nan, kept)
