import pytest

from gpuready.collector.topics.slurm import FIRST_SOCKET
from tests.support.field_hosts import build
from tests.support.healthy_driver import LIBRARIES

GRES, CORES = "/etc/slurm/gres.conf", "slurm.gres-cores"
SINCE_24_11 = f"{LIBRARIES}/slurm-wlm/gpu_nvidia.so"


@pytest.fixture
def node(host):
    """Each GPU is near 16 CPUs."""
    build(host, ["slurmd"])
    host.replace("/etc/slurm/slurm.conf", "CPUs=64", "Sockets=2 CoresPerSocket=8 ThreadsPerCore=2")
    host.write(FIRST_SOCKET, "0-7,16-23\n")
    host.write(SINCE_24_11)
    return host


@pytest.mark.parametrize(
    "cores, now, before",
    [("8-15", "pass", "pass"), ("0-3", "fail", "pass"), ("0-7,16-23", "fail", "warn")],
)
def test_written_cores_are_whole_sockets(node, cores, now, before):
    node.replace(GRES, "\n", f" Cores={cores}\n")
    assert node.audit()[CORES].outcome == now
    node.remove(SINCE_24_11)
    assert node.audit()[CORES].outcome == before


def test_detected_cores_are_whole_sockets(node):
    node.write(GRES, "AutoDetect=nvml\n")
    assert node.problems() == {}
    node.replace("/etc/slurm/slurm.conf", "CoresPerSocket=8", "CoresPerSocket=32")
    assert node.problems() == {}  # slurmd registers the sockets that the host has.
    node.write(FIRST_SOCKET, "0-31,64-95\n")
    assert "numa_node_as_socket" in node.only(CORES).fix
    node.remove(SINCE_24_11)
    assert node.problems() == {}
