"""`gpuready apply` against an Ansible playbook of the same states, on a host that has them.

Run as root, from the checkout: python -m benchmarks.compliant_apply

The host is the provisioned lab guest (docs/lab.md). Both log in as its `ops` and use sudo, and its
sshd counts their commands. Ansible starts with a connection that is already open.
"""

import base64
import json
import re
import shlex
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.measure import Run, measure, show
from tests.lab import debian, image, shell
from tests.lab.guest import Guest
from tests.lab.site import PROGRAMS, TIME_LIMIT, Site, provisioned

MOST_COMMANDS, LEAST_RATIO = 3, 5
PLAYBOOK = Path(__file__).with_suffix(".yml")
_MODULES = "usr/lib/python3/dist-packages"


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder, repository = Path(name), image.repository()
        saved = provisioned(image.bare_image(), repository, folder / "provisioned")
        with Guest.start(folder, saved) as guest:
            site = Site(folder, guest, repository)
            # A kept guest may be older than the templates.
            site.apply("--reboot", "--restart")
            playbook, settings = _prepare_ansible(folder, guest)
            _log_commands(guest)

            apply = [PROGRAMS / "gpuready", "apply", site.inventory, "--yes", *TIME_LIMIT]
            ours, our_commands = _counted(guest, [*apply, "--format", "json"], {})
            assert json.loads(ours.stdout)["hosts"][0]["status"] == "unchanged", ours.stderr
            show(f"gpuready apply, {our_commands} remote commands", ours)

            # Opens the connection, and compiles python3-apt.
            _succeeded(measure([*playbook, "--tags", "packages"], settings))
            theirs, their_commands = _counted(guest, playbook, settings)
            assert re.search(r"ok=\d+ +changed=0 ", theirs.stdout), theirs.stdout
            show(f"ansible-playbook, {their_commands} remote commands", theirs)

    ratio = theirs.wall / ours.wall
    print(f"{ratio:.1f} times faster (targets: {LEAST_RATIO} times, {MOST_COMMANDS} commands)")
    if not saved.kvm_marker.exists():
        print("The guest is emulated, so work on the host weighs more than on a real one.")
    return int(ratio < LEAST_RATIO or not 0 < our_commands <= MOST_COMMANDS)


def _prepare_ansible(folder: Path, guest: Guest) -> tuple[list[object], dict[str, str]]:
    """Its command line and environment."""
    _install_python_apt(guest)
    _fetch_wanted_files(guest, folder / "wanted")
    variables = {
        "ansible_connection": "ssh",
        "ansible_host": "127.0.0.1",
        "ansible_port": guest.port,
        "ansible_python_interpreter": "/usr/bin/python3",
        "wanted": str(folder / "wanted"),
        "mirror": image.MIRROR_URL,
    }
    ssh = "-F none -o IdentitiesOnly=yes -o ControlMaster=auto -o ControlPersist=60s"
    settings = {
        "ANSIBLE_HOME": str(folder / "ansible"),
        "ANSIBLE_PIPELINING": "true",
        "ANSIBLE_PRIVATE_KEY_FILE": str(guest.base.ssh_key),
        "ANSIBLE_REMOTE_USER": "ops",
        "ANSIBLE_SSH_ARGS": f"{ssh} -o UserKnownHostsFile={guest.known_hosts}",
        "ANSIBLE_SSH_CONTROL_PATH_DIR": str(folder),
        "ANSIBLE_TIMEOUT": "60",
    }
    argv = [PROGRAMS / "ansible-playbook", "-i", f"{guest.name},", "-e", json.dumps(variables)]
    return [*argv, PLAYBOOK], settings


def _install_python_apt(guest: Guest) -> None:
    """Ansible's apt module needs it, and the guest has no network."""
    modules = debian.extracted(image.RELEASE, ["python3-apt"]) / _MODULES
    packed = shell.run(["sh", "-c", "tar -cz apt apt_*.so | base64"], cwd=modules).stdout
    guest.run(f"mkdir -p /{_MODULES}; base64 -d | tar -xz -C /{_MODULES}", input=packed)


def _fetch_wanted_files(guest: Guest, tree: Path) -> None:
    """All that gpuready has written. The playbook must manage these, and no others."""
    lines = guest.run("cat /var/lib/gpuready/backups/*/written").stdout.splitlines()
    paths = {line.split(" ", 3)[3] for line in lines}
    copied = {path for path in paths if not path.endswith(".list")}
    assert copied == set(re.findall(r"(?:- |\[)(/[\w./-]+)", PLAYBOOK.read_text())), copied
    packed = guest.run(f"tar -ch {shlex.join(copied)} | base64").stdout
    tree.mkdir()
    (tree / "all.tar").write_bytes(base64.b64decode(packed))
    shell.run(["tar", "-xf", "all.tar"], cwd=tree)


def _log_commands(guest: Guest) -> None:
    guest.write("/etc/ssh/sshd_config.d/count.conf", "LogLevel VERBOSE\n")
    guest.run("systemctl restart ssh")


def _counted(guest: Guest, argv: Sequence[object], env: Mapping[str, str]) -> tuple[Run, int]:
    def so_far() -> int:
        log = guest.run("journalctl --sync; journalctl --boot --output cat").stdout
        return len(re.findall(r"Starting session: .* for ops ", log))

    before, run = so_far(), _succeeded(measure(argv, env))
    return run, so_far() - before


def _succeeded(run: Run) -> Run:
    assert run.status == 0, run.stdout + run.stderr
    return run


if __name__ == "__main__":
    sys.exit(main())
