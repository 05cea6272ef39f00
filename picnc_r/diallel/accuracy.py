"""How well each group of features in the paper's Figure 3 predicts a trait."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import stdtr

from picnc_r.diallel.long_tasks import run_estimated
from picnc_r.diallel.parents import Labelled
from picnc_r.diallel.ranking import order_without
from picnc_r.diallel.regression import (
    combining_ability_regression,
    parental_blocks,
    support_vector_regression,
)
from picnc_r.diallel.trait import CHOSEN, Trait
from picnc_r.running import journal
from picnc_r.running.seeds import generator
from picnc_r.stats.prediction import correlation, permutation_p

TRAINING_SHARE = 0.6
# Five features are drawn from each of these stretches of the ranking.
POOLS = {
    "top5": slice(5),
    "top10": slice(10),
    "top20": slice(20),
    "top50": slice(50),
    "random5": slice(None),
    "bottom50": slice(-50, None),
    "bottom5": slice(-5, None),
}
MODELS = (*POOLS, "all", "gca")
_SHUFFLED_TRAIT = ("top5", "random5", "all")
_SHUFFLED_PROFILES = ("top5", "random5")
CONTROLS = (
    *(f"{name}_permuted_trait" for name in _SHUFFLED_TRAIT),
    *(f"{name}_permuted_profiles" for name in _SHUFFLED_PROFILES),
)
_SPLITS_A_TASK = 10
_TESTED_ROWS = 1500  # rows times splits on which every shuffle is fitted


@dataclass(frozen=True, eq=False)
class Accuracy:
    table: pd.DataFrame
    by_split: pd.DataFrame
    splits: pd.DataFrame


@dataclass(frozen=True, eq=False)
class _Trial:
    hybrids: Labelled
    crosses: np.ndarray  # the parents of each hybrid that has the trait
    hybrid_of_row: np.ndarray
    labelled_as: np.ndarray  # each such hybrid among `hybrids`, or -1
    versions: np.ndarray
    published_order: np.ndarray | None  # made once from all hybrids; else made in each split
    tested_splits: int
    seed: int

    @property
    def trained(self) -> int:
        return round(TRAINING_SHARE * len(self.hybrid_of_row))

    def rows(self, split: int) -> np.ndarray:
        """Training rows, then test rows."""
        return generator(self.seed, "split", split).permutation(len(self.hybrid_of_row))


def trait_accuracy(
    hybrids: Labelled,
    trait: Trait,
    published_order: np.ndarray | None,
    repeats: int | None,
    permutations: int,
) -> Accuracy:
    common, rows = journal.active().common, len(trait.rows)
    repeats = repeats or (500 if len(trait.means) <= 40 else 100)
    trial = _Trial(
        hybrids,
        hybrids.parents.of(trait.means),
        trait.rows["hybrid"].to_numpy(),
        hybrids.names.get_indexer(trait.means["genotype"]),
        trait.versions(permutations, common.seed),
        published_order,
        min(repeats, max(5, _TESTED_ROWS // rows)),
        common.seed,
    )
    journal.detail("splits behind each p", trial.tested_splits)
    tasks = [range(repeats)[i : i + _SPLITS_A_TASK] for i in range(0, repeats, _SPLITS_A_TASK)]
    what, seconds = f"{trait.name} in {repeats} splits", _seconds(trial, repeats)
    done = run_estimated(partial(_splits, trial), tasks, "Predicting", what, seconds)
    splits = [split for task in done for split in task]
    by_split = pd.DataFrame([{name: r[0] for name, r in split.items()} for split in splits])
    by_split = by_split.reindex(columns=[*MODELS, *CONTROLS])
    table = _summarised(by_split, splits[: trial.tested_splits], trial)
    by_split.insert(0, "repeat", np.arange(1, repeats + 1))
    return Accuracy(table, by_split, _roles(trial, trait, repeats))


def _seconds(trial: _Trial, repeats: int) -> float:
    parents, rows = trial.hybrids.parents, trial.trained
    dimensions = sum(map(len, parents.axes))
    ranking = min(len(trial.hybrids.labels), 300) * (
        3e-9 * rows * dimensions**2 + 3e-8 * parents.width
    )
    shuffles = trial.tested_splits * len(trial.versions) * len(MODELS) * 3e-9 * rows**2
    return repeats * (3e-3 + ranking * (trial.published_order is None)) + shuffles


def _splits(trial: _Trial, splits: range) -> list[dict[str, np.ndarray]]:
    return [_split(trial, split) for split in splits]


def _split(trial: _Trial, split: int) -> dict[str, np.ndarray]:
    """Each model's r in one split: for the trait, then for some of its shuffles."""
    hybrids, parents, rows = trial.hybrids, trial.hybrids.parents, trial.rows(split)
    order = trial.published_order
    if order is None:
        hidden = trial.labelled_as[trial.hybrid_of_row[rows[trial.trained :]]]
        is_hidden = np.isin(np.arange(len(hybrids.names)), hidden)
        order = order_without(hybrids, hybrids.labels, trial.seed, is_hidden)
    rng = generator(trial.seed, "draws", split)
    pairs = parents.paired(trial.crosses, trial.hybrid_of_row, rng)[:, rows]
    shuffle = 1 + split % (len(trial.versions) - 1)
    is_tested = split < trial.tested_splits
    versions = trial.versions if is_tested else trial.versions[[0, shuffle]]
    training, test = np.split(versions[:, rows], [trial.trained], axis=1)

    pools = {"random5": np.arange(parents.width)}
    if order is not None:
        pools = {name: order[stretch] for name, stretch in POOLS.items()}
    groups = {name: rng.permutation(pool)[:CHOSEN] for name, pool in pools.items()}
    crosses = trial.crosses[:, trial.hybrid_of_row[rows]]
    r = {"gca": _correlations(combining_ability_regression(crosses, training), test)}
    for name, columns in {**groups, "all": np.arange(parents.width)}.items():
        blocks = parental_blocks(parents.profiles, pairs, columns)
        r[name] = _correlations(support_vector_regression(blocks, training), test)
        if name in _SHUFFLED_TRAIT:
            r[f"{name}_permuted_trait"] = r[name][[shuffle if is_tested else 1]]
        if name in _SHUFFLED_PROFILES:
            cells = rng.permuted(np.hstack([profiles[of] for profiles, of in blocks]), axis=0)
            predicted = support_vector_regression([(cells, np.arange(len(rows)))], training[:1])
            r[f"{name}_permuted_profiles"] = _correlations(predicted, test[:1])
    return r


