import os
import re
import subprocess
from pathlib import Path

import pytest

from gpuready import checks
from gpuready.findings import Finding, Outcome, Severity
from gpuready.judging.fixes import warning_of_reloads, with_sudo


@pytest.mark.parametrize(
    ("fix", "wanted"),
    [
        ("ldconfig  # it's quick; then look", "sudo ldconfig  # it's quick; then look"),
        ("# Don't: a && b\nmodprobe nvidia", "# Don't: a && b\nsudo modprobe nvidia"),
        ("depmod && modprobe nvidia", "sudo depmod && sudo modprobe nvidia"),
        ("dmesg | grep 'a|b'", "sudo dmesg | grep 'a|b'"),
        ("dkms autoinstall -k $(uname -r)", "sudo dkms autoinstall -k $(uname -r)"),
        ("echo a >>/etc/b", "sudo sh -c 'echo a >>/etc/b'"),
        ("echo 'a b' >/etc/b", "sudo sh -c \"echo 'a b' >/etc/b\""),
        ("CC=gcc-12 make", "sudo sh -c 'CC=gcc-12 make'"),
        ("gpuready apply", "gpuready apply"),
        ("gpuready manifests a | sh", "gpuready manifests a | sh"),
        ("kubectl get pods >pods", "kubectl get pods >pods"),
        ("sudoedit /a && systemctl reload b", "sudoedit /a && sudo systemctl reload b"),
        ("sudo rm /a && sudo rm /b", "sudo rm /a && sudo rm /b"),
        ("apt-get install \\\n  a", "sudo apt-get install \\\n  a"),
        ("", ""),
    ],
)
def test_each_command_gets_root_and_no_more(fix, wanted):
    assert with_sudo(fix) == wanted


@pytest.mark.parametrize(
    "fix",
    [
        "printf '%s\\n' 'a # b' \"it's\" >out && echo $(echo done) >>out",
        "printf 'one\ntwo; three' | tee out",
    ],
)
def test_the_fix_does_what_it_did(fix, tmp_path):
    (tmp_path / "sudo").write_text('#!/bin/sh\ntouch raised\nexec "$@"\n')
    (tmp_path / "sudo").chmod(0o755)
    written = []
    for script in (fix, with_sudo(fix)):
        path = f"{tmp_path}:{os.environ['PATH']}"
        subprocess.run(["sh", "-ec", script], cwd=tmp_path, env={"PATH": path}, check=True)
        written.append((tmp_path / "out").read_text())
        (tmp_path / "out").unlink()
    assert written[0] == written[1]
    assert (tmp_path / "raised").exists()


def test_only_a_login_other_than_root_is_given_sudo(host):
    host.remove("/dev/nvidia-uvm")
    assert host.audit()["nodes.present"].fix.startswith("nvidia-smi -L")
    host.probe("through-sudo", True)
    assert host.audit()["nodes.present"].fix.startswith("sudo nvidia-smi -L")


def test_no_check_writes_its_own_sudo():
    """A root login may have none."""
    texts = {path.name: path.read_text() for path in Path(checks.__file__).parent.rglob("*.py")}
    assert [name for name, text in texts.items() if re.search(r'("|\\n|&& |\| )sudo ', text)] == []


@pytest.mark.parametrize(("outcome", "is_warned"), [(Outcome.FAIL, True), (Outcome.PASS, False)])
def test_a_fix_that_reloads_systemd_says_so_where_containers_would_suffer(outcome, is_warned):
    findings = {
        "containers.survive-reload": Finding("a", outcome, Severity.HIGH, "m"),
        "b": Finding("b", Outcome.WARN, Severity.LOW, "m", "systemctl enable --now b"),
    }
    assert warning_of_reloads(findings)["b"].fix.startswith("# This reloads") is is_warned
