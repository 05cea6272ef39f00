"""What the witness needs of the breeding commands: their records, calls and settings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from picnc_r.core.costs import RATES, announce
from picnc_r.core.memory import require_memory
from picnc_r.io.kinship_matrix import read_kinship
from picnc_r.io.pedigree import read_pedigree
from picnc_r.io.table import TableOptions
from picnc_r.io.table_formats import read_table
from picnc_r.methods.forest.ensembles import TREES
from picnc_r.methods.genomic.large_effects import LargeEffects
from picnc_r.methods.genomic.learned import emphasis
from picnc_r.methods.genomic.population import Population
from picnc_r.methods.genomic.storage import load_model
from picnc_r.methods.genomic.study import Analysis
from picnc_r.methods.genomic.transforms import Transform
from picnc_r.methods.genomic.validation import Holdouts
from picnc_r.methods.genomic.weights import weightings
from picnc_r.methods.mixed.model import Model
from picnc_r.methods.trials.protocol import TrialProtocol
from picnc_r.workflows.breeding.field_book import FieldOptions, read_field_book
from picnc_r.workflows.breeding.fitting import with_directions
from picnc_r.workflows.breeding.loci import search_for
from picnc_r.workflows.breeding.markers import MarkerOptions
from picnc_r.workflows.breeding.met import read_trial
from picnc_r.workflows.breeding.met_options import GxeOptions, Seasons, ValidationOptions
from picnc_r.workflows.breeding.options import KernelOptions, RecordOptions
from picnc_r.workflows.breeding.population import by_pedigree, load_population
from picnc_r.workflows.breeding.records import RecordLayout, Records, lay_out, read_records
from picnc_r.workflows.breeding.selection import SelectionOptions
from picnc_r.workflows.breeding.study import holdouts, set_up
from picnc_r.workflows.breeding.yardstick import Yardstick
from picnc_r.workflows.checking.comparison import Claim
from picnc_r.workflows.checking.witness import Run

_SETTINGS = ("pcs", "kernel", "bandwidth", "percentile", "fold", "env_residuals", "selected")
_OF_CONTRIBUTIONS = ("coancestry", "top_parents")
_AVERAGED = "errors averaged over heritabilities: "
_OF_RELATIVES = ("genotypes", "kinship", "pedigree", "parents")
_SHUFFLES = 2  # that R fits again


def of_blues(run: Run) -> dict[str, Claim]:
    given = run.arguments
    table = read_table(given["phenotypes"], options=run.read(TableOptions))
    named = given["trait"], given["id"], given["env"], given["only"], given["keep_fillers"]
    book = read_field_book(table, *named, run.read(FieldOptions))
    scales = run.read(Yardstick).transforms(book.traits)
    book = replace(
        book, traits=book.traits | {t: scales[t].forward(book.traits[t]) for t in scales}
    )
    trials: list[dict[str, Any]] = [
        {
            "trait": trait,
            "env": env,
            "id_column": plots.id_column,
            "plots": book.plots.loc[plots.y.index, ["id", "data_row"]].assign(y=plots.y),
            "design": plots.design.astype("category"),
            "blocks": plots.blocks.astype("category"),
            "covariates": plots.covariates,
            "places": plots.places,
        }
        for trait, env, plots in book.trials()
    ]
    _require_room(max(len(trial["plots"]) for trial in trials))
    stated = ("models", "outliers", "environments", "fixed_effects", "fixed_covariance")
    return run.testimony(
        "witness_blues",
        trials=trials,
        choices=run.choices(*stated),
        paper=run.is_paper,
        **_yardstick(run, scales),
    )


def _yardstick(run: Run, scales: Mapping[str, Transform]) -> dict[str, Any]:
    checks = pd.Index(run.arguments.get("checks", ()), dtype=str)
    return {"scales": {trait: vars(scale) for trait, scale in scales.items()}, "checks": checks}


def of_kinship(run: Run) -> dict[str, Claim]:
    given = run.arguments
    records = None
    if given["phenotypes"] is not None:
        records = read_records(given["phenotypes"], given["id"], given["parents"])
    names = records.genotyped_names if records else ()
    panel = run.read(MarkerOptions).panel(given["genotypes"], names)
    if given["pedigree"] is None:
        hybrids = records.subjects(panel.ids, panel.name) if records else None
        population = Population.of_panel(panel, hybrids)
    else:
        source = given["pedigree"], given["pedigree_columns"]
        population = by_pedigree(*source, records, panel, panel.ploidy, "fast", False)
    dominance = given["dominance"] and given["pedigree"] is None
    relatives = _relatives(run, population, records)
    return run.testimony("witness_kinship", population=relatives, dominance=dominance)


def _relatives(run: Run, population: Population, records: Records | None) -> dict[str, Any]:
    """Who the subjects are, with any calls and pedigree."""
    given, parents, panel = run.arguments, population.subjects.parents, population.panel
    found = {
        "genotyped": population.genotyped,
        "ids": population.ids,
        "parents": None if parents is None else parents + 1,
        "imputation_error": population.imputation_error,
        "ploidy": population.ploidy,
        "dosages": None,
        "pedigree": None,
        "order": None,
    }
    if given["pedigree"] is not None:
        called = panel.ids if panel else population.genotyped[:0]
        tested = pd.Index(sorted(records.genotyped_names - {""})) if records else called
        source = given["pedigree"], tested, "the run", given["pedigree_columns"], called
        names, pedigree = read_pedigree(*source)
        order = names.get_indexer(population.genotyped) + 1 if panel else None
        found |= {"pedigree": pedigree + 1, "order": order}
    if panel:
        cells = len(panel.markers) * max(len(panel.ids), len(population.ids))
        require_memory(48 * cells, "R, which holds all the calls,", "markers")
        dosages, unknown = panel.dosages(np.arange(len(panel.markers)))
        markers = panel.markers[["marker", "chrom", "pos", "ref", "alt"]]
        found |= {"dosages": dosages.T, "unknown": unknown.T, "markers": markers}
    return found


def of_study(run: Run) -> dict[str, Claim]:
    """`gblup`, `prioritize` and `met`."""
    given, command = run.arguments, run.record["command"]
    steps = run.read(GxeOptions).steps if command == "met" else TrialProtocol()
    layout, population = _read_study(run)
    scale = Yardstick(transform=given.get("transform"))
    layout, scales = scale.applied(layout, bool(given["se"]))
    seasons = Seasons(layout, {}, None)
    if command == "met":
        is_related = any(given[name] is not None for name in _OF_RELATIVES)
        seasons = run.read(ValidationOptions).seasons(layout, run.read(GxeOptions), is_related)
    study = _relatives(run, population, layout.records) | _without_markers(run, population)
    study |= {name: given.get(name) for name in _SETTINGS + _OF_CONTRIBUTIONS} | {
        "progeny": run.record["details"].get("progeny"),
        "joint": given.get("joint", False),
        "gxe": given.get("gxe", "cs"),
        "dominance": population.dominance is not None,
        "known_errors": layout.known_errors,
        "line": steps.line and (command == "met" or layout.known_errors),
        "negative": steps.negative_covariance and not given.get("joint"),
        "levels_errors": steps.levels_errors and command == "met",
        "within_folds": steps.within_folds,
        "same_genotype": population.same_genotype,
        "parent_columns": given["parents"],
        "models": list(_models(run)),
        "trend": seasons.trend is not None,
        "index": None,
        **_weights(run, population),
    }
    signs: Mapping[str, int] = dict.fromkeys(layout.traits, 1)
    if command != "prioritize":
        goal = with_directions(run.read(SelectionOptions), layout).goal(list(layout.traits))
        signs = goal.signs
        study |= {"index": goal.signed_weights or None, "index_scale": goal.scale}
    if "usefulness" in run.tables.get("crosses", ()):
        study["map"] = load_model(run.folder).population.panel.markers[["linkage_group", "cm"]]  # type: ignore[union-attr]
    analyses = list(_analyses(run, seasons, population, signs))
    _require_room(max(analysis["rows"]["y"].count() for analysis in analyses))
    stated = ("crosses", "cross_index", "shortlist", "combining_abilities", "winners", "held_out")
    fitted = ("loci", "variances", "anova", "marker_effects", "fixed_covariance")
    choices = run.choices(*stated, *fitted, "contributions")
    return run.testimony(
        "witness_study",
        command=command,
        study=study,
        analyses=analyses,
        choices=choices,
        **_yardstick(run, scales),
    )


def _read_study(run: Run) -> tuple[RecordLayout, Population]:
    given = run.arguments
    if run.record["command"] == "met":
        return replace(run, arguments={**given, "engine": "fast"}).read(read_trial)[:2]
    named = given["phenotypes"], given["id"], given["parents"], given["trait"]
    records = read_records(*named, run.read(TableOptions))
    genetics = run.read(MarkerOptions), run.read(KernelOptions)
    layout = lay_out(records, run.read(RecordOptions))
    return layout, load_population(given["genotypes"], records, *genetics, "fast")


def _without_markers(run: Run, population: Population) -> dict[str, Any]:
    given, found = run.arguments, dict[str, Any](kinship=None)
    for name in ("kinship", "dominance_kinship"):
        if given[name] is not None:
            names, matrix = read_kinship(given[name])
            order = names.get_indexer(population.genotyped)
            found[name] = matrix[np.ix_(order, order)]
    if given["parents"] and all(given[name] is None for name in _OF_RELATIVES[:3]):
        found["kinship"] = np.eye(len(population.genotyped))
    return found


def _weights(run: Run, population: Population) -> dict[str, Any]:
    """Each marker's weight, or those of each weighting that `prioritize` tries."""
    scores, given = population.scores, run.arguments
    if scores is None or population.panel is None:
        return {"weights": None}
    every = pd.RangeIndex(len(population.panel.markers))
    known = population.annotations
    sides = (pd.Series(dtype=float) if known is None else known["side"]).reindex(every)
    if run.record["command"] != "prioritize":
        return {"weights": scores.iloc[:, 0].reindex(every), "sides": sides}
    tried = weightings(
        scores, given["percentile"], min(given["permutations"], _SHUFFLES), given["seed"]
    )
    described = [
        vars(w) | {"weights": pd.Series(w.weights, scores.index).reindex(every)} for w in tried
    ]
    return {"weights": None, "weightings": described, "sides": sides}


