"""Rank parental features by their weight in the SVMs that predict inheritance classes."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from numba import njit

from picnc_r.diallel.balance import CLASSES, learnable
from picnc_r.diallel.parents import SIDES, Labelled
from picnc_r.diallel.svm import separating_weights
from picnc_r.running import journal
from picnc_r.running.seeds import generator
from picnc_r.running.tasks import run_tasks

PAIRINGS = 5  # of replicates, averaged so that one draw does not decide the ranks
TOP = 20
MOST_LEFT_OUT = 200
MOST_TARGETS = 200  # where ranks are made again and again; their median needs no more
_CELLS_A_BLOCK = 4_000_000


@dataclass(frozen=True, eq=False)
class Ranking:
    ranks: pd.DataFrame
    stability: pd.DataFrame
    sides: pd.DataFrame
    order: np.ndarray  # the parents' columns, best first


def scaled_ranks(hybrids: Labelled, labels: np.ndarray, seed: int) -> np.ndarray:
    """For each row of `labels`, the parents' columns ranked from near 0 (heaviest) to 1.

    Weights are those of one class against all others, squared and summed over classes.
    """
    members = (labels[:, None, :] == CLASSES[:, None]).astype(np.int8)
    known = ~np.isnan(labels)[:, None, :]
    sides = (2 * members - 1) * known * members.any(axis=2, keepdims=True)
    sides = sides.reshape(-1, labels.shape[1])
    # Features share class memberships, and A against B is the same problem as B against A.
    sides *= np.take_along_axis(sides, (sides != 0).argmax(axis=1)[:, None], axis=1)
    keys = np.ascontiguousarray(sides).view(f"V{sides.shape[1]}").ravel()
    _, first, problem_of = np.unique(keys, return_index=True, return_inverse=True)
    problems = np.ascontiguousarray(sides[first][:, hybrids.hybrid_of_row])
    pairings = range(PAIRINGS if hybrids.has_replicates else 1)
    rows = (hybrids.parents.reduced(hybrids.pairs(generator(seed, "pairs", i))) for i in pairings)
    solved = [separating_weights(x, problems) for x in rows]
    problem_of = problem_of.reshape(len(labels), len(CLASSES))
    ranks = np.empty((len(labels), hybrids.parents.width), np.float32)
    step = max(1, _CELLS_A_BLOCK // ranks.shape[1])
    for start in range(0, len(labels), step):
        needed, where = np.unique(problem_of[start : start + step], return_inverse=True)
        squares = sum(hybrids.parents.expanded(weights[needed]) ** 2 for weights in solved)
        totals = sum(np.take(squares, column, axis=0) for column in where.T)
        totals = np.sqrt(totals)
        _average_ranks(totals, np.argsort(-totals, axis=1), ranks[start : start + step])
    return ranks


@njit(cache=True, nogil=True)
def _average_ranks(weights: np.ndarray, orders: np.ndarray, ranks: np.ndarray) -> None:
    """Weights equal but for rounding tie: else rounding would favour mothers or fathers."""
    width = weights.shape[1]
    for row in range(len(weights)):
        values, order, start = weights[row], orders[row], 0
        for end in range(1, width + 1):
            if end == width or values[order[start]] - values[order[end]] > 1e-7 * values[order[0]]:
                for position in range(start, end):
                    ranks[row, order[position]] = (start + 1 + end) / (2 * width)
                start = end


def best_first(ranks: np.ndarray, seed: int) -> np.ndarray:
    """Columns by median rank, then by mean rank, then by lot."""
    lot = generator(seed, "ties").random(ranks.shape[1])
    ordered = np.sort(np.ascontiguousarray(ranks.T), axis=1)
    median = ordered[:, (len(ranks) - 1) // 2] + ordered[:, len(ranks) // 2]
    return np.lexsort((lot, ordered.mean(axis=1, dtype=float).round(7), median.round(6)))


def order_without(
    hybrids: Labelled, labels: np.ndarray, seed: int, hidden: np.ndarray
) -> np.ndarray | None:
    """The order that the hybrids not `hidden` give; None if nothing is balanced among them."""
    _, kept = learnable(np.where(hidden, np.nan, labels))
    if len(kept) > MOST_TARGETS:
        kept = generator(seed, "targets").permutation(kept)[:MOST_TARGETS]
    return best_first(scaled_ranks(hybrids, kept, seed), seed) if len(kept) else None


def ranking(hybrids: Labelled, targets: np.ndarray) -> Ranking:
    """Ranks over the features at `targets`, and how they move as each hybrid is left out."""
    seed, labels = journal.active().common.seed, hybrids.labels[targets]
    ranks = scaled_ranks(hybrids, learnable(labels)[1], seed)
    order = best_first(ranks, seed)
    low, median, high = np.quantile(ranks[:, order], [0.25, 0.5, 0.75], axis=0).astype(float)
    table = hybrids.parents.columns.take(order).reset_index(drop=True)
    table.insert(0, "rank", np.arange(1, len(order) + 1))
    table = table.assign(median=median.round(6), q1=low.round(6), q3=high.round(6))

    task = partial(order_without, hybrids, labels, seed)
    everyone = np.arange(len(hybrids.names))
    left_out = np.sort(generator(seed, "left out").permutation(everyone)[:MOST_LEFT_OUT])
    if len(left_out) < len(everyone):
        journal.note(f"Stability is checked by leaving out each of {MOST_LEFT_OUT} random hybrids.")
    orders = run_tasks(task, list(left_out[:, None] == everyone), "Leaving hybrids out")
    places = pd.DataFrame(
        [np.full(len(order), np.nan) if o is None else np.argsort(o)[order] + 1 for o in orders]
    )
    table = table.assign(
        left_out_best=places.min(), left_out_median=places.median(), left_out_worst=places.max()
    )
    stability = {
        "left_out": hybrids.names[left_out],
        "spearman": 1 - 6 * ((places - table["rank"]) ** 2).mean(axis=1) / (len(order) ** 2 - 1),
        "top20_kept": (places.iloc[:, :TOP] <= TOP).sum(axis=1).where(places[0].notna()),
    }
    sides = table[["rank"]].assign(**{side: (table["side"] == side).cumsum() for side in SIDES})
    return Ranking(table, pd.DataFrame(stability), sides, order)
