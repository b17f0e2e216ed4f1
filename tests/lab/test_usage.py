"""Stale processes and the metrics timer, on the real kernel, systemd and Docker."""

import re
import sys

import pytest

from . import shell
from .installed import wheel
from .site import CHECKOUT

pytestmark = pytest.mark.extended

STALE = "usage.stale-contexts"
METRICS = "/var/lib/prometheus/node-exporter/gpuready.prom"
# What `gpuready metrics` imports. The guest has no network, so they are unpacked here.
LIBRARIES = (
    *("click", "ClusterShell", "Jinja2", "prometheus-client", "pydantic", "PyYAML", "tomlkit"),
    *("packaging", "zstandard"),
)


def holder(guest, name):
    """Starts a container with a child that has GPU 0 open, and returns the child's pid.

    In the host's PID namespace, the end of a container's first process does not end the rest.
    """
    script = "sleep 9999 3</dev/nvidia0 >/dev/null 2>&1 & echo $!; exec sleep 9999"
    options = f"--name {name} --network none --pid host --gpus all"
    guest.run(f"docker run -d {options} busybox:lab sh -c '{script}'")
    guest.wait_until(f"docker logs {name} | grep -q .")
    return int(guest.run(f"docker logs {name}").stdout)


def test_a_process_that_outlives_its_container_is_found(site):
    guest = site.guest
    pids = {name: holder(guest, name) for name in ("stuck", "escaped", "alive")}
    guest.run(
        f"mkdir /sys/fs/cgroup/other && echo {pids['escaped']} >/sys/fs/cgroup/other/cgroup.procs"
        " && timeout 60 docker rm -f escaped"
    )
    # Frozen this way, a process ignores SIGKILL, as one that is stuck in the driver does. Docker
    # gives its container up once the shim is dead.
    guest.run(
        "mkdir /run/freezer && mount -t cgroup -o freezer none /run/freezer && cd /run/freezer"
        f" && mkdir a && echo {pids['stuck']} >a/cgroup.procs && echo FROZEN >a/freezer.state"
        " && first=$(docker inspect -f '{{.State.Pid}}' stuck)"
        " && kill -9 $(cut -d' ' -f4 /proc/$first/stat)"
    )
    guest.run("timeout 40 docker wait stuck; timeout 20 docker rm -f stuck")
    assert guest.run("docker ps -a --format '{{.Names}}'").stdout.split() == ["alive"]

    finding = site.findings()[STALE]
    assert finding["outcome"] == "warn"
    named = set(map(int, re.findall(r"pid (\d+)", finding["message"])))
    assert named == {pids["stuck"], pids["escaped"]}
    guest.run("kill -0 {stuck} {escaped} {alive}".format(**pids))


def install_gpuready(guest, folder):
    version = guest.run("python3 -c 'import sys; print(*sys.version_info[:2], sep=\".\")'").stdout
    pip = [sys.executable, "-m", "pip", "install", "--no-compile", "--target", folder]
    for_guest = ["--only-binary=:all:", "--python-version", version.strip()]
    shell.run([*pip, *for_guest, "-c", CHECKOUT / "constraints.txt", *LIBRARIES])
    shell.run([*pip, "--no-deps", wheel(folder.parent)])
    packed = shell.run(["sh", "-c", 'tar -C "$0" -c . | gzip -1 | base64', folder]).stdout
    guest.run("mkdir /opt/gpuready && base64 -d | tar -xz -C /opt/gpuready", input=packed)
    program = "/usr/local/bin/gpuready"
    guest.write(program, '#!/bin/sh\nPYTHONPATH=/opt/gpuready exec python3 -m gpuready "$@"\n')
    guest.run(f"chmod 755 {program}")


def test_the_timer_keeps_the_metrics_fresh(site, tmp_path):
    guest = site.guest
    install_gpuready(guest, tmp_path / "installed")
    guest.run("mkdir -p /var/lib/prometheus/node-exporter")
    site.policy["monitoring"] = {"timer": {"interval": 10, "options": "--time-limit 120"}}
    site.pyinfra("deploys/monitoring.py", "-y")
    modes = guest.run(f"stat -c %a /etc/gpuready/timer-policy.yaml {METRICS}").stdout
    assert modes.split() == ["600", "644"]

    holder(guest, "later")
    line = '^gpuready_workload_open_descriptors.*workload="later"'
    waited = guest.run(
        f"for _ in $(seq 50); do grep -q '{line}' {METRICS} && exit; sleep 5; done; exit 1",
        check=False,
    )
    assert not waited.returncode, guest.run("journalctl -u gpuready-metrics.service").stdout
    metrics = guest.read(METRICS)
    assert "gpuready_host_compliant{" in metrics and 'check="monitoring.' not in metrics
