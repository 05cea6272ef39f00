"""Memory limits: what this machine holds, the refusal of more, and slices to work in blocks."""

import functools
import os
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from picnc_r.core.errors import PicncError

_MEMBERSHIPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # cgroup v2, and v1


@functools.cache
def machine_bytes() -> int:
    """The machine's memory, or the share of it that a container or a cluster job has."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else ():
        _, controller, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents) if controller in _LIMIT_FILES else ():
            with suppress(OSError, ValueError):  # no limit at this level
                file = _GROUPS / controller / group / _LIMIT_FILES[controller]
                limits.append(int(file.read_text()))
    return min(limits)


def require_memory(needed: float, what: str, fewer: str = "individuals") -> None:
    if needed > machine_bytes():
        raise PicncError(
            f"{what} needs about {needed / 1e9:,.0f} GB of memory, and this machine has "
            f"{machine_bytes() / 1e9:,.0f} GB. Use fewer {fewer}, or a larger machine."
        )


def slices(total: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def without_caches(instance: Any) -> dict[str, Any]:
    """A dataclass' `__getstate__`. Factorisations are large, and some cannot be pickled."""
    return {each.name: getattr(instance, each.name) for each in fields(instance)}
