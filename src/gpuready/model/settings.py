"""A small table of the versions and settings by which hosts are compared.

It leaves out what is meant to differ between hosts or from minute to minute, and any free-form
setting of an engine, which could hold a secret.
"""

import json
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from gpuready import vendor
from gpuready.collector.engine_table import STANDALONE
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.findings import Settings
from gpuready.model.cluster import kubelet
from gpuready.model.driver import driver, fabric
from gpuready.model.engines import toolkit
from gpuready.model.engines.engine import model_of
from gpuready.model.hardware import gpus, rdma
from gpuready.model.hardware.parts import parts
from gpuready.model.host import boot, modprobe, system
from gpuready.model.os_release import os_release
from gpuready.model.sharing import mig
from gpuready.parsers.proc import argument_name
from gpuready.text.listing import distinct

MAX_VALUE_LENGTH = 200
ENGINE_VERSIONS = {f"{engine.name}.version": engine.title for engine in STANDALONE}
_OF_ONE_HOST = {
    *("BOOT_IMAGE", "BOOTIF", "initrd", "root", "resume", "resume_offset", "ostree", "ds"),
    *("ip", "ifname", "hostname", "systemd.hostname", "systemd.machine_id"),
    *("rd.luks.name", "rd.luks.uuid", "rd.lvm.lv", "rd.md.uuid"),
}


def settings(host: Snapshot) -> Settings:
    """What is not set or not installed has no entry."""
    return {key: value for name in _READERS for key, value in _below(host, name).items()}


@derived
def _below(host: Snapshot, name: str) -> Settings:
    try:
        found = _READERS[name](host)
        values = found if isinstance(found, Mapping) else {"": found}
        return {
            f"{name}.{key}" if key else name: _text(value)[:MAX_VALUE_LENGTH]
            for key, value in values.items()
            if value is not None
        }
    except Exception:  # The checks say why. One odd host must not cost the fleet's report.
        return {name: None}


def _text(value: Any) -> str:
    return (
        json.dumps(value, sort_keys=True) if isinstance(value, bool | list | dict) else str(value)
    )


def _of_each_gpu(*paths: str) -> Callable[[Snapshot], str | None]:
    return lambda host: distinct(gpu.text(*paths) for gpu in gpus.smi_report(host).gpus)


def _model(host: Snapshot) -> str | None:
    names = distinct(gpu.name for gpu in gpus.driver_gpus(host) if gpu.name != "Unknown")
    return names or _of_each_gpu("product_name")(host)


def _mig(host: Snapshot) -> str | None:
    def layout(gpu: mig.MigGpu) -> str:
        counts = sorted(Counter(map(str, mig.instances(host, gpu))).items(), reverse=True)
        listed = ", ".join(f"{profile} x{count}" for profile, count in counts)
        return f"[{listed}]" if gpu.is_on else "off"

    return distinct(layout(gpu) for gpu in mig.gpus(host).values() if gpu.is_capable)


def _hardware(host: Snapshot) -> dict[str, object]:
    found, ports = parts(host), rdma.active_ports(host)
    if not found.cpus:
        raise Unknown("the snapshot does not show the host's parts")
    # Two figures, since the kernels of alike hosts keep slightly different amounts.
    memory = found.memory_gib and f"about {float(f'{found.memory_gib:.2g}'):.0f} GiB"
    return {
        "cpus": found.cpus,
        "memory": memory,
        "nvme-drives": found.working_drives,
        "rdma-ports": len(ports),
        "rdma-rate": distinct(f"{port.rate:g} Gb/s" for port in ports if port.rate),
        "rdma-firmware": distinct(each.firmware for each in rdma.adapters(host)),
    }


def _kernel_arguments(host: Snapshot) -> dict[str, str]:
    values: dict[str, list[str]] = {}
    for argument in boot.running_arguments(host):
        if (name := argument_name(argument)) and name not in _OF_ONE_HOST:
            values.setdefault(name, []).append(argument.partition("=")[2] or "set")
    return {name: " ".join(dict.fromkeys(each)) for name, each in values.items()}


def _driver_options(host: Snapshot) -> dict[str, str]:
    arguments = boot.running_arguments(host) if host.live else ()
    return {name: each.value for name, each in modprobe.options(host, "nvidia", arguments).items()}


def changed_toolkit_keys(host: Snapshot) -> dict[str, Any]:
    """The keys of config.toml that do not have their default."""
    defaults = vendor.table("toolkit_keys")["defaults"]
    return {key: got for key, got in toolkit.toolkit_config(host).items() if got != defaults[key]}


def _version(is_there: Callable[[Snapshot], bool], read: Callable[[Snapshot], object]) -> Any:
    def version(host: Snapshot) -> object:
        if not is_there(host):
            return None
        if found := read(host):
            return found
        raise Unknown("it is installed, and states no version")

    return version


def _engine_readers(name: str) -> dict[str, Callable[[Snapshot], Any]]:
    model = model_of(name)
    return {
        f"{name}.version": _version(model.is_installed, model.version),
        f"{name}.config": model.compared_settings,
    }


# A reader gives one value, or a mapping of the names below its own.
_READERS: dict[str, Callable[[Snapshot], Any]] = {
    "gpus.model": _model,
    "gpus.pci-id": lambda host: distinct(f"{gpu.device_id:04x}" for gpu in gpus.pci_gpus(host)),
    "gpus.count": lambda host: len(gpus.pci_gpus(host) or gpus.driver_gpus(host)),
    "gpus.vbios": _of_each_gpu("vbios_version"),
    "gpus.link-width": _of_each_gpu("pci/pci_gpu_link_info/link_widths/current_link_width"),
    # The current generation drops whenever a GPU is idle.
    "gpus.link-generation": _of_each_gpu("pci/pci_gpu_link_info/pcie_gen/max_link_gen"),
    "gpus.ecc": _of_each_gpu("ecc_mode/current_ecc"),
    "gpus.persistence": _of_each_gpu("persistence_mode"),
    "gpus.compute-mode": _of_each_gpu("compute_mode"),
    "gpus.power-limit": _of_each_gpu(
        "gpu_power_readings/current_power_limit", "power_readings/power_limit"
    ),
    "gpus.mig": _mig,
    "hardware": _hardware,
    "driver.loaded": driver.loaded_version,
    "driver.installed": driver.installed_version,
    "driver.flavour": lambda host: getattr(driver.loaded_driver(host), "flavour", None),
    "driver.options": _driver_options,
    "fabric-manager.version": fabric.manager_version,
    "system.release": lambda host: os_release(host).name,
    "kernel.release": system.running_kernel,
    "kernel.arguments": _kernel_arguments,
    "cgroup.version": system.cgroup_version,
    "toolkit.version": _version(toolkit.is_installed, toolkit.toolkit_version),
    "toolkit.config": changed_toolkit_keys,
    **{name: read for engine in STANDALONE for name, read in _engine_readers(engine.name).items()},
    "kubelet.version": kubelet.kubelet_version,
}
