"""The coding transcripts that the rows of a GFF3 or GTF file describe."""

from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from picnc_r.errors import PicncError
from picnc_r.io.gff import attribute, gff_blocks
from picnc_r.io.lines import (
    flags,
)

_PARTS = {
    "cds": "cds",
    "stop_codon": "stop",
    **dict.fromkeys(("exon", "utr", "five_prime_utr", "three_prime_utr", "5utr", "3utr"), "exon"),
}
_ID_PREFIX = r"^(?:gene|transcript|rna)[:-]"


def read_gene_models(path: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The coding transcripts, and their parts (`cds`, `stop` and `exon` rows)."""
    blocks = [_identified(block) for block in gff_blocks(path)]
    if not any((parts["part"] == "cds").any() for parts, _ in blocks):
        raise PicncError(f"{path} has no CDS rows. Give gene models in GFF3 or GTF.")
    parts, holders = (pd.concat(tables, ignore_index=True) for tables in zip(*blocks, strict=True))
    holders = holders.dropna(subset="id").drop_duplicates("id").set_index("id")
    if parts.loc[parts["part"] == "cds", "key"].isna().any():
        raise PicncError(f"{path} has CDS rows with no Parent, transcript_id or ID attribute.")
    if parts["key"].str.contains(",", regex=False).any():
        parts = parts.assign(key=parts["key"].str.split(",")).explode("key", ignore_index=True)
        # TAIR names each CDS's protein as a second parent.
        proteins = holders.index[holders["type"].isin(["protein", "polypeptide"])]
        parts = parts[~(parts["key"].isin(proteins) | parts["key"].str.endswith("-Protein"))]

    coding = parts[parts["part"] == "cds"].drop_duplicates("key").set_index("key")
    own = holders.reindex(coding.index)
    gene = own["parent"].fillna(coding["gene"]).fillna(coding.index.to_series())
    gene_name = holders["name"].reindex(gene).set_axis(coding.index).fillna(coding["gene_name"])
    transcripts = pd.DataFrame(
        {
            "transcript": _plain_ids(coding.index.to_series()),
            "transcript_name": _plain_ids(own["name"]),
            "gene": _plain_ids(gene),
            "gene_name": _plain_ids(gene_name.fillna(gene)),
            "other_code": coding["other_code"],
        }
    )
    parts = parts.assign(transcript=coding.index.get_indexer(parts["key"]))
    columns = ["transcript", "part", "chrom", "start", "end", "strand", "phase"]
    return transcripts.reset_index(drop=True), parts.loc[parts["transcript"] >= 0, columns]


def _identified(block: pa.Table) -> tuple[pd.DataFrame, pd.DataFrame]:
    kind = pc.index_in(block["type"], pa.array(list(_PARTS), pa.large_string()))
    rows, others = block.filter(kind.is_valid()), block.filter(kind.is_null())
    part = pa.array(list(_PARTS.values())).take(kind.drop_null())
    text = rows["attributes"].combine_chunks()
    coding = pc.if_else(pc.equal(part, "cds").combine_chunks(), text, None)
    parts = rows.drop_columns(["type", "attributes"]).to_pandas()
    parts["part"] = part.to_pandas()
    parts["key"] = attribute(text, "Parent", "transcript_id", "name", "ID").to_pandas()
    parts["gene"] = attribute(coding, "gene_id").to_pandas()
    parts["gene_name"] = attribute(coding, "gene_name", "gene").to_pandas()
    parts["other_code"] = flags(pc.not_equal(attribute(coding, "transl_table"), "1"))
    text = others["attributes"].combine_chunks()
    keys = {"id": ["ID"], "parent": ["Parent", "geneID"], "name": ["Name"]}  # gffread's geneID
    holders = {column: attribute(text, *names) for column, names in keys.items()}
    return parts, pa.table({**holders, "type": others["type"]}).to_pandas()


def _plain_ids(ids: pd.Series) -> pd.Series:
    ids = ids.astype("str").str.replace(_ID_PREFIX, "", regex=True)
    escaped = ids.str.contains("%", regex=False)
    return ids.mask(escaped, ids[escaped].map(unquote))
