"""The demo recovers what it planted, and every example of the manual runs as written after it."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import get_type_hints

import pandas as pd
import pytest

import picnc_r
from picnc_r.registry import load
from tests.checkout import PICNC, ROOT

RUNNERS = {"sh": ["sh", "-e"], "python": [sys.executable], "r": ["Rscript"]}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```(sh|python|r)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "picnc-demo"
    return picnc_r.demo(folder, quiet=True), folder


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    library = tmp_path_factory.mktemp("r-library")
    subprocess.run(["R", "CMD", "INSTALL", "-l", library, ROOT], check=True, capture_output=True)
    firsts = {"PATH": Path(PICNC).parent, "R_LIBS": library}
    return os.environ | {k: f"{v}{os.pathsep}{os.environ.get(k, '')}" for k, v in firsts.items()}


def test_the_demo_recovers_the_planted_signals(demo):
    result, folder = demo
    assert result.recovery > 0.6  # the score also weighs the new residue, which is not planted
    accuracy = pd.read_csv(folder / "prioritize" / "accuracy.tsv", sep="\t")
    best = accuracy.groupby("weights")[["r", "r_shuffled"]].max()
    assert best.at["picnc", "r"] > max(best.at["equal", "r"], best.at["picnc", "r_shuffled"])
    with pytest.raises(picnc_r.PicncError, match="--overwrite"):
        picnc_r.demo(folder)
    with pytest.raises(picnc_r.PicncError, match="other files"):
        picnc_r.demo(folder.parent, overwrite=True)


def test_each_result_of_the_demo_is_of_its_commands_class_which_declares_its_tables(demo):
    for result in demo[0].results:
        assert type(result) is inspect.signature(load(result.record["command"])).return_annotation
        assert {*result.tables, *result.objects} - {"workspace"} <= {*get_type_hints(type(result))}


def test_each_report_of_the_demo_and_no_later_one_says_simulated(demo):
    result, folder = demo
    said = [
        '"summary">Simulated data. ' in page.read_text() for page in folder.glob("*/report.html")
    ]
    assert said == [True] * len(result.results)
    plots = pd.DataFrame({"id": list("aabb"), "y": [1, 2, 3, 5]})
    assert "Simulated" not in picnc_r.blues(plots, trait="y", quiet=True).summary


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda page: page.name)
def test_examples_run(page, demo, environment, tmp_path):
    (tmp_path / "picnc-demo").symlink_to(demo[1])
    for language, code in examples(page):
        (tmp_path / "example").write_text(code)
        words = [*RUNNERS[language], "example"]
        done = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{code}\n{done.stdout}\n{done.stderr}"


def test_r_opens_every_run_of_the_demo(demo, environment):
    runs = [file.parent for file in demo[1].glob("*/run.json")]
    code = """pdf(NULL); for (dir in commandArgs(TRUE)) {
      run <- picnc::read_picnc(dir); print(run); print(summary(run)); plot(run)
      cat("opened\\n") }"""
    done = subprocess.run(["Rscript", "-e", code, *runs], env=environment, capture_output=True)
    assert done.stdout.count(b"opened\n") == len(runs) > 7, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
