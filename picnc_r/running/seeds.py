"""Random streams that do not depend on the order of the work."""

import numpy as np


def generator(seed: int, *purpose: int | str) -> np.random.Generator:
    """A random stream for one purpose, the same whichever worker asks and whenever."""
    words = [int.from_bytes(str(part).encode(), "little") for part in purpose]
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=words))
