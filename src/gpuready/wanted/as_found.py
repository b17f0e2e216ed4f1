"""The parts of a policy that would ask other hosts to be like this one.

Only named settings are taken, and never a free-form one such as a proxy, a log option or an
environment: masking finds most secrets, and a policy must hold none.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from gpuready.collector.engine_table import STANDALONE
from gpuready.collector.masks import MASK
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.cluster import rancher
from gpuready.model.cluster.kubelet import runtime_in_use
from gpuready.model.cluster.pod_runtimes import handlers_on_disk
from gpuready.model.driver import driver
from gpuready.model.engines import docker, podman, toolkit
from gpuready.model.engines.engine import model_of
from gpuready.model.hardware import parts as machine
from gpuready.model.hardware import pcie, rdma
from gpuready.model.hardware.gpus import driver_gpus, pci_gpus, smi_report
from gpuready.model.host import boot, modprobe
from gpuready.model.host.system import cgroup_version, in_container
from gpuready.model.settings import changed_toolkit_keys
from gpuready.model.sharing import mig
from gpuready.parsers.proc import argument_name
from gpuready.wanted.packages import installed_sets

_DOCKER_KEYS = ("live-restore", "default-shm-size")
_GPU_ARGUMENTS = {
    *("iommu", "iommu.passthrough", "intel_iommu", "amd_iommu", "pci", "numa_balancing"),
    *("default_hugepagesz", "hugepagesz", "hugepages", "memhp_default_state"),
}


class Part(NamedTuple):
    section: str
    key: str | None
    """None for the keys that the section starts with, and that its other parts depend on."""
    values: Sequence[Any]
    """Alternatives, the most telling first."""


def parts(host: Snapshot) -> list[Part]:
    """What cannot be read is left out."""
    found: list[Part] = []
    for read in (_gpus, _hardware, _driver, _toolkit, _engines, _cgroup, _kernel, _mig):
        with suppress(Unknown):
            for part in read(host):
                if MASK not in repr(part.values):
                    found.append(part)
    return found


def _gpus(host: Snapshot) -> Iterator[Part]:
    if count := len(pci_gpus(host) or driver_gpus(host)):
        yield Part("gpus", "count", [count])
    names = {gpu.name for gpu in driver_gpus(host)} - {"", "Unknown"}
    if len(names) == 1:
        yield Part("gpus", "model", [*names])


def _hardware(host: Snapshot) -> Iterator[Part]:
    """The power limit and the ECC mode are left out: naming them would have `apply` set them."""
    found, links = machine.parts(host), pcie.gpu_links(host).values()
    rate = min((int(port.rate or 0) for port in rdma.fastest_ports(host)), default=0)
    values = {
        "cpus": found.cpus,
        "memory_gib": found.memory_gib,
        # A cloud attaches its volumes as NVMe drives, and they come and go.
        "nvme_drives": 0 if machine.is_guest(host) else found.working_drives,
        "pcie_generation": min((each.max_generation or 0 for each in links), default=0),
        "pcie_width": min((each.width or 0 for each in links), default=0),
        # With any front-end port that is as fast, or that one would stand in for a lost rail.
        "rdma_ports": len(rdma.ports_at(host, rate)) if rate else 0,
        "rdma_rate": rate,
    }
    if not in_container(host) and (known := {key: n for key, n in values.items() if n}):
        yield Part("hardware", None, [known])


def _driver(host: Snapshot) -> Iterator[Part]:
    version = driver.installed_version(host) or driver.loaded_version(host)
    if version is None:
        return
    start: dict[str, Any] = {"version": str(version)}
    if module := driver.loaded_driver(host):
        start["flavour"] = module.flavour
    if not driver.owns_its_modules(host):
        yield Part("driver", None, [{"managed": False} | start])
        return
    with suppress(Unknown):
        if any(gpu.text("persistence_mode") == "Disabled" for gpu in smi_report(host).gpus):
            start["persistence"] = False
    packaged = [] if driver.runfile_traces(host) else installed_sets(host)
    sources = _likeliest(host, {source for each in packaged for source in each.scheme["sources"]})
    managed = [{"source": each} | start for each in (*sources, "existing")]
    # The source stays, so that taking out one line hands the driver to gpuready.
    yield Part("driver", None, [*managed, {"managed": False} | managed[0]])
    options = modprobe.options(host, "nvidia").items()
    # The others are paths and lists of one host's GPUs.
    if numbers := {
        name: each.value
        for name, each in options
        if name.startswith("NVreg_") and each.value.isalnum()
    }:
        yield Part("driver", "options", [numbers])
    at_boot = (name.replace("_", "-") for name in modprobe.loaded_at_boot(host))
    if modules := [name for name in at_boot if name.startswith("nvidia-") and name != "nvidia-uvm"]:
        yield Part("driver", "modules", [modules])


def _likeliest(host: Snapshot, sources: set[str]) -> list[str]:
    """Where both name their packages alike, only a distribution's revision names its release."""
    versions = " ".join(each.version for each in driver.driver_packages(host))
    is_distributions = "ubuntu0." in versions or "deb1" in versions
    return sorted(sources, key=lambda source: (source == "distribution") != is_distributions)[:1]


