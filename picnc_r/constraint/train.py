"""The `train` command."""

from pathlib import Path
from typing import Annotated

from picnc_r.constraint.estimate import announce_embedding
from picnc_r.constraint.fitting import Recipe, fit, prepare_sites
from picnc_r.constraint.options import ConservationFiles
from picnc_r.constraint.reference import GenomeInputs, load_reference
from picnc_r.engines.forest.choice import forest_engine
from picnc_r.io.vcf import Vcf
from picnc_r.running.command import command
from picnc_r.running.options import File
from picnc_r.running.result import Result


@command
def train(
    inputs: GenomeInputs,
    conservation: ConservationFiles,
    vcf: Annotated[File | None, "variants whose sites are kept out of training"] = None,
    *,
    recipe: Recipe,
) -> Result:
    """Train forests that predict conservation at coding sites, leaving out each chromosome."""
    engine, embedder = forest_engine(recipe.common.engine), recipe.embedding.load()
    calls = Vcf(Path(vcf)) if vcf else None
    reference = load_reference(inputs, None)
    variants = reference.variants(calls) if calls else None
    _, sites = prepare_sites(reference, conservation, variants, recipe)
    announce_embedding(embedder, sites.mutations)
    return fit(engine, embedder, reference, sites, recipe)
