"""A killed run, and a cluster that loses a worker, give the uninterrupted result."""

import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import pandas as pd
import pytest
from distributed import LocalCluster

import picnc_r
from picnc_r.methods.forest.random_forest import FastForest
from picnc_r.methods.genome import features
from tests.checkout import PICNC, flags
from tests.support import picnc

LONG = {"trees": 1000, "tree_sites": 3000, "node_size": 5}


def words(options, out):
    given = {**options, **LONG, "out": out}
    return ["run", *flags({k: v for k, v in given.items() if k != "quiet"})]


def test_a_killed_run_resumes_and_changed_settings_do_not(options, tmp_path):
    environment = {**os.environ, "PICNC_CACHE": str(tmp_path / "cache")}
    with subprocess.Popen([PICNC, *words(options, tmp_path / "a")], env=environment) as child:
        while len(list(tmp_path.glob("cache/work/*/Left-out*.checkpoint"))) < 3:
            assert child.poll() is None
            time.sleep(0.02)
        child.kill()
    assert not (tmp_path / "a" / "scores.tsv").exists()

    changed = picnc(*words({**options, "seed": 2}, tmp_path / "b"), "--trees=2", env=environment)
    assert changed.returncode == 0 and "resuming" not in changed.stderr
    resumed = picnc(*words(options, tmp_path / "a"), env=environment)
    assert "Left-out forests: resuming after" in resumed.stderr
    whole = picnc(*words(options, tmp_path / "c"), env=environment)
    assert whole.returncode == 0 and "resuming" not in whole.stderr
    for name in ("scores.tsv", "accuracy.tsv", "held_out.tsv"):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "c" / name).read_bytes()
    assert not list(tmp_path.glob("cache/work/*"))


def test_shards_and_batches_change_nothing(finished, options, monkeypatch):
    monkeypatch.setattr(features, "_RESIDUES_A_SHARD", 700)
    monkeypatch.setattr(FastForest, "most_trees", 3)
    pd.testing.assert_frame_equal(picnc_r.run(**options).scores, finished[0].scores)


def test_a_cluster_that_loses_a_worker(options):
    sizes = {**options, **LONG}
    expected = picnc_r.run(**sizes).scores
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **settings) as cluster:
        killed = []

        def kill_a_busy_worker():
            cache = Path(os.environ["PICNC_CACHE"])
            while not list(cache.glob("work/*/Left-out*.checkpoint")):
                time.sleep(0.02)
            killed.append(next(iter(cluster.workers.values())).pid)
            os.kill(killed[0], signal.SIGKILL)

        threading.Thread(target=kill_a_busy_worker, daemon=True).start()
        scores = picnc_r.run(**sizes, scheduler=cluster.scheduler_address).scores
    assert killed
    pd.testing.assert_frame_equal(scores, expected)


def test_a_scheduler_address_that_is_none(options):
    with pytest.raises(picnc_r.PicncError, match="No Dask scheduler answers"):
        picnc_r.run(**options, scheduler="nonsense://127.0.0.1:1")


def test_a_refused_run_leaves_no_scratch_files(options, tmp_path, monkeypatch):
    monkeypatch.setenv("PICNC_CACHE", str(tmp_path))
    with pytest.raises(picnc_r.PicncError):
        picnc_r.run(**options, min_tree_size=99)
    assert not list(tmp_path.glob("work/*"))


def test_processes_and_threads_write_what_one_core_does(options, tmp_path, monkeypatch):
    monkeypatch.setattr("picnc_r.io.files._BLOCK_CHARACTERS", 200_000)
    monkeypatch.setattr("picnc_r.io.vcf._SMALL_BLOCKS", 1)
    monkeypatch.setattr("picnc_r.runtime.tasks._PYTHON_SECONDS", 0)
    given = {name: options[name] for name in ("genome", "genes", "vcf", "conservation")}
    written = []
    for threads in (1, 2):
        out = tmp_path / str(threads)
        picnc_r.score(**given, embedder="none", threads=threads, quiet=True, out=out)
        files = [*out.glob("*.tsv"), *out.glob("scores.*")]
        written.append({file.name: file.read_bytes() for file in files})
    assert written[0] == written[1]
    assert {"scores.tsv", "load.tsv", "scores.vcf.gz"} <= set(written[0])
