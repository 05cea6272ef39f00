"""What a step says of its cost, and where its tasks run."""

import os
import threading
import time

import pytest

from picnc_r.core.costs import announce
from picnc_r.core.engines import too_slow
from picnc_r.core.options import Common
from picnc_r.runtime.tasks import command_workers


def test_a_cost_is_announced_only_if_it_is_worth_saying(in_a_command):

    announce("Short", 9)
    announce("Short on four cores", 36, cores=4)
    announce("In R", 1200, cores=4, memory=2e9, fast=80)
    announce("Fast", 1200, fast=1200, advice="--less takes less")
    assert in_a_command.notes == [
        'In R: about 5 min and 2.0 GB; `engine="fast"` would take 20 s',
        "Fast: about 20 min of one core; --less takes less",
    ]


def test_auto_passes_r_over_only_if_it_is_long_and_much_slower():
    passed_over = [too_slow("qgg", "auto", *seconds) for seconds in ((14, 0.1), (16, 6), (16, 5))]
    assert list(map(bool, passed_over)) == [False, False, True]
    assert too_slow("qgg", "r", 1e6) is None


@pytest.mark.parametrize(
    ("runs_in", "seconds", "expected"),
    [
        ("compiled", 100, "thread"),
        ("own threads", 100, "here"),
        ("python", 1, "here"),
        ("python", 100, "process"),
        ("r", 1, "here"),
        ("r", 100, "process"),
    ],
)
def test_only_long_work_in_python_or_r_gets_processes(runs_in, seconds, expected, in_a_command):
    in_a_command.common = Common(threads=2, quiet=True)
    process, thread = os.getpid(), threading.get_ident()

    def place(_):
        if os.getpid() != process:
            return "process"
        return "here" if threading.get_ident() == thread else "thread"

    assert command_workers().run_tasks(place, [1, 2], "Work", runs_in, seconds) == [expected] * 2


@pytest.mark.parametrize(("worth_it", "moves"), [(0.05, True), (100, False)])
def test_python_work_that_proves_long_moves_to_processes(
    worth_it, moves, in_a_command, monkeypatch
):
    in_a_command.common = Common(threads=2, quiet=True)
    monkeypatch.setattr("picnc_r.runtime.tasks._TRIAL_SECONDS", 0.01)
    monkeypatch.setattr("picnc_r.runtime.tasks._PYTHON_SECONDS", worth_it)

    def slow(item):
        time.sleep(0.02)
        return item, os.getpid()

    done = command_workers().run_tasks(slow, range(6), "Work", "python", seconds=0)
    assert [item for item, _ in done] == list(range(6))
    assert [process != os.getpid() for _, process in done] == [False] + [moves] * 5


@pytest.mark.parametrize("threads", [1, 2])
def test_work_done_meanwhile_is_done_once_and_only_on_a_spare_core(threads, in_a_command):
    in_a_command.common, places = Common(threads=threads, quiet=True), []
    value = command_workers().meanwhile(lambda: places.append(threading.get_ident()) or "done")
    assert value() == value() == "done"
    assert [place == threading.get_ident() for place in places] == [threads == 1]