def _models(run: Run) -> pd.Index:
    """Those that `met` compared."""
    return run.tables.get("held_out", pd.DataFrame()).columns.intersection(
        ["gblup", "additive", "gaussian", *TREES]
    )


def _analyses(
    run: Run, seasons: Seasons, population: Population, signs: Mapping[str, int]
) -> Iterator[dict[str, Any]]:
    layout = seasons.layout
    folds = holdouts(layout.records.table, run.arguments.get("fold"), run.arguments.get("across"))
    who = layout.records.positions(population.ids) + 1
    about = {
        "env": layout.envs,
        "weight": layout.weights,
        "fold": folds.levels,
        "panel": folds.panels,
    }
    searches, settings = _searches(run, population), iter(_set_up(run, seasons, population))
    untested = [*TREES, "gblup"] if searches else list(TREES)  # R takes the run's predictions
    for trait, y in layout.traits.items():
        for group in np.unique(layout.groups[(who > 0) & ~np.isnan(y)]):
            labels = {"trait": trait, "group": group} if group else {"trait": trait}
            rows = (layout.groups == group) & (who > 0)
            shuffles, hidden = (
                _own_rows(run, name, labels) for name in ("permutations", "held_out")
            )
            yield {
                "labels": labels,
                "sign": signs[trait],
                "averaged": _AVERAGED + ", ".join(labels.values()) in run.record["details"],
                "rows": pd.DataFrame({"who": who, "y": y, **about, **seasons.groups})[rows],
                "covariates": dict(layout.covariates[rows].items()),
                "shuffles": shuffles,
                "trees": dict(hidden.filter(untested).items()),
                **_chosen_markers(run, next(settings, None), searches, folds, population),
            }


