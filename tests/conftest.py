import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.healthy import healthy_host
from tests.support.host import FakeHost
from tests.support.kubernetes import Cluster

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def empty_host(tmp_path):
    """A host with no files at all, for sparse trees."""
    (tmp_path / "empty").mkdir()
    return FakeHost(tmp_path / "empty")


@pytest.fixture
def host(tmp_path):
    """For a test to break."""
    return healthy_host(tmp_path)


@pytest.fixture(scope="session")
def public_captures():
    """Other projects' nvidia-smi captures. They stay out of this repository."""
    if "GPUREADY_CAPTURES" not in os.environ:
        pytest.skip("GPUREADY_CAPTURES names no folder of saved `nvidia-smi -q -x`")
    return Path(os.environ["GPUREADY_CAPTURES"])


@pytest.fixture(scope="session")
def kubernetes(tmp_path_factory):
    """A real API server that all tests share, so each needs names of its own."""
    with Cluster(tmp_path_factory.mktemp("kubernetes")) as cluster:
        yield cluster
