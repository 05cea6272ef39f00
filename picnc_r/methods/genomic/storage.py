"""A model's folder: JSON and arrays, never a pickle."""

import json
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from picnc_r.core import watch
from picnc_r.core.errors import PicncError
from picnc_r.core.watch import DAMAGE
from picnc_r.methods.genomic import large_effects  # noqa: F401 (its kernel must be known)
from picnc_r.methods.genomic.components import PrincipalComponents
from picnc_r.methods.genomic.covariates import Covariate
from picnc_r.methods.genomic.index import Goal
from picnc_r.methods.genomic.kernel import Kernel
from picnc_r.methods.genomic.kernels import Additive
from picnc_r.methods.genomic.model import GenomicModel
from picnc_r.methods.genomic.packed import PackedCalls
from picnc_r.methods.genomic.panel import Panel, Subjects
from picnc_r.methods.genomic.population import Population
from picnc_r.methods.genomic.predictor import Part, Predictor, Solution
from picnc_r.methods.genomic.transforms import Transform

FORMAT_VERSION = 2
_KIND = "genomic prediction"
_DESCRIPTION, _MARKERS, _ARRAYS, _CALLS = "model.json", "markers.json", "arrays.npz", "calls.npy"
_MARKER_TEXT = ("marker", "chrom", "ref", "alt", "linkage_group")
_PANEL_SETTINGS = ("coding", "alleles_are_sure", "impute", "window", "ploidy")
_SOLVED = ("support", "py", "precision", "pc_effects", "averaged")
_NUMBERS = ("genetic_sd", "intercept", "inflation")
_WITHOUT_MARKERS = (
    "it was fitted without markers. Fit it again with ``genotypes`` or, with a kinship or "
    "pedigree, add the new individuals to that and fit it again."
)


def save_model(model: GenomicModel, folder: Path) -> None:
    """Write the `model` into a new `folder`. Without markers, that says only why it is no use."""
    folder.mkdir()
    described: dict[str, Any] = {"kind": _KIND, "format_version": FORMAT_VERSION}
    population, kernels = model.population, model.fitted_kernels
    if not (panel := population.panel):
        _write_json(folder / _DESCRIPTION, {**described, "unusable": "no markers"})
        return
    table = panel.markers
    arrays = {name: table[name].to_numpy() for name in ("pos", "cm", "place") if name in table}
    arrays["imputation_error"] = panel.imputation_error
    arrays |= {f"pc.{name}": values for name, values in vars(model.components).items()}
    if population.subjects.parents is not None:
        arrays["parents"] = population.subjects.parents
    for j, kernel in enumerate(kernels):
        arrays |= {f"kernel{j}.{name}": values for name, values in kernel.saved().items()}
    analyses, owners = [], dict[int, int]()
    for k, predictor in enumerate(model.predictors):
        solution, parts = predictor.solution, predictor.solution.parts
        analyses.append(
            {
                "labels": predictor.labels,
                **{name: getattr(solution, name) for name in _NUMBERS},
                "most_shift": solution.most_shift,
                "covariates": [each._asdict() for each in solution.covariates],
                "variances": {part.kernel.name: part.variance for part in parts},
                "allowed": {part.kernel.name: part.allowed for part in parts},
                "kernels": {part.kernel.name: kernels.index(part.kernel) for part in parts},
            }
        )
        solved = {f"{k}.{name}": getattr(solution, name) for name in _SOLVED}
        if solution.joint_place is not None:  # its traits share one large matrix
            first = owners.setdefault(id(solution.precision), k)
            analyses[-1] |= {"joint_place": solution.joint_place, "precision_of": first}
            solved[f"{first}.precision"] = solved.pop(f"{k}.precision")
        arrays |= {name: values for name, values in solved.items() if values is not None}
        for part in parts:
            arrays[f"{k}.multiplier.{part.kernel.name}"] = part.multiplier
            arrays[f"{k}.kernel_means.{part.kernel.name}"] = part.means
            if part.fixed is not None:
                arrays[f"{k}.fixed.{part.kernel.name}"] = part.fixed
            if part.shifts is not None:
                arrays[f"{k}.shifts.{part.kernel.name}"] = part.shifts
    described |= {
        "kernels": [type(kernel).name for kernel in kernels],
        "analyses": analyses,
        "goal": vars(model.goal),
        "transforms": {trait: vars(scale) for trait, scale in model.transforms.items()},
        **{name: getattr(panel, name) for name in _PANEL_SETTINGS},
        "parent_columns": list(model.parent_columns),
        "genotyped": list(population.genotyped),
        "subjects": list(population.ids),
    }
    _write_json(folder / _DESCRIPTION, described)
    _write_json(folder / _MARKERS, {name: table[name].tolist() for name in _MARKER_TEXT}, None)
    np.savez(folder / _ARRAYS, allow_pickle=False, **arrays)
    np.save(folder / _CALLS, panel.calls.data, allow_pickle=False)


def _write_json(path: Path, content: Mapping[str, Any], indent: int | None = 1) -> None:
    path.write_text(json.dumps(content, indent=indent) + "\n", encoding="utf-8")


