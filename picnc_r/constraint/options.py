"""The options of annotate, train, score and run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from picnc_r.proteins.embedder import Embedder
from picnc_r.proteins.loading import load_embedder
from picnc_r.running.options import AtLeast, File, Source

VcfFile = Annotated[File, "variants: VCF or BCF"]
ConservationFiles = Annotated[
    Sequence[Source],
    "a folder of SEQUENCE.rates files, two bigWigs (N, then RS), or a table chrom start end N RS",
]
Device = Annotated[Literal["cpu", "cuda"], "where the embedder runs"]
Negatives = Literal["unaligned", "unconserved", "variable"]


@dataclass(frozen=True, kw_only=True)
class Embedding:
    embedder: Annotated[Literal["esm2", "unirep", "none"], "protein model"] = "esm2"
    weights: Annotated[str | None, "its folder or, for ESM-2, its name on the hub"] = None
    device: Device = "cpu"

    def load(self) -> Embedder:
        return load_embedder(self.embedder, self.weights, self.device)


@dataclass(frozen=True, kw_only=True)
class Labels:
    min_tree_size: Annotated[float, "a conserved site has N above this", AtLeast(0)] = 5.0
    min_conservation: Annotated[float, "and RS / N above this", AtLeast(0, 1)] = 0.95
    negatives: Annotated[
        Negatives, "label 0: unaligned sites (the paper), aligned but variable ones, or both"
    ] = "unaligned"
    sites: Annotated[int | Literal["all"], "most training sites", AtLeast(10)] = 500_000
    folds: Annotated[
        int | None, "groups of chromosomes to leave out (default: each by itself)", AtLeast(2)
    ] = None


@dataclass(frozen=True, kw_only=True)
class Forests:
    trees: Annotated[int, "trees in each forest", AtLeast(1)] = 1000
    tree_sites: Annotated[int, "sites drawn for each tree", AtLeast(10)] = 50_000
    node_size: Annotated[int, "ranger's min.node.size", AtLeast(1)] = 100
    feature_share: Annotated[float, "share of the features tried at a split", AtLeast(0, 1)] = 1 / 3
    without: Annotated[
        Sequence[Literal["sift", "structure", "transposons", "mutagenesis", "protein"]],
        "feature groups to leave out",
    ] = ()
    tune: Annotated[bool, "choose trees and feature share on odd and even chromosomes"] = False
    ladder: Annotated[bool, "measure accuracy as feature groups are added"] = False
    importance: Annotated[bool, "measure each feature's corrected impurity importance"] = False


@dataclass(frozen=True, kw_only=True)
class Shortlist:
    shortlist: Annotated[
        float, "percentile from which variants count as edit targets and as load", AtLeast(0, 100)
    ] = 90.0
