"""Figures and report sections: on annotated and ranked variants, then on a trained model."""

import itertools
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from picnc_r.methods.genome.choice import OUTSIDE
from picnc_r.methods.genome.conservation import SiteClass
from picnc_r.runtime.report import COLOURS, GREY, Section, name_ticks

if TYPE_CHECKING:
    from matplotlib.figure import Figure


# --- Report sections on annotated and on ranked variants.

_SCORE = (
    "A score is the chance that the allele harms its gene, were harmful and harmless changes "
    "equally common. Only missense scores are fitted to data. By reasoned rules, a stop, "
    "frameshift or splice change is scored by its gene's constraint and by how much of the protein "
    "goes, and an in-frame insertion or deletion by the residues that it touches."
)
_PAPERS_SCORE = (
    "A score is the forest's probability that the site is conserved across species, were "
    "conserved and unconserved sites equally common. Higher means more likely harmful."
)


def annotation_sections(variants: pd.DataFrame, reasons: Counter[str] | None) -> list[Section]:
    skipped = [pair for pair in (reasons or Counter()).most_common() if pair[0] != OUTSIDE]
    rows = [(kind, "yes", count) for kind, count in variants["consequence"].value_counts().items()]
    rows += [(reason, "no", count) for reason, count in skipped]
    table = pd.DataFrame(rows, columns=["class", "annotated", "alleles"])
    text = "The alleles that change a protein are annotated."
    if skipped:
        text += " Each other allele is in skipped.tsv, with this reason."
    return [Section("What the alleles do", text, table=table)]


def score_sections(tables: Mapping[str, pd.DataFrame], is_paper: bool) -> list[Section]:
    scores = tables["scores"]
    shown = ["gene", "gene_name", "consequence", "highest", "variants", "harmful", "lof"]
    genes = tables["gene_scores"][[*shown, "harmful_in_reference"]]
    sections = [
        Section(
            "Top genes",
            "The first rows of gene_scores.tsv: each gene's highest-scoring variant, then how many "
            "of its variants are harmful and derived, and how many of those are losses of function "
            "(lof). The last column counts the harmful derived alleles of the reference itself.",
            table=genes.rename(columns={"harmful_in_reference": "in reference"}),
            rows=15,
        ),
        Section("Scores", _PAPERS_SCORE if is_paper else _SCORE, partial(_distribution, scores)),
        _evidence_section(scores, tables["evidence"]),
    ]
    if "sift" in scores and scores["sift"].nunique() > 1:
        both = scores[["sift", "picnc"]].dropna()
        rho = both.rank().corr().to_numpy()[0, 1]
        text = (
            f"Low SIFT scores mean harm. Spearman's correlation is {rho:.2f} over {len(both):,} "
            "variants; darker cells hold more of them."
        )
        sections.insert(3, Section("Score against SIFT", text, partial(_against_sift, both)))
    if len(tables["edits"]):
        text = (
            f"The first of the {len(tables['edits']):,} changes in edits.tsv that a cytosine (CBE) "
            "or adenine (ABE) base editor can make. With a VCF, each undoes a harmful derived "
            "allele. Guides and PAM sites are not checked."
        )
        edits = tables["edits"].assign(gene=lambda t: t["gene_name"].fillna(t["gene"]))
        shown = ["chrom", "pos", "gene", "hgvs_c", "hgvs_p", "picnc", "ref_harm"]
        edits = (
            edits.filter([*shown, "edit", "editor", "strand"]).head(10).dropna(axis=1, how="all")
        )
        sections.append(Section("Base-editing targets", text, table=edits, rows=10))
    if "load" in tables:
        text = (
            "The ranked, harmful derived alleles (a score of 0.5 or more) for which each sample is "
            "homozygous or heterozygous, and the losses of function (lof) among them. "
            + (
                "The load is the sum of the scores of its ALT alleles."
                if is_paper
                else "The load counts their copies; burden.tsv divides it among the genes."
            )
        )
        loads = tables["load"].sort_values("minor_load" if is_paper else "load", ascending=False)
        loads = loads.drop(columns=["alt_load", "top_minor_copies"])
        sections.append(Section("Predicted load", text, table=loads, rows=10))
    return sections


def _evidence_section(scores: pd.DataFrame, evidence: pd.DataFrame) -> Section:
    text = "The variants that each source of evidence had a say in, and its mean share of the say."
    if "homologs" in scores:
        alone = int((scores["homologs"] == 0).sum())
        text += (
            f" {alone:,} variants ({alone / len(scores):.1%}) have no aligned relative, so their "
            "scores rest on the other sources and are less sure."
        ) * bool(alone)
        text += f" The median variant has {scores['homologs'].median():g} aligned sequences."
    else:
        text += " No relatives were given, so no variant has an aligned one."
    return Section("What the score rests on", text, table=evidence)


def _distribution(scores: pd.DataFrame, figure: "Figure") -> None:
    missense, others = figure.subplots(1, 2)
    edges, counts = np.linspace(0, 1, 26), scores["consequence"].value_counts()
    colours, stacked = itertools.cycle([*COLOURS[1:], "#000000"]), np.zeros(len(edges) - 1)
    for consequence, count in counts.items():
        heights = np.histogram(scores["picnc"][scores["consequence"] == consequence], edges)[0]
        label = f"{str(consequence).replace('_', ' ')} ({count:,})"
        if consequence == "missense":
            missense.stairs(heights, edges, label=label, fill=True, color=COLOURS[0])
        else:
            style = {"label": label, "fill": True, "color": next(colours)}
            others.stairs(stacked + heights, edges, baseline=stacked, **style)
            stacked = stacked + heights
    for axes in (missense, others):
        axes.set(xlabel="Score", ylabel="Variants", xlim=(0, 1))
        axes.yaxis.get_major_locator().set_params(integer=True)
    figure.legend(loc="outside upper center", ncols=4)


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
            "The forests' accuracy by chromosome",
            "How well the forests tell conserved sites from others, on chromosomes that they never "
            "saw. An AUC is the chance that a conserved site outscores another, so 0.5 is chance. "
            "auc uses the training labels, and auc_aligned only sites that align to other species. "
            "With the default labels, the two are the same.",
            partial(_measures, tables["accuracy"], "fold"),
            tables["accuracy"],
        ),
        Section(
            "Calibration",
            "Left: where points lie on the line, a probability of 0.8 from the forests means that "
            "80% of such sites are conserved, with both classes weighted equally. Right: the "
            "probabilities of each class of site, on left-out chromosomes.",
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
    axes, measures = figure.subplots(), dict(_MEASURES)
    if table["auc"].equals(table["auc_aligned"]):  # as with the default labels
        del measures["auc_aligned"]
    for column, label in measures.items():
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
    left.set(xlabel="Forests' probability", ylabel="Share conserved")
    for kind in (SiteClass.CONSERVED, SiteClass.UNALIGNED, SiteClass.VARIABLE):
        if (site_class == kind).any():
            density = np.histogram(scores[site_class == kind], 30, (0, 1), density=True)
            right.stairs(*density, label=kind.name.lower(), linewidth=1.5)
    right.set(xlabel="Forests' probability", ylabel="Density")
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
