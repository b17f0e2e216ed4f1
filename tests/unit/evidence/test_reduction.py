"""A reduced file is as valid or as broken as it was, at the same line."""

import random
import re

import pytest

from gpuready.collector.masks import MASK
from gpuready.collector.reduction.files import reduced
from gpuready.errors import Malformed
from gpuready.parsers import apt, cdi, dnf, dockerd, grub, kubelet, modprobe, slurm, systemd
from gpuready.parsers.toml_settings import parse_toml
from tests.support.planted import FILES, UNITS, Planter

SLIPS = [*"\"',:=[]{}#\\ \t\n", "\r\n", "\u201c", "//", "\udce9"]


def unit_keys(text, path):
    settings = systemd.parse_unit_file(text, path)
    return [(each.key, each.line) for each in settings if each.key.isalpha()]


def directives(text, path):
    return [(each.line, each.is_valid) for each in modprobe.parse_directives(text, path)]


def count(parse):
    return lambda text, path: len(parse(text, path))


READERS = {
    "/etc/docker/daemon.json": count(dockerd.parse_daemon_json),
    "/etc/containerd/config.toml": count(parse_toml),
    "/etc/cdi/site.yaml": lambda text, path: cdi.parse_spec(text, path).devices,
    "/etc/cdi/other.json": lambda text, path: cdi.parse_spec(text, path).devices,
    "/var/lib/kubelet/config.yaml": count(kubelet.parse_mapping),
    "/etc/apt/sources.list.d/site.list": count(apt.parse_sources),
    "/etc/apt/sources.list.d/site.sources": count(apt.parse_sources),
    "/etc/yum.repos.d/site.repo": count(dnf.parse_ini),
    "/etc/slurm/slurm.conf": count(slurm.parse_config),
    "/etc/default/grub.d/10-site.cfg": lambda text, path: bool(grub.parse_defaults([(path, text)])),
    "/etc/modprobe.d/site.conf": directives,
    f"{UNITS}/docker.service.d/site.conf": unit_keys,
}


def reading(path, text):
    try:
        return READERS[path](text, path)
    except Malformed as error:
        # YAML's parser names the place where it gave up, which can lie lines past the slip.
        return "refused" if re.search(r"/cdi/|\.yaml", path) else f"refused at line {error.line}"


def with_a_slip(text, chance):
    at = chance.choice([at for at, each in enumerate(text) if not each.isalnum()])
    if chance.random() < 0.5:
        return text[:at] + text[at + 1 :]
    return text[:at] + chance.choice(SLIPS) + text[at:]


@pytest.mark.parametrize("path", READERS)
def test_a_slip_of_the_hand_is_refused_at_the_same_line(path):
    chance, whole = random.Random(0), Planter(0)(FILES[path], path)
    assert "refused" not in str(reading(path, whole))
    for text in (whole, *(with_a_slip(whole, chance) for _ in range(150))):
        assert reading(path, reduced(path, text)) == reading(path, text), ascii(text)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("path", [path for path in FILES if not path.startswith("/opt/")])
def test_each_line_stays_or_shows_the_mask(path, ending):
    """A printed fix edits by line number, and never rewrites a line with the mask."""
    text = Planter(0)(FILES[path], path).replace("\n", ending)
    once = reduced(path, text)
    for before, after in zip(text.split("\n"), once.split("\n"), strict=True):
        assert after == before or MASK in after
        assert after.endswith("\r") == before.endswith("\r")
    assert reduced(path, once) == once


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("/etc/rc.local", "nvidia-modprobe -m -c=0 -u\n"),
        ("/etc/rc.local", "mknod -m 666 /dev/nvidia-uvm c 243 0\n"),
        ("/etc/modprobe.d/a.conf", "install nouveau /bin/false\n"),
        ("/etc/modprobe.d/a.conf", 'options nvidia NVreg_RegistryDwords="A=0x12345678;B=1"\n'),
        (f"{UNITS}/a.service", "[Service]\nExecStartPre=-/sbin/swapoff -a\n"),
        (f"{UNITS}/a.service", "[Service]\nExecStart=/opt/slurmd -Dvf /opt/slurm.conf -N gpu01\n"),
        ("/etc/default/slurmd", 'OPTIONS="-Z --conf \\"Gres=gpu:8 RealMemory=2000000\\""\n'),
        ("/etc/default/docker", 'OPTS="-Hfd:// --add-runtime a=/opt/a --data-root=/mnt/a"\n'),
        ("/etc/default/grub", 'MODE=pt\nGRUB_CMDLINE_LINUX="iommu=$MODE root=/dev/a"\n'),
    ],
)
def test_what_a_check_reads_stays_as_it_is_written(path, text):
    assert reduced(path, text) == text


def test_the_kernels_addresses_stay_on_the_host():
    line = "nvidia 14495744 1 nvidia_uvm, Live{} (O)\n"
    assert reduced("/proc/modules", line.format(" 0xffffffffc0400000")) == line.format("")
