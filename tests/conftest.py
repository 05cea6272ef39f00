import os
import shutil
import signal
import tempfile

import pytest
from hypothesis import settings

from picnc_r.core import journal
from picnc_r.core.options import Common
from picnc_r.core.process import keep_memory
from picnc_r.workflows.demo.genome import simulate_genome

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    """Tests never read or fill the user's own cache."""
    keep_memory()
    os.environ.update(R_NSIZE="3M", R_VSIZE="128M", R_ENABLE_JIT="0")  # as for our embedded R
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    cache = os.environ["PICNC_CACHE"] = tempfile.mkdtemp(prefix="picnc-tests-")
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))


@pytest.fixture(scope="session")
def simulation(tmp_path_factory):
    return simulate_genome(tmp_path_factory.mktemp("genome"), 1, 4, 40, 150)


@pytest.fixture(scope="session")
def simulated(simulation):
    """The input files of a small simulated genome, by option name."""
    return simulation.files


@pytest.fixture
def in_a_command():
    """A journal, and with it a scratch folder, for code that is called below a command."""
    with journal.recording(journal.Journal(Common(quiet=True))) as active:
        yield active
