import os
import shutil
import tempfile

from hypothesis import settings

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    """Tests never read or fill the user's own cache."""
    cache = os.environ["PICNC_CACHE"] = tempfile.mkdtemp(prefix="picnc-tests-")
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
