import json

import pytest

from gpuready.collector import processes
from gpuready.collector.gatherer import Gatherer
from gpuready.collector.topics.engines import docker_socket
from gpuready.collector.tree import Tree
from tests.support import engines
from tests.support.engines import CONFIG_TOML, DAEMON_JSON, DOCKER_DROP_INS, NVIDIA, only, problems
from tests.support.healthy_engines import RUNTIME
from tests.support.host import BOOTED_AT, INSTALLED_AT

POLICY = "engines: {docker: }"


def add_snap(host):
    host.link("/snap/docker/current", "3221")
    host.write("/var/snap/docker/current/config/daemon.json", '{"log-level": "error"}')


def test_the_healthy_host_passes_a_full_policy(host):
    policy = "{engines: {docker: , default_runtime: runc}, cgroup: {driver: systemd}}"
    findings = host.audit(policy)
    outcomes = {id: each.outcome for id, each in findings.items() if id.startswith("docker.")}
    assert outcomes.pop("docker.rootless") == "skip"
    assert set(outcomes.values()) == {"pass"}


def test_docker_is_missing_only_where_the_policy_names_it(host):
    engines.remove_docker(host)
    assert problems(host) == {}
    only(host, "docker.installed", policy=POLICY)


@pytest.mark.parametrize(
    "text, says",
    [
        ('{"dns": ["10.0.0.2"]}\n{\n\u201cdefault-runtime\u201d: 1}', ":2: more text follows"),
        ("{\n\u201cdebug\u201d: true}", ":2: only straight double quotes"),
        ('{\n// GPUs\n"debug": true}', ":2: JSON has no comments"),
        ('{"debug": true,}', "a comma after the last item"),
        ('{"mtu": NaN}', "NaN is not JSON"),
        ("[]", "expected an object"),
        (b'{"labels": ["caf\xe9=1"]}', "not UTF-8"),
        pytest.param('{"builder":' * 5000 + "1" + "}" * 5000, "nested more than", id="deep"),
    ],
)
def test_a_daemon_json_that_does_not_parse_is_one_failure(host, text, says):
    host.write(DAEMON_JSON, text)
    engines.stop_docker(host, "failed")
    assert says in only(host, "docker.config-parses", policy=POLICY).message


@pytest.mark.parametrize(
    "text",
    [
        None,
        "",
        " \r\n",
        "\ufeff" + json.dumps(NVIDIA),
        json.dumps(NVIDIA).encode("utf-16"),
        f'{{\r\n\t"runtimes": {{\r\n    \t"nvidia": {{"path": "{RUNTIME}", "args": []}}}}}}',
        f'{{"runtimes": {{"nvidia": {{"path": "{RUNTIME}", "runtimeArgs": []}}}}}}',
        '{"proxies": {"http-proxy": "http://ana:hunter2@proxy:3128"}, "dns": null}',
    ],
)
def test_shapes_of_daemon_json_that_are_fine(host, text):
    host.remove(DAEMON_JSON) if text is None else host.write(DAEMON_JSON, text)
    assert problems(host) == {}


def test_secrets_in_a_utf16_file_are_redacted(host):
    host.write(DAEMON_JSON, '{"log-opts": {"splunk-token": "hunter2"}}'.encode("utf-16"))
    assert "hunter2" not in host.snapshot().text(DAEMON_JSON).replace("\0", "")


@pytest.mark.parametrize("text, says", [("", "is empty"), ("\ufeff{}", "byte order mark")])
def test_docker_20_is_stricter(host, text, says):
    engines.use_docker(host, "20.10.24")
    host.write(DAEMON_JSON, text)
    assert says in only(host, "docker.config-parses").message


@pytest.mark.parametrize(
    "settings, says",
    [
        ({"default_runtime": "nvidia"}, "did you mean default-runtime?"),
        ({"nvidia": {"path": RUNTIME}}, "has no option path"),
        ({"graph": "/data"}, "Docker 26.1.5 does not take graph"),
        ({"firewall-backend": "nftables"}, "does not take firewall-backend"),
        ({"live-restore": "true"}, "true or false, without quotes"),
        ({"log-opts": {"max-file": 3}}, "all in quotes"),
        ({"exec-opts": "native.cgroupdriver=systemd"}, "a list of texts"),
        ({"exec-opts": ["native.cgroupdriver=cgroupv2"]}, "systemd or cgroupfs"),
        ({"default-shm-size": "lots"}, "a size in quotes"),
        ({"hosts": ["tcp://127.0.0.1:2375"]}, "hosts is also given as a flag"),
        ({"default-runtime": "nvidia", "runtimes": {}}, "not among the runtimes"),
        ({"runtimes": {"runc": {"path": "runc"}}}, "reserved"),
        ({"runtimes": {"nvidia": {"args": []}}}, "either path or runtimeType"),
        ({"runtimes": {"nvidia": RUNTIME}}, "it must be an object such as"),
        ({"cgroup-parent": "/kubepods.slice/kubepods-burstable.slice"}, "no container starts"),
        ({"cgroup-parent": "gpu"}, "dockerd does not start"),
    ],
)
def test_settings_with_which_dockerd_would_not_start(host, settings, says):
    engines.daemon_json(host, settings)
    assert says in only(host, "docker.config-valid").message


