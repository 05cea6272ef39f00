"""Simulate a small genome with a planted constraint, and write it as ordinary files.

Each residue's constraint comes from its gene, its amino acid and chance. Conservation, relatives'
proteins, SIFT scores and allele frequencies are noisy readings of it. Unconstrained genes do not
align, are AT-rich, have simpler proteins, and more often lie in transposons.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from picnc_r.io.tsv import write_tsv
from picnc_r.methods.genome.sequences import (
    BASES,
    COMPLEMENT,
    PLACE_VALUE,
    STANDARD_CODE,
    START_CODON,
    UNKNOWN_RESIDUE,
)
from picnc_r.methods.proteins.amino_acids import (
    AMINO_ACIDS,
    REPLACED_BY,
    RESIDUE_NUMBER,
    STOP,
    letters,
)
from picnc_r.methods.resampling import generator

_SENSE = np.flatnonzero(~np.isin(STANDARD_CODE, [STOP, UNKNOWN_RESIDUE]))
_STOPS = np.flatnonzero(STANDARD_CODE == STOP)
_BASES_OF_CODON = (np.arange(125)[:, None] // PLACE_VALUE % 5).astype(np.uint8)
_FAMILIES, _FAMILY_SIZE = 6, 50
_RELATIVES = 12


@dataclass(frozen=True)
class SimulatedGenome:
    files: dict[str, Path]  # by the option that takes each
    genes: pd.DataFrame  # gene, constraint
    effects: pd.DataFrame  # chrom, pos, ref, alt, constraint
    relatives: Path  # a folder of proteomes


@dataclass(frozen=True)
class _Gene:
    """A gene with its flanks, on the forward strand."""

    bases: np.ndarray
    constraint: np.ndarray  # by base; 0 outside the CDS
    exons: list[tuple[int, int, int]]  # start, end, phase
    minus: bool
    aligned: bool
    level: float
    sift: pd.DataFrame
    protein: np.ndarray  # ASCII codes
    by_residue: np.ndarray  # its constraint


def simulate_genome(
    folder: Path, seed: int, chromosomes: int = 5, genes_each: int = 60, snps_each: int = 700
) -> SimulatedGenome:
    rng = generator(seed, "simulated genome")
    (folder / "conservation").mkdir(parents=True, exist_ok=True)
    fasta, models, repeats, sift, named, snps = [], [], [], [], {}, []
    for chrom in (f"chr{number + 1}" for number in range(chromosomes)):
        genes, offset = [_gene(rng) for _ in range(genes_each)], 0
        for number, gene in enumerate(genes):
            name = f"SIM{chrom[3:]}G{number + 1:04d}"
            models += _gff_rows(gene, name, chrom, offset)
            sift.append(gene.sift.assign(transcript=f"{name}.1"))
            named[name] = gene
            if rng.random() < (0.02 if gene.aligned else 0.3):
                kind = rng.choice(["LTR/Copia", "RC/Helitron", "DNA/MuDR", "LINE/L1"])
                repeats.append(f"{chrom}\t{offset}\t{offset + len(gene.bases)}\t{kind}")
            offset += len(gene.bases)
        bases = np.concatenate([gene.bases for gene in genes])
        text = "".join(np.array(list(BASES))[bases])
        fasta += [f">{chrom} simulated", *(text[i : i + 60] for i in range(0, offset, 60))]
        rates = np.concatenate([_conservation(gene, rng) for gene in genes])
        np.savetxt(folder / "conservation" / f"{chrom}.rates", rates, "%.3g", "\t")
        constraint = np.concatenate([gene.constraint for gene in genes])
        snps.append(_snps(chrom, bases, constraint, snps_each, rng))
    names = {"genome": "genome.fa", "genes": "genes.gff3", "transposons": "transposons.bed"}
    names |= {"vcf": "snps.vcf", "sift": "sift.tsv", "conservation": "conservation"}
    files = {option: folder / name for option, name in names.items()}
    effects = pd.concat(snps, ignore_index=True)
    texts = (fasta, ["##gff-version 3", *models], repeats, _vcf_lines(effects, rng))
    for option, lines in zip(names, texts, strict=False):
        files[option].write_text("\n".join(lines) + "\n")
    write_tsv(pd.concat(sift)[["transcript", "aa_pos", "ref_aa", *AMINO_ACIDS]], files["sift"])
    _write_relatives(folder / "relatives", named, generator(seed, "simulated relatives"))
    levels = pd.DataFrame({"gene": list(named), "constraint": [g.level for g in named.values()]})
    return SimulatedGenome(files, levels, effects, folder / "relatives")


def _gene(rng: np.random.Generator) -> _Gene:
    level = rng.normal()
    is_simple = np.isin(STANDARD_CODE[_SENSE], list(b"SNKQT"))
    gc = np.isin(_BASES_OF_CODON[_SENSE], [1, 2]).sum(axis=1)
    odds = np.exp(level * (0.12 * gc - 0.35 * is_simple))
    codons = np.append(START_CODON, rng.choice(_SENSE, rng.integers(80, 200), p=odds / odds.sum()))
    residues = STANDARD_CODE[codons]
    by_residue = expit(
        level + 1.5 * np.isin(residues, list(b"WCGPHYDR")) - 1 + rng.normal(size=len(codons))
    )
    sift = expit(-2 - 6 * (by_residue[:, None] - 0.5) + rng.normal(size=(len(codons), 20))).round(2)
    table = pd.DataFrame(sift, columns=list(AMINO_ACIDS))
    table = table.assign(
        aa_pos=np.arange(len(codons)) + 1, ref_aa=list(residues.tobytes().decode())
    )

    cds = _BASES_OF_CODON[np.append(codons, rng.choice(_STOPS))].ravel()
    cut, (before, intron, after) = int(rng.integers(30, len(cds) - 30)), rng.integers(60, 200, 3)
    exons = [
        (before, before + cut, 0),
        (before + cut + intron, before + intron + len(cds), -cut % 3),
    ]
    coding = np.concatenate([np.arange(start, end) for start, end, _ in exons])
    bases = rng.choice(4, exons[1][1] + after, p=[0.3, 0.2, 0.2, 0.3]).astype(np.uint8)
    constraint = np.zeros(len(bases))
    bases[coding], constraint[coding[:-3]] = cds, np.repeat(by_residue, 3)
    if minus := bool(rng.random() < 0.5):
        bases, constraint = COMPLEMENT[bases[::-1]], constraint[::-1]
        exons = [(len(bases) - end, len(bases) - start, phase) for start, end, phase in exons[::-1]]
    aligned = level + 0.9 * rng.normal() > -0.7
    return _Gene(
        bases, constraint, exons, minus, aligned, float(expit(level)), table, residues, by_residue
    )


def _gff_rows(gene: _Gene, name: str, chrom: str, offset: int) -> list[str]:
    def row(kind: str, start: int, end: int, phase: object, attributes: str) -> str:
        place = (offset + start + 1, offset + end, ".", "+-"[gene.minus], phase)
        return "\t".join(map(str, (chrom, "simulated", kind, *place, attributes)))

    whole = gene.exons[0][0], gene.exons[-1][1], "."
    return [
        row("gene", *whole, f"ID={name}"),
        row("mRNA", *whole, f"ID={name}.1;Parent={name}"),
        *(row("CDS", *exon, f"Parent={name}.1") for exon in gene.exons),
    ]


def _conservation(gene: _Gene, rng: np.random.Generator) -> np.ndarray:
    tree_size = rng.uniform(7, 16) * gene.aligned * (gene.constraint > 0)
    substitutions = rng.poisson(0.8 * tree_size * (1 - gene.constraint) ** 3)
    return np.column_stack([tree_size, tree_size - substitutions])


def _write_relatives(folder: Path, genes: dict[str, _Gene], rng: np.random.Generator) -> None:
    """Species that branch off ever earlier. Each has the genes that align, changed where free."""
    folder.mkdir(exist_ok=True)
    thresholds = REPLACED_BY.cumsum(axis=1)[:, :-1]
    for number, age in enumerate(np.geomspace(0.5, 8, _RELATIVES), 1):
        records = []
        for name, gene in ((name, gene) for name, gene in genes.items() if gene.aligned):
            replaced, pick = rng.random((2, len(gene.protein)))
            chance = -np.expm1(-age * (1 - gene.by_residue) ** 3)
            new = (thresholds[RESIDUE_NUMBER[gene.protein]] < pick[:, None]).sum(axis=1)
            protein = np.where(replaced < chance, letters(AMINO_ACIDS)[new], gene.protein)
            records.append(f">{name}_{number} simulated\n{protein.tobytes().decode()}\n")
        (folder / f"species{number:02d}.faa").write_text("".join(records))


def _snps(
    chrom: str, bases: np.ndarray, constraint: np.ndarray, count: int, rng: np.random.Generator
) -> pd.DataFrame:
    chance = np.where(constraint > 0, 1 - 0.5 * constraint, 0.4)
    positions = np.sort(rng.choice(len(bases), count, replace=False, p=chance / chance.sum()))
    spelled = np.array(list(BASES))
    ref, alt = (
        spelled[bases[positions]],
        spelled[(bases[positions] + rng.integers(1, 4, count)) % 4],
    )
    columns = {"pos": positions + 1, "ref": ref, "alt": alt, "constraint": constraint[positions]}
    return pd.DataFrame({"chrom": chrom, **columns})


def _vcf_lines(snps: pd.DataFrame, rng: np.random.Generator) -> list[str]:
    """Families of one common parent and one of their own. Constrained alleles are rarer."""
    frequency = 0.08 + 0.35 * (1 - snps["constraint"].to_numpy()[:, None])
    founders = rng.random((len(snps), 4 * _FAMILIES)) < frequency
    founders[:, 0::4], founders[:, 1::4] = founders[:, :1], founders[:, 1:2]
    family = np.repeat(np.arange(_FAMILIES), 2 * _FAMILY_SIZE)
    crossovers = rng.random((len(snps), len(family))) < 0.05
    origin = 4 * family + np.cumsum(crossovers * rng.integers(1, 4, crossovers.shape), axis=0) % 4
    haplotypes = np.take_along_axis(founders, origin, axis=1).astype(int)
    calls = np.array(["0/0", "0/1", "1/1"])[haplotypes[:, ::2] + haplotypes[:, 1::2]]
    samples = [f"F{f + 1}_{n + 1:03d}" for f in range(_FAMILIES) for n in range(_FAMILY_SIZE)]
    return [
        "##fileformat=VCFv4.2",
        "##source=simulated by picnc demo",
        *(f"##contig=<ID={chrom}>" for chrom in snps["chrom"].unique()),
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">',
        "\t".join(["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *samples]),
        *(
            f"{s.chrom}\t{s.pos}\t{s.chrom}_{s.pos}\t{s.ref}\t{s.alt}\t.\tPASS\t.\tGT\t"
            + "\t".join(row)
            for s, row in zip(snps.itertuples(), calls, strict=True)
        ),
    ]
