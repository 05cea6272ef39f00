"""What `blues` says of the environments."""

from typing import TYPE_CHECKING

from picnc_r.breeding.reports import sections
from picnc_r.errors import first_few
from picnc_r.report.figures import name_ticks
from picnc_r.report.page import Section
from picnc_r.running import journal

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def means_summary(tables: sections.Tables, dropped: bool) -> str:
    means, environments, outliers = tables["blues"], tables["environments"], len(tables["outliers"])
    journal.count("outlying plots dropped" if dropped else "outlying plots kept", outliers)
    if len(bare := environments.loc[environments["df"] == 0, "env"].unique()):
        journal.warn(f"No replication is left for standard errors in {first_few(bare)}")
    fate = "were dropped" if dropped else "were kept; --drop-outliers removes them"
    plain = environments.loc[~environments["adjusted"], "env"].unique()
    designs = "each with a connected design"
    if len(plain):
        designs = f"but those of {first_few(plain)} are plain means: that design is not connected"
    return (
        f"{len(means):,} adjusted means for {means['id'].nunique():,} genotypes in "
        f"{means['env'].nunique()} environment(s), {designs}."
        + f" {outliers:,} outlying plots {fate}."
        * bool(outliers)
    )


def means_sections(tables: sections.Tables) -> list[Section]:
    def draw(figure: "Figure") -> None:
        traits = sections.each_analysis(tables["blues"])
        for axes, rows in sections.panels(figure, traits, height=3.4, across=1):
            names, values = zip(*rows.groupby("env")["blue"], strict=True)
            axes.boxplot(values, positions=range(len(names)), flierprops={"markersize": 3})
            name_ticks(axes, names)
            axes.set(ylabel="Adjusted mean")

    return [
        Section(
            "Environments",
            "Repeatability is the share of the variance among adjusted means that is not plot "
            "error. An environment near 0 says little about the genotypes.",
            draw,
            sections.shown(tables["environments"]),
            rows=80,
        ),
        Section(
            "Outlying plots",
            "Plots beyond 1.5 interquartile ranges of their environment. Check them against the "
            "field book: an outstanding genotype can land here too.",
            table=sections.shown(tables["outliers"]),
        ),
    ]
