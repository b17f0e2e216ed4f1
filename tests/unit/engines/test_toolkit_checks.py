import pytest

from tests.support import engines
from tests.support.engines import CONFIG_TOML, only, problems
from tests.support.healthy_driver import DRIVER
from tests.support.healthy_engines import RUNTIME, TOOLKIT_PACKAGES

OPERATOR = "/usr/local/nvidia/toolkit"


def cli(host, line):
    host.write(CONFIG_TOML, f"[nvidia-container-cli]\n{line}\n")


def rootless_only(host, settings="{}"):
    engines.stop_docker(host)
    host.remove("/etc/systemd/system/multi-user.target.wants/docker.service")
    host.daemon("dockerd", uid=1000)
    host.write("/home/ana/.config/docker/daemon.json", settings)


def test_the_healthy_host_passes_a_full_policy(host):
    policy = "toolkit: {version: '1.20', config: {nvidia-container-cli.no-cgroups: false}}"
    findings = host.audit(policy)
    outcomes = {id: each.outcome for id, each in findings.items() if id.startswith("toolkit.")}
    assert outcomes.pop("toolkit.selinux") == "skip"
    assert outcomes.pop("toolkit.operator-finds-driver") == "skip"
    assert set(outcomes.values()) == {"pass"}


def test_a_host_with_no_toolkit_and_no_engine_is_quiet(host):
    engines.remove_toolkit(host)
    engines.remove_docker(host)
    engines.remove_containerd(host)
    assert problems(host) == {}
    assert problems(host, live=False) == {}
    wanted = only(host, "toolkit.installed", policy="toolkit:")
    assert "not installed" in wanted.message and wanted.fix == "gpuready apply"


def test_containerd_without_a_toolkit_only_warns_since_a_cluster_may_bring_one(host):
    engines.remove_toolkit(host)
    engines.remove_docker(host)
    host.write("/etc/containerd/config.toml", "version = 2\n")
    assert host.audit()["toolkit.installed"].outcome == "warn"


def test_an_unfinished_install(host):
    host.package("libnvidia-container1", "1.20.2-1", "hold ok half-configured")
    assert host.audit()["toolkit.installed"].caused_by == "packages.configured"


def test_a_deleted_runtime_is_one_failure(host):
    host.remove(RUNTIME)
    assert "reinstall" in only(host, "toolkit.installed").fix


def test_the_policy_wants_all_four_packages(host):
    host.package("libnvidia-container-tools", None)
    assert problems(host) == {}
    finding = only(host, "toolkit.installed", policy="toolkit:")
    assert finding.message == "not installed: libnvidia-container-tools"


def test_a_version_outside_the_policy(host):
    finding = only(host, "toolkit.version", policy="toolkit: {version: '1.19'}")
    assert finding.message == "toolkit 1.20.2 is installed; the policy wants 1.19"


def test_packages_that_are_not_held(host):
    host.package("libnvidia-container1", "1.20.2-1")
    assert problems(host) == {}
    finding = only(host, "toolkit.packages-held", policy="toolkit:")
    assert finding.fix == "apt-mark hold libnvidia-container1"


def test_toolkit_packages_at_mixed_versions(host):
    host.package("nvidia-container-toolkit", "1.20.1-1", "hold ok installed")
    finding = only(host, "toolkit.packages-match")
    assert "nvidia-container-toolkit 1.20.1-1" in finding.message
    assert all(f"{name}=1.20.2-1" in finding.fix for name in TOOLKIT_PACKAGES)
    host.package("nvidia-container-toolkit", "1.20.2-2", "hold ok installed")
    assert problems(host) == {}


@pytest.mark.parametrize(
    "text, says",
    [
        ("[nvidia-container-cli]\n// rootless\n", ":2: not TOML: comments start with #"),
        ("[nvidia-ctk]\n\n[nvidia-ctk]\n", ":3: not TOML"),
        ("/etc/containerd/config.toml\n", ":1: not TOML"),
        ('[nvidia-container-cli]\nno-cgroups = "true"\n', "must be true or false"),
        ('[nvidia-container-runtime]\nruntimes = "runc"\n', "must be a list"),
        ("nvidia-container-cli = 1\n", "must be a table"),
        ("x = " + "[" * 5000, "nested too deeply"),
    ],
)
def test_a_config_that_the_toolkit_cannot_read(host, text, says):
    host.write(CONFIG_TOML, text)
    assert says in only(host, "toolkit.config-parses").message


@pytest.mark.parametrize(
    "text",
    [
        "",
        "\ufeff[nvidia-container-cli]\r\n  load-kmods = true\r\n",
        "[nvidia-container-cli]\nno-cgroups = false\n#no-cgroups = true\n",
        '[nvidia-container-runtime]\nruntimes = ["docker-runc", "runc", "crun"]\n',
        "[nvidia-container-cli]\nLOAD-KMODS = true\n",
        "[features]\ngds = true\n",
        b"# caf\xe9\n",
        None,
    ],
)
def test_shapes_of_config_toml_that_are_fine(host, text):
    host.remove(CONFIG_TOML) if text is None else host.write(CONFIG_TOML, text)
    assert problems(host) == {}


