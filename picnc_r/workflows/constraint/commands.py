"""The `annotate`, `train`, `score` and `run` commands."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from picnc_r.core import log
from picnc_r.core.errors import PicncError
from picnc_r.core.memory import require_memory
from picnc_r.core.options import File, Source
from picnc_r.methods.effects.score import Scorer
from picnc_r.methods.forest.model import Model, follows_the_paper
from picnc_r.methods.genome.choice import Choice
from picnc_r.methods.genome.coding import Coding
from picnc_r.methods.genome.conservation import PAPER_CUTOFFS, ConservationFiles
from picnc_r.methods.genome.features import annotate_changes
from picnc_r.methods.genome.mutations import Mutations
from picnc_r.methods.genome.sequences import expand_intervals
from picnc_r.methods.proteins.embedder import Embedder
from picnc_r.methods.proteins.loading import load_embedder
from picnc_r.results import AnnotateResult, RunResult, ScoreResult, TrainResult
from picnc_r.runtime.command import command
from picnc_r.runtime.tasks import command_workers, command_workspace
from picnc_r.workflows.constraint.annotation import (
    GenomeInputs,
    load_reference,
    nonsynonymous_variants,
    open_vcf,
)
from picnc_r.workflows.constraint.evidence import FurtherEvidence, open_relatives
from picnc_r.workflows.constraint.figures import annotation_sections
from picnc_r.workflows.constraint.model import load_model
from picnc_r.workflows.constraint.options import (
    Candidates,
    ConservationOption,
    ConservedSites,
    Device,
    EmbedderName,
    Embedding,
    Populations,
    RelativesFiles,
    Shortlist,
    VcfFiles,
)
from picnc_r.workflows.constraint.ranking import Sources, described, rank
from picnc_r.workflows.constraint.training import (
    TrainingPlan,
    announce_embedding,
    fit,
    label_source,
    prepare_sites,
    require_labels,
)

# --- The `annotate` command.


@command
def annotate(
    inputs: GenomeInputs,
    vcf: VcfFiles,
    *,
    candidates: Candidates,
    relatives: RelativesFiles = None,
    embedding: Embedding,
) -> AnnotateResult:
    """Give each allele that changes a protein its consequence, HGVS names and features.

    Example: picnc_r.annotate("genome.fa", "genes.gff3", "snps.vcf", out="annotated")
    Reference: Ramstein and Buckler (2022), Genome Biology 23:183.
    """
    embedder = embedding.load()
    calls = open_vcf(vcf)
    reference = load_reference(inputs, calls, command_workspace())
    choice = candidates.choice(reference.coding.genome, calls)
    variants = nonsynonymous_variants(calls, reference, choice)
    related = open_relatives(relatives, reference.coding)
    announce_embedding(embedder, variants.mutations)
    annotation = annotate_changes(
        reference, embedder, variants.mutations, variants, workers=command_workers()
    )
    table = annotation.table
    if related:
        table = table.join(described(Scorer(related, workers=command_workers()), annotation))
    table = table.iloc[annotation.file_order].reset_index(drop=True)
    return AnnotateResult(
        f"Annotated {len(table):,} nonsynonymous variants in {table['gene'].nunique():,} genes; "
        f"{len(variants.skipped):,} other alleles are listed in skipped.tsv.",
        {"variants": table, **annotation.side_tables()},
        annotation_sections(table, variants),
        {"features": annotation.write_all_features},
    )


# --- The `train` command.


@command
def train(
    inputs: GenomeInputs,
    conservation: ConservationOption = None,
    vcf: Annotated[Sequence[File] | None, "variants whose sites are kept out of training"] = None,
    *,
    relatives: RelativesFiles = None,
    recipe: TrainingPlan,
) -> TrainResult:
    """Train forests that predict conservation at coding sites, leaving chromosomes out.

    Example: picnc_r.train("genome.fa", "genes.gff3", relatives="proteomes", out="trained")
    Reference: Ramstein and Buckler (2022), Genome Biology 23:183.
    """
    require_labels(conservation, relatives)
    engine, embedder = recipe.load_engine_and_embedder()
    calls = open_vcf(vcf) if vcf else None
    is_paper = recipe.design.protocol == "paper"
    reference = load_reference(inputs, None, command_workspace(), is_paper=is_paper)
    variants = reference.variants(calls, snvs_alone=True) if calls else None
    # The relatives are opened only where they give the labels.
    related = open_relatives(None if conservation else relatives, reference.coding)
    labels = label_source(conservation, related)
    sites = prepare_sites(reference, labels, variants, recipe)
    announce_embedding(embedder, sites.mutations)
    trained = fit(engine, embedder, reference, sites, recipe)
    return replace(trained, summary=" ".join([trained.summary, *trained.model.caveats]))


# --- The `score` command.

_BYTES_A_SITE = 2600  # 2.3 rows of scores.tsv, before and after sorting, and their evidence


@dataclass(frozen=True)
class SavedModel:
    """A group of one, so that it can be optional and still come first."""

    model: Annotated[
        File | None, "the folder that train or run wrote (default: no forests, the quick route)"
    ] = None


@command
def score(
    saved: SavedModel,
    inputs: GenomeInputs,
    vcf: Annotated[
        Sequence[File] | None, "variants to rank: VCF or BCF, or several with the same samples"
    ] = None,
    *,
    all_sites: Annotated[
        bool, "rank every possible nonsynonymous change, in place of a VCF"
    ] = False,
    candidates: Candidates,
    populations: Populations,
    relatives: RelativesFiles = None,
    further: FurtherEvidence,
    conservation: Annotated[Sequence[Source] | None, "observed conservation, as in train"] = None,
    cutoffs: ConservedSites,
    embedder: Annotated[
        EmbedderName | None,
        "protein model (default: the model's; else none with --relatives, and esm2 without)",
    ] = None,
    weights: Annotated[str | None, "its folder or, for ESM-2, its name on the hub"] = None,
    device: Device = "cpu",
    shortlist: Shortlist = 90.0,
) -> ScoreResult:
    """Rank nonsynonymous variants from relatives' proteomes, a saved model, or both.

    Example: picnc_r.score(genome="genome.fa", genes="genes.gff3", vcf="snps.vcf",
        relatives="proteomes", out="scored")
    Reference: Ramstein and Buckler (2022), Genome Biology 23:183.
    """
    if all_sites == bool(vcf):
        raise PicncError("Give either --vcf or --all-sites (with --transcripts to choose genes).")
    model = load_model(Path(saved.model)) if saved.model else None
    if model:
        network = _embedder_of(model, embedder, weights, device)
    else:
        default: EmbedderName = "none" if (relatives or further.best) and not weights else "esm2"
        network = load_embedder(embedder or default, weights, device)
    _warn_of_weak_evidence(model, bool(relatives), bool(conservation))
    calls = open_vcf(vcf) if vcf else None
    if calls and calls.is_large and not (candidates.region or network.evidence or further.best):
        command_workers().start_processes(Scorer.warm_up)
    samples, is_paper = populations.samples(calls), follows_the_paper(model)
    reference = load_reference(inputs, calls, command_workspace(), is_paper=is_paper)
    coding = reference.coding
    choice = candidates.choice(coding.genome, calls)
    variants = (
        nonsynonymous_variants(calls, reference, choice, snvs_alone=is_paper) if calls else None
    )
    mutations = variants.mutations if variants else _every_change(coding, choice)
    observed = None
    if conservation:
        usual = model.cutoffs if model and model.cutoffs else PAPER_CUTOFFS
        observed = ConservationFiles(conservation, command_workers()).conservation(
            coding, cutoffs.wanted(usual)
        )
    scorer = further.scorer(mutations, network, device, open_relatives(relatives, coding), observed)
    announce_embedding(network, mutations)
    annotation = annotate_changes(
        reference, network, mutations, variants, workers=command_workers()
    )
    sources = Sources(scorer, model, observed)
    return ScoreResult.of(rank(sources, annotation, choice, samples, shortlist))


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
    if follows_the_paper(model):
        if relatives:
            log.warn(
                "This model follows the paper, whose score is the forests' alone, so --relatives "
                "only adds columns. Leave out --model to rank by the relatives."
            )
    elif not relatives and not conservation:
        log.warn(
            "Without --relatives or --conservation the ranks rest on the sequence alone, and are "
            "much less accurate."
        )


def _every_change(coding: Coding, choice: Choice) -> Mutations:
    gene, start, end = coding.pieces[["gene", "start", "end"]].to_numpy().T
    genes = np.unique(gene[choice.overlaps(start, end)])
    genes = genes[coding.usable[genes]]
    sites, _ = expand_intervals(
        3 * coding.column("first_codon")[genes], 3 * coding.column("end_codon")[genes]
    )
    if choice.region:
        coordinates = coding.coordinates_of(sites)
        sites = sites[choice.overlaps(coordinates, coordinates + 1)]
    what = f"Ranking every change at {len(sites):,} sites"
    require_memory(len(sites) * _BYTES_A_SITE, what, "genes (--region or --transcripts)")
    changes = Mutations.all_nonsynonymous(coding, sites)[1]
    if not len(changes):
        raise PicncError("--region holds no codon of the chosen genes. Give a wider region.")
    return changes


# --- The `run` command.


@command
def run(
    inputs: GenomeInputs,
    vcf: VcfFiles,
    conservation: ConservationOption = None,
    *,
    candidates: Candidates,
    populations: Populations,
    relatives: RelativesFiles = None,
    further: FurtherEvidence,
    recipe: TrainingPlan,
    shortlist: Shortlist = 90.0,
) -> RunResult:
    """Train forests on a genome's monomorphic sites, then rank its nonsynonymous variants.

    Example: picnc_r.run("genome.fa", "genes.gff3", "snps.vcf", relatives="proteomes", out="run")
    Reference: Ramstein and Buckler (2022), Genome Biology 23:183.
    """
    require_labels(conservation, relatives)
    engine, embedder = recipe.load_engine_and_embedder()
    calls = open_vcf(vcf)
    samples, is_paper = populations.samples(calls), recipe.design.protocol == "paper"
    reference = load_reference(inputs, calls, command_workspace(), is_paper=is_paper)
    choice = candidates.choice(reference.coding.genome, calls)
    variants = nonsynonymous_variants(calls, reference, choice, snvs_alone=is_paper)
    related = open_relatives(relatives, reference.coding)
    labels = label_source(conservation, related)
    sites = prepare_sites(reference, labels, variants, recipe)
    observed = sites.conservation if conservation else None
    scorer = further.scorer(
        variants.mutations, embedder, recipe.embedding.device, related, observed
    )
    announce_embedding(embedder, sites.mutations, variants.mutations)
    trained = fit(engine, embedder, reference, sites, recipe)
    annotation = annotate_changes(
        reference, embedder, variants.mutations, variants, workers=command_workers()
    )
    sources = Sources(scorer, trained.model, observed)
    return RunResult.of(rank(sources, annotation, choice, samples, shortlist).followed_by(trained))
