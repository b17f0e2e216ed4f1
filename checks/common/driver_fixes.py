"""Fixes that differ with the package family, or with who installs the driver."""

import shlex

from gpuready.evidence.snapshot import Snapshot
from gpuready.model.families import family
from gpuready.model.software.packages import installed_packages
from gpuready.policy.host import HostPolicy

REBOOT = "systemctl reboot  # drain the host first"


def if_left_to_the_site(policy: HostPolicy) -> str:
    """Empty, which gives the check's own fix, unless `apply` would leave the driver alone."""
    if policy.installs_driver or not policy.driver:
        return ""
    return "# Install it the site's way: under this policy, gpuready installs no driver."


def build_module(host: Snapshot, kernel: str) -> str:
    install = family(host).install_command([family(host).headers_name(kernel)])
    return f"{install} && dkms autoinstall -k {shlex.quote(kernel)}"


def rebuild_initramfs(host: Snapshot) -> str:
    return family(host).initramfs_command


def regenerate_menu(host: Snapshot) -> str:
    return family(host).boot_menu_command


def reinstall(host: Snapshot, names: list[str]) -> str:
    """At the installed version, since a newer one may be on offer."""
    installed = installed_packages(host)
    fix = family(host).install_command(names, installed[names[0]].version, "reinstall")
    # apt drops the hold of a package that it installs again.
    held = [name for name in names if installed[name].held and family(host).format == "deb"]
    return f"{fix} && {hold(host, held)}" if held else fix


def hold(host: Snapshot, names: list[str]) -> str:
    return f"{family(host).hold_command} {shlex.join(names)}"
