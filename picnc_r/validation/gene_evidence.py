"""What is known about genes: expression, GO terms and pathways."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from picnc_r.errors import PicncError, first_few
from picnc_r.io.gene_sets import read_go, read_pathways
from picnc_r.io.obo import Ontology, read_obo
from picnc_r.io.table import Table
from picnc_r.io.tables import read_table
from picnc_r.io.text import split_member
from picnc_r.io.value_columns import holds_words, numeric_columns
from picnc_r.running import journal
from picnc_r.running.options import AtLeast, File, Source
from picnc_r.validation.gene_names import GeneNames

_GO_ROOTS = ("GO:0008150", "GO:0003674", "GO:0005575")
_NOT_TISSUES = ("chr", "chrom", "chromosome", "start", "end", "strand", "length", "row", "id")
_MOST_CODES = 30


@dataclass(frozen=True, kw_only=True)
class GeneEvidence:
    expression: Annotated[
        Sequence[Source], "RNA or protein abundance: a column of genes, and one for each tissue"
    ] = ()
    tissues: Annotated[Sequence[str], "columns to use (default: all that hold abundances)"] = ()
    go: Annotated[Source | None, "GO annotations: GAF, GMT or a table of genes and GO IDs"] = None
    ontology: Annotated[File | None, "OBO file, to map those to the terms of a slim"] = None
    slim: Annotated[
        str | None, "subset of the ontology, or 'all' (default: the file's own, or goslim_plant)"
    ] = None
    go_evidence: Annotated[Sequence[str], "evidence codes of the GAF to keep (default: all)"] = ()
    min_go_genes: Annotated[int, "fewest scored genes in a GO term", AtLeast(1)] = 20
    pathways: Annotated[Source | None, "PlantCyc table, GMT, or a table of gene and pathway"] = None
    min_pathway_genes: Annotated[int, "fewest scored genes in a pathway", AtLeast(1)] = 3
    background: Annotated[
        Literal["scored", "annotated"], "genes to compare with: all scored, or those with a term"
    ] = "scored"


@dataclass(frozen=True, eq=False)
class GeneSets:
    terms: pd.DataFrame  # term, name, aspect
    members: sparse.csr_array  # terms by genes
    background: np.ndarray  # True for the genes to compare with
    fewest: int


def labels_of(sources: Sequence[Source], fallback: str) -> list[str]:
    """A distinct short name for each file."""
    stems = [fallback if isinstance(source, pd.DataFrame) else _stem(source) for source in sources]
    return [f"{stem} {i + 1}" if stems.count(stem) > 1 else stem for i, stem in enumerate(stems)]


def _stem(source: File) -> str:
    path, member = split_member(source)
    return member or Path(path.name.removesuffix(".gz")).stem


def read_expression(evidence: GeneEvidence, names: GeneNames, genes: pd.Index) -> pd.DataFrame:
    """Each file's level (median of log(x + 1) over tissues) and breadth (tissues above zero)."""
    tables = [read_table(source) for source in evidence.expression]
    if unknown := [name for name in evidence.tissues if not any(t.find(name) for t in tables)]:
        raise PicncError(f"--tissues: no --expression table has the columns {first_few(unknown)}.")
    properties = {}
    for label, table in zip(labels_of(evidence.expression, "expression"), tables, strict=True):
        worded = [c for c in range(len(table.columns)) if c == 0 or holds_words(table, c)]
        key = max(worded, key=lambda c: names.known(table.text(c)))
        rows = pd.Series(table.text(key), dtype="str")
        pairs = names.match(rows, table.name)
        used = rows[pairs["row"].unique()]
        if (twice := used[used.str.upper().duplicated()]).size:
            raise PicncError(
                f"{table.name} lists {first_few(twice.unique())} twice. Give one row a gene, with "
                "a column for each tissue."
            )
        abundance = _abundance(table, key, evidence.tissues)
        are_logs = bool((abundance < 0).any(axis=None))
        if are_logs:
            journal.note(f"{table.name} has negative values, so they are taken as logarithms.")
        logs = abundance if are_logs else np.log1p(abundance)
        by_row = {f"{label} level": logs.median(axis=1)}
        if abundance.shape[1] > 1 and not are_logs:
            by_row[f"{label} breadth"] = (abundance > 0).sum(axis=1).where(logs.count(axis=1) > 0)
        for name, values in by_row.items():
            by_gene = values[pairs["row"]].groupby(pairs["gene"].to_numpy()).mean()
            if by_gene.nunique() > 1:
                properties[name] = by_gene.reindex(range(len(genes))).to_numpy(float)
            else:
                journal.note(f"{name} is the same in every gene, so it is not tested.")
    return pd.DataFrame(properties, genes)


