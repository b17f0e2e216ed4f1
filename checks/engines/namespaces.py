"""May an engine create the namespaces that a container is made of."""

from collections.abc import Iterator

from gpuready.checks.common.causes import fault
from gpuready.collector.topics.engine_needs import NAMESPACE_QUOTA
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, passed
from gpuready.model.engines import docker
from gpuready.policy.host import HostPolicy
from gpuready.wanted.engines_in_use import engines_in_use

_FILE = "/etc/sysctl.d/zz-namespaces.conf"
_STOPPED = {
    **dict.fromkeys(("mnt", "pid", "ipc", "uts"), "no container starts"),
    "net": "only containers on the host's network start",
    "user": "rootless Docker does not start",
}


@check(
    id="engines.namespaces",
    severity="critical",
    why="Hardening guides and security advisories set these quotas to 0. A container's start then"
    " ends in `no space left on device`, with room on every disk.",
    fix="sysctl user",
    requires=["docker.config-parses"],
)
def namespaces(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The kernel lets the engines in use create each namespace that they need."""
    for kind, effect in _STOPPED.items():
        for path in host.seen(NAMESPACE_QUOTA.format(kind)):
            is_off = (host.text(path) or "").strip() == "0"
            if is_off and _is_needed(host, policy, kind):
                key = f"user.max_{kind}_namespaces"
                fix = f"echo {key}=65536 >>{_FILE} && sysctl -p {_FILE}"
                yield fault(kind != "net", f"{key} is 0, so {effect}", fix)
            else:
                yield passed("no namespace that an engine needs is turned off")


def _is_needed(host: Snapshot, policy: HostPolicy, kind: str) -> bool:
    if kind == "user":
        return docker.runs_rootless(host) and not docker.runs_rootful(host)
    return bool(engines_in_use(host, policy))
