import base64

import pytest

from gpuready.operations.packages.apt import with_components
from gpuready.operations.packages.repositories import Repository, binary_key
from gpuready.parsers.apt_output import parse_policy, parse_simulation
from gpuready.parsers.offers import Move, Offer
from gpuready.runner.session import Stop
from gpuready.text.versions import VersionRange
from gpuready.wanted import kernel_packages, packages
from gpuready.wanted.driver_requests import Requests
from tests.support.healthy_driver import BUS_IDS, KERNEL, add_pci_device
from tests.support.healthy_engines import TOOLKIT_PACKAGES


def offers(version, *names):
    return [Offer(name, version, "") for name in names]


DEBIAN = ("nvidia-kernel-open-dkms", "nvidia-driver-cuda", "nvidia-persistenced", "libcuda1")
NVIDIAS_FOR_DEBIAN = [
    *offers("615.71.09-1", *DEBIAN),
    *offers("595.91.07-1", *DEBIAN, "nvidia-kernel-dkms"),
    *offers("580.196.11-1", *DEBIAN, "nvidia-kernel-dkms"),
    *offers(
        "580.178.04-1", *DEBIAN, "nvidia-kernel-dkms", "nvidia-fabricmanager", "libnvidia-nscq"
    ),
]


def request(host, policy, on_offer, removals=False):
    snapshot, wanted = host.snapshot(), host.policy(policy)
    sets = packages.driver_sets(snapshot, on_offer, wanted.driver.source)
    chosen = next(iter(packages.best_drivers(snapshot, wanted, sets)), None)
    asked = chosen and next(Requests(snapshot, wanted, chosen, on_offer).replacing(KERNEL))
    return asked and [each for each in asked if each.endswith("-") == removals]


@pytest.mark.parametrize(
    "policy, module",
    [
        ("{version: '>=590'}", "nvidia-kernel-open-dkms=615.71.09-1"),
        ("{version: '>=590', flavour: proprietary}", "nvidia-kernel-dkms=595.91.07-1"),
        ("{flavour: proprietary}", "nvidia-kernel-dkms=580.178.04-1"),
    ],
)
def test_the_newest_driver_that_suits_is_chosen_and_one_in_range_stays(host, policy, module):
    chosen = request(host, f"driver: {policy}", NVIDIAS_FOR_DEBIAN)
    version = module.partition("=")[2]
    others = ("nvidia-driver-cuda", "nvidia-persistenced", "libcuda1")
    assert set(chosen) == {module, *(f"{name}={version}" for name in others)}


def test_held_packages_that_the_new_driver_has_no_place_for_are_named_for_removal(host):
    host.package("libnvidia-ml1", None)
    assert request(host, "driver: {version: 595}", NVIDIAS_FOR_DEBIAN, removals=True) == []
    assert request(host, "driver: {flavour: proprietary}", NVIDIAS_FOR_DEBIAN, removals=True) == [
        "nvidia-kernel-open-dkms-"
    ]


def test_a_volta_gets_the_proprietary_module_of_its_last_branch(host):
    for bus_id in BUS_IDS:
        add_pci_device(host, bus_id, device="0x1db4")
    chosen = request(host, "driver: {version: '>=580.190'}", NVIDIAS_FOR_DEBIAN)
    assert "nvidia-kernel-dkms=580.196.11-1" in chosen
    assert request(host, "driver: {version: 595}", NVIDIAS_FOR_DEBIAN) is None


def test_fabric_manager_comes_at_the_drivers_version_or_nothing_does(host):
    add_pci_device(host, "0000:05:00.0", device="0x22a3", pci_class="0x068000")
    assert "nvidia-fabricmanager=580.178.04-1" in request(host, "driver:", NVIDIAS_FOR_DEBIAN)
    with pytest.raises(LookupError, match="nvidia-fabricmanager"):
        request(host, "driver: {version: 595}", NVIDIAS_FOR_DEBIAN)


def test_ubuntus_names_carry_the_branch_and_the_sites_extras_follow_it(host):
    host.write("/etc/os-release", 'ID=ubuntu\nVERSION_ID="24.04"\n')
    host.package("libnvidia-encode-580-server", "580.178.04-0ubuntu1")
    version = "595.91.07-0ubuntu0.24.04.1"
    parts = ("libnvidia-compute", "nvidia-utils", "nvidia-compute-utils", "libnvidia-encode")
    names = ["nvidia-dkms-595-server-open", *(f"{part}-595-server" for part in parts)]
    on_offer = offers(version, "nvidia-dkms-590-server-open", *names)
    chosen = request(host, "driver: {source: distribution, version: 595}", on_offer)
    assert set(chosen) == {f"{name}={version}" for name in names}


def test_libraries_and_cudas_metapackage_move_to_nvidias_names_without_a_branch(host):
    host.write("/etc/os-release", 'ID=ubuntu\nVERSION_ID="24.04"\n')
    host.package("libnvidia-gl-580-server", "580.178.04-0ubuntu0.24.04.1")
    host.package("nvidia-open-580", "580.178.04-1ubuntu1")
    names = ("nvidia-dkms-open", "libnvidia-compute", "libnvidia-gl", "nvidia-open")
    chosen = request(host, "driver: {version: 595}", offers("595.58.03-1ubuntu1", *names))
    assert set(chosen) == {f"{name}=595.58.03-1ubuntu1" for name in names}


def test_an_rpm_driver_of_550_gets_nvml(host):
    host.write("/etc/os-release", 'ID=rocky\nVERSION_ID="9.6"\n')
    host.remove("/var/lib/dpkg")
    names = ("kmod-nvidia-open-dkms", "nvidia-driver-cuda", "nvidia-driver-NVML")
    chosen = request(host, "driver: {version: 550}", offers("3:550.163.01-1.el9", *names))
    assert "nvidia-driver-NVML=3:550.163.01-1.el9" in chosen


