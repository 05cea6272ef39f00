"""Read a diallel: its samples, their pedigree and their profiles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from picnc_r.diallel.columns import factor_codes
from picnc_r.diallel.profiles import profiles_of
from picnc_r.errors import PicncError, first_few, require_distinct
from picnc_r.io.ids import in_one_case, respelled
from picnc_r.io.phenotypes import rows_where
from picnc_r.io.table import MISSING, Table, TableOptions
from picnc_r.io.tables import read_table
from picnc_r.running.options import Source


@dataclass(frozen=True, eq=False)
class Diallel:
    sheet: Table  # the samples table, for its further columns
    samples: pd.DataFrame  # genotype, mother, father, is_hybrid and row of `sheet`, by sample
    profiles: pd.DataFrame  # by sample, for those that have one; in the file's order

    @property
    def profiled(self) -> pd.DataFrame:
        """The samples that have a profile, in an order that no file's order affects."""
        return self.samples[self.samples.index.isin(self.profiles.index)]

    def factors(self, columns: Sequence[str], samples: pd.DataFrame) -> list[np.ndarray]:
        return factor_codes(self.sheet, columns, samples["row"].to_numpy())

    def only(self, condition: str | None) -> "Diallel":
        kept = self.samples[rows_where(self.sheet, condition)[self.samples["row"]]]
        profiles = self.profiles[self.profiles.index.isin(kept.index)]
        if profiles.empty:
            raise PicncError(f"--only {condition} leaves no sample that has a profile.")
        return replace(self, samples=kept, profiles=profiles)


def read_diallel(profiles: Source, samples: Source, options: TableOptions | None = None) -> Diallel:
    sheet, levels = (read_table(source, options=options) for source in (samples, profiles))
    pedigree = _pedigree(sheet)
    return Diallel(sheet, pedigree, profiles_of(levels, pedigree.index, sheet))


def _pedigree(sheet: Table) -> pd.DataFrame:
    names = pd.Index(sheet.labels("sample"), name="sample")
    require_distinct(names, sheet.name, "samples")
    genotype = pd.Series(in_one_case(sheet.labels("genotype"), sheet, "genotype"), names)
    samples = pd.DataFrame({"genotype": genotype, "row": np.arange(len(sheet))})
    for side, synonym in (("mother", "female"), ("father", "male")):
        given = sheet.levels(sheet.require(side, synonym))
        parent = pd.Series(respelled(given, genotype, sheet.name, "the column genotype"), names)
        unknown = parent.isin({*MISSING, "0"} - set(genotype))
        samples[side] = parent.mask(unknown, genotype)
    own = samples[["mother", "father"]].eq(genotype, axis=0)
    samples["is_hybrid"] = ~own["mother"]
    pedigrees = samples.drop_duplicates(["genotype", "mother", "father"])
    crosses = pedigrees[pedigrees["is_hybrid"]]
    faults = {
        "have only one parent": genotype[own["mother"] != own["father"]],
        "have different parents in different rows": pedigrees["genotype"][
            pedigrees.duplicated("genotype")
        ],
        "are the same cross under different names": crosses["genotype"][
            crosses.duplicated(["mother", "father"], keep=False)
        ],
        "have another name as both parents": crosses["genotype"][
            crosses["mother"] == crosses["father"]
        ],
    }
    for fault, offenders in faults.items():
        if len(offenders):
            raise PicncError(
                f"{sheet.name}: the genotypes {first_few(offenders.unique())} {fault}. A hybrid "
                "has one name, one mother and one father; a parent has itself or nothing as both."
            )
    return samples.sort_values(["genotype", "sample"])
