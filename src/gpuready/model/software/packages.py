"""The installed packages that matter to GPU containers."""

import posixpath
import re
from dataclasses import dataclass

from gpuready.collector.topics.system import DPKG_JOURNAL, UNFINISHED_FOLDER
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.model.families import family
from gpuready.model.package_managers.database import DPKG_STATUS, package_format
from gpuready.parsers.proc import parse_fields
from gpuready.text.package_versions import rpm_order
from gpuready.text.versions import Version

_USABLE_STATES = ("installed", "triggers-pending", "triggers-awaited")


# No named tuple: it is stored in the history on hosts, and JSON would make a list of one.
@dataclass(frozen=True)
class Package:
    name: str
    version: str
    """As the package manager writes it, with any epoch and revision."""
    held: bool = False
    configured: bool = True
    """False while an install is unfinished or has failed."""

    @property
    def upstream(self) -> Version | None:
        return Version.find(self.version)


@derived
def installed_packages(host: Snapshot) -> dict[str, Package]:
    return _rpms(host) if package_format(host) == "rpm" else _debs(host)


def unfinished_transactions(host: Snapshot) -> list[str]:
    """The names of gpuready's own that were cut short, or are still running."""
    return [posixpath.basename(path) for path in host.seen(f"{UNFINISHED_FOLDER}/*")]


def has_dpkg_journal(host: Snapshot) -> bool:
    """Whether dpkg is running or was killed, so that its status file is behind."""
    return bool(host.seen(DPKG_JOURNAL))


def _rpms(host: Snapshot) -> dict[str, Package]:
    listing = host.output("rpm") if host.live else host.probe("rpm-database")
    if listing is None:
        raise Unknown("there is an rpm database, and no rpm to read it")
    # rpm can fail to open its database, list nothing, and still exit with 0.
    if host.live and not listing and "error:" in host.command("rpm").stderr:
        raise Unknown(f"rpm could not read its database: {host.command('rpm').complaint}")
    packages: dict[str, Package] = {}
    rows = re.findall(r"(?m)^(\S+) (?:0:)?(\S+) (\S+)$", listing)
    for name, version, architecture in sorted(rows, key=lambda row: rpm_order(row[1])):
        held = family(host).is_locked(host, name, version)
        name += ":i686" if architecture == "i686" else ""
        # rpm adds the new version and then erases the old. Only kernels are meant to have several.
        is_finished = name not in packages or bool(re.match(r"kernel|kmod-.*-\d", name))
        packages[name] = Package(name, version, held, is_finished)
    return packages


def _debs(host: Snapshot) -> dict[str, Package]:
    packages = {}
    for stanza in re.split(r"\n\s*\n", host.text(DPKG_STATUS) or ""):
        fields = parse_fields(stanza)
        status = fields.get("Status", "").split()
        if not status or status[-1] in ("not-installed", "config-files"):
            continue
        name = fields.get("Package", "")
        if fields.get("Architecture") in ("i386", "armhf"):
            name += ":" + fields["Architecture"]
        packages[name] = Package(
            name, fields.get("Version", ""), status[0] == "hold", status[-1] in _USABLE_STATES
        )
    return packages
