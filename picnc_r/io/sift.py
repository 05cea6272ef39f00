"""Read SIFT scores by genome position: SIFT 4G's database, table or VCF field, or VEP's CSQ."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from picnc_r.errors import PicncError
from picnc_r.io.lines import captured
from picnc_r.io.table import Table
from picnc_r.io.vcf import Vcf

# Each reader gives chrom, pos, alt, transcript, change (such as "F/C") and score.


def database_files(folder: Path) -> list[Path]:
    files = sorted(file for file in folder.glob("*.gz") if not file.name.startswith("."))
    if not files:
        raise PicncError(f"{folder} is not a SIFT 4G database: it has no SEQUENCE.gz files.")
    return files


def sift_of_table(table: Table) -> pd.DataFrame:
    """The annotator's table, or a database file, whose name is its sequence."""
    in_database = table.find("New_allele") is not None
    before = table.text(table.require("REF_AMINO", "Ref_amino_acid"))
    after = table.text(table.require("ALT_AMINO", "New_amino_acid"))
    return pd.DataFrame(
        {
            "chrom": Path(table.name).name.removesuffix(".gz")
            if in_database
            else table.text("CHROM"),
            "pos": table.whole_numbers(table.require("POS", "Position")),
            "alt": table.text(table.require("ALT_ALLELE", "New_allele")),
            "transcript": table.text("Transcript_id"),
            "change": before + "/" + after,
            "score": table.numbers("SIFT_score"),
        }
    ).dropna(subset="score")


def sift_layout(vcf: Vcf) -> tuple[str, list[int]] | None:
    """The INFO key that holds SIFT, and where allele, transcript, change and score are in it."""
    if vcf.info_description("SIFTINFO"):
        return "SIFTINFO", [0, 1, 6, 8]
    fields = (
        (vcf.info_description("CSQ") or "").partition("Format: ")[2].partition('"')[0].split("|")
    )
    wanted = ["Allele", "Feature", "Amino_acids", "SIFT"]
    return ("CSQ", [fields.index(name) for name in wanted]) if set(wanted) <= set(fields) else None


def sift_of_vcf(vcf: Vcf) -> Iterator[pd.DataFrame]:
    layout = sift_layout(vcf)
    if layout is None:
        raise PicncError(f"{vcf.name} has neither SIFT 4G's SIFTINFO nor a CSQ field with SIFT.")
    key, places = layout
    for block in vcf.blocks():
        entries = pc.split_pattern(block.info(key).fill_null(""), ",")
        fields = pc.split_pattern(entries.flatten(), "|")
        whole = pc.greater(pc.list_value_length(fields), max(places))
        record = pc.list_parent_indices(entries).filter(whole).to_numpy()
        alt, transcript, change, text = (pc.list_element(fields.filter(whole), p) for p in places)
        score = captured(text, r"(?:^|\()(?P<it>[0-9]*\.?[0-9]+)\)?$")  # 0.01 or deleterious(0.01)
        first_allele = np.searchsorted(block.alleles.record, record)
        columns = {
            "chrom": block.alleles.chrom.take(first_allele),
            "pos": block.alleles.pos[first_allele],
            "alt": alt,
            "transcript": transcript,
            "change": change,
            "score": score.cast(pa.float64()),
        }
        yield pa.table(columns).to_pandas().dropna(subset="score")
