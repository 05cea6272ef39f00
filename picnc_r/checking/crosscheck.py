"""The `crosscheck` command."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd

from picnc_r.checking.quantities import QUANTITIES, compare
from picnc_r.engines.forest.trials import TREES
from picnc_r.errors import PicncError, first_few
from picnc_r.io.run_folder import RECORD, read_record
from picnc_r.io.tables import read_table
from picnc_r.registry import load
from picnc_r.report.page import Section
from picnc_r.running import journal
from picnc_r.running.command import command
from picnc_r.running.options import Common, File
from picnc_r.running.result import Result

_RESEEDS = 4
_TREE_STEPS = {"Forest", *TREES}


@command
def crosscheck(folder: Annotated[File, "the --out folder of a run"], common: Common) -> Result:
    """Refit a run on the other engine, with the same data and folds, and compare the numbers."""
    record = read_record(Path(folder))
    _require_repeatable(record)
    engines = {step["engine"] for step in record["steps"].values()}
    other = "fast" if engines == {"r"} else "r"
    refit = _again(record, common, engine=other)
    reseeded = []
    if _TREE_STEPS & record["steps"].keys():
        seeds = [record["seed"] + 1000 * (number + 1) for number in range(_RESEEDS)]
        reseeded = [_again(record, common, engine="fast", forest_seed=seed) for seed in seeds]
    rows = []
    for what in QUANTITIES[record["command"]]:
        if what.table in refit.tables:
            stored = read_table(Path(folder) / f"{what.table}.tsv")
            others = [getattr(result, what.table) for result in reseeded]
            rows += compare(what, stored, getattr(refit, what.table), others)
    agreement = pd.DataFrame(rows)
    agrees = agreement["difference"] <= agreement["tolerance"]
    agreement["verdict"] = np.where(agrees, "agree", "DIFFER")
    tables = {"agreement": agreement}
    sections = [Section("Agreement", _versions(record, refit.record), table=agreement, rows=200)]
    in_r = refit.record if other == "r" else record
    if len(uncorrected := _uncorrected_qgg(in_r, refit)):
        tables["uncorrected_qgg"] = uncorrected
        text = "What qgg::greml returns when it is called plainly, beside the REML optimum."
        sections.append(Section("Uncorrected qgg", text, table=uncorrected))
    verdict = (
        f"All {len(agrees)} quantities agree."
        if agrees.all()
        else f"{(~agrees).sum()} of {len(agrees)} quantities DIFFER."
    )
    listing = "\n\n".join(f"{s.text}\n{_printed(s.table)}" for s in sections)
    objects = {"passed": bool(agrees.all()), "listing": listing}
    return Result(verdict, tables, sections, objects=objects)


def _require_repeatable(record: Mapping[str, Any]) -> None:
    if absent := {"command", "arguments", "seed", "inputs", "steps", "details"} - record.keys():
        raise PicncError(f"Nothing was checked: {RECORD} lacks {first_few(sorted(absent))}.")
    if record["command"] not in QUANTITIES:
        raise PicncError(
            f"Nothing was checked: crosscheck refits {first_few(QUANTITIES, 9)}, and this is a run "
            f"of {record['command']!r}."
        )
    if frames := [name for name, value in record["arguments"].items() if _is_frame(value)]:
        raise PicncError(
            f"Nothing was checked: {first_few(frames)} came from a DataFrame, which the run did "
            "not keep. Save it to a file and run again."
        )
    for file in map(Path, record["inputs"]):
        journal.checksum(file)
    now = journal.active().inputs
    if changed := [file for file, digest in record["inputs"].items() if now.get(file) != digest]:
        raise PicncError(
            f"Nothing was checked: these inputs moved or changed: {', '.join(changed)}"
        )


def _is_frame(value: object) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(map(_is_frame, value)))


def _again(record: Mapping[str, Any], common: Common, **changes: Any) -> Any:
    here = {"threads": common.threads, "scheduler": common.scheduler, "quiet": common.quiet}
    not_compared = {"ladder": False, "importance": False, "keep_r": False, "out": None}
    arguments = {name: not_compared.get(name, value) for name, value in record["arguments"].items()}
    try:
        return load(record["command"])(**{**arguments, **here, **changes})
    except PicncError as error:
        cause = (
            str(error).removesuffix(" Or use --engine fast.").removesuffix(" Use --engine fast.")
        )
        raise PicncError(f"Nothing was checked. {cause}") from None


def _versions(stored: Mapping[str, Any], refit: Mapping[str, Any]) -> str:
    return " ".join(
        f"{name}: stored by {step['package']}, refit by {refit['steps'][name]['package']}"
        + (" (the same, so not checked)." if step == refit["steps"][name] else ".")
        for name, step in stored["steps"].items()
        if name in refit["steps"]
    )


def _uncorrected_qgg(record: Mapping[str, Any], refit: Result) -> pd.DataFrame:
    fits = record["details"].get("qgg_uncorrected")
    if not fits:
        return pd.DataFrame()
    plain = [v for fit in fits.values() if fit for v in fit["variances"].values()]
    table = refit.variances.drop(columns=["se", "at_boundary"])
    if len(plain) != len(table):
        journal.note("Plain qgg::greml fails, or does not converge, on some of these data.")
        return pd.DataFrame()
    close = np.isclose(plain, table["variance"], 1e-3, 1e-6 * table["variance"].max())
    return table.assign(uncorrected_qgg=plain, verdict=np.where(close, "agree", "would differ"))


def _printed(table: Any) -> str:
    return table.to_string(index=False, float_format="{:.6g}".format)
