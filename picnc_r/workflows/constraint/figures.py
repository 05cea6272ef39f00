"""Figures and report sections: on annotated and ranked variants, then on a trained model."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from picnc_r.methods.genome.conservation import SiteClass
from picnc_r.runtime.report import COLOURS, GREY, Section, name_ticks

if TYPE_CHECKING:
    from matplotlib.figure import Figure


# --- Report sections on annotated and on ranked variants.

_SCORE = (
    "A score is the chance that the allele harms its gene, were harmful and harmless changes "
    "equally common. A stop or a lost start is scored by its gene's constraint and by how much "
    "of the protein goes."
)
_PAPERS_SCORE = (
    "A score is the forest's probability that the site is conserved across species, were "
    "conserved and unconserved sites equally common. Higher means more likely harmful."
)


def annotation_sections(variants: pd.DataFrame, reasons: Counter[str] | None) -> list[Section]:
    kept, skipped = variants["consequence"].value_counts(), pd.Series(reasons or {}, dtype=int)

    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        for counts, colour in ((kept, COLOURS[0]), (skipped.sort_values(ascending=False), GREY)):
            bars = axes.barh(
                counts.index.str.replace("_", " ") if len(counts) else [], counts, color=colour
            )
            axes.bar_label(bars, [f"{n:,}" for n in counts], padding=3)
        axes.invert_yaxis()
        axes.set_xlabel("Alleles")
        figure.set_figheight(1 + 0.25 * (len(kept) + len(skipped)))

    text = "Blue changes alter a protein and are annotated."
    if reasons:
        text += " Each grey allele is in skipped.tsv, with this reason."
    return [Section("What the alleles do", text, draw)]


def score_sections(
    tables: Mapping[str, pd.DataFrame], shortlist: float, is_paper: bool
) -> list[Section]:
    scores = tables["scores"]
    change = (
        scores["ref_aa"].head(25)
        + scores["aa_pos"].head(25).astype(str)
        + scores["alt_aa"].head(25)
    )
    shown = ["chrom", "pos", "ref", "alt", "gene_name", "consequence", "change", "picnc"]
    shown += ["homologs", "same_as_ref", "maf"]
    top = scores.head(25).assign(change=change).filter(shown)
    sections = [
        Section("Scores", _PAPERS_SCORE if is_paper else _SCORE, partial(_distribution, scores)),
        _evidence_section(scores, tables["evidence"]),
        Section("Top variants", "The first rows of scores.tsv.", table=top),
        Section(
            "Top genes",
            f"Genes by their highest score, with their variants from percentile {shortlist:g} up.",
            table=_top_genes(scores, shortlist),
            rows=15,
        ),
    ]
    if "sift" in scores and scores["sift"].nunique() > 1:
        both = scores[["sift", "picnc"]].dropna()
        rho = both.rank().corr().to_numpy()[0, 1]
        text = (
            f"Low SIFT scores mean harm. Spearman's correlation is {rho:.2f} over {len(both):,} "
            "variants; darker cells hold more of them."
        )
        sections.insert(2, Section("Score against SIFT", text, partial(_against_sift, both)))
    if len(tables["edits"]):
        text = (
            "Top variants within reach of a cytosine (CBE) or adenine (ABE) base editor, from "
            "edits.tsv. Guides and PAM sites are not checked."
        )
        edits = tables["edits"].drop(columns=["id", "percentile"])
        sections.append(Section("Base-editing targets", text, table=edits, rows=10))
    if "load" in tables:
        text = "Scores summed over each sample's ALT alleles, and over its minor alleles."
        loads = tables["load"].sort_values("minor_load", ascending=False)
        sections.append(Section("Predicted load", text, table=loads, rows=10))
    return sections


def _evidence_section(scores: pd.DataFrame, evidence: pd.DataFrame) -> Section:
    text = "The variants that each source of evidence had a say in, and its mean share of the say."
    if "homologs" in scores:
        alone = (scores["homologs"] == 0).sum()
        text += (
            f" {alone:,} variants ({alone / len(scores):.1%}) have no aligned relative, so their "
            "scores rest on the other sources and are less sure. The median variant has "
            f"{scores['homologs'].median():g} aligned sequences."
        )
    else:
        text += " No relatives were given, so no variant has an aligned one."
    return Section("What the score rests on", text, table=evidence)


def _top_genes(scores: pd.DataFrame, shortlist: float) -> pd.DataFrame:
    genes = scores.assign(top=scores["percentile"] >= shortlist).groupby("gene", sort=False)
    columns = {
        "gene_name": ("gene_name", "first"),
        "chrom": ("chrom", "first"),
        "highest": ("picnc", "max"),
        "mean": ("picnc", "mean"),
        "variants": ("picnc", "size"),
        "top_variants": ("top", "sum"),
    }
    return genes.agg(**columns).reset_index()


def _distribution(scores: pd.DataFrame, figure: "Figure") -> None:
    missense, others = figure.subplots(1, 2)
    edges = np.linspace(0, 1, 41)
    for consequence, values in scores["picnc"].groupby(scores["consequence"]):
        axes = missense if consequence == "missense" else others
        label = f"{consequence.replace('_', ' ')} ({len(values):,})"
        axes.stairs(np.histogram(values, edges)[0], edges, label=label, fill=axes is missense)
        axes.legend()
    for axes in (missense, others):
        axes.set(xlabel="Score", ylabel="Variants")


def _against_sift(both: pd.DataFrame, figure: "Figure") -> None:
    axes = figure.subplots()
    cells = np.histogram2d(both["sift"], both["picnc"], [20, 25], [(0, 1), (0, 1)])[0].T
    edges = (np.linspace(0, 1, size + 1) for size in cells.T.shape)
    image = axes.pcolormesh(*edges, np.ma.masked_equal(cells, 0), cmap="Blues", norm="log")
    axes.set(xlabel="SIFT score", ylabel="PICNC score")
    figure.colorbar(image, label="Variants", format="%g")


# --- Report sections on a trained model.

_MEASURES = {"accuracy": "Weighted accuracy", "auc": "AUC", "auc_aligned": "AUC, aligned sites"}


def training_sections(
    tables: Mapping[str, pd.DataFrame],
    scores: np.ndarray,
    site_class: np.ndarray,
    survey: pd.DataFrame,
) -> list[Section]:
    sections = [
        Section(
            "Accuracy by chromosome",
            "Each chromosome is predicted by a forest that never saw it; 0.5 is chance. The AUC "
            "uses the training labels. The AUC of aligned sites sets conserved against variable "
            "sites in genes that do align, so it says how well sites are ranked there.",
            partial(_measures, tables["accuracy"], "fold"),
            tables["accuracy"],
        ),
        Section(
            "Calibration",
            "Left: where points lie on the line, a score of 0.8 means that 80% of such sites are "
            "conserved, with both classes weighted equally. Right: held-out scores of each class.",
            partial(_calibration, tables["calibration"], scores, site_class),
        ),
        Section(
            "Observed conservation",
            "Sites that vary within the species should be less conserved than those that do not. "
            "The table gives mean tree size and RS, and the shares conserved and unaligned.",
            partial(_survey, survey),
            tables["conservation"],
        ),
    ]
    if "ladder" in tables:
        text = "Held-out accuracy as each group of features joins those before it."
        draw = partial(_measures, tables["ladder"], "features")
        sections.append(Section("What each feature group adds", text, draw, tables["ladder"]))
    if "importance" in tables:
        text = "Corrected impurity importance, which is about 0 for a feature that is only noise."
        draw = partial(_importance, tables["importance"])
        sections.append(Section("Feature importance", text, draw, tables["group_importance"]))
    if "tuning" in tables:
        text = (
            "Accuracy when odd chromosomes predict even ones and the reverse. Each fold's choice, "
            "in the table, is made without that fold."
        )
        chosen = tables["tuning"].query("chosen").drop(columns="chosen")
        sections.append(Section("Tuning", text, partial(_tuning, tables["tuning"]), chosen))
    return sections


def _measures(table: pd.DataFrame, by: str, figure: "Figure") -> None:
    axes = figure.subplots()
    for column, label in _MEASURES.items():
        axes.plot(table[column].to_numpy(), "o-" if by == "features" else "o", label=label)
    axes.axhline(0.5, color=GREY, linewidth=1)
    name_ticks(axes, list(table[by]))
    axes.set_ylim(top=1.01)
    figure.legend(loc="outside upper center", ncols=3)


def _calibration(
    table: pd.DataFrame, scores: np.ndarray, site_class: np.ndarray, figure: "Figure"
) -> None:
    left, right = figure.subplots(1, 2)
    left.plot([0, 1], [0, 1], color=GREY, linewidth=1)
    left.plot(table["predicted"], table["observed"], "o-")
    left.set(xlabel="Score", ylabel="Share conserved")
    for kind in (SiteClass.CONSERVED, SiteClass.UNALIGNED, SiteClass.VARIABLE):
        if (site_class == kind).any():
            density = np.histogram(scores[site_class == kind], 30, (0, 1), density=True)
            right.stairs(*density, label=kind.name.lower(), linewidth=1.5)
    right.set(xlabel="Score", ylabel="Density")
    right.legend()


def _survey(survey: pd.DataFrame, figure: "Figure") -> None:
    columns = {"rs": "Rejected substitutions (RS)", "tree_size": "Tree size (N)"}
    for axes, (column, label) in zip(figure.subplots(1, 2), columns.items(), strict=True):
        edges = np.histogram_bin_edges(survey[column].dropna(), 30)
        for kind, values in survey.groupby("sites")[column]:
            axes.stairs(
                np.histogram(values, edges)[0] / len(values), edges, label=kind, linewidth=1.5
            )
        axes.set(xlabel=label, ylabel="Share of sites")
    axes.legend()


def _importance(table: pd.DataFrame, figure: "Figure") -> None:
    left, right = figure.subplots(1, 2)
    top = table.head(15)
    for colour, (group, rows) in zip(COLOURS, table.groupby("group", sort=False), strict=False):
        shown = top[top["group"] == group]
        left.barh(shown.index, shown["importance"], color=colour)
        right.plot(np.arange(len(rows)) + 1, rows["importance"], ".", color=colour, label=group)
    left.set_yticks(top.index, top["feature"])
    left.invert_yaxis()
    left.set_xlabel("Importance")
    right.set(xlabel="Rank within the group", ylabel="Importance")
    right.legend()


def _tuning(table: pd.DataFrame, figure: "Figure") -> None:
    axes = figure.subplots()
    for share, rows in table[table["fold"] == "all"].groupby("feature_share"):
        axes.plot(rows["trees"], rows["accuracy"], "o-", label=f"{share:.0%} of features")
    axes.set(xlabel="Trees", ylabel="Weighted accuracy")
    axes.legend()