def _toolkit(host: Snapshot) -> Iterator[Part]:
    version = toolkit.toolkit_version(host) if toolkit.toolkit_packages(host) else None
    if version is None:
        return
    yield Part("toolkit", None, [{"version": str(version)}, {}])
    keys = changed_toolkit_keys(host)
    keys.pop("nvidia-container-cli.environment", None)
    if keys:
        yield Part("toolkit", "config", [keys])


def _engines(host: Snapshot) -> Iterator[Part]:
    defaults = []
    if docker.is_installed(host):
        with suppress(Unknown):
            written = docker.file_settings(host)
            chosen = {key: written[key] for key in _DOCKER_KEYS if key in written}
            yield Part("engines", "docker", [{"settings": chosen}] * bool(chosen) + [{}])
            defaults.append(docker.defaults_to_nvidia(docker.effective_settings(host)))
    in_use = runtime_in_use(host)
    runtimes = [each.name for each in STANDALONE if model_of(each.name).is_installed(host)]
    for name in [in_use] if in_use in rancher.TITLES else runtimes:
        handlers = handlers_on_disk(host, name)
        # Docker brings a containerd that no pod uses.
        if handlers and handlers.nvidia:
            yield Part("engines", name, [{}])
            defaults.append(bool(handlers.default and handlers.default.is_nvidia))
    if podman.is_installed(host):
        yield Part("engines", "podman", [{}])
    if defaults and all(defaults):
        yield Part("engines", "default_runtime", ["nvidia"])


def _cgroup(host: Snapshot) -> Iterator[Part]:
    if not in_container(host):
        yield Part("cgroup", "version", [cgroup_version(host)])


def _kernel(host: Snapshot) -> Iterator[Part]:
    running = () if in_container(host) else boot.running_arguments(host)
    if arguments := [each for each in running if argument_name(each) in _GPU_ARGUMENTS]:
        yield Part("kernel", "arguments", [arguments])


def _mig(host: Snapshot) -> Iterator[Part]:
    def layout(gpu: mig.MigGpu) -> list[str] | str:
        counts = Counter(each.profile for each in mig.instances(host, gpu)).items()
        return [name if count == 1 else f"{name} x{count}" for name, count in counts] or "off"

    layouts = {str(gpu.smi.index): layout(gpu) for gpu in mig.gpus(host).values() if gpu.is_capable}
    if any(each != "off" for each in layouts.values()):
        first, *others = layouts.values()
        is_one = all(each == first for each in others)
        yield Part("mig", None, [{"layout": first} if is_one else {"gpus": layouts}])
