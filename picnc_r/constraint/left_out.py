"""Forests that leave folds out, and their predictions for the sites that they never saw."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from picnc_r.constraint.estimate import announce_forests
from picnc_r.constraint.feature_store import FeatureStore
from picnc_r.constraint.options import Design, Forests
from picnc_r.engines.forest.batches import (
    Batch,
    ForestEngine,
    ForestPlan,
    TrainingData,
    draw_batch,
    plan_batches,
)
from picnc_r.engines.forest.growing import TreeRules
from picnc_r.engines.forest.trees import Trees
from picnc_r.running import journal
from picnc_r.running.seeds import generator
from picnc_r.running.tasks import on_threads, run_tasks, slices
from picnc_r.variants.conservation import SiteClass

Part = TypeVar("Part")
_ROWS_A_BLOCK = 16_384


@dataclass(frozen=True)
class Job:
    """One forest to grow."""

    folds: tuple[int, ...]  # that it trains on
    names: tuple[str, ...]  # its features, the always-split ones first
    trees: int
    share: float


@dataclass(frozen=True, eq=False)
class TrainingSet:
    features: FeatureStore
    always_split: Sequence[str]
    site_class: np.ndarray
    labelled: np.ndarray
    fold: np.ndarray
    stratum: np.ndarray
    fold_names: list[str]
    design: Design
    settings: Forests
    seed: int

    @property
    def conserved(self) -> np.ndarray:
        return self.site_class == SiteClass.CONSERVED

    @property
    def all_folds(self) -> tuple[int, ...]:
        return tuple(range(len(self.fold_names)))

    def weights(self) -> np.ndarray:
        """1 / count of the site's class and chromosome; 0 for a site kept only to evaluate."""
        cell = 2 * self.stratum + self.conserved
        counts = np.bincount(cell, self.labelled)
        return (1 / np.maximum(counts, 1))[cell] * self.labelled

    def job(self, without: int | None = None, names: Sequence[str] | None = None) -> Job:
        chosen = sorted(names or self.features.names, key=lambda n: n not in self.always_split)
        folds = tuple(fold for fold in self.all_folds if fold != without)
        return Job(folds, tuple(chosen), self.design.trees, self.settings.feature_share)

    def data(self, job: Job) -> TrainingData:
        weights = self.weights() * np.isin(self.all_folds, job.folds)[self.fold]
        take = self.features.select(job.names).take
        return TrainingData(take, len(job.names), self.conserved.view(np.uint8), weights)

    def plan(self, job: Job) -> ForestPlan:
        always = sum(name in self.always_split for name in job.names)
        others = len(job.names) - always
        mtry = min(others, max(1, int(others * job.share + 1e-9)))
        seed = int(generator(self.seed, "forest", *job.folds).integers(2**62))
        rules = TreeRules(mtry, self.settings.node_size, always)
        return ForestPlan(job.trees, rules, seed, self.design.tree_sites)


def grow_forests(
    engine: ForestEngine, training: TrainingSet, jobs: Sequence[Job], what: str
) -> list[Trees]:
    return list(map(Trees.join, in_batches(engine.grow, engine, training, jobs, what)))


def in_batches(
    work: Callable[[Batch], Part],
    engine: ForestEngine,
    training: TrainingSet,
    jobs: Sequence[Job],
    what: str,
    share_of_memory: float = 1,
) -> list[list[Part]]:
    """`work` on every batch of each job's trees. A killed run keeps the finished batches."""
    announce_forests(engine, training.data(jobs[0]), [training.plan(job) for job in jobs], what)
    memory = journal.active().common.memory * share_of_memory
    batches = [plan_batches(engine, training.data(j), training.plan(j), memory) for j in jobs]
    tasks = [(job, trees) for job, ranges in zip(jobs, batches, strict=True) for trees in ranges]
    task = partial(_on_batch, work, training)
    parts = iter(run_tasks(task, tasks, what, threaded=True, resume=what))
    return [[next(parts) for _ in ranges] for ranges in batches]


def _on_batch(
    work: Callable[[Batch], Part], training: TrainingSet, task: tuple[Job, range]
) -> Part:
    job, trees = task
    return work(draw_batch(training.data(job), training.plan(job), trees))


def in_row_blocks(
    predict: Callable[[np.ndarray], np.ndarray], features: FeatureStore, rows: np.ndarray
) -> np.ndarray:
    blocks = [rows[block] for block in slices(len(rows), _ROWS_A_BLOCK)]
    return np.concatenate(on_threads(lambda block: predict(features.take(block)), blocks))


def held_out_scores(
    training: TrainingSet, jobs: Sequence[Job], forests: Sequence[Trees]
) -> np.ndarray:
    """Each site's score from the forest that left its fold out: the nth forest for fold n."""
    scores = np.empty(len(training.fold))
    with journal.progress("Predicting held-out sites", len(training.all_folds)) as advance:
        for fold, job, forest in zip(training.all_folds, jobs, forests, strict=False):
            rows = np.flatnonzero(training.fold == fold)
            features = training.features.select(job.names)
            scores[rows] = in_row_blocks(forest.predict, features, rows)[:, 0]
            advance(1)
    return scores
