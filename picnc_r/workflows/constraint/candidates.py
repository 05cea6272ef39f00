"""The reasons for a variant's score: in words for scores.tsv, and in pictures for the report."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from picnc_r.io.files import constant_text, joined_text
from picnc_r.methods.genome.choice import Choice
from picnc_r.methods.genome.consequences import IN_FRAME
from picnc_r.methods.genome.hgvs import UNKNOWN_PROTEIN
from picnc_r.methods.genome.linkage import JOINT_PHASES
from picnc_r.methods.homology.alignment import Alignment
from picnc_r.methods.homology.relatives import Relatives
from picnc_r.methods.proteins.amino_acids import (
    AMINO_ACIDS,
    BLOSUM62,
    GAP,
    RESIDUE_NUMBER,
    UNKNOWN,
    smoothed,
)
from picnc_r.runtime.report import COLOURS, GREY, Section
from picnc_r.workflows.constraint.annotation import Annotation
from picnc_r.workflows.constraint.harm import HARMFUL, is_loss_of_function, is_spared_splice

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# --- In words.

_PHASES = {
    "together": "judged with {}, which every carrier has on the same chromosome",
    "likely_together": "judged with {}, which is on the same chromosome wherever that is known",
    "partly": "judged alone, but some carriers have {} on the same chromosome",
    "unknown": "judged alone, since its phase with {} is unknown",
}


def evidence_in_words(table: pd.DataFrame, annotation: Annotation, is_paper: bool) -> pd.Series:
    """Each row's clauses, joined. A clause is left out where one of its values is missing."""
    assert annotation.variants
    names = ["gene_harm", "share_lost", "homologs", "same_as_ref", "same_as_alt", "ref_harm"]
    names += ["constraint", "esm_llr", "sift", "conserved"]
    value = table.reindex(columns=names).astype(float)
    words = table.reindex(
        columns=["consequence", "ref_aa", "alt_aa", "derived", "phase", "linked_to"]
    )
    kind, effects = words["consequence"], annotation.variants.effects.reindex(table.index)
    is_missense = (kind == "missense") & annotation.is_single
    is_spared = is_spared_splice(effects.assign(consequence=kind))
    is_loss, is_aligned = value["share_lost"].notna(), value["homologs"] > 0
    old, new = (RESIDUE_NUMBER[side].clip(max=GAP - 1) for side in annotation.mutations.residues)
    lost, gene_harm = (100 * value["share_lost"]).round(), value["gene_harm"].round(3)
    same, changed = ((100 * value[name]).round() for name in ("same_as_ref", "same_as_alt"))
    homologs, ref_aa, alt_aa = value["homologs"], words["ref_aa"], words["alt_aa"]
    reads_on = is_loss & ((kind == "stop_lost") | (ref_aa == "*") | (words["derived"] == "ref"))
    clauses: list[tuple] = [
        (is_loss & ~is_spared & ~reads_on, "loses {}% of the protein", lost),
        (reads_on, "reads on past the stop"),
        (is_spared, "the intron is outside the CDS, or is left with the usual GT or AG"),
        (is_loss, "losing all of this gene would score {}", gene_harm),
        (is_loss & is_aligned, "aligned homologs: {}", homologs),
        (kind.isin(IN_FRAME), "keeps the frame, and is scored by the residues that it touches"),
        ((kind == "missense") & ~is_missense, "scored by the worst of its changed residues"),
        (
            is_missense,
            "aligned homologs: {}, of which {}% have {} and {}% have {}",
            homologs,
            same,
            ref_aa,
            changed,
            alt_aa,
        ),
        (
            ~is_missense & ~is_loss & kind.isin(["missense", *IN_FRAME]),
            "aligned homologs: {}, of which {}% have the first of these residues",
            homologs,
            same,
        ),
        (homologs == 0, "no homolog aligns here"),
        (is_missense & (not is_paper), "BLOSUM62 {}", pd.Series(BLOSUM62[old, new])),
        (is_missense, "ESM-2 log ratio {}", value["esm_llr"].round(1)),
        (is_missense & is_paper, "SIFT {}", value["sift"].round(2)),
        (is_missense | is_paper, "forests {}", value["constraint"].round(2)),
        (value["conserved"] == 1, "the site is observed to be conserved"),
        (
            words["derived"] == "ref",
            "close relatives have ALT, so the reference's allele is derived",
        ),
        (words["derived"] == "ref", "the reference's allele scores {}", value["ref_harm"].round(3)),
        *((words["phase"] == phase, text, words["linked_to"]) for phase, text in _PHASES.items()),
    ]
    parts = (_clause(*clause) for clause in clauses if clause[0].any())
    # Each clause brings its own separator, since Arrow drops the rows in which all are missing.
    text = joined_text(pa.array([""] * len(table), pa.large_string()), *parts)
    return pc.utf8_rtrim(text, "; ").to_pandas().replace("", None)


