"""Observed conservation at monomorphic and at polymorphic sites (the paper's Figure 1)."""

import numpy as np
import pandas as pd

from picnc_r.running.seeds import generator
from picnc_r.variants.conservation import Conservation, SiteClass

MOST_SAMPLED = 100_000


def sample_sites(eligible: np.ndarray, most: int, stream: np.random.Generator) -> np.ndarray:
    sites = np.flatnonzero(eligible)
    return np.sort(stream.choice(sites, most, replace=False)) if len(sites) > most else sites


def survey_sites(
    conservation: Conservation, site_class: np.ndarray, polymorphic: np.ndarray | None, seed: int
) -> pd.DataFrame:
    """N and RS at up to 100,000 sites of each kind: the paper's Figure 1."""
    known, stream = site_class != SiteClass.UNKNOWN, generator(seed, "survey")
    kinds = {"monomorphic": known}
    if polymorphic is not None:
        kinds = {"monomorphic": known & ~polymorphic, "polymorphic": known & polymorphic}
    parts = []
    for kind, eligible in kinds.items():
        sites = sample_sites(eligible, MOST_SAMPLED, stream)
        part = pd.DataFrame(conservation.scores[sites], columns=["tree_size", "rs"])
        parts.append(part.assign(sites=kind, site_class=site_class[sites], total=eligible.sum()))
    return pd.concat(parts, ignore_index=True)


def survey_table(survey: pd.DataFrame) -> pd.DataFrame:
    shares = {
        kind.name.lower(): survey["site_class"] == kind
        for kind in (SiteClass.CONSERVED, SiteClass.UNALIGNED)
    }
    by_kind = survey.assign(**shares).groupby("sites")
    means = by_kind[["tree_size", "rs", *shares]].mean().astype(float)
    return means.assign(n=by_kind["total"].first(), sampled=by_kind.size()).reset_index()
