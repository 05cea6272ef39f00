"""Features of many mutations, computed in shards and kept on disk at their own level."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from picnc_r.constraint.reference import Reference, genomic_features
from picnc_r.engines.features import FeatureBlock
from picnc_r.proteins.embedder import Embedder, ProteinChanges
from picnc_r.running import journal
from picnc_r.running.cache import written_whole
from picnc_r.running.tasks import run_tasks
from picnc_r.variants.mutations import Mutations

_RESIDUES_A_SHARD = 25_000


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
    reference: Reference, embedder: Embedder, mutations: Mutations, name: str
) -> FeatureStore:
    """`mutations` are in site order. `name` says what they are, and is unique in a command."""
    folder = journal.active().workspace.folder / f"{name}-{journal.state()}"
    folder.mkdir(exist_ok=True)
    bounds = _shard_bounds(mutations)
    shards = [mutations[start:stop] for start, stop in itertools.pairwise(bounds)]
    for number, shard in enumerate(shards):
        genomic = _save(reference.features(shard), folder, number, "genomic")
    tasks = [(number, shard.protein_changes()) for number, shard in enumerate(shards)]
    embed = partial(_embed, embedder, folder)
    blocks = genomic + run_tasks(embed, tasks, f"Embedding {name}", resume=name)[0]
    return FeatureStore(folder, bounds, blocks, [n for block in blocks for n in block.names])


def feature_groups(embedder: Embedder) -> dict[str, str]:
    """Every feature that a model on this embedder can have, and its group."""
    first = np.zeros(1, np.int32)
    blocks = genomic_features({"gc": first, "kmer": first}, first)
    blocks += embedder.embed(ProteinChanges(["MK"], first, first, np.array([ord("A")], np.uint8)))
    return {name: block.group for block in blocks for name in block.names}


def embedding_seconds(embedder: Embedder, *sets: Mutations) -> float:
    genes = np.unique(np.concatenate([np.unique(mutations.gene) for mutations in sets]))
    residues = int(sets[0].coding.column("protein_length")[genes].sum())
    return embedder.seconds(residues, sum(map(len, sets))) / journal.active().common.cores


def _shard_bounds(mutations: Mutations) -> np.ndarray:
    """Whole proteins, as many as make a shard."""
    genes, first_row = np.unique(mutations.gene, return_index=True)
    shard = np.cumsum(mutations.coding.column("protein_length")[genes]) // _RESIDUES_A_SHARD
    return np.append(first_row[np.diff(shard, prepend=-1) > 0], len(mutations))


def _embed(embedder: Embedder, folder: Path, task: tuple[int, ProteinChanges]) -> list[StoredBlock]:
    shard, changes = task
    return _save(embedder.embed(changes), folder, shard, "embedded")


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
