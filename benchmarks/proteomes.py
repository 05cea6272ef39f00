"""How many proteomes are enough: the quick route's accuracy with a few near or far relatives.

Each choice of proteomes is searched afresh, for the measured proteins alone. Filtering one search
by species would not do, since near species crowd far ones out of a protein's 150 hits.
"""

import itertools

import numpy as np
import pandas as pd

from benchmarks import effects, weights
from picnc_r.core import journal
from picnc_r.core.options import Common
from picnc_r.methods.homology.relatives import Relatives
from picnc_r.methods.proteins.loading import NoEmbedder
from picnc_r.workflows.constraint.annotation import annotate_changes
from picnc_r.workflows.constraint.evidence import Alignments

_COUNTS = {effects.YEAST: (1, 2, 5, 10, 20, 48), effects.ARABIDOPSIS: (1, 2, 4)}


def identities(relatives, proteins):
    """By species' file, nearest first: the median identity of the proteins' best hits in it."""
    relatives.search(proteins)
    best = []
    for alignment in map(relatives.alignment, proteins):
        identity = pd.Series(1 - alignment.distance[1:], alignment.file[1:])
        best.append(identity[~identity.index.duplicated()])
    median = pd.concat(best).groupby(level=0).median().sort_values(ascending=False)
    median.index = [relatives.database.files[number] for number in median.index]
    return median[[not file.name.startswith("mixed") for file in median.index]]


def choices(nearest_first, count):
    if count == len(nearest_first):
        return {"all": nearest_first}
    middles = ((np.arange(count) + 0.5) / count * len(nearest_first)).astype(int)
    return {
        "the nearest": nearest_first.iloc[:count],
        "spread evenly": nearest_first.iloc[middles],
        "the farthest": nearest_first.iloc[-count:],
    }


def with_fewer_relatives(table, found, by_fold, scratch):
    """Each choice's name and left-out scores. As for a user, the weights are not refitted."""
    with journal.recording(journal.Journal(Common(quiet=True))):
        placed = itertools.islice(effects.placed_changes(table, scratch), len(_COUNTS))
        for study, reference, rows, changes in placed:
            annotation = annotate_changes(reference, NoEmbedder(), changes, None)
            every = Relatives.open([study.relatives], reference.coding)
            nearest_first = identities(every, changes.protein_changes().proteins)
            for count in _COUNTS[study]:
                for name, chosen in choices(nearest_first, count).items():
                    some = Relatives.open(list(chosen.index), reference.coding)
                    aligned = effects.features_of(Alignments(some), annotation, rows)
                    scores = weights.held_out_scores(
                        table, found | {"alignments": aligned}, ["alignments"], by_fold
                    )
                    span = f"{chosen.min():.0%} to {chosen.max():.0%} identical"
                    yield f"{study.name}, {count}, {name} ({span})", scores
