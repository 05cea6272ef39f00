"""The relatives' files as a folder in the cache: DIAMOND's index, and any ready alignments."""

import hashlib
import json
import shutil
import subprocess
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from isal import isal_zlib

from picnc_r.core import log
from picnc_r.core.cache import Workspace, cache_folder
from picnc_r.core.errors import PicncError
from picnc_r.core.memory import slices
from picnc_r.core.watch import checksum, require_unchanged_inputs
from picnc_r.core.workers import Workers
from picnc_r.io.files import suffix
from picnc_r.io.folders import is_archive, known_as, members
from picnc_r.io.proteomes import NucleotidesError, may_hold_proteins, read_a3m, read_proteins
from picnc_r.methods.homology.alignment import INSERTED, rows_of_a3m
from picnc_r.methods.proteins.amino_acids import AMINO_ACIDS

_INSTALL = (
    "Install it with `sudo apt-get install diamond-aligner` or `brew install diamond`, or put "
    "the program from github.com/bbuchfink/diamond/releases on the PATH."
)
_FORMAT = 2  # raise it with any change to the database, the search or the cached hits
_AT_A_TIME = 100_000  # proteins
NO_FASTA, NUCLEOTIDES = "not FASTA", "nucleotide sequences"
NESTED, REPEATED = "an archive within an archive", "the same sequences as another file"


@dataclass(frozen=True)
class Part:
    """One of the files, or one member of an archive."""

    file: int  # among the files in the order of their checksums
    member: str
    digest: str = ""  # of its sequences, in any order; it names the part's files in the cache
    sequences: int = 0
    query: str = ""  # of a ready alignment
    left_out: str = ""  # the reason


@dataclass(frozen=True)
class Database:
    folder: Path
    files: tuple[Path, ...]
    parts: tuple[Part, ...]  # a hit's `file` is an index into these

    def path(self, part: Part) -> Path:
        return self.files[part.file] / part.member

    def ready_rows(self, part: Part) -> np.ndarray:
        """A ready alignment's homologs, packed."""
        rows = np.fromfile(self.folder / "index" / part.digest, np.uint8)
        return rows.reshape(-1, len(part.query))

    def identical(self, proteins: Collection[str]) -> Iterator[tuple[int, int, int]]:
        """Each proteome's number, its sequences that are among these, and the distinct ones."""
        ours = _digests([protein.encode() for protein in proteins])
        for number, part in enumerate(self.parts):
            if not part.left_out and not part.query:
                theirs = np.memmap(self.folder / "index" / part.digest, np.uint64, "r")
                blocks = (theirs[block] for block in slices(len(theirs), 10 * _AT_A_TIME))
                same = np.concatenate([block[np.isin(block, ours)] for block in blocks])
                yield number, len(same), len(np.unique(same))


def open_database(files: Sequence[Path], workers: Workers) -> Database:
    """Files are known by their bytes, so their names and order change nothing.

    An index that is absent or damaged is built.
    """
    sums = workers.on_threads(lambda file: checksum(file)[str(file.absolute())], files)
    kinds = [(is_archive(file), suffix(file) == ".a3m") for file in files]
    ordered = sorted(zip(sums, kinds, files, strict=True))
    key = repr((_FORMAT, diamond_version(), [entry[:2] for entry in ordered]))
    folder = cache_folder(f"relatives/{hashlib.sha256(key.encode()).hexdigest()[:24]}")
    files = tuple(file for *_, file in ordered)
    if not _is_whole(folder / "index"):
        log.note(f"Indexing the proteins of {len(files):,} files of relatives")
        _build(folder / "index", files, workers)
    parts = json.loads((folder / "index/parts.json").read_text())
    return Database(folder, files, tuple(Part(**part) for part in parts))


def _seal(index: Path) -> bytes:
    seal = 0
    for file in sorted(set(index.iterdir()) - {index / "seal"}):
        with file.open("rb") as content:
            while block := content.read(1 << 20):
                seal = isal_zlib.crc32(block, seal)
    return seal.to_bytes(4)


def _is_whole(index: Path) -> bool:
    try:
        return (index / "seal").read_bytes() == _seal(index)
    except OSError:
        return False


