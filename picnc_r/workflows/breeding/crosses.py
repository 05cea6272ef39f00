"""Rank the crosses of the genotyped parents, made or not, and the parents' combining abilities."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from picnc_r.core import journal
from picnc_r.core.memory import require_memory, slices
from picnc_r.runtime.costs import RATES, announce
from picnc_r.runtime.tasks import on_threads
from picnc_r.workflows.breeding.genetic_values import GeneticValues
from picnc_r.workflows.breeding.study import Study

_CELLS_A_TASK = 4_000_000
_BYTES_A_CROSS = 400


def cross_tables(
    study: Study, genetic_values: Sequence[GeneticValues], design: str
) -> dict[str, pd.DataFrame]:
    parents, names = study.population.subjects.parents, study.population.genotyped
    if parents is None or design == "none":
        return {}
    pairs = _candidates(parents, len(names), design)
    journal.count("crosses ranked", len(pairs))
    _announce(study, len(pairs))
    selfed = np.arange(len(names))[:, None].repeat(2, axis=1)
    parts = slices(len(pairs), _CELLS_A_TASK // len(parents) + 1)
    predicted = on_threads(lambda part: _predict(study, genetic_values, pairs[part]), parts)
    of_parents = _predict(study, genetic_values, selfed, without="dominance")
    crosses, abilities = [], []
    for k, analysis in enumerate(study.analyses):
        tested = parents[np.unique(analysis.model.individual)]
        centre = of_parents[k]["predicted"].to_numpy()[parents].mean()
        ability = _abilities(of_parents[k], centre, names, tested, parents)
        values = pd.concat([part[k] for part in predicted], ignore_index=True)
        crosses.append(analysis.labelled(_ranked(values, centre, pairs, ability, tested)))
        abilities.append(analysis.labelled(ability.sort_values("gca", ascending=False)))
    tables = {"crosses": crosses, "combining_abilities": abilities}
    return {name: pd.concat(parts, ignore_index=True) for name, parts in tables.items()}


def require_memory_for_crosses(study: Study, design: str) -> None:
    """Called before the fits, so that none is lost."""
    parents, count = study.population.subjects.parents, len(study.population.genotyped)
    if parents is not None and design == "all":
        crosses = count * (count - 1) // 2
        needed = crosses * len(study.analyses) * _BYTES_A_CROSS
        require_memory(
            needed, f"Ranking {crosses:,} crosses", "crosses (--crosses factorial or none)"
        )


def _sides(parents: np.ndarray, count: int) -> list[np.ndarray]:
    """Which of the genotyped stand in the first parent column, and which in the second."""
    return [np.isin(np.arange(count), side) for side in parents.T]


def _candidates(parents: np.ndarray, count: int, design: str) -> np.ndarray:
    """Each pair once, with a parent known only from the second column put second."""
    first, second = _sides(parents, count)
    allowed = np.outer(first, second) if design == "factorial" else np.ones((count, count), bool)
    a, b = np.nonzero(np.triu(allowed | allowed.T, 1))
    lean = second.astype(int) - first
    swap = lean[a] > lean[b]
    return np.column_stack([np.where(swap, b, a), np.where(swap, a, b)])


def _announce(study: Study, crosses: int) -> None:
    hybrids, dosages = len(study.population.ids), study.population.dosages
    markers = len(dosages) if study.population.dominance else 0
    a_trait = RATES["cross hybrid"] * hybrids + RATES["cross trait"]
    seconds = crosses * hybrids * (RATES["cross marker"] * markers + len(study.analyses) * a_trait)
    announce(
        f"Ranking {crosses:,} crosses", seconds, advice="--crosses factorial or none takes less"
    )


def _predict(
    study: Study, genetic_values: Sequence[GeneticValues], pairs: np.ndarray, without: str = ""
) -> list[pd.DataFrame]:
    kernels = {name: r.of_crosses(pairs) for name, r in study.kernels.items() if name != without}
    linear = kernels.get("additive") or study.population.additive.of_crosses(pairs)
    components = study.components.of(linear[0])
    return [values.of(kernels, components) for values in genetic_values]


def _abilities(
    selfed: pd.DataFrame, centre: float, names: pd.Index, tested: np.ndarray, parents: np.ndarray
) -> pd.DataFrame:
    """A parent passes on half of its breeding value."""
    first, second = _sides(parents, len(names))
    return pd.DataFrame(
        {
            "parent": names,
            "gca": (selfed["predicted"] - centre) / 2,
            "se": selfed["se"] / 2,
            "reliability": selfed["reliability"],
            "hybrids_tested": np.bincount(tested.ravel(), minlength=len(names)),
            "column": np.array(["neither", "first", "second", "both"])[first + 2 * second],
        }
    )


def _ranked(
    values: pd.DataFrame,
    centre: float,
    pairs: np.ndarray,
    abilities: pd.DataFrame,
    tested: np.ndarray,
) -> pd.DataFrame:
    names, gca = abilities["parent"].array, abilities["gca"].to_numpy()[pairs]
    columns, keys = abilities["column"].to_numpy()[pairs], [len(names), 1]
    are_groups = "both" not in set(abilities["column"])  # such as females and males
    table = pd.DataFrame({"parent1": names.take(pairs[:, 0]), "parent2": names.take(pairs[:, 1])})
    table = table.assign(
        predicted=values["predicted"],
        se=values["se"],
        reliability=values["reliability"],
        gca1=gca[:, 0],
        gca2=gca[:, 1],
        sca=(values["predicted"] - centre - gca.sum(axis=1)).round(9) + 0.0,
        parents_tested=(abilities["hybrids_tested"].to_numpy()[pairs] > 0).sum(axis=1),
        tested=np.isin(np.sort(pairs) @ keys, np.sort(tested) @ keys),
        same_side=(columns[:, 0] == columns[:, 1]) & (columns[:, 0] != "neither") & are_groups,
    )
    return ranked(table)


def ranked(table: pd.DataFrame) -> pd.DataFrame:
    table = table.sort_values("predicted", ascending=False, kind="stable")
    table.insert(0, "rank", np.arange(1, len(table) + 1))
    return table
