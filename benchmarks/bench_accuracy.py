"""Agreement with measured effects, on genes that the weights were not fitted to, beside peers'."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import picnc_r
from benchmarks import effects, proteomes, sift4g, weights
from benchmarks.harness import skip
from picnc_r.core import journal
from picnc_r.core.options import Common
from picnc_r.methods.proteins.loading import load_embedder
from picnc_r.workflows.constraint.annotation import annotate_changes
from picnc_r.workflows.constraint.evidence import TrainedForests
from picnc_r.workflows.constraint.model import load_model

_ALIGNMENT_PARTS = {
    "the distances": ["distance_to_new", "distance_to_any_change", "conserved_and_distant"],
    "the profiles": ["rare_in_close_relatives", "site_conservation"],
    "the identities of gene and region": ["region_identity", "gene_identity"],
    "the site's chemistry": ["hydropathy_spread", *weights.CHEMISTRY],
}
_FOREST_SIZES = {
    "25 trees of 5,000 draws": {"trees": 25, "tree_sites": 5000, "sites": 25_000, "engine": "fast"},
    "100 trees of 20,000 draws, the default": {},
    "200 trees of 50,000 draws": {"trees": 200, "tree_sites": 50_000, "sites": 300_000},
}


def sift_scores(table, scratch):
    parts = []
    with journal.recording(journal.Journal(Common(quiet=True))):
        for study, _, rows, changes in effects.placed_changes(table, scratch):
            if study.conservation.exists():
                changed = changes.protein_changes()
                _, found = sift4g.run(changed.proteins, study.relatives, scratch / study.name)
                each = zip(changed.protein, changed.position, map(chr, changed.alt), strict=True)
                scores = [np.nan if found[p] is None else -found[p].at[at, a] for p, at, a in each]
                parts.append(pd.Series(scores, rows))
    return pd.concat(parts)


def peers(table, found, scratch):
    scores = {
        "The paper's protocol, 100 trees": found["forests/paper"]["constraint"],
        "BLOSUM62": -found["substitution"]["blosum62"],
        "ESM-2 8M's log ratio": -found["esm2_8m"]["esm_llr"],
        "ESM-2 650M's log ratio": -found["esm2_650m"]["esm_llr"],
        "PolyPhen-2, as published": table["polyphen2_prob"],
    }
    if sift4g.is_installed():
        return scores | {"SIFT 4G": sift_scores(table, scratch)}
    return scores | {f"SIFT 4G: {sift4g.ABSENT}": pd.Series(dtype=float)}


def ablations(table, found, by_fold):
    """A source is simply withheld. Without some features, the weights are fitted again."""
    default = weights.ROUTES["Default"][0]
    for key in default:
        others = [other for other in default if other != key]
        yield f"Default without {key}", weights.held_out_scores(table, found, others, by_fold)
    for part, names in _ALIGNMENT_PARTS.items():
        kept = [name for name in weights.TERMS["alignments"] if name not in names]
        refitted = weights.held_out_weights(table, found, weights.TERMS | {"alignments": kept})
        scores = weights.held_out_scores(table, found, ["alignments"], refitted)
        yield f"Quick route without {part}", scores


def forest_sizes(table, found, by_fold, scratch):
    """The default score on yeast, as its forests grow."""
    yeast, embedder = effects.YEAST, load_embedder("esm2", None, "cpu")
    with journal.recording(journal.Journal(Common(quiet=True))):
        _, reference, rows, changes = next(effects.placed_changes(table, scratch))
        annotation = annotate_changes(reference, embedder, changes, None)
        for name, sizes in _FOREST_SIZES.items():
            folder = yeast.trained(relatives=yeast.relatives, **sizes)
            forests = effects.features_of(TrainedForests(load_model(folder)), annotation, rows)
            keys, auc = (
                weights.ROUTES["Default"][0],
                pd.read_csv(folder / "accuracy.tsv", sep="\t")["auc"],
            )
            scores = weights.held_out_scores(table, found | {"forests": forests}, keys, by_fold)
            yield f"{name} (their own AUC is {auc.iloc[-1]:.3f})", scores


def stops_in_essential_genes():
    """The share of the VCF's missense SNPs that score below the median early stop."""
    essential = pd.read_csv(effects.FOLDER / "yeast_essential_genes.tsv.gz", sep="\t")
    yeast, known = effects.YEAST, {"relatives": effects.YEAST.relatives, "quiet": True}
    routes = {"Default": yeast.trained(relatives=yeast.relatives), "Quick route": None}
    for route, model in routes.items():
        snps = picnc_r.score(model, **yeast.files, **known)
        genes = snps.genes[snps.genes["gene_name"].isin(essential.query("essential == 1")["gene"])]
        some = genes.iloc[::10]
        every = picnc_r.score(
            model, **yeast.genome, all_sites=True, transcripts=some[["gene"]], **known
        )
        stops = every.scores.query("consequence == 'stop_gained'").merge(some, on="gene")
        early = stops.query("aa_pos <= 0.8 * cds_length / 3")["picnc"]
        below = (snps.scores.query("consequence == 'missense'")["picnc"] < early.median()).mean()
        yield (
            f"{route}: the median of all {len(early):,} possible stops in the first 80% of "
            f"{len(some)} essential genes outscores {below:.1%} of missense SNPs."
        )


def print_table(title, scorers, measures, intervals):
    print(f"\n| {title} | " + " | ".join(measures) + " |\n" + "|---" * (len(measures) + 1) + "|")
    for name, scores in scorers:
        cells = []
        for measure in measures.values():
            value = measure.value(scores)
            bounds = " ({:.3f} to {:.3f})".format(*measure.interval(scores)) if intervals else ""
            cells.append("" if np.isnan(value) else f"{value:.3f}{bounds}")
        print(f"| {name} | " + " | ".join(cells) + " |", flush=True)


def main():
    if not effects.FOLDER.exists():
        return skip("Accuracy", effects.ABSENT)
    table = effects.measured_effects()
    measures = effects.measures(table)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        found = effects.gather_evidence(table, scratch)
        by_fold = weights.held_out_weights(table, found)
        ours = {
            route: weights.held_out_scores(table, found, keys, by_fold)
            for route, (keys, _) in weights.ROUTES.items()
        }
        scorers = ours | peers(table, found, scratch)
        print_table("Left-out genes, with 95% bootstrap intervals", scorers.items(), measures, True)
        print_table("Ablation", ablations(table, found, by_fold), measures, False)
        fewer = proteomes.with_fewer_relatives(table, found, by_fold, scratch)
        print_table("Fewer relatives", fewer, measures, False)
        print_table("Forests", forest_sizes(table, found, by_fold, scratch), measures, False)
    homologs = found["alignments"]["homologs"]
    alone = effects.measures(table.loc[homologs.index[homologs <= 2]])
    alone = {f"{name} ({len(alone[name].rows)})": alone[name] for name in ("Mutants", "Rare")}
    routes = ((route, ours[route]) for route in ("Default", "Quick route"))
    print_table("Sites with at most two homologs", routes, alone, True)
    return print("", *stops_in_essential_genes(), "", sep="\n")
