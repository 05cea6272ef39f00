"""FASTA: a genome read in pieces, then proteomes."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from picnc_r.core.errors import PicncError
from picnc_r.core.options import File
from picnc_r.io.files import open_text, suffix

# --- Read a FASTA file in pieces, so that no sequence is held whole.

_BLOCK_CHARACTERS = 1 << 24


def fasta_pieces(path: Path) -> Iterator[str | bytes]:
    """Each sequence's name as `str`, then its letters as any number of `bytes`."""
    named = False
    with open_text(path) as handle:
        while text := handle.read(_BLOCK_CHARACTERS):
            for index, record in enumerate(("\n" + text + handle.readline()).split("\n>")):
                if index:
                    title, _, record = record.partition("\n")
                    if not title.strip():
                        raise PicncError(f"{path} has a '>' line without a sequence name.")
                    named = True
                    yield title.split()[0]
                if letters := record.encode().translate(None, b" \t\n"):
                    if not named:
                        raise PicncError(f"{path} is not FASTA: it does not start with '>name'.")
                    yield letters


# --- Read protein FASTA: one species a file, or a mixed database.

_ENDINGS = (".fa", ".faa", ".fasta", ".fas", ".fsa", ".pep", ".aa")
_NOT_A_RESIDUE = re.compile(rb"[^A-Z*.]")
_AS_UNKNOWN = bytes.maketrans(b"*.UOJ", b"XXXXX")
_NUCLEOTIDE_SHARE = 0.9  # ACGTN make up about a third of real proteins


def proteome_files(paths: Sequence[File]) -> list[Path]:
    """The files named, and the FASTA files in the folders named, at any depth."""
    files: list[Path] = []
    for path in map(Path, paths):
        found = sorted(filter(_is_fasta, path.rglob("*"))) if path.is_dir() else [path]
        if not found:
            raise PicncError(
                f"--relatives: {path} holds no protein FASTA. Its files must end in one of "
                f"{', '.join(_ENDINGS)}, compressed or not; name any other file itself. Files "
                "that end in .fna hold nucleotide sequences, which cannot be used."
            )
        files += found
    return files


def _is_fasta(path: Path) -> bool:
    return path.is_file() and suffix(path) in _ENDINGS and not path.name.startswith(".")


def read_proteome(path: Path) -> Iterator[bytes]:
    """Each protein in upper case, without gaps or a final stop. An inner stop becomes X."""
    read = nucleotides = 0
    for name, letters in _records(path):
        protein = letters.upper().replace(b"-", b"").rstrip(b"*.")
        if odd := _NOT_A_RESIDUE.search(protein):
            raise PicncError(
                f"{path} is not protein FASTA: {name!r} holds {odd[0].decode('latin-1')!r}."
            )
        if read < 100_000:
            read += len(protein)
            nucleotides += len(protein) - len(protein.translate(None, b"ACGTUN"))
            if read >= 100_000:  # a whole genome need not be read to be refused
                _require_proteins(path, read, nucleotides)
        if protein:
            yield protein.translate(_AS_UNKNOWN)
    _require_proteins(path, read, nucleotides)


def _records(path: Path) -> Iterator[tuple[str, bytes]]:
    name, pieces = "", list[bytes]()
    for piece in fasta_pieces(path):
        if isinstance(piece, bytes):
            pieces.append(piece)
        else:
            yield name, b"".join(pieces)
            name, pieces = piece, []
    yield name, b"".join(pieces)


def _require_proteins(path: Path, letters: int, nucleotides: int) -> None:
    if not letters:
        raise PicncError(f"{path} holds no sequence. Download it again, or leave it out.")
    if nucleotides > _NUCLEOTIDE_SHARE * letters:
        raise PicncError(
            f"{path} holds nucleotide sequences, but --relatives takes proteins. Give that "
            "species' protein FASTA, which is often named pep.all.fa or protein.faa."
        )
