"""Option groups of the diallel commands."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from picnc_r.core.options import AtLeast, Source

Classifier = Literal["svm", "lda", "rf", "pls-lda", "pls-rf"]
Transform = Literal["auto", "log10", "log2-cpm", "none"]
Amount = Literal["auto", "all", "genotype", "ratio", "none"]

Profiles = Annotated[Source, "levels of any omics features; samples in rows or in columns"]
Samples = Annotated[Source, "table with the columns sample, genotype, mother and father"]
Batch = Annotated[Sequence[str], "columns of --samples that shift the profiles, such as the day"]
Only = Annotated[str | None, "COLUMN=VALUE: analyse only those rows"]
Design = Annotated[Sequence[str], "columns that shift the trait, such as the block"]


@dataclass(frozen=True, kw_only=True)
class Scaling:
    """Scale of the profiles."""

    transform: Annotated[Transform, "how levels are brought to a log scale"] = "auto"
    amount: Annotated[
        Amount, "bring each sample to the level of all, or of its genotype; or by the paper's ratio"
    ] = "auto"


@dataclass(frozen=True, kw_only=True)
class Testing:
    """Inheritance classes."""

    batch: Batch = ()
    only: Only = None
    alpha: Annotated[
        float, "false discovery rate at which a hybrid differs from a parent", AtLeast(0, 1)
    ] = 0.05


@dataclass(frozen=True, kw_only=True)
class Validation:
    """Cross-validation."""

    protocol: Annotated[
        Literal["hybrids", "paper"], "hold out whole hybrids, or single replicates as published"
    ] = "hybrids"
    repeats: Annotated[
        int | None,
        "random splits (default: 25 for classes; 500 for a trait, or 100 above 40 hybrids)",
        AtLeast(2),
    ] = None
    classifiers: Annotated[Sequence[Classifier], "classifiers to try"] = get_args(Classifier)


@dataclass(frozen=True, kw_only=True)
class TraitTest:
    """The test of the trait."""

    design: Design = ()
    permutations: Annotated[int, "shuffles of the trait behind each p", AtLeast(19)] = 199
