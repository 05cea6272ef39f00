"""`setup` against a folder that stands in for CRAN, and what `doctor` says of it."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from picnc_r import PicncError
from picnc_r.io.site_scores import open_bigwig
from picnc_r.workflows.checking import installation
from tests.support import need_r, rscript

HERE = Path(installation.__file__).parent


def publish(repository, name, version="1.0", **fields):
    folder = repository / name
    folder.mkdir(parents=True)
    fields = {"Package": name, "Version": version, "License": "GPL-3", **fields}
    (folder / "DESCRIPTION").write_text("".join(f"{k}: {v}\n" for k, v in fields.items()))
    (folder / "NAMESPACE").touch()
    with tarfile.open(repository / f"{name}_{version}.tar.gz", "w:gz") as archive:
        archive.add(folder, name)


def test_setup_skips_what_this_r_cannot_take_and_never_replaces_matrix(tmp_path):
    need_r("Matrix")
    repository, library = tmp_path / "cran/src/contrib", tmp_path / "library"
    publish(repository, "tooNew", Depends="R (>= 99.0)")
    publish(repository, "between", Imports="tooNew")
    publish(repository, "blocked", Imports="between")
    publish(repository, "Matrix", "99.0")
    publish(repository, "greedy", Imports="Matrix (>= 99.0)")
    publish(repository, "helper")
    publish(repository, "wanted", Imports="helper, stats")
    rscript("tools::write_PACKAGES(args)", repository)
    library.mkdir()
    (tmp_path / "profile").write_text(
        f"options(repos = c(CRAN = '{(tmp_path / 'cran').as_uri()}'))\n"
    )
    settings = {"R_LIBS": str(library), "R_PROFILE_USER": str(tmp_path / "profile")}
    words = ["Rscript", HERE / "install_packages.R", "blocked", "greedy", "wanted"]
    done = subprocess.run(words, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0
    assert "blocked is left out: CRAN offers no tooNew" in done.stdout
    assert {path.name for path in library.iterdir()} & {"between", "Matrix", "wanted"} == {"wanted"}


def test_debian_has_a_line_for_each_r_package():
    lines = (HERE / "debian_packages.txt").read_text().splitlines()
    assert set(installation.R_PACKAGES) <= {line.split()[0] for line in lines}


@pytest.mark.parametrize(
    ("debian", "is_root", "after_setup", "remedy"),
    [
        (["r-cran-gbm"], True, False, "installs it with apt-get"),
        (["r-cran-gbm"], False, False, "Run `sudo apt-get install r-cran-gbm`"),
        ([], True, False, "tries to get it from CRAN"),
        ([], True, True, "could not install it"),
    ],
)
def test_doctor_promises_only_what_setup_can_do(monkeypatch, debian, is_root, after_setup, remedy):
    monkeypatch.setattr(installation, "_debian_packages", lambda _: debian)
    monkeypatch.setattr(installation, "_may_use_apt", lambda: is_root)
    assert remedy in installation._remedy("gbm", after_setup)


def test_a_bigwig_without_its_reader_says_what_to_do(monkeypatch):
    monkeypatch.setitem(sys.modules, "pybigtools", None)
    with pytest.raises(PicncError, match=r"a\.bw .* needs pybigtools.*bigWigToBedGraph"):
        open_bigwig(Path("a.bw"))
