"""Each policy key is tied to a check, by that check's `judges`, or asks nothing of the host."""

import fnmatch
import functools
import shutil
import typing

import pytest
import yaml

from gpuready.checks import builtin_checks
from gpuready.evidence.snapshot import Snapshot
from gpuready.findings import HostReport, exit_status
from gpuready.model.cluster.cluster import NODE_PROBE
from gpuready.policy.document import Policy
from gpuready.policy.fields import OPTIONAL_SECTION, Section
from gpuready.policy.host import HostPolicy
from gpuready.policy.written import digest
from gpuready.suite.run import HostEvidence, Suite
from tests.support.command_line import run_here
from tests.support.healthy import healthy_host
from tests.support.host import FakeHost

ASKS_NOTHING = {
    "rollout.*": "how hosts are drained",
    "packages.*": "how packages are fetched",
    "*.mirror*": "how packages are fetched",
    "*.install": "lets apply install what its section asks for",
    "*.prepare": "lets apply set what its section asks for",
    "driver.managed": "who sets up what the section asks for",
    "*.enabled": "switches its section",
    "advisories.*": "what counts as a failure",
    "logs.*": "what counts as a failure",
    "monitoring.memory_warning_percent": "a threshold of `gpuready gpus`",
    "cluster.kubernetes.dcgm_exporter.*": "for `gpuready manifests`",
    "cluster.kubernetes.namespace": "for `gpuready manifests`",
    "cluster.kubernetes.node_selector": "for `gpuready manifests`",
    "cluster.kubernetes.*image*": "for `gpuready manifests`",
}

# A switch, a number or a choice needs no example. A key's example is given with its own.
EXAMPLES = {
    "budgets.labels": {"team=a": "1G"},
    "budgets.slices": {"a.slice": "1G"},
    "cluster.kubernetes.device_plugin.sharing": "time-slicing",
    "cluster.kubernetes.version": "1.34",
    "cluster.slurm.node_name": "gpu01",
    "cluster.time_servers": ["ntp.example.org"],
    "devices.containers": {"*": {"deny": ["gpu:1"]}},
    "devices.slices": {"a.slice": {"allow": ["gpu:0"]}},
    "devices.units": {"a.service": {"allow": ["gpu:0"]}},
    "driver.cuda": "12.8",
    "driver.modules": ["nvidia-peermem"],
    "driver.options": {"NVreg_EnableMSI": 1},
    "driver.version": "580",
    "engines.docker.absent_settings": ["dns"],
    "engines.docker.exact_settings": {"dns": []},
    "engines.docker.settings": {"live-restore": True},
    "gpus.model": "H100",
    "hardware.rdma_devices": ["mlx5_0"],
    "kernel.arguments": ["iommu=pt"],
    "kernel.limits.memlock": "unlimited",
    "kernel.limits.stack": "64M",
    "kernel.modules": ["ib_umad"],
    "kernel.sysctls": {"vm.max_map_count": 262144},
    "mig.gpus": {"0": "off"},
    "mig.layout": "off",
    "mig.models": {"H100": "off"},
    "monitoring.timer.command": "/opt/gpuready",
    "monitoring.timer.interval": 120,
    "monitoring.timer.options": ["--skip", "advisories"],
    "monitoring.timer.textfile_folder": "/var/lib/metrics",
    "mps.gpus": ["gpu:0"],
    "mps.memory_limit": "4G",
    "mps.pipe_directory": "/run/mps",
    "systemd.drop_ins": {"docker.service": {"Service": {"LimitNOFILE": "1024"}}},
    "toolkit.config": {"nvidia-container-cli.no-cgroups": False},
    "toolkit.version": "1.20",
}
_PLUGIN = "cluster.kubernetes.device_plugin"
_SHARED = {f"{_PLUGIN}.sharing": "time-slicing", f"{_PLUGIN}.replicas": 2}
NEEDS = {
    "cgroup.driver": {"engines.docker": {}},
    "engines.default_runtime": {"engines.docker": {}},
    "mig": {"mig.layout": "off"},
    f"{_PLUGIN}.rename_shared": _SHARED,
    f"{_PLUGIN}.replicas": _SHARED,
    f"{_PLUGIN}.sharing": _SHARED,
}


def kinds(annotation):
    return [annotation, *(kind for each in typing.get_args(annotation) for kind in kinds(each))]


def fields(model=HostPolicy, prefix=""):
    """Every key, and every section that a policy may leave out."""
    for name, field in model.model_fields.items():
        is_table = dict in map(typing.get_origin, kinds(field.annotation))
        inner = [k for k in kinds(field.annotation) if type(k) is type(Section) and not is_table]
        if not inner or OPTIONAL_SECTION in field.metadata:
            yield prefix + name, field
        for section in inner:
            yield from fields(section, f"{prefix}{name}.")


FIELDS = dict(fields())
TIED = sorted({key for check in builtin_checks() for key in check.judges})


