import pytest

from gpuready.wanted import units
from tests.support.engines import DOCKER_DROP_INS, only, problems, stop_docker

ORDER = f"{DOCKER_DROP_INS}/50-gpuready-order.conf"
OURS, LATER = f"{DOCKER_DROP_INS}/60-gpuready.conf", f"{DOCKER_DROP_INS}/override.conf"
ORDERED = "{driver: {source: existing}, engines: {docker: }}"
POLICY = """
systemd:
  drop_ins:
    docker.service:
      Service: {LimitMEMLOCK: infinity, Environment: [A_OPTS=1, KEY=hunter2]}
"""


def order(host):
    return host.audit(ORDERED)["systemd.engine-order"]


@pytest.fixture
def deployed(host):
    host.write(OURS, "[Service]\nLimitMEMLOCK=infinity\nEnvironment=A_OPTS=1 KEY=hunter2\n")
    host.unit("docker.service", DropInPaths=f"{ORDER} {OURS}")
    return host


def test_the_order_is_judged_by_its_effect(host):
    assert order(host).outcome == "pass"
    text = host.read(ORDER)
    host.remove(ORDER)
    assert order(host).outcome == "fail" and "lacks After=gpuready-devices" in order(host).message
    assert problems(host) == {}
    host.write(f"{DOCKER_DROP_INS}/site.conf", text + "After=\n")
    assert order(host).outcome == "pass"


def test_an_order_that_systemd_has_not_loaded(host):
    host.unit("docker.service", After="network.target")
    assert order(host).fix.startswith("systemctl daemon-reload")


def test_toolkit_1_19_0s_refresh_unit_is_not_waited_for(host):
    text = "[Unit]\nAfter=multi-user.target\n[Service]\nExecStart=/usr/bin/nvidia-ctk\n"
    host.unit("nvidia-cdi-refresh.service", text, enabled=True)
    assert "cycle" in only(host, "systemd.engine-order").message
    (after,) = units.drop_ins(host.snapshot(), host.policy(ORDERED))[ORDER]["Unit"]["After"]
    assert after.split() == list(units.DRIVER_UNITS[:3])


def test_the_policys_drop_in_is_in_effect(deployed):
    deployed.write(LATER, "[Service]\nEnvironment=B_OPTS=2\nLimitNOFILE=1\n")
    deployed.unit("docker.service", DropInPaths=f"{ORDER} {OURS} {LATER}")
    assert deployed.audit(POLICY)["systemd.drop-ins"].outcome == "pass"


def test_a_missing_drop_in(host):
    message = only(host, "systemd.drop-ins", policy=POLICY).message
    assert f"LimitMEMLOCK is not set; the policy wants infinity in {OURS}" in message
    assert "hunter2" not in message


@pytest.mark.parametrize("line", ["LimitMEMLOCK=64M", "LimitMEMLOCK=", "Environment=A_OPTS=2"])
def test_a_later_drop_in_overrides_ours(deployed, line):
    deployed.write(LATER, f"[Service]\n{line}\n")
    assert f"{LATER}:2 overrides it" in only(deployed, "systemd.drop-ins", policy=POLICY).message


@pytest.mark.parametrize(
    "shown, outcome", [({"DropInPaths": ORDER}, "fail"), ({"NeedDaemonReload": "yes"}, "warn")]
)
def test_a_drop_in_that_is_not_loaded(deployed, shown, outcome):
    deployed.unit("docker.service", **shown)
    assert "daemon-reload" in only(deployed, "systemd.drop-ins", outcome, POLICY).fix
    assert problems(deployed, POLICY, live=False) == {}


@pytest.mark.parametrize(
    "text, says",
    [
        ("ExecStart=/usr/sbin/dockerd -D", ":2: a second ExecStart="),
        ("ExecStart=", "emptied and not set again"),
        ("EnvironmentFile=/etc/default/docker", "is not there"),
    ],
)
def test_a_unit_that_would_not_start(host, text, says):
    host.write(LATER, f"[Service]\n{text}\n")
    stop_docker(host, "failed")
    assert says in only(host, "systemd.units-valid").message


def test_a_drop_in_with_the_wrong_suffix(host):
    host.write(f"{LATER}.bak", "[Service]\nExecStart=/bin/false\n")
    assert problems(host) == {}
    host.write(f"{DOCKER_DROP_INS}/gpu", "[Service]\nLimitMEMLOCK=infinity\n")
    assert only(host, "systemd.units-valid", "warn").fix.endswith("/gpu.conf")


