"""Fixes that edit a file are run by a real shell, on the test host's tree."""

import json
import random

import pytest

from gpuready.checks.common.edits import BACKUPS, edit_fix
from gpuready.judging.fixes import with_sudo
from tests.support import engines
from tests.support.cri import make_node
from tests.support.engines import CONFIG_TOML, DAEMON_JSON
from tests.support.pasting import paste
from tests.support.pod_runtimes import CRIO_FOLDER, add_crio

CONTAINERD = "/etc/containerd/config.toml"
DEBIAN_STOCK = """\
version = 2

[plugins]
  [plugins."io.containerd.grpc.v1.cri"]
    [plugins."io.containerd.grpc.v1.cri".cni]
      bin_dir = "/usr/lib/cni"
    [plugins."io.containerd.grpc.v1.cri".registry.configs."r.example".auth]
      password = "hunter2"
"""


def test_any_edit_arrives_as_it_was_meant(host):
    generator = random.Random(7)
    pieces = [
        "",
        "a = 1",
        "  b",
        "\tc",
        "it's",
        '"q"',
        "\\n",
        "e \\",
        "$(id) `id` &",
        "d\r",
        "é/;}",
    ]
    pairs = {}
    for number in range(60):
        old, new = (generator.choices(pieces, k=generator.randint(n, 6)) for n in (0, 1))
        path = f"/etc/containerd/conf.d/{number}.toml"
        host.write(path, "".join(f"{line}\n" for line in old or ["x"]))
        pairs[path] = "".join(f"{line}\n" for line in new)
    snapshot = host.snapshot()
    for path, text in pairs.items():
        paste(host, edit_fix(snapshot, {path: text}) or "")
        assert host.path(path).read_bytes().decode() == text


def test_an_edit_does_nothing_to_a_file_that_has_changed(host):
    fix = edit_fix(host.snapshot(), {DAEMON_JSON: '{\n"debug": true}\n'}, "systemctl reload docker")
    host.write(DAEMON_JSON, "{}\n")
    assert paste(host, fix).startswith("The file has changed")
    assert host.read(DAEMON_JSON) == "{}\n"


@pytest.mark.parametrize("for_login", [str, with_sudo])
def test_an_edit_keeps_a_backup_and_touches_no_file_if_a_line_has_moved(host, for_login):
    before, new = "version = 2\noom_score = 1\n", "/etc/containerd/conf.d/new.toml"
    host.write(CONTAINERD, before)
    fix = for_login(edit_fix(host.snapshot(), {new: "a = 1\n", CONTAINERD: "version = 2\n"}))
    host.write(CONTAINERD, "oom_score = 1\nversion = 2\n")
    assert paste(host, fix).startswith("The file has changed")
    assert not host.path(new).exists()
    host.write(CONTAINERD, before)
    assert paste(host, fix) == ""
    assert (host.read(CONTAINERD), host.read(BACKUPS + CONTAINERD)) == ("version = 2\n", before)


def test_the_edit_is_printed_where_a_policy_names_the_engine_too(host):
    host.write(CONTAINERD, DEBIAN_STOCK)
    policy = "engines: {containerd: , default_runtime: nvidia}"
    paste(host, host.audit(policy)["containerd.nvidia-runtime"].fix)
    assert host.audit(policy)["containerd.default-runtime"].outcome == "pass"


def test_a_line_with_a_secret_is_never_written(host):
    host.write(DAEMON_JSON, json.dumps({"proxies": {"http-proxy": "http://me:hunter2@p.example"}}))
    assert host.audit("engines: {docker: }")["docker.nvidia-runtime"].fix.startswith(
        "gpuready apply"
    )


