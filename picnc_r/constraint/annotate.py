"""The `annotate` command."""

from pathlib import Path

from picnc_r.constraint.annotation import annotate_changes, nonsynonymous_variants
from picnc_r.constraint.estimate import announce_embedding
from picnc_r.constraint.evidence import Alignments
from picnc_r.constraint.options import Embedding, RelativesFiles, VcfFile
from picnc_r.constraint.reference import GenomeInputs, load_reference
from picnc_r.homology.relatives import Relatives
from picnc_r.io.vcf import Vcf
from picnc_r.report.variants import annotation_sections
from picnc_r.running.command import command
from picnc_r.running.result import Result


@command
def annotate(
    inputs: GenomeInputs, vcf: VcfFile, *, relatives: RelativesFiles = None, embedding: Embedding
) -> Result:
    """Give each nonsynonymous variant of a VCF its consequence and PICNC's features."""
    embedder = embedding.load()
    calls = Vcf(Path(vcf))
    reference = load_reference(inputs, calls)
    variants = nonsynonymous_variants(calls, reference)
    related = Relatives.open(relatives, reference.coding) if relatives else None
    announce_embedding(embedder, variants.mutations)
    annotation = annotate_changes(reference, embedder, variants.mutations, variants)
    columns = Alignments(related).evidence(annotation)[0].columns if related else {}
    table = annotation.table.assign(**columns).iloc[annotation.file_order].reset_index(drop=True)
    return Result(
        f"Annotated {len(table):,} nonsynonymous variants in {table['gene'].nunique():,} genes; "
        f"{len(variants.skipped):,} other alleles are listed in skipped.tsv.",
        {"variants": table, **annotation.side_tables()},
        annotation_sections(table, variants.reasons),
        {"features": annotation.write_all_features},
    )
