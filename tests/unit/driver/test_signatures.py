"""The shipped tables, and a site's own signatures."""

import re
import subprocess

import pytest

from gpuready.checks import builtin_checks
from gpuready.checks.common.signatures import causes
from gpuready.collector import log_matching
from gpuready.collector.log_matching import MAX_MATCHES_OF_A_SIGNATURE, matches, signatures_for
from gpuready.collector.reduction.log_text import log_text
from gpuready.errors import InputError
from gpuready.evidence.request import with_signatures
from gpuready.judging.fixes import with_sudo
from gpuready.model.host.logs import Match
from gpuready.policy.host import BASELINE
from gpuready.policy.logs import shipped
from tests.support import logs
from tests.support.healthy_health import log, xid_line
from tests.support.planted import Planter

LUSTRE = """
    logs:
      signatures:
        - id: lustre-evicted
          logs: kernel
          pattern: 'LustreError: .* evicted by (?P<target>[\\w-]+)'
          meaning: "{target} has evicted this node"
          fix: lctl --device {target} activate
          outcome: fail
"""
# What sound programs print as they go.
CHATTER = """\
nvidia: loading out-of-tree module taints kernel.
nvidia: module verification failed: signature and/or required key missing - tainting kernel
nvidia: Direct firmware load for nvidia/580.95.05/gsp_log_ga10x.bin failed with error -2
pci 0000:17:00.0: BAR 8: no space for [mem size 0x400000000 64bit pref]
warning: the compiler differs from the one used to build the kernel
\techo >&2 "  ERROR: Kernel configuration is invalid.";\t\t\\
level=warning msg="failed to load plugin io.containerd.snapshotter.v1.devmapper"
level=error msg="Handler for POST /v1.45/images/create returned error: pull access denied"
"Error syncing pod, skipping" err="failed to StartContainer for app with CrashLoopBackOff"
unable to start container process: exec: "pyhton": executable file not found in $PATH
Registered device plugin for 'nvidia.com/gpu' with Kubelet
"""


def matched(text, log_name):
    found = matches(text, signatures_for(with_signatures({}), log_name))
    return [each.signature.id for each in causes(BASELINE, [Match(**each) for each in found])]


@pytest.mark.parametrize("signature", shipped(), ids=lambda each: each.id)
def test_a_signature_is_the_first_to_claim_its_example(signature):
    assert signature.source
    assert set(signature.check) <= {each.id for each in builtin_checks()}
    for log_name in signature.logs:
        assert matched(signature.example, log_name)[0] == signature.id


def test_no_id_is_used_twice():
    assert len(BASELINE.logs.ranked) == len(shipped())


@pytest.mark.parametrize("log_name", ["kernel", "build", "container"])
def test_everyday_lines_match_nothing(log_name):
    assert matched(CHATTER, log_name) == []


def test_everyday_lines_are_only_quoted_for_a_service_that_has_failed():
    assert set(matched(CHATTER, "service")) == {"last-error", "last-line"}


@pytest.mark.parametrize(
    "error",
    [
        'exec: "train.sh": permission denied',
        'error mounting "/srv/a.conf" to rootfs at "/etc/a.conf": not a directory',
        "failed to fulfil mount request: open /srv/data: no such file or directory",
        'chdir to cwd ("/app") set in config.json failed: no such file or directory',
        "unable to setup user: cannot setuid to unmapped uid 70000 in user namespace",
        "container init was OOM-killed (memory limit too low?)",
        'sysctl "vm.swappiness" is not in a separate kernel namespace',
        'failed to write "100": write /sys/fs/cgroup/a/cpu.max: invalid argument',
        "context canceled",
    ],
)
def test_a_containers_own_mistake_is_no_fault_of_the_host(error):
    assert matched(f"OCI runtime create failed: runc create failed: {error}", "container") == []


