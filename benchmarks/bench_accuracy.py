"""Agreement with measured effects, on families that the weights never saw, beside peers'."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import effects, evidence, proteomes, sift4g, weights
from benchmarks.harness import skip
from picnc_r.methods.effects.score import BEST_MODEL, Scorer
from picnc_r.methods.effects.structures import Structures
from picnc_r.methods.proteins.loading import load_embedder

WITH_RELATIVES = {
    "With ESM-2 8M": ["esm2_8m"],
    "With ESM-2 8M and forests": ["esm2_8m", "forests"],
}
WITHOUT_RELATIVES = {
    "No relatives: the sequence alone": [],
    "No relatives: ESM-2 8M": ["esm2_8m"],
    "No relatives: ESM-2 8M and forests": ["esm2_8m", "forests"],
    "No relatives: those and conservation": ["esm2_8m", "forests", "conservation"],
    "No relatives: structures and ESM-2 650M": ["structures", "esm2_650m"],
}


def sift_scores(table):
    parts = []
    for study, sets in (
        (effects.YEAST, ["yeast scans", "rare"]),
        (effects.ARABIDOPSIS, ["mutants"]),
    ):
        rows = table[table["set"].isin(sets) & table["pos"].notna()]
        number, proteins = pd.factorize(rows["sequence"])
        with tempfile.TemporaryDirectory() as scratch:
            _, found = sift4g.run(proteins, study.relatives, Path(scratch, "sift"))
        each = zip(number, rows["aa_pos"] - 1, rows["alt_aa"], strict=True)
        scores = [np.nan if found[p] is None else -found[p].at[at, new] for p, at, new in each]
        parts.append(pd.Series(scores, rows.index))
    return pd.concat(parts)


def print_table(title, scorers, measures, intervals=False):
    print(f"\n| {title} | " + " | ".join(measures) + " |\n" + "|---" * (len(measures) + 1) + "|")
    for name, scores in scorers:
        cells = []
        for measure in measures.values():
            value = measure.value(scores)
            bounds = " ({:.3f} to {:.3f})".format(*measure.interval(scores)) if intervals else ""
            cells.append("" if np.isnan(value) else f"{value:.3f}{bounds}")
        print(f"| {name} | " + " | ".join(cells) + " |", flush=True)


def print_errors(title, by_relatives):
    """Each item is a choice of relatives, and rows with a `score` and a `harm` of 0 or 1."""
    print(f"\n| {title} | AUC | Harmless, at 0.5 or more | Harmful, under 0.5 |\n|---|---|---|---|")
    for kind, rows in by_relatives:
        area = effects.Measure(rows, is_auc=True).value(rows["score"])
        wrong = ((rows["score"] >= 0) != rows["harm"]).groupby(rows["harm"]).mean()
        print(f"| {kind} | {area:.3f} | {wrong[0]:.0%} | {wrong[1]:.0%} |")


def labelled(table, scores):
    return table[["harm"]].join(scores.rename("score"), how="right")


def choices(fitting):
    for model, own in fitting.choices.items():
        print(f"\nWhat each choice gains for the network of {model}, with each fold left out")
        gains = {fold: own.gains((fold,)) for fold in range(effects.FOLDS)}
        print(pd.DataFrame({**gains, "none": own.gains()}).round(4).to_string())


def main_routes(fitting):
    """Each one's name and scores. The scans' are a `Scorer`'s own, from the search onwards."""
    structures = Structures.open([effects.PROTEINS / "structures"])
    large = load_embedder("esm2", BEST_MODEL, "cpu")
    further = {
        "With structures": (structures, None),
        "With ESM-2 650M": (None, large),
        "With structures and ESM-2 650M": (structures, large),
    }
    yield "Relatives alone", fitting.held_out(fitting.rows["is_usual"])
    scanned = fitting.table[fitting.table["fitness"].notna()].groupby("set")
    for name, given in further.items():
        parts = (
            fitting.scored(Scorer(evidence.relatives(evidence.RELATIVES[kind][0]), *given), rows)
            for kind, rows in scanned
        )
        yield name, pd.concat(parts)


def routes(fitting):
    rows, table = fitting.rows, fitting.table
    measures = effects.measures(table)
    scores = dict(main_routes(fitting))
    print_table("With 95% intervals", scores.items(), measures, intervals=True)
    others = ((n, fitting.held_out(rows["is_usual"], own)) for n, own in WITH_RELATIVES.items())
    print_table("Left-out families", others, measures)
    for title, chosen in (("Without relatives", "none"), ("Scans of mammals", "mammals")):
        some = effects.measures(table.loc[rows["row"][rows["relatives"] == chosen]])
        if chosen == "none":
            found = {
                name: fitting.held_out(rows["relatives"] == chosen, sources)
                for name, sources in WITHOUT_RELATIVES.items()
            }
        else:
            kinds = evidence.RELATIVES["clinical"][:3]
            found = {kind: fitting.held_out(rows["relatives"] == kind) for kind in kinds}
        print_table(title, found.items(), some)
    for name in ("clinical", "mutants"):
        own = (
            (kind, fitting.held_out((rows["set"] == name) & (rows["relatives"] == kind)))
            for kind in evidence.RELATIVES[name]
        )
        print_errors(name, ((kind, labelled(table, found)) for kind, found in own))
    chosen = rows["is_usual"] & (rows["set"] == "clinical")
    chosen &= fitting.examples.presence["esm2_650m"] > 0
    own = (
        (str(names), fitting.held_out(chosen, names)) for names in ([], ["esm2_8m"], ["esm2_650m"])
    )
    print_errors("clinical, where ESM-2 650M was run", ((n, labelled(table, s)) for n, s in own))
    wide = measures["Wide scans"].rows.index
    for name, found in scores.items():
        print(f"{name}: {(found[wide] >= 0).mean():.0%} of the wide scans score 0.5 or more")
    print_errors("Indels", fitting.indels.held_out.groupby("relatives"))
    print_errors("Deleted genes", fitting.genes.held_out.groupby("relatives"))


def later():
    """The shipped weights, on data that had no part in them."""
    table, parts = effects.later_substitutions(), []
    for name, rows in table.groupby("set"):
        scorer = Scorer(evidence.relatives(evidence.RELATIVES[name][0]))
        parts.append(evidence.log_odds(scorer, rows))
    print_table("Later data", [("Relatives alone", pd.concat(parts))], effects.measures(table))


def peers(table):
    scores = {"GEMME": table["gemme"], "RSALOR": table["rsalor"]}
    scores["PolyPhen-2"] = table["polyphen2_prob"]
    scores |= {"SIFT 4G": sift_scores(table)} if sift4g.is_installed() else {}
    print_table("Peers", scores.items(), effects.measures(table))
    print(
        "\nProteinGym's predictors on the wide scans", effects.published_scans().round(3).to_dict()
    )


def main():
    if not effects.PROTEINS.exists():
        return skip("Accuracy", effects.ABSENT)
    fitting = weights.fitting()
    choices(fitting)
    routes(fitting)
    later()
    peers(fitting.table)
    fewer = proteomes.with_fewer_relatives(fitting)
    return print_table("Fewer relatives", fewer, effects.measures(fitting.table))
