import functools
import gc
import os
from pathlib import Path
from unittest import mock

import pytest
from gevent import monkey
from hypothesis import HealthCheck, settings
from pyinfra.api import connectors

from gpuready.collector.topics import driver
from gpuready.evidence.recall import Memory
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
# Every process of the tests has the same key, and none makes one in the developer's home.
os.environ["GPUREADY_COMPARISON_KEY"] = "the key with which the tests compare"
# A third of a start of kubectl would go to collecting garbage.
os.environ["GOGC"] = "400"


@pytest.fixture(scope="module")
def module_memory():
    return Memory()


@pytest.fixture
def fleet_memory(request, module_memory):
    """A module's hosts are judged as one fleet, but for those of a test that patches the code."""
    return None if "monkeypatch" in request.fixturenames else module_memory


@pytest.fixture
def empty_host(tmp_path, fleet_memory):
    """A host with no files at all, for sparse trees."""
    (tmp_path / "empty").mkdir()
    return FakeHost(tmp_path / "empty", fleet_memory)


@pytest.fixture
def host(tmp_path, fleet_memory):
    """For a test to break."""
    return healthy_host(tmp_path, fleet_memory)


@pytest.fixture(scope="session")
def public_captures():
    """Other projects' nvidia-smi captures. They stay out of this repository."""
    if "GPUREADY_CAPTURES" not in os.environ:
        pytest.skip("GPUREADY_CAPTURES names no folder of saved `nvidia-smi -q -x`")
    return Path(os.environ["GPUREADY_CAPTURES"])


@pytest.fixture(scope="session")
def kubernetes(tmp_path_factory):
    """A real API server that all tests share, so each needs names of its own."""
    folder = tmp_path_factory.mktemp("kubernetes")
    # These two serve a busy cluster, and are half of an idle server's work.
    cluster = Cluster(folder, ["--watch-cache=false", "--enable-priority-and-fairness=false"])
    # kubectl would ask for every API again in each test's home. Go's idle threads spin.
    with mock.patch.dict(os.environ, KUBECACHEDIR=f"{folder}/cache", GOMAXPROCS="1"), cluster:
        yield cluster


@pytest.fixture(scope="session", autouse=True)
def sudo_keeps_working():
    """Some tests run the collector in this process, and its no_new_privs could never be unset."""
    pr_get_no_new_privs = 39
    with mock.patch.object(driver, "_PR_SET_NO_NEW_PRIVS", pr_get_no_new_privs):
        yield


def pytest_configure():
    # Whichever test first loaded pyinfra's command line or our connections would patch threads,
    # sockets and subprocess for all that follow, and a pytest-xdist worker could no longer wait.
    # A test that needs the patches runs the program in a process of its own.
    monkey.patch_all = lambda: None
    gc.set_threshold(200_000, 10, 100)
    # Each pyinfra inventory would search all installed packages for connectors.
    connectors.entry_points = functools.cache(connectors.entry_points)


def pytest_collection_modifyitems(items):
    """Unit tests come last, to fill the cores to the end. Those of verify mostly wait."""
    items.sort(key=lambda item: "/unit/" in item.nodeid and "/unit/verify/" not in item.nodeid)


def pytest_collection_finish():
    """Spares each garbage collection the walk through all modules and tests."""
    gc.freeze()
