"""The figures of the diallel reports."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from picnc_r.runtime.report import COLOURS, GREY
from picnc_r.workflows.diallel.prediction import CONTROLS
from picnc_r.workflows.diallel.ranking import SIDES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_NAMES = 30  # on one axis
_MOST_MARKS = 400  # of features; more are thinned evenly


def _thinned(table: pd.DataFrame) -> pd.DataFrame:
    return table.iloc[:: len(table) // _MOST_MARKS + 1]


def medians(samples: pd.DataFrame, figure: "Figure") -> None:
    figure.set_figheight(2.6)
    axes, place = figure.subplots(), pd.factorize(samples["genotype"])[0]
    axes.plot(place - 0.15, samples["before"], ".", color=GREY, label="before")
    axes.plot(place + 0.15, samples["after"], ".", label="after")
    axes.set(xlabel="genotypes", ylabel="median log level", xticks=[])
    figure.legend(loc="outside right upper")


def labels(table: pd.DataFrame, balanced: np.ndarray, figure: "Figure") -> None:
    from matplotlib import colormaps

    order = np.lexsort((table.mean(axis=1), ~balanced))
    axes = figure.subplots()
    image = axes.imshow(
        table.to_numpy()[order].T,
        cmap=colormaps["RdBu_r"].resampled(5).with_extremes(bad=GREY),
        vmin=-2.5,
        vmax=2.5,
        aspect="auto",
        interpolation="nearest",
    )
    axes.axvline(balanced.sum() - 0.5, color="black")
    named = list(table.columns) if table.shape[1] <= _MOST_NAMES else []
    axes.set_yticks(range(len(named)), named, fontsize=8 if len(named) < 20 else 6)
    split = f"{balanced.sum():,} balanced (left of the line) and {(~balanced).sum():,} unbalanced"
    axes.set(xlabel=f"features: {split}", ylabel="hybrids", xticks=[])
    figure.colorbar(image, ticks=range(-2, 3), label="class")


def errors(features: pd.DataFrame, figure: "Figure") -> None:
    table = _thinned(features.sort_values(["error", "permuted"], ignore_index=True))
    axes = figure.subplots()
    axes.plot(table["permuted"], ".", color=GREY, label="permuted labels")
    axes.plot(table["error"][table["predictable"]], "o", markersize=4, label="predictable")
    axes.plot(table["error"][~table["predictable"]], "x", markersize=4, label="not predictable")
    axes.set(xlabel="balanced features", ylabel="median error", xticks=[])
    figure.legend(loc="outside upper center", ncols=3)


def ranks(table: pd.DataFrame, figure: "Figure") -> None:
    axes, table = figure.subplots(), _thinned(table)
    for side, colour in zip(SIDES, COLOURS, strict=False):
        own = table[table["side"] == side]
        axes.vlines(own["rank"], own["q1"], own["q3"], color=colour, linewidth=1.3, label=side)
    axes.plot(table["rank"], table["median"], color="black", label="median")
    axes.set(xlabel="parental features, by rank", ylabel="scaled rank", ylim=(0, 1))
    figure.legend(loc="outside upper center", ncols=3)


def stability(table: pd.DataFrame, sides: pd.DataFrame, figure: "Figure") -> None:
    (left, right), table = figure.subplots(1, 2), _thinned(table)
    left.vlines(table["rank"], table["left_out_best"], table["left_out_worst"], color=GREY, lw=0.6)
    left.plot(table["rank"], table["left_out_median"], ".", markersize=3)
    left.set(xlabel="rank with all hybrids", ylabel="rank with one left out")
    for side in SIDES:
        right.step(sides["rank"][:60], sides[side][:60], where="post", label=side)
    right.set(xlabel="rank", ylabel="features")
    right.legend()


def accuracy(by_split: pd.DataFrame, figure: "Figure") -> None:
    figure.set_figheight(4)
    axes, groups = figure.subplots(), by_split.drop(columns="repeat").dropna(axis=1, how="all")
    boxes = axes.boxplot(
        [r.dropna() for _, r in groups.items()],
        patch_artist=True,
        showfliers=False,
        medianprops={"color": "black"},
    )
    for name, box in zip(groups, boxes["boxes"], strict=True):
        box.set_facecolor(GREY if name in CONTROLS else COLOURS[4 if name == "gca" else 5])
    names = [name.replace("_", ", ", 1).replace("_", " ") for name in groups.columns]
    axes.set_xticks(range(1, len(names) + 1), names, rotation=35, ha="right")
    axes.axhline(0, color=GREY, linewidth=0.6)
    axes.set(ylabel="r, predicted with observed", ylim=(-1.05, 1.05))


def combining(general: pd.DataFrame, specific: pd.DataFrame, figure: "Figure") -> None:
    left, right = figure.subplots(1, 2)
    left.errorbar(general["estimate"], range(len(general)), xerr=2 * general["se"], fmt="o", ms=4)
    left.axvline(0, color=GREY, linewidth=0.6)
    left.set(xlabel="GCA")
    left.invert_yaxis()
    grid = specific.pivot(index="parent1", columns="parent2", values="estimate")
    reach = max(specific["estimate"].abs().max(), 1e-6)
    image = right.imshow(grid, cmap="RdBu_r", vmin=-reach, vmax=reach, aspect="auto")
    right.set(facecolor=GREY, xlabel="second parent", ylabel="first parent")
    figure.colorbar(image, label="SCA")
    axes = (
        (left.yaxis, general["parent1"]),
        (right.yaxis, grid.index),
        (right.xaxis, grid.columns),
    )
    for axis, names in axes:
        shown = list(names) if len(names) <= _MOST_NAMES else []
        axis.set_ticks(range(len(shown)), shown, fontsize=8)
    right.tick_params("x", rotation=90)
