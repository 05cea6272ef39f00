"""Say what the long steps will cost before they start."""

from collections.abc import Sequence

from picnc_r.constraint.feature_store import embedding_seconds, feature_groups
from picnc_r.constraint.options import Design, Forests
from picnc_r.constraint.sites import TrainingSites
from picnc_r.engines.forest.batches import (
    ForestEngine,
    ForestPlan,
    TrainingData,
    batch_bytes,
    draws_a_tree,
    plan_batches,
)
from picnc_r.engines.forest.choice import forest_engine
from picnc_r.engines.forest.fast import FastForest
from picnc_r.engines.forest.growing import TreeRules
from picnc_r.engines.forest.ranger import RangerForest
from picnc_r.proteins.embedder import Embedder
from picnc_r.running import journal
from picnc_r.running.options import Engine
from picnc_r.variants.mutations import Mutations

_WORTH_A_HINT_SECONDS = 120
_LONG_FOR_RANGER_SECONDS = 300


def announce_embedding(embedder: Embedder, *sets: Mutations) -> None:
    journal.detail("embedder", embedder.identity)
    if seconds := embedding_seconds(embedder, *sets):
        journal.note(
            f"Embedding {sum(map(len, sets)):,} changes with {embedder.identity}: "
            f"about {journal.duration(seconds)}, less for what is cached"
        )


def choose_engine(
    engine: Engine, embedder: Embedder, design: Design, settings: Forests
) -> ForestEngine:
    """`auto` passes ranger over if it would be slow, unless the paper's protocol asks for it.

    Only the options decide, so a command picks the same engine on every machine.
    """
    trees = ((design.folds or design.most_folds or 0) + 1) * design.trees
    draws = design.tree_sites if design.sites == "all" else min(design.tree_sites, design.sites)
    rules = _rules(embedder, settings)
    slow, fast = (trees * e.seconds_a_tree(draws, rules) for e in (RangerForest(), FastForest()))
    if engine == "auto" and design.protocol != "paper" and slow > _LONG_FOR_RANGER_SECONDS:
        why = (
            f"ranger would take about {journal.duration(slow)} of one core, against "
            f"{journal.duration(fast)}; --engine r insists on it"
        )
        return forest_engine(engine, obstacle=why)
    return forest_engine(engine)


def _rules(embedder: Embedder, settings: Forests) -> TreeRules:
    return TreeRules(int(len(feature_groups(embedder)) * settings.feature_share), 1, 3)


def forewarn_of_forests(
    engine: ForestEngine,
    embedder: Embedder,
    sites: TrainingSites,
    design: Design,
    settings: Forests,
) -> None:
    """Said before the embedding, while changing the engine still loses nothing."""
    trees = (len(sites.folds.names) + 1) * design.trees
    draws = min(design.tree_sites, int(sites.labelled.sum()))
    rules = _rules(embedder, settings)
    seconds, text = _cost(engine, [(trees, draws, rules)])
    if seconds > _WORTH_A_HINT_SECONDS:
        journal.note(f"Forests will follow the embedding: {text}")


def announce_forests(
    engine: ForestEngine, data: TrainingData, plans: Sequence[ForestPlan], what: str
) -> None:
    batch = len(plan_batches(engine, data, plans[0], journal.active().common.memory)[0])
    gigabytes = max(batch_bytes(engine, data, plans[0], batch) / 1e9, 0.1)
    _, text = _cost(engine, [(plan.trees, draws_a_tree(data, plan), plan.rules) for plan in plans])
    journal.note(f"{what}: {gigabytes:.1f} GB for {text}")


def _cost(engine: ForestEngine, forests: Sequence[tuple[int, int, TreeRules]]) -> tuple[float, str]:
    """Seconds and words, from each forest's trees, draws a tree and rules."""
    ours, fast = (
        sum(trees * solver.seconds_a_tree(draws, rules) for trees, draws, rules in forests)
        / journal.active().common.cores
        for solver in (engine, FastForest())
    )
    hint = f" (--engine fast: about {journal.duration(fast)})"
    text = f"{sum(forest[0] for forest in forests):,} trees, about {journal.duration(ours)}"
    return ours, text + hint * (ours - fast > _WORTH_A_HINT_SECONDS)
