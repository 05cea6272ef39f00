"""Features of many mutations, computed in shards and kept on disk at their own level."""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from picnc_r.core.cache import written_whole
from picnc_r.core.memory import slices
from picnc_r.core.workers import ALL_CORES, RunsIn, Workers
from picnc_r.io.tsv import StoredTable
from picnc_r.methods.genome.mutations import Mutations
from picnc_r.methods.genome.reference import Reference, genomic_features
from picnc_r.methods.genome.variants import CodingVariants
from picnc_r.methods.proteins.embedder import Embedder, FeatureBlock, ProteinChanges

_RESIDUES_A_SHARD, _RESIDUES_WITHOUT_A_MODEL = 25_000, 250_000


@dataclass(frozen=True)
class StoredBlock:
    """A FeatureBlock's description. Each shard has a file of its values, and one of its index."""

    label: str
    group: str
    names: tuple[str, ...]
    indexed: bool


@dataclass(frozen=True, eq=False)
class FeatureStore:
    folder: Path
    bounds: np.ndarray  # each shard's first row, then the number of rows
    blocks: Sequence[StoredBlock]
    names: Sequence[str]  # the columns that `take` gives

    @property
    def groups(self) -> dict[str, str]:
        """Each column's feature group."""
        group = {name: block.group for block in self.blocks for name in block.names}
        return {name: group[name] for name in self.names}

    def select(self, names: Sequence[str]) -> "FeatureStore":
        return replace(self, names=list(names))

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The features of some rows, which must rise. Files are mapped only while in use."""
        matrix = np.empty((len(rows), len(self.names)), np.float32)
        edges = np.searchsorted(rows, self.bounds)
        for shard in np.flatnonzero(np.diff(edges)).tolist():
            mine = slice(edges[shard], edges[shard + 1])
            for block, runs in self._runs.items():
                values = self._open(shard, block).take(rows[mine] - self.bounds[shard])
                for source, target in runs:
                    matrix[mine, target] = values[:, source]
        return matrix

    def _open(self, shard: int, block: StoredBlock) -> FeatureBlock:
        stem = self.folder / f"{shard}-{block.label}"
        values = np.load(f"{stem}.npy", mmap_mode="r")
        index = np.load(f"{stem}-index.npy", mmap_mode="r") if block.indexed else None
        return FeatureBlock(block.group, block.names, values, index)

    @cached_property
    def _runs(self) -> dict[StoredBlock, list[tuple[slice, slice]]]:
        """For each block, the stretches of its columns and where they go."""
        home = {name: (b, i) for b in self.blocks for i, name in enumerate(b.names)}
        runs: dict[StoredBlock, list[tuple[slice, slice]]] = {}
        keyed = [(home[name][0], home[name][1] - at, at) for at, name in enumerate(self.names)]
        for (block, shift), members in itertools.groupby(keyed, lambda item: item[:2]):
            places = [at for *_, at in members]
            start, stop = places[0], places[-1] + 1
            runs.setdefault(block, []).append(
                (slice(start + shift, stop + shift), slice(start, stop))
            )
        return runs


def compute_features(
    reference: Reference,
    embedder: Embedder,
    mutations: Mutations,
    name: str,
    workers: Workers = ALL_CORES,
) -> FeatureStore:
    """The paper's features of each mutation, stored in the genome's scratch folder.

    Parameters
    ----------
    reference, embedder : give the genomic features, and those of the protein.
    mutations : in site order.
    name : what the mutations are, for the progress bar.
    workers : embed one shard each.
    """
    scratch = reference.coding.genome.workspace.folder
    content = [embedder.identity.encode(), mutations.site.tobytes(), mutations.base.tobytes()]
    content.append(mutations.residues[1].tobytes())
    folder = scratch / f"{name}-{hashlib.sha256(b''.join(content)).hexdigest()[:10]}"
    folder.mkdir(exist_ok=True)
    size = _RESIDUES_A_SHARD if embedder.seconds(1, 1) else _RESIDUES_WITHOUT_A_MODEL
    bounds = _shard_bounds(mutations, size)
    shards = [mutations[start:stop] for start, stop in itertools.pairwise(bounds)]
    if not shards:
        groups = feature_groups(embedder)
        blocks = [StoredBlock(name, group, (name,), False) for name, group in groups.items()]
        return FeatureStore(folder, bounds, blocks, list(groups))
    for number, features in enumerate(workers.streamed(reference.features, shards)):
        genomic = _save(features, folder, number, "genomic")
    tasks = [(number, shard.protein_changes()) for number, shard in enumerate(shards)]
    embed = partial(_embed, embedder, folder, Workers(workers.cores))
    runs_in: RunsIn = "gpu" if embedder.device == "cuda" else "compiled"
    resume = f"{folder.name}-{scratch.name}"  # a finished shard is its files in this folder
    blocks = (
        genomic + workers.run_tasks(embed, tasks, f"Embedding {name}", runs_in, resume=resume)[0]
    )
    return FeatureStore(folder, bounds, blocks, [n for block in blocks for n in block.names])


def feature_groups(embedder: Embedder) -> dict[str, str]:
    """Every feature that a model on this embedder can have, and its group."""
    first = np.zeros(1, np.int32)
    blocks = genomic_features({"gc": first, "kmer": first}, first)
    blocks += embedder.embed(ProteinChanges(["MK"], first, first, np.array([ord("A")], np.uint8)))
    return {name: block.group for block in blocks for name in block.names}


def _shard_bounds(mutations: Mutations, size: int) -> np.ndarray:
    """Whole proteins, of about so many residues in all."""
    genes, first_row = np.unique(mutations.gene, return_index=True)
    shard = np.cumsum(mutations.coding.column("protein_length")[genes]) // size
    return np.append(first_row[np.diff(shard, prepend=-1) > 0], len(mutations))


def _embed(
    embedder: Embedder, folder: Path, workers: Workers, task: tuple[int, ProteinChanges]
) -> list[StoredBlock]:
    shard, changes = task
    return _save(embedder.embed(changes, workers), folder, shard, "embedded")


def _save(blocks: Sequence[FeatureBlock], folder: Path, shard: int, kind: str) -> list[StoredBlock]:
    stored = []
    for number, block in enumerate(blocks):
        label, arrays = f"{kind}{number}", {"": block.values}
        if block.index is not None:
            used, index = np.unique(block.index, return_inverse=True)
            arrays = {"": block.values[used], "-index": index.astype(np.int32)}
        for ending, array in arrays.items():
            with written_whole(folder / f"{shard}-{label}{ending}.npy") as file:
                np.save(file, np.ascontiguousarray(array))
        stored.append(StoredBlock(label, block.group, tuple(block.names), block.index is not None))
    return stored


# --- Annotated variants: what annotate saves, and what score and run rank.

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
        blocks = (self.mutations[block] for block in slices(max(len(rows), 1), _ROWS_A_BLOCK))
        context = pd.concat(
            map(pd.DataFrame, map(self.reference.annotations, blocks)), ignore_index=True
        )
        if "sift" in context:
            context["sift"] = context["sift"].where(self.is_single)
        summary = self.features.select(self.summary_features).take(rows)
        described = pd.DataFrame(summary, columns=self.summary_features).where(
            self.is_single, axis=0
        )
        changes = self.variants.table if self.variants else self.mutations.named_table()
        table = pd.concat([changes.drop(columns="id", errors="ignore"), context, described], axis=1)
        table.insert(4, "id", changes.get("id", "."))
        return table

    @cached_property
    def is_single(self) -> pd.Series:
        """By row: whether it changes one residue, so that its mutation is no mere stand-in."""
        wider = self.variants.effects.index if self.variants else ()
        return pd.Series(~pd.RangeIndex(len(self.mutations)).isin(wider))

    @cached_property
    def file_order(self) -> np.ndarray:
        """The rows in the VCF's order or, without one, in the genome's."""
        if self.variants:
            return np.argsort(self.variants.allele, kind="stable")
        return np.argsort(self.reference.coding.coordinates_of(self.mutations.site), kind="stable")

    def side_tables(self) -> dict[str, pd.DataFrame | StoredTable]:
        tables: dict[str, pd.DataFrame | StoredTable] = {}
        if variants := self.variants:
            tables["skipped"] = variants.skipped
            if (self.reference.coding.genes["isoforms"] > 1).any():
                tables["isoforms"] = variants.isoform_table.reset_index(drop=True)
            if variants.pools is not None:
                tables["pools"] = variants.pools
        return tables | {"genes": self.reference.gene_table()}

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
        self._write_features(
            folder / "variants.parquet", _KEY, names, np.flatnonzero(self.is_single)
        )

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


def annotate_changes(
    reference: Reference,
    embedder: Embedder,
    mutations: Mutations,
    variants: CodingVariants | None,
    name: str = "variants",
    workers: Workers = ALL_CORES,
) -> Annotation:
    """The mutations with their features. `variants` holds their alleles, if a VCF gave them."""
    features = compute_features(reference, embedder, mutations, name, workers)
    return Annotation(reference, mutations, variants, features, list(embedder.summary))
