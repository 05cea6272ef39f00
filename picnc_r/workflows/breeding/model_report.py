"""What `blues`, `gblup` and `met` all say of a mixed model."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.runtime.report import COLOURS, GREY, Section
from picnc_r.workflows.breeding.figures import (
    Tables,
    each_analysis,
    listed,
    panels,
    shortened,
    shown,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def has_few_covariances(sizes: Sequence[int]) -> bool:
    """Beyond as many as 200 fixed effects have, they are not written out."""
    return sum(size * (size + 1) for size in sizes) <= 200 * 201


def print_formulas(formulas: Mapping[str, str]) -> None:
    log.detail("formula", dict(formulas))
    for text in list(dict.fromkeys(formulas.values()))[:6]:
        log.note(f"Model: {text}")


def covariance_table(matrix: np.ndarray) -> pd.DataFrame:
    """The lower triangle, by the places of the fixed effects from 1."""
    rows, columns = np.tril_indices(len(matrix))
    return pd.DataFrame(
        {"row": rows + 1, "column": columns + 1, "covariance": matrix[rows, columns]}
    )


def fixed_sections(tables: Tables) -> list[Section]:
    text = (
        "Each F tests one fixed term beside all the others, with Satterthwaite's degrees of "
        "freedom. A p below 0.05 says that its levels differ, or that its slope is not zero. "
        "fixed_effects.tsv has the estimates and their standard errors."
    )
    tests = tables["anova"]
    return [Section("Fixed effects", text, table=shown(tests), rows=40)] if len(tests) else []


def heritabilities(tables: Tables) -> str:
    ratios = tables["heritability"]
    name = "H2" if (ratios["parameter"] == "H2").any() else "h2"
    found = listed(ratios[ratios["parameter"] == name], "scaled")
    within = f"Heritability ({name}, scaled to these individuals) is {found}"
    if (main := ratios[ratios["parameter"] == "H2_main"]).empty:
        return f"{within}."
    if (main["scaled"] < 0).any():
        across = listed(ratios[ratios["parameter"] == "correlation:genetic"], "scaled")
        return f"{within}, within an environment. The genetic correlation between them is {across}."
    return (
        f"Heritability, the share of one record's variance that holds across environments, is "
        f"{listed(main, 'scaled')}."
    )


def _trait_correlations(tables: Tables) -> list[Section]:
    if "trait_correlations" not in tables:
        return []
    text = (
        "Selecting for one trait moves another as far as their genetic correlation is from 0. The "
        "residual correlation is that of two errors in one record, and is not inherited."
    )
    rows = tables["trait_correlations"].query("component in ('genetic', 'residual')")
    return [Section("How the traits go together", text, table=shown(rows), rows=40)]


def model_sections(tables: Tables) -> list[Section]:
    def draw(figure: "Figure") -> None:
        parts = [(name, rows[:40]) for name, rows in each_analysis(tables["variances"])]
        for axes, rows in panels(figure, parts, 0.9 + 0.25 * len(parts[0][1])):
            colours = np.where(rows["component"].str.startswith("residual"), GREY, COLOURS[0])
            at, name = range(len(rows)), rows["component"].str.rpartition(":")
            axes.barh(at, rows["variance"], color=colours)
            axes.hlines(at, rows["lower"], rows["upper"], color="black", lw=1)
            axes.set_yticks(at, name[0] + name[1] + shortened(name[2]))
            axes.set(xlabel="Variance", xlim=(min(0, 1.2 * rows["variance"].min()), None))
            axes.invert_yaxis()

    return [
        *_trait_correlations(tables),
        Section(
            "Variance components",
            "REML estimates with their 95% limits. A component at its boundary is estimated as "
            "zero, and the others are the best fit without it.",
            draw,
            shown(tables["variances"]),
        ),
        Section(
            "Heritability",
            "h2 is the additive share of a record's variance, d2 the dominance share and H2 all of "
            "the genetic share. Over environments these include what is particular to one, and "
            "H2_main does not. 'value' is the plain ratio of the components. 'scaled' allows for "
            "the size of each kernel, and so describes these individuals. The 95% limits are its.",
            table=shown(tables["heritability"]),
        ),
        Section(
            "Is each term needed?",
            "Likelihood-ratio tests against the model without the term. A p below 0.05 says that "
            "it is needed; p_chisq1 is the plain chi-square figure, on one degree of freedom. "
            "Large effects have no p, since they were chosen on these records.",
            table=shown(tables["tests"]),
        ),
        *fixed_sections(tables),
    ]
