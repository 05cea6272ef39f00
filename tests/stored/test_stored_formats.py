"""What an earlier release stored must always open. Add a folder for each new format version."""

from pathlib import Path

import pandas as pd
import pytest

import picnc_r
from picnc_r.constraint import model_files
from picnc_r.io import run_folder
from picnc_r.io.tables import read_table
from tests.variants import toy

HERE = Path(__file__).parent
VERSIONS = range(1, max(model_files.FORMAT_VERSION, run_folder.FORMAT_VERSION) + 1)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_run_opens_and_its_model_scores_as_it_did(version, tmp_path):
    folder = HERE / f"format-{version}"
    for name, columns in run_folder.read_record(folder)["tables"].items():
        assert read_table(folder / f"{name}.tsv").columns == list(columns)
    then = pd.read_csv(HERE / f"format-{version}-toy-scores.csv")
    now = picnc_r.score(folder, *toy.write(tmp_path), quiet=True).scores
    pd.testing.assert_frame_equal(now[then.columns], then, atol=1e-12, rtol=0)
