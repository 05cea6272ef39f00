"""Measured effects of amino-acid changes, the evidence on each, and the measures of agreement.

The evidence comes from picnc's own sources. Trained models are kept in picnc's cache.
"""

import gzip
import hashlib
import re
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

import picnc_r
from picnc_r.core import journal
from picnc_r.core.cache import cache_folder
from picnc_r.core.options import Common
from picnc_r.methods.genome.conservation import PAPER_CUTOFFS, ConservationFiles
from picnc_r.methods.genome.mutations import Mutations
from picnc_r.methods.homology.relatives import Relatives
from picnc_r.methods.proteins.amino_acids import AMINO_ACIDS, letters
from picnc_r.methods.proteins.loading import load_embedder
from picnc_r.workflows.constraint import evidence
from picnc_r.workflows.constraint.annotation import GenomeInputs, annotate_changes, load_reference
from picnc_r.workflows.constraint.evaluation import auc
from picnc_r.workflows.constraint.model import load_model
from picnc_r.workflows.constraint.options import DESIGNS, ConservedSites
from tests.checkout import DATA

FOLDER = DATA / "effects"
ABSENT = "the measured effects in ../shared/data/effects are absent"
FOLDS = 4  # of genes, each with one scanned gene
LARGE_MODEL = "facebook/esm2_t33_650M_UR50D"
_LARGE_MODEL_RESIDUES = 12_000  # of each set, since it embeds about a hundred a second
_CODON = "GCTTGTGATGAATTTGGTCATATTAAACTTATGAATCCTCAACGTTCTACTGTTTGGTAT"  # in AMINO_ACIDS' order


@dataclass(frozen=True)
class Study:
    name: str
    folder: Path
    relatives: Path
    ending: str = ".gz"

    @property
    def genome(self):
        return {
            "genome": self.folder / f"genome.fa{self.ending}",
            "genes": self.folder / f"genes.gff3{self.ending}",
        }

    @property
    def files(self):
        return {**self.genome, "vcf": self.folder / "snps.vcf.gz"}

    @property
    def conservation(self):
        return self.folder / "conservation"

    def trained(self, **options):
        """The folder that `train` writes with these options, and otherwise its defaults."""
        design = DESIGNS[options.get("protocol", "default")]
        key = hashlib.sha256(repr((options, design)).encode()).hexdigest()[:10]
        out = cache_folder("benchmarks") / f"{self.name}-{key}"
        if not out.exists():
            picnc_r.train(**self.files, **options, out=out, quiet=True)
        return out


YEAST = Study("yeast", DATA / "variants" / "yeast_s288c", DATA / "relatives" / "yeasts")
ARABIDOPSIS = Study("plant", DATA / "variants" / "arabidopsis_chr1", DATA / "relatives" / "plants")


def measured_effects():
    """A row a change, with its `set`, its `harm` on that set's scale, and its gene's `fold`."""
    files = {"scans": "yeast_scans", "mutants": "arabidopsis_mutants", "rare": "yeast_frequencies"}
    table = pd.concat(
        pd.read_csv(FOLDER / f"{file}.tsv.gz", sep="\t").assign(set=name)
        for name, file in files.items()
    )
    is_missense = table[["ref_aa", "alt_aa"]].isin(list(AMINO_ACIDS)).all(axis=1)
    table = table[is_missense & (table["aa_pos"] > 1) & ~(table["strains"] > 505)]
    table = table.reset_index(drop=True)
    unfit = -table.groupby("assay")["fitness"].rank(pct=True)
    harm = unfit.fillna(table["label"]).fillna(-np.log(table["strains"].clip(1, 100)))
    scanned = sorted(table.loc[table["set"] == "scans", "gene"].unique())
    fold = [
        (scanned.index(gene) if gene in scanned else zlib.crc32(gene.encode())) % FOLDS
        for gene in table["gene"]
    ]
    return table.assign(harm=harm, fold=fold, assay=table["assay"].fillna(table["set"]))


def placed_changes(table, scratch):
    """For each study: itself, its reference, and the rows of `table` with their changes."""
    is_plant, is_placed = table["set"] == "mutants", table["pos"].notna()
    elsewhere = _as_a_genome(FOLDER / "arabidopsis_proteins.fa.gz", scratch)
    unplaced = table[~is_placed].eval("chrom = transcript\ngene = transcript\npos = 3 * aa_pos")
    parts = {YEAST: table[~is_plant], ARABIDOPSIS: table[is_plant & is_placed], elsewhere: unplaced}
    for study, rows in parts.items():
        reference = load_reference(GenomeInputs(**study.genome), None)
        coding, genome = reference.coding, reference.coding.genome
        offset = genome.offsets[pd.Index(genome.names).get_indexer(rows["chrom"])]
        which, site = coding.sites_at(offset + rows["pos"].to_numpy(int) - 1)
        found = rows.iloc[which]
        changes = Mutations(
            coding, site, np.zeros(len(site), np.uint8), letters("".join(found["alt_aa"]))
        )
        names = coding.genes[["gene", "gene_name"]].to_numpy()[changes.gene]
        is_it = (names == found[["gene"]].to_numpy()).any(axis=1) & coding.usable[changes.gene]
        is_it &= changes.residues[0] == letters("".join(found["ref_aa"]))
        order = np.flatnonzero(is_it)[np.argsort(site[is_it], kind="stable")]
        yield study, reference, found.index[order], changes[order]


