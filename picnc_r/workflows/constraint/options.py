"""The options of annotate, train, score and run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from picnc_r.core.errors import PicncError
from picnc_r.core.options import AtLeast, File, Source
from picnc_r.io.vcf import Vcf
from picnc_r.methods.genome.choice import Choice, find_samples, parse_region
from picnc_r.methods.genome.conservation import Cutoffs, WantedCutoffs
from picnc_r.methods.genome.sequences import Genome
from picnc_r.methods.proteins.embedder import Embedder
from picnc_r.methods.proteins.loading import load_embedder

VcfFile = Annotated[File, "variants: VCF or BCF"]
ConservationOption = Annotated[
    Sequence[Source] | None,
    "GERP's N and RS (.rates files, two bigWigs or a table), or one bigWig or bedGraph of GERP, "
    "phyloP or phastCons",
]
RelativesFiles = Annotated[
    Sequence[File] | None, "protein FASTA of other species: files, or folders of them"
]
Shortlist = Annotated[
    float, "percentile from which variants count as edit targets", AtLeast(0, 100)
]
EmbedderName = Literal["esm2", "unirep", "none"]
Device = Annotated[Literal["cpu", "cuda"], "where the embedder runs"]
ProtocolName = Literal["default", "paper"]
Negatives = Literal["unaligned", "unconserved", "variable"]


@dataclass(frozen=True, kw_only=True)
class Candidates:
    """A choice of the alleles."""

    region: Annotated[str | None, "only the alleles in CHROM:START-END, or on CHROM"] = None
    between: Annotated[
        Sequence[str] | None, "only the alleles in which two samples of the VCF differ: A,B"
    ] = None

    def choice(self, genome: Genome, vcf: Vcf | None) -> Choice:
        if self.between and vcf is None:
            raise PicncError("--between compares two samples of a VCF. Give --vcf.")
        return Choice(
            None if self.region is None else parse_region(self.region, genome),
            find_samples(self.between, vcf) if self.between and vcf else None,
            f" of {self.region}" * bool(self.region)
            + f" that differ between {' and '.join(self.between or ())}" * bool(self.between),
        )


@dataclass(frozen=True, kw_only=True)
class Embedding:
    """The protein model."""

    embedder: Annotated[EmbedderName, "protein model"] = "esm2"
    weights: Annotated[str | None, "its folder or, for ESM-2, its name on the hub"] = None
    device: Device = "cpu"

    def load(self) -> Embedder:
        return load_embedder(self.embedder, self.weights, self.device)


@dataclass(frozen=True, kw_only=True)
class ConservedSites:
    """What counts as conserved."""

    min_tree_size: Annotated[
        float | None,
        "a conserved site has N above this (default: a model's own, 5, or from the data)",
        AtLeast(0),
    ] = None
    min_conservation: Annotated[
        float | None,
        "and RS / N, or its single score, above this (default: likewise, with 0.95)",
        AtLeast(0),
    ] = None

    def wanted(self, usual: Cutoffs, *, adapt: bool = True) -> WantedCutoffs:
        return WantedCutoffs(self.min_tree_size, self.min_conservation, usual, adapt)


@dataclass(frozen=True)
class Design:
    """The labels and the size of the forests: what the two protocols differ in."""

    protocol: ProtocolName
    negatives: Negatives
    sites: int | Literal["all"]
    trees: int
    tree_sites: int
    most_folds: int | None  # where `folds` is not given
    unused_groups: tuple[str, ...] = ()  # a protein's mean embedding blurs the sites within it
    folds: int | None = None


DESIGNS = {
    "default": Design("default", "variable", 100_000, 100, 20_000, 5, ("protein",)),
    "paper": Design("paper", "unaligned", 500_000, 1000, 50_000, None),
}


def _by_protocol(text: str, name: str) -> str:
    ours, papers = (getattr(design, name) for design in DESIGNS.values())
    return f"{text} (default: {ours}; the paper's: {papers})"


@dataclass(frozen=True, kw_only=True)
class DesignOptions:
    """Training labels and the size of the forests."""

    protocol: Annotated[
        ProtocolName, "the best-supported ranking, or the paper's labels, forests and score"
    ] = "default"
    negatives: Annotated[
        Negatives | None,
        _by_protocol(
            "label 0: unaligned sites, both kinds, or aligned but variable ones", "negatives"
        ),
    ] = None
    sites: Annotated[
        int | Literal["all"] | None, _by_protocol("most training sites", "sites"), AtLeast(10)
    ] = None
    folds: Annotated[
        int | None,
        "groups of chromosomes to leave out (default: up to 5; the paper's: each by itself)",
        AtLeast(2),
    ] = None
    trees: Annotated[int | None, _by_protocol("trees in each forest", "trees"), AtLeast(1)] = None
    tree_sites: Annotated[
        int | None, _by_protocol("sites drawn for each tree", "tree_sites"), AtLeast(10)
    ] = None

    def design(self) -> Design:
        """The protocol's settings, except those that the user gave."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        return replace(DESIGNS[self.protocol], **given)


@dataclass(frozen=True, kw_only=True)
class Forests:
    """Trees and their features."""

    node_size: Annotated[int, "ranger's min.node.size", AtLeast(1)] = 100
    feature_share: Annotated[float, "share of the features tried at a split", AtLeast(0, 1)] = 1 / 3
    without: Annotated[
        Sequence[Literal["sift", "structure", "transposons", "mutagenesis", "protein"]],
        "feature groups to leave out",
    ] = ()
    tune: Annotated[bool, "choose trees and feature share on odd and even chromosomes"] = False
    ladder: Annotated[bool, "measure accuracy as feature groups are added"] = False
    importance: Annotated[bool, "measure each feature's corrected impurity importance"] = False
