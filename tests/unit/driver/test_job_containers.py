import os
import subprocess

import pytest

from gpuready.collector.topics.job_containers import (
    INOTIFY_LIMIT,
    UNPRIVILEGED_HELPERS,
    inotify_instances,
    without_capabilities,
)
from tests.support.healthy_driver import KERNEL

RESTRICTED = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
NAMESPACES = "/proc/sys/user/max_user_namespaces"
HOOK = "/etc/enroot/hooks.d/98-nvidia.sh"


@pytest.fixture
def node(host):
    host.program("/usr/bin/enroot", "/usr/bin/enroot-nsenter", "/usr/bin/unsquashfs", HOOK)
    host.write(NAMESPACES, "63000\n")
    assert host.problems() == {}
    return host


def test_the_profile_that_the_fix_writes_lets_enroot_have_namespaces(node):
    node.write(RESTRICTED, "1\n")
    node.write("/etc/apparmor.d/other", "profile other /usr/bin/other {\n  userns,\n}\n")
    fix = node.only("enroot.user-namespaces").fix
    writing = fix.partition(" && ")[0].replace(">/etc/", ">etc/")
    subprocess.run(writing, shell=True, cwd=node.root, check=True)
    assert node.problems() == {}


def test_enroot_needs_its_hook_and_the_hooks_program(node):
    node.write(HOOK, mode=0o644)
    assert node.only("enroot.gpu-hook", "warn").fix == f"chmod +x {HOOK}"
    node.remove("/usr/bin/nvidia-container-cli")
    assert "libnvidia-container-tools" in node.only("enroot.gpu-hook", among="enroot").fix


def test_apptainer_needs_namespaces_unless_it_is_setuid(host):
    host.program("/usr/bin/apptainer", "/usr/libexec/apptainer/bin/starter")
    host.write(NAMESPACES, "0\n")
    assert "max_user_namespaces is 0" in host.only("apptainer.user-namespaces").message
    host.write("/usr/libexec/apptainer/bin/starter-suid", mode=0o4755)
    assert host.problems() == {}
    host.write("/etc/apptainer/apptainer.conf", "# allow setuid = yes\nallow setuid = no\n")
    host.only("apptainer.user-namespaces")


def test_apptainer_needs_the_toolkit_only_if_it_is_set_to_use_it(host):
    host.program("/usr/bin/apptainer")
    host.remove("/usr/bin/nvidia-container-cli")
    assert host.audit()["apptainer.gpu-route"].outcome == "pass"
    host.write("/etc/apptainer/apptainer.conf", "use nvidia-container-cli = yes\n")
    host.only("apptainer.gpu-route", among="apptainer")


@pytest.mark.parametrize(("used", "outcome"), [(40, "pass"), (120, "warn"), (128, "fail")])
def test_inotify_instances(host, used, outcome):
    host.write(INOTIFY_LIMIT, "128\n")
    host.probe("inotify-instances", used)
    assert host.audit()["kernel.limits"].outcome == outcome


def test_only_inotify_descriptors_are_counted(host):
    for path, target in (("7/fd/3", "anon_inode:inotify"), ("7/fd/4", "anon_inode:[eventfd]")):
        host.link(f"/proc/{path}", target)
    assert inotify_instances(str(host.path("/proc")), os.geteuid()) == 1


def test_roots_keys(host):
    host.write(
        "/proc/key-users", "    0:   205 204/204 200/200 4100/25000000\n 1000: 1 1/1 1/200\n"
    )
    assert "root_maxkeys=1000000" in host.only("kernel.limits").fix


def test_enroots_helpers_need_capabilities_or_the_setuid_bit(node):
    helper = "/usr/bin/enroot-aufs2ovlfs"
    node.program(helper)
    assert without_capabilities([str(node.path(helper))])
    node.probe(UNPRIVILEGED_HELPERS, [helper])
    assert "enroot+caps" in node.only("enroot.import-helpers", "warn").fix
    node.write(helper, "\x7fELF", mode=0o4755)
    assert node.audit()["enroot.import-helpers"].outcome == "pass"


def test_a_ban_on_fuse_matters_unless_the_kernel_has_it_built_in(host):
    host.program("/usr/bin/apptainer")
    host.write(NAMESPACES, "63000\n")
    host.write("/etc/modprobe.d/cis.conf", "install fuse /bin/false\n")
    assert "cis.conf keeps fuse" in host.only("apptainer.image-mounts", "warn").message
    host.write(f"/usr/lib/modules/{KERNEL}/modules.builtin", "kernel/fs/fuse/fuse.ko\n")
    assert host.audit()["apptainer.image-mounts"].outcome == "pass"