def _as_a_genome(proteins, folder):
    """Most mutants have only a protein. They help to fit the weights, and are in no measure."""
    records = re.findall(r">(\S+).*\n([^>]+)", gzip.decompress(proteins.read_bytes()).decode())
    codons = {residue: _CODON[3 * n : 3 * n + 3] for n, residue in enumerate(AMINO_ACIDS)}
    genes = {name: "".join(codons.get(r, "NNN") for r in "".join(p.split())) for name, p in records}
    (folder / "genome.fa").write_text("".join(f">{n}\n{cds}TAA\n" for n, cds in genes.items()))
    rows = (f"{n}\t.\tCDS\t1\t{len(cds) + 3}\t.\t+\t0\tParent={n}\n" for n, cds in genes.items())
    (folder / "genes.gff3").write_text("".join(rows))
    return Study("proteins", folder, ARABIDOPSIS.relatives, "")


def features_of(source, annotation, rows):
    (part,) = source.evidence(annotation)
    features = pd.DataFrame(part.features).assign(reliability=part.reliability)
    return features.set_index(rows).astype(float)


def gather_evidence(table, scratch):
    """By source, a table of its features and `reliability`, for the rows where it has any."""
    found, small = {}, load_embedder("esm2", None, "cpu")
    large, for_large = load_embedder("esm2", LARGE_MODEL, "cpu"), _best_studied(table)
    paper = {"protocol": "paper", "engine": "fast", "trees": 100, "folds": 5}

    def add(key, source, annotation, rows):
        found.setdefault(key, []).append(features_of(source, annotation, rows))

    with journal.recording(journal.Journal(Common(quiet=True))):
        for study, reference, rows, changes in placed_changes(table, scratch):
            sources = {
                "substitution": evidence.Substitution(),
                "esm2_8m": evidence.LanguageModel(small),
                "alignments": evidence.Alignments(
                    Relatives.open([study.relatives], reference.coding)
                ),
            }
            if study.conservation.exists():
                observed = ConservationFiles([study.conservation]).conservation(
                    reference.coding, ConservedSites().wanted(PAPER_CUTOFFS)
                )
                # The paper's cutoffs select nothing in the plant, so the yeast model scores it.
                models = {
                    "forests": study.trained(relatives=study.relatives),
                    "forests/conservation": study.trained(conservation=study.conservation),
                    "forests/paper": YEAST.trained(conservation=YEAST.conservation, **paper),
                }
                sources |= {
                    key: evidence.TrainedForests(load_model(model)) for key, model in models.items()
                }
                sources["conservation"] = evidence.ObservedConservation(observed)
            annotation = annotate_changes(reference, small, changes, None, study.name)
            for key, source in sources.items():
                add(key, source, annotation, rows)
            some = for_large[rows].to_numpy()
            annotation = annotate_changes(reference, large, changes[some], None, f"{study.name}-2")
            add("esm2_650m", evidence.LanguageModel(large), annotation, rows[some])
    return {key: pd.concat(parts).sort_index() for key, parts in found.items()}


def _best_studied(table):
    """Whether each row's gene is among those of its set with the most rows a residue."""
    genes = table.groupby(["set", "gene"])["aa_pos"].agg(["size", "max"])
    genes = genes[genes["size"] >= 8].eval("density = size / max").sort_values("density")[::-1]
    chosen = genes[genes.groupby("set")["max"].cumsum() <= _LARGE_MODEL_RESIDUES].index
    return pd.Series(table.set_index(["set", "gene"]).index.isin(chosen), table.index)


@dataclass(frozen=True)
class Measure:
    rows: pd.DataFrame
    unit: list  # the columns that name what a bootstrap resamples
    of: object  # a function of such rows with a `score`

    def value(self, scores):
        """NaN unless nine rows in ten have a score. The rest count as the median."""
        rows = self._scored(scores)
        return np.nan if rows is None else self.of(rows)

    def interval(self, scores, draws=200):
        if (rows := self._scored(scores)) is None:
            return np.nan, np.nan
        units, stream = list(rows.groupby(self.unit).indices.values()), np.random.default_rng(1)
        chosen = stream.integers(len(units), size=(draws, len(units)))
        values = [self.of(rows.iloc[np.concatenate([units[n] for n in draw])]) for draw in chosen]
        return tuple(np.nanquantile(values, [0.025, 0.975]))

    def _scored(self, scores):
        own = scores.reindex(self.rows.index)
        return (
            self.rows.assign(score=own.fillna(own.median()))
            if own.count() > 0.9 * len(own)
            else None
        )


def measures(table):
    """As ../shared/data/effects/SOURCE.md defines them."""
    scans = table.loc[table["set"] == "scans", ["gene", "assay", "aa_pos", "ref", "harm"]]
    published = pd.read_csv(FOLDER / "published_spearman.tsv", sep="\t")["assay"]
    rare = table[(table["strains"] == 1) | (table["strains"] >= 50)]
    mutants = table[(table["set"] == "mutants") & table["pos"].notna()]
    by_site = Measure(scans[scans["ref"].str.len() == 1], ["gene", "aa_pos"], _by_gene)
    return {
        "Scans": by_site,
        "Mutants": Measure(mutants[["gene", "harm"]], ["gene"], _auc),
        "Rare": Measure(rare[["gene", "harm"]], ["gene"], _auc),
        "Six assays": replace(by_site, rows=scans[scans["assay"].isin(published)], of=_by_assay),
    }


def _correlations(rows):
    by_assay = rows.groupby(["gene", "assay"])[["score", "harm"]]
    return by_assay.apply(lambda assay: spearmanr(assay["score"], assay["harm"])[0])


def _by_gene(rows):
    return _correlations(rows).groupby("gene").mean().mean()


def _by_assay(rows):
    return _correlations(rows).mean()


def _auc(rows):
    scores, harmful = rows["score"].to_numpy(), (rows["harm"] == rows["harm"].max()).to_numpy()
    return auc(scores[harmful], scores[~harmful])
