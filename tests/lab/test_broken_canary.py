"""A change that stops every container from starting reaches one host only."""

import json

import pytest

from .site import two_hosts

pytestmark = [pytest.mark.extended, pytest.mark.two_guests]


def test_a_path_without_runc_stops_at_the_canary(provisioned_image, repository, tmp_path):
    with two_hosts(tmp_path, provisioned_image, repository) as (site, other):
        site.verifies = True
        drop_in = {"Service": {"Environment": "PATH=/opt/site/bin"}}
        site.policy["systemd"]["drop_ins"]["containerd.service"] = drop_in
        scheduler = site.drain_by_commands()

        ended = site.apply("--restart", "--format=json", check=False)
        statuses = [host["status"] for host in json.loads(ended.stdout)["hosts"]]
        assert (ended.returncode, statuses) == (1, ["failed", "not-reached"]), ended.stderr
        assert "without /usr/sbin/runc" in " ".join(ended.stderr.split())
        assert "resume" not in scheduler.read_text()
        other.run("test ! -e /etc/systemd/system/containerd.service.d/60-gpuready.conf")
