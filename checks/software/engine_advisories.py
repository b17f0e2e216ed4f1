"""Known vulnerabilities of runc, containerd and Docker, which distributions often fix in place."""

from collections.abc import Iterator

from gpuready.checks.software.advisories import affecting, details, names, reaches, treated
from gpuready.errors import Malformed
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, passed, skipped
from gpuready.model.cluster import kubelet
from gpuready.model.engines import docker
from gpuready.model.families import family
from gpuready.model.host.system import find_program
from gpuready.model.os_release import os_release
from gpuready.model.software.packages import Package, installed_packages
from gpuready.model.software.program_versions import program_version
from gpuready.policy.advisory_data import EngineAdvisory
from gpuready.policy.host import HostPolicy

# For each product: its program, the package of its makers, and those of the distributions.
_PRODUCTS = {
    "runc": ("runc", "containerd.io", ("runc", "moby-runc")),
    "containerd": ("containerd", "containerd.io", ("containerd", "moby-containerd")),
    "docker": ("dockerd", "docker-ce", ("docker.io", "docker", "moby-engine")),
}


@check(
    id="advisories.engines",
    severity="high",
    why="The runtime works as root on an image's content, so its flaws let containers escape.",
    fix="# Upgrade it. Restarting the engine stops its containers, unless live-restore is on.",
)
def engine_advisories(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """runc, containerd and Docker have the fix for every known advisory that applies."""
    for product, (program, own_package, distributed) in _PRODUCTS.items():
        path, installed = find_program(host, program), installed_packages(host)
        if path is None:
            continue
        is_packaged = not path.startswith("/usr/local/")
        package = next((installed[n] for n in distributed if is_packaged and n in installed), None)
        # containerd.io holds runc too, under containerd's version.
        versioned = (own_package,) if is_packaged and product != "runc" else ()
        version = package.upstream if package else program_version(host, program, *versioned)
        if version is None:
            yield skipped(f"nothing shows the version of {path}")
            continue
        known = [
            each
            for each in policy.advisories.known.engines
            if each.product == product and reaches(each, policy.advisories.warn_at)
        ]
        found = affecting(product, version, [each for each in known if _applies(host, each)])
        if package:
            yield from _of_a_distribution(host, policy, package, [each for each, _ in found])
        elif found:
            wanted = max(fix for _, fix in found)
            message = f"{product} {version} is affected by {names(found)}; fixed in {wanted}"
            yield treated(policy.advisories.engines, message, evidence=details(found))
        else:
            yield passed(f"{product} {version} has every known fix")


def _of_a_distribution(
    host: Snapshot, policy: HostPolicy, package: Package, upstream: list[EngineAdvisory]
) -> Iterator[Verdict]:
    """Its upstream version proves nothing, unless that has the fix already."""
    release, order = f"{os_release(host).id}-{family(host).release}", family(host).version_order
    untold = []
    for advisory in upstream:
        fixed_in, name = advisory.backports.get(release), advisory.name
        if fixed_in is None:
            untold.append(name)
        elif order(package.version) < order(fixed_in):
            message = f"{package.name} {package.version} is affected by {name}; fixed in {fixed_in}"
            yield treated(policy.advisories.engines, message)
    if untold:
        note = f"its distribution says whether it has the fix for {', '.join(untold)}"
        yield passed(f"{package.name} {package.version} is not known to be affected, and {note}")
    else:
        yield passed(f"{package.name} {package.version} has every known fix")


def _applies(host: Snapshot, advisory: EngineAdvisory) -> bool:
    if advisory.only_with == "kubelet":
        return kubelet.is_installed(host)
    if advisory.only_with == "authorization-plugins":
        try:
            return bool(docker.effective_settings(host).get(advisory.only_with))
        except Malformed:
            return False
    return True
