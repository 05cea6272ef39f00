"""The `train` command."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from picnc_r.constraint.estimate import announce_embedding
from picnc_r.constraint.fitting import Recipe, fit, prepare_sites, require_labels
from picnc_r.constraint.options import ConservationOption, RelativesFiles
from picnc_r.constraint.reference import GenomeInputs, load_reference
from picnc_r.homology.relatives import Relatives
from picnc_r.io.vcf import Vcf
from picnc_r.running.command import command
from picnc_r.running.options import File
from picnc_r.running.result import Result
from picnc_r.variants.conservation import ConservationFiles, LabelSource


@command
def train(
    inputs: GenomeInputs,
    conservation: ConservationOption = None,
    vcf: Annotated[File | None, "variants whose sites are kept out of training"] = None,
    *,
    relatives: RelativesFiles = None,
    recipe: Recipe,
) -> Result:
    """Train forests that predict conservation at coding sites, leaving chromosomes out."""
    require_labels(conservation, relatives)
    engine, embedder = recipe.load_engine_and_embedder()
    calls = Vcf(Path(vcf)) if vcf else None
    reference = load_reference(inputs, None)
    variants = reference.variants(calls) if calls else None
    labels: LabelSource
    if conservation:
        labels = ConservationFiles(conservation)
    else:
        labels = Relatives.open(relatives or (), reference.coding)
    sites = prepare_sites(reference, labels, variants, recipe)
    announce_embedding(embedder, sites.mutations)
    trained = fit(engine, embedder, reference, sites, recipe)
    return replace(trained, summary=" ".join([trained.summary, *trained.model.caveats]))
