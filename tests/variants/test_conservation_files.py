"""Conservation as people have it: gerpcol's own files, single scores, and other scales."""

import numpy as np
import pandas as pd
import pytest

import picnc_r
from picnc_r import PicncError
from picnc_r.io.site_scores import read_rates
from tests.support import shared

# A sequence of 30 bases, aligned at 5-11 and 18-24. Its Ns lie between blocks or within one.
BLOCKS, PLACES = [(5, 12), (18, 25)], np.arange(30)
ALIGNED = np.isin(PLACES, np.r_[5:12, 18:25])
SMALL = {"sites": 3000, "trees": 10, "embedder": "none", "engine": "fast", "quiet": True}


def gerpcol(folder, name, unknown, has_line):
    """Each base's RS is its place, so a value on another base shows."""
    is_unknown = np.isin(PLACES, unknown)
    truth = np.c_[np.full(30, 99), PLACES] * (ALIGNED & ~is_unknown)[:, None]
    np.savetxt(folder / name, truth[has_line], "%g", "\t")
    return lambda: np.testing.assert_array_equal(
        read_rates(folder / name, PLACES, is_unknown), truth
    )


def write_maf(path):
    rows = (
        f"a\ns ref.c {a} {b - a} + 30 {'A' * (b - a)}\ns other.c 0 7 - 9 AAAAAAA\n\n"
        for a, b in BLOCKS
    )
    path.write_text("##maf version=1\n" + "".join(rows))


def test_from_fasta_an_n_has_no_line(tmp_path):
    gerpcol(tmp_path, "c.mfa.rates", [0, 8, 14], ~np.isin(PLACES, [0, 8, 14]))()


@pytest.mark.parametrize("first", [0, 5], ids=["-z", "plain"])
@pytest.mark.parametrize("unknown", [[14], [8, 14]], ids=["N between blocks", "N in a block"])
def test_from_maf_each_value_finds_its_base_or_the_maf_is_asked_for(first, unknown, tmp_path):
    has_line = (first <= PLACES) & (PLACES < 25) & ~(np.isin(PLACES, unknown) & ALIGNED)
    check = gerpcol(tmp_path, "c.maf.rates", unknown, has_line)
    if first == 0 and unknown == [14]:
        check()
    else:
        with pytest.raises(PicncError, match=r"c\.maf, beside this file, or run gerpcol with -z"):
            check()
    write_maf(tmp_path / "c.maf")
    check()


def test_the_three_real_outputs_of_gerpcol_are_placed():
    folder, places = shared("cases/33-gerpcol-output"), np.arange(3000)
    is_unknown = (places >= 1000) & (places < 1100)
    files = sorted(folder.glob("m*/*.rates"))
    maf, with_z, fasta = (read_rates(file, places, is_unknown) for file in files)
    aligned = maf[:, 0] > 0
    assert list(np.flatnonzero(np.diff(aligned)) + 1) == [150, 900, 1200, 2600]
    np.testing.assert_array_equal(with_z, maf)
    np.testing.assert_array_equal(fasta[~is_unknown], np.loadtxt(files[2], np.float32))
    assert not fasta[is_unknown].any()


@pytest.fixture(scope="module")
def track(simulated):
    """chrom, start, end, N and RS of the aligned bases."""
    rates = {f.stem: np.loadtxt(f) for f in sorted(simulated["conservation"].iterdir())}
    parts = (
        pd.DataFrame(v, columns=["N", "RS"]).assign(chrom=name, start=np.arange(len(v)))
        for name, v in rates.items()
    )
    table = pd.concat(parts).query("N > 0").eval("end = start + 1")
    return table[["chrom", "start", "end", "N", "RS"]], {name: len(v) for name, v in rates.items()}


def run(simulated, conservation, **options):
    files = (simulated[name] for name in ("genome", "genes", "vcf"))
    return picnc_r.run(*files, conservation, **SMALL, **options)


def test_one_score_a_base_in_any_form_and_on_any_scale(simulated, track, tmp_path):
    pybigtools = pytest.importorskip("pybigtools")
    table, lengths = track
    rows = table.assign(score=(table["RS"] / table["N"]).round(3)).drop(columns=["N", "RS"])
    pybigtools.open(str(tmp_path / "a.bw"), "w").write(lengths, rows.itertuples(False, None))
    text = rows.to_csv(sep="\t", header=False, index=False)
    heading = 'browser hide all\ntrack type=bedGraph name="phyloP 20 way" color=0,0,9 priority=2\n'
    (tmp_path / "a.bedGraph").write_text(heading + text)
    first = run(simulated, tmp_path / "a.bw")
    assert str(first.model.cutoffs).startswith("score > 0.9")
    for source in (tmp_path / "a.bedGraph", rows.assign(score=8 * rows["score"] - 3)):
        columns = ["id", "picnc", "conserved"]
        pd.testing.assert_frame_equal(run(simulated, source).scores[columns], first.scores[columns])
    with pytest.raises(PicncError, match="two scores for places"):
        run(simulated, [rows, rows])


def test_cutoffs_come_from_the_data_only_if_the_papers_select_nothing(simulated, track):
    assert str(run(simulated, track[0]).model.cutoffs) == "N > 5 and RS/N > 0.95"
    shallow = track[0].eval("N = N / 10\nRS = RS / 10")
    result = run(simulated, shallow)
    assert 0.7 < result.model.cutoffs.tree_size < 1.6
    assert any("chosen from the data" in note for note in result.record["notes"])
    for insisting in ({"min_tree_size": 5}, {"protocol": "paper"}):
        with pytest.raises(PicncError, match=r"no conserved site .* N runs from 0 to 1\.59"):
            run(simulated, shallow, **insisting)


def test_score_takes_the_models_own_cutoffs(simulated, track, tmp_path):
    shallow = track[0].eval("N = N / 10\nRS = RS / 10")
    trained = run(simulated, shallow, min_tree_size=0.8, out=tmp_path)
    files = (simulated[name] for name in ("genome", "genes", "vcf"))
    scores = picnc_r.score(tmp_path, *files, conservation=shallow, quiet=True).scores
    pd.testing.assert_frame_equal(scores, trained.scores)
    expected = (scores["tree_size"] > 0.8001) & (scores["rs"] > 0.9501 * scores["tree_size"])
    assert expected.any() and list(scores["conserved"]) == list(expected)