def test_an_unknown_key_only_warns_on_a_docker_newer_than_our_table(host):
    engines.use_docker(host, "31.0.0")
    engines.daemon_json(host, {"teleport": True})
    only(host, "docker.config-valid", "warn")


def test_a_flag_from_an_environment_file_conflicts_too(host):
    host.write("/etc/default/docker", "# flags\r\nEXTRA=--data-root=/data -D\r\nKEY=hunter2\r\n")
    host.write(f"{DOCKER_DROP_INS}/env.conf", "[Service]\nEnvironmentFile=-/etc/default/docker\n")
    engines.dockerd_flags(host, "$EXTRA")
    engines.daemon_json(host, {"debug": True})
    assert "debug is also given as a flag" in only(host, "docker.config-valid").message
    assert "hunter2" not in host.snapshot().model_dump_json()


def test_live_restore_on_a_swarm_node(host):
    engines.daemon_json(host, {"live-restore": True})
    host.data("docker-info")["SwarmState"] = "active"
    assert "swarm" in only(host, "docker.config-valid").message


def test_a_rootless_daemon_does_not_make_the_collector_wake_the_rootful_one(monkeypatch, tmp_path):
    daemon = {"name": "dockerd", "uid": 1000, "argv": ["dockerd", "-H", "unix:///run/d.sock"]}
    monkeypatch.setattr(processes, "daemons", lambda: [daemon])
    gatherer = Gatherer(Tree(str(tmp_path)), True, {})
    with pytest.raises(FileNotFoundError):
        docker_socket(gatherer)
    daemon["uid"] = 0
    assert docker_socket(gatherer) == f"{tmp_path}/run/d.sock"


def test_an_unknown_flag_is_blamed_on_its_drop_in(host):
    engines.dockerd_flags(host, "-g /data")
    assert only(host, "docker.config-valid").message.startswith(f"{DOCKER_DROP_INS}/override.conf")


def test_the_config_file_flag_moves_the_file(host):
    engines.dockerd_flags(host, "--config-file /srv/docker.json")
    assert "/srv/docker.json, which is not there" in only(host, "docker.config-parses").message
    host.write("/srv/docker.json", json.dumps(NVIDIA))
    host.write(DAEMON_JSON, "not read")
    assert problems(host, POLICY) == {}


@pytest.mark.parametrize(
    "state, policy, outcome",
    [("failed", None, "fail"), ("inactive", POLICY, "fail"), ("inactive", None, "warn")],
)
def test_a_docker_that_is_not_running(host, state, policy, outcome):
    engines.stop_docker(host, state)
    only(host, "docker.running", outcome, policy)


def test_a_docker_that_is_not_enabled(host):
    host.remove("/etc/systemd/system/multi-user.target.wants/docker.service")
    assert problems(host) == {}
    assert "not enabled" in only(host, "docker.running", policy=POLICY).message


def test_a_socket_that_may_not_be_opened_is_unknown(host):
    host.probe("docker-info", status="denied")
    assert set(problems(host).values()) == {"unknown"}


def test_a_runtime_that_is_not_registered(host):
    host.write(DAEMON_JSON, "{}")
    assert "no runtimes.nvidia" in only(host, "docker.nvidia-runtime", policy=POLICY).message


def test_an_nvidia_runtime_that_is_only_runc(host):
    engines.daemon_json(host, {"runtimes": {"nvidia": {"path": "runc"}}})
    only(host, "docker.nvidia-runtime")


def test_settings_that_differ_from_the_policy(host):
    engines.daemon_json(host, {"log-opts": {"max-size": "1m", "splunk-token": "hunter2"}})
    policy = """
        engines:
          default_runtime: nvidia
          docker: {settings: {log-opts: {max-size: 9m, splunk-token: hunter2}}}
        cgroup: {driver: cgroupfs}
    """
    message = only(host, "docker.settings", policy=policy).message
    assert 'default-runtime is "runc"; the policy wants "nvidia"' in message
    assert 'log-opts.max-size is "1m"; the policy wants "9m"' in message
    assert "native.cgroupdriver=cgroupfs" in message
    assert "splunk-token" not in message


def test_a_flag_can_meet_or_block_the_policy(host):
    engines.dockerd_flags(host, "--default-shm-size 1G")
    policy = "engines: {docker: {settings: {default-shm-size: %s}}}"
    assert problems(host, policy % "1G") == {}
    assert "drop the flag" in only(host, "docker.settings", policy=policy % "2G").fix


def test_a_runtime_on_disk_that_the_daemon_has_not_read(host):
    del host.data("docker-info")["Runtimes"]["nvidia"]
    assert only(host, "docker.live-matches-config").fix == "systemctl reload docker"


