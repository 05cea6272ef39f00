"""The `score` command."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from picnc_r.constraint.annotation import annotate_changes, nonsynonymous_variants
from picnc_r.constraint.estimate import announce_embedding
from picnc_r.constraint.model import Model
from picnc_r.constraint.model_files import load_model
from picnc_r.constraint.options import (
    ConservedSites,
    Device,
    EmbedderName,
    RelativesFiles,
    Shortlist,
)
from picnc_r.constraint.ranking import Scorer, rank
from picnc_r.constraint.reference import GenomeInputs, load_reference
from picnc_r.engines.room import require_room
from picnc_r.errors import PicncError
from picnc_r.homology.relatives import Relatives
from picnc_r.io.vcf import Vcf
from picnc_r.proteins.embedder import Embedder
from picnc_r.proteins.loading import load_embedder
from picnc_r.running import journal
from picnc_r.running.command import command
from picnc_r.running.options import File, Source
from picnc_r.running.result import Result
from picnc_r.variants.coding import Coding
from picnc_r.variants.conservation import PAPER_CUTOFFS, ConservationFiles
from picnc_r.variants.intervals import expand
from picnc_r.variants.mutations import Mutations

_BYTES_A_SITE = 2000  # 2.3 rows of scores.tsv, before and after sorting, and their evidence


@dataclass(frozen=True)
class SavedModel:
    model: Annotated[
        File | None, "the folder that train or run wrote (default: no forests, the quick route)"
    ] = None


@command
def score(
    saved: SavedModel,
    inputs: GenomeInputs,
    vcf: Annotated[File | None, "variants to rank: VCF or BCF"] = None,
    *,
    all_sites: Annotated[
        bool, "rank every possible nonsynonymous change, in place of a VCF"
    ] = False,
    relatives: RelativesFiles = None,
    conservation: Annotated[Sequence[Source] | None, "observed conservation, as in train"] = None,
    cutoffs: ConservedSites,
    embedder: Annotated[
        EmbedderName | None,
        "protein model (default: the model's; else none with --relatives, and esm2 without)",
    ] = None,
    weights: Annotated[str | None, "its folder or, for ESM-2, its name on the hub"] = None,
    device: Device = "cpu",
    listing: Shortlist,
) -> Result:
    """Rank nonsynonymous variants from relatives' proteomes, a saved model, or both."""
    if all_sites == bool(vcf):
        raise PicncError("Give either --vcf or --all-sites (with --transcripts to choose genes).")
    model = load_model(Path(saved.model)) if saved.model else None
    if model:
        network = _embedder_of(model, embedder, weights, device)
    else:
        default: EmbedderName = "none" if relatives and not weights else "esm2"
        network = load_embedder(embedder or default, weights, device)
    _warn_of_weak_evidence(model, bool(relatives), bool(conservation))
    calls = Vcf(Path(vcf)) if vcf else None
    reference = load_reference(inputs, calls)
    coding = reference.coding
    variants = nonsynonymous_variants(calls, reference) if calls else None
    mutations = variants.mutations if variants else _every_change(coding)
    observed = None
    if conservation:
        usual = model.cutoffs if model and model.cutoffs else PAPER_CUTOFFS
        observed = ConservationFiles(conservation).conservation(coding, cutoffs.wanted(usual))
    scorer = Scorer(
        network, model, Relatives.open(relatives, coding) if relatives else None, observed
    )
    announce_embedding(network, mutations)
    annotation = annotate_changes(reference, network, mutations, variants)
    return rank(scorer, annotation, calls, listing.shortlist)


def _embedder_of(model: Model, name: str | None, weights: str | None, device: Any) -> Embedder:
    record: Any = model.embedder
    if name not in (None, record["name"]):
        raise PicncError(
            f"The model was trained with --embedder {record['name']}, and its forests need the "
            "same. Leave out --embedder, or --model."
        )
    embedder = load_embedder(record["name"], weights or record["weights"], device)
    if record["identity"] != embedder.identity:
        raise PicncError(
            f"The model was trained with {record['identity']}, but these weights are "
            f"{embedder.identity}. Give the same ones as --weights."
        )
    return embedder


def _warn_of_weak_evidence(model: Model | None, relatives: bool, conservation: bool) -> None:
    if model and model.protocol == "paper":
        if relatives:
            journal.warn(
                "This model follows the paper, whose score is the forests' alone, so --relatives "
                "only adds columns. Leave out --model to rank by the relatives."
            )
    elif not relatives and not conservation:
        journal.warn(
            "Without --relatives or --conservation the ranks rest on the sequence alone, and are "
            "much less accurate."
        )


def _every_change(coding: Coding) -> Mutations:
    genes = np.flatnonzero(coding.usable)
    sites, _ = expand(
        3 * coding.column("first_codon")[genes], 3 * coding.column("end_codon")[genes]
    )
    what = f"Ranking every change at {len(sites):,} sites"
    require_room(len(sites) * _BYTES_A_SITE, what, "genes (--transcripts or --chromosomes)")
    return Mutations.all_nonsynonymous(coding, sites)[1]
