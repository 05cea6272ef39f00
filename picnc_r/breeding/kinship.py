"""The `kinship` command."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import pandas as pd

from picnc_r.breeding.options import IdColumn, KernelOptions, MarkerOptions, Parents
from picnc_r.breeding.population import from_genotypes
from picnc_r.breeding.records import read_records
from picnc_r.breeding.reports.kinship import kinship_sections
from picnc_r.errors import PicncError
from picnc_r.running.command import command
from picnc_r.running.options import Common, Source
from picnc_r.running.result import Result


@command
def kinship(
    genotypes: Annotated[Sequence[Source], "VCF, BCF, PLINK, HapMap, DArT or a table of calls"],
    phenotypes: Annotated[Source | None, "with --parents, the table that lists the hybrids"] = None,
    *,
    id: IdColumn = None,
    parents: Parents = None,
    dominance: Annotated[bool, "make the dominance matrix too"] = True,
    markers: MarkerOptions,
    common: Common,
) -> Result:
    """VanRaden's additive and Vitezica's dominance relationship matrices."""
    if (phenotypes is None) != (parents is None):
        raise PicncError("For hybrids give both --phenotypes and --parents; otherwise neither.")
    records = None if phenotypes is None else read_records(phenotypes, id, parents)
    kernels = KernelOptions(dominance=dominance)
    population = from_genotypes(genotypes, records, markers, kernels, common.engine)
    ids, additive = population.ids, population.additive.matrix
    tables = {"additive": _labelled(additive, ids)}
    if population.dominance:
        tables["dominance"] = _labelled(population.dominance.matrix, ids)
    assert population.quality
    summary = (
        f"Relationships among {len(ids):,} {'hybrids' if parents else 'individuals'} from "
        f"{population.quality.counts['markers kept']:,} markers. The mean additive diagonal is "
        f"{additive.diagonal().mean():.3f}: near 1 for outbreds, near 2 for inbreds."
    )
    return Result(summary, tables, kinship_sections(population, population.quality.spectrum))


def _labelled(matrix: np.ndarray, ids: pd.Index) -> pd.DataFrame:
    table = pd.DataFrame(matrix, columns=list(ids), copy=False)
    table.insert(0, "id", ids, allow_duplicates=True)
    return table