def _abundance(table: Table, key: int, tissues: Sequence[str]) -> pd.DataFrame:
    if chosen := [column for column in map(table.find, tissues) if column]:
        return pd.DataFrame(table.matrix(chosen))
    columns = numeric_columns(table, [table.columns[key], *_NOT_TISSUES])
    values = pd.DataFrame(table.matrix(columns), columns=columns).dropna(axis=1, how="all")
    # Beside measurements, a column of a few whole numbers is a class, such as the gene's age.
    is_whole = ~(values % 1 > 0).any()
    is_code = is_whole & (values.nunique() <= _MOST_CODES) & (not is_whole.all())
    if is_code.any():
        journal.warn(
            f"{table.name}: left out {first_few(values.columns[is_code])}, which holds a few whole "
            "numbers and no abundances. --tissues names the columns to use."
        )
    journal.note(f"{table.name}: abundance from {first_few(values.columns[~is_code], 8)}")
    return values.loc[:, ~is_code]


def read_gene_sets(evidence: GeneEvidence, names: GeneNames, genes: int) -> dict[str, GeneSets]:
    if evidence.go is None and (evidence.ontology or evidence.slim or evidence.go_evidence):
        raise PicncError("--ontology, --slim and --go-evidence need --go, the genes' annotations.")
    if evidence.slim and not evidence.ontology:
        raise PicncError("--slim needs --ontology, the OBO file that defines it.")
    found = {}
    if evidence.go is not None:
        rows = _of_scored_genes(read_go(evidence.go, evidence.go_evidence), names, evidence.go)
        if evidence.ontology:
            rows = _in_slim(rows, read_obo(Path(evidence.ontology)), evidence)
        found["go"] = rows[~rows["term"].isin(_GO_ROOTS)], evidence.min_go_genes
    if evidence.pathways is not None:
        rows = _of_scored_genes(read_pathways(evidence.pathways), names, evidence.pathways)
        found["pathways"] = rows, evidence.min_pathway_genes
    return {kind: _sets(*found[kind], genes, evidence.background) for kind in found}


def _of_scored_genes(rows: pd.DataFrame, names: GeneNames, source: Source) -> pd.DataFrame:
    pairs = names.match(rows["names"], "the DataFrame" if hasattr(source, "iloc") else str(source))
    return rows.iloc[pairs["row"], 1:].assign(gene=pairs["gene"].to_numpy())


def _in_slim(rows: pd.DataFrame, ontology: Ontology, evidence: GeneEvidence) -> pd.DataFrame:
    """A gene belongs to every slim term at or above one of its own."""
    subsets = sorted({subset for term in ontology.terms.values() for subset in term.subsets})
    slim = evidence.slim or ("all" if ontology.is_slim or not subsets else "goslim_plant")
    kept = {name: t for name, t in ontology.terms.items() if slim == "all" or slim in t.subsets}
    if not kept:
        raise PicncError(
            f"{evidence.ontology} has no subset {slim!r}. Give --slim all, or one of "
            f"{first_few(subsets, 20)}."
        )
    journal.note(f"GO terms: {len(kept):,} of {evidence.ontology} ({slim})")
    lineages = {term: ontology.lineage(term) for term in rows["term"].unique()}
    unknown = rows["term"].isin([term for term, lineage in lineages.items() if not lineage])
    journal.count("GO annotations to terms that the ontology lacks", unknown.sum())
    if unknown.mean() > 0.5:
        raise PicncError(
            f"{evidence.ontology} lacks the terms of {unknown.mean():.0%} of the annotations "
            f"({first_few(rows['term'][unknown].unique(), 3)}), so it cannot map them. Give the "
            "whole ontology (go-basic.obo) with --slim, or leave out --ontology."
        )
    if unknown.mean() > 0.02:
        journal.warn(f"{unknown.mean():.0%} of the GO annotations are to terms not in --ontology.")
    links = [
        (term, above, kept[above].name, kept[above].namespace or "GO")
        for term, lineage in lineages.items()
        for above in lineage & kept.keys()
    ]
    slim_terms = pd.DataFrame(links, columns=["own", "term", "name", "aspect"])
    return rows[["gene"]].assign(own=rows["term"]).merge(slim_terms).drop(columns="own")


def _sets(rows: pd.DataFrame, fewest: int, genes: int, background: str) -> GeneSets:
    terms = rows.drop_duplicates("term").sort_values("term", ignore_index=True)
    places = pd.Index(terms["term"]).get_indexer(rows["term"]), rows["gene"].to_numpy(int)
    members = sparse.csr_array((np.ones(len(rows), bool), places), (len(terms), genes))
    compared = members.sum(axis=0) > 0 if background == "annotated" else np.ones(genes, bool)
    return GeneSets(terms[["term", "name", "aspect"]], members, compared, fewest)