def _correlations(predicted: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Test rows that are all alike count as a failure to predict, so every split has an r."""
    return np.nan_to_num(correlation(observed, predicted))


def _summarised(
    by_split: pd.DataFrame, tested: list[dict[str, np.ndarray]], trial: _Trial
) -> pd.DataFrame:
    fitted = [name for name in MODELS if any(name in split for split in tested)]
    means = pd.DataFrame({m: np.mean([s[m] for s in tested if m in s], axis=0) for m in fitted})
    real, shuffled = means.to_numpy()[0], means.to_numpy()[1:]
    # Against each shuffle's best model (Westfall and Young), so that trying nine is not free.
    p = permutation_p(real, shuffled.max(axis=1, keepdims=True))
    gain = by_split[[*POOLS, "all"]].sub(by_split["gca"], axis=0)
    # Splits overlap, so the variance of their mean never falls below this (Nadeau and Bengio).
    overlap = 1 / gain.count() + (len(trial.hybrid_of_row) - trial.trained) / trial.trained
    table = {
        "r": by_split.mean(),
        "p": pd.Series(p, fitted),
        "p_alone": pd.Series(permutation_p(real, shuffled), fitted),
        "r_q1": by_split.quantile(0.25),
        "r_median": by_split.median(),
        "r_q3": by_split.quantile(0.75),
        "gain_over_gca": gain.mean(),
        "p_gain": stdtr(gain.count() - 1, -gain.mean() / np.sqrt(gain.var() * overlap)),
        "repeats": by_split.count(),
    }
    return pd.DataFrame(table, by_split.columns).reset_index(names="features")


def _roles(trial: _Trial, trait: Trait, repeats: int) -> pd.DataFrame:
    samples = trait.samples
    row_of_sample = np.arange(len(samples)) if trait.replicates else samples["hybrid"].to_numpy()
    places = np.stack([trial.rows(split).argsort()[row_of_sample] for split in range(repeats)])
    return pd.DataFrame(
        {
            "repeat": np.repeat(np.arange(1, repeats + 1), len(samples)),
            "sample": np.tile(samples.index, repeats),
            "role": np.where(places.ravel() < trial.trained, "train", "test"),
        }
    )
