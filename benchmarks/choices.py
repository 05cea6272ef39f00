"""Choose a network's features and settings by cross-validation inside the training folds.

Small trial networks are fitted under 64 mixtures of the choices, in a two-level factorial design.
A choice is taken if the trials that have it agree better, on average, with the measured effects
of the training fold that each left out. The fold that will be reported on has no part in that.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd
import torch
from scipy.linalg import hadamard

from benchmarks.effects import FOLDS
from benchmarks.network import ALWAYS, SHARES, Fit, Recipe, Training, drawn
from picnc_r.methods.effects.weights import LARGE_MODEL, SMALL_MODEL

# Groups of features, by patterns of "source:name". A feature belongs to the first that it matches.
GROUPS = {
    "the old residue": "substitution:(old_|blosum62_of_old)",
    "the sequence nearby": "substitution:.*(adjacent|along|nearby)",
    "the protein's ends": "substitution:near_",
    "products with depth": "alignments:.*_if_(deep|covered)",
    "products with conservation": "alignments:.*_if_conserved",
    "products with the site's chemistry": "alignments:new_.*_by_",
    "changes on the tree": "alignments:tree_",
    "rates of change": "alignments:(rate_|log_unchanged)",
    "conservation nearby": "alignments:conservation_.*(adjacent|along|nearby|protein|rank)",
    "gaps": "alignments:(coverage|gaps|indels)",
    "the homologs' residues nearby": "alignments:.*(adjacent|along|nearby)",
    "depth and divergence": "alignments:(log_d|.*identity|farthest|protein_)",
    "the nearest carrier": "alignments:.*(distan|seen)",
    "close relatives": "alignments:.*_(close|middle|nearest)",
    "the site's chemistry": "alignments:(site_|.*_(spread|above|below))",
    "contacts": "structures:(neighbours|.*_contacts|side_chain_bonds)",
    "the backbone": "structures:(sin|cos|amide|helix|.*_at_)",
    "neighbours in space": "structures:(.*_in_space|repulsion)",
    "products with burial": "structures:buried_",
    "the model within the protein": "esm2.*:.*(protein|rank|anywhere)",
    "the model nearby": "esm2.*:.*(adjacent|along|nearby)",
    "the chemistry that the model expects": "esm2.*:(others_|leans_)",
}
# These are for natural variants, of which the large model's trials judge none. They match first.
SMALL_GROUPS = {"the closest few": "alignments:closest_"}
# The two levels of each of `Recipe`'s settings.
SETTINGS = {
    "noise": (0.7, 1.4),
    "further_noise": (0.6, 1.0),
    "penalty": (6e-5, 2e-4),
    "scans": (1, 3),
    "structures": (0.5, 0.8),
    "stability": (0.25, 1),
    "varied_mutants": (False, True),
}
TRIALS, _STEPS, _UNITS, _JUDGED = 64, 600, 12, 60_000
# A trial has a copy without each pair of folds, for the outer folds' choices, and one without each
# fold, for the shipped weights' choices.
_LEFT_OUT = [folds for size in (1, 2) for folds in combinations(range(FOLDS), size)]


def design():
    """Trials by choices. With its mirror image, no pair of choices can pass for a third."""
    choices = [*GROUPS, *SETTINGS, *SMALL_GROUPS]
    half = hadamard(TRIALS // 2)[:, : len(choices)] > 0
    return pd.DataFrame(np.vstack([half, ~half]), columns=choices)


def group_of(source, name):
    """None for the few features that every network has."""
    groups = SMALL_GROUPS | GROUPS
    return next((g for g, own in groups.items() if re.match(own, f"{source}:{name}")), None)


@dataclass(frozen=True)
class Choices:
    training: Training
    model: str  # the language model that the network can use

    def recipe(self, taken):
        """`taken` says, by choice, whether it has that group or that setting's second level."""
        other = SMALL_MODEL if self.model == LARGE_MODEL else LARGE_MODEL
        if self.model == LARGE_MODEL:
            taken = {**taken, **dict.fromkeys(SMALL_GROUPS, False)}
        every = (term for term in self.training.examples.features if term[0] != other)
        terms = tuple(term for term in every if taken.get(group_of(*term), True))
        settings = {name: levels[int(taken[name])] for name, levels in SETTINGS.items()}
        return Recipe(self.model, terms, **settings)

    def gains(self, left_out=()):
        """By choice: how much it adds to the agreement, judged without the `left_out` folds."""
        inner = [fold for fold in range(FOLDS) if fold not in left_out]
        copies = [_LEFT_OUT.index(tuple(sorted([*left_out, fold]))) for fold in inner]
        agreement = self.agreement[:, inner, copies].sum(axis=1) * FOLDS / len(inner)
        return (2 * design() - 1).T @ agreement / (TRIALS // 2)

    @cached_property
    def agreement(self):
        """Trials by folds by copies."""
        return np.array([self._trial(taken, seed) for seed, taken in design().iterrows()])

    @cached_property
    def _judged(self):
        """Examples with their usual relatives, each set by its share."""
        rows = self.training.rows
        chances = self.training.chances * rows["is_usual"]
        chances *= rows["set"].map(SHARES).astype(float) / chances.groupby(rows["set"]).transform(
            "sum"
        )
        if self.model == LARGE_MODEL:
            chances *= self.training.examples.presence[LARGE_MODEL]
        return drawn(chances.to_numpy(float), _JUDGED, np.random.default_rng(0))

    def _trial(self, taken, seed):
        """Folds by copies: the mean over the routes with the fewest sources and with all."""
        fit = Fit(self.training, self.recipe(taken), _LEFT_OUT, _UNITS, seed).train(_STEPS)
        every, rows = fit.presence.to_numpy()[self._judged], fit.rows.iloc[self._judged]
        fewest = every * fit.sources.isin([*ALWAYS, LARGE_MODEL])
        with torch.no_grad():
            scores = [fit.log_odds(self._judged, present).numpy() for present in (fewest, every)]
        return np.mean([agreement(rows, own) for own in scores], axis=0)


def agreement(rows, scores):
    """Folds by columns of `scores`: the assays' correlations with harm, weighted by their rows."""
    found = np.zeros((FOLDS, scores.shape[1]))
    values = np.column_stack([rows["harm"], scores])
    for (fold, _), own in rows.groupby(["fold", "assay"]).indices.items():
        if np.ptp(values[own, 0]):
            found[fold] += np.corrcoef(values[own].T)[0, 1:] * len(own) / len(rows)
    return found
