"""The main job's commands on simulated studies, one ten times the other.

PICNC_BENCH_SHARE=1 runs the paper's whole size instead, which needs 35 GB of disk.
"""

import os
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import measure, measure_command, report
from benchmarks.study import SyntheticEmbedder, write_study
from tests.checkout import PICNC, flags

FOREST = {"protocol": "paper", "sites": "all", "folds": 2, "engine": "fast"}


def call(name, options):
    """A Python function on the synthetic embedder. Its value lists the long steps' costs."""
    import picnc_r
    from picnc_r.core import journal
    from picnc_r.workflows.constraint import commands
    from picnc_r.workflows.constraint import options as shared

    shared.load_embedder = commands.load_embedder = lambda *_: SyntheticEmbedder()
    steps, progress = {}, journal.progress

    @contextmanager
    def timed(description, total):
        start = time.process_time()
        with progress(description, total) as advance:
            yield advance
        steps[description] = time.process_time() - start

    journal.progress = timed

    def work():
        counts = getattr(picnc_r, name)(**options, quiet=True).record["counts"]
        sizes = [f"{counts[k]:,} {k}" for k in ("training sites", "alleles read") if k in counts]
        return "; ".join(sizes + [f"{step} {s:.0f} CPU s" for step, s in steps.items() if s >= 0.5])

    return work


def simulate(folder, share):
    return lambda: write_study(folder, share)


def one_size(folder, share, trees):
    files = measure(simulate, folder, share).value
    variants = {name: files[name] for name in ("genome", "genes", "vcf")}
    size = f"{share:.1%} of maize"
    plain = flags({**variants, "embedder": "none", "out": folder / "annotate"})
    report(f"`annotate`, {size}", measure_command(PICNC, "annotate", *plain, "--quiet"))
    calls = {"run": {**files, **FOREST, "trees": trees}}
    if share < 1:
        calls["train"] = calls["run"]
        calls["score"] = {**variants, "model": folder / "run"}
    for name, options in calls.items():
        cost = measure(call, name, {**options, "out": folder / name})
        report(f"`{name}`, {size}" + f", {trees} trees" * (name != "score"), cost, note=cost.value)


def main():
    asked = os.environ.get("PICNC_BENCH_SHARE")
    for share in [float(asked)] if asked else [0.005, 0.05]:
        with tempfile.TemporaryDirectory() as scratch:
            one_size(Path(scratch), share, trees=250 if asked else 20)
