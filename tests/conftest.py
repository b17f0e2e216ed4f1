import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import healthy_devices, healthy_driver, healthy_engines, healthy_health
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
    """A healthy Debian 13 host with two H100s, Docker and containerd, for a test to break."""
    host = FakeHost(tmp_path)
    healthy_driver.add_system(host)
    healthy_driver.add_driver(host)
    healthy_engines.add_toolkit(host)
    healthy_engines.add_containerd(host)
    healthy_engines.add_docker(host)
    healthy_devices.add_cgroups(host)
    healthy_health.add_health(host)
    return host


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
