"""Search proteins against the relatives with DIAMOND, and cache a diverse choice of the hits."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

from picnc_r.core import log
from picnc_r.core.cache import Workspace
from picnc_r.core.workers import Workers
from picnc_r.methods.homology.alignment import MOST_ROWS, diverse, rows_of_hits
from picnc_r.methods.homology.database import Database, diamond
from picnc_r.methods.homology.store import Store

# A least score, unlike an E-value, and one algorithm and block size make a hit depend neither on
# the other relatives nor on the other proteins searched.
_SETTINGS = ["--min-score", "40", "--masking", "0", "--algo", "1", "--block-size", "0.2"]
_SETTINGS += ["--index-chunks", "1", "--outfmt", "6", "qseqid", "score", "sseqid", "qstart", "btop"]
_SETTINGS += ["--ignore-warnings"]  # or it takes a lone protein rich in A, C, G and T for DNA
_SHORT = 300  # residues, under which a protein has too few seeds for the fast search
_CROWDED = MOST_ROWS // 4  # a full list with no more diverse hits than this is searched deeper
_DEEPER = 25 * MOST_ROWS
_RESIDUES_A_SHARD = 1_000_000  # each search reads the whole database, so shards are large
_RESIDUES_A_CLUSTERS_SHARD = 50_000  # more work in all, but some 300 workers can share a plant


def cached_hits(database: Database, protein: str, thorough: bool) -> bytes | None:
    """A line a hit, best first: its file's number, its start, and BLAST's traceback (BTOP)."""
    if not _is_searchable(database):
        return b"" if (database.folder / "index/seal").exists() else None
    store, key = Store(database.folder), _key(protein, thorough)
    if (hits := store.get(key)) is None and store.has(key):  # damaged
        _search_shard(database.folder, thorough, 1, [protein])
        return store.get(key)
    return hits


def search(database: Database, proteins: Collection[str], thorough: bool, workers: Workers) -> None:
    """Afterwards the cache holds the hits of each protein. A killed run keeps finished shards.

    A `thorough` search is sensitive for long proteins too, which takes five times as long.
    """
    store = Store(database.folder)
    missing = [own for own in dict.fromkeys(proteins) if not store.has(_key(own, thorough))]
    if not missing or not _is_searchable(database):
        return
    log.note(f"Searching {len(missing):,} proteins against the relatives")
    shards, size = [], _RESIDUES_A_CLUSTERS_SHARD if workers.is_cluster else _RESIDUES_A_SHARD
    for _, alike in groupby(sorted(missing, key=len), partial(_is_sensitive, thorough=thorough)):
        own = list(alike)
        count = min(1 + sum(map(len, own)) // size, len(own))
        shards += [own[number::count] for number in range(count)]
    task = partial(_search_shard, database.folder, thorough, workers.threads)
    workers.run_tasks(task, shards, "Searching relatives", "own threads")


def _is_sensitive(protein: str, thorough: bool) -> bool:
    return thorough or len(protein) < _SHORT


def _key(protein: str, thorough: bool) -> str:
    return f"thorough {protein}" if thorough else protein


def _is_searchable(database: Database) -> bool:
    """Not if it has only ready alignments."""
    return (database.folder / "index/proteins.dmnd").exists()


def _search_shard(
    folder: Path,
    thorough: bool,
    threads: int | None,
    proteins: Sequence[str],
    most: int = MOST_ROWS,
) -> None:
    def keep_unless_crowded(found: tuple[str, list[bytes]]) -> str | None:
        protein, hits = found
        kept = diverse(rows_of_hits(protein, b"".join(hits))[0])
        if len(hits) == most < _DEEPER and len(kept) <= _CROWDED:
            return protein
        Store(folder).put(_key(protein, thorough), b"".join(hits[row] for row in kept))
        return None

    workers = Workers(threads)
    every = _hits(folder, workers.cores, proteins, most, _is_sensitive(proteins[0], thorough))
    if crowded := list(filter(None, workers.streamed(keep_unless_crowded, every))):
        _search_shard(folder, thorough, threads, crowded, _DEEPER)


def _hits(
    folder: Path, cores: int, proteins: Sequence[str], most: int, sensitive: bool
) -> Iterator[tuple[str, list[bytes]]]:
    """Each protein with its hits, best first, one protein at a time."""
    workspace = Workspace()
    queries, found = workspace.folder / "queries.faa", workspace.folder / "hits.tsv"
    queries.write_text("".join(f">{n}\n{protein}\n" for n, protein in enumerate(proteins)))
    words = ["--db", folder / "index/proteins.dmnd", "-q", queries, "-o", found, "-k", most]
    if sensitive:
        words.append("--sensitive")
    diamond("blastp", *words, "--tmpdir", workspace.folder, "--threads", cores, *_SETTINGS)
    without = set(range(len(proteins)))
    with found.open("rb") as lines:
        for query, own in groupby((line.split(b"\t", 2) for line in lines), lambda hit: hit[0]):
            without.remove(int(query))
            ranked = sorted((-float(score), hit) for _, score, hit in own)
            yield proteins[int(query)], [hit for _, hit in ranked]
    yield from ((proteins[query], []) for query in without)
