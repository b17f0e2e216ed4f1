"""pyinfra facts, for a site's own deploy. Each takes a snapshot, and changes nothing."""

import contextlib
import shlex
import uuid
from dataclasses import asdict
from typing import Any, TypeVar

from pyinfra.api import FactBase, Host, State, StringCommand
from pyinfra.api.exceptions import FactProcessError

from gpuready.errors import Unknown
from gpuready.evidence.framing import snapshot_in
from gpuready.evidence.request import Request
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.driver import driver
from gpuready.model.hardware.gpus import pci_gpus, smi_report
from gpuready.model.sharing.mig import MigGpu
from gpuready.parsers.nvidia_smi import SmiGpu
from gpuready.policy.host import BASELINE
from gpuready.remote.bundle import collector_script
from gpuready.runner.host_data import GivenPolicy, as_deploy_error, policy_for, time_limit_of
from gpuready.runner.terms import builtin_suite
from gpuready.suite.run import HostEvidence

__all__ = ["Driver", "Findings", "Gpus"]

Value = TypeVar("Value")


class _FromSnapshot(FactBase[Value]):
    """What cannot be read fails the fact, and so the host: it never passes for absent."""

    def check_preconditions(self, state: State, host: Host) -> None:
        """The only hook that is told which host is asked."""
        self._host = host

    def command(self) -> str:
        return self._command({})

    def process(self, output: list[str]) -> Value:
        try:
            return self.read(snapshot_in("\n".join(output)))
        except Unknown as error:
            raise FactProcessError(str(error)) from None

    def read(self, host: Snapshot) -> Value:
        raise NotImplementedError

    def _command(self, request: Request) -> str:
        with as_deploy_error():
            request = request | {"time_limit": time_limit_of(self._host)}
        # A fact's command has no stdin and is one argument, which Linux caps at 128 KiB.
        path = shlex.quote(f"{self._host.get_temp_dir_config()}/gpuready-{uuid.uuid4().hex}")
        # If this fails, so does the fact's command, which pyinfra reports.
        with contextlib.suppress(OSError):
            upload = StringCommand(f"set -C; umask 077; cat >{path}")
            self._host.run_shell_command(upload, _stdin=collector_script(request))
        # pyinfra would take no output for the fact's default.
        return f"echo; exec <{path}; rm -f {path}; sh -s"


class Gpus(_FromSnapshot[list[dict[str, Any]]]):
    """The NVIDIA GPUs on the PCI bus. What nvidia-smi does not say of one is None."""

    def read(self, host: Snapshot) -> list[dict[str, Any]]:
        reported: dict[str, SmiGpu] = {}
        with contextlib.suppress(Unknown):
            reported = {gpu.bus_id: gpu for gpu in smi_report(host).gpus}
        return [
            {"bus_id": each.bus_id, "device_id": f"{each.device_id:04x}", "bound_to": each.driver}
            | _details(reported.get(each.bus_id))
            for each in pci_gpus(host)
        ]


def _details(gpu: SmiGpu | None) -> dict[str, Any]:
    return {
        "index": gpu and gpu.index,
        "minor": gpu and gpu.minor,
        "uuid": gpu and gpu.uuid,
        "name": gpu and gpu.name,
        "memory_mib": gpu and gpu.number("fb_memory_usage/total"),
        "mig": gpu and MigGpu(gpu).is_on,
    }


class Driver(_FromSnapshot[dict[str, str | None]]):
    """The versions `installed` and `loaded`, and the loaded `flavour`. None stands for none."""

    def read(self, host: Snapshot) -> dict[str, str | None]:
        installed, loaded = driver.installed_version(host), driver.loaded_driver(host)
        return {
            "installed": str(installed) if installed else None,
            "loaded": str(loaded.version) if loaded else None,
            "flavour": loaded.flavour if loaded else None,
        }


class Findings(_FromSnapshot[dict[str, dict[str, Any]]]):
    """The built-in checks' findings by id, with the fields that they have in a JSON report.

    `policy` is a path or a dict. By default it is the host's `gpuready_policy`, or the baseline.
    """

    def command(self, policy: GivenPolicy | None = None) -> str:
        with as_deploy_error():
            self._policy = policy_for(self._host, policy) or BASELINE
        return self._command({"units": self._policy.unit_names})

    def read(self, host: Snapshot) -> dict[str, dict[str, Any]]:
        evidence = HostEvidence(self._host.name, self._host.groups, self._policy, host)
        return {each.id: asdict(each) for each in builtin_suite().judge_one(evidence).findings}