def test_a_headers_metapackage_that_is_newer_than_the_kernel_is_only_tried(host):
    host.package("linux-image-amd64", "6.12.57-1")
    exact = offers("6.12.57-1", "linux-headers-k")
    newer, same = (offers(each, "linux-headers-amd64") for each in ("6.12.63-1", "6.12.57-1"))
    assert kernel_packages.header_requests(host.snapshot(), ["k"], exact + newer) == [
        ["linux-headers-k", "linux-headers-amd64"],
        ["linux-headers-k"],
    ]
    assert kernel_packages.header_requests(host.snapshot(), [KERNEL], newer + same) == [
        ["linux-headers-amd64=6.12.57-1"]
    ]


@pytest.mark.parametrize(
    "wanted, version", [(None, "1.20.2-1"), ("1.19", "1.19.10-1"), (">=1.21", None)]
)
def test_the_toolkit_comes_as_four_packages_of_one_release(host, wanted, version):
    versions = ("1.19.9-1", "1.19.10-1", "1.20.2-1", "1.20.3-1", "1.22.0~rc.1-1")
    on_offer = [offer for each in versions for offer in offers(each, *TOOLKIT_PACKAGES)]
    on_offer += offers("1.21.0-1", *TOOLKIT_PACKAGES[:3])
    chosen = packages.toolkit_requests(host.snapshot(), wanted and VersionRange(wanted), on_offer)
    assert chosen[:1] == ([[f"{name}={version}" for name in TOOLKIT_PACKAGES]] if version else [])


def test_apts_output_is_read():
    assert parse_policy(
        "nvidia-smi:\n  Installed: 535-1\n  Candidate: 550-2\n  Version table:\n"
        "     580-1 -1\n        500 http://mirror/flat  Packages\n"
        "     550-2 1 (phased 10%)\n"
        "        500 http://mirror/debian trixie/non-free amd64 Packages\n"
        " *** 535-1 100\n        100 /var/lib/dpkg/status\n"
        "libcuda1:\n  Installed: (none)\n  Candidate: 550-2\n  Version table:\n"
        "     550-2 1001\n       1001 http://mirror/flat  Packages\n"
        "transitional libcuda1 550-2\n"
    ) == [
        Offer("nvidia-smi", "580-1", "http://mirror/flat", -1, is_installed=True),
        Offer("nvidia-smi", "550-2", "http://mirror/debian", 1, is_installed=True),
        Offer("libcuda1", "550-2", "http://mirror/flat", 1001, is_transitional=True),
    ]
    assert parse_simulation(
        "Remv a [1]\nInst b [1] (2 Debian:13 [amd64]) []\nInst c (3 x [all])\nConf c (3 x [all])\n"
        "Conf d (4 x [all])\n\nPackage: c\nInstalled-Size: 2\nSize: 700\nProvides: e (= 1), f\n\n"
        "needs a g (>= 1) | h\n"
    ) == [
        Move("a", "1", None, needed=frozenset("gh")),
        Move("b", "1", "2"),
        Move("c", None, "3", 700, 2048, frozenset("ef")),
        Move("d", "4", "4"),
    ]


@pytest.mark.parametrize(
    "url, same",
    [
        ("https://nvidia.github.io/libnvidia-container/stable/deb/$(ARCH)/", True),
        ("http://ops:x@nvidia.github.io/libnvidia-container/stable/deb/amd64", True),
        ("https://nvidia.github.io/libnvidia-container/experimental/deb/amd64", False),
    ],
)
def test_a_source_is_recognised_however_it_is_spelt(host, url, same):
    assert Repository.of("toolkit", None, host.snapshot()).serves(url) is same


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@pytest.mark.parametrize("size", [60, 61, 62])
@pytest.mark.parametrize("header, checksum", [(b"", b""), (b"Version: GnuPG v1\n", b"=abcd\n")])
def test_an_armoured_key_becomes_a_keyring(newline, size, header, checksum):
    key = b"\x99" + bytes(range(size))
    armoured = b"-----BEGIN PGP PUBLIC KEY BLOCK-----\n%s\n%s%s-----END PGP PUBLIC KEY BLOCK-----\n"
    text = (armoured % (header, base64.encodebytes(key), checksum)).replace(b"\n", newline)
    assert binary_key(b"\xef\xbb\xbf" + text, "key") == binary_key(key, "key") == key


@pytest.mark.parametrize("content", [b"", b"<html>404</html>"])
def test_what_is_not_a_key_is_refused(content):
    with pytest.raises(Stop, match="not an OpenPGP public key"):
        binary_key(content, "key")


def test_components_are_added_and_the_rest_of_the_entry_kept():
    one_line = "# site\r\ndeb [trusted=yes] http://m/debian trixie main # ours\r\n"
    assert with_components(one_line, "a.list", {2: ["contrib"]}) == one_line.replace(
        "main", "main contrib"
    )
    deb822 = "Types: deb\nURIs: http://m\nSuites: trixie\ncomponents: main\nSigned-By: /k\n"
    assert with_components(deb822, "a.sources", {1: ["contrib"]}) == deb822.replace(
        "main", "main contrib"
    )


@pytest.mark.parametrize(
    "flavour, module", [("auto", "nvidia-kernel-dkms"), ("open", "nvidia-open-kernel-dkms")]
)
def test_from_debian_the_proprietary_module_is_preferred(host, flavour, module):
    names = ("nvidia-kernel-dkms", "nvidia-open-kernel-dkms", "nvidia-smi")
    policy = f"driver: {{source: distribution, flavour: {flavour}}}"
    assert f"{module}=550.163.01-2" in request(host, policy, offers("550.163.01-2", *names))