def test_a_cgroup_driver_that_needs_a_restart(host):
    engines.daemon_json(host, {"exec-opts": ["native.cgroupdriver=cgroupfs"]})
    assert only(host, "docker.live-matches-config", "warn").fix.startswith(
        "systemctl restart docker"
    )
    only(
        host,
        "docker.live-matches-config",
        policy="{engines: {docker: }, cgroup: {driver: cgroupfs}}",
    )


def test_a_default_runtime_that_the_next_restart_would_lose(host):
    host.data("docker-info")["DefaultRuntime"] = "nvidia"
    assert '"runc" on disk' in only(host, "docker.live-matches-config").message


def test_the_daemon_has_not_seen_the_toolkit(host):
    host.program(f"{RUNTIME}-hook", mtime=BOOTED_AT + 600)
    host.command("toolkit-born", f"{BOOTED_AT + 600:.0f}\n")
    del host.data("docker-info")["Runtimes"]["nvidia"]
    assert "started before the toolkit" in only(host, "docker.gpus-flag").message
    host.stop_daemon("dockerd")
    host.daemon("dockerd", "/usr/sbin/dockerd", started=BOOTED_AT + 700)
    host.data("docker-info")["Runtimes"] |= NVIDIA["runtimes"]
    assert problems(host) == {}


def test_the_install_was_skipped(host):
    engines.remove_toolkit(host)
    host.write(DAEMON_JSON, "{}")
    assert "Docker cannot give a container a GPU" in only(host, "toolkit.installed").message


def test_a_toolkit_upgrade_is_no_false_alarm(host):
    host.program(f"{RUNTIME}-hook", mtime=BOOTED_AT + 600)
    only(host, "docker.gpus-flag", "warn")
    host.command("toolkit-born", f"{INSTALLED_AT:.0f}\n", status="failed")
    assert problems(host) == {}


def test_the_hook_refuses_the_gpus_flag_in_a_cdi_mode(host):
    host.write(CONFIG_TOML, '[nvidia-container-runtime]\nmode = "jit-cdi"\n')
    assert "refuses" in only(host, "docker.gpus-flag", "warn").message
    engines.default_to_nvidia(host)
    assert problems(host) == {}


def test_docker_is_the_snap(host):
    add_snap(host)
    only(host, "docker.not-snap", "warn")
    host.stop_daemon("dockerd")
    host.daemon("dockerd", cgroup="0::/system.slice/snap.docker.dockerd.service\n")
    del host.data("docker-info")["Runtimes"]["nvidia"]
    assert f"the snap, which does not use {DAEMON_JSON}" in only(host, "docker.not-snap").message
    host.remove("/snap", "/var/snap")
    host.stop_daemon("dockerd")
    host.daemon("dockerd", "/usr/sbin/dockerd")
    host.data("docker-info")["Runtimes"] |= NVIDIA["runtimes"]
    assert problems(host) == {}


def test_a_snap_with_only_its_own_toolkit_is_fine(host):
    engines.remove_docker(host)
    engines.remove_containerd(host)
    engines.remove_toolkit(host)
    add_snap(host)
    assert problems(host) == {}


def test_default_runtime_outlives_its_binary(host):
    engines.default_to_nvidia(host)
    engines.remove_toolkit(host)
    assert "default runtime, so no container starts" in only(host, "toolkit.installed").message
    assert host.audit()["docker.runtimes-exist"].caused_by == "toolkit.installed"


def test_a_runtime_path_that_dangles(host):
    moved = {"runtimes": {"nvidia": {"path": "/usr/local/bin/nvidia-container-runtime"}}}
    host.data("docker-info")["Runtimes"] |= moved["runtimes"]
    engines.daemon_json(host, moved)
    only(host, "docker.runtimes-exist", "warn")
    engines.daemon_json(host, moved | {"default-runtime": "nvidia"})
    assert "so no container starts" in only(host, "docker.runtimes-exist").message
    host.data("docker-info")["Runtimes"] |= NVIDIA["runtimes"]
    engines.default_to_nvidia(host)
    assert problems(host) == {}


def test_a_missing_default_runtime_from_a_sparse_tree(empty_host):
    engines.daemon_json(empty_host, {"default-runtime": "nvidia"})
    empty_host.program("/usr/bin/dockerd")
    assert "no container starts" in only(empty_host, "docker.runtimes-exist", live=False).message
    empty_host.program(RUNTIME, f"{RUNTIME}-hook")
    assert problems(empty_host, live=False) == {}


def test_a_rootless_daemon_json_is_judged(host):
    path = "/home/ana/.config/docker/daemon.json"
    host.write(path, '{"runtime": {"nvidia": {}}}')
    assert only(host, "docker.rootless").message.startswith(path)
    host.write(path, json.dumps(NVIDIA))
    assert host.audit()["docker.rootless"].outcome == "pass"
