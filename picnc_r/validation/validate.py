"""The `validate` command (Ramstein and Buckler 2022, Figures 4 to 6 and Table 1)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Annotated

import numpy as np
import pandas as pd

from picnc_r.engines.forest.choice import forest_engine
from picnc_r.errors import PicncError
from picnc_r.running import journal
from picnc_r.running.command import command
from picnc_r.running.options import AtLeast, Common, Source
from picnc_r.running.result import Result
from picnc_r.running.tasks import run_tasks
from picnc_r.validation import findings
from picnc_r.validation.differences import frequency_drops, property_differences
from picnc_r.validation.embedding import FEWEST_GENES, property_forests, read_embedding
from picnc_r.validation.enrichment import enrichment
from picnc_r.validation.expression import read_expression
from picnc_r.validation.gam import additive_models
from picnc_r.validation.gene_names import GeneNames
from picnc_r.validation.gene_sets import GeneSets, read_gene_sets
from picnc_r.validation.options import GeneEvidence, SiteEvidence
from picnc_r.validation.polymorphism import polymorphism
from picnc_r.validation.scores import Scores, read_scores
from picnc_r.validation.selection import Selection, overlaps, selections
from picnc_r.validation.site_evidence import compared_scores, site_covariates
from r_bridge import session


@command
def validate(
    scores: Annotated[Source, "scores.tsv, or the folder that run or score wrote"],
    *,
    of_sites: SiteEvidence,
    of_genes: GeneEvidence,
    percentiles: Annotated[
        Sequence[float], "thresholds at which sites are selected", AtLeast(0, 100)
    ] = (50, 90, 99, 99.9),
    trees: Annotated[int, "trees in each forest of a gene property; 0 for none", AtLeast(0)] = 200,
    common: Common,
) -> Result:
    """Test the ranks against whatever evidence is given: frequency, expression, GO, pathways."""
    scored = read_scores(scores, of_sites.compare, of_sites.needs_places)
    names, percentiles = GeneNames(scored.genes), sorted(set(percentiles))
    compared = compared_scores(scored, of_sites, names)
    numbers, chromatin = site_covariates(scored, of_sites, names)
    expression = read_expression(of_genes, names, scored.genes.index)
    gene_sets = read_gene_sets(of_genes, names, len(scored.genes))
    properties = {"expression": expression, "polymorphism": polymorphism(scored)}

    sites = selections(compared, percentiles)
    genes = [each.by_gene(scored.gene_of_site, len(scored.genes)) for each in sites]
    parts = [
        *_frequency(compared, numbers, percentiles),
        *([findings.overlap(overlaps(sites))] if compared.shape[1] > 1 else []),
        *_additive(compared, numbers, chromatin, scored, is_asked=of_sites.eqtl is not None),
        *_gene_tests(scored, genes, properties, gene_sets),
        *_forests(scored, pd.concat(properties.values(), axis=1), trees, common),
    ]
    if not parts:
        raise PicncError(
            f"{scored.name} has no allele frequencies and no other score, and no usable evidence "
            "was given. Add --frequencies, --expression, --go or --pathways."
        )
    summary = " ".join(filter(None, (part.summary for part in parts)))
    summary = summary or "The evidence allows only a comparison of the sets that the scores select."
    return replace(reduce(Result.followed_by, parts), summary=summary)


def _frequency(
    compared: pd.DataFrame, numbers: pd.DataFrame, percentiles: Sequence[float]
) -> Iterator[Result]:
    if "maf" in numbers:
        known = numbers["maf"].notna()
        sites = selections(compared[known], percentiles)
        yield findings.frequency(frequency_drops(sites, numbers["maf"][known].to_numpy()))


def _additive(
    compared: pd.DataFrame,
    numbers: pd.DataFrame,
    chromatin: pd.DataFrame,
    scored: Scores,
    is_asked: bool,
) -> Iterator[Result]:
    if numbers.empty and chromatin.empty:
        return
    if not (is_asked or chromatin.size or session.package_version("mgcv")):
        journal.warn("The GAM is left out, since it needs R with mgcv: run `picnc setup`.")
        return
    journal.step("Additive model", "r", f"mgcv {session.require_package('mgcv')}")
    if models := additive_models(compared, numbers, chromatin, scored.sites):
        yield findings.additive(models)


def _gene_tests(
    scored: Scores,
    genes: Sequence[Selection],
    properties: dict[str, pd.DataFrame],
    gene_sets: dict[str, GeneSets],
) -> Iterator[Result]:
    adjustments = {"length": np.log(scored.genes.filter(["cds_length"]).to_numpy(float))}
    for kind, table in properties.items():
        if not table.empty:
            yield findings.properties(
                kind, property_differences(genes, table, adjustments["length"])
            )
    if not properties["expression"].empty:
        adjustments["expression"] = np.hstack([adjustments["length"], properties["expression"]])
    for kind, sets in gene_sets.items():
        tables = run_tasks(partial(enrichment, sets, adjustments), genes, f"Testing {kind}")
        if any(map(len, tables)):
            yield findings.enriched(kind, pd.concat(tables, ignore_index=True))
        else:
            option = "--min-go-genes" if kind == "go" else "--min-pathway-genes"
            journal.warn(
                f"--{kind} is not tested: no term has {sets.fewest} scored genes ({option})."
            )


def _forests(
    scored: Scores, properties: pd.DataFrame, trees: int, common: Common
) -> Iterator[Result]:
    path = scored.beside("features/proteins.parquet") if trees and properties.size else None
    if path is None:
        return
    embedding = read_embedding(path, scored.genes)
    properties = properties.loc[embedding.index]
    properties = properties.loc[:, (properties.count() >= FEWEST_GENES) & (properties.std() > 0)]
    if embedding.empty or properties.empty:
        journal.note(
            f"No forests: they need {FEWEST_GENES} genes with an embedding and a property."
        )
        return
    engine = forest_engine(common.engine, "Gene forests")
    yield findings.forests(*property_forests(embedding, properties, engine, trees))
