"""A simulated study up to the paper's size: random bases, plain genes, a synthetic embedder.

It has a real study's file formats and sizes, and just enough signal to grow trees of real depth.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.csv
from xopen import xopen

from picnc_r.core.memory import slices
from picnc_r.io.files import as_bytes, joined_text
from picnc_r.methods.genome.sequences import PLACE_VALUE, STANDARD_CODE, START_CODON
from picnc_r.methods.proteins.embedder import FeatureBlock

GENES, BASES, RECORDS, CHROMOSOMES = 25_824, 2_300_000_000, 30_000_000, 10  # the paper's maize
CODONS, EXONS, INTRON = 380, 4, 200
CODING = 1000 + np.arange(3 * CODONS) + np.arange(3 * CODONS) // (3 * CODONS // EXONS) * INTRON
VCF_HEADER = b"##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO"
LETTERS = np.frombuffer(b"ACGT", np.uint8)
SENSE = np.flatnonzero(~np.isin(STANDARD_CODE, list(b"*X")))
RATES = [b"0\t0\n", b"9\t9\n", b"9\t2\n"]  # unaligned, conserved, variable


def write_study(folder, share):
    """The input files of `share` of the paper's size, by option name."""
    rng = np.random.default_rng(1)
    genes, records = (int(total * share / CHROMOSOMES) for total in (GENES, RECORDS))
    spacing = int(BASES / GENES) // 80 * 80
    files = _files(folder, conservation="rates")
    codons = rng.choice(SENSE, (CHROMOSOMES * genes, CODONS))
    with xopen(files["vcf"], "wb", compresslevel=1, threads=0) as vcf:
        vcf.write(VCF_HEADER + b"\n")
        for chrom, own, bases in _write_genome(files, codons, spacing, rng):
            _write_rates(files["conservation"] / f"{chrom}.rates.gz", own, spacing, rng)
            _write_snps(vcf, chrom, bases, records, rng)
    return files


def _files(folder, **folders):
    names = {"genome": "genome.fa", "genes": "genes.gff3", "vcf": "snps.vcf.gz", **folders}
    for name in folders.values():
        (folder / name).mkdir()
    return {option: folder / name for option, name in names.items()}


