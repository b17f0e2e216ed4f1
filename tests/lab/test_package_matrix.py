"""Starting states against policies, with real apt, dnf and DKMS, on archives that move on.

Each case ends compliant and unchanged by a second run, or is refused before any change with a cure.
The test then does what the refusal says. A routine update must leave the next boot a module.
"""

import re

import pytest

from gpuready.text.versions import Version, VersionRange, natural_order

from .package_archive_host import JUDGED, ArchiveHost
from .package_archives import DATES
from .package_archives.contents import BREAKS_BUILD

pytestmark = pytest.mark.fills_a_core
extended = pytest.mark.extended
APT = "apt-get update && apt-get install --no-install-recommends"
DGX_PIN = "Package: *nvidia* cuda-drivers*\nPin: origin nvidia.invalid\nPin-Priority: -1\n"
AT_570 = "Package: *nvidia*\nPin: version 570*\nPin-Priority: 990\n"
FABRIC = "nvidia-fabricmanager-{0} libnvidia-nscq-{0}"
SIGNED = (
    "linux-generic linux-modules-nvidia-580-server-open-generic"
    f" nvidia-headless-no-dkms-580-server-open nvidia-utils-580-server {FABRIC.format(580)}"
)

#: The system, whether it has NVIDIA's source, and how it was set up at the earlier date.
STATES = {
    "bare-22.04": ("22.04", False, ":"),
    "bare-24.04": ("24.04", False, ":"),
    "server-570": (
        "24.04",
        False,
        f"{APT} linux-generic nvidia-headless-570-server nvidia-utils-570-server"
        f" libnvidia-encode-570-server libnvidia-gl-570-server {FABRIC.format(570)}",
    ),
    "server-580-open-22.04": (
        "22.04",
        False,
        f"{APT} gcc-12 linux-generic-hwe-22.04 && apt-get install"
        f" nvidia-headless-580-server-open nvidia-utils-580-server {FABRIC.format(580)}",
    ),
    "server-580-lacking": (
        "24.04",
        True,
        f"{APT} linux-generic nvidia-dkms-580-server-open libnvidia-compute-580-server"
        " nvidia-compute-utils-580-server",
    ),
    "signed": ("24.04", False, f"{APT} {SIGNED}"),
    "signed-22.04": (
        "22.04",
        False,
        f"{APT} linux-modules-nvidia-580-server-6.8.0-86-generic nvidia-utils-580-server"
        f" nvidia-headless-no-dkms-580-server {FABRIC.format(580)}",
    ),
    "signed-desktop": (
        "24.04",
        False,
        f"{APT} linux-generic linux-modules-nvidia-580-open-generic nvidia-driver-580-open",
    ),
    "dgx-pins": (
        "24.04",
        True,
        f"printf '{DGX_PIN}' >/etc/apt/preferences.d/dgx && {APT} {SIGNED}",
    ),
    "nvidia-580": (
        "24.04",
        True,
        f"{APT} linux-generic nvidia-dkms-580-open libnvidia-encode-580 libnvidia-gl-580",
    ),
    "pinned-580": ("24.04", True, f"{APT} nvidia-driver-pinning-580 linux-generic"),
    "cuda": (
        "24.04",
        True,
        f"printf '{AT_570}' >/etc/apt/preferences && {APT} linux-generic cuda"
        " && rm /etc/apt/preferences",
    ),
    "bare-rocky": ("rocky", False, ":"),
    "rpm-550": (
        "rocky",
        True,
        "dnf module enable nvidia-driver:550-dkms && dnf install kmod-nvidia-latest-dkms"
        " nvidia-driver-cuda nvidia-driver-NvFBCOpenGL",
    ),
    "rpm-cuda": (
        "rocky",
        True,
        "dnf module enable nvidia-driver:580-open && dnf install cuda-runtime-13-0",
    ),
    "rpm-precompiled": (
        "rocky",
        True,
        "dnf module enable nvidia-driver:580-open && dnf install nvidia-driver-cuda"
        " kmod-nvidia-open-580.95.05-5.14.0-570.12.1",
    ),
}
# NVIDIA's cuda-keyring package prefers its repository in this way.
PREFER_NVIDIA = "Package: *\nPin: origin nvidia.invalid\nPin-Priority: 600\n"

