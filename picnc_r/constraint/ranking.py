"""Score annotated variants with a model, and rank them."""

from functools import partial

import numpy as np
import pandas as pd

from picnc_r.constraint.annotation import Annotation
from picnc_r.constraint.left_out import in_row_blocks
from picnc_r.constraint.loads import sample_loads
from picnc_r.constraint.model import Model
from picnc_r.constraint.targets import edit_targets
from picnc_r.engines.forest.trees import Trees
from picnc_r.errors import PicncError, first_few
from picnc_r.io.scored_vcf import write_scored_sites, write_scored_vcf
from picnc_r.io.vcf import Vcf
from picnc_r.report.variants import annotation_sections, score_sections
from picnc_r.running import journal
from picnc_r.running.result import Result
from picnc_r.variants.conservation import Conservation, SiteClass

_LEADING = ["chrom", "pos", "ref", "alt", "id", "gene", "transcript", "consequence"]


def rank(
    model: Model,
    annotation: Annotation,
    vcf: Vcf | None,
    observed: Conservation | None,
    shortlist: float,
) -> Result:
    forest = model.forest_of_each_gene(annotation.reference.coding)[annotation.mutations.gene]
    picnc = pd.Series(predict(model, annotation, forest))
    table = annotation.table.assign(
        picnc=picnc,
        percentile=100 * picnc.rank(pct=True),
        left_out=pd.array([*model.folds, None], dtype="str")[forest],
        **(_observed_columns(observed, annotation.mutations.site) if observed else {}),
    )
    order = annotation.file_order[
        np.argsort(-picnc.to_numpy()[annotation.file_order], kind="stable")
    ]
    first = [*_LEADING, "picnc", "percentile"]
    scores = table[[*first, *table.columns.drop(first)]].take(order).reset_index(drop=True)

    variants = annotation.variants
    tables = {"scores": scores, "edits": edit_targets(scores, shortlist, restore=bool(variants))}
    if vcf and variants:
        by_allele = table.groupby(variants.alleles["allele"])[["picnc", "percentile"]].max()
        write_vcf = partial(write_scored_vcf, vcf, by_allele["picnc"])
        if vcf.samples:
            tables["load"] = sample_loads(vcf, by_allele, shortlist)
    else:
        write_vcf = partial(write_scored_sites, table, annotation.file_order)
    unseen = int((forest == len(model.folds)).sum())
    journal.count("scored by a forest that left their chromosome out", len(forest) - unseen)
    journal.count("scored by the forest on all training chromosomes", unseen)
    return Result(
        f"Ranked {len(scores):,} nonsynonymous variants in {scores['gene'].nunique():,} genes.",
        {**tables, **annotation.side_tables()},
        score_sections(tables, shortlist)
        + annotation_sections(scores, variants.reasons if variants else None),
        {"scores.vcf.gz": write_vcf, "features": annotation.write_protein_features},
    )


def predict(model: Model, annotation: Annotation, forest: np.ndarray) -> np.ndarray:
    if unknown := model.features.keys() - set(annotation.features.names):
        raise PicncError(f"The model is damaged: there is no feature {first_few(sorted(unknown))}.")
    given = annotation.reference
    absent = [group for group in given.absent_groups if group in model.features.values()]
    if absent:
        journal.warn(
            f"The model was trained with {' and '.join(absent)}, not given here: "
            + (
                "scores are averaged over the values seen in training."
                if model.typical
                else "every site is scored as if none were found."
            )
        )
    features, stand_ins = annotation.features.select(list(model.features)), model.stand_ins(absent)
    scores = np.empty(len(forest))
    with journal.progress("Scoring", len(forest)) as advance:
        for number in np.unique(forest):
            rows = np.flatnonzero(forest == number)
            averaged = partial(_averaged, model.forests[number], stand_ins)
            scores[rows] = in_row_blocks(averaged, features, rows)
            advance(len(rows))
    return scores


def _averaged(
    forest: Trees, stand_ins: list[tuple[float, dict[int, float]]], x: np.ndarray
) -> np.ndarray:
    total = np.zeros(len(x))
    for weight, values in stand_ins:
        x[:, list(values)] = list(values.values())
        total += weight * forest.predict(x)[:, 0]
    return total


def _observed_columns(observed: Conservation, sites: np.ndarray) -> dict[str, object]:
    site_class = observed.classes(sites)
    conserved = pd.arrays.IntegerArray(
        (site_class == SiteClass.CONSERVED).astype(np.int8), site_class == SiteClass.UNKNOWN
    )
    tree_size, rs = observed.scores[sites].T
    return {"tree_size": tree_size, "rs": rs, "conserved": conserved}
