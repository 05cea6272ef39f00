"""Small records in the cache, each a file named by its key. A damaged one counts as absent."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from isal import isal_zlib as zlib

from picnc_r.core.cache import written_whole


@dataclass(frozen=True)
class Store:
    folder: Path

    def get(self, key: str) -> bytes | None:
        try:
            return zlib.decompress(self._file(key).read_bytes())
        except (OSError, zlib.error):
            return None

    def has(self, key: str) -> bool:
        """Without reading the record, so it may yet prove damaged."""
        try:
            return self._file(key).stat().st_size > 0
        except OSError:
            return False

    def put(self, key: str, content: bytes) -> None:
        self._file(key).parent.mkdir(exist_ok=True)
        with written_whole(self._file(key)) as file:
            file.write_bytes(zlib.compress(content, 1))

    def _file(self, key: str) -> Path:
        digest = hashlib.sha256(key.encode()).hexdigest()
        return self.folder / digest[:2] / digest[2:32]