POLICIES = {
    "distribution": {"source": "distribution"},
    "distribution-570": {"source": "distribution", "version": 570},
    "signed-open": {"source": "distribution", "build": "prebuilt", "flavour": "open"},
    "nvidia-580-proprietary": {"version": 580, "flavour": "proprietary"},
    "nvidia-595": {"version": 595},
    "at-least-580.126": {"source": "distribution", "version": ">=580.126.09,<590"},
    "nvidia": {},
    "nvidia-550": {"version": 550},
    "precompiled": {"build": "prebuilt", "flavour": "open"},
    "at-least-580.126-precompiled": {"build": "prebuilt", "version": ">=580.126.09,<590"},
}
#: Each state's policy at the earlier date and at the later. All pairs would take an hour.
MATRIX = {
    "server-570": ("nvidia-580-proprietary", "distribution"),
    "signed": ("nvidia-580-proprietary", "at-least-580.126"),
    "cuda": ("nvidia-580-proprietary", "at-least-580.126"),
    "rpm-precompiled": ("nvidia", "at-least-580.126-precompiled"),
    "rpm-cuda": ("nvidia-550", "nvidia-595"),
    "signed-desktop": ("distribution", "nvidia-595"),
    "nvidia-580": ("signed-open", "nvidia-595"),
    "server-580-open-22.04": ("distribution-570", "signed-open"),
    "bare-rocky": ("precompiled", "nvidia-550"),
    "rpm-550": ("precompiled", "nvidia-580-proprietary"),
    "bare-24.04": ("nvidia-595", "signed-open"),
    "bare-22.04": ("signed-open", "nvidia"),
    "signed-22.04": ("signed-open", "distribution"),
    "dgx-pins": ("nvidia", "distribution-570"),
    "pinned-580": ("distribution-570", "nvidia"),
    "server-580-lacking": ("nvidia-580-proprietary", "nvidia-595"),
}


@pytest.fixture(scope="module")
def layers(lab_tools, tmp_path_factory):
    """Makes each system, and each starting state on top of it, once."""
    made = {}

    def layer(name, system, below, set_up):
        if name not in made:
            folder = tmp_path_factory.mktemp(name)
            with ArchiveHost.on(folder, system, below) as host:
                set_up(host)
            made[name] = folder / "upper"
        return [made[name], *below]

    def of(state):
        system, has_source, script = STATES[state]

        def set_up(host):
            if has_source:
                host.add_nvidias_source()
            if has_source and host.format == "deb":
                host.chroot.write("/etc/apt/preferences.d/cuda-repository-pin-600", PREFER_NVIDIA)
            host.shell(script)

        return layer(state, system, layer(system, system, [], lambda _: None), set_up)

    return of


@pytest.fixture
def start(layers, tmp_path, request):
    def started(state, date="earlier", driver=None):
        manager = ArchiveHost.on(tmp_path, STATES[state][0], layers(state))
        host = manager.__enter__()
        request.addfinalizer(lambda: manager.__exit__(None, None, None))
        host.move_to(date)
        del host.policy["toolkit"]
        host.want(driver or {})
        return host

    return started


def said(result, kind):
    return "\n".join(step["summary"] for step in result["steps"] if step["kind"] == kind)


def libraries(host):
    paths = (
        path
        for folder in ("lib/x86_64-linux-gnu", "lib64")
        for path in host.path(f"/usr/{folder}").glob("lib*.so.5[0-9][0-9].*")
    )
    return dict(path.name.split(".so.") for path in paths)


