"""Annotated variants: what annotate saves, and what score and run rank."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from picnc_r.constraint.feature_store import FeatureStore, compute_features
from picnc_r.constraint.reference import Reference
from picnc_r.errors import PicncError
from picnc_r.io.stored_table import StoredTable
from picnc_r.io.vcf import Vcf
from picnc_r.proteins.embedder import Embedder
from picnc_r.running.tasks import slices
from picnc_r.variants.alleles import CodingVariants
from picnc_r.variants.mutations import Mutations

_ROWS_A_BLOCK = 50_000
_KEY = ["chrom", "pos", "ref", "alt", "gene"]


@dataclass(frozen=True, eq=False)
class Annotation:
    reference: Reference
    mutations: Mutations
    variants: CodingVariants | None  # None for every possible change, which has no VCF
    features: FeatureStore
    summary_features: list[str]

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each mutation, in site order. Alleles are spelled as in the VCF."""
        rows = np.arange(len(self.mutations))
        blocks = (self.mutations[block] for block in slices(len(rows), _ROWS_A_BLOCK))
        context = pd.concat(
            map(pd.DataFrame, map(self.reference.annotations, blocks)), ignore_index=True
        )
        summary = self.features.select(self.summary_features).take(rows)
        table = pd.concat(
            [self.mutations.table(), context, pd.DataFrame(summary, columns=self.summary_features)],
            axis=1,
        )
        table.insert(4, "id", ".")
        if self.variants:
            table = table.assign(**dict(self.variants.alleles.drop(columns="allele").items()))
        return table

    @cached_property
    def file_order(self) -> np.ndarray:
        """The rows in the VCF's order or, without one, in the genome's."""
        if self.variants:
            return np.argsort(self.variants.alleles["allele"].to_numpy(), kind="stable")
        return np.argsort(self.reference.coding.coordinates_of(self.mutations.site), kind="stable")

    def side_tables(self) -> dict[str, pd.DataFrame | StoredTable]:
        genes = {"genes": self.reference.gene_table()}
        return {"skipped": self.variants.skipped, **genes} if self.variants else genes

    def write_protein_features(self, folder: Path) -> None:
        """A row for each gene that has a variant."""
        names = [name for name, group in self.features.groups.items() if group == "protein"]
        if names:
            rows = np.unique(self.mutations.gene, return_index=True)[1]
            self._write_features(folder / "proteins.parquet", ["gene"], names, rows)

    def write_all_features(self, folder: Path) -> None:
        self.write_protein_features(folder)
        left_out = ["protein", *self.reference.absent_groups]
        names = [name for name, group in self.features.groups.items() if group not in left_out]
        self._write_features(folder / "variants.parquet", _KEY, names, np.arange(len(self.table)))

    def _write_features(
        self, path: Path, key: list[str], names: list[str], rows: np.ndarray
    ) -> None:
        def block(part: np.ndarray) -> pa.Table:
            values = np.asfortranarray(self.features.select(names).take(part))
            labels = (pa.array(self.table[name].iloc[part]) for name in key)
            return pa.table([*labels, *values.T], names=[*key, *names])

        path.parent.mkdir(exist_ok=True)
        with pyarrow.parquet.ParquetWriter(
            path, block(rows[:1]).schema, use_dictionary=key
        ) as file:
            for part in slices(len(rows), _ROWS_A_BLOCK):
                file.write_table(block(rows[part]))


def nonsynonymous_variants(vcf: Vcf, reference: Reference) -> CodingVariants:
    variants = reference.variants(vcf)
    if not len(variants.mutations):
        reasons = ", ".join(f"{why}: {number:,}" for why, number in variants.reasons.most_common())
        raise PicncError(f"{vcf.name} has no nonsynonymous SNP in the chosen genes ({reasons}).")
    return variants


def annotate_changes(
    reference: Reference,
    embedder: Embedder,
    mutations: Mutations,
    variants: CodingVariants | None,
    name: str = "variants",
) -> Annotation:
    features = compute_features(reference, embedder, mutations, name)
    return Annotation(reference, mutations, variants, features, list(embedder.summary))
