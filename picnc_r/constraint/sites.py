"""Draw the training sites: one random nonsynonymous change at each monomorphic coding base."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from picnc_r.constraint.folds import Folds, make_folds
from picnc_r.constraint.options import Design
from picnc_r.constraint.survey import MOST_SAMPLED, sample_sites, survey_sites
from picnc_r.errors import PicncError
from picnc_r.running import journal
from picnc_r.running.seeds import generator
from picnc_r.running.tasks import slices
from picnc_r.variants.coding import Coding
from picnc_r.variants.conservation import Conservation, SiteClass
from picnc_r.variants.mutations import NONSYNONYMOUS, Mutations

NEGATIVES = {
    "unaligned": [SiteClass.UNALIGNED],
    "variable": [SiteClass.VARIABLE],
    "unconserved": [SiteClass.UNALIGNED, SiteClass.VARIABLE],
}
_SITES_A_BLOCK = 3_000_000


@dataclass(frozen=True, eq=False)
class TrainingSites:
    """The labelled sites, and a sample of the aligned, variable ones if they are not labelled."""

    mutations: Mutations
    site_class: np.ndarray
    labelled: np.ndarray
    folds: Folds
    survey: pd.DataFrame  # conservation at monomorphic and at polymorphic sites
    conservation: Conservation


def draw_training_sites(
    coding: Coding,
    conservation: Conservation,
    polymorphic: np.ndarray | None,
    design: Design,
    seed: int,
) -> TrainingSites:
    changeable = np.asarray(NONSYNONYMOUS.any(axis=2))[coding.codons].ravel()
    changeable &= np.repeat(coding.usable, 3 * np.diff(coding.column("end_codon"), prepend=0))
    blocks = slices(len(changeable), _SITES_A_BLOCK)
    site_class = np.concatenate([conservation.classes(block) for block in blocks]) * changeable
    survey = survey_sites(conservation, site_class, polymorphic, seed)
    if polymorphic is not None:
        site_class[polymorphic] = SiteClass.UNKNOWN
    for kind in list(SiteClass)[1:]:
        journal.count(f"monomorphic sites: {kind.name.lower()}", (site_class == kind).sum())

    is_labelled = np.isin(
        np.arange(len(SiteClass)), [SiteClass.CONSERVED, *NEGATIVES[design.negatives]]
    )
    stream = generator(seed, "training sites")
    most = len(site_class) if design.sites == "all" else design.sites
    sites = sample_sites(is_labelled[site_class], most, stream)
    _require_both_classes(site_class[sites], "in the genome", conservation, design)
    if not is_labelled[SiteClass.VARIABLE]:
        extra = min(max(len(sites) // 2, 1000), MOST_SAMPLED)
        sites = np.sort(
            np.append(sites, sample_sites(site_class == SiteClass.VARIABLE, extra, stream))
        )
    folds = _folds(coding, site_class, design)
    site_class = site_class[sites]
    labelled, fold = (
        is_labelled[site_class],
        folds.fold[coding.column("sequence")][coding.genes_of(sites)],
    )
    for number, name in enumerate(folds.names):
        held_out = site_class[labelled & (fold == number)]
        _require_both_classes(held_out, f"in the fold {name}", conservation, design)
    journal.count("training sites", labelled.sum())
    mutations = Mutations(coding, sites, _random_changes(coding, sites, stream))
    return TrainingSites(mutations, site_class, labelled, folds, survey, conservation)


def _random_changes(coding: Coding, sites: np.ndarray, stream: np.random.Generator) -> np.ndarray:
    bases = np.empty(len(sites), np.uint8)
    for block in slices(len(sites), _SITES_A_BLOCK):
        allowed = NONSYNONYMOUS[coding.codons[sites[block] // 3], sites[block] % 3]
        bases[block] = np.where(allowed, stream.random(allowed.shape, np.float32), -1).argmax(
            axis=1
        )
    return bases


def _folds(coding: Coding, site_class: np.ndarray, design: Design) -> Folds:
    starts = 3 * np.append(0, coding.column("end_codon")[:-1])
    by_gene = np.add.reduceat(site_class != SiteClass.UNKNOWN, starts, dtype=np.int64)
    names, sequence = coding.genome.names, coding.column("sequence")
    known = np.bincount(sequence, by_gene, len(names))
    if lacking := [names[s] for s in np.unique(sequence[coding.usable]) if not known[s]]:
        journal.note(
            f"{len(lacking):,} sequences with genes have no conservation scores to train on"
        )
    return make_folds(names, known, design.folds, design.most_folds)


def _require_both_classes(
    site_class: np.ndarray, where: str, conservation: Conservation, design: Design
) -> None:
    conserved = site_class == SiteClass.CONSERVED
    if conserved.any() and not conserved.all():
        return
    n = conservation.scores[:, 0]
    seen = f"N runs from {np.nanmin(n):g} to {np.nanmax(n):g}" if (n >= 0).any() else "N is unknown"
    if conserved.any():
        missing, remedy = f"{design.negatives} site", "Try --negatives unconserved"
    else:
        missing = f"conserved site ({conservation.cutoffs})"
        remedy = "Lower --min-tree-size or --min-conservation"
    also = ", or use fewer --folds or more --sites" * ("fold" in where)
    raise PicncError(f"There is no {missing} to train on {where}; {seen}. {remedy}{also}.")
