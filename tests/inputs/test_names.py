"""Names are matched between files by stated rules, and stay text from end to end."""

import re
from urllib.parse import quote

import numpy as np
import pandas as pd
import pytest

import picnc_r
from picnc_r import PicncError
from picnc_r.io.names import SequenceNames
from picnc_r.io.table_formats import read_table
from tests.breeding.helpers import ENGINES, hybrid_trial, options, panel
from tests.support import need_r
from tests.variants import toy

NUMERIC = ["007", "518.298", "NA", "1e5", "é水"]
CODE = ["stop('x')", "`+`(1, 2)", "<b>x</b>", "=1+1", "$x^$"]


def test_an_exact_sequence_name_comes_before_an_alias_and_a_doubtful_alias_is_none():
    names = SequenceNames(["1", "chr1", "Chr02"], "the genome", "the VCF")
    asked = ["chr1", "1", "Chr01", "2", "chr2", "2.0", "20"]
    assert list(map(names.match, asked)) == ["chr1", "1", None, "Chr02", "Chr02", "Chr02", None]


def test_an_alias_is_reported(tmp_path):
    genes, records = [("Chr01", *toy.GENE[0][1:])], [("1", 9, "A", "C")]
    result = toy.annotate(*toy.write(tmp_path, {"chr1": toy.SEQUENCE}, genes, records))
    said = " ".join(result.record["notes"])
    assert len(result.variants) == 1 and "'Chr01 as chr1'" in said and "'1 as chr1'" in said


def test_rows_are_aligned_by_name_and_strangers_are_counted():
    genotypes, phenotypes = panel()
    expected = picnc_r.gblup(phenotypes[5:50], genotypes[:50], trait="y", **options())
    untidy = phenotypes.assign(y=phenotypes["y"].mask(phenotypes.index < 3)).drop([3, 4])
    result = picnc_r.gblup(untidy[::-1], genotypes[:50], trait="y", **options())
    pd.testing.assert_frame_equal(result.predictions, expected.predictions)
    assert result.predictions[["observed", "predicted"]].count().tolist() == [45, 50]
    counts = result.record["counts"]
    assert counts["individuals left out for lack of genotypes"] == 10
    assert (counts["records of y"], counts["rows without a value of y"]) == (45, 3)


def assert_stays_text(folder):
    assert "<b>" not in (folder / "report.html").read_text(encoding="utf-8")
    for table in folder.glob("*.tsv"):
        assert not re.search(r'(^|\t)"?=', table.read_text(encoding="utf-8"), re.MULTILINE)


@pytest.mark.parametrize("names", [NUMERIC, CODE])
def test_genes_from_the_genome_to_validation(names, simulated, tmp_path):
    need_r("mgcv")
    text = simulated["genes"].read_text()
    varying = toy.annotate(*(simulated[kind] for kind in ("genome", "genes", "vcf"))).variants
    for gene, name in zip(varying["gene"].unique(), names, strict=False):
        text = re.sub(rf"{gene}(?![.])", quote(name), text)
    (tmp_path / "genes.gff3").write_text(text, encoding="utf-8")
    files = {**simulated, "genes": tmp_path / "genes.gff3"}
    sizes = {"embedder": "none", "sites": 2000, "trees": 5}
    scores = picnc_r.run(**files, **sizes, **options(), out=tmp_path / "run").scores
    assert set(names) <= set(read_table(tmp_path / "run" / "scores.tsv").text("gene"))

    effects = np.random.default_rng(1).normal(size=(len(scores), len(names)))
    eqtl = scores[["chrom", "pos"]].join(pd.DataFrame(effects, columns=names))
    pathways = pd.DataFrame({"gene": names, "pathway": names[2]})
    evidence = {"eqtl": eqtl, "pathways": pathways, "out": tmp_path / "validated"}
    result = picnc_r.validate(tmp_path / "run", **evidence, quiet=True)
    assert set(result.pathways["genes"]) == {len(names)}
    assert {f"eQTL {name}" for name in names} <= set(result.gam["term"])
    assert_stays_text(tmp_path / "run")
    assert_stays_text(tmp_path / "validated")


@ENGINES
@pytest.mark.parametrize("names", [NUMERIC, CODE])
def test_hybrids_parents_and_environments_of_a_trial(names, engine, tmp_path):
    genotypes, records = hybrid_trial(envs=5, hybrids=30, markers=30)
    renamed = {f"{kind}{k}": name for kind in "HPE" for k, name in enumerate(names)}
    model = {"parents": ("mother", "father"), "models": ["gblup", "random-forest"], "trees": 5}
    model |= options(engine, "qgg", "AGHmatrix", "randomForest")
    expected = picnc_r.met(records, genotypes, trait="y", **model).predictions.replace(renamed)
    tables = records.replace(renamed).rename(columns={"y": names[0]}), genotypes.replace(renamed)
    result = picnc_r.met(*tables, trait=names[0], **model, out=tmp_path)
    both = result.predictions.merge(expected, on=["id", "env"])
    assert len(both) == 150
    np.testing.assert_allclose(both["predicted_x"], both["predicted_y"], rtol=1e-5)
    assert_stays_text(tmp_path)


def test_names_that_differ_only_as_numbers_are_not_matched():
    genotypes, phenotypes = panel()
    genotypes["line"] = [f"{number:03}" for number in range(60)]
    with pytest.raises(PicncError, match=r"No name in .*'0'.*'000'"):
        picnc_r.gblup(phenotypes.assign(id=range(60)), genotypes, trait="y", **options())
