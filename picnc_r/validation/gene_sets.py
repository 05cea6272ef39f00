"""The GO terms and pathways of the scored genes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from picnc_r.errors import PicncError, first_few
from picnc_r.io.gene_sets import read_go, read_pathways
from picnc_r.io.obo import Ontology, read_obo
from picnc_r.running import journal
from picnc_r.running.options import Source
from picnc_r.validation.gene_names import GeneNames
from picnc_r.validation.options import GeneEvidence

_GO_ROOTS = ("GO:0008150", "GO:0003674", "GO:0005575")


@dataclass(frozen=True, eq=False)
class GeneSets:
    terms: pd.DataFrame  # term, name, aspect
    members: sparse.csr_array  # terms by genes
    background: np.ndarray  # True for the genes to compare with
    fewest: int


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
