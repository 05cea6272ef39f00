"""What `blues` says of its trials."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.core.errors import first_few
from picnc_r.runtime.report import COLOURS, Section
from picnc_r.runtime.sketch import WIDTH, Dot, Line, Mark, Shades, Sketch, Text, sketched, ticks
from picnc_r.workflows.breeding.figures import MOST_PANELS, Tables, shortened, shown
from picnc_r.workflows.breeding.goals import Signs, best_ends
from picnc_r.workflows.breeding.model_report import fixed_sections
from picnc_r.workflows.breeding.yardstick import advice

_BEST = 15  # genotypes in a picture of the ranking
_RANKING = ("env", "rank", "id", "blup", "over_checks", "blue", "se_relative", "n_plots", "trait")


def means_summary(tables: Tables, signs: Signs) -> str:
    means, environments, outliers = tables["blues"], tables["environments"], tables["outliers"]
    dropped, kept = int(outliers["dropped"].sum()), int((~outliers["dropped"]).sum())
    log.count("outlying plots dropped", dropped)
    log.count("outlying plots kept", kept)
    if len(bare := environments.loc[environments["df"] == 0, "env"].unique()):
        log.warn(f"No replication is left for standard errors in {first_few(bare)}")
    text = f"{len(means):,} adjusted means for {means['id'].nunique():,} genotypes"
    text += f" in {len(envs)} environments" if len(envs := set(means["env"])) > 1 else ""
    if len(apart := environments.loc[~environments["adjusted"], "env"].unique()):
        text += f", but the design of {first_few(apart)} is not connected"
    sentences = [f"{text}."]
    for trait, rows in list(environments.dropna(subset="sed").groupby("trait", sort=False))[:6]:
        sentences.append(
            f"For {trait}, heritability is {_range(rows['heritability'], '.2f')} and the SED is "
            f"{_range(rows['sed'], '.3g')}."
        )
    if len(flat := environments[environments["genetic_variance"] == 0]):
        sentences.append(
            f"For {first_few(map(_title, flat['trait'], flat['env']))}, the genotypes differ by no "
            "more than chance, so their BLUPs are all alike and they are ranked by their BLUEs."
        )
    if dropped:
        sentences.append(f"Outlying plots that were dropped: {dropped:,}.")
    if kept:
        sentences.append(f"Outlying plots that were kept, to check in outliers.tsv: {kept:,}.")
    ranked = _ranked(means, signs).assign(predicted=means["blup"])
    first = advice(ranked, signs) if len(envs) == 1 else ""  # `met` ranks over several
    return (first and f"{first}\n\n") + " ".join([*sentences, best_ends(signs)])


def _range(values: pd.Series, style: str) -> str:
    ends = (format(end, style) for end in (values.min(), values.max()) if np.isfinite(end))
    return " to ".join(dict.fromkeys(ends)) or "unknown"


def _ranked(means: pd.DataFrame, signs: Signs) -> pd.DataFrame:
    is_flat = means.groupby(["trait", "env"])["reliability"].transform("max") == 0
    # Without genetic variance the BLUPs are all alike, and only the BLUEs can order the genotypes.
    merit = means["blup"].mask(is_flat, means["blue"]) * means["trait"].map(signs)
    return means.assign(rank=merit.groupby([means["trait"], means["env"]]).rank("first", False))


def means_sections(tables: Tables, signs: Signs, outlier_rule: str) -> list[Section]:
    best = _ranked(tables["blues"], signs).query(f"rank <= {_BEST}").astype({"rank": int})
    best = best.sort_values(["env", "trait", "rank"])
    listed = best.query(f"rank <= {max(3, 40 // len(tables['environments']))}")
    quality = ["env", "genotypes", "plots", "mean", "sed", "heritability", "spatial", "outliers"]
    trials = len(tables["environments"])
    partly = (
        f" The pictures show {MOST_PANELS} of the {trials} trials." if trials > MOST_PANELS else ""
    )
    sections = [
        sketched(
            "Best genotypes",
            f"{best_ends(signs)} Select on the BLUP (filled), which draws each genotype towards "
            "the trial's mean (the line) as far as its data are uncertain. The BLUE (hollow) is "
            "its own plots' mean, adjusted for the field. SED is the mean standard error of a "
            "difference between two BLUEs: a difference under twice that may well be chance. "
            f"'se_relative' is the error of a BLUE's difference from the trial's mean.{partly}",
            partial(_rankings, best, tables["environments"]),
            shown(listed.filter(_RANKING)),
        ),
        Section(
            "Environments",
            "Heritability is Cullis's: near 1 the trial ranks its genotypes reliably, and near 0 "
            "it says little about them.",
            table=shown(tables["environments"][[*quality, "trait"]]),
            rows=80,
        ),
        Section(
            "Outlying plots",
            f"{outlier_rule} Check them in the field book.",
            table=shown(tables["outliers"]),
        ),
        Section(
            "Variances",
            "REML estimates with their 95% limits. rho_row is the correlation between plots "
            "in neighbouring rows, and rho_col that between neighbouring columns.",
            table=shown(tables["variances"]),
            rows=60,
        ),
        *fixed_sections(tables),
    ]
    if "row" in tables["residuals"]:
        text = (
            "Each square is a plot: blue above the mean, red below it, and grey without a value. "
            "The field effects are what the model put down to design, covariates and position. "
            "The residuals should look like noise: a stripe or a patch there is an effect that "
            "the model lacks."
        )
        sketch = partial(_field_maps, tables["residuals"].dropna(subset="row"))
        sections.insert(2, sketched("The field", text, sketch))
    return sections


# --- The pictures.


def _each_trial(table: pd.DataFrame) -> Iterator[tuple[tuple[str, ...], pd.DataFrame]]:
    for _, (key, rows) in zip(range(MOST_PANELS), table.groupby(["env", "trait"]), strict=False):
        yield tuple(map(str, key[::-1])), rows


def _title(trait: str, env: str) -> str:
    return trait if env == "all" else f"{trait} in {env}"


def _rankings(best: pd.DataFrame, environments: pd.DataFrame) -> Sketch:
    quality, trials = environments.set_index(["trait", "env"]), list(_each_trial(best))
    across, rows = min(len(trials), 2), max(len(table) for _, table in trials)
    panels = [
        _ranking(_title(*key), table, quality.loc[[key]].iloc[0], WIDTH // across)
        for key, table in trials
    ]
    return Sketch(panels, across, 105 + 17 * rows)


def _ranking(title: str, best: pd.DataFrame, quality: pd.Series, width: int) -> Iterator[Mark]:
    mean, sed, bottom = quality["mean"], np.nan_to_num(quality["sed"]), 50 + 17 * len(best)
    values = np.r_[best["blue"], best["blup"], mean]
    low, span = values.min(), max(np.ptp(values), sed) or 1

    def x(value: float) -> float:
        return 140 + (value - low) / span * (width - 180)

    yield Text(130, 16, shortened([title], 40)[0], weight="bold")
    if sed:
        yield Text(130, 34, f"Heritability {quality['heritability']:.2f}, SED {sed:.3g}")
        yield Line(x(low), bottom + 34, x(low + sed), bottom + 34, COLOURS[1], 3)
        yield Text(130, bottom + 38, "One SED", "end")
    yield Line(x(mean), 44, x(mean), bottom)
    yield Line(130, bottom, width - 30, bottom, "black")
    for tick in ticks(low, span):
        yield Line(x(tick), bottom, x(tick), bottom + 4, "black")
        yield Text(x(tick), bottom + 17, f"{tick:g}", "middle")
    each = zip(shortened(best["id"], 17), best["blue"], best["blup"], strict=True)
    for k, (name, blue, blup) in enumerate(each):
        y = 54 + 17 * k
        yield Text(130, y + 4, name, "end")
        yield Line(x(blue), y, x(blup), y, "#cfd6dc")
        yield Dot(x(blue), y, COLOURS[0], "white")
        yield Dot(x(blup), y, COLOURS[0], COLOURS[0])


def _field_maps(plots: pd.DataFrame) -> Sketch:
    kinds = {
        "value": "Values",
        "field_effect": "Field effects",
        "residual": "Studentised residuals",
    }
    panels = []
    for key, rows in _each_trial(plots):
        # Field effects share the values' scale, so that the two can be compared.
        spread = float(np.quantile(np.abs(rows["value"] - rows["value"].mean()), 0.99)) or 1
        for column, name in kinds.items():
            centre, reach = (0, 4) if column == "residual" else (rows[column].mean(), spread)
            title = _title(*key) if column == "value" else ""
            panels.append(_field_map(title, name, rows, column, centre, reach))
    return Sketch(panels, 3, 320)


def _field_map(
    title: str, name: str, plots: pd.DataFrame, column: str, centre: float, reach: float
) -> Iterator[Mark]:
    (rows, row), (cols, col) = (np.unique(plots[k], return_inverse=True) for k in ("row", "col"))
    field = np.full((len(rows), len(cols)), np.nan)
    field[row, col] = (plots[column] - centre) / reach
    yield Text(40, 14, title[:90], weight="bold")
    yield Text(40, 32, name)
    yield Shades(field[::-1], 40, 40, 240, 210)
    yield Text(36, 50, f"{rows[-1]:g}", "end")
    yield Text(36, 250, f"{rows[0]:g}", "end")
    yield Text(40, 264, f"{cols[0]:g}")
    yield Text(280, 264, f"{cols[-1]:g}", "end")
    yield Text(36, 150, "Row", "end")
    yield Text(160, 264, "Column", "middle")
    yield Shades(np.linspace(-1, 1, 41)[None], 100, 276, 120, 10)
    yield Text(95, 286, f"{centre - reach:.4g}", "end")
    yield Text(225, 286, f"{centre + reach:.4g}")
