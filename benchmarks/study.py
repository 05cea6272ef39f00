"""A simulated study up to the paper's size: random bases, plain genes, a synthetic embedder.

It has a real study's file formats and sizes, and just enough signal to grow trees of real depth.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.csv
from xopen import xopen

from picnc_r.methods.genome.sequences import PLACE_VALUE, STANDARD_CODE, START_CODON
from picnc_r.methods.proteins.embedder import FeatureBlock

GENES, BASES, RECORDS, CHROMOSOMES = 25_824, 2_300_000_000, 30_000_000, 10  # the paper's maize
CODONS, EXONS, INTRON = 380, 4, 200
LETTERS = np.frombuffer(b"ACGT", np.uint8)
SENSE = np.flatnonzero(~np.isin(STANDARD_CODE, list(b"*X")))
RATES = [b"0\t0\n", b"9\t9\n", b"9\t2\n"]  # unaligned, conserved, variable


def write_study(folder, share):
    """The input files of `share` of the paper's size, by option name."""
    rng = np.random.default_rng(1)
    genes, records = (int(total * share / CHROMOSOMES) for total in (GENES, RECORDS))
    spacing = int(BASES / GENES) // 80 * 80
    files = {"genome": "genome.fa", "genes": "genes.gff3", "vcf": "snps.vcf.gz"}
    files = {option: folder / name for option, name in {**files, "conservation": "rates"}.items()}
    files["conservation"].mkdir()
    coding = np.arange(3 * CODONS)
    coding = 1000 + coding + coding // (3 * CODONS // EXONS) * INTRON
    with (
        files["genome"].open("wb") as fasta,
        files["genes"].open("w") as gff,
        xopen(files["vcf"], "wb", compresslevel=1, threads=0) as vcf,
    ):
        vcf.write(b"##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n")
        for chrom in (f"chr{number + 1}" for number in range(CHROMOSOMES)):
            bases = rng.integers(4, size=(genes, spacing), dtype=np.uint8)
            codons = rng.choice(SENSE, (genes, CODONS))
            codons[:, 0], codons[:, -1] = START_CODON, 75  # TAA
            bases[:, coding] = (codons[:, :, None] // PLACE_VALUE % 5).reshape(genes, -1)
            _write_fasta(fasta, chrom, bases)
            for gene, exon in np.ndindex(genes, EXONS):
                start, end = gene * spacing + 1 + coding.reshape(EXONS, -1)[exon, [0, -1]]
                gff.write(f"{chrom}\t.\tCDS\t{start}\t{end}\t.\t+\t0\tParent={chrom}g{gene}\n")
            _write_rates(files["conservation"] / f"{chrom}.rates.gz", codons, coding, spacing, rng)
            _write_snps(vcf, chrom, bases.ravel(), records, rng)
    return files


def _write_fasta(file, chrom, bases):
    file.write(f">{chrom}\n".encode())
    for part in np.array_split(bases.reshape(-1, 80), 50):
        file.write(np.column_stack([LETTERS[part], np.full(len(part), 10, np.uint8)]).tobytes())


def _write_rates(path, codons, coding, spacing, rng):
    lines, stretch = np.frombuffer(b"".join(RATES), np.uint32), np.empty(spacing, np.uint32)
    stretch[:] = lines[0]
    with xopen(path, "wb", compresslevel=1, threads=0) as file:
        for gene in codons:
            conserved = rng.random(CODONS) < 0.35 + 0.03 * (STANDARD_CODE[gene] % 10)
            kind = np.where(rng.random(CODONS) < 0.2, 2, conserved)
            stretch[coding] = lines[kind.repeat(3)]
            file.write(stretch.tobytes())


def _write_snps(file, chrom, bases, count, rng):
    place = np.unique(rng.integers(len(bases), size=count))
    letters, dot = pa.array(list("ACGT")), pa.repeat(".", len(place))
    alt = (bases[place] + rng.integers(1, 4, len(place))) % 4
    info = pa.array([f"AF={n / 100}" for n in range(1, 100)]).take(
        rng.integers(99, size=len(place))
    )
    ends = [letters.take(bases[place]), letters.take(alt), dot, dot, info]
    table = pa.table([pa.repeat(chrom, len(place)), place + 1, dot, *ends], names=list("12345678"))
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    text = pa.BufferOutputStream()
    pyarrow.csv.write_csv(table, text, options)
    file.write(text.getvalue())


@dataclass(frozen=True)
class SyntheticEmbedder:
    """UniRep's shape (256 values a protein, 257 a mutation), filled with noise at no cost."""

    identity: str = "synthetic"
    summary: tuple = ("distance",)
    always_split: tuple = ()

    @property
    def evidence(self):
        return {}

    def seconds(self, residues, changes):
        return 0.0

    def embed(self, changes):
        rng = np.random.default_rng(list(changes.proteins[0].encode()))
        deviations = rng.random((len(changes.protein), 257), np.float32)
        starts = np.cumsum([0, *map(len, changes.proteins)])
        residues = np.frombuffer("".join(changes.proteins).encode() + b"*", np.uint8)
        deviations[:, 0] += residues[starts[changes.protein] + changes.position] % 10
        names = ["distance", *(f"deviation_{n}" for n in range(256))]
        proteins = rng.random((len(changes.proteins), 256), np.float32)
        return [
            FeatureBlock("mutagenesis", names, deviations),
            FeatureBlock(
                "protein", [f"protein_{n}" for n in range(256)], proteins, changes.protein
            ),
        ]
