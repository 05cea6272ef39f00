"""The coding transcripts that the rows of a GFF3 or GTF file describe."""

from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from picnc_r.core.errors import PicncError, first_few
from picnc_r.io.files import captured, flags
from picnc_r.io.gff import attribute, bare_name, gff_blocks

# A type is a term of the Sequence Ontology, or its accession.
_EXONS = ("exon", "utr", "five_prime_utr", "three_prime_utr", "5utr", "3utr")
_PARTS = {
    **dict.fromkeys(("cds", "so:0000316"), "cds"),
    **dict.fromkeys(("stop_codon", "so:0000319"), "stop"),
    **dict.fromkeys(("selenocysteine", "stop_codon_redefined_as_selenocysteine"), "recoded"),
    **dict.fromkeys((*_EXONS, "so:0000147", "so:0000204", "so:0000205"), "exon"),
}
_GENES = ("gene", "protein_coding_gene", "so:0000704")
_TRANSCRIPTS = ("mrna", "transcript", "so:0000234")
_SEQUENCE_FLAGS = {
    "circular": "Is_circular=true",
    "organelle": "(^|;)genome=(mitochondrion|chloroplast|plastid|apicoplast|kinetoplast)",  # NCBI's
}
LONGEST_SLIP = 4  # bases that two rows of one CDS share at a ribosomal frameshift


