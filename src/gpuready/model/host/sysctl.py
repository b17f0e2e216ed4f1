"""Kernel settings: those that are in effect, and those that the next boot applies."""

from collections.abc import Container

from gpuready.collector.topics.host_settings import SYSCTL_FOLDERS, sysctl_path
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.model.host.system import drop_ins_in_effect
from gpuready.parsers.sysctl import parse_sysctl

FORWARDING = "net.ipv4.ip_forward"
_SYNONYMS = {"net.ipv4.conf.all.forwarding": FORWARDING}


def sysctl_now(host: Snapshot, name: str) -> str | None:
    """None if the running kernel has no such setting."""
    text = host.kernel_text(sysctl_path(name))
    return None if text is None else " ".join(text.split())


def sysctl_at_boot(host: Snapshot, name: str, without: Container[str] = ()) -> tuple[str, str]:
    """The last file, in name order, that sets it, and the value. `without` leaves files out."""
    for path, values in reversed(_files(host).items()):
        if path not in without and values.get(name):
            return path, values[name]
    return "", ""


@derived
def _files(host: Snapshot) -> dict[str, dict[str, str]]:
    paths = (path for each in SYSCTL_FOLDERS for path in host.glob(f"{each}/sysctl.d/*.conf"))
    return {path: _values(host.text(path) or "") for path in drop_ins_in_effect(paths)}


def _values(text: str) -> dict[str, str]:
    values = {name: " ".join(value.split()) for name, value in parse_sysctl(text).items()}
    return values | {_SYNONYMS[name]: values[name] for name in _SYNONYMS.keys() & values.keys()}
