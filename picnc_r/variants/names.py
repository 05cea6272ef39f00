"""Match sequence names between files: `1`, `chr1` and `Chr01` are one chromosome."""

import re
from collections import defaultdict
from collections.abc import Iterable

from picnc_r.errors import PicncError, first_few
from picnc_r.running import journal


def bare(name: str) -> str:
    """A name without its letter case, `chr` prefix, leading zeros or a number's `.0`."""
    name = re.sub(r"^(\d+)\.0$", r"\1", name)
    return re.sub(r"^(chromosome|chrom|chr)?[_-]?(0+(?=\d))?", "", name.casefold())


class SequenceNames:
    """The names of a reference, such as a genome, against which another file is read."""

    def __init__(self, names: Iterable[str], reference: str, file: str) -> None:
        self._index = {name: index for index, name in enumerate(names)}
        self._by_bare_name: dict[str, list[str]] = defaultdict(list)
        for name in self._index:
            self._by_bare_name[bare(name)].append(name)
        self._reference, self._file = reference, file
        self._seen: dict[str, str | None] = {}

    def match(self, name: str) -> str | None:
        """The reference's spelling: the name itself, else its one alias, else None."""
        if name not in self._seen:
            aliases = [name] if name in self._index else self._by_bare_name.get(bare(name), [])
            self._seen[name] = aliases[0] if len(aliases) == 1 else None
        return self._seen[name]

    def index(self, name: str) -> int:
        """The position of the matching name in the reference, or -1."""
        match = self.match(name)
        return -1 if match is None else self._index[match]

    def conclude(self) -> None:
        """Report the aliases and the unmatched names. No match at all is an error."""
        unmatched = [name for name, match in self._seen.items() if match is None]
        if unmatched and len(unmatched) == len(self._seen):
            raise PicncError(
                f"No sequence name in {self._file} ({first_few(unmatched)}) matches one in "
                f"{self._reference} ({first_few(self._index)}). Use files of one assembly, "
                "or rename the sequences."
            )
        aliases = [f"{n} as {match}" for n, match in self._seen.items() if match not in (None, n)]
        if aliases:
            journal.note(f"{self._file}: read the sequences {first_few(aliases)}")
        if unmatched:
            journal.warn(
                f"{self._file}: the sequences {first_few(unmatched)} are not in {self._reference}"
            )