def read_gene_models(path: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The coding transcripts, and their parts (`cds`, `stop` and `exon` rows).

    Besides its names, a transcript has `copy`, which tells apart genes of one ID on one sequence;
    `code`, its transl_table if any; `has_row`, whether it has a gene or mRNA row of its own;
    `untied`, whether it is a lone CDS row that names no gene; and `recoded`, its number of stop
    codons that stand for a residue. A part has an `order` if the file states one.
    """
    parts, others = _rows(path)
    parts = _with_one_parent(_tied(parts, others, path), others)
    parts, others = _repeated_ids_apart(_one_gene_each(parts), others)
    holders = others.dropna(subset="id").drop_duplicates("id").set_index("id")
    holders["is_transcribed"] = holders["type"].isin(_GENES + _TRANSCRIPTS)
    parts = _one_protein_each(parts, holders)
    coding = parts[parts["part"] == "cds"].drop_duplicates("key").set_index("key")
    recoded = parts.loc[parts["part"] == "recoded", "key"].value_counts()
    key, own = coding.index.to_series(), holders.reindex(coding.index)
    # A CDS may hang from its gene, whose own parent is then an operon.
    gene = own["parent"].mask(own["type"].isin(_GENES)).fillna(coding["gene"]).fillna(key)
    of_gene = holders[["name", "code"]].reindex(gene).set_axis(coding.index)
    organelles, circles = (others.loc[others[flag], "chrom"] for flag in ("organelle", "circular"))
    transcripts = pd.DataFrame(
        {
            "transcript": _as_written(key),
            "transcript_name": plain_ids(own["name"]),
            "gene": _as_written(gene),
            "gene_name": _as_written(of_gene["name"].fillna(coding["gene_name"]).fillna(gene)),
            "copy": _copy_number(gene).fillna(_copy_number(key)).fillna("0"),
            "code": coding["code"].fillna(own["code"]).fillna(of_gene["code"]),
            "organelle": coding["chrom"].isin(organelles),
            "has_row": own["is_transcribed"].eq(True),
            "untied": coding["untied"],
            "recoded": coding["recoded"] + recoded.reindex(coding.index, fill_value=0),
        }
    )
    parts = parts.assign(
        transcript=coding.index.get_indexer(pd.Index(parts["key"])),
        circular=parts["chrom"].isin(circles),
    )
    parts = parts[(parts["transcript"] >= 0) & (parts["part"] != "recoded")]
    columns = ["transcript", "part", "chrom", "start", "end", "strand", "phase", "circular"]
    return transcripts.reset_index(drop=True), parts[[*columns, "order"]]


def _rows(path: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The parts of transcripts, and all other rows, with the attributes that tie them together."""
    parts, others, before = [], [], 0
    for block in gff_blocks(path):
        block = block.append_column("line", pa.array(before + np.arange(len(block))))
        before += len(block)
        kind = pc.index_in(block["type"], pa.array(list(_PARTS), pa.large_string()))
        part = pa.array(list(_PARTS.values())).take(kind.drop_null())
        parts.append(_parts(block.filter(kind.is_valid()).append_column("part", part)))
        others.append(_holders(block.filter(kind.is_null())))
    if not any((block["part"] == "cds").any() for block in parts):
        raise PicncError(f"{path} has no CDS rows. Give gene models in GFF3 or GTF.")
    return pd.concat(parts, ignore_index=True), pd.concat(others, ignore_index=True)


def _parts(rows: pa.Table) -> pd.DataFrame:
    text = rows["attributes"].combine_chunks()
    key = attribute(text, "Parent", "transcript_id", "name")
    coding = pc.if_else(pc.equal(rows["part"], "cds").combine_chunks(), text, None)
    number = captured(attribute(coding, "part"), r"^(?P<it>\d{1,9})").cast(pa.int64())
    by_line = pc.if_else(pc.match_substring(coding, "trans-splicing"), rows["line"], None)
    columns = {
        "key": key,
        "loose": pc.if_else(key.is_null(), text, None),  # the attributes, kept for `_tied`
        "protein": attribute(coding, "protein_id", "ID"),
        "derives_from": attribute(coding, "Derives_from"),
        "gene": attribute(text, "gene_id"),
        "gene_name": attribute(coding, "gene_name", "gene"),
        "code": attribute(coding, "transl_table"),
        "recoded": pc.count_substring_regex(coding, "aa:[A-Z](?:[a-z]{2}|THER)").fill_null(0),
        "order": pc.coalesce(number, by_line).fill_null(-1),
    }
    return _beside(rows.drop_columns(["type", "attributes"]), columns)


def _holders(rows: pa.Table) -> pd.DataFrame:
    text, kind = rows["attributes"].combine_chunks(), rows["type"].combine_chunks()
    name = attribute(text, "ID")
    for types, keys in ((_TRANSCRIPTS, ["transcript_id"]), (_GENES, ["gene_id", "locus_tag"])):
        unnamed = pc.if_else(pc.and_(pc.is_in(kind, pa.array(types)), name.is_null()), text, None)
        name = pc.coalesce(name, attribute(unnamed, *keys), bare_name(unnamed))
    of_sequences = pc.if_else(pc.equal(rows["start"], 0).combine_chunks(), text, None)
    parents = attribute(text, "Parent", "geneID")  # gffread's geneID
    columns = {
        "id": name,
        "parent": pc.list_element(pc.split_pattern(parents, ","), 0),
        "name": attribute(text, "Name"),
        "code": attribute(text, "transl_table"),
        "in_pieces": flags(pc.match_substring_regex(text, ";part=|trans-splicing")),  # NCBI's
    }
    for flag, pattern in _SEQUENCE_FLAGS.items():
        columns[flag] = flags(pc.match_substring_regex(of_sequences, pattern))
    return _beside(rows.drop_columns(["phase", "attributes"]), columns)


def _beside(rows: pa.Table, columns: dict[str, pa.Array]) -> pd.DataFrame:
    return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | columns).to_pandas()


