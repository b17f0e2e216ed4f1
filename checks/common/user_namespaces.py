"""Whether ordinary users may create the namespaces that enroot and Apptainer need."""

import shlex
from collections.abc import Iterator

from gpuready.collector.topics import job_containers as topic
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, failed, passed

WHY = "A job's user starts the container, and may mount nothing outside a user namespace."
*_QUOTAS, _RESTRICTED = topic.NAMESPACE_SETTINGS


def may_create_namespaces(host: Snapshot, name: str, program: str) -> Iterator[Verdict]:
    values = {key: host.text(topic.setting_path(key)) for key in topic.NAMESPACE_SETTINGS}
    if not any(values.values()):
        host.require_live("the kernel's limits on namespaces")
    for key in _QUOTAS:
        if (values[key] or "").strip() == "0":
            setting = f"{key}={1 if key.endswith('clone') else 65536}"
            file = "/etc/sysctl.d/zz-user-namespaces.conf"
            yield failed(
                f"{key} is 0, so {name} can create no user namespace",
                f"echo {setting} >>{file} && sysctl -p {file}",
            )
    if (values[_RESTRICTED] or "").strip() == "1" and not _has_profile(host, name):
        profile = ["abi <abi/4.0>,", f"profile {name} {program} flags=(unconfined) {{ userns, }}"]
        file = f"/etc/apparmor.d/{name}"
        yield failed(
            f"AppArmor denies {name} a user namespace: {_RESTRICTED} is 1, and no profile"
            f" exempts {program}",
            f"printf '%s\\n' {shlex.join(profile)} >{file} && apparmor_parser -r {file}",
        )
    yield passed("users may create namespaces")


def _has_profile(host: Snapshot, name: str) -> bool:
    return any(name in (host.files[path].text or "") for path in host.seen(topic.APPARMOR_PROFILES))
