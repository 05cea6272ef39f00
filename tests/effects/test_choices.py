"""The score's features and settings are chosen without the fold that is reported on."""

from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("torch")

from benchmarks.choices import _LEFT_OUT, TRIALS, Choices, design
from benchmarks.effects import FOLDS


@pytest.mark.parametrize("left_out", [(), (0,), (3,)])
def test_a_choice_is_judged_only_where_neither_fit_nor_measure_saw_the_outer_fold(left_out):
    agreement = np.full((TRIALS, FOLDS, len(_LEFT_OUT)), np.nan)
    for copy, unseen in enumerate(_LEFT_OUT):
        for fold in set(unseen) - set(left_out):
            if set(left_out) <= set(unseen):
                gaps, noise, scans = design()[["gaps", "noise", "scans"]].to_numpy(int).T
                agreement[:, fold, copy] = (3 * gaps + 4 * noise * scans) / FOLDS
    choices = Choices(None, "esm2_8m")
    vars(choices)["agreement"] = agreement
    gains = choices.gains(left_out).round(9)
    assert gains[gains != 0].to_dict() == {"gaps": 3, "noise": 2, "scans": 2}


def test_the_closest_homologs_are_offered_to_the_small_network_alone():
    terms = ("alignments", "gaps"), ("alignments", "closest_1_distance")
    training = SimpleNamespace(examples=SimpleNamespace(features=terms))
    every = design().iloc[0]
    assert Choices(training, "esm2_8m").recipe(every).terms == terms
    assert Choices(training, "esm2_650m").recipe(every).terms == terms[:1]