def _tied(parts: pd.DataFrame, others: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Give a key to the parts that name no transcript, from whatever else ties them."""
    rows = parts[parts["key"].isna()]
    if rows.empty:
        return parts.assign(untied=False)
    text = pa.chunked_array(pa.array(rows["loose"], pa.large_string())).combine_chunks()

    def stated(*keys: str) -> pd.Series:
        return attribute(text, *keys).to_pandas().set_axis(rows.index)

    own, gene, is_cds = stated("ID"), stated("gene_id", "locus_tag"), rows["part"] == "cds"
    shared = own.where(rows.assign(own=own).duplicated(["chrom", "own"], keep=False))
    tie = shared.fillna(stated("protein_id")).fillna(gene)
    around = _enclosing(rows[tie.isna()], others)
    tie, gene = tie.fillna(around["id"]), gene.fillna(around["parent"]).fillna(around["id"])
    # Paralogs share these names, so a row's own ID says more.
    label = stated("gene", "Name").fillna(bare_name(text).to_pandas().set_axis(rows.index))
    tie = tie.fillna(label.where(own.isna()))
    if len(lost := rows[is_cds & tie.isna() & own.isna()]):
        raise PicncError(
            f"{path} has CDS rows that nothing ties to a gene ({first_few(_loci(lost), 3)}). "
            "Give each a Parent, transcript_id or locus_tag attribute."
        )
    ids = own.where(is_cds).groupby([rows["chrom"], tie])
    key = ids.transform("first").where(ids.transform("nunique") == 1).fillna(tie).fillna(own)
    untied = parts.index.isin(rows.index[tie.isna()])
    return parts.assign(
        key=parts["key"].fillna(key), gene=parts["gene"].fillna(gene), untied=untied
    )


def _enclosing(rows: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    """The gene or mRNA row above each part, if that holds every CDS row, as in Exonerate's."""
    holders = others[others["type"].isin(_GENES + _TRANSCRIPTS)]
    holders = holders.assign(id=holders["id"].fillna(_loci(holders)))
    above = pd.merge_asof(rows, holders, "line", by=["chrom", "strand"], suffixes=("", "_above"))
    inside = (above["start"] >= above["start_above"]) & (above["end"] <= above["end_above"])
    in_order = inside[above["part"] == "cds"].all()
    return above[["id", "parent"]].set_axis(rows.index)[inside.to_numpy() & in_order]


def _loci(rows: pd.DataFrame) -> pd.Series:
    return rows["chrom"] + ":" + (rows["start"] + 1).astype("str")


def _with_one_parent(parts: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    if not parts["key"].str.contains(",", regex=False).any():
        return parts
    parts = parts.assign(key=parts["key"].str.split(",")).explode("key", ignore_index=True)
    # Where isoforms share CDS rows, the rows' IDs do not tell proteins apart.
    sharing = parts["key"][parts["line"].duplicated(keep=False) & parts["protein"].notna()]
    parts["protein"] = parts["protein"].mask(parts["key"].isin(sharing))
    # TAIR names each CDS's protein as a second parent.
    proteins = others.loc[others["type"].isin(["protein", "polypeptide"]), "id"]
    return parts[~(parts["key"].isin(proteins) | parts["key"].str.endswith("-Protein"))]


def _one_gene_each(parts: pd.DataFrame) -> pd.DataFrame:
    """Some GTF files use one transcript_id, such as `unknown_transcript_1`, in many genes."""
    pairs = parts[["key", "gene"]].dropna().drop_duplicates()
    if (shared := pairs["key"][pairs["key"].duplicated()]).empty:
        return parts
    apart = (parts["key"] + "\t" + parts["gene"] + "\t0").where(parts["key"].isin(shared))
    return parts.assign(key=apart.fillna(parts["key"]))


def _repeated_ids_apart(
    parts: pd.DataFrame, others: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Joined runs of a gene finder use each ID again. Add the sequence and copy, after tabs."""
    loci = _loci_of_repeated_ids(parts, others)
    if loci.empty:
        return parts, others

    def placed(rows: pd.DataFrame, column: str) -> pd.Series:
        named = rows.loc[rows[column].isin(loci["id"]), [column, "chrom", "end"]]
        named = named.set_axis(["id", "chrom", "at"], axis=1).astype({"id": "str"})
        named = named.sort_values("at")
        found = pd.merge_asof(named, loci, "at", by=["id", "chrom"], allow_exact_matches=False)
        ids = found["id"] + "\t" + found["chrom"] + "\t" + found["copy"].fillna("0")
        return ids.set_axis(named.index).reindex(rows.index).fillna(rows[column])

    return (
        parts.assign(**{name: placed(parts, name) for name in ("key", "derives_from", "gene")}),
        others.assign(**{name: placed(others, name) for name in ("id", "parent")}),
    )


def _loci_of_repeated_ids(parts: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    """`id`, `chrom`, `copy` and where that copy begins, for each ID that names several places."""
    named = others.dropna(subset="id")
    again = named["id"].duplicated(keep=False)
    keys = parts[["key", "chrom"]].dropna().drop_duplicates().rename(columns={"key": "id"})
    keys = keys[keys["id"].duplicated(keep=False)]
    if keys.empty and not again.any():
        return pd.DataFrame()
    rows = named[again & ~named["in_pieces"]]
    # Rows of one ID under a single parent are the segments of one feature.
    segments = rows.duplicated(["id", "parent"], keep=False) & rows["parent"].notna()
    if segments.any():
        rows = rows[~(segments & rows["parent"].isin(named.loc[~again, "id"]))]
    rows = rows.sort_values("start")
    place = [rows["id"], rows["chrom"]]
    reach = rows["end"].groupby(place).cummax().groupby(place).shift(fill_value=0)
    declared = rows.loc[rows["start"] >= reach, ["id", "chrom", "start"]]

    implied = keys[~keys["id"].isin(named["id"])].assign(start=0) if len(keys) else None
    loci = pd.concat([declared, implied], ignore_index=True).astype({"id": "str"})
    loci = loci[loci["id"].duplicated(keep=False)]
    copy = loci.groupby(["id", "chrom"]).cumcount()
    return loci.assign(copy=copy.astype("str"), at=loci["start"] * (copy > 0)).sort_values("at")


def _as_written(ids: pd.Series) -> pd.Series:
    return plain_ids(ids.str.replace(r"\t.*", "", regex=True))


def _copy_number(ids: pd.Series) -> pd.Series:
    return ids.str.replace(r".*\t", "", regex=True).where(ids.str.contains("\t", regex=False))


def _one_protein_each(parts: pd.DataFrame, holders: pd.DataFrame) -> pd.DataFrame:
    """One mRNA may hold the CDS of several genes, or several of one gene: we keep the longest."""
    if parts["derives_from"].notna().any():
        of_several = parts.groupby("key")["derives_from"].transform("nunique") > 1
        parts = parts.assign(key=parts["derives_from"].where(of_several).fillna(parts["key"]))
    cds = parts.loc[parts["part"] == "cds", ["key", "protein", "start", "end"]]
    (key, keys), protein = pd.factorize(cds["key"]), pd.factorize(cds["protein"])[0]
    rows = cds.assign(key=key, protein=protein)
    rows = rows[rows.groupby("key")["protein"].transform("nunique") > 1].sort_values("start")
    rows["length"] = rows["end"] - rows["start"]
    # Many files give each row an ID of its own. Then only an overlap shows a second protein.
    reach = rows.groupby("key")["end"].cummax()
    overlaps = reach.groupby(rows["key"]).shift() > rows["start"]
    shares_id = rows.duplicated(["key", "protein"], keep=False)
    is_inside = (rows["end"] < reach) & ~rows.duplicated(["key", "start"], keep=False)
    nested = rows.index[is_inside & ~shares_id & (rows["length"] % 3 == 0)]
    rows = rows[rows["key"].isin(rows["key"][overlaps | shares_id])].drop(nested)
    if rows.empty:
        return parts
    totals = {"length": "sum", "start": "min", "end": "max", "rows": "sum"}
    proteins = rows.drop_duplicates().assign(rows=1).groupby(["key", "protein"]).agg(totals)
    proteins = proteins.sort_values("length", ascending=False, kind="stable").reset_index()
    by_key = proteins.groupby("key")
    longest = by_key[["start", "end"]].transform("first")
    shared = proteins["end"].clip(upper=longest["end"]) - proteins["start"].clip(longest["start"])
    is_whole = (by_key["rows"].transform("max") > 1) & (proteins["length"] % 3 == 0)
    is_whole &= holders["is_transcribed"].reindex(keys[proteins["key"]]).eq(True).to_numpy()
    are_rivals = ((shared > LONGEST_SLIP) | is_whole).groupby(proteins["key"]).transform("all")
    shorter = proteins.loc[are_rivals & (by_key.cumcount() > 0), ["key", "protein"]]
    return parts.drop(nested).drop(rows.reset_index().merge(shorter)["index"])


def plain_ids(ids: pd.Series) -> pd.Series:
    """Without GFF3's escapes, or the prefixes that Ensembl and NCBI give them."""
    ids = ids.astype("str").str.replace(r"^(?:gene|transcript|rna)[:-]", "", regex=True)
    escaped = ids.str.contains("%", regex=False)
    return ids.mask(escaped, ids[escaped].map(unquote))