def example(key):
    if key in EXAMPLES:
        return EXAMPLES[key]
    found = kinds(FIELDS[key].annotation)
    choices = [each for each in found if type(each) in (str, int) and each not in ("auto", "none")]
    if OPTIONAL_SECTION in FIELDS[key].metadata:
        return {}
    assert bool in found or int in found or choices, f"add a value for {key} to EXAMPLES"
    return True if bool in found else 2 if int in found else choices[0]


def policy_with(key, host):
    data = {}
    for dotted, value in ({key: example(key)} | NEEDS.get(key, {})).items():
        *sections, name = dotted.split(".")
        functools.reduce(lambda at, each: at.setdefault(each, {}), sections, data)[name] = value
    return host.policy(yaml.safe_dump(data))


def findings_of(key, policy, snapshot):
    """What `check --only` would report of the key's checks."""
    checks = builtin_checks()
    suite = Suite(checks, {check.id for check in checks if key in check.judges}, ["verify"])
    return suite.judge_one(HostEvidence("gpu01", (), policy, snapshot)).findings


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    return healthy_host(tmp_path_factory.mktemp("healthy"))


@pytest.fixture(scope="module")
def whole(healthy):
    units = ["a.slice", "a.service", "gpuready-mig.service"]
    return {live: healthy.snapshot(live=live, units=units) for live in (True, False)}


@pytest.fixture(scope="module")
def without_evidence(whole, tmp_path_factory):
    bare = FakeHost(tmp_path_factory.mktemp("bare"))
    bare.write("/etc/os-release", "ID=debian\nVERSION_ID=13\n")
    document = whole[True].model_dump()
    cluster = {NODE_PROBE: {"status": "failed"}}
    nothing = {"searched": [], "files": {}, "commands": {}, "probes": cluster}
    refused = {
        "files": {},
        "blocked": {f"/{path.split('/')[1]}": "permission denied" for path in whole[True].searched},
        "commands": {name: {"status": "timed-out"} for name in document["commands"]},
        "probes": {name: {"status": "denied"} for name in document["probes"]} | cluster,
    }
    return {
        "a tree with only os-release": bare.snapshot(live=False),
        "nothing gathered": Snapshot.model_validate(document | nothing),
        "everything refused": Snapshot.model_validate(document | refused),
    }


def test_every_key_is_tied_to_a_check():
    loose = [key for key in FIELDS if key not in TIED]
    loose = [key for key in loose if not any(fnmatch.fnmatch(key, each) for each in ASKS_NOTHING)]
    assert not loose, "add each to a check's `judges`, or with its reason to ASKS_NOTHING"


def test_checks_judge_only_keys_that_exist():
    assert not set(TIED) - FIELDS.keys()


@pytest.mark.parametrize("key", TIED)
def test_without_its_evidence_a_key_never_gives_status_0(key, healthy, without_evidence):
    policy = policy_with(key, healthy)
    for name, snapshot in without_evidence.items():
        findings = findings_of(key, policy, snapshot)
        assert exit_status([HostReport("gpu01", findings)]) != 0, (name, findings)


@pytest.mark.parametrize("key", [key for key in TIED if not key.startswith("cluster.slurm")])
def test_with_its_evidence_a_key_is_not_left_open(key, healthy, whole):
    policy = policy_with(key, healthy)
    for live, snapshot in whole.items():
        messages = [each.message for each in findings_of(key, policy, snapshot)]
        assert not [each for each in messages if "which was not judged" in each], live


def test_an_image_without_its_var_does_not_prove_a_driver(host):
    policy = host.policy("driver: {version: 580}")
    assert {each.outcome for each in findings_of("driver", policy, host.snapshot(live=False))} == {
        "pass",
        "skip",
    }
    shutil.rmtree(host.path("/var"))
    host.remove("/proc", "/sys")
    findings = {each.id: each for each in findings_of("driver", policy, host.snapshot(live=False))}
    assert findings["driver.loaded"].outcome == "unknown"
    assert "the policy asks for driver, which was not judged" in findings["driver.loaded"].message


@pytest.mark.parametrize(
    ("section", "command", "status"),
    [
        ("device_plugin: {sharing: time-slicing, replicas: 4}", "check", 3),
        ("device_plugin: {sharing: time-slicing, replicas: 4}", "preflight", None),
        ("runtime_class: true", "check", 0),
    ],
)
def test_only_check_answers_for_the_cluster(healthy, whole, capsys, section, command, status):
    healthy.policy(f"cluster: {{kubernetes: {{{section}}}}}")
    whole[True].save(healthy.folder / "gpu01.json")
    given = (
        "--snapshot",
        healthy.folder / "gpu01.json",
        "--policy",
        healthy.folder / "policy.yaml",
    )
    only = ("--only=cluster,kubernetes.gpu-runtime-chosen",) if command == "check" else ()
    ending = run_here(capsys, command, *given, *only, "--format=json")
    allocatable = ending.findings()["cluster.allocatable"]
    assert (
        (allocatable["outcome"] == "unknown")
        == ("--kubeconfig" in allocatable["fix"])
        == (status == 3)
    )
    assert status in (None, ending.status), ending.out
    assert ending.hosts["gpu01"]["basis"]["policy_digest"] == digest(
        Policy(healthy.folder / "policy.yaml").for_host("gpu01")
    )
