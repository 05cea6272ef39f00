"""Whole commands on one core and on two. It needs an idle machine.

`python -m benchmarks.bench_cores scoring` runs one part: scoring, with the search cached, or
sparse_fits.
"""

import sys

import numpy as np
import pandas as pd

from benchmarks import yeast
from benchmarks.bench_alleles import RELATIVES, TRAITS
from benchmarks.bench_field_trials import alpha_lattice, pedigree_trial
from benchmarks.harness import measure_command, report, run_parts, skip
from tests.checkout import flags

# The command, and then the CPU seconds of its main thread, which no other core can take over.
_TIMED = """
import atexit, time
from picnc_r.cli.main import main
atexit.register(lambda: print(time.thread_time(), time.process_time()))
main()
"""


def on_one_and_two(step, folder, command, options):
    def run(threads):
        given = flags(options | {"threads": threads, "out": folder / str(threads)})
        words = sys.executable, "-c", _TIMED, command, *given, "--overwrite", "--quiet"
        return measure_command(*words)

    run(2)  # searches and compiles
    two, one = run(2), run(1)
    tables = sorted(path.name for path in (folder / "1").glob("*.tsv"))
    assert all((folder / "1" / n).read_bytes() == (folder / "2" / n).read_bytes() for n in tables)
    thread, process = (float(seconds) / two.cpu_seconds for seconds in two.value.split())
    note = f"{thread:.1%} of the CPU time in the main thread, {process:.1%} in its process"
    report(f"`{command}`, {step}, two cores", two, "one core", one, note)


def scoring(folder):
    if not TRAITS.exists():
        return skip("scoring", yeast.ABSENT)
    options = {
        "genome": TRAITS / "reference/genome.fa.gz",
        "genes": TRAITS / "reference/genes.gff3.gz",
        "vcf": TRAITS / "crosses/parents.vcf.gz",
        "relatives": RELATIVES,
    }
    return on_one_and_two("285,195 yeast variants", folder, "score", options)


def sparse_fits(folder):
    """Their factorisation holds the GIL, so only processes can share them."""
    trials = [alpha_lattice(400, 2, 10, seed).assign(env=f"E{seed}") for seed in range(40)]
    pd.concat(trials).to_csv(plots := folder / "plots.csv", index=False)
    options = {"phenotypes": plots, "trait": "y", "design": "rep", "blocks": "block"}
    options |= {"row": "row", "col": "col"}
    on_one_and_two("40 simulated fields of 800 plots", folder / "blues", "blues", options)
    pedigree, records = pedigree_trial(np.random.default_rng(1), 3000)
    options = {"phenotypes": folder / "records.csv", "pedigree": folder / "pedigree.csv"}
    records.to_csv(options["phenotypes"], index=False)
    pedigree.to_csv(options["pedigree"])
    options |= {"trait": "y", "id": "id", "cv": "cv1"}
    on_one_and_two("25 folds of a simulated pedigree of 3,000", folder / "met", "met", options)


def main(names=()):
    run_parts([scoring, sparse_fits], names)


if __name__ == "__main__":
    main(sys.argv[1:])
