"""The evidence that `validate` can be given."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from picnc_r.running.options import AtLeast, File, Source


@dataclass(frozen=True, kw_only=True)
class GeneEvidence:
    expression: Annotated[
        Sequence[Source], "RNA or protein abundance: a column of genes, and one for each tissue"
    ] = ()
    tissues: Annotated[Sequence[str], "columns to use (default: all that hold abundances)"] = ()
    go: Annotated[Source | None, "GO annotations: GAF, GMT or a table of genes and GO IDs"] = None
    ontology: Annotated[File | None, "OBO file, to map those to the terms of a slim"] = None
    slim: Annotated[
        str | None, "subset of the ontology, or 'all' (default: the file's own, or goslim_plant)"
    ] = None
    go_evidence: Annotated[Sequence[str], "evidence codes of the GAF to keep (default: all)"] = ()
    min_go_genes: Annotated[int, "fewest scored genes in a GO term", AtLeast(1)] = 20
    pathways: Annotated[Source | None, "PlantCyc table, GMT, or a table of gene and pathway"] = None
    min_pathway_genes: Annotated[int, "fewest scored genes in a pathway", AtLeast(1)] = 3
    background: Annotated[
        Literal["scored", "annotated"], "genes to compare with: all scored, or those with a term"
    ] = "scored"


@dataclass(frozen=True, kw_only=True)
class SiteEvidence:
    other_scores: Annotated[
        Source | None, "outside scores, by chrom pos [ref alt] or by gene aa_pos [alt_aa]"
    ] = None
    compare: Annotated[
        Sequence[str], "further columns of either table to test (default: all outside scores)"
    ] = ()
    lower: Annotated[Sequence[str], "those of them in which lower means more constrained"] = ()
    shared_sites: Annotated[bool, "use only the sites that have every score"] = False
    frequencies: Annotated[Source | None, "chrom pos [ref alt] maf, from another panel"] = None
    eqtl: Annotated[Source | None, "chrom, pos and a column of effects for each tissue"] = None
    chromatin: Annotated[Sequence[Source], "BED files of accessible regions, one a tissue"] = ()

    @property
    def needs_places(self) -> bool:
        tables = (self.other_scores, self.frequencies, self.eqtl, *self.chromatin)
        return any(table is not None for table in tables)
