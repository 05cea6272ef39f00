"""How many proteomes are enough: the accuracy with a few near or far relatives."""

from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks import evidence
from picnc_r.methods.effects.score import Scorer

_COUNTS = {"48 fungi": (2, 5, 10), "plants": (1, 2, 4)}


def identities(relatives, proteins):
    """By species' number, nearest first: the median identity of the proteins' best hits in it."""
    relatives.search(proteins)
    best = []
    for alignment in map(relatives.alignment, proteins):
        identity = pd.Series(1 - alignment.distance[1:], alignment.file[1:])
        best.append(identity[~identity.index.duplicated()])
    median = pd.concat(best).groupby(level=0).median().sort_values(ascending=False)
    return median[[not relatives.names[number].startswith("mixed") for number in median.index]]


def choices(nearest_first, count):
    if count == len(nearest_first):
        return {"all": nearest_first}
    middles = ((np.arange(count) + 0.5) / count * len(nearest_first)).astype(int)
    return {
        "the nearest": nearest_first.iloc[:count],
        "spread evenly": nearest_first.iloc[middles],
        "the farthest": nearest_first.iloc[-count:],
    }


def with_fewer_relatives(fitting):
    """Each choice's name and left-out scores. As for a user, the weights are not refitted."""
    for kind, counts in _COUNTS.items():
        sets = [name for name, kinds in evidence.RELATIVES.items() if kind in kinds]
        rows = fitting.table[fitting.table["set"].isin(sets) & fitting.table["pos"].notna()]
        rows = rows[(rows["ref"].str.len() == 1) & ~rows["strains"].between(2, 49)]
        every = evidence.relatives(kind)
        nearest_first = identities(every, list(rows["sequence"].unique()))
        for count in counts:
            for name, chosen in choices(nearest_first, count).items():
                others = tuple(set(range(len(every.names))) - set(chosen.index))
                scores = fitting.scored(Scorer(replace(every, left_out=others)), rows)
                span = f"{chosen.min():.0%} to {chosen.max():.0%} identical"
                yield f"{kind}, {count}, {name} ({span})", scores
