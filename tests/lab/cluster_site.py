"""A site that starts from `gpuready init`, and adds only the lab's mirrors and time source."""

from pathlib import Path

import yaml

from . import extra_packages, kubernetes_node, shell
from .control_plane import VERSION
from .guest import Guest, Image
from .image import Repository
from .prepared import prepared
from .site import PROGRAMS, Site, full_policy

SITES_INSTANCES = 20000
_TIME_SERVER = "/opt/lab/time_server.py"
_TIME_UNIT = f"""\
[Service]
ExecStart=/usr/bin/python3 -S {_TIME_SERVER}
[Install]
WantedBy=multi-user.target
"""
# As on a stock Ubuntu server, with one value of the site's above ours and one against it.
_USED_HOST = f"""\
dd if=/dev/zero of=/swap.img bs=1M count=8 status=none && chmod 600 /swap.img
mkswap -q /swap.img && echo '/swap.img none swap sw 0 0' >>/etc/fstab && swapon -a
echo 'fs.inotify.max_user_instances = {SITES_INSTANCES}' >/etc/sysctl.d/60-site.conf
echo 'net.ipv4.ip_forward = 0' >/etc/sysctl.d/99-hardening.conf
sysctl --quiet --system
"""


def kubernetes_site(folder: Path, guest: Guest, repository: Repository) -> Site:
    site = Site(folder, guest, repository)
    shell.run([PROGRAMS / "gpuready", "init", folder / "init", "--kubernetes", VERSION])
    site.policy = yaml.safe_load((folder / "init/policy.yaml").read_text())
    for section in ("driver", "toolkit"):
        site.policy[section]["mirror"] = full_policy(repository)[section]["mirror"]
    site.policy["cluster"]["time_servers"] = ["127.0.0.1"]
    return site


def furnish(guest: Guest) -> None:
    """Gives it swap, sysctls of its own, a time source, and chrony in its package sources."""
    extra_packages.offer(guest, "chrony")
    guest.write(_TIME_SERVER, Path(__file__).with_name("time_server.py").read_text())
    guest.write("/etc/systemd/system/lab-time.service", _TIME_UNIT)
    guest.run(f"set -e\n{_USED_HOST}systemctl enable --now lab-time")


def await_the_clock(guest: Guest) -> None:
    """Setting the date of a guest that was saved has unsettled its clock."""
    guest.run("systemctl restart chrony && chronyc waitsync 120 0 0 1")


def ready_to_join(bare: Image, repository: Repository, folder: Path) -> Image:
    """A bare guest after `init --kubernetes` and `apply --reboot`, and then given a kubelet."""

    def prepare(guest: Guest, files: Path) -> None:
        furnish(guest)
        site = kubernetes_site(files, guest, repository)
        site.verifies = True
        print(site.apply("--reboot").stderr)
        kubernetes_node.install_kubelet(guest)

    return prepared("ready-to-join", bare, folder, prepare)
