"""Fit the default score's weights to measured effects. `make weights` writes them.

One procedure chooses the features and settings, and fits the networks. Run on all the data, it
gives the shipped weights. Run without one fold, it gives the weights that the fold is scored by.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_curve
from sklearn.model_selection import PredefinedSplit

from benchmarks import effects, evidence
from benchmarks.choices import Choices
from benchmarks.network import ALWAYS, Fit, Training, averaged
from picnc_r.methods.effects.evidence import Evidence
from picnc_r.methods.effects.score import Scorer
from picnc_r.methods.effects.weights import (
    INTERCEPT,
    LARGE_MODEL,
    LINEAR_FILE,
    NETWORK_FILE,
    SMALL_MODEL,
    Weights,
)

MEMBERS, UNITS = 4, 24  # networks that are averaged, and the units of each
STEPS, LAST_STEPS = 900, 200


@dataclass(frozen=True)
class Fitting(Training):
    @cached_property
    def choices(self):
        return {model: Choices(self, model) for model in (SMALL_MODEL, LARGE_MODEL)}

    def networks(self, left_out=()):
        """`Weights.networks`, chosen and fitted without those folds."""
        found = {}
        for model, choices in self.choices.items():
            recipe = choices.recipe(choices.gains(left_out) > 0)
            fits = (Fit(self, recipe, [left_out], UNITS, seed) for seed in range(MEMBERS))
            found[model] = averaged(
                [fit.train(STEPS).train_on_genomes(LAST_STEPS).table() for fit in fits]
            )
        return found

    @cached_property
    def by_fold(self):
        """For each fold, the weights that never saw it."""
        return [Weights(self.networks((fold,)), None) for fold in range(effects.FOLDS)]

    def held_out(self, chosen, sources=()):
        """By row, picnc's own log odds for the `chosen` examples that have all these sources."""
        chosen = chosen & (self.examples.presence[list(sources)] > 0).all(axis=1)
        parts = []
        for fold, weights in enumerate(self.by_fold):
            own = chosen & (self.rows["fold"] == fold)
            features, presence = self.examples.features[own], self.examples.presence[own]
            given = [Evidence(n, features[n], presence[n].to_numpy()) for n in (*ALWAYS, *sources)]
            parts.append(pd.Series(weights.log_odds(given), self.rows["row"][own]))
        return pd.concat(parts)

    def scored(self, scorer, rows):
        """By row of the table, the `scorer`'s log odds with the weights that never saw its fold."""
        scorer.relatives.search(list(rows["sequence"].unique()))
        return pd.concat(
            evidence.log_odds(replace(scorer, weights=self.by_fold[int(fold)]), own)
            for fold, own in rows.groupby("fold")
        )

    # --- The logistic models, on each residue's log odds by the network that never saw it.

    @cached_property
    def indels(self):
        def features(protein, constraint, row):
            return protein.indel_features(constraint, row.after, row.end, row.inserted)

        table, kinds = effects.indels(), evidence.RELATIVES["clinical"]
        return Logistic(pd.concat(self._described(table, kind, features) for kind in kinds))

    @cached_property
    def genes(self):
        """A quarter of yeast's genes, and fewer with the other relatives."""

        def features(protein, constraint, row):
            return protein.loss_features(constraint)

        table, (usual, *others) = effects.deletions()[::4], evidence.RELATIVES["yeast scans"]
        parts = [self._described(table[n::3], kind, features) for n, kind in enumerate(others)]
        return Logistic(pd.concat([self._described(table, usual, features), *parts]))

    def _described(self, table, kind, features):
        def of_protein(protein, rows):
            constraint = protein.constraint(by_fold[rows["fold"].iat[0]])
            found = [features(protein, constraint, row) for row in rows.itertuples()]
            return pd.DataFrame(found, rows.index).join(rows[["harm", "fold"]])

        by_fold, tasks = self.by_fold, list(table.groupby("sequence"))
        found = Scorer(evidence.relatives(kind)).of_each(of_protein, tasks, "Describing")
        return pd.concat(found).assign(relatives=kind)


@dataclass(frozen=True)
class Logistic:
    """A ridge logistic model, with equal errors at 0.5. Inner folds choose its penalty."""

    rows: pd.DataFrame  # the features, then `harm`, `fold` and `relatives`

    def weights(self, left_out=None):
        rows = self.rows[self.rows["fold"] != left_out]
        features = rows.drop(columns=["harm", "fold", "relatives"])
        mean, scale = features.mean(), features.std()
        model = LogisticRegressionCV(
            Cs=np.logspace(-2.5, 0, 6),
            l1_ratios=(0,),
            cv=PredefinedSplit(rows["fold"]),
            scoring="neg_log_loss",
            class_weight="balanced",
            use_legacy_attributes=False,
        ).fit((features - mean) / scale, rows["harm"])
        slopes = model.coef_[0] / scale
        wrongly_high, rightly_high, cuts = roc_curve(
            rows["harm"], features @ slopes, drop_intermediate=False
        )
        even = cuts[abs(wrongly_high + rightly_high - 1).argmin()]
        return pd.concat([pd.Series({INTERCEPT: -even}), slopes])

    @cached_property
    def held_out(self):
        """The rows, each with the `score` of the weights that never saw its fold."""
        parts = []
        for fold, rows in self.rows.groupby("fold"):
            weights = self.weights(fold)
            parts.append(rows.assign(score=rows.assign(intercept=1)[weights.index] @ weights))
        return pd.concat(parts)


def write(fitting):
    tables = {model: network.table for model, network in fitting.networks().items()}
    pd.concat(tables, names=["network"]).to_csv(NETWORK_FILE, sep="\t", float_format="%.4g")
    linear = pd.concat({"indel": fitting.indels.weights(), "gene": fitting.genes.weights()})
    linear = linear.rename("weight").rename_axis(["model", "term"])
    linear.to_csv(LINEAR_FILE, sep="\t", float_format="%.4g")


def fitting():
    table = effects.substitutions()
    return Fitting(table, evidence.gather(table))


if __name__ == "__main__":
    if not effects.PROTEINS.exists():
        raise SystemExit(f"Cannot fit the weights: {effects.ABSENT}.")
    write(fitting())
