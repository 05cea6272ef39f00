"""The options of `met`, and what its protocol makes of those that were not given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.core.errors import PicncError
from picnc_r.core.options import AtLeast
from picnc_r.io.phenotypes import joint_labels, read_traits
from picnc_r.io.table import Table
from picnc_r.methods.genomic.genetic_values import GeneticValues
from picnc_r.methods.genomic.study import Analysis, Study
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.trials.cross_validation import NEW_GENOTYPES
from picnc_r.methods.trials.gxe import GxeName
from picnc_r.methods.trials.protocol import PROTOCOLS, TrialProtocol, complete_genotypes
from picnc_r.methods.trials.seasons import ValuesWithTrend, with_cohorts, with_groups, with_trend
from picnc_r.workflows.breeding.blues import Protocol
from picnc_r.workflows.breeding.markers import MarkerOptions
from picnc_r.workflows.breeding.options import KernelOptions
from picnc_r.workflows.breeding.records import RecordLayout, Records


@dataclass(frozen=True, kw_only=True)
class GxeOptions:
    """The model over environments."""

    gxe: Annotated[
        GxeName,
        "compound symmetry, a variance for each environment, so many factors, or the best by AIC",
    ] = "cs"
    env_residuals: Annotated[
        bool | None, "a free residual variance for each environment (default: moderated, beyond cs)"
    ] = None
    line: Annotated[bool | None, "fit each genotype's own effect (default: as the protocol)"] = None
    complete: Annotated[
        bool | None, "keep only genotypes that are in every environment (default: as the protocol)"
    ] = None
    protocol: Protocol = "default"

    @property
    def steps(self) -> TrialProtocol:
        given = {name: getattr(self, name) for name in ("line", "complete")}
        return replace(
            PROTOCOLS[self.protocol], **{k: v for k, v in given.items() if v is not None}
        )

    def kept(self, records: Records, traits: Sequence[str], env: str) -> Records:
        if not self.steps.complete:
            return records
        table, parents = records.table, records.parents
        kept = complete_genotypes(
            records.ids, joint_labels(table, [env]), read_traits(table, traits)
        )
        table = table.without(~kept, "rows of genotypes that lack an environment")
        return Records(table, records.ids[kept], None if parents is None else parents[kept])


@dataclass(frozen=True, kw_only=True)
class TrialKernels(KernelOptions):
    """Kernels and marker weights."""

    dominance: Annotated[bool | None, "fit dominance too (default: as the protocol)"] = None  # type: ignore[assignment]

    def under(self, steps: TrialProtocol) -> KernelOptions:
        is_asked = steps.dominance and self.dominance_kinship is None and self.kernel == "additive"
        return replace(self, dominance=is_asked) if self.dominance is None else self


@dataclass(frozen=True, kw_only=True)
class TrialMarkers(MarkerOptions):
    """Marker quality and coding."""

    qc: Annotated[
        Literal["missing", "inbred", "none"] | None,
        "drop markers over 50% missing (default); or with MAF < 5%, > 20% missing or > 5% "
        "heterozygous (the paper's)",
    ] = None  # type: ignore[assignment]

    def under(self, steps: TrialProtocol, of_parents: bool) -> MarkerOptions:
        """A limit on heterozygous calls is meant for inbred parents, not for their hybrids."""
        if self.qc:
            return self
        keeps_heterozygous = self.max_het is None and not of_parents
        return replace(self, qc=steps.qc, max_het=1.0 if keeps_heterozygous else self.max_het)


ModelName = Literal["gblup", "additive", "gaussian", "bagging", "random-forest", "boosting"]


@dataclass(frozen=True, kw_only=True)
class ValidationOptions:
    """Cross-validation."""

    cv: Annotated[
        Sequence[Literal["cv1", "cv2-50", "cv2-25", "cv0", "cv00"]],
        "hide genotypes everywhere, or in 50 or 25% of their environments; environments; or both",
    ] = ()
    models: Annotated[
        Sequence[ModelName], "models to compare (default: gblup and, with dominance, additive)"
    ] = ()
    folds: Annotated[int, "folds of hybrids", AtLeast(2)] = 5
    repeats: Annotated[int, "times the folds are drawn", AtLeast(1)] = 5
    cross_type: Annotated[str | None, "column whose levels every fold shares evenly"] = None
    location: Annotated[
        str | None, "column of locations: a term of the model, and seen by trees"
    ] = None
    year: Annotated[str | None, "column of years: likewise, and gives the genetic trend"] = None
    trees: Annotated[int | None, "trees a model (default: 500; boosting 250)", AtLeast(1)] = None

    def require_support(self, is_related: bool) -> None:
        rivals = {"additive", "gaussian"} & set(self.models)
        if rivals and not self.cv:
            raise PicncError(
                "``models`` compares models under ``cv``. Give ``cv`` too or, to fit a Gaussian "
                "kernel alone, ``kernel=gaussian``."
            )
        if not is_related and (needy := rivals | (NEW_GENOTYPES & set(self.cv))):
            raise PicncError(
                f"{min(needy)} predicts genotypes from their relatives. Give ``genotypes``, "
                "``kinship`` or ``pedigree``, or validate with cv2-50, cv2-25 or cv0."
            )

    def names(self, with_dominance: bool) -> list[str]:
        usual = ["gblup", "additive"] if with_dominance else ["gblup"]
        return list(dict.fromkeys(self.models or usual))

    def strata(self, records: Records, steps: TrialProtocol) -> np.ndarray:
        """Each row's type of cross. Without a column of them, its tester is the nearest thing."""
        if self.cross_type:
            return records.table.text(self.cross_type)
        if steps.stratified and records.parents is not None:
            return min(records.parents.T, key=lambda side: len(set(side)))
        return np.zeros(len(records.ids))

    def env_factors(self, table: Table, env: str) -> pd.DataFrame:
        """What the trees know of each row's environment."""
        named = {"location": self.location, "year": self.year}
        columns = {role: column for role, column in named.items() if column} or {"env": env}
        return pd.DataFrame({role: joint_labels(table, [name]) for role, name in columns.items()})

    def seasons(self, layout: RecordLayout, structure: GxeOptions, is_related: bool) -> "Seasons":
        """Relatives carry the genetic trend themselves, so only unrelated genotypes get a slope."""
        table, named = layout.records.table, {"location": self.location, "year": self.year}
        if not structure.steps.seasons:
            return Seasons(layout, {}, None)
        groups = {role: joint_labels(table, [name]) for role, name in named.items() if name}
        if groups and structure.gxe != "cs":
            log.note(f"``gxe={structure.gxe}`` takes the place of terms for locations and years")
            groups = {}
        if self.year and not is_related and table.holds_numbers(self.year):
            rows = layout.records.ids, table.numbers(self.year), layout.envs, layout.groups
            if (dated := with_cohorts(layout.covariates, *rows, layout.traits)) is not None:
                return Seasons(replace(layout, covariates=dated), groups, dated.columns[-1])
        return Seasons(layout, groups, None)

    def name_departures(self, steps: TrialProtocol, of_parents: bool, with_dominance: bool) -> None:
        """Where this run falls short of a protocol that asks for more than was named."""
        unused = [name for name in steps.models if name not in self.names(with_dominance)]
        shared = "each tester" if of_parents else "are random"
        departures = {
            "it filters the markers of inbred ``parents``; without them, heterozygous calls drop "
            "no marker": steps.qc == "inbred" and not of_parents,
            "it fits dominance, which this run does not": steps.dominance and not with_dominance,
            "it validates with ``cv=cv1,cv2-50,cv2-25``": steps.models and not self.cv,
            f"it also compares the ``models`` {', '.join(unused)}": unused,
            "its trees see ``location`` and ``year``": steps.models
            and not (self.location and self.year),
            f"its folds share each ``cross_type`` evenly, and these {shared}": steps.stratified
            and self.cv
            and not self.cross_type,
        }
        if found := [text for text, holds in departures.items() if holds]:
            log.note(f"This run differs from the paper: {'; '.join(found)}.")


@dataclass(frozen=True, eq=False)
class Seasons:
    layout: RecordLayout
    groups: Mapping[str, np.ndarray]  # each row's location and year
    trend: str | None  # the last covariate, if it dates the genotypes

    def applied(self, study: Study) -> Study:
        analyses = [with_groups(analysis, self.groups) for analysis in study.analyses]
        if self.trend:
            log.detail("trend", self.trend)
            log.note(f"The slope on {self.trend} is the genetic trend, and is part of the ranking")
        return replace(study, analyses=list(map(with_trend, analyses)) if self.trend else analyses)

    def values(self, analysis: Analysis, fit: Fit, study: Study) -> GeneticValues:
        if self.trend:
            return ValuesWithTrend(analysis, fit)
        return GeneticValues(analysis, fit, study.components)