@pytest.mark.parametrize("version", ["1.7.24", "2.1.4", "2.3.2"])
@pytest.mark.parametrize("text", [DEBIAN_STOCK, None])
def test_containerd_gets_its_handler_and_keeps_the_rest(host, version, text):
    make_node(host)
    host.command("containerd-version", f"containerd github.com/containerd/containerd {version}\n")
    host.write(CONTAINERD, text) if text else host.remove(CONTAINERD)
    assert (
        paste(host, host.audit()["containerd.nvidia-runtime"].fix) == "restart containerd.service\n"
    )
    findings = host.audit()
    for id in ("containerd.cri-loads", "containerd.nvidia-runtime", "cgroup.driver-agrees"):
        assert findings[id].outcome == "pass", findings[id]
    assert not text or "hunter2" in host.read(CONTAINERD)


def test_crio_gets_a_handler_with_its_monitor(host):
    add_crio(host)
    assert paste(host, host.audit()["crio.nvidia-runtime"].fix) == "restart crio.service\n"
    assert "monitor_path" in host.read(f"{CRIO_FOLDER}/zz-gpuready.conf")
    findings = host.audit()
    assert (
        findings["crio.handlers-work"].outcome == findings["crio.nvidia-runtime"].outcome == "pass"
    )


def test_docker_keeps_its_other_settings(host):
    host.write(DAEMON_JSON, '{\n  "dns": ["10.0.0.2", "10.0.0.3"]\n}\n')
    policy = "engines: {docker: }"
    assert "reload" in paste(host, host.audit(policy)["docker.nvidia-runtime"].fix)
    assert '  "dns": ["10.0.0.2", "10.0.0.3"],\n' in host.read(DAEMON_JSON)
    assert host.problems(policy) == {}


@pytest.mark.parametrize(
    ("text", "id"),
    [
        ('supported-driver-capabilities = "compute,cuda"', "toolkit.config-valid"),
        ('[nvidia-container-runtime]\nmode = "fast"', "toolkit.config-valid"),
        ('[nvidia-container-runtime]\nruntimes = ["youki"]', "toolkit.config-paths"),
        ('[nvidia-container-cli]\nroot = "/run/nvidia/driver"', "toolkit.config-paths"),
        ('[nvidia-container-cli]\nldconfig = "/sbin/ldconfig"', "toolkit.ldconfig"),
        ("[nvidia-container-cli]\nno-cgroups = true", "toolkit.no-cgroups"),
    ],
)
def test_the_toolkits_settings_are_mended(host, text, id):
    host.write(CONFIG_TOML, f"# The site's.\n{text}\n")
    paste(host, host.audit()[id].fix)
    assert engines.problems(host) == {}
    assert host.read(CONFIG_TOML).startswith("# The site's.\n")


def test_a_masked_docker_is_one_failure_whose_fix_frees_the_socket_too(host):
    engines.stop_docker(host)
    host.unit("docker.service", LoadState="masked", After="")
    for unit in ("docker.service", "docker.socket"):
        host.link(f"/etc/systemd/system/{unit}", "/dev/null")
    policy = "{driver: , engines: {docker: }}"
    finding = host.only("docker.running", policy=policy, among=("docker.", "systemd."))
    assert "unmask docker.service docker.socket" in finding.fix


def test_dockers_settings_are_printed_unless_one_may_be_a_secret(host):
    policy = "engines: {docker: {settings: {live-restore: true}}}"
    paste(host, host.audit(policy)["docker.settings"].fix)
    assert host.audit(policy)["docker.settings"].outcome == "pass"
    policy = "engines: {docker: {settings: {log-opts: {tag: Zq7Zq7}}}}"
    assert host.audit(policy)["docker.settings"].fix == "gpuready apply"
    policy = "toolkit: {config: {nvidia-container-cli.environment: [A=Zq7Zq7]}}"
    assert host.audit(policy)["toolkit.config-values"].fix == "gpuready apply"


def test_a_broken_daemon_json_does_not_hide_a_dead_containerd(host):
    make_node(host)
    host.write(DAEMON_JSON, "{")
    host.unit("containerd.service", ActiveState="inactive")
    assert host.audit()["containerd.running"].outcome == "fail"
