"""The two long steps that several commands share: ranking features and predicting a trait."""

import numpy as np
import pandas as pd

from picnc_r.diallel import findings
from picnc_r.diallel.accuracy import trait_accuracy
from picnc_r.diallel.balance import learnable
from picnc_r.diallel.data import Diallel
from picnc_r.diallel.options import TraitTest, Validation
from picnc_r.diallel.parents import labelled_hybrids
from picnc_r.diallel.ranking import order_without, ranking
from picnc_r.diallel.screen import REPEATS, screen
from picnc_r.diallel.trait import Trait, predict_crosses, read_trait
from picnc_r.engines.forest.batches import ForestEngine
from picnc_r.engines.forest.choice import forest_engine
from picnc_r.running import journal
from picnc_r.running.options import Common
from picnc_r.running.result import Result


def classifying_engine(validation: Validation, common: Common) -> ForestEngine:
    """ranger only on request: its cost for each call outweighs thousands of tiny forests."""
    if validation.protocol == "paper":
        journal.warn(
            "--protocol paper puts replicates of one hybrid on both sides of each split and ranks "
            "features on all hybrids. Its errors are too low and its r too high for a new cross: "
            "read them against the permuted controls, or use the default protocol."
        )
    return forest_engine("r" if common.engine == "r" else "fast", "Classification forests")


def observed_trait(diallel: Diallel, name: str, validation: Validation, test: TraitTest) -> Trait:
    return read_trait(diallel, name, test.design, replicates=validation.protocol == "paper")


def rank_features(
    diallel: Diallel, labels: pd.DataFrame, validation: Validation, engine: ForestEngine
) -> tuple[Result, np.ndarray | None]:
    """The findings, and the parents' columns from best to worst if they could be ranked."""
    targets, _ = learnable(labels.to_numpy())
    if not len(targets):
        return findings.nothing_to_rank(labels), None
    hybrids = labelled_hybrids(diallel, labels, replicates=validation.protocol == "paper")
    classifiers = list(dict.fromkeys(validation.classifiers))
    screened = screen(hybrids, labels.index, classifiers, engine, validation.repeats or REPEATS)
    predictable = screened.features["predictable"].to_numpy()
    journal.count("predictable features", predictable.sum())
    ranked = ranking(hybrids, targets[predictable] if predictable.any() else targets)
    return findings.ranked(screened, ranked, validation.repeats or REPEATS), ranked.order


def predict_trait(
    diallel: Diallel,
    labels: pd.DataFrame,
    trait: Trait,
    published_order: np.ndarray | None,
    validation: Validation,
    test: TraitTest,
) -> Result:
    """`published_order` saw every hybrid, so only the paper's protocol may use it."""
    as_means = labelled_hybrids(diallel, labels, replicates=False)
    if trait.replicates:
        hybrids, order = labelled_hybrids(diallel, labels, replicates=True), published_order
    else:
        hybrids, published_order = as_means, None
        nobody = np.zeros(labels.shape[1], bool)
        order = order_without(hybrids, hybrids.labels, journal.active().common.seed, nobody)
    accuracy = trait_accuracy(
        hybrids, trait, published_order, validation.repeats, test.permutations
    )
    predictions = predict_crosses(diallel, as_means.parents, trait, order)
    chosen = hybrids.parents.columns.take([] if order is None else order[:5])
    return findings.predicted(trait.name, accuracy, predictions, chosen)
