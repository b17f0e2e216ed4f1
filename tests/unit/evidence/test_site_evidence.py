"""A site's checks and gpuready's own each get their evidence, also where both name the same."""

import pytest

from gpuready import api
from gpuready.collector.gatherer import Gatherer
from gpuready.collector.topics import site
from gpuready.collector.tree import Tree
from gpuready.evidence.snapshot import Command
from gpuready.judging.audit import audit
from gpuready.policy.host import BASELINE

FILES = {
    "/etc/fstab": "/dev/md0 /scratch xfs defaults 0 0\n",
    "/etc/security/limits.conf": "@jobs hard nproc 100\n",
    "/etc/docker/daemon.json": '{"labels": ["team=vision"]}',
    "/etc/gpuready/timer-policy.yaml": "gpus: {count: 2}\n",
    "/etc/motd": "Welcome\n",
}


def seen_by_a_check(snapshot, read, **needs):
    @api.check(id="site.a", severity="low", why="w", fix="f", **needs)
    def repeats(host, policy):
        return api.passed(read(host))

    [finding] = audit(snapshot, BASELINE, [repeats]).findings
    return finding


@pytest.mark.parametrize("path", FILES)
def test_a_file_that_both_read(empty_host, path):
    empty_host.write(path, FILES[path])
    asked, unasked = (empty_host.snapshot(site_files=named) for named in ([path], []))
    whole, partial = (
        seen_by_a_check(each, lambda host: host.text(path), files=[path])
        for each in (asked, unasked)
    )
    assert (whole.outcome, whole.message) == ("pass", FILES[path])
    assert partial.outcome == "unknown"
    assert path not in unasked.files or asked.text(path) == unasked.text(path)


def test_a_command_that_has_the_name_of_one_of_ours(empty_host):
    gatherer = Gatherer(Tree(str(empty_host.root)), True, {"site_commands": ["pwd"]})
    gatherer.commands["pwd"] = {"status": "ok", "stdout": "ours"}
    site.live(gatherer)
    gatherer.finish_phase()
    commands = {name: Command(**each) for name, each in gatherer.commands.items()}
    snapshot = empty_host.snapshot().model_copy(update={"commands": commands})
    assert snapshot.output("pwd") == "ours"
    assert seen_by_a_check(snapshot, lambda host: host.output("pwd")).message.startswith("/")
