"""Time one contender in a fresh process, and print it beside its peer."""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

HEADING = (
    "| Step | Ours: s | CPU s | MB | Peer | s | CPU s | MB | Ratio | CPU ratio | Note |\n"
    + "|---" * 11
    + "|"
)
ONE_CORE = {"threads": 1, "quiet": True}
FAST = {"engine": "fast", **ONE_CORE}
_UNITS_A_MB = 2**20 if sys.platform == "darwin" else 2**10
# A child's peak memory starts at its parent's, so a small process stands in between.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, used = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print()
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss, end="")
sys.exit(bool(status))
"""


@dataclass(frozen=True)
class Measurement:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    value: object = None

    def times(self, factor):
        """The cost of `factor` times the work, for a peer too slow to run in full."""
        return Measurement(self.seconds * factor, self.cpu_seconds * factor, self.peak_mb)


def measure(prepare, *arguments):
    """`prepare(*arguments)`, a top-level function, sets up and returns the callable to time."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_timed, prepare, arguments).result()


def _timed(prepare, arguments):
    work = prepare(*arguments)
    cpu, start = sum(os.times()[:4]), time.perf_counter()
    value = work()
    seconds, cpu = time.perf_counter() - start, sum(os.times()[:4]) - cpu
    return Measurement(seconds, cpu, _own_peak_mb(), value)


def measure_command(*words):
    """A whole command, start-up included. The value is what it printed."""
    launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, words)]
    printed = subprocess.run(launch, stdout=subprocess.PIPE, text=True, check=True).stdout
    output, _, costs = printed.rpartition("\n")
    seconds, cpu, peak = map(float, costs.split())
    return Measurement(seconds, cpu, peak / _UNITS_A_MB, output)


def timed_r(setup, work, *arguments):
    """Plain R on `args`, with only `work` on the clock. `numbers` reads doubles from a file."""
    code = f"""args <- commandArgs(TRUE)
        numbers <- function(file, rows) matrix(readBin(file, "double", file.size(file) / 8), rows)
        {setup}
        time <- system.time(capture.output(invisible({{ {work} }})))
        cat(time[["elapsed"]], sum(time[1:2]))"""
    run = measure_command("env", "OMP_NUM_THREADS=1", "Rscript", "-e", code, *arguments)
    return Measurement(*map(float, run.value.split()), run.peak_mb)


def _own_peak_mb():
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / _UNITS_A_MB
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _UNITS_A_MB


def run_parts(parts, names):
    for part in parts:
        if not names or part.__name__ in names:
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))


def report(step, ours, peer_name="", peer=None, note=""):
    def cost(m):
        return [f"{m.seconds:.2f}", f"{m.cpu_seconds:.2f}", f"{m.peak_mb:.0f}"]

    against = [""] * 5
    if peer:
        ratios = peer.seconds / ours.seconds, peer.cpu_seconds / max(ours.cpu_seconds, 0.01)
        against = [*cost(peer), *(f"{ratio:.2f}" for ratio in ratios)]
    print("| " + " | ".join([step, *cost(ours), peer_name, *against, note]) + " |", flush=True)


def skip(step, reason):
    print(f"| {step} " + "| " * 10 + f"not run: {reason} |", flush=True)
