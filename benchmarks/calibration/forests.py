"""The error of the ladder's accuracy, on simulated genes that differ in their constraint."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.calibration import coverage
from benchmarks.calibration.trials import within
from picnc_r.core import journal
from picnc_r.core.options import Common
from picnc_r.core.workers import Workers
from picnc_r.methods.forest.design import DESIGNS
from picnc_r.methods.forest.evaluation import ladder_table
from picnc_r.methods.forest.left_out import TrainingSet
from picnc_r.methods.forest.random_forest import FastForest
from picnc_r.methods.genome.conservation import SiteClass
from picnc_r.methods.genome.features import FeatureStore, _save
from picnc_r.methods.proteins.embedder import FeatureBlock

SITES_A_GENE = 20


def training_set(folder, seed, genes, folds):
    """Two features of a site tell of its class, and one of its gene. Three are noise."""
    rng, gene = np.random.default_rng(seed), np.arange(genes).repeat(SITES_A_GENE)
    of_sites, of_genes = (rng.normal(size=(n, 3)).astype(np.float32) for n in (len(gene), genes))
    odds = of_sites[:, :2] @ [0.4, 0.8] + (of_genes[:, 0] + rng.normal(size=genes))[gene] / 2
    kinds = np.where(rng.random(len(gene)) < expit(odds), SiteClass.CONSERVED, SiteClass.VARIABLE)
    blocks = [
        FeatureBlock("type", ["a"], of_sites[:, :1]),
        FeatureBlock("mutagenesis", ["b", "c"], of_sites[:, 1:]),
        FeatureBlock("protein", ["d", "e", "f"], of_genes, gene),
    ]
    features = FeatureStore(
        folder, np.array([0, len(gene)]), _save(blocks, folder, 0, ""), "abcdef"
    )
    design, fold = replace(DESIGNS["default"], trees=30, tree_sites=2000), gene % folds
    about = np.ones(len(gene), bool), fold, fold, list(map(str, range(folds)))
    return TrainingSet(features, [], kinds, *about, design, seed, 1)


def ladder(seed, *design):
    with (
        tempfile.TemporaryDirectory() as folder,
        journal.recording(journal.Journal(Common(quiet=True))),
    ):
        return ladder_table(FastForest(Workers(1)), training_set(Path(folder), seed, *design), None)


def main(count=300):
    """The truth is the mean over the data sets."""
    for genes, folds in ((60, 3), (100, 5), (200, 10)):
        rungs = pd.concat(ladder(seed, genes, folds) for seed in range(count))
        for name, rows in rungs.groupby("features", sort=False):
            errors = rows["accuracy"] - rows["accuracy"].mean()
            covered = within(errors, rows["accuracy_se"], folds - 1)
            coverage("train", f"`accuracy_se`, {name}", f"{genes} genes in {folds} folds", covered)
