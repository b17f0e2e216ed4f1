"""A snapshot tells what is absent from what could not be seen."""

import gzip
import json
import lzma

import pytest
import zstandard

from gpuready.collector import main
from gpuready.collector.gatherer import Gatherer
from gpuready.errors import InputError, NeedsLiveHost, Unknown
from gpuready.evidence.saved import read_saved
from gpuready.evidence.tree import snapshot_tree

CONF = "/etc/modprobe.d/a.conf"


def test_absent_unreadable_and_not_gathered_differ(empty_host):
    empty_host.write(CONF, "x")
    empty_host.deny(CONF)
    snapshot = empty_host.snapshot()
    assert snapshot.text("/etc/modprobe.d/b.conf") is None
    with pytest.raises(Unknown, match=r"permission denied \(run as root"):
        snapshot.text(CONF)
    with pytest.raises(Unknown, match="not gathered"):
        snapshot.text("/etc/shadow")
    with pytest.raises(Unknown, match="not gathered"):
        snapshot.glob("/home/*/x")


def test_nothing_is_known_below_a_folder_that_could_not_be_listed(empty_host):
    blocked = {"blocked": {"/etc/modprobe.d": "permission denied"}}
    snapshot = empty_host.snapshot().model_copy(update=blocked)
    for ask in (snapshot.exists, snapshot.glob):
        with pytest.raises(Unknown, match="permission denied"):
            ask(CONF)


def test_a_tree_cannot_answer_for_a_running_host(empty_host):
    tree = empty_host.snapshot(live=False)
    for ask, what in [(tree.output, "x"), (tree.probe, "x"), (tree.kernel_text, "/proc/devices")]:
        with pytest.raises(NeedsLiveHost):
            ask(what)


def test_only_a_command_that_is_not_installed_has_no_output(empty_host):
    for status in ("absent", "failed", "timed-out", "denied", "too-large"):
        empty_host.command(status, status=status)
    snapshot = empty_host.snapshot()
    assert snapshot.output("absent") is None
    for name in ("failed", "timed-out", "denied", "too-large", "never-run"):
        with pytest.raises(Unknown):
            snapshot.output(name)


def test_bytes_that_are_not_utf8_survive_saving(empty_host, tmp_path):
    empty_host.write(CONF, b"caf\xe9\r\n")
    empty_host.write("/etc/modprobe.d/caf\udce9.conf", "x")
    snapshot = empty_host.snapshot(site_files=[CONF])
    snapshot.save(tmp_path / "s.json")
    loaded = read_saved(tmp_path / "s.json").snapshot
    assert loaded.files[CONF].whole == "caf\udce9\r\n" and loaded.files == snapshot.files


def test_links_resolve_inside_the_tree(empty_host, tmp_path):
    (tmp_path / "outside").write_text("the controller's")
    empty_host.write(str(tmp_path / "outside"), "the image's")
    empty_host.link(CONF, str(tmp_path / "outside"))
    empty_host.link("/etc/modprobe.d/b.conf", "../../../../outside")
    snapshot = snapshot_tree(empty_host.root, {"site_files": [CONF]})
    assert (snapshot.files[CONF].whole, snapshot.text("/etc/modprobe.d/b.conf")) == (
        "the image's",
        None,
    )


def test_an_empty_mount_point_is_refused(empty_host):
    empty_host.mkdir("/etc/modprobe.d")
    with pytest.raises(InputError, match="holds nothing to judge"):
        snapshot_tree(empty_host.root, {})


@pytest.mark.parametrize(
    "suffix, pack",
    [("", bytes), (".gz", gzip.compress), (".xz", lzma.compress), (".zst", zstandard.compress)],
)
def test_a_module_is_read_without_modinfo(empty_host, suffix, pack):
    path = f"/usr/lib/modules/6.1/updates/dkms/nvidia.ko{suffix}"
    empty_host.write(path, pack(b"\x7fELF\0srcversion=AB\0version=580.1.2\0"))
    assert snapshot_tree(empty_host.root, {}).output(f"modinfo {path}") == "version: 580.1.2\n"


def test_a_damaged_module_is_unknown(empty_host):
    path = "/usr/lib/modules/6.1/updates/dkms/nvidia.ko.xz"
    empty_host.write(path, "not xz")
    with pytest.raises(Unknown):
        snapshot_tree(empty_host.root, {}).output(f"modinfo {path}")


def test_the_evidence_does_not_depend_on_which_topic_is_quickest(host, monkeypatch):
    """A file that one topic cuts down and another needs whole would be judged by chance."""
    rule = "[Service]\nDeviceAllow=/dev/nvidia0 rw\nEnvironmentFile=/etc/default/kubelet\n"
    for name in ("job.service", "job.service.d/a.conf", "kubelet.service.d/a.conf"):
        host.write(f"/etc/systemd/system/{name}", rule)
    host.write("/etc/default/kubelet", "A=b\n")
    monkeypatch.setattr(Gatherer, "background", lambda _, work, *arguments: work(*arguments))
    forwards = host.snapshot().files
    assert forwards["/etc/systemd/system/job.service"].text == rule
    monkeypatch.setattr(main, "TOPICS", main.TOPICS[::-1])
    backwards = host.snapshot().files
    assert {path: each.text for path, each in backwards.items() if each.text} == {
        path: each.text for path, each in forwards.items() if each.text
    }


def test_a_huge_file_is_refused_also_where_a_part_of_it_is_kept(empty_host):
    empty_host.write("/etc/docker/daemon.json", json.dumps({"labels": ["a=b"] * 1_000_000}))
    with pytest.raises(Unknown, match="larger than 4 MiB"):
        empty_host.snapshot().text("/etc/docker/daemon.json")
