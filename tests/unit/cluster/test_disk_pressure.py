import pytest

from tests.support.field_hosts import build

GIB = 2**30


@pytest.mark.parametrize(
    "free, settings, outcome",
    [
        (140, "", "fail"),
        (160, "", "pass"),
        (160, "evictionHard: {imagefs.available: 20%}\n", "fail"),
        (140, "evictionHard: {memory.available: 100Mi}\n", "skip"),
        (140, "evictionHard: {imagefs.available: 100%}\n", "skip"),
    ],
)
def test_the_kubelet_demands_a_share_of_the_disk(host, free, settings, outcome):
    build(host, ["node", {"append": {"/var/lib/kubelet/config.yaml": settings}}])
    disk = {"mount": "/", "bytes": 1000 * GIB, "free_bytes": free * GIB, "read_only": False}
    host.probe("engine-disks", {"/var/lib/containerd": disk | {"inodes": 0, "free_inodes": 0}})
    assert host.audit()["kubernetes.disk-pressure"].outcome == outcome
