"""Time one contender in a fresh process, and print it beside its peer."""

import multiprocessing
import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
PICNC = str(Path(sys.executable).with_name("picnc"))
HEADING = (
    "| Step | Ours: s | CPU s | MB | Peer | s | CPU s | MB | Ratio | CPU ratio | Note |\n"
    + "|---" * 11
    + "|"
)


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
    return Measurement(seconds, cpu, _peak_mb(resource.getrusage(resource.RUSAGE_SELF)), value)


def measure_command(*words):
    """A whole command, start-up included. The value is what it printed."""
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE, text=True)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{words} failed")
    cpu = usage.ru_utime + usage.ru_stime
    return Measurement(time.perf_counter() - start, cpu, _peak_mb(usage), output)


def _peak_mb(usage):
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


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
