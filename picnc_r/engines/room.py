"""Refuse at once what this machine cannot hold."""

import os
from pathlib import Path

from picnc_r.errors import PicncError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def machine_bytes() -> int:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(physical, int(limit)) if limit.isdigit() else physical


def require_room(needed: float, what: str, fewer: str = "individuals") -> None:
    if needed > machine_bytes():
        raise PicncError(
            f"{what} needs about {needed / 1e9:,.0f} GB of memory, and this machine has "
            f"{machine_bytes() / 1e9:,.0f} GB. Use fewer {fewer}, or a larger machine."
        )