def test_an_unreadable_config_is_unknown(host):
    host.deny(CONFIG_TOML)
    assert problems(host)["toolkit.config-parses"] == "unknown"
    assert "fail" not in problems(host).values()


def test_a_value_that_differs_from_the_policy(host):
    cli(host, "no-cgroups = true")
    policy = "toolkit: {config: {nvidia-container-cli: {no-cgroups: false}}}"
    finding = only(host, "toolkit.config-values", policy=policy)
    assert "no-cgroups is true; the policy wants false" in finding.message
    assert "no-cgroups = false" in finding.fix


@pytest.mark.parametrize(
    "text, says",
    [
        ("no-cgroups = true\n", "belongs under [nvidia-container-cli]"),
        ("[nvidia-ctk]\ndisable-require = true\n", "belongs at the top"),
        ("[nvidia-container-cli]\nno_cgroups = true\n", "did you mean nvidia-container-cli.no-cg"),
        ("[nvidia-container-cli]\nNo-Cgroups = true\n", "did you mean"),
        ('"nvidia-container-cli.no-cgroups" = true\n', "is ignored"),
        ('[nvidia-container-cli]\nenv = ["A=1"]\n', "docker run -e"),
        ("[nvidia-container-cli]\nno-nvidia-driver = true\n", "NVIDIA_DRIVER_CAPABILITIES"),
        ('[device_policy]\nwhitelist = ["a"]\ndefault_action = "deny"\n', "it denies nothing"),
        ('[plugins."io.containerd.grpc.v1.cri"]\nenable_cdi = true\n', "containerd's own"),
    ],
)
def test_keys_that_the_toolkit_ignores(host, text, says):
    host.write(CONFIG_TOML, text)
    assert says in only(host, "toolkit.config-keys", "warn").message


def test_a_key_that_is_newer_than_the_toolkit(host):
    host.write(CONFIG_TOML, "[features]\nno-additional-gids-for-device-nodes = true\n")
    assert problems(host) == {}
    engines.use_toolkit(host, "1.18.2")
    assert "ignored by toolkit 1.18.2" in only(host, "toolkit.config-keys", "warn").message


@pytest.mark.parametrize(
    "text, says",
    [
        ('[nvidia-container-runtime]\nmode = "CDI"\n', "must be one of auto"),
        ('supported-driver-capabilities = "compute,cuda"\n', "stops at cuda"),
    ],
)
def test_values_that_the_toolkit_does_not_know(host, text, says):
    host.write(CONFIG_TOML, text)
    assert says in only(host, "toolkit.config-valid").message


@pytest.mark.parametrize(
    "text, says",
    [
        ('[nvidia-container-cli]\nroot = "/run/nvidia/driver"\n', "driver is installed in /"),
        ('[nvidia-container-cli]\npath = "/opt/my tools/cli"\n', "not there"),
        ('[nvidia-container-cli]\nldcache = "/etc/ld.cache"\n', "not there"),
        ('[nvidia-ctk]\npath = "ctk"\n', "not there"),
        ('[nvidia-container-runtime]\nruntimes = ["youki"]\n', "none of them is installed"),
    ],
)
def test_paths_that_are_not_true_of_the_host(host, text, says):
    host.write(CONFIG_TOML, text)
    assert says in only(host, "toolkit.config-paths").message


def test_a_root_that_holds_the_driver(host):
    cli(host, 'root = "/opt/driver/"')
    host.write(f"/opt/driver/usr/lib64/libnvidia-ml.so.{DRIVER}")
    assert problems(host) == {}


def test_ldconfig_path_does_not_suit_the_host(host):
    host.program("/usr/sbin/ldconfig.real")
    assert problems(host) == {}
    engines.use_toolkit(host, "1.13.5")
    finding = host.audit()["toolkit.ldconfig"]
    assert finding.outcome == "fail" and "wrapper script" in finding.message
    assert 'ldconfig = "@/sbin/ldconfig.real"' in finding.fix
    assert [id for id, outcome in problems(host).items() if outcome == "fail"] == [finding.id]
    cli(host, 'ldconfig = "@/sbin/ldconfig.real"')
    assert host.audit()["toolkit.ldconfig"].outcome == "pass"


@pytest.mark.parametrize(
    "value, version, outcome",
    [
        ("@/opt/ldconfig", "1.20.2", "fail"),
        ("/sbin/ldconfig", "1.20.2", "fail"),
        ("/sbin/ldconfig", "1.17.2", "warn"),
        ("@/sbin/ldconfig.real", "1.20.2", "pass"),
        ("@/sbin/ldconfig.real", "1.14.6", "fail"),
    ],
)
def test_other_ldconfig_values(host, value, version, outcome):
    engines.use_toolkit(host, version)
    cli(host, f'ldconfig = "{value}"')
    assert host.audit()["toolkit.ldconfig"].outcome == outcome


