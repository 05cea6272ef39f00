"""Say what the long steps will cost before they start."""

from collections.abc import Sequence

from picnc_r.constraint.feature_store import embedding_seconds
from picnc_r.engines.fast_forest import FastForest
from picnc_r.engines.forests import (
    ForestEngine,
    ForestPlan,
    TrainingData,
    batch_bytes,
    draws_a_tree,
    plan_batches,
)
from picnc_r.proteins.embedder import Embedder
from picnc_r.running import journal
from picnc_r.variants.mutations import Mutations

_WORTH_A_HINT_SECONDS = 120


def announce_embedding(embedder: Embedder, *sets: Mutations) -> None:
    journal.detail("embedder", embedder.identity)
    if seconds := embedding_seconds(embedder, *sets):
        journal.note(
            f"Embedding {sum(map(len, sets)):,} changes with {embedder.identity}: "
            f"about {journal.duration(seconds)}, less for what is cached"
        )


def announce_forests(
    engine: ForestEngine, data: TrainingData, plans: Sequence[ForestPlan], what: str
) -> None:
    common = journal.active().common

    def seconds(solver: ForestEngine) -> float:
        each = (p.trees * solver.seconds_a_tree(draws_a_tree(data, p), p.rules) for p in plans)
        return sum(each) / common.cores

    batch = len(plan_batches(engine, data, plans[0], common.memory)[0])
    gigabytes = batch_bytes(engine, data, plans[0], batch) / 1e9
    ours, fast = seconds(engine), seconds(FastForest())
    hint = f" (--engine fast: about {journal.duration(fast)})"
    journal.note(
        f"{what}: {sum(plan.trees for plan in plans):,} trees, about {journal.duration(ours)} "
        f"and {max(gigabytes, 0.1):.1f} GB" + hint * (ours - fast > _WORTH_A_HINT_SECONDS)
    )
