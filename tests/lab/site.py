"""An operator's folder for one lab guest, and the commands that they would run in it."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from . import shell
from .guest import Guest, Image
from .image import Repository
from .prepared import prepared

CHECKOUT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(sys.executable).parent
# Generous, because an emulated guest on a busy machine is slow.
TIME_LIMIT = ("--time-limit", "120", "--connect-timeout", "60")


def full_policy(repository: Repository) -> dict:
    key = str(repository.key_file)
    return {
        "driver": {
            "version": "580",
            "cuda": "12.8",
            "options": {"NVreg_EnableStreamMemOPs": 1},
            "modules": ["nvidia-peermem"],
            "mirror": {"url": repository.driver_url, "key": key},
        },
        "toolkit": {
            "version": "1.20",
            "config": {"nvidia-container-runtime.log-level": "debug"},
            "mirror": {"url": repository.toolkit_url, "key": key},
        },
        "engines": {"docker": {"settings": {"default-shm-size": "1G"}}, "containerd": {}},
        "cgroup": {"version": 2, "driver": "systemd"},
        "kernel": {"arguments": ["transparent_hugepage=madvise"]},
        "systemd": {"drop_ins": {"docker.service": {"Service": {"LimitMEMLOCK": "infinity"}}}},
        "gpus": {"count": 2, "model": "H100"},
    }


class Site:
    """Change `policy` at will: it is written out before each command."""

    def __init__(self, folder: Path, guest: Guest, repository: Repository) -> None:
        self.folder = folder
        self.guest = guest
        self.policy = full_policy(repository)
        self.verifies = False
        """Whether the gate and preflight verify, which takes an emulated guest minutes."""
        self.policy_file = folder / "policy.yaml"
        self.inventory = guest.write_inventory(
            folder / "inventory.py", gpuready_policy=str(self.policy_file)
        )

    def gpuready(self, command: str, *arguments: str, check: bool = True) -> shell.Result:
        argv = [PROGRAMS / "gpuready", command, self.inventory, *TIME_LIMIT, *arguments]
        if command in ("apply", "rollback", "preflight") and not self.verifies:
            argv.append("--no-verify")
        return self._run(argv, check)

    def apply(self, *arguments: str, check: bool = True) -> shell.Result:
        return self.gpuready("apply", "--yes", *arguments, check=check)

    def pyinfra(self, deploy: str, *arguments: str, check: bool = True) -> shell.Result:
        argv = [PROGRAMS / "pyinfra", self.inventory, deploy, "--data", "gpuready_time_limit=120"]
        if not self.verifies:
            argv += ["--data", "gpuready_verify=false"]
        return self._run([*argv, *arguments], check)

    def plan(self, *arguments: str) -> list[dict]:
        return self._host("plan", *arguments)["steps"]

    def findings(self, *arguments: str, command: str = "check") -> dict[str, dict]:
        return {each["id"]: each for each in self._host(command, *arguments)["findings"]}

    def problems(self, *arguments: str) -> dict[str, dict]:
        """The findings that fail or are unknown, by id."""
        findings = self.findings(*arguments).items()
        return {id: each for id, each in findings if each["outcome"] in ("fail", "unknown")}

    def _host(self, command: str, *arguments: str) -> dict:
        result = self.gpuready(command, "--format", "json", *arguments, check=False)
        assert result.stdout, result.stderr
        return json.loads(result.stdout)["hosts"][0]

    def drain_by_commands(self, also: str = "") -> Path:
        """Returns the file that gets a line for each drain and resume, ending in `also`."""
        log = self.folder / "scheduler.log"
        log.touch()
        commands = {
            verb: f"echo {verb} $GPUREADY_NODE {also} >>{log}" for verb in ("drain", "resume")
        }
        self.policy["rollout"] = {"drain": {"commands": commands}}
        return log

    def write_policy(self) -> None:
        self.policy_file.write_text(yaml.safe_dump(self.policy))

    def _run(self, argv: list, check: bool) -> shell.Result:
        self.write_policy()
        return shell.run(argv, check=check, timeout=1800, cwd=CHECKOUT)


@contextmanager
def two_hosts(folder: Path, base: Image, repository: Repository) -> Iterator[tuple[Site, Guest]]:
    """A site whose own guest is the canary, and the other guest of its inventory."""
    with Guest.start(folder, base) as canary, Guest.start(folder, base, name="gpu02") as other:
        site = Site(folder, canary, repository)
        data = {"_sudo": True, "gpuready_policy": str(site.policy_file)}
        hosts = [(guest.name, guest.ssh_data | data) for guest in (canary, other)]
        site.inventory.write_text(f"gpu_hosts = {hosts!r}\n")
        yield site, other


def provisioned(bare: Image, repository: Repository, folder: Path) -> Image:
    """A bare guest after `gpuready apply --reboot` with `full_policy`, which exited 0."""

    def provision(guest: Guest, files: Path) -> None:
        site = Site(files, guest, repository)
        site.verifies = True
        site.apply("--reboot")

    return prepared("provisioned", bare, folder, provision)