def _write_genome(files, codons, spacing, rng):
    """Yields each chromosome's name, codons and bases."""
    codons[:, 0], codons[:, -1] = START_CODON, 75  # TAA
    with files["genome"].open("wb") as fasta, files["genes"].open("w") as gff:
        for number, own in enumerate(np.split(codons, CHROMOSOMES), 1):
            chrom, genes = f"chr{number}", len(own)
            bases = rng.integers(4, size=(genes, spacing), dtype=np.uint8)
            bases[:, CODING] = (own[:, :, None] // PLACE_VALUE % 5).reshape(genes, -1)
            _write_fasta(fasta, chrom, bases)
            for gene, exon in np.ndindex(genes, EXONS):
                start, end = gene * spacing + 1 + CODING.reshape(EXONS, -1)[exon, [0, -1]]
                gff.write(f"{chrom}\t.\tCDS\t{start}\t{end}\t.\t+\t0\tParent={chrom}g{gene}\n")
            yield chrom, own, bases.ravel()


def _write_fasta(file, chrom, bases):
    file.write(f">{chrom}\n".encode())
    for part in np.array_split(bases.reshape(-1, 80), 50):
        file.write(np.column_stack([LETTERS[part], np.full(len(part), 10, np.uint8)]).tobytes())


def _write_rates(path, codons, spacing, rng):
    lines, stretch = np.frombuffer(b"".join(RATES), np.uint32), np.empty(spacing, np.uint32)
    stretch[:] = lines[0]
    with xopen(path, "wb", compresslevel=1, threads=0) as file:
        for gene in codons:
            conserved = rng.random(CODONS) < 0.35 + 0.03 * (STANDARD_CODE[gene] % 10)
            kind = np.where(rng.random(CODONS) < 0.2, 2, conserved)
            stretch[CODING] = lines[kind.repeat(3)]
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


# --- A study of today's kind: more genes, a genotyped panel, indels, and relatives' proteomes.

PANEL_GENES, PANEL_LINES, RELATIVES = 40_000, 282, 20


def write_panel(folder, share):
    """The input files of `share` of the genes, bases, records and relatives' proteins."""
    rng = np.random.default_rng(1)
    files, spacing = _files(folder, relatives="relatives"), BASES // PANEL_GENES // 80 * 80
    codons = write_relatives(files["relatives"], share, rng)
    # Inbred lines, with mostly rare alleles and 5% of the calls missing.
    frequency, draws = rng.beta(0.4, 1.6, (8192, 1)), rng.random((2, 8192, PANEL_LINES))
    calls = np.where(draws[0] < 0.05, "./.", np.where(draws[1] < frequency, "1/1", "0/0"))
    patterns = pa.array(["\t".join(row) for row in calls.tolist()], pa.large_string())
    lines = "".join(f"\tLine{n}" for n in range(PANEL_LINES))
    with xopen(files["vcf"], "wb", compresslevel=1, threads=0) as vcf:
        vcf.write(VCF_HEADER + f"\tFORMAT{lines}\n".encode())
        for chrom, _, bases in _write_genome(files, codons, spacing, rng):
            count = int(RECORDS * share / CHROMOSOMES)
            _write_calls(vcf, chrom, bases.reshape(-1, spacing), count, patterns, rng)
    return files


def write_relatives(folder, share, rng):
    """Returns the genome's own codons. Genes come in families of four on average."""
    genes = int(PANEL_GENES * share) // CHROMOSOMES * CHROMOSOMES
    family = rng.permutation(np.arange(genes).repeat(rng.geometric(0.25, genes))[:genes])
    founders = rng.choice(SENSE, (family.max() + 1, CODONS)).astype(np.uint8)
    rates = rng.gamma(0.8, 1.25, founders.shape).astype(np.float32)[family]

    def diverged(codons, distance):
        changes = rng.random(codons.shape, np.float32) > np.exp(-distance * rates)
        codons = codons.copy()
        codons[changes] = rng.choice(SENSE, changes.sum())
        return codons

    own = diverged(founders[family], 0.4)
    for number, distance in enumerate(np.linspace(0.05, 0.8, RELATIVES).tolist()):
        proteins = STANDARD_CODE[diverged(own, distance)[:, :-1]]
        text = (b">p%d\n%b\n" % (n, protein.tobytes()) for n, protein in enumerate(proteins))
        (folder / f"species{number}.faa").write_bytes(b"".join(text))
    return own


def _write_calls(file, chrom, bases, count, patterns, rng):
    """4.5% of the records are in codons, so a million change a protein. One in 20 is an indel."""
    (genes, spacing), extra = bases.shape, count // 40
    in_genes = rng.integers(genes, size=extra) * spacing + rng.choice(CODING, extra)
    place = np.union1d(rng.integers(bases.size - 4, size=count - extra), in_genes)
    bases, count = bases.ravel(), len(place)
    ref, longer = (
        LETTERS[bases[place[:, None] + np.arange(4)]],
        np.column_stack([LETTERS[bases[place]], rng.choice(LETTERS, (count, 3))]),
    )
    kind, length = rng.choice(3, count, p=[0.95, 0.025, 0.025]), rng.integers(2, 5, count)
    longer[kind == 0, 0] = LETTERS[(bases[place] + rng.integers(1, 4, count)) % 4][kind == 0]
    ref, alt = (
        pa.array(
            (text * (np.arange(4) < np.where(kind == own, length, 1)[:, None])).view("S4").ravel()
        )
        for own, text in ((1, ref), (2, longer))
    )
    # A third of the records have the same carriers as the one before.
    carriers = rng.integers(len(patterns), size=count)[np.cumsum(rng.random(count) > 1 / 3) - 1]
    fields = [each.cast(pa.large_string()) for each in (pa.array(place + 1), ref, alt)]
    for part in slices(count, 50_000):
        pos, ref, alt = (field[part] for field in fields)
        line = chrom, pos, ".", ref, alt, ".", "PASS", ".", "GT", patterns.take(carriers[part])
        file.write(as_bytes(joined_text(*line, between="\t")))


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
