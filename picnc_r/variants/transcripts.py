"""Choose one transcript for each gene, and place its parts on the genome."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from picnc_r.errors import PicncError, first_few
from picnc_r.io.gene_models import plain_ids, read_gene_models
from picnc_r.io.tables import read_table
from picnc_r.running import journal
from picnc_r.running.options import Source
from picnc_r.variants.genome import Genome, sequence_numbers
from picnc_r.variants.names import bare

_ORGANELLES = {"mt", "mito", "mitochondrion", "mitochondria", "mitochondrion_genome"}
_ORGANELLES |= {"pt", "cp", "pltd", "plastid", "chloroplast"}
_LIST_HEADINGS = {"transcript", "transcript_id", "gene", "gene_id", "id"}


@dataclass(frozen=True, eq=False)
class GeneModels:
    """Every coding gene, in genome order. `parts` is in coordinates, and `gene` is a row here."""

    genes: pd.DataFrame  # names, `sequence`, `minus`, `cds_length`, and `excluded`: a reason or ''
    parts: pd.DataFrame  # gene, part ('cds' or 'exon'), start, end, phase


def choose_transcripts(
    path: Path,
    genome: Genome,
    listed: Source | None,
    chromosomes: Sequence[str] | None,
    require_utrs: bool,
) -> GeneModels:
    transcripts, parts = read_gene_models(path)
    parts = _with_stop_codons(_placed(parts, genome, path))
    transcripts = transcripts.join(_outlines(parts), how="inner")
    transcripts["preference"] = 0 if listed is None else _preferences(transcripts, listed, path)
    ranked = transcripts.sort_values(
        ["preference", "cds_length", "transcript"], ascending=[False, False, True]
    )
    genes = ranked.drop_duplicates(["gene", "sequence"]).sort_values(["start", "transcript"])
    genes["excluded"] = np.select(
        [
            (genes["preference"] < 0) | ~_on_chromosomes(genes, genome, chromosomes),
            _is_organelle(genome)[genes["sequence"]] | genes["organelle"],
            ~genes["coherent"],
            require_utrs & ~genes["has_utrs"],
        ],
        ["gene_not_selected", "organelle_gene", "broken_gene_model", "gene_without_utrs"],
        "",
    )
    genes["chrom"] = np.array(genome.names, object)[genes["sequence"]]
    parts = parts.assign(gene=genes.index.get_indexer(parts["transcript"]))
    parts = parts.loc[parts["gene"] >= 0, ["gene", "part", "start", "end", "phase"]]
    names = ["gene", "gene_name", "transcript", "transcript_name", "chrom"]
    genes = genes[[*names, "sequence", "minus", "cds_length", "excluded"]]
    return GeneModels(genes.reset_index(drop=True), parts.sort_values(["gene", "start"]))


def _placed(parts: pd.DataFrame, genome: Genome, path: Path) -> pd.DataFrame:
    names = genome.names_in(path)
    parts = parts.assign(sequence=sequence_numbers(names, parts["chrom"]))
    names.conclude()
    parts = parts[parts["sequence"] >= 0]
    sequence, length = parts["sequence"].to_numpy(), genome.lengths[parts["sequence"]]
    wraps = parts["end"] > length
    beyond = parts[wraps & ~parts["circular"] & ~_is_organelle(genome)[sequence]]
    if len(beyond):
        raise PicncError(
            f"{path} has genes past the end of the sequences {first_few(beyond['chrom'].unique())} "
            f"in {genome.source}: the two files are of different assemblies."
        )
    offset = genome.offsets[sequence]
    start, end = (np.minimum(parts[edge], length) + offset for edge in ("start", "end"))
    parts = parts.assign(start=start, end=end, minus=parts["strand"] == "-", wraps=wraps)
    return parts.drop_duplicates(["transcript", "part", "start", "end"])


def _with_stop_codons(parts: pd.DataFrame) -> pd.DataFrame:
    """GTF leaves the stop codon out of the CDS rows."""
    coding = parts[parts["part"] == "cds"].groupby("transcript")
    first, last = (parts["transcript"].map(e) for e in (coding["start"].min(), coding["end"].max()))
    after = np.where(parts["minus"], parts["end"] <= first, parts["start"] >= last)
    parts = parts.assign(part=parts["part"].mask((parts["part"] == "stop") & after, "cds"))
    return parts[parts["part"] != "stop"]


def _outlines(parts: pd.DataFrame) -> pd.DataFrame:
    coding = parts[parts["part"] == "cds"].sort_values(["transcript", "start"])
    before = coding.groupby("transcript")[["end", "sequence", "minus"]].shift()
    follows = (
        (coding["start"] >= before["end"])
        & (coding["sequence"] == before["sequence"])
        & (coding["minus"] == before["minus"])
    )
    is_placed = coding["strand"].isin(["+", "-"]) & ~coding["wraps"]
    outlines = (
        coding.assign(
            length=coding["end"] - coding["start"],
            coherent=(follows | before["end"].isna()) & is_placed,
        )
        .groupby("transcript")
        .agg(
            sequence=("sequence", "first"),
            minus=("minus", "first"),
            start=("start", "min"),
            end=("end", "max"),
            cds_length=("length", "sum"),
            coherent=("coherent", "all"),
        )
    )
    whole = parts.groupby("transcript").agg({"start": "min", "end": "max"}).loc[outlines.index]
    has_utrs = (whole["start"] < outlines["start"]) & (whole["end"] > outlines["end"])
    return outlines.assign(has_utrs=has_utrs)


def _preferences(transcripts: pd.DataFrame, listed: Source, path: Path) -> np.ndarray:
    """1 for a listed transcript, 0 for any transcript of a listed gene, else -1."""
    table = read_table(listed, header=False)
    columns = [plain_ids(pd.Series(table.text(column))) for column in range(len(table.columns))]
    wanted = set(pd.concat(columns))
    hits = transcripts[["transcript", "transcript_name", "gene", "gene_name"]].isin(wanted)
    if not hits.any(axis=None):
        raise PicncError(
            f"No name in {table.name} ({first_few(table.text(0))}) is a coding transcript or gene "
            f"of {path} ({first_few(transcripts['transcript'])})."
        )
    known = set(transcripts[hits.columns].to_numpy().ravel()) | _LIST_HEADINGS
    if unknown := [name for name in columns[0] if name not in known]:
        journal.warn(f"{table.name}: {first_few(unknown)} are not coding transcripts or genes")
    return np.select([hits.iloc[:, :2].any(axis=1), hits.any(axis=1)], [1, 0], -1)


def _on_chromosomes(
    genes: pd.DataFrame, genome: Genome, chromosomes: Sequence[str] | None
) -> np.ndarray:
    if not chromosomes:
        return np.ones(len(genes), bool)
    names = genome.names_in("--chromosomes")
    if unknown := [name for name in chromosomes if names.match(name) is None]:
        raise PicncError(
            f"--chromosomes names {first_few(unknown)}; {genome.source} has "
            f"{first_few(genome.names)}."
        )
    return np.isin(genes["sequence"], [names.index(name) for name in chromosomes])


def _is_organelle(genome: Genome) -> np.ndarray:
    names = [bare(name) for name in genome.names]
    lettered = {"a", "b"} <= set(names)  # then C and M are chromosomes like the others
    organelles = _ORGANELLES if lettered else _ORGANELLES | {"c", "m"}
    return np.array([name in organelles for name in names])