def next_module(host, field="version"):
    kernels = [path.name.removeprefix("vmlinuz-") for path in host.path("/boot").glob("vmlinuz-*")]
    kernel = max(kernels, key=natural_order)
    return host.shell(f"modinfo -F {field} -k {kernel} nvidia", check=False).strip()


def refusal(host):
    """Applies the policy. If it is refused, nothing has changed."""
    before = host.state()
    host.result = host.gpuready("apply")
    if stop := said(host.result, "stopped"):
        assert host.changed_since(before) == [], stop
    return stop


def follow(host, stop):
    """Does the first thing that the refusal says, as far as a reader can."""
    driver = {key: value for key, value in host.policy["driver"].items() if key != "mirror"}
    on_offer = re.search(r"there are ([\d.]+) (\w+)", stop)
    if pin := re.search(r"remove the pin from (\S+?),? ", stop):
        host.path(pin[1]).unlink()
    elif on_offer and "driver.version" in stop:
        flavour = {"flavour": on_offer[2]} if "flavour" in driver else {}
        host.want(driver | {"version": on_offer[1]} | flavour)
    else:
        command = re.search(r"`([^`]+)`", stop)
        assert command, f"no cure in: {stop}"
        host.shell(command[1])


def settle(host):
    """Returns the refusals on the way to a host that is compliant, and stays as it is."""
    stops = []
    had = libraries(host)
    while stop := refusal(host):
        stops.append(stop)
        assert len(stops) <= 3, "\n".join(stops)
        follow(host, stop)
        had = libraries(host)
    before, changes = host.state(), host.result
    second = host.gpuready("apply")
    assert second["steps"] == [], (second["steps"], changes["steps"])
    assert host.changed_since(before) == []
    judged = [each for each in second["findings"] if JUDGED.match(each["id"])]
    assert [each for each in judged if each["outcome"] not in ("pass", "skip")] == []
    assert "packages.driver-held" in {each["id"] for each in judged if each["outcome"] == "pass"}

    has = libraries(host)
    assert has.keys() >= {*had, "libcuda", "libnvidia-ml", "libnvidia-cfg", "libnvidia-nscq"}
    [version] = set(has.values())
    assert Version.of(version) in VersionRange(str(host.policy["driver"].get("version", ">0")))
    assert next_module(host) == version
    flavour = "open" if "GPL" in next_module(host, "license") else "proprietary"
    assert host.policy["driver"].get("flavour", flavour) == flavour
    return stops


def update_routinely(host):
    version = libraries(host)["libcuda"]
    host.move_to("later")
    update = (
        "apt-get update && apt-get dist-upgrade"
        if host.format == "deb"
        else "dnf upgrade --refresh"
    )
    host.shell(update)
    assert (next_module(host), set(libraries(host).values())) == (version, {version})


@extended
@pytest.mark.parametrize(
    "state, date, policy",
    [
        pytest.param(state, date, POLICIES[policy], id=f"{state}/{policy}/{date}")
        for state, policies in MATRIX.items()
        for date, policy in zip(DATES, policies, strict=True)
    ],
)
def test_each_case_settles(start, state, date, policy):
    host = start(state, date, policy)
    settle(host)
    update_routinely(host)


def test_signed_modules_outlast_a_routine_update_and_follow_a_chosen_one(start):
    host = start("bare-24.04", driver={"source": "distribution", "build": "prebuilt"})
    assert settle(host) == []
    assert {"linux-modules-nvidia-580-server-open-generic", "linux-image-generic"} <= host.held()
    update_routinely(host)

    host.shell("apt-get install --allow-change-held-packages linux-image-generic")
    [step] = [each for each in host.gpuready("plan")["steps"] if "download" in each["summary"]]
    move = "580.95.05-0ubuntu0.24.04.3 -> 580.126.20-0ubuntu0.24.04.1"
    assert f"~ nvidia-utils-580-server {move}\n" in step["diff"]
    assert settle(host) == []
    assert next_module(host) == "580.126.20"
    assert "linux-image-generic" in host.held()
    log = [each["summary"] for each in host.gpuready("history")["changes"][-1]["log"]]
    assert any("nvidia-utils-580-server" in line and move in line for line in log), log


