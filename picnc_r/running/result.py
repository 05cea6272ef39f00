"""What a command returns."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from picnc_r.io.run_folder import RECORD, RunFolder
from picnc_r.io.stored_table import StoredTable, blocks_of
from picnc_r.io.tsv import column_types, write_tsv
from picnc_r.report.page import Section, notebook_view, report_page
from picnc_r.running.options import File


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A command's tables, as attributes: `result.accuracy` is what `accuracy.tsv` holds."""

    summary: str  # the finding, in a sentence or two
    tables: Mapping[str, pd.DataFrame | StoredTable]
    sections: Sequence[Section] = ()
    files: Mapping[str, Callable[[Path], None]] = field(default_factory=dict)  # name: writer
    objects: Mapping[str, Any] = field(default_factory=dict)  # further attributes, not saved
    record: Mapping[str, Any] = field(default_factory=dict)  # run.json

    def __getattr__(self, name: str) -> Any:
        held = {**vars(self).get("objects", {}), **vars(self).get("tables", {})}
        if name not in held:
            raise AttributeError(f"no {name!r} in this result; it has {', '.join(held)}")
        return held[name].load() if isinstance(held[name], StoredTable) else held[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.tables, *self.objects]

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name} ({len(table):,} rows)" for name, table in self.tables.items())
        return f"{self.summary}\nTables: {shapes}"

    def _repr_html_(self) -> str:
        return notebook_view(self.summary, self._first_blocks())

    def _first_blocks(self) -> dict[str, pd.DataFrame]:
        return {name: next(blocks_of(table)) for name, table in self.tables.items()}

    def followed_by(self, other: "Result") -> "Result":
        return Result(
            f"{self.summary} {other.summary}",
            {**self.tables, **other.tables},
            [*self.sections, *other.sections],
            {**self.files, **other.files},
            {**self.objects, **other.objects},
        )

    def save(self, folder: File, *, overwrite: bool = False) -> None:
        """Write the tables, report.html and run.json, whole or not at all."""
        with RunFolder(Path(folder).expanduser(), overwrite=overwrite) as run_folder:
            run_folder.publish(self.write_files)

    def write_files(self, folder: Path) -> None:
        for name, table in self.tables.items():
            write_tsv(table, folder / f"{name}.tsv")
        for name, write in self.files.items():
            write(folder / name)
        page = report_page(self.summary, self.sections, self.record)
        (folder / "report.html").write_text(page, encoding="utf-8")
        written = (str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file())
        record = {
            **self.record,
            "summary": self.summary,
            "tables": {name: column_types(table) for name, table in self._first_blocks().items()},
            "files": sorted(written),
        }
        text = json.dumps(_plain(record), indent=1, allow_nan=False)
        (folder / RECORD).write_text(text + "\n", encoding="utf-8")


def _plain(value: Any) -> Any:
    """JSON has no NumPy types and no NaN."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value
