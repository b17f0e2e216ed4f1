"""What a cluster asks of the host itself: swap, sysctls, modules, resource limits and the time."""

import os
import re
import struct
from typing import Any, Dict, List, Set

from .. import processes
from ..engine_table import BUNDLED, DAEMON_PROGRAMS
from ..gatherer import Filter, Gatherer, lines_matching

SYSCTL_FOLDERS = ("/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib")
# The running values of these are gathered, and of whatever a file in /etc/sysctl.d names.
SYSCTLS = (
    "net.ipv4.ip_forward",
    "net.bridge.bridge-nf-call-iptables",
    "fs.inotify.max_user_instances",
    "fs.inotify.max_user_watches",
)
LOGIN_LIMITS = ("/etc/security/limits.conf", "/etc/security/limits.d/*.conf")
MANAGER_DEFAULTS = ("/etc/systemd/system.conf", "/etc/systemd/system.conf.d/*.conf")
SWAP_TARGET = "/etc/systemd/system/swap.target"
ZRAM_GENERATOR_FILES = ("/etc/systemd/zram-generator.conf", "/usr/lib/systemd/zram-generator.conf")
TIMESYNCD = "systemd-timesyncd.service"
# With the file that takes each one's servers. Of several that are installed, the first is used.
TIME_SERVICES = {
    "chrony.service": "/etc/chrony/chrony.conf",
    "chronyd.service": "/etc/chrony.conf",
    "ntpsec.service": "/etc/ntpsec/ntp.conf",
    "ntp.service": "/etc/ntp.conf",
    "ntpd.service": "/etc/ntp.conf",
    TIMESYNCD: "/etc/systemd/timesyncd.conf.d/60-gpuready.conf",
    "ntpd-rs.service": "",
    "openntpd.service": "",
    "phc2sys.service": "",
    "timemaster.service": "",
}
VENDOR_UNIT_FOLDERS = ("/usr/lib/systemd/system", "/lib/systemd/system")

_JOB_PARENTS = ("slurmd", *DAEMON_PROGRAMS, *(engine.name for engine in BUNDLED))
_UNSYNCHRONISED_ERROR_MICROSECONDS = 16_000_000


def files(gatherer: Gatherer) -> None:
    gatherer.read("/proc/swaps")
    gatherer.read("/proc/filesystems", "/etc/fstab", keep=lines_matching("overlay\n", "swap"))
    gatherer.stat(SWAP_TARGET, "/proc/sys/net/bridge", "/sys/class/infiniband/*")
    gatherer.read(*ZRAM_GENERATOR_FILES, keep=lines_matching("[zram"))

    names = set(SYSCTLS)
    for path in gatherer.read(*(folder + "/sysctl.d/*.conf" for folder in SYSCTL_FOLDERS)):
        if path.startswith("/etc/"):
            names.update(re.findall(r"(?m)^[ \t]*-?(\w[\w./:@-]*)[ \t]*=", gatherer.text(path)))
    gatherer.read(*(sysctl_path(name) for name in sorted(names) if _is_setting(name)))

    gatherer.read(*LOGIN_LIMITS, keep=_lines_starting(r"\*"))
    gatherer.read(*MANAGER_DEFAULTS, keep=_lines_starting("DefaultLimit"))
    for folder in VENDOR_UNIT_FOLDERS:
        gatherer.stat(*(folder + "/" + unit for unit in TIME_SERVICES))
    server_files = filter(None, TIME_SERVICES.values())
    gatherer.read(*server_files, keep=_lines_starting(r"(?i:server|pool)\s|NTP="))


def after_files(gatherer: Gatherer) -> None:
    """Follows the lists of modules, and the daemons that jobs inherit their limits from."""
    lists = (gatherer.text(path) for path in gatherer.files.copy() if "/modules-load.d/" in path)
    names = set("\n".join(lists).replace("-", "_").split())
    names |= {"overlay", "br_netfilter", "fuse", "squashfs"}
    gatherer.read("/lib/modules/*/modules.builtin", keep=lambda text: _modules_among(text, names))
    for pid in daemon_ids(gatherer, *_JOB_PARENTS):
        limits = "/proc/{}/limits".format(pid)
        gatherer.read(limits, keep=lines_matching("locked memory", "open files", "stack size"))


def live(gatherer: Gatherer) -> None:
    gatherer.probe("clock", _clock)


def sysctl_path(name: str) -> str:
    """In a name with dots, a slash stands for a dot, as in the interface eth0/100."""
    if re.match(r"[^./]*\.", name):
        name = name.translate(str.maketrans("./", "/."))
    return "/proc/sys/" + name


def daemon_ids(gatherer: Gatherer, *names: str) -> List[int]:
    """Of root's daemons whose names start so. A copied tree may show processes too."""
    if gatherer.live:
        running = {each["pid"]: each["name"] for each in processes.daemons() if not each["uid"]}
    else:
        paths = gatherer.tree.expand("/proc/[0-9]*/comm", lambda path, error: None)
        found = (path for path in paths if os.path.isfile(gatherer.tree.local_path(path)))
        running = {
            int(path.split("/")[2]): gatherer.tree.read(path, 64).decode("ascii", "replace").strip()
            for path in found
        }
    pids = [pid for pid, name in running.items() if name.startswith(names) and "shim" not in name]
    gatherer.read(*("/proc/{}/comm".format(pid) for pid in pids))
    return pids


def _is_setting(name: str) -> bool:
    """Some entries of /proc/sys hold keys."""
    return ".." not in sysctl_path(name) and not name.endswith(("_key", "_secret"))


def _lines_starting(pattern: str) -> Filter:
    """The others are left empty, so that a finding can name a line."""
    return lambda text: re.sub(r"(?m)^(?![ \t]*(?:{})).+".format(pattern), "", text).rstrip()


def _modules_among(listing: str, names: Set[str]) -> str:
    found = re.findall(r"(?m)([\w-]+)\.ko$", listing.replace("-", "_"))
    return "".join(name + "\n" for name in found if name in names)


def _clock() -> Dict[str, Any]:
    """Asks the kernel, as timedatectl would, without starting the service behind that command."""
    import ctypes  # Late, so that a Python built without it loses only this.

    timex = ctypes.create_string_buffer(512)  # With no mode bit set, adjtimex changes nothing.
    if ctypes.CDLL(None, use_errno=True).adjtimex(timex) < 0:
        raise OSError(ctypes.get_errno(), "adjtimex failed")
    _, _, _, max_error = struct.unpack_from("Illl", timex.raw)
    return {"synchronised": max_error < _UNSYNCHRONISED_ERROR_MICROSECONDS}
