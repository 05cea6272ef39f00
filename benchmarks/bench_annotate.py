"""`annotate` against SnpEff, and the command's start-up."""

import gzip
import shutil
import tempfile
from pathlib import Path

from benchmarks import yeast
from benchmarks.harness import measure_command, report, skip
from tests.checkout import PICNC, flags


def fastest(*words):
    return min((measure_command(*words) for _ in range(3)), key=lambda run: run.seconds)


def snpeff_database(folder):
    """Built beforehand and not timed, although picnc reads the genome and genes on every run."""
    home = folder / "data" / "yeast"
    home.mkdir(parents=True)
    for name, source in (("sequences.fa", "genome"), ("genes.gff", "genes")):
        (home / name).write_bytes(gzip.decompress(yeast.FILES[source].read_bytes()))
    installed = Path("/etc/snpeff/snpEff.config").read_text().splitlines()
    code = next(line for line in installed if line.startswith("codon.Standard"))
    config = folder / "snpEff.config"
    config.write_text(f"data.dir = {folder / 'data'}\n{code}\nyeast.genome : yeast\n")
    options = ("-c", config, "-noLog", "-q")
    measure_command("snpEff", "build", *options, "-gff3", "-noCheckCds", "-noCheckProtein", "yeast")
    return options


def main():
    report("`picnc --help`", fastest(PICNC, "--help"))
    if not yeast.FOLDER.exists() or not shutil.which("snpEff"):
        return skip("annotate", f"Debian's snpeff is not installed, or {yeast.ABSENT}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        options = flags({**yeast.FILES, "embedder": "none", "out": folder / "out"})
        ours = fastest(PICNC, "annotate", *options, "--overwrite", "--quiet")
        snpeff = ("snpEff", "ann", *snpeff_database(folder), "-nodownload")
        whole = fastest(*snpeff, "-s", folder / "summary.html", "yeast", yeast.FILES["vcf"])
        lean = fastest(*snpeff, "-noStats", "-ud", "0", "yeast", yeast.FILES["vcf"])
    step = "`annotate --embedder none`, yeast VCF"
    report(step, ours, "SnpEff", whole, "both with their report")
    return report(step, ours, "SnpEff -noStats -ud 0", lean, "ours still with its report")