def _clause(holds: pd.Series, text: str, *values: pd.Series) -> pa.Array:
    fixed = f"{text}; ".split("{}")
    columns = (pa.array(v, from_pandas=True).cast(pa.large_string()) for v in values)
    mixed = [part for pair in zip(columns, fixed[1:], strict=True) for part in pair]
    filled = pc.if_else(holds.to_numpy(), joined_text(fixed[0], *mixed), constant_text(""))
    return filled.fill_null("")


# --- In the report.

_LISTED, _DRAWN_OF_A_CHOICE, _DRAWN_OF_ALL = 20, 10, 3
_FLANK, _HOMOLOGS_DRAWN = 10, 10
_HOW_TO_READ = (
    " Below the table, each of the first few has a picture of its protein, with the scores of all "
    "its variants in this run. The variant is orange, as is the part that it removes or disturbs."
)
_HOW_TO_READ_RELATIVES = (
    " Grey shows the share of homologs that have the reference's residue. Beside it stands the "
    "alignment around the site: up to ten homologs from near to far, each with its file and its "
    "identity to the protein. Blue residues are the same as the reference's."
)
_OF_THE_REFERENCE = (
    "Here the close relatives have ALT, so it is the reference's allele that is new, or derived, "
    "and may do harm. These variants are candidates too, whatever their rank. ref_harm is the "
    "score of the change from ALT to the reference's allele."
)


def repeats_a_joint_change(ranked: pd.DataFrame) -> pd.Series:
    """Alleles that make one change together have a row each. True for all but the first."""
    is_joint = ranked.reindex(columns=["phase"])["phase"].isin(JOINT_PHASES)
    repeats = ranked.loc[is_joint, ["gene", "aa_pos", "hgvs_p"]].duplicated()
    return repeats.reindex(ranked.index, fill_value=False)


def with_companions(rows: pd.DataFrame) -> pd.Series:
    """`hgvs_c`, and the other alleles without which it would not give `hgvs_p`."""
    if "phase" not in rows:
        return rows["hgvs_c"]
    joint = rows["hgvs_c"] + " with " + rows["linked_to"]
    return joint.where(rows["phase"].isin(JOINT_PHASES), rows["hgvs_c"])


