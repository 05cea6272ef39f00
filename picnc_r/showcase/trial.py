"""The demo's trial: simulated plots of testcrosses, watered and stressed, to ranked crosses."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd

from picnc_r.breeding.blues import blues
from picnc_r.breeding.met import met
from picnc_r.io.tsv import write_tsv
from picnc_r.running.options import Common
from picnc_r.running.result import Result
from picnc_r.running.seeds import generator
from picnc_r.showcase.panel import for_many_fits, standard

_LINES, _TESTERS, _HYBRIDS, _MARKERS, _SETS, _CHECKS = 50, 8, 140, 600, 3, 3
_MEAN_YIELDS = {"watered": 9.0, "stressed": 5.0}


def demonstrate(folder: Path, common: Common) -> list[Result]:
    rng, inputs = generator(common.seed, "trial"), folder / "inputs" / "trial"
    inputs.mkdir(parents=True, exist_ok=True)
    parents = _parents(rng)
    write_tsv(parents.reset_index(), inputs / "parents.tsv")
    write_tsv(_plots(parents, rng), inputs / "plots.tsv")
    columns = {"id": "hybrid", "trait": "yield", "env": "trial", "design": ["rep", "set"]}
    means = blues(inputs / "plots.tsv", **columns, **common.into(folder / "blues"))
    model = {"trait": "blue", "parents": ("line", "tester"), "dominance": True, "by": "condition"}
    validation = {"cv": ["cv1", "cv2-50", "cv2-25"], "repeats": 2, "cross_type": "tester"}
    files = folder / "blues" / "blues.tsv", inputs / "parents.tsv"
    return [means, met(*files, **model, **validation, **for_many_fits(common).into(folder / "met"))]


def _parents(rng: np.random.Generator) -> pd.DataFrame:
    """Inbreds of two heterotic groups, each a mosaic of its group's five founders."""
    groups = []
    for count in (_LINES, _TESTERS):
        founders = rng.binomial(1, rng.beta(0.8, 0.8, _MARKERS), (5, _MARKERS))
        origin = rng.integers(5, size=(count, _MARKERS // 40)).repeat(40, axis=1)
        groups.append(2 * np.take_along_axis(founders, origin, axis=0))
    names = [f"L{i + 1:02}" for i in range(_LINES)] + [f"T{i + 1}" for i in range(_TESTERS)]
    markers = [f"snp{j + 1:03}" for j in range(_MARKERS)]
    return pd.DataFrame(np.vstack(groups), pd.Index(names, name="line"), markers)


def _plots(parents: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Two replicates of sets that checks link. The last five lines are never tested."""
    line, tester = np.divmod(rng.permutation((_LINES - 5) * _TESTERS)[:_HYBRIDS], _TESTERS)
    hybrids = pd.DataFrame({"line": parents.index[line], "tester": parents.index[_LINES + tester]})
    hybrids.insert(0, "hybrid", hybrids["line"] + "x" + hybrids["tester"])
    first, second = (parents.loc[hybrids[side]].to_numpy() for side in ("line", "tester"))

    def genetic() -> np.ndarray:
        additive, dominance = rng.normal(size=(2, _MARKERS))
        return standard((first + second) @ additive) + 0.6 * standard((first != second) @ dominance)

    entries = np.r_[np.arange(_CHECKS).repeat(_SETS), _CHECKS:_HYBRIDS]
    sets, shared, plots = np.arange(len(entries)) % _SETS, genetic(), []
    for condition, mean in _MEAN_YIELDS.items():
        main = 0.6 * shared + 0.4 * genetic()
        for location, year in itertools.product(("North", "South"), (2023, 2024)):
            value = mean + rng.normal(0, 0.7) + main + 0.4 * genetic()
            sown = (entries < _CHECKS) | (rng.random(_HYBRIDS) < 0.85)[entries]
            trial = {"trial": f"{location}-{year}-{condition}", "condition": condition}
            for rep in (1, 2):
                field = rng.normal(0, 0.3, _SETS)[sets] + rng.normal(0, 0.9, len(entries))
                design = {"location": location, "year": year, "rep": rep, "set": sets + 1}
                measured = {"yield": (value[entries] + field).round(2)}
                plots.append(hybrids.iloc[entries].assign(**trial, **design, **measured)[sown])
    return pd.concat(plots)
