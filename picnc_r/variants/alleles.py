"""Sort every ALT allele of a VCF into a nonsynonymous change, or a reason why it is not one."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from picnc_r.errors import PicncError
from picnc_r.io.stored_table import StoredTable
from picnc_r.io.vcf import Alleles, Vcf, VcfBlock, first_bytes
from picnc_r.running import journal
from picnc_r.variants.assembly_check import AssemblyCheck
from picnc_r.variants.coding import Coding
from picnc_r.variants.genetic_code import BASE_OF_LETTER, UNKNOWN, UNKNOWN_RESIDUE
from picnc_r.variants.genome import sequence_numbers
from picnc_r.variants.mutations import Mutations
from picnc_r.variants.names import SequenceNames

_BASE_OF_LETTER = np.minimum(np.frombuffer(BASE_OF_LETTER, np.uint8), UNKNOWN)


@dataclass(frozen=True, eq=False)
class CodingVariants:
    mutations: Mutations  # by site
    alleles: pd.DataFrame  # for each: chrom pos ref alt id maf, and `allele`, its rank in the VCF
    polymorphic: np.ndarray  # by site: whether the VCF has any base change there
    skipped: StoredTable
    reasons: Counter[str]


def read_variants(vcf: Vcf, coding: Coding, *, keep_filtered: bool) -> CodingVariants:
    names = coding.genome.names_in(vcf.name)
    skipped = StoredTable(journal.active().workspace.folder / "skipped")
    polymorphic = np.zeros(3 * len(coding.codons), bool)
    seen = np.zeros(4 * len(polymorphic), bool)
    kept: list[pd.DataFrame] = []
    reasons: Counter[str] = Counter()
    check, total = AssemblyCheck(vcf, coding), 0
    for block in vcf.blocks():
        rows = _sort_block(block, coding, names, check, keep_filtered)
        changed = rows["site"].to_numpy() >= 0
        polymorphic[rows["site"].to_numpy()[changed]] = True
        change = (4 * rows["site"] + rows["base"]).where(rows["reason"] == "", -1)
        repeated = (change >= 0) & (seen[change] | change.duplicated())
        seen[change[change >= 0]] = True
        rows = rows.assign(reason=rows["reason"].mask(repeated, "duplicate"))
        rows["allele"] += total
        total += len(block.alleles.record)
        others = rows[rows["reason"] != ""]
        skipped.append(others[["chrom", "pos", "ref", "alt", "gene", "maf", "reason"]])
        reasons.update(others["reason"].value_counts().to_dict())
        kept.append(rows[rows["reason"] == ""].drop(columns=["gene", "reason"]))
    if not total:
        raise PicncError(f"{vcf.name} has no variant records.")
    if failed := reasons["failed_filter"]:
        message = f"{failed:,} of {total:,} alleles in {vcf.name} failed FILTER and are left out"
        if failed == total:
            raise PicncError(f"{message}. Add --keep-filtered to use them.")
        journal.warn(f"{message}; --keep-filtered uses them")
    names.conclude()
    check.conclude()
    alleles = pd.concat(kept).sort_values(["site", "base"], ignore_index=True)
    journal.count("alleles read", total)
    journal.count("nonsynonymous changes", len(alleles))
    for reason, number in reasons.items():
        journal.count(f"skipped: {reason}", number)
    mutations = Mutations(coding, alleles.pop("site").to_numpy(), alleles.pop("base").to_numpy())
    return CodingVariants(mutations, alleles, polymorphic, skipped, reasons)


def _sort_block(
    block: VcfBlock, coding: Coding, names: SequenceNames, check: AssemblyCheck, keep_filtered: bool
) -> pd.DataFrame:
    """A row for each allele in each gene, with `reason` '' for a nonsynonymous change."""
    alleles, genome = block.alleles, coding.genome
    sequence = sequence_numbers(names, alleles.chrom)
    offset, ref, alt = _base_changes(alleles)
    coordinate = genome.coordinates(sequence, alleles.pos - 1 + offset)
    actual = genome.bases()[coordinate]
    comparable = (coordinate >= 0) & (ref != UNKNOWN) & (actual != UNKNOWN)
    failed = block.failed[alleles.record] & (not keep_filtered)
    faults = {
        "failed_filter": failed,
        "unknown_sequence": sequence < 0,
        "past_sequence_end": coordinate < 0,
        "ref_mismatch": comparable & (ref != actual),
        "not_a_snv": alt == UNKNOWN,
        "unknown_base": ~comparable,
    }
    fault = np.select(list(faults.values()), range(1, len(faults) + 1), 0)
    disagrees = (sequence >= 0) & (faults["past_sequence_end"] | faults["ref_mismatch"])
    check.add(np.where(failed, -1, sequence), disagrees & ~failed, alleles)

    coded, site = coding.sites_at(np.where(fault == 0, coordinate, -1))
    mutations = Mutations.on_forward_strand(coding, site, alt[coded])
    gene, (before, after) = mutations.gene, mutations.residues
    exclusion, exclusions = pd.factorize(coding.genes["excluded"])
    words = ["noncoding", *faults, "untranslatable_codon", "synonymous", *exclusions]
    excluded = len(faults) + 3 + exclusion[gene]
    conditions = [~coding.usable[gene], before == UNKNOWN_RESIDUE, before == after]
    reason = np.select(conditions, [excluded, len(faults) + 1, len(faults) + 2], excluded)

    elsewhere = np.flatnonzero(np.bincount(coded, minlength=len(fault)) == 0)
    order = np.argsort(np.concatenate([coded, elsewhere]), kind="stable")

    def in_file_order(in_genes: np.ndarray, otherwise: np.ndarray | int) -> np.ndarray:
        rest = np.broadcast_to(otherwise, elsewhere.shape).astype(in_genes.dtype)
        return np.concatenate([in_genes, rest])[order]

    allele, frequency = in_file_order(coded, elsewhere), block.frequencies()
    rows = pa.table(
        {
            **{name: getattr(alleles, name) for name in ("chrom", "pos", "ref", "alt", "id")},
            "maf": np.minimum(frequency, 1 - frequency).round(8),
        }
    ).take(allele)
    return rows.to_pandas().assign(
        allele=allele,
        site=in_file_order(site, -1),
        base=in_file_order(mutations.base, 0),
        gene=coding.genes["gene"].array.take(in_file_order(gene, -1), allow_fill=True),
        reason=pd.array(words, dtype="str").take(in_file_order(reason, fault[elsewhere])),
    )


def _base_changes(alleles: Alleles) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Offset from POS, REF base and ALT base; ALT is unknown unless just one base changes.

    Beside an indel, a SNP is written with spare bases: REF AT, ALT GT,A.
    """
    ref_length, alt_length = alleles.lengths
    ref, alt = (_BASE_OF_LETTER[first_bytes(side)] for side in (alleles.ref, alleles.alt))
    alt[(ref_length != 1) | (alt_length != 1) | (alt == ref)] = UNKNOWN
    offset = np.zeros(len(ref), np.int64)
    changes = alleles.changes_within
    row, at, before, after = changes[np.bincount(changes[:, 0])[changes[:, 0]] == 1].T
    offset[row], ref[row], alt[row] = at, _BASE_OF_LETTER[before], _BASE_OF_LETTER[after]
    return offset, ref, alt
