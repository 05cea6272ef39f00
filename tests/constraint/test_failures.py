"""Each mistake ends in one message and leaves no output behind."""

import os
import resource
import signal
import subprocess
import time

import pytest

from tests.checkout import PICNC, flags
from tests.support import picnc


def words(simulated, out, **changes):
    options = {**simulated, "embedder": "none", "engine": "fast", "out": out, **changes}
    return ["run", *flags(options)]


def assert_refused(done, out, message):
    assert done.returncode == 2
    assert done.stderr.count("picnc: error:") == 1 and message in done.stderr
    assert "Traceback" not in done.stderr
    assert not out.exists()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda f: [f[0], str(int(f[1]) + 1), *f[2:]], "another assembly"),
        (lambda f: [f"LG{f[0]}", *f[1:]], "No sequence name"),
    ],
)
def test_a_vcf_of_another_assembly(edit, message, simulated, tmp_path):
    lines = simulated["vcf"].read_text().splitlines()
    edited = (line if line[0] == "#" else "\t".join(edit(line.split("\t"))) for line in lines)
    (tmp_path / "x.vcf").write_text("\n".join(edited))
    out = tmp_path / "new" / "out"
    assert_refused(picnc(*words(simulated, out, vcf=tmp_path / "x.vcf")), out.parent, message)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"min_tree_size": 50}, "N runs from 0 to 1"),
        ({"genes": "absent.gff3"}, "--genes: there is no file absent.gff3"),
        ({"trees": 0}, "--trees is 0; give at least 1"),
        ({"sites": "many"}, "'many' is not a whole number"),
        ({"embedder": "unirep"}, "CC BY-NC"),
    ],
)
def test_bad_options(changes, message, simulated, tmp_path):
    assert_refused(picnc(*words(simulated, tmp_path / "out", **changes)), tmp_path / "out", message)


def test_without_r_auto_goes_on_and_r_is_refused(simulated, tmp_path):
    no_r = {key: value for key, value in os.environ.items() if key != "R_HOME"} | {"PATH": ""}
    out = tmp_path / "out"
    assert_refused(picnc(*words(simulated, out, engine="r"), env=no_r), out, "Install R")
    done = picnc(*words(simulated, out, engine="auto", trees=5, sites=2000), env=no_r)
    assert done.returncode == 0 and "(fast engine)" in done.stderr.splitlines()[0]
    doctor = picnc("doctor", env=no_r)
    assert doctor.returncode == 1 and "Install R" in doctor.stdout


@pytest.mark.parametrize("engine", ["r", "fast"])
def test_ctrl_c_while_forests_grow(engine, simulated, tmp_path):
    command = [PICNC, *words(simulated, tmp_path / "out", engine=engine, trees=100_000)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        assert any("Left-out forests" in line for line in child.stderr)
        time.sleep(1.5)
        child.send_signal(signal.SIGINT)
        try:
            said = child.communicate(timeout=60)[1]
        finally:
            child.kill()
    assert (child.returncode, said.strip()) == (130, "Interrupted. No results were written.")
    assert not (tmp_path / "out").exists()


def test_a_crash_within_r_has_a_message_and_the_run_can_be_repeated(simulated, tmp_path):
    out = tmp_path / "out"
    command = [PICNC, *words(simulated, out, engine="r", trees=100_000)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=tmp_path) as child:
        assert any("Left-out forests" in line for line in child.stderr)
        child.send_signal(signal.SIGSEGV)
        said = child.communicate(timeout=60)[1]
    assert child.returncode == -signal.SIGSEGV and "picnc: error: The run was killed" in said
    assert picnc(*words(simulated, out, trees=2, sites=2000)).returncode == 0


def test_a_file_system_that_refuses_more(simulated, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    out = tmp_path / "out"
    kinship = ["kinship", "--genotypes", simulated["vcf"], "--engine", "fast", "--out"]
    assert picnc(*kinship, tmp_path / "compiled").returncode == 0
    assert_refused(picnc(*kinship, out, preexec_fn=limit), out, "It is unchanged")
    done = picnc(*words(simulated, out), preexec_fn=limit)
    assert_refused(done, out, "Cannot write scratch files in")
