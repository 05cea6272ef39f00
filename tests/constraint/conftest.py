import pytest

import picnc_r


@pytest.fixture(scope="session")
def options(simulated):
    """The arguments of a quick run of the paper's protocol, whose score is the forests' own."""
    sizes = {"protocol": "paper", "sites": 4000, "trees": 20, "node_size": 20}
    return {**simulated, **sizes, "embedder": "none", "engine": "fast", "quiet": True}


@pytest.fixture(scope="session")
def finished(options, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return picnc_r.run(**options, out=folder), folder