def load_model(path: Path) -> GenomicModel:
    """From a model's folder, or from the run folder that holds one.

    The class of any kernel that is not picnc's own must have been imported.
    """
    folder = path / "model" if (path / "model" / _DESCRIPTION).exists() else path
    remedy = "Give the results of gblup or met; if picnc 0.1.0 wrote them, fit the model again."
    if not (folder / _DESCRIPTION).exists():
        raise PicncError(f"{path} holds no {_DESCRIPTION}. {remedy}")
    watch.checksum(folder)
    try:
        described = json.loads((folder / _DESCRIPTION).read_text(encoding="utf-8"))
        if described.get("kind") != _KIND:
            raise PicncError(f"The model {folder} ranks variants, with `picnc score`. {remedy}")
        if described["format_version"] > FORMAT_VERSION:
            raise PicncError(f"The model {folder} is of a newer format. Upgrade picnc to use it.")
        if described.get("unusable"):
            raise PicncError(
                f"The model {folder} cannot predict from genotypes: {_WITHOUT_MARKERS}"
            )
        with (folder / _ARRAYS).open("rb") as file, np.load(file) as stored:
            arrays = dict(stored)
        if described["format_version"] == 1:
            _migrate_from_1(described, arrays)
        if unknown := sorted(set(described["kernels"]) - Kernel.kinds.keys()):
            raise PicncError(
                f"The model {folder} has the kernel {unknown[0]!r}, which is not picnc's own. In "
                "Python, import its class before you load the model."
            )
        return _assembled(folder, described, arrays)
    except DAMAGE as error:
        raise PicncError(f"The model {folder} is damaged ({error}). Copy it again.") from None


def _migrate_from_1(described: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Its analyses shared their kernels, whose arrays it kept whether they were fitted or not."""
    fitted = (name for analysis in described["analyses"] for name in analysis["variances"])
    described["kernels"] = names = list(dict.fromkeys([Additive.name, *fitted]))
    for analysis in described["analyses"]:
        analysis |= {"inflation": 1.0, "covariates": []}
        analysis["kernels"] = {name: names.index(name) for name in analysis["variances"]}
    saved = {
        "weighted": {"weights": arrays["weights"]},
        "gaussian": {"own": arrays["own"], "decay": np.array(described["gaussian_decay"])},
    }
    for j, name in enumerate(names):
        arrays |= {f"kernel{j}.{key}": values for key, values in saved.get(name, {}).items()}
    arrays["imputation_error"] = np.zeros(len(described["genotyped"]))


def _assembled(
    folder: Path, described: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> GenomicModel:
    text = json.loads((folder / _MARKERS).read_text(encoding="utf-8"))
    places = {name: arrays[name] for name in ("pos", "cm", "place") if name in arrays}
    table = pd.DataFrame(text, dtype="str").assign(**places)
    genotyped, ids = pd.Index(described["genotyped"]), pd.Index(described["subjects"])
    called = genotyped[: len(arrays["imputation_error"])]  # in single step, only the first are
    calls = PackedCalls(np.asarray(np.load(folder / _CALLS, mmap_mode="r")), len(called))
    subjects = Subjects(len(genotyped), arrays.get("parents"))
    # Compiled loops trust these sizes, so files of two models must not pass for one.
    if not (
        calls.is_sound
        and len(calls) == len(table)
        and len(subjects) == len(ids) == len(arrays["pc.centre"])
    ):
        raise ValueError("its files do not hold together")
    settings = {name: described[name] for name in _PANEL_SETTINGS if name in described}
    related = Subjects(len(called)) if "kernel0.order" in arrays else subjects
    panel = Panel(called, table, calls, related, arrays["imputation_error"], **settings)
    additive, kernels = Additive(panel), list[Kernel]()
    for j, name in enumerate(described["kernels"]):
        saved = {
            key.partition(".")[2]: arrays[key] for key in arrays if key.startswith(f"kernel{j}.")
        }
        kernels.append(Kernel.kinds[name].restored(additive, saved))
        assert isinstance(kernels[0], Additive)
        additive = kernels[0]
    predictors = []
    for k, analysis in enumerate(described["analyses"]):
        parts = [
            Part(
                kernels[j],
                analysis["variances"][name],
                arrays[f"{k}.multiplier.{name}"],
                arrays[f"{k}.kernel_means.{name}"],
                arrays.get(f"{k}.fixed.{name}"),
                arrays.get(f"{k}.shifts.{name}"),
                analysis.get("allowed", {}).get(name),
            )
            for name, j in analysis["kernels"].items()
        ]
        solved: dict[str, Any] = {
            name: arrays[f"{k}.{name}"] for name in _SOLVED if f"{k}.{name}" in arrays
        }
        solved["precision"] = arrays[f"{analysis.get('precision_of', k)}.precision"]
        solved |= {name: analysis.get(name) for name in ("joint_place", "most_shift")}
        own = [Covariate(**each) for each in analysis["covariates"]]
        solution = Solution(
            parts, covariates=own, **solved, **{name: analysis[name] for name in _NUMBERS}
        )
        predictors.append(Predictor(analysis["labels"], solution))
    return GenomicModel(
        Population(genotyped, subjects, ids, additive, panel=panel, ploidy=panel.ploidy),
        PrincipalComponents(*(arrays[f"pc.{f.name}"] for f in fields(PrincipalComponents))),
        predictors,
        Goal(**described["goal"]),
        described["parent_columns"],
        transforms={t: Transform(**scale) for t, scale in described.get("transforms", {}).items()},
    )
