"""The systemd drop-ins that a host should have."""

from gpuready.model import rancher
from gpuready.model.units import unit_files
from gpuready.policy.host import HostPolicy
from gpuready.policy.system import DropIn
from gpuready.snapshot import Snapshot

ORDER_FILE, POLICY_FILE = "50-gpuready-order.conf", "60-gpuready.conf"
DRIVER_UNITS = (
    "gpuready-devices.service",
    "nvidia-persistenced.service",
    "nvidia-fabricmanager.service",
    "nvidia-cdi-refresh.service",
)
_MIG_UNIT = "gpuready-mig.service"
_UNITS = {
    "docker": "docker.service",
    "containerd": "containerd.service",
    "crio": "crio.service",
    "podman": "podman-restart.service",
}


def drop_ins(host: Snapshot, policy: HostPolicy) -> dict[str, DropIn]:
    """By path: the engines' order, then what the policy declares."""
    wanted: dict[str, DropIn] = {
        drop_in_path(unit, ORDER_FILE): {"Unit": {"After": (" ".join(after),)}}
        for unit, after in engine_order(host, policy).items()
    }
    for unit, drop_in in policy.systemd.drop_ins.items():
        wanted[drop_in_path(unit, POLICY_FILE)] = drop_in
    return wanted


def drop_in_path(unit: str, name: str) -> str:
    return f"/etc/systemd/system/{unit}.d/{name}"


def engine_order(host: Snapshot, policy: HostPolicy) -> dict[str, list[str]]:
    """The units that each engine named in the policy should start after."""
    if policy.managed_driver is None:
        return {}
    engines = engine_units(host, policy)
    # Waiting for one of these would be a cycle, which systemd breaks by not starting a unit.
    too_late = {"multi-user.target", "graphical.target", *_UNITS.values(), *engines}
    after = [
        unit
        for unit in DRIVER_UNITS
        if too_late.isdisjoint(unit_files(host, unit).effective("Unit", "After"))
    ]
    return dict.fromkeys(engines, after + [_MIG_UNIT] * (policy.mig is not None))


def engine_units(host: Snapshot, policy: HostPolicy) -> list[str]:
    """The units that start the containers of the policy's engines at boot."""
    units = [unit for name, unit in _UNITS.items() if name in policy.engines.named]
    distribution = policy.engines.rancher
    return units + (rancher.installed_units(host, distribution) if distribution else [])
