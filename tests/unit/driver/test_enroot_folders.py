import pytest

from tests.support.field_hosts import build

CONFIG = "/etc/enroot/enroot.conf"


@pytest.fixture
def node(host):
    mounts = ["tmpfs /run tmpfs rw,noexec", "/dev/md0 /raid xfs rw", "head:/home /home nfs4 rw"]
    build(host, ["enroot", {"mounts": mounts}, {"folders": {"/raid": "1777", "/home": "755"}}])
    return host


def test_containers_may_not_lie_on_a_noexec_mount_even_through_a_link(node):
    node.write(CONFIG, 'ENROOT_RUNTIME_PATH /run/user-$(id -u)\nENROOT_DATA_PATH="/raid/$USER"\n')
    assert node.audit()["enroot.folders"].outcome == "pass"
    node.link("/data", "/run")
    node.replace(CONFIG, "/raid", "/data")
    assert "/run is mounted noexec" in node.only("enroot.folders").message


def test_the_first_value_that_enroot_reads_counts(node):
    node.write(f"{CONFIG}.d/site.conf", "ENROOT_TEMP_PATH /home\n")
    assert "site.conf" in node.only("enroot.temporary-folder", "warn").message
    node.write(CONFIG, "#ENROOT_TEMP_PATH /home\nENROOT_TEMP_PATH /raid/tmp\n")
    assert node.problems() == {}


def test_a_folder_that_users_cannot_create_needs_a_prolog(node):
    node.write(CONFIG, "ENROOT_CACHE_PATH /home/enroot/user-$(id -u)\n")
    if node.path("/home").stat().st_uid:
        pytest.skip("the test's folders must be root's")
    assert "d /home/enroot 1777" in node.only("enroot.folders", "warn").fix
    build(node, ["slurm", {"append": {"/etc/slurm/slurm.conf": "Prolog=/etc/slurm/prolog\n"}}])
    node.program("/etc/slurm/prolog")
    assert node.problems() == {}