def candidate_sections(
    ranked: pd.DataFrame, annotation: Annotation, relatives: Relatives | None, choice: Choice
) -> list[Section]:
    """`ranked` is indexed by the annotation's rows."""
    rows = ranked.assign(rank=np.arange(len(ranked)) + 1)[~repeats_a_joint_change(ranked)]
    text = (
        "The first rows of scores.tsv. hgvs_c names the change in the coding sequence, and hgvs_p "
        "the change in the protein."
    )
    if not annotation.variants:
        return [Section("Top variants", text, table=_listed(rows, "picnc"))]

    def explained(top: pd.DataFrame, count: int) -> Iterator[Section]:
        for row in top.index[:count]:
            yield Section(*_described(top.loc[row]), _picture(ranked, row, annotation, relatives))

    text += f" The file's column named evidence gives the reasons for each score.{_HOW_TO_READ}"
    text += _HOW_TO_READ_RELATIVES * bool(relatives)
    count = _DRAWN_OF_A_CHOICE if choice else _DRAWN_OF_ALL
    sections = [
        Section("Top variants", text, table=_listed(rows, "picnc")),
        *explained(rows, count),
    ]
    if "ref_harm" in rows and len(own := rows[rows["ref_harm"] >= HARMFUL]):
        own = own.sort_values("ref_harm", ascending=False, kind="stable")
        title = "Harmful alleles of the reference"
        sections.append(Section(title, _OF_THE_REFERENCE, table=_listed(own[:10], "ref_harm")))
        sections += explained(own, count // 3)
    if choice.region:
        text = "Each variant's score by its position, with the genes of the highest named."
        sections.insert(0, Section("The region", text, partial(_draw_region, rows)))
    return sections


def _listed(rows: pd.DataFrame, score: str) -> pd.DataFrame:
    top = rows.head(_LISTED)
    listed = {
        "rank": top["rank"],
        "place": top["chrom"] + ":" + top["pos"].astype("str"),
        "gene": top["gene_name"].fillna(top["gene"]),
        "consequence": top["consequence"].str.replace("_", " "),
        "hgvs_c": with_companions(top).map(_shortened),
        "hgvs_p": top["hgvs_p"].map(_shortened),
        score: top[score].round(3),
    }
    if "alt_in" in top:
        listed["ALT in"] = top["alt_in"]
    elif "carriers" in top:
        listed["carriers"] = top["carriers"].where(
            top["n_carriers"] == 1, top["n_carriers"].astype("str")
        )
    return pd.DataFrame(listed)


def _draw_region(rows: pd.DataFrame, figure: "Figure") -> None:
    axes = figure.subplots()
    figure.set_figheight(2.9)
    is_loss = is_loss_of_function(rows)
    of_reference = rows.reindex(columns=["ref_harm"])["ref_harm"]
    for label, scores, marker, colour in (
        ("Missense and others", rows["picnc"][~is_loss], ".", COLOURS[0]),
        ("Loss of function", rows["picnc"][is_loss], "o", COLOURS[1]),
        ("The reference's allele", of_reference[of_reference >= HARMFUL], "v", COLOURS[2]),
    ):
        if len(scores):
            kb, is_dense = rows["pos"][scores.index] / 1000, len(scores) > 5000
            axes.plot(kb, scores, marker, color=colour, label=label, rasterized=is_dense)
    width, named = np.ptp(rows["pos"]), list[int]()
    highest = rows.assign(picnc=np.fmax(rows["picnc"], of_reference)).nlargest(100, "picnc")
    for row in highest.drop_duplicates("gene").head(8).to_dict("records"):
        if all(abs(row["pos"] - other) > width / 10 for other in named):
            named.append(row["pos"])
            name = row["gene"] if pd.isna(row["gene_name"]) else row["gene_name"]
            place = row["pos"] / 1000, row["picnc"] + 0.04
            axes.text(*place, _shortened(name, 14), ha="center", fontsize=8)
    axes.set(xlabel=f"Position on {rows['chrom'].iloc[0]} (kb)", ylabel="Score", ylim=(-0.03, 1.12))
    axes.ticklabel_format(useOffset=False)
    figure.legend(loc="outside upper center", ncols=3)


def _shortened(text: str, width: int = 30) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def _described(row: pd.Series) -> tuple[str, str]:
    """A title and a text."""
    gene = row["gene"] if pd.isna(row["gene_name"]) else row["gene_name"]
    ref, alt, hgvs_c, hgvs_p = map(_shortened, row[["ref", "alt", "hgvs_c", "hgvs_p"]])
    text = f"{row['chrom']}:{row['pos']} {ref}>{alt} is {hgvs_c} in {row['transcript']}. "
    text += f"It scores {row['picnc']:.3f}"
    text += f": {row['evidence']}." if pd.notna(row["evidence"]) else "."
    if count := row.get("n_carriers"):
        names = row["carriers"].replace(",...", " and others").replace(",", ", ")
        text += f" Carriers ({count:,}): {names}."
    elif count == 0:
        text += " No sample carries it."
    name = hgvs_c if hgvs_p == UNKNOWN_PROTEIN else hgvs_p
    return f"{row['rank']}. {gene} {name} ({row['consequence'].replace('_', ' ')})", text


def _picture(
    ranked: pd.DataFrame, row: int, annotation: Annotation, relatives: Relatives | None
) -> Callable[["Figure"], None]:
    """All is read now, since a result can be saved after the cache of hits has gone."""
    assert annotation.variants
    gene, (variant,) = annotation.mutations.gene, ranked.loc[[row]].to_dict("records")
    (protein,) = annotation.reference.coding.proteins(gene[[row]])
    first = min(variant["aa_pos"], len(protein)) - 1
    ends = {"stop_gained": len(protein), "start_lost": (protein + "M").find("M", 1)}
    usual = ends.get(variant["consequence"], first + 1)
    end = int(annotation.variants.effects["end"].get(row, usual))
    others = ranked.loc[np.flatnonzero(gene == gene[row]), ["aa_pos", "picnc"]]
    alignment = relatives.alignment(protein) if relatives else None
    files = relatives.database.files if relatives else ()
    labels = [re.sub(r"(\.(fa|faa|fasta|pep|gz|xz|bz2|zst))+$", "", file.name) for file in files]

    def draw(figure: "Figure") -> None:
        figure.set_figheight(2.3 if alignment else 1.8)
        panels = figure.subplots(1, 2 if alignment else 1, squeeze=False)[0]
        _draw_protein(panels[0], len(protein), others, row, (first, end), alignment)
        if alignment:
            _draw_alignment(panels[1], alignment, labels, first)

    return draw


def _draw_protein(
    axes: "Axes",
    length: int,
    variants: pd.DataFrame,
    row: int,
    span: tuple[int, int],
    alignment: Alignment | None,
) -> None:
    if alignment and len(alignment.residues) > 1:
        same = (alignment.residues[1:] == alignment.residues[0]).mean(axis=0)
        track = smoothed(same, max(1, length / 150))
        axes.fill_between(np.arange(length) + 1, track, color="#dddddd", linewidth=0)
    axes.barh(-0.08, length, 0.07, 0.5, color=GREY)
    axes.barh(-0.08, span[1] - span[0], 0.07, span[0] + 0.5, color=COLOURS[1])
    for some, colour, size in (
        (variants.drop(row), COLOURS[0], 3),
        (variants.loc[[row]], COLOURS[1], 6),
    ):
        axes.vlines(some["aa_pos"], 0, some["picnc"], color=colour, linewidth=size / 5)
        axes.plot(some["aa_pos"], some["picnc"], "o", color=colour, markersize=size)
    axes.set(xlabel="Residue", ylabel="Score", ylim=(-0.14, 1.06), yticks=[0, 0.5, 1])


def _draw_alignment(axes: "Axes", alignment: Alignment, labels: list[str], site: int) -> None:
    from matplotlib.collections import PathCollection
    from matplotlib.colors import ListedColormap
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import TextPath
    from matplotlib.transforms import Affine2D

    start, end = max(site - _FLANK, 0), min(site + _FLANK + 1, alignment.residues.shape[1])
    window = alignment.residues[:, start:end]
    by_distance = 1 + np.argsort(alignment.distance[1:], kind="stable")
    rows = by_distance[(window[by_distance] < GAP).any(axis=1)]
    closest = rows[np.sort(np.unique(alignment.file[rows], return_index=True)[1])]
    rows = closest if len(closest) >= 3 else rows  # one file may hold many species
    steps = np.linspace(0, 1, min(len(rows), _HOMOLOGS_DRAWN)) ** 2 * (len(rows) - 1)
    picks = np.maximum(steps.round(), np.arange(len(steps))).astype(int)
    rows = np.append(0, rows[picks])
    window = window[rows]
    shades = ListedColormap(["#ffffff", "#cfe5f3"])
    edges = np.arange(start, end + 1) + 0.5, np.arange(len(rows) + 1) - 0.5
    axes.pcolormesh(*edges, window == window[0], cmap=shades, vmin=0, vmax=1)
    font = FontProperties("DejaVu Sans Mono")
    # One collection of outlines draws far faster than hundreds of texts.
    glyphs = [TextPath((-2.3, -2.7), letter, 7.5, font) for letter in AMINO_ACIDS + "-"]
    y, x = np.nonzero(window != UNKNOWN)
    letters = PathCollection(
        [glyphs[residue] for residue in window[y, x]],
        offsets=np.c_[x + start + 1, y],
        offset_transform=axes.transData,
        facecolors="#1c2329",
        linewidths=0,
    )
    letters.set_transform(Affine2D())
    axes.add_collection(letters)
    axes.axvspan(site + 0.5, site + 1.5, fill=False, edgecolor=COLOURS[1], linewidth=1.3)
    species = (_shortened(labels[file].replace("_", " "), 24) for file in alignment.file[rows[1:]])
    names = map("{} {:.0%}".format, species, 1 - alignment.distance[rows[1:]])
    axes.set_yticks(range(len(rows)), ["Reference", *names], fontsize=7.5)
    axes.set(xlim=(start + 0.5, start + 2 * _FLANK + 1.5), ylim=(_HOMOLOGS_DRAWN + 0.5, -0.5))
    axes.set_xticks([site + 1])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