@pytest.mark.parametrize("seed", range(5))
def test_a_quoted_error_gives_no_secret_away(seed):
    planter = Planter(seed)
    places = (
        *("§", '"§"', "'a §'", "key=§", "A_B=§", "--flag §", "--flag=§", "Bearer §", "/srv/§/a"),
        *("https://a:§@example.com/§?b=§", "{Name:A,Value:§,}", "image a.io/§:§"),
    )
    for signature in (each for each in shipped() if not {"kernel", "build"} & set(each.logs)):
        text = "\n".join(f"{signature.example} {planter(each, each)}" for each in places)
        found = matches(text, signatures_for(with_signatures({}), *signature.logs))
        assert planter.found_in(str(found)) == [], signature.id


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ('invalid value "swordfish" for PASS=open', 'invalid value "REDACTED" for PASS=REDACTED'),
        ("login hunter2 refused", "login REDACTED refused"),
        ('unknown field "cgroupDriver" in /etc/k8s/x86_64.yaml', None),
        ("libEGL_nvidia.so.580.95.05 of 0000:3b:00.0 in cgroup2 runtime.v1alpha2", None),
        ("dial tcp 10.0.0.1:6443: x509: ERROR_LIB_RM_VERSION_MISMATCH (SystemdCgroup)", None),
    ],
)
def test_a_quotation_keeps_words_and_loses_values(said, shown):
    assert log_text(said) == (shown or said)


def test_a_long_chain_of_errors_keeps_its_end():
    text = "failed to start daemon: " + "while it was busy: " * 60 + "the true cause"
    found = matches(text, signatures_for(with_signatures({}), "service"))
    assert all(len(each["text"]) <= 300 and each["text"].endswith("cause") for each in found)


def test_a_sites_pattern_that_backtracks_is_stopped_and_named(monkeypatch):
    monkeypatch.setattr(log_matching, "SITE_PATTERN_SECONDS", 1)
    site = [{"id": "slow", "logs": ["kernel"], "pattern": "(a+)+b"}]
    with pytest.raises(RuntimeError, match="pattern of slow is too slow"):
        matches("a" * 60, signatures_for({"site_signatures": site}, "kernel"))


def test_only_the_matching_words_are_kept_and_a_flood_is_cut():
    signatures = [{"id": "a", "logs": ["kernel"], "pattern": r"lost \w+"}]
    text = "".join(f"password hunter2: lost {'x' * n}\n" for n in range(1, 400))
    found = matches(text, signatures)
    assert len(found) == MAX_MATCHES_OF_A_SIGNATURE
    assert "hunter2" not in str(found)
    assert len(matches("lost 1\nlost 2\n", signatures)) == 1


def test_a_site_adds_a_signature(host):
    host.site_signatures = host.policy(LUSTRE).logs.request
    logs.kernel(host, "eth0: up")
    assert host.problems(LUSTRE) == {}
    logs.kernel(host, "LustreError: 167-0: This client was evicted by fs-OST0004; in progress")
    finding = host.only("logs.kernel", policy=LUSTRE)
    assert "fs-OST0004 has evicted this node" in finding.message
    assert finding.fix == "lctl --device fs-OST0004 activate"


def test_a_snapshot_taken_without_a_signature_cannot_pass_it(host):
    assert "lustre-evicted" in host.only("logs.kernel", "unknown", LUSTRE).message


def test_a_site_silences_a_shipped_signature(host):
    logs.journal(host, "dockerd", "create session key: disk quota exceeded")
    host.only("logs.containers", "warn")
    policy = """
        logs:
          signatures:
            - {id: keyring-quota, logs: container, pattern: quota, meaning: known, outcome: ignore}
    """
    host.site_signatures = host.policy(policy).logs.request
    assert host.problems(policy) == {}


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ("pattern: '('", "not a regular expression"),
        ("pattern: 'a*'", "matches every log"),
        ("pattern: a, example: b", "does not match"),
    ],
)
def test_a_bad_signature_is_refused_with_its_line(host, keys, says):
    with pytest.raises(InputError, match=rf"(?s)policy.yaml:3.*{says}"):
        host.policy(f"logs:\n  signatures:\n    - {{id: a, logs: kernel, meaning: b, {keys}}}\n")


def test_a_site_changes_an_xids_action(host):
    log(host, xid_line(31))
    assert host.problems() == {}
    assert "reboot" in host.only("health.xid", policy="logs: {xids: {31: reboot}}").fix
    log(host, xid_line(79))
    assert host.problems("logs: {xids: {79: none}}") == {}


def test_a_shell_can_read_every_stock_fix():
    """Sentences become comments in a report. Nothing is run."""
    fixes = {each.fix for each in (*shipped(), *builtin_checks())}
    commands = {re.sub(r"(?m)^[A-Z][a-z]*[ ,].*", "", fix) for fix in fixes}
    for fix in commands | set(map(with_sudo, commands)):
        assert subprocess.run(["sh", "-n"], input=fix.encode()).returncode == 0, fix