@pytest.mark.parametrize(
    "line, says",
    [
        ("MemoryMax=8G", "caps the daemon's own RAM"),
        ("Environment=NVIDIA_VISIBLE_DEVICES=0", "reaches no container"),
    ],
)
def test_limits_on_the_engine_that_were_meant_for_containers(host, line, says):
    assert host.audit()["systemd.engine-limits"].outcome == "pass"
    host.write(f"{DOCKER_DROP_INS}/gpu-mem.conf", f"[Service]\n{line}\n")
    assert says in only(host, "systemd.engine-limits", "warn").message


@pytest.mark.parametrize(
    "command, outcome, says",
    [
        ("docker run -e NVIDIA_GPU_MEMORY=4g x", "warn", "read by nothing"),
        ("docker run -e NVIDIA_MEMORY_LIMIT_MB=4096 x", "warn", "read by nothing"),
        ("docker run -e NVIDIA_GPU_MEMORY_LIMIT=4096 x", "warn", "ignored alone"),
        ("docker run -e NVIDIA_VISIBLE_DEVICES=0 \\\n --gpus all x", "warn", "every GPU"),
        ("docker run --device-cgroup-rule='c 195:* rwm' x", "warn", "permits every GPU"),
        ("docker run --gpus 1 --device-cgroup-rule 'c 241:0 rwm' x", "warn", "at each boot"),
        ("sh -c 'echo 4G > /sys/fs/cgroup/gpu-demo/gpu.memory.max'", "fail", "does not exist"),
        ("sh -c 'echo 1 > /sys/fs/cgroup/gpu.slice/cgroup.tasks'", "fail", "any cgroup version"),
        ("sh -c 'echo a > /sys/fs/cgroup/gpu.slice/devices.deny'", "fail", "cgroup v1"),
        ("cgcreate -g devices:gpu", "fail", "cgroup v1"),
        ("docker run --cgroup-conf memory.high=1G x", "fail", "not a flag of Docker's"),
        ("docker run --cgroup-parent /a.slice/a-b.slice x", "fail", "has slashes"),
        ("nvidia-container-cli --gpu-memory 4G configure", "fail", "not an option"),
        ("docker run --gpus device=MIG-7g.25gb x", "fail", "a MIG profile"),
        ("test -S /var/lib/kubelet/device-plugins/nvidia.sock", "warn", "never created"),
        ("dcgm-exporter --collectors=container", "fail", "CSV file"),
        ("cat /sys/class/nvml/device0/device/volatile_gpu_util", "warn", "does not exist"),
    ],
)
def test_advice_in_a_sites_service(host, command, outcome, says):
    host.write("/etc/systemd/system/train.service", f"# GPUs\n[Service]\nExecStart={command}\n")
    message = only(host, "systemd.gpu-commands", outcome).message
    assert message.startswith("/etc/systemd/system/train.service:3: ") and says in message


@pytest.mark.parametrize(
    "command",
    [
        "docker run --gpus all -e NVIDIA_VISIBLE_DEVICES=all -e DB=hunter2 x hunter2",
        "podman run --cgroup-conf memory.high=1G x",
        "docker run -e NVIDIA_GPU_MEMORY_LIMIT=9 -e NVIDIA_GPU_MEMORY_REQUEST=9 x",
        "dcgm-exporter --collectors=container.csv",
    ],
)
def test_sound_commands_pass_and_leak_nothing(host, command):
    host.write("/etc/systemd/system/train.service", f"[Service]\nExecStart={command}\n")
    assert host.audit()["systemd.gpu-commands"].outcome == "pass"
    assert "hunter2" not in host.snapshot().model_dump_json()


def test_a_misnamed_drop_in_is_never_to_be_moved_over_one_that_is_read(host):
    folder = "/etc/systemd/system/docker.service.d"
    host.write(f"{folder}/site.txt", "[Service]\nLimitNOFILE=1024\n")
    assert host.only("systemd.units-valid", "warn").fix.endswith(f"{folder}/site.conf")
    host.write(f"{folder}/site.conf", "[Service]\nLimitNOFILE=1048576\n")
    assert host.problems() == {}
