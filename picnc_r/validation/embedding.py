"""Forests that predict gene properties from the protein embedding."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from picnc_r.engines.forest.batches import (
    ForestEngine,
    ForestPlan,
    TrainingData,
    corrected_importance,
    grow_forest,
)
from picnc_r.engines.forest.growing import TreeRules
from picnc_r.errors import PicncError
from picnc_r.io.tables import read_table
from picnc_r.running import journal
from picnc_r.running.seeds import generator
from picnc_r.running.tasks import is_long, run_tasks
from picnc_r.stats.prediction import correlation

FOLDS = 5
FEWEST_GENES = 50
# Coarser than ranger's defaults: ten times faster on yeast, for a loss in r of 0.004.
_LEVELS = 32  # of each dimension
_NODES = 250  # a node must hold more than one in this many genes to be split


def read_embedding(path: Path, genes: pd.DataFrame) -> pd.DataFrame:
    """The scored genes' embeddings, chromosome by chromosome."""
    table = read_table(path)
    columns = [name for name in table.columns if name != table.require("gene")]
    embedding = pd.DataFrame(
        table.matrix(columns).astype(np.float32), table.labels("gene"), columns
    )
    if embedding.index.has_duplicates or embedding.isna().any(axis=None):
        raise PicncError(f"{path} repeats a gene or has gaps. Run `picnc score` again.")
    order = genes.sort_values("chrom", kind="stable").index if "chrom" in genes else genes.index
    return embedding.loc[order[order.isin(embedding.index)]]


def property_forests(
    embedding: pd.DataFrame, properties: pd.DataFrame, engine: ForestEngine, trees: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Accuracy on held-out stretches of the genome, and each dimension's corrected importance."""
    common, ranks = journal.active().common, embedding.rank(method="min") - 1
    x = (ranks * _LEVELS // len(ranks)).to_numpy(np.float32)
    properties = properties.loc[embedding.index]
    rules = TreeRules(mtry=int(np.sqrt(x.shape[1])), node_size=max(5, len(x) // _NODES))
    seconds = sum((FOLDS + 1) * trees * engine.seconds_a_tree(n, rules) for n in properties.count())
    journal.note(
        f"Forests of {properties.shape[1]} gene properties take about "
        f"{journal.duration(seconds / common.cores)} and under 1 GB a core; --trees 0 skips them."
    )
    jobs = [(name, fold) for name in properties for fold in (*range(FOLDS), None)]
    task = partial(_forest, x, properties, engine, ForestPlan(trees, rules, common.seed))
    processes = engine.name != "fast" and is_long(seconds)
    done = run_tasks(task, jobs, "Gene forests", processes=processes)
    parts, accuracy, importance = dict(zip(jobs, done, strict=True)), [], []
    for name, values in properties.items():
        predicted = np.concatenate([parts[name, fold] for fold in range(FOLDS)])
        r, n = float(correlation(values.dropna().to_numpy(), predicted)), len(predicted)
        low, high = np.tanh(np.arctanh(r) + np.array([-1.96, 1.96]) / np.sqrt(n - 3))
        accuracy.append({"property": name, "n": n, "r": r, "low": low, "high": high})
        own = {"property": name, "feature": embedding.columns, "importance": parts[name, None]}
        importance.append(pd.DataFrame(own).sort_values("importance", ascending=False))
    return pd.DataFrame(accuracy), pd.concat(importance, ignore_index=True)


def _forest(
    x: np.ndarray,
    properties: pd.DataFrame,
    engine: ForestEngine,
    plan: ForestPlan,
    job: tuple[str, int | None],
) -> np.ndarray:
    """One fold's predictions or, for no fold, the importances."""
    name, fold = job
    known = properties[name].notna().to_numpy()
    x, y = x[known], properties[name].to_numpy(float)[known]
    seed = int(generator(plan.seed, "gene forest", str(fold)).integers(2**31))
    plan = replace(plan, seed=seed)
    if fold is None:
        return corrected_importance(engine, TrainingData.of_matrix(x, y), plan)
    # Neighbours are often tandem copies of one gene, so they are held out together.
    test = np.arange(len(y)) * FOLDS // len(y) == fold
    trees = grow_forest(engine, TrainingData.of_matrix(x[~test], y[~test]), plan)
    return trees.predict(x[test])[:, 0]