def _build(index: Path, files: Sequence[Path], workers: Workers) -> None:
    workspace = Workspace()  # the next run removes what a killed one leaves there
    built = workspace.folder / "index"
    built.mkdir()
    found = workers.on_threads(partial(_copy_file, built), list(enumerate(files)))
    require_unchanged_inputs()  # the cache is named by their checksums
    parts = sorted((part for own in found for part in own), key=lambda part: part.digest)
    for number in range(1, len(parts)):
        if parts[number].digest and parts[number].digest == parts[number - 1].digest:
            parts[number] = replace(parts[number], left_out=REPEATED)
    joined = workspace.folder / "all.faa"
    with joined.open("wb") as whole:
        for number, part in enumerate(parts):
            if (copy := built / f"{part.digest}.faa").exists():
                with copy.open("rb") as lines:
                    while block := lines.read(1 << 24):
                        whole.write(block.replace(b">", b">%d" % number))
                copy.unlink()
    if joined.stat().st_size:
        diamond("makedb", "--in", joined, "--db", built / "proteins", "--threads", workers.cores)
    joined.unlink()
    (built / "parts.json").write_text(json.dumps(list(map(asdict, parts))))
    (built / "seal").write_bytes(_seal(built))
    index.mkdir(exist_ok=True)
    # One by one, since another run may be reading its own, equal copy of the index.
    for stray in {file.name for file in index.iterdir()} - {file.name for file in built.iterdir()}:
        (index / stray).unlink(missing_ok=True)
    for file in list(built.iterdir()):
        shutil.move(file, index / file.name)


def _copy_file(index: Path, task: tuple[int, Path]) -> list[Part]:
    number, file = task
    parts = []
    for member, path in members(file):
        part = Part(number, member)
        with known_as(path, file / member):
            if is_archive(path):
                parts.append(replace(part, left_out=NESTED))
            elif not may_hold_proteins(path):
                parts.append(replace(part, left_out=NO_FASTA))
            elif suffix(path) == ".a3m":
                parts.append(_copy_alignment(index, part, path))
            else:
                try:
                    parts.append(_copy_proteome(index, part, path))
                except NucleotidesError:
                    parts.append(replace(part, left_out=NUCLEOTIDES))
    return parts


def _copy_alignment(index: Path, part: Part, path: Path) -> Part:
    rows = rows_of_a3m(read_a3m(path))
    digest = hashlib.sha256(rows.tobytes()).hexdigest()[:16]
    rows[1:].tofile(index / digest)
    query = "".join((AMINO_ACIDS + "XX")[residue] for residue in rows[0] % INSERTED)
    return replace(part, digest=digest, sequences=len(rows) - 1, query=query)


def _copy_proteome(index: Path, part: Part, path: Path) -> Part:
    """Write its proteins without their names, and a digest of each."""
    copy, digests = (index.parent / f"{part.file}.{ending}" for ending in ("faa", "digests"))
    proteins, total, count = (protein for _, protein in read_proteins(path)), 0, 0
    with copy.open("wb") as sequences, digests.open("wb") as numbers:
        while block := list(islice(proteins, _AT_A_TIME)):
            # DIAMOND would take a peptide such as GTGG for DNA, and refuse the whole file.
            sequences.writelines(
                b">\n%b\n" % protein for protein in block if protein.strip(b"ACGTN")
            )
            numbers.write((own := _digests(block)).tobytes())
            total, count = total + int(own.sum()), count + len(block)
    digest = f"{total % 2**64:016x}"
    copy.replace(index / f"{digest}.faa")
    digests.replace(index / digest)
    return replace(part, digest=digest, sequences=count)


def _digests(proteins: Sequence[bytes]) -> np.ndarray:
    joined = b"".join(hashlib.sha256(protein).digest()[:8] for protein in proteins)
    return np.frombuffer(joined, np.uint64)


def diamond_version() -> str:
    if shutil.which("diamond") is None:
        raise PicncError(f"``relatives`` needs DIAMOND, which is not on the PATH. {_INSTALL}")
    return diamond("version").split()[-1]


def diamond(*words: object) -> str:
    command = ["diamond", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        said = " ".join(done.stderr.strip().splitlines()[-2:])
        raise PicncError(
            f"`diamond {words[0]}` failed with status {done.returncode}: {said} Check the free "
            "memory and the room in the cache (PICNC_CACHE). picnc is tested with DIAMOND 2.1."
        )
    return done.stdout
