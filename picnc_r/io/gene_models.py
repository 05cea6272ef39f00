"""The coding transcripts that the rows of a GFF3 or GTF file describe."""

from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from picnc_r.errors import PicncError
from picnc_r.io.gff import attribute, gff_blocks
from picnc_r.io.lines import flags

# A type is a term of the Sequence Ontology, or its accession.
_EXONS = ("exon", "utr", "five_prime_utr", "three_prime_utr", "5utr", "3utr")
_PARTS = {
    **dict.fromkeys(("cds", "so:0000316"), "cds"),
    **dict.fromkeys(("stop_codon", "so:0000319"), "stop"),
    **dict.fromkeys((*_EXONS, "so:0000147", "so:0000204", "so:0000205"), "exon"),
}
_GENES = ("gene", "protein_coding_gene", "so:0000704")
_SEQUENCE_FLAGS = {
    "circular": "Is_circular=true",
    "organelle": "(^|;)genome=(mitochondrion|chloroplast|plastid|apicoplast|kinetoplast)",  # NCBI's
}


def read_gene_models(path: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The coding transcripts, and their parts (`cds`, `stop` and `exon` rows)."""
    blocks = [_identified(block) for block in gff_blocks(path)]
    if not any((parts["part"] == "cds").any() for parts, _ in blocks):
        raise PicncError(f"{path} has no CDS rows. Give gene models in GFF3 or GTF.")
    parts, others = (pd.concat(tables, ignore_index=True) for tables in zip(*blocks, strict=True))
    holders = others.dropna(subset="id").drop_duplicates("id").set_index("id")
    if parts.loc[parts["part"] == "cds", "key"].isna().any():
        raise PicncError(f"{path} has CDS rows with no Parent, transcript_id or ID attribute.")
    parts = _one_protein_each(_with_one_parent(parts, holders))
    coding = parts[parts["part"] == "cds"].drop_duplicates("key").set_index("key")
    own = holders.reindex(coding.index)
    # A CDS may hang from its gene, whose own parent is then an operon.
    parent = own["parent"].mask(own["type"].isin(_GENES)).str.replace(",.*", "", regex=True)
    gene = parent.fillna(coding["gene"]).fillna(coding.index.to_series())
    gene_name = holders["name"].reindex(gene).set_axis(coding.index).fillna(coding["gene_name"])
    organelles, circles = (others.loc[others[flag], "chrom"] for flag in ("organelle", "circular"))
    transcripts = pd.DataFrame(
        {
            "transcript": plain_ids(coding.index.to_series()),
            "transcript_name": plain_ids(own["name"]),
            "gene": plain_ids(gene),
            "gene_name": plain_ids(gene_name.fillna(gene)),
            "organelle": coding["other_code"] | coding["chrom"].isin(organelles),
        }
    )
    parts = parts.assign(
        transcript=coding.index.get_indexer(parts["key"]), circular=parts["chrom"].isin(circles)
    )
    columns = ["transcript", "part", "chrom", "start", "end", "strand", "phase", "circular"]
    return transcripts.reset_index(drop=True), parts.loc[parts["transcript"] >= 0, columns]


def _identified(block: pa.Table) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The parts of transcripts, and all other rows, with the attributes that tie them together."""
    kind = pc.index_in(block["type"], pa.array(list(_PARTS), pa.large_string()))
    rows, others = block.filter(kind.is_valid()), block.filter(kind.is_null())
    part = pa.array(list(_PARTS.values())).take(kind.drop_null())
    text = rows["attributes"].combine_chunks()
    coding = pc.if_else(pc.equal(part, "cds").combine_chunks(), text, None)
    parts = rows.drop_columns(["type", "attributes"]).to_pandas()
    parts["part"] = part.to_pandas()
    parts["key"] = attribute(text, "Parent", "transcript_id", "name", "ID").to_pandas()
    parts["attributes"] = coding.to_pandas()
    parts["derives_from"] = attribute(coding, "Derives_from").to_pandas()
    parts["gene"] = attribute(coding, "gene_id").to_pandas()
    parts["gene_name"] = attribute(coding, "gene_name", "gene").to_pandas()
    parts["other_code"] = flags(pc.not_equal(attribute(coding, "transl_table"), "1"))
    text = others["attributes"].combine_chunks()
    keys = {"id": ["ID"], "parent": ["Parent", "geneID"], "name": ["Name"]}  # gffread's geneID
    holders = {column: attribute(text, *names) for column, names in keys.items()}
    of_sequences = pc.if_else(pc.equal(others["start"], 0).combine_chunks(), text, None)
    for flag, pattern in _SEQUENCE_FLAGS.items():
        holders[flag] = flags(pc.match_substring_regex(of_sequences, pattern))
    holders.update(type=others["type"], chrom=others["chrom"])
    return parts, pa.table(holders).to_pandas()


def _with_one_parent(parts: pd.DataFrame, holders: pd.DataFrame) -> pd.DataFrame:
    if not parts["key"].str.contains(",", regex=False).any():
        return parts
    parts = parts.assign(key=parts["key"].str.split(",")).explode("key", ignore_index=True)
    # TAIR names each CDS's protein as a second parent.
    proteins = holders.index[holders["type"].isin(["protein", "polypeptide"])]
    return parts[~(parts["key"].isin(proteins) | parts["key"].str.endswith("-Protein"))]


def _one_protein_each(parts: pd.DataFrame) -> pd.DataFrame:
    """One mRNA may hold the CDS of several genes, or several of one gene: we keep the longest."""
    if parts["derives_from"].notna().any():
        of_several = parts.groupby("key")["derives_from"].transform("nunique") > 1
        parts = parts.assign(key=parts["derives_from"].where(of_several).fillna(parts["key"]))
    rows = parts.loc[parts["attributes"].notna(), ["key", "start", "end", "strand"]]
    last = rows["end"].where(rows["strand"] != "-", rows["start"])
    # Many files give each row an ID of its own. Two IDs that end at one base are two proteins.
    doubtful = rows["key"][rows.assign(last=last).duplicated(["key", "last"])]
    if doubtful.empty:
        return parts
    rows = rows[rows["key"].isin(doubtful)]
    text = pa.chunked_array(pa.array(parts.loc[rows.index, "attributes"])).combine_chunks()
    rows = rows.assign(id=attribute(text, "ID").to_pylist(), length=rows["end"] - rows["start"])
    rows = rows.fillna({"id": ""})
    distinct = rows.drop_duplicates(["key", "id", "start", "end"])
    proteins = distinct.groupby(["key", "id"]).agg(
        length=("length", "sum"), start=("start", "min"), end=("end", "max")
    )
    spans = proteins.groupby("key").agg({"start": "max", "end": "min"})
    rivals = proteins[proteins.index.isin(spans.index[spans["start"] < spans["end"]], "key")]
    shorter = rivals.index.difference(rivals.groupby("key")["length"].idxmax())
    return parts.drop(rows.index[pd.MultiIndex.from_frame(rows[["key", "id"]]).isin(shorter)])


def plain_ids(ids: pd.Series) -> pd.Series:
    """Without GFF3's escapes, or the prefixes that Ensembl and NCBI give them."""
    ids = ids.astype("str").str.replace(r"^(?:gene|transcript|rna)[:-]", "", regex=True)
    escaped = ids.str.contains("%", regex=False)
    return ids.mask(escaped, ids[escaped].map(unquote))
