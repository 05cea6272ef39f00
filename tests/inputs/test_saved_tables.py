"""Phenotype, sample, weight and genotype tables give one result however they were saved."""

import codecs
import csv
import unicodedata

import numpy as np
import pandas as pd
import pyreadr
import pytest

import picnc_r
from picnc_r.workflows.demo.diallel import simulate
from tests.breeding.helpers import panel

NAMES = {"L0": "007", "L1": "518.298", "L2": "NA", "L3": "1e5", "L4": "Maíz 5"}


def text(edit=str, ending=".csv", **settings):
    def save(table, stem):
        table.to_csv(path := stem.with_suffix(ending), index=False, **settings)
        if ending == ".csv":
            path.write_bytes(edit(path.read_bytes().decode()).encode())
        return path

    return save


def workbook(table, stem):
    table.to_excel(stem.with_suffix(".xlsx"), index=False, startrow=1)
    return stem.with_suffix(".xlsx")


def r_data(table, stem):
    pyreadr.write_rdata(str(stem.with_suffix(".RData")), table, "table")
    return stem.with_suffix(".RData")


def rows_end_in_a_comma(content):
    header, _, rows = content.partition("\n")
    return header + "\n" + rows.replace("\n", ",\n")


WAYS = {
    "Windows": text(lambda t: codecs.BOM_UTF8.decode() + t, lineterminator="\r\n"),
    "European": text(sep=";", decimal=","),
    "quoted": text(quoting=csv.QUOTE_ALL),
    "titled": text(lambda t: "Trial of 2024\n\n" + t + "\n\n"),
    "trailing commas": text(rows_end_in_a_comma),
    "split accents": text(lambda t: unicodedata.normalize("NFD", t)),
    "pasted": text(lambda t: t.replace(" ", "\N{NO-BREAK SPACE}")),
    "gzip": text(ending=".tsv.gz", sep="\t"),
    "xlsx": workbook,
    "RData": r_data,
}


@pytest.mark.parametrize("way", WAYS)
def test_phenotypes_genotypes_and_weights(way, tmp_path):
    genotypes, phenotypes = (table.replace(NAMES) for table in panel(size=30, markers=40))
    weights = pd.DataFrame({"marker": genotypes.columns[1:], "weight": np.arange(40) / 8})
    tables = {"phenotypes": phenotypes.round(4), "genotypes": genotypes, "marker_weights": weights}
    options = {"trait": "y", "percentile": 50, "engine": "fast", "quiet": True}
    expected = picnc_r.gblup(**tables, **options).predictions
    assert set(NAMES.values()) <= set(expected.dropna()["id"])
    for name, table in tables.items():
        saved = {**tables, name: WAYS[way](table, tmp_path / name)}
        pd.testing.assert_frame_equal(picnc_r.gblup(**saved, **options).predictions, expected)


@pytest.mark.parametrize("way", WAYS)
def test_profiles_and_samples(way, tmp_path):
    names = dict(zip(["S1", "S2", "S3", "S4", "S5"], NAMES.values(), strict=True))
    profiles, samples = (table.replace(names) for table in simulate(1, 4, 8, made=1))
    expected = picnc_r.diallel.normalise(profiles, samples, batch="batch", quiet=True).normalised
    saved = WAYS[way](profiles, tmp_path / "profiles"), WAYS[way](samples, tmp_path / "samples")
    found = picnc_r.diallel.normalise(*saved, batch="batch", quiet=True).normalised
    pd.testing.assert_frame_equal(found, expected)