def test_a_module_that_does_not_build_leaves_the_old_one_and_cuda_moves_with_the_next(start):
    host = start("cuda", "later", {"version": 595})
    host.chroot.write(BREAKS_BUILD, "595.58.03\n")
    assert "error: the kernel has changed" in refusal(host)
    assert next_module(host) == "570.195.03"
    host.path(BREAKS_BUILD).unlink()
    assert settle(host) == []
    assert {"cuda-12-8 12.8.1-1 ii ", "nvidia-open 595.58.03-1ubuntu1 hi "} <= {*host.installed()}


@extended
def test_the_kernels_own_compiler_is_installed_and_used(start):
    host = start("bare-22.04", driver={"source": "distribution"})
    # Without this file DKMS does as its older releases do, and leaves the build with `cc`.
    host.chroot.write("/etc/dpkg/dpkg.cfg.d/lab", "path-exclude=/usr/src/*/.config\n")
    assert settle(host) == []
    assert "gcc-12" in said(host.result, "change")


@extended
def test_a_branch_that_has_become_transitional_is_refused(start):
    host = start("bare-24.04", "later", {"source": "distribution", "version": 570})
    [stop] = settle(host)
    assert "branch 570 has ended" in stop


@extended
def test_a_host_that_transitional_packages_moved_is_healthy(start):
    host = start("server-570", "later", {"source": "distribution"})
    host.shell("apt-get update && apt-get dist-upgrade")
    assert "nvidia-dkms-570-server 570.211.01-0ubuntu1.24.04.1 ii " in host.installed()
    assert settle(host) == []
    assert next_module(host) == "580.126.20"


@extended
@pytest.mark.parametrize("date, version", [("earlier", "580.95.05"), ("later", "580.126.20")])
def test_missing_parts_come_from_the_drivers_own_origin(start, date, version):
    host = start("server-580-lacking", date, {"version": 580})
    assert settle(host) == []
    driver = [row.split() for row in host.installed() if "nvidia" in row]
    assert all(row[1].startswith(f"{version}-0ubuntu0.24.04") for row in driver), driver
    assert ("upgrade" in said(host.result, "change")) == (date == "later")


@extended
@pytest.mark.parametrize("state, file", [("dgx-pins", "dgx"), ("pinned-580", "nvidia-driver-pin")])
def test_a_sites_pin_binds(start, state, file):
    host = start(state, "later", {"version": 595})
    host.shell("apt-get update")
    assert f"/etc/apt/preferences.d/{file}" in said(host.gpuready("plan"), "stopped")
    [stop] = settle(host)
    assert "rules out" in stop


@extended
def test_an_rpm_driver_of_550_gets_nvml_and_its_libraries_follow_their_renaming(start):
    host = start("rpm-550", "later")
    assert settle(host) == []
    assert "nvidia-driver-NVML 550.163.01" in host.installed()
    host.want({"version": 595})
    [step] = [each for each in host.gpuready("plan")["steps"] if "download" in each["summary"]]
    assert "+ libnvidia-fbc 3:595.58.03-1.el9\n" in step["diff"]
    assert settle(host) == []


@extended
@pytest.mark.parametrize("state", ["nvidia-580", "bare-rocky"])
def test_the_toolkit_moves_as_one(start, state):
    host = start(state, "later")
    mirror = host.nvidia_mirror | {"url": "http://toolkit.invalid/{format}/toolkit"}
    del host.policy["driver"]
    for version in ("1.20.2", "1.19.1"):
        host.policy["toolkit"] = {"mirror": mirror, "version": version}
        assert refusal(host) == ""
        rows = [row.split() for row in host.installed() if "nvidia-container" in row]
        assert [row[1].partition("-")[0] for row in rows] == [version] * 4
