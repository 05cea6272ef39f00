"""The `run` command."""

from pathlib import Path

from picnc_r.constraint.annotation import annotate_changes, nonsynonymous_variants
from picnc_r.constraint.estimate import announce_embedding
from picnc_r.constraint.fitting import Recipe, fit, prepare_sites, require_labels
from picnc_r.constraint.options import ConservationOption, RelativesFiles, Shortlist, VcfFile
from picnc_r.constraint.ranking import Scorer, rank
from picnc_r.constraint.reference import GenomeInputs, load_reference
from picnc_r.homology.relatives import Relatives
from picnc_r.io.vcf import Vcf
from picnc_r.running.command import command
from picnc_r.running.result import Result
from picnc_r.variants.conservation import ConservationFiles


@command
def run(
    inputs: GenomeInputs,
    vcf: VcfFile,
    conservation: ConservationOption = None,
    *,
    relatives: RelativesFiles = None,
    recipe: Recipe,
    listing: Shortlist,
) -> Result:
    """Train forests on a genome's monomorphic sites, then rank its nonsynonymous variants."""
    require_labels(conservation, relatives)
    engine, embedder = recipe.load_engine_and_embedder()
    calls = Vcf(Path(vcf))
    reference = load_reference(inputs, calls)
    variants = nonsynonymous_variants(calls, reference)
    related = Relatives.open(relatives, reference.coding) if relatives else None
    labels = ConservationFiles(conservation) if conservation else related
    assert labels
    sites = prepare_sites(reference, labels, variants, recipe)
    announce_embedding(embedder, sites.mutations, variants.mutations)
    trained = fit(engine, embedder, reference, sites, recipe)
    annotation = annotate_changes(reference, embedder, variants.mutations, variants)
    scorer = Scorer(embedder, trained.model, related, sites.conservation if conservation else None)
    return rank(scorer, annotation, calls, listing.shortlist).followed_by(trained)
