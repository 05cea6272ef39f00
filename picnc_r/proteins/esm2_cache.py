"""All that ESM-2 says of one protein, as one checksummed record on disk."""

import hashlib
import shutil
import zlib
from contextlib import suppress

import numpy as np

from picnc_r.proteins.residues import AMINO_ACIDS
from picnc_r.running.cache import cache_folder, written_whole

_FORMAT = 2  # raise it with any change to the record, the windows or the arithmetic
_SPARE_BYTES = 2**30  # the run's own outputs matter more than the cache


def _layout(length: int, width: int) -> np.dtype:
    return np.dtype(
        [
            ("mean", "<f4", width),
            ("lowest", "<f4", width),
            ("step", "<f4", width),
            ("logits", "<f4", (length, len(AMINO_ACIDS))),
            ("levels", "u1", (length, width)),
        ]
    )


def make_record(embeddings: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Embeddings keep 256 levels over the protein's range of each: a quarter of the bytes.

    Fresh results pass through a record too, so they equal cached ones.
    """
    lowest = embeddings.min(0)
    step = np.maximum(np.ptp(embeddings, 0), 1e-6) / 255
    levels = np.rint((embeddings - lowest) / step)
    fields = embeddings.mean(0, np.float64), lowest, step, logits, levels
    return np.array(fields, _layout(*embeddings.shape))


def embeddings_at(record: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return (record["lowest"] + record["step"] * record["levels"][positions]).astype(np.float16)


class RecordCache:
    def __init__(self, model: str, width: int) -> None:
        self._folder, self._width = cache_folder(f"esm2/{model}-v{_FORMAT}"), width

    def read(self, protein: str) -> np.ndarray | None:
        """None if the record is absent or damaged."""
        try:
            content = (self._folder / _name(protein)).read_bytes()
        except OSError:
            return None
        if content[:4] != _seal(protein, content[4:]):
            return None
        return np.frombuffer(content, _layout(len(protein), self._width), offset=4).reshape(())

    def write(self, protein: str, record: np.ndarray) -> None:
        """A full or read-only disk costs only the time to compute the record again."""
        path, content = self._folder / _name(protein), record.tobytes()
        with suppress(OSError):
            if shutil.disk_usage(self._folder).free > _SPARE_BYTES:
                path.parent.mkdir(exist_ok=True)
                with written_whole(path) as partial:
                    partial.write_bytes(_seal(protein, content) + content)


def _name(protein: str) -> str:
    digest = hashlib.sha256(protein.encode()).hexdigest()
    return f"{digest[:2]}/{digest[2:32]}"


def _seal(protein: str, content: bytes) -> bytes:
    return zlib.crc32(content, zlib.crc32(protein.encode())).to_bytes(4)
