"""A fitted model that can predict from markers alone, then its folder of JSON and arrays."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from picnc_r.core import journal
from picnc_r.core.cache import Workspace
from picnc_r.core.errors import PicncError
from picnc_r.core.memory import slices
from picnc_r.io.genotypes.packed import PackedCalls
from picnc_r.methods.mixed.kernels import PrincipalComponents
from picnc_r.methods.mixed.kinship import Subjects
from picnc_r.runtime.results import DAMAGE
from picnc_r.workflows.breeding.genetic_values import Predictor, Solution
from picnc_r.workflows.breeding.goals import Goal
from picnc_r.workflows.breeding.markers import FittedMarkers
from picnc_r.workflows.breeding.study import LINE

# --- A fitted model with its markers.

MARKER_TERMS = {"additive", "dominance", "weighted", "gaussian", LINE}
_CELLS_A_BLOCK = 1_000_000


@dataclass(frozen=True, eq=False)
class MarkerEffects:
    """A prediction is the intercept plus these effects times the markers' codes."""

    intercepts: np.ndarray  # by analysis
    additive: np.ndarray  # markers by analyses, for each copy beyond twice the frequency
    dominance: np.ndarray  # markers by analyses, for Vitezica's code


@dataclass(frozen=True, eq=False)
class MarkerModel:
    markers: FittedMarkers
    genotyped: pd.Index
    subjects: Subjects
    ids: pd.Index  # of the subjects
    parent_columns: Sequence[str]  # empty unless the subjects are hybrids
    weights: np.ndarray  # of the markers in the weighted kernel, where they sum to 1
    decay: float  # of the Gaussian kernel with squared distance; 0 without that kernel
    own: np.ndarray  # each subject's additive kernel with itself
    components: PrincipalComponents
    predictors: Sequence[Predictor]
    goal: Goal

    @property
    def terms(self) -> set[str]:
        """Those with a variance in some analysis."""
        return {t for p in self.predictors for t, size in p.solution.variances.items() if size}

    @cached_property
    def scales(self) -> tuple[float, float]:
        """The denominators of VanRaden's and Vitezica's kernels."""
        heterozygosity = 2 * self.markers.frequencies * (1 - self.markers.frequencies)
        return heterozygosity.sum(), (heterozygosity**2).sum()

    def marker_blocks(self, width: int = 1) -> Iterator[np.ndarray]:
        """Markers, so many at a time that their codes for `width` individuals stay small."""
        length = max(256, _CELLS_A_BLOCK // max(width, len(self.genotyped), len(self.ids)))
        return (np.arange(s.start, s.stop) for s in slices(len(self.markers.table), length))

    def dominance_codes(self, rows: np.ndarray) -> np.ndarray:
        """Markers by subjects."""
        dosages, unknown = self.markers.dosages(rows)
        return self.subjects.dominance_codes(dosages, self.markers.frequencies[rows], unknown)

    @cached_property
    def effects(self) -> MarkerEffects:
        """Each linear kernel is codes times codes, so its solution can move onto the markers."""
        loads = {
            term: np.column_stack([p.loads(term, len(self.ids)) for p in self.predictors])
            for term in ("additive", "weighted", "dominance")
        }
        structure = (
            self.components.loadings @ np.array([p.solution.pc_effects for p in self.predictors]).T
        )
        linear = self.subjects.to_genotyped((loads["additive"] + structure) / self.scales[0])
        uncentred = self.subjects.to_genotyped(loads["weighted"])
        means = 2 * self.markers.frequencies
        additive, weighted, dominance = np.zeros((3, len(means), len(self.predictors)))
        for rows in self.marker_blocks():
            dosages = self.markers.dosages(rows)[0]
            additive[rows] = dosages @ linear - means[rows, None] * linear.sum(axis=0)
            if "weighted" in self.terms:
                weighted[rows] = self.weights[rows, None] * (dosages @ uncentred)
            if "dominance" in self.terms:
                dominance[rows] = self.dominance_codes(rows) @ loads["dominance"] / self.scales[1]
        intercepts = np.array([p.solution.intercept for p in self.predictors])
        intercepts += means @ weighted - self.components.centre @ structure
        return MarkerEffects(intercepts, additive + weighted, dominance)

    def effect_table(self) -> pd.DataFrame:
        table = self.markers.table[["marker", "chrom", "pos", "ref", "alt"]]
        table, parts = table.assign(frequency=self.markers.frequencies), []
        for k, predictor in enumerate(self.predictors):
            effects = {"effect": self.effects.additive[:, k]}
            if "dominance" in predictor.solution.variances:
                effects["dominance"] = self.effects.dominance[:, k]
            parts.append(table.assign(**effects, **predictor.labels))
        return pd.concat(parts, ignore_index=True)


# --- A model's folder: JSON and arrays, never pickle.

FORMAT_VERSION = 1
_KIND = "genomic prediction"
_DESCRIPTION, _MARKERS, _ARRAYS, _CALLS = "model.json", "markers.json", "arrays.npz", "calls.npy"
_MARKER_TEXT = ("marker", "chrom", "ref", "alt", "linkage_group")
_MARKER_SETTINGS = ("coding", "alleles_are_sure", "impute", "window")


@dataclass(frozen=True, eq=False)
class UnsavedModel:
    """Saves itself in a folder, or in a temporary one if it is used as a path."""

    model: MarkerModel | str  # or the reason why this fit cannot predict from markers

    def __call__(self, folder: Path) -> None:
        _save_model(self.model, folder)

    def __fspath__(self) -> str:
        return str(self._scratch.folder / "model")

    @cached_property
    def _scratch(self) -> Workspace:
        scratch = Workspace()
        self(scratch.folder / "model")
        return scratch


def _save_model(model: MarkerModel | str, folder: Path) -> None:
    folder.mkdir()
    described: dict[str, Any] = {"kind": _KIND, "format_version": FORMAT_VERSION}
    if isinstance(model, str):
        _write_json(folder / _DESCRIPTION, {**described, "unusable": model})
        return
    markers, table = model.markers, model.markers.table
    arrays = {name: table[name].to_numpy() for name in ("pos", "cm")}
    arrays |= {"frequencies": markers.frequencies, "weights": model.weights, "own": model.own}
    arrays |= {f"pc.{name}": values for name, values in vars(model.components).items()}
    if model.subjects.parents is not None:
        arrays["parents"] = model.subjects.parents
    analyses = []
    for k, predictor in enumerate(model.predictors):
        solution = predictor.solution
        numbers = {"variances": solution.variances, "intercept": solution.intercept}
        analyses.append({"labels": predictor.labels, "genetic_sd": predictor.genetic_sd, **numbers})
        for name in ("support", "py", "precision", "pc_effects"):
            arrays[f"{k}.{name}"] = getattr(solution, name)
        for term in solution.variances:
            arrays[f"{k}.multiplier.{term}"] = solution.multipliers[term]
            arrays[f"{k}.kernel_means.{term}"] = predictor.kernel_means[term]
    described |= {
        "analyses": analyses,
        "goal": vars(model.goal),
        "gaussian_decay": model.decay,
        **{name: getattr(markers, name) for name in _MARKER_SETTINGS},
        "parent_columns": list(model.parent_columns),
        "genotyped": list(model.genotyped),
        "subjects": list(model.ids),
    }
    _write_json(folder / _DESCRIPTION, described)
    _write_json(folder / _MARKERS, {name: table[name].tolist() for name in _MARKER_TEXT}, None)
    np.savez(folder / _ARRAYS, allow_pickle=False, **arrays)
    np.save(folder / _CALLS, markers.calls.data, allow_pickle=False)


def _write_json(path: Path, content: Mapping[str, Any], indent: int | None = 1) -> None:
    path.write_text(json.dumps(content, indent=indent) + "\n", encoding="utf-8")


def load_model(path: Path) -> MarkerModel:
    """From a model folder, or from the run folder that holds one."""
    folder = path / "model" if (path / "model" / _DESCRIPTION).exists() else path
    remedy = "Give the --out folder of gblup or met; if picnc 0.1.0 wrote it, fit it again."
    if not (folder / _DESCRIPTION).exists():
        raise PicncError(f"{path} holds no {_DESCRIPTION}. {remedy}")
    journal.checksum(folder)
    try:
        described = json.loads((folder / _DESCRIPTION).read_text(encoding="utf-8"))
        if described.get("kind") != _KIND:
            raise PicncError(f"The model {folder} ranks variants, with `picnc score`. {remedy}")
        if described["format_version"] > FORMAT_VERSION:
            raise PicncError(f"The model {folder} is of a newer format. Upgrade picnc to use it.")
        if reason := described.get("unusable"):
            raise PicncError(f"The model {folder} cannot predict from genotypes: {reason}")
        with (folder / _ARRAYS).open("rb") as file, np.load(file) as arrays:
            model = _assembled(folder, described, dict(arrays))
        if not _holds_together(model):
            raise ValueError("its files do not hold together")
    except DAMAGE as error:
        raise PicncError(f"The model {folder} is damaged ({error}). Copy it again.") from None
    return model


def _assembled(
    folder: Path, described: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> MarkerModel:
    text = json.loads((folder / _MARKERS).read_text(encoding="utf-8"))
    table = pd.DataFrame(text, dtype="str").assign(pos=arrays["pos"], cm=arrays["cm"])
    genotyped = pd.Index(described["genotyped"])
    calls = PackedCalls(np.asarray(np.load(folder / _CALLS, mmap_mode="r")), len(genotyped))
    coded = {name: described[name] for name in _MARKER_SETTINGS}
    predictors = []
    for k, analysis in enumerate(described["analyses"]):
        variances = analysis["variances"]
        solution = Solution(
            multipliers={term: arrays[f"{k}.multiplier.{term}"] for term in variances},
            variances=variances,
            intercept=analysis["intercept"],
            **{
                name: arrays[f"{k}.{name}"] for name in ("support", "py", "precision", "pc_effects")
            },
        )
        means = {term: arrays[f"{k}.kernel_means.{term}"] for term in variances}
        predictors.append(Predictor(analysis["labels"], solution, means, analysis["genetic_sd"]))
    return MarkerModel(
        FittedMarkers(table, calls, arrays["frequencies"], **coded),
        genotyped,
        Subjects(len(genotyped), arrays.get("parents")),
        pd.Index(described["subjects"]),
        described["parent_columns"],
        arrays["weights"],
        described["gaussian_decay"],
        arrays["own"],
        PrincipalComponents(*(arrays[f"pc.{f.name}"] for f in fields(PrincipalComponents))),
        predictors,
        Goal(**described["goal"]),
    )


def _holds_together(model: MarkerModel) -> bool:
    """Compiled loops trust these sizes, so files of two models must not pass for one."""
    markers = model.markers
    return (
        markers.calls.is_sound
        and len(markers.calls) == len(markers.frequencies) == len(markers.table)
        and len(model.subjects) == len(model.ids) == len(model.own)
        and model.terms <= MARKER_TERMS
    )
