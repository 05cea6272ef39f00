"""Inheritance classes by limma's moderated t, and which features have them in balance."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.core.costs import RATES, announce
from picnc_r.core.errors import PicncError, first_few
from picnc_r.methods.diallel.protocol import DEFAULT, Protocol
from picnc_r.methods.diallel.samples import PARENTS, Diallel
from r_bridge import session
from r_bridge.packages import limma_inheritance

# --- Inheritance classes: each hybrid against each parent, by limma's moderated t.


@dataclass(frozen=True, eq=False)
class Inheritance:
    """What `inheritance_classes` gives."""

    labels: pd.DataFrame  # features by hybrids, from -2 to 2; NaN where a genotype has no value
    tests: pd.DataFrame  # a row for each feature, hybrid and parent

    @property
    def classes(self) -> pd.DataFrame:
        """By feature: the hybrids in each class, and whether those are balanced."""
        counts = class_counts(self.labels.to_numpy())
        names = ["below_both", "below_one", "additive", "above_one", "above_both"]
        return pd.DataFrame(counts, self.labels.index, names).assign(balanced=is_balanced(counts))


def require_limma() -> None:
    """Fail early if R or limma is missing, and record limma's version."""
    log.step("Moderated t tests", "r", f"limma {session.require_package('limma')}")


def inheritance_classes(
    diallel: Diallel, *, alpha: float = 0.05, protocol: Protocol = DEFAULT
) -> Inheritance:
    """Compare each hybrid with each of its parents, by Smyth's (2004) moderated t.

    A label is the sum of the two signed calls: the paper's combined relative level.

    Parameters
    ----------
    diallel : with logarithms as its profiles. Its batches enter the model.
    alpha : the false discovery rate, over the features of one comparison.
    protocol : says whether features that scatter together lend each other less.
    """
    samples, features = diallel.profiled, diallel.profiles.columns
    levels, genotypes = diallel.profiles.loc[samples.index].to_numpy(), diallel.genotypes
    _require_testable(samples)
    diallel.batch_indicators()
    batches = diallel.batches.loc[samples.index].items()
    factors = {f"batch{i}": pd.factorize(own)[0] for i, (_, own) in enumerate(batches)}
    described = samples[["genotype", *PARENTS]].assign(**factors)
    # limma decomposes the design again for each feature in which a genotype has no value.
    is_hidden = pd.DataFrame(np.isnan(levels)).groupby(genotypes).all().any()
    cells = is_hidden.sum() * len(levels) * genotypes.max() ** 2
    seconds = RATES["limma decomposition"] * cells * (4 if factors else 1)
    announce("limma, with these missing values", seconds)
    correlated = protocol.tests_allow_for_correlation
    fitted = limma_inheritance(levels, described, alpha, list(factors), correlated)
    log.detail("limma", {name: fitted[name][0] for name in ("df_prior", "s2_prior")})
    log.count("labels missing", np.isnan(fitted["labels"]).sum())
    hybrids = fitted["crosses"]["genotype"].to_numpy()
    labels = pd.DataFrame(fitted["labels"], features.rename("feature"), hybrids)
    return Inheritance(labels, _tests(fitted, features))


def _require_testable(samples: pd.DataFrame) -> None:
    hybrids = samples[samples["is_hybrid"]].drop_duplicates("genotype")
    parents = hybrids[PARENTS]
    known = parents.isin(set(samples["genotype"]))
    absent = first_few(pd.unique(parents.to_numpy()[~known.to_numpy()]))
    if not known.all(axis=1).any():
        lacking = f"; there are none of {absent}" if absent else ""
        raise PicncError(
            f"``samples``: no hybrid with a profile has profiles of both parents{lacking}. Name "
            "each parent in the column genotype as in the columns mother and father."
        )
    if absent:
        lost = hybrids["genotype"][~known.all(axis=1)]
        log.count("hybrids without profiles of both parents", len(lost))
        log.warn(f"Left out {first_few(lost)}, since there is no profile of {absent}.")
    if not samples["genotype"].duplicated().any():
        raise PicncError(
            "``samples``: no genotype has two samples with a profile, so no t test can be made. "
            "Give the replicates, not their means."
        )


def _tests(fitted: dict[str, Any], features: pd.Index) -> pd.DataFrame:
    crosses = fitted["crosses"]
    contrasts = pd.DataFrame(
        {
            "hybrid": np.tile(crosses["genotype"], 2),
            "versus": np.repeat(["mother", "father"], len(crosses)),
            "parent": np.concatenate([crosses["mother"], crosses["father"]]),
        }
    )
    tests = contrasts.take(np.repeat(contrasts.index, len(features))).reset_index(drop=True)
    tests["feature"] = features.take(np.tile(np.arange(len(features)), len(contrasts)))
    return tests.assign(**{name: fitted[name].ravel("F") for name in ("diff", "t", "p", "p_bh")})


# --- Which features have classes even enough to be learnt.

CLASSES = np.arange(-2, 3)
BALANCE_LIMIT = 0.75


def class_counts(labels: np.ndarray) -> np.ndarray:
    """Hybrids in each class, features by classes."""
    by_hybrid = np.ascontiguousarray(labels.T, np.float32)  # sums of whole rows are the fast ones
    return np.stack([(by_hybrid == k).sum(axis=0, dtype=np.int32) for k in CLASSES]).T.astype(int)


def is_balanced(counts: np.ndarray) -> np.ndarray:
    """Whether the commonest class of each feature covers under three quarters of its hybrids."""
    return counts.max(axis=1) < BALANCE_LIMIT * counts.sum(axis=1)


def is_learnable(counts: np.ndarray) -> np.ndarray:
    """Whether each feature is balanced, and has two classes of at least two hybrids."""
    return is_balanced(counts) & ((counts > 1).sum(axis=1) > 1)


def learnable(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which features can be learnt, and their labels less any class that only one hybrid has."""
    counts = class_counts(labels)
    features = np.flatnonzero(is_learnable(counts))
    kept = labels[features]
    alone = ((kept[:, :, None] == CLASSES) & (counts[features, None, :] == 1)).any(axis=2)
    return features, np.where(alone, np.nan, kept)