def test_no_cgroups_with_rootful_docker(host):
    cli(host, "no-cgroups = true")
    assert "docker run --gpus" in only(host, "toolkit.no-cgroups").message
    cli(host, "no-cgroups = false")
    assert problems(host) == {}


def test_rootless_docker_without_no_cgroups(host):
    rootless_only(host)
    assert "rootless" in only(host, "toolkit.no-cgroups").message
    cli(host, "no-cgroups = true")
    assert problems(host) == {}
    cli(host, "no-cgroups = false")
    host.write("/home/ana/.config/docker/daemon.json", '{"features": {"cdi": true}}')
    engines.write_spec(host)
    assert problems(host) == {}


def test_no_cgroups_only_warns_where_cdi_replaces_the_hook(host):
    cli(host, "no-cgroups = true")
    engines.default_to_nvidia(host)
    only(host, "toolkit.no-cgroups", "warn")
    engines.use_toolkit(host, "1.17.8")
    assert host.audit()["toolkit.no-cgroups"].outcome == "fail"


def test_bpf_hardening_blocks_device_rules(host):
    host.write("/proc/sys/net/core/bpf_jit_harden", "2\n")
    assert "bpf_jit_harden is 2" in only(host, "toolkit.bpf-hardening").message
    host.write("/proc/sys/net/core/bpf_jit_harden", "1\n")
    assert problems(host) == {}


def test_bpf_hardening_does_not_matter_with_cdi(host):
    host.write("/proc/sys/net/core/bpf_jit_harden", "2\n")
    engines.use_docker(host, "29.2.0")
    engines.write_spec(host)
    assert problems(host) == {}


def test_selinux_denies_the_devices(host):
    host.write("/sys/fs/selinux/enforce", "1")
    host.write("/sys/fs/selinux/booleans/container_use_devices", "0 0")
    assert problems(host) == {}
    engines.dockerd_flags(host, "--selinux-enabled")
    assert only(host, "toolkit.selinux", "warn").fix == "setsebool -P container_use_devices on"
    host.write("/sys/fs/selinux/booleans/container_use_devices", "1 1")
    assert problems(host) == {}
    host.write("/sys/fs/selinux/booleans/container_use_devices", "0 0")
    host.mkdir("/var/lib/selinux/targeted/active/modules/400/nvidia-container")
    assert problems(host) == {}


def test_the_gpu_operators_toolkit_is_recognised_not_blamed(host):
    engines.remove_toolkit(host)
    engines.remove_docker(host)
    host.program(
        f"{OPERATOR}/nvidia-container-runtime", f"{OPERATOR}/nvidia-container-runtime.real"
    )
    host.write(
        f"{OPERATOR}/.config/nvidia-container-runtime/config.toml",
        '[nvidia-container-cli]\nroot = "/run/nvidia/driver"\n'
        'ldconfig = "@/run/nvidia/driver/sbin/ldconfig.real"\n',
    )
    host.write("/run/nvidia/nvidia-driver.pid", "4711")
    findings = host.audit("toolkit: {version: '1.19', config: {disable-require: true}}")
    assert findings["toolkit.installed"].message == "the GPU Operator manages the toolkit"
    assert {f.outcome for id, f in findings.items() if id.startswith("toolkit.")} == {
        "pass",
        "skip",
    }


def test_a_sparse_tree_is_judged_by_the_files_that_it_has(empty_host):
    empty_host.write(CONFIG_TOML, '[nvidia-container-cli]\nldconfig = "@/sbin/ldconfig"\n')
    engines.daemon_json(empty_host, {"default-runtime": "nvidia"})
    engines.write_spec(empty_host)
    assert problems(empty_host, live=False) == {}
    cli(empty_host, "no-cgroups = true")
    only(empty_host, "toolkit.no-cgroups", live=False)


def test_bpf_hardening_that_comes_at_the_next_boot_is_a_warning(host):
    host.write("/etc/sysctl.d/90-harden.conf", "net.core.bpf_jit_harden = 2\n")
    assert host.problems() == {"toolkit.bpf-hardening": "warn"}
    host.write("/etc/sysctl.d/99-gpu.conf", "net.core.bpf_jit_harden = 1\n")
    assert host.problems() == {}


def test_a_sparse_tree_can_show_that_the_default_runtime_was_removed(empty_host):
    settings = '{"default-runtime": "nvidia", "runtimes": {"nvidia": {"path": "%s"}}}'
    empty_host.write("/etc/docker/daemon.json", settings % "nvidia-container-runtime")
    assert empty_host.problems(live=False) == {}
    empty_host.package("nvidia-container-toolkit-base", "1.20.2-1", "deinstall ok config-files")
    assert list(empty_host.problems(live=False).values()) == ["fail"]


def test_a_fix_in_words_is_a_comment_to_the_shell(host):
    host.write("/proc/sys/net/core/bpf_jit_harden", "2\n")
    assert host.audit()["toolkit.bpf-hardening"].fix.startswith("# Use CDI")
