"""The `score` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from picnc_r.constraint.annotation import annotate_changes, nonsynonymous_variants
from picnc_r.constraint.estimate import announce_embedding
from picnc_r.constraint.model import Model
from picnc_r.constraint.model_files import load_model
from picnc_r.constraint.options import Device, Labels, Shortlist
from picnc_r.constraint.ranking import rank
from picnc_r.constraint.reference import GenomeInputs, load_reference
from picnc_r.engines.room import require_room
from picnc_r.errors import PicncError
from picnc_r.io.vcf import Vcf
from picnc_r.proteins.embedder import Embedder
from picnc_r.proteins.loading import load_embedder
from picnc_r.running.command import command
from picnc_r.running.options import AtLeast, File, Source
from picnc_r.running.result import Result
from picnc_r.variants.coding import Coding
from picnc_r.variants.conservation import Cutoffs, load_conservation
from picnc_r.variants.intervals import expand
from picnc_r.variants.mutations import Mutations

_BYTES_A_SITE = 1300  # 2.3 rows of scores.tsv, before and after sorting


@command
def score(
    model: Annotated[File, "the folder that train or run wrote"],
    inputs: GenomeInputs,
    vcf: Annotated[File | None, "variants to rank: VCF or BCF"] = None,
    *,
    all_sites: Annotated[
        bool, "rank every possible nonsynonymous change, in place of a VCF"
    ] = False,
    conservation: Annotated[
        Sequence[Source] | None, "observed conservation, as in train, to show beside the scores"
    ] = None,
    min_tree_size: Annotated[float, "its cutoff on N", AtLeast(0)] = Labels.min_tree_size,
    weights: Annotated[str | None, "where the model's embedder is now, if it has moved"] = None,
    device: Device = "cpu",
    listing: Shortlist,
) -> Result:
    """Rank nonsynonymous variants with a saved model, in the same or another species."""
    if all_sites == bool(vcf):
        raise PicncError("Give either --vcf or --all-sites (with --transcripts to choose genes).")
    trained = load_model(Path(model))
    embedder = _embedder_of(trained, weights, device)
    calls = Vcf(Path(vcf)) if vcf else None
    reference = load_reference(inputs, calls)
    variants = nonsynonymous_variants(calls, reference) if calls else None
    mutations = variants.mutations if variants else _every_change(reference.coding)
    cutoffs = Cutoffs(min_tree_size, Labels.min_conservation)
    observed = load_conservation(conservation, reference.coding, cutoffs) if conservation else None
    announce_embedding(embedder, mutations)
    annotation = annotate_changes(reference, embedder, mutations, variants)
    return rank(trained, annotation, calls, observed, listing.shortlist)


def _embedder_of(model: Model, weights: str | None, device: Any) -> Embedder:
    record: Any = model.embedder
    embedder = load_embedder(record["name"], weights or record["weights"], device)
    if record["identity"] != embedder.identity:
        raise PicncError(
            f"The model was trained with {record['identity']}, but these weights are "
            f"{embedder.identity}. Give the same ones as --weights."
        )
    return embedder


def _every_change(coding: Coding) -> Mutations:
    genes = np.flatnonzero(coding.usable)
    sites, _ = expand(
        3 * coding.column("first_codon")[genes], 3 * coding.column("end_codon")[genes]
    )
    what = f"Ranking every change at {len(sites):,} sites"
    require_room(len(sites) * _BYTES_A_SITE, what, "genes (--transcripts or --chromosomes)")
    return Mutations.all_nonsynonymous(coding, sites)[1]
