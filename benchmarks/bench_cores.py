"""`score --relatives` on one core and on two, with the search cached. It needs an idle machine."""

import sys

from benchmarks import yeast
from benchmarks.bench_alleles import RELATIVES, TRAITS
from benchmarks.harness import measure_command, report, run_parts, skip
from tests.checkout import flags

# The command, and then the CPU seconds of its main thread, which no other core can take over.
_TIMED = """
import atexit, time
from picnc_r.cli.main import main
atexit.register(lambda: print(time.thread_time(), time.process_time()))
main()
"""


def scored(folder, threads):
    options = {
        "genome": TRAITS / "reference/genome.fa.gz",
        "genes": TRAITS / "reference/genes.gff3.gz",
        "vcf": TRAITS / "crosses/parents.vcf.gz",
        "relatives": RELATIVES,
        "threads": threads,
        "out": folder / str(threads),
    }
    words = sys.executable, "-c", _TIMED, "score", *flags(options), "--overwrite", "--quiet"
    return measure_command(*words)


def two_cores(folder):
    scored(folder, 2)  # searches and compiles
    two, one = scored(folder, 2), scored(folder, 1)
    tables = sorted(path.name for path in (folder / "1").glob("*.tsv"))
    assert all((folder / "1" / n).read_bytes() == (folder / "2" / n).read_bytes() for n in tables)
    thread, process = (float(seconds) / two.cpu_seconds for seconds in two.value.split())
    note = f"{thread:.1%} of the CPU time in the main thread, {process:.1%} in its process"
    report("`score`, 285,195 yeast variants, two cores", two, "one core", one, note)


def main():
    if not TRAITS.exists():
        return skip("cores", yeast.ABSENT)
    return run_parts([two_cores], ())
