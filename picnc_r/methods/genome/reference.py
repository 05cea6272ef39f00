"""A genome with its gene models and other annotations, ready to describe any coding change."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.core.cache import Workspace
from picnc_r.core.options import File, Source
from picnc_r.core.workers import Workers
from picnc_r.io.site_scores import sift_layout
from picnc_r.io.vcf import Vcf
from picnc_r.methods.genome.annotations import (
    CLASSES,
    Sift,
    Transposons,
    count_kmers,
    gc_and_kmer,
    load_sift,
    load_transposons,
)
from picnc_r.methods.genome.choice import Choice
from picnc_r.methods.genome.coding import Coding, translate
from picnc_r.methods.genome.mutations import CONSEQUENCES, Mutations
from picnc_r.methods.genome.sequences import load_genome
from picnc_r.methods.genome.transcripts import choose_transcripts
from picnc_r.methods.genome.variants import CodingVariants, read_variants
from picnc_r.methods.proteins.embedder import FeatureBlock

ALWAYS_SPLIT = ("mutation_type", "sift_score", "sift_class")
OPTIONAL_GROUPS = ("sift", "transposons")
_SIFT_CONSTRAINED = 0.05
_MUTATION_TYPES = {"missense": 0, "start_lost": 0, "stop_gained": 1, "stop_lost": 2}  # the paper's


@dataclass(frozen=True, eq=False)
class Reference:
    coding: Coding
    sift: Sift | None
    transposons: Transposons | None
    kmer_counts: Callable[[], np.ndarray]
    keep_filtered: bool = False

    def variants(
        self, vcf: Vcf, choice: Choice | None = None, *, snvs_alone: bool = False
    ) -> CodingVariants:
        return read_variants(
            vcf, self.coding, keep_filtered=self.keep_filtered, snvs_alone=snvs_alone, choice=choice
        )

    @property
    def absent_groups(self) -> list[str]:
        return [group for group in OPTIONAL_GROUPS if getattr(self, group) is None]

    def annotations(self, mutations: Mutations) -> dict[str, np.ndarray]:
        """gc, kmer and, where given, sift (NaN if unknown) and the transposon classes."""
        coordinates = self.coding.coordinates_of(mutations.site)
        context = gc_and_kmer(self.coding.genome.bases(), self.kmer_counts(), coordinates)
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
        genes = self.coding.genes.loc[self.coding.is_main, [*columns, "isoforms"]]
        genes = genes.replace({"problem": "", "excluded": ""}, None)
        return genes[genes["excluded"] != "gene_not_selected"].reset_index(drop=True)


def genomic_features(known: dict[str, np.ndarray], consequence: np.ndarray) -> list[FeatureBlock]:
    """The features that need no embedder. What was not given reads as 'nothing found'."""
    nothing = np.zeros(len(consequence))
    sift = np.nan_to_num(known.get("sift", nothing + 1), nan=1)
    groups: dict[str, dict[str, np.ndarray]] = {
        "type": {
            "mutation_type": np.array([_MUTATION_TYPES[c] for c in CONSEQUENCES])[consequence]
        },
        "sift": {"sift_score": sift, "sift_class": sift <= _SIFT_CONSTRAINED},
        "structure": {name: known[name] for name in ("gc", "kmer")},
        "transposons": {name: known.get(name, nothing) for name in CLASSES},
    }
    return [
        FeatureBlock(group, list(columns), np.stack(list(columns.values()), 1, dtype=np.float32))
        for group, columns in groups.items()
    ]


def read_reference(
    genome: File,
    genes: File,
    *,
    sift: Source | None = None,
    transposons: File | None = None,
    transcripts: Source | None = None,
    chromosomes: Sequence[str] | None = None,
    require_utrs: bool = False,
    genetic_code: int | None = None,
    isoforms: bool = True,
    keep_filtered: bool = False,
    vcf: Vcf | None = None,
    workspace: Workspace | None = None,
) -> Reference:
    """Read a genome and translate its genes.

    Parameters
    ----------
    genome, genes : the FASTA file, and the gene models in GFF3 or GTF.
    sift, transposons : further annotations of sites, for the forests.
    transcripts, chromosomes, require_utrs : which genes and isoforms to use.
    genetic_code : NCBI's translation table, for genes that state none.
    isoforms : whether to keep all of a gene's isoforms, or only the longest, as the paper does.
    keep_filtered : whether `Reference.variants` uses records that failed FILTER.
    vcf : without `sift`, the scores in its SIFTINFO or CSQ field are used.
    workspace : where the packed genome lies; by default a temporary folder.
    """
    log.note(f"Reading {Path(genome).name} and {Path(genes).name}")
    bases, path = load_genome(Path(genome), workspace), Path(genes)
    models = choose_transcripts(
        path, bases, transcripts, chromosomes, require_utrs, genetic_code, isoforms
    )
    coding = translate(models, bases, path)
    scores = load_sift(sift, coding) if sift is not None else None
    if scores is None and vcf and sift_layout(vcf):
        scores = load_sift(vcf, coding)
    elements = load_transposons(Path(transposons), bases) if transposons else None
    workers = vcf.workers if vcf else Workers(1)  # they count while the VCF is read
    kmer_counts = workers.meanwhile(partial(count_kmers, coding.genome))
    return Reference(coding, scores, elements, kmer_counts, keep_filtered)
