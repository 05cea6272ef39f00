"""What is known about sites: other scores, frequencies, eQTL effects and open chromatin."""

import numpy as np
import pandas as pd

from picnc_r.errors import PicncError, first_few
from picnc_r.io.sources import file_labels
from picnc_r.io.tables import read_table
from picnc_r.io.value_columns import numeric_columns
from picnc_r.running import journal
from picnc_r.validation.gene_names import GeneNames
from picnc_r.validation.options import SiteEvidence
from picnc_r.validation.places import CHROM, POS, at_sites, in_regions
from picnc_r.validation.scores import Scores, minor_frequencies

OBSERVED = "conserved"
_NOT_VALUES = (*CHROM, *POS, "id", "row", "gene", "aa_pos", "ref", "alt")
_LOW_IS_CONSTRAINED = ("sift", "sift_score", "sift4g", "sift4g_score", "esm_llr")
_EFFECTS = ("effect", "beta", "slope")
_NOT_EFFECTS = (*_NOT_VALUES, "se", "p", "pval", "pvalue", "p_value", "fdr", "maf", "af", "n")


def compared_scores(scores: Scores, evidence: SiteEvidence, names: GeneNames) -> pd.DataFrame:
    """One column a score, turned so that higher always means more constrained."""
    sites = scores.sites
    table = sites[[name for name in ("picnc", OBSERVED, "sift") if name in sites]].copy()
    if "sift" in table:
        table["sift"] = 1 - table["sift"]
    sign = {name.casefold(): -1 for name in (*evidence.lower, *_LOW_IS_CONSTRAINED)}
    outside = None if evidence.other_scores is None else read_table(evidence.other_scores)
    wanted = [*evidence.compare] or (numeric_columns(outside, _NOT_VALUES) if outside else [])
    known = {name.casefold() for name in wanted}
    if strays := [name for name in evidence.lower if name.casefold() not in known]:
        raise PicncError(f"--lower names {first_few(strays)}, which --compare does not.")
    for name in wanted:
        turn = sign.get(name.casefold(), 1)
        if outside and outside.find(name):
            values = at_sites(outside, {name: turn * outside.numbers(name)}, scores, names)[name]
            table[f"other {name}" if name in table else name] = values
        elif name not in sites:
            raise PicncError(f"--compare: neither --scores nor --other-scores has {name!r}.")
        elif name not in table:
            table[name] = turn * sites[name]
    for name in table.columns[~(table.max() > table.min())]:
        journal.note(f"{name} is missing or the same at every site, so it is not compared.")
        del table[name]
    if evidence.shared_sites:
        table = table.where(table.notna().all(axis=1), axis=0)
        if not (table.max() > table.min()).all():
            raise PicncError("--shared-sites leaves too few sites: hardly any has every score.")
    journal.detail("sites with each score", table.count().to_dict())
    return table


def site_covariates(
    scores: Scores, evidence: SiteEvidence, names: GeneNames
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The numbers (frequency, size of eQTL effects) and the factors (chromatin) of each site."""
    numbers = scores.sites[[name for name in ["maf"] if name in scores.sites]].copy()
    if evidence.frequencies is not None:
        table = read_table(evidence.frequencies)
        maf = minor_frequencies(table.numbers(table.require("maf", "af", "freq")), table.name)
        numbers["maf"] = at_sites(table, {"maf": maf}, scores, names, either_way=True)["maf"]
    if evidence.eqtl is not None:
        table = read_table(evidence.eqtl)
        effect = table.find(*_EFFECTS)
        columns = [effect] if effect else numeric_columns(table, _NOT_EFFECTS)
        sizes = {f"eQTL {name}": np.abs(table.numbers(name)) for name in columns}
        numbers = numbers.join(at_sites(table, sizes, scores, names, either_way=True))
    labels = file_labels(evidence.chromatin, "chromatin")
    factors = {
        f"open {label}": in_regions(source, scores)
        for label, source in zip(labels, evidence.chromatin, strict=True)
    }
    return numbers.dropna(axis=1, how="all"), pd.DataFrame(factors, scores.sites.index)
