"""A genome with its gene models and other annotations, ready to describe any coding change."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd

from picnc_r.engines.features import FeatureBlock
from picnc_r.io.sift import sift_layout
from picnc_r.io.vcf import Vcf
from picnc_r.running import journal
from picnc_r.running.options import File, Source
from picnc_r.variants.alleles import CodingVariants, read_variants
from picnc_r.variants.coding import Coding, translate
from picnc_r.variants.context import count_kmers, gc_and_kmer
from picnc_r.variants.genome import load_genome
from picnc_r.variants.mutations import Mutations
from picnc_r.variants.sift import Sift, load_sift
from picnc_r.variants.transcripts import choose_transcripts
from picnc_r.variants.transposons import CLASSES, Transposons, load_transposons

ALWAYS_SPLIT = ("mutation_type", "sift_score", "sift_class")
OPTIONAL_GROUPS = ("sift", "transposons")
_SIFT_CONSTRAINED = 0.05


@dataclass(frozen=True)
class GenomeInputs:
    genome: Annotated[File, "reference genome: FASTA"]
    genes: Annotated[File, "gene models: GFF3 or GTF"]
    _: KW_ONLY
    sift: Annotated[
        Source | None, "SIFT 4G database folder, table or VCF; VEP's VCF; or a table by residue"
    ] = None
    transposons: Annotated[File | None, "transposons: GFF, BED or RepeatMasker .out"] = None
    transcripts: Annotated[
        Source | None, "use only the listed transcripts, or the longest CDS of the listed genes"
    ] = None
    chromosomes: Annotated[Sequence[str] | None, "use only the genes on these sequences"] = None
    require_utrs: Annotated[bool, "keep only genes with both UTRs, as the paper does"] = False
    genetic_code: Annotated[
        int | None, "NCBI's translation table, for genes without a transl_table (default: 1)"
    ] = None
    keep_filtered: Annotated[bool, "also use the VCF's records that failed FILTER"] = False


@dataclass(frozen=True, eq=False)
class Reference:
    coding: Coding
    sift: Sift | None
    transposons: Transposons | None
    keep_filtered: bool = False

    def variants(self, vcf: Vcf) -> CodingVariants:
        return read_variants(vcf, self.coding, keep_filtered=self.keep_filtered)

    @cached_property
    def _kmer_counts(self) -> np.ndarray:
        return count_kmers(self.coding.genome)

    @property
    def absent_groups(self) -> list[str]:
        return [group for group in OPTIONAL_GROUPS if getattr(self, group) is None]

    def annotations(self, mutations: Mutations) -> dict[str, np.ndarray]:
        """gc, kmer and, where given, sift (NaN if unknown) and the transposon classes."""
        coordinates = self.coding.coordinates_of(mutations.site)
        context = gc_and_kmer(self.coding.genome.bases(), self._kmer_counts, coordinates)
        columns = {"gc": context[:, 0].astype(np.int64), "kmer": context[:, 1]}
        if self.sift:
            columns["sift"] = self.sift.of(mutations)
        if self.transposons:
            columns |= dict(zip(CLASSES, self.transposons.at(coordinates).T, strict=True))
        return columns

    def features(self, mutations: Mutations) -> list[FeatureBlock]:
        return genomic_features(self.annotations(mutations), mutations.consequence)

    def gene_table(self) -> pd.DataFrame:
        columns = ["gene", "gene_name", "transcript", "chrom", "cds_length", "problem", "excluded"]
        genes = self.coding.genes[columns].replace({"problem": "", "excluded": ""}, None)
        return genes[genes["excluded"] != "gene_not_selected"].reset_index(drop=True)


def genomic_features(known: dict[str, np.ndarray], consequence: np.ndarray) -> list[FeatureBlock]:
    """The features that need no embedder. What was not given reads as 'nothing found'."""
    nothing = np.zeros(len(consequence))
    sift = np.nan_to_num(known.get("sift", nothing + 1), nan=1)
    groups: dict[str, dict[str, np.ndarray]] = {
        "type": {"mutation_type": consequence % 3},  # a start loss is missense
        "sift": {"sift_score": sift, "sift_class": sift <= _SIFT_CONSTRAINED},
        "structure": {name: known[name] for name in ("gc", "kmer")},
        "transposons": {name: known.get(name, nothing) for name in CLASSES},
    }
    return [
        FeatureBlock(group, list(columns), np.stack(list(columns.values()), 1, dtype=np.float32))
        for group, columns in groups.items()
    ]


def load_reference(inputs: GenomeInputs, vcf: Vcf | None) -> Reference:
    """Without --sift, the scores in the VCF's own SIFTINFO or CSQ field are used."""
    journal.note(f"Reading {Path(inputs.genome).name} and {Path(inputs.genes).name}")
    genome, genes = load_genome(Path(inputs.genome)), Path(inputs.genes)
    models = choose_transcripts(
        genes,
        genome,
        inputs.transcripts,
        inputs.chromosomes,
        inputs.require_utrs,
        inputs.genetic_code,
    )
    coding = translate(models, genome, genes)
    sift = load_sift(inputs.sift, coding) if inputs.sift is not None else None
    if sift is None and vcf and sift_layout(vcf):
        sift = load_sift(vcf, coding)
    transposons = load_transposons(Path(inputs.transposons), genome) if inputs.transposons else None
    return Reference(coding, sift, transposons, inputs.keep_filtered)
