"""The `run` command."""

from pathlib import Path

from picnc_r.constraint.annotation import annotate_changes, nonsynonymous_variants
from picnc_r.constraint.estimate import announce_embedding
from picnc_r.constraint.fitting import Recipe, fit, prepare_sites
from picnc_r.constraint.options import ConservationFiles, Shortlist, VcfFile
from picnc_r.constraint.ranking import rank
from picnc_r.constraint.reference import GenomeInputs, load_reference
from picnc_r.engines.forest.choice import forest_engine
from picnc_r.io.vcf import Vcf
from picnc_r.running.command import command
from picnc_r.running.result import Result


@command
def run(
    inputs: GenomeInputs,
    vcf: VcfFile,
    conservation: ConservationFiles,
    recipe: Recipe,
    listing: Shortlist,
) -> Result:
    """Train on a genome's monomorphic sites, then rank its nonsynonymous variants."""
    engine, embedder = forest_engine(recipe.common.engine), recipe.embedding.load()
    calls = Vcf(Path(vcf))
    reference = load_reference(inputs, calls)
    variants = nonsynonymous_variants(calls, reference)
    observed, sites = prepare_sites(reference, conservation, variants, recipe)
    announce_embedding(embedder, sites.mutations, variants.mutations)
    trained = fit(engine, embedder, reference, sites, recipe)
    annotation = annotate_changes(reference, embedder, variants.mutations, variants)
    return rank(trained.model, annotation, calls, observed, listing.shortlist).followed_by(trained)
