"""A site's checks, written against the first release's gpuready.api."""

from gpuready.api import (
    HostPolicy,
    Snapshot,
    Unknown,
    Verdict,
    caused_by,
    check,
    failed,
    passed,
    skipped,
    unknown,
    warned,
)

DAEMON_JSON = "/etc/docker/daemon.json"
ABOUT = {"severity": "low", "why": "The site wants it.", "fix": "true"}


@check(id="site.no-training", files=[DAEMON_JSON], commands=["uname -r"], **ABOUT)
def no_training(host: Snapshot, policy: HostPolicy):
    """The host does no training."""
    yield passed("nothing yet", evidence=["left out"])
    if host.exists(DAEMON_JSON) and host.glob(DAEMON_JSON) and "nvidia" in host.text(DAEMON_JSON):
        yield failed("it could train", fix="docker stop train", evidence=[DAEMON_JSON])


@check(id="site.blocked", requires=["site.no-training"], **ABOUT)
def blocked(host, policy) -> Verdict:
    return passed("judged")


@check(id="site.blamed", **ABOUT)
def blamed(host, policy):
    return caused_by("site.no-training", "it is busy")


@check(id="site.units", **ABOUT)
def units(host, policy):
    record = host.command("systemctl-show")
    has_docker = "docker.service" in host.output("systemctl-show")
    return warned(f"{has_docker} {record.exit} {record.stderr!r}", fix="true", evidence=["seen"])


@check(id="site.not-gathered", **ABOUT)
def not_gathered(host, policy):
    try:
        return passed(host.text("/srv/never-gathered"))
    except Unknown:
        return unknown("nobody looked", fix="true")


@check(id="site.optional", profiles=["site"], **ABOUT)
def optional(host, policy):
    return skipped("not here")
