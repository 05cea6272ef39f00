"""Turn the R calls that a run kept into a folder that Rscript alone can replay."""

import shutil
from pathlib import Path

from r_bridge.session import r_package_folder, r_sources

_NOT_NEEDED = {"commands.R", "results.R", "methods.R"}  # they drive and read runs, and fit nothing
_MARK = "# {functions}\n"


def write_replay(kept: Path, folder: Path) -> None:
    folder.mkdir()
    for number, file in enumerate(sorted(kept.glob("*.rds")), 1):
        shutil.copyfile(file, folder / f"{number:05d}-{file.name.partition('-')[2]}")
    sources = [source for source in r_sources() if source.name not in _NOT_NEEDED]
    functions = "\n".join(source.read_text(encoding="utf-8") for source in sources)
    template = (r_package_folder() / "inst" / "replay.R").read_text(encoding="utf-8")
    (folder / "replay.R").write_text(template.replace(_MARK, functions), encoding="utf-8")
