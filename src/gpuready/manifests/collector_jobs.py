"""Jobs that run the collector, one for each node: a Job cannot itself promise a pod on each."""

import hashlib
from collections.abc import Sequence
from urllib.parse import quote

from gpuready import templates
from gpuready.collector.commands import SYSTEM_PATH
from gpuready.errors import InputError
from gpuready.manifests.cluster import cluster_of
from gpuready.manifests.members import Member

IMAGE = "docker.io/library/debian:13-slim"
_APP = "gpuready-collector"
_SECONDS_TO_START = 300


def render(members: Sequence[Member], script: str, seconds: int, image: str) -> str:
    """`seconds` is how long the script may take."""
    jobs: dict[str, dict[str, str]] = {}
    for member in members:
        # A node's name may be longer than a Job's.
        name = f"{_APP}-{hashlib.sha256(member.node.encode()).hexdigest()[:12]}"
        if name in jobs:
            raise InputError(f"{member.host} and another host are both the node {member.node}")
        jobs[name] = {"node": member.node, "file": quote(member.host, safe="@")}
    return templates.render(
        "kubernetes/collector.yaml",
        app=_APP,
        cluster=cluster_of(members),
        script=script,
        jobs=jobs,
        image=image,
        path=SYSTEM_PATH,
        seconds=seconds + _SECONDS_TO_START,
    )