def _searches(run: Run, population: Population) -> list[LargeEffects]:
    """For large effects: one for each score in `prioritize`, and otherwise one at most."""
    given, panel, scores = run.arguments, population.panel, population.scores
    if run.record["command"] == "prioritize" and panel and scores is not None:
        return [LargeEffects(panel, emphasis(population, score)) for score in scores.columns]
    search = search_for(population, given["large_effects"], given["percentile"])
    return [search] if search else []


def _set_up(run: Run, seasons: Seasons, population: Population) -> Sequence[Analysis]:
    if not population.panel:
        return []
    given, command = run.arguments, run.record["command"]
    has_line = run.read(GxeOptions).steps.line if command == "met" else True
    percentile = None if command == "prioritize" else given["percentile"]
    setting = run.read(KernelOptions), given["pcs"], percentile, has_line
    return seasons.applied(set_up(seasons.layout, population, *setting)).analyses


def _chosen_markers(
    run: Run,
    analysis: Analysis | None,
    searches: Sequence[LargeEffects],
    folds: Holdouts,
    population: Population,
) -> dict[str, Any]:
    """Those that are covariates, and the large effects that each search finds."""
    if analysis is None:
        return {}

    def sizes(search: LargeEffects, model: Model) -> np.ndarray | None:
        loci = search.search(model)
        is_fitted = loci.extended(model) is not model
        return loci.kernel.saved()["coefficients"] if loci.kernel and is_fitted else None

    held = folds.folds(analysis, population) if searches and folds.count else []
    large: dict[str, Any] = {
        "folds": [
            {f"{f.validation} {f.level}": sizes(search, f.split.training) for f in held}
            for search in searches
        ]
    }
    if searches and run.record["command"] != "prioritize":
        large["whole"] = sizes(searches[0], analysis.model)
    pairs = [(place + 1, marker.row + 1) for place, marker in analysis.markers.items()]
    markers = pd.DataFrame(pairs, columns=["place", "column"], dtype=int)
    return {"markers": markers, "large": large if searches else None}


def _own_rows(run: Run, name: str, labels: Mapping[str, str]) -> pd.DataFrame:
    table = run.tables.get(name, pd.DataFrame(columns=list(labels)))
    return table[(table[list(labels)] == pd.Series(labels)).all(axis=1)]


def _require_room(records: int) -> None:
    what = f"R, which writes out the covariance of {records:,} records,"
    require_memory(160 * records**2, what, "records")
    announce(f"Each of R's fits of {records:,} records", 30 * RATES["inversion"] * records**3)
