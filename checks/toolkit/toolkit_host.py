"""What the toolkit needs of the host: its kernel, its security settings and its driver."""

from gpuready.collector.engine_table import ENGINES
from gpuready.collector.topics.driver import OPERATOR_ROOT
from gpuready.collector.topics.engines import SELINUX_DEVICES, SELINUX_ENFORCE, SELINUX_MODULES
from gpuready.errors import NeedsLiveHost
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, skipped, warned
from gpuready.model.absence import is_whole
from gpuready.model.driver import driver
from gpuready.model.engines import injection, toolkit
from gpuready.model.engines.engine import model_of
from gpuready.model.host import selinux as selinux_state
from gpuready.model.host.sysctl import sysctl_at_boot
from gpuready.model.host.system import cgroup_version
from gpuready.policy.host import HostPolicy
from gpuready.text.versions import Version

BPF_JIT_HARDEN = "/proc/sys/net/core/bpf_jit_harden"
_KNOWS_CGROUP_V2 = Version.of("1.8.0-rc")


@check(
    id="toolkit.bpf-hardening",
    severity="high",
    why="On cgroup v2 the hook reads the container's device filter back in order to extend it. Full"
    " BPF hardening blinds that program, and the start fails with `failed to add device rules`.",
    fix="Use CDI (--device nvidia.com/gpu=all), or, if the site's hardening allows it:"
    " sysctl -w net.core.bpf_jit_harden=1  # and in /etc/sysctl.d",
    requires=["toolkit.config-parses", "docker.config-parses"],
)
def bpf_hardening(host: Snapshot, policy: HostPolicy) -> Verdict:
    """BPF hardening leaves the hook able to add device rules."""
    if not toolkit.is_present(host) or toolkit.toolkit_config(host)[injection.NO_CGROUPS]:
        return skipped("no hook adds device rules")
    users = injection.rootful_hook_users(host)
    if not users:
        return skipped("no rootful engine uses the hook")
    level = (host.text(BPF_JIT_HARDEN) or "").strip()
    path, at_boot = sysctl_at_boot(host, "net.core.bpf_jit_harden")
    if "2" in (level, at_boot):
        try:
            version = cgroup_version(host)
        except NeedsLiveHost:
            version = policy.cgroup.version or 2
        if version == 2 and level == "2":
            return failed(f"net.core.bpf_jit_harden is 2, so {users[0]} fails; it must be 0 or 1")
        if version == 2:
            return warned(
                f"{path} sets net.core.bpf_jit_harden to 2 at boot; then {users[0]} fails"
            )
    if not level:
        return skipped("the kernel shows no net.core.bpf_jit_harden here")
    return passed(f"net.core.bpf_jit_harden is {level}")


@check(
    id="toolkit.cgroup-version",
    severity="critical",
    why="Before 1.8 the hook knows only cgroup v1. On v2 it stops with `cgroup subsystem devices"
    " not found`.",
    fix="gpuready apply  # with `toolkit:` in the policy, and a version of 1.8 or later",
    requires=["toolkit.config-parses", "toolkit.packages-match"],
)
def knows_cgroup_version(host: Snapshot, policy: HostPolicy) -> Verdict:
    """The toolkit supports the host's cgroup version."""
    version = toolkit.toolkit_version(host)
    if version is None:
        return skipped("no toolkit of a known version is installed")
    if version >= _KNOWS_CGROUP_V2:
        return passed("the toolkit supports both cgroup versions")
    if cgroup_version(host) == 1 or toolkit.toolkit_config(host)[injection.NO_CGROUPS]:
        return passed("the hook has no cgroup v2 to change")
    return failed(f"toolkit {version} cannot grant devices on cgroup v2, which this host has")


@check(
    id="toolkit.operator-finds-driver",
    severity="critical",
    why="The GPU Operator's toolkit looks for the driver only where it was when the toolkit's pod"
    " started.",
    fix="# Set driver.enabled=false in the GPU Operator's values. Then delete this node's\n"
    "# nvidia-container-toolkit pod, so that it writes its settings again.",
    requires=["toolkit.config-parses", "driver.loaded"],
)
def operator_finds_driver(host: Snapshot, policy: HostPolicy) -> Verdict:
    """The GPU Operator's toolkit does not look for a driver container on a host with a driver."""
    if not (toolkit.is_present(host) and toolkit.is_operator_managed(host)):
        return skipped("the toolkit is not the GPU Operator's")
    host.require_live("the driver container")
    root = toolkit.toolkit_config(host)["nvidia-container-cli.root"].rstrip("/")
    if (
        root == OPERATOR_ROOT
        and not driver.managed_by_operator(host)
        and driver.library_version(host)
    ):
        return failed(
            f"{toolkit.config_path(host)} looks for the driver in {root}, which holds none;"
            " this host's driver is installed in /"
        )
    return passed(f"the toolkit looks for the driver in {root or '/'}")


@check(
    id="toolkit.selinux",
    severity="medium",
    judges=["selinux.container_devices"],
    why="The stock SELinux policy keeps a labelled container from NVIDIA's device nodes, even as"
    " root: `Failed to initialize NVML: Insufficient Permissions`. --privileged hides the cause.",
    fix="setsebool -P container_use_devices on",
    requires=["docker.config-parses", "podman.config-parses", "crio.config-parses"],
)
def selinux(host: Snapshot, policy: HostPolicy) -> Verdict:
    """SELinux lets labelled containers open the GPUs."""
    if (asked := policy.selinux.container_devices) and selinux_state.is_enabled(host):
        return _as_the_policy_asks(host, selinux_state.BOOLEANS[asked])
    if (host.text(SELINUX_ENFORCE) or "").strip() != "1":
        # One policy may serve hosts with SELinux and hosts without.
        return (passed if asked and is_whole(host) else skipped)("SELinux is not enforcing")
    engines = _engines_that_label(host)
    if not engines:
        return passed("no engine labels its containers")
    if driver.managed_by_operator(host):
        return passed("the driver container labels its device nodes for containers")
    if (host.text(SELINUX_DEVICES) or "").startswith("1"):
        return passed("container_use_devices is on")
    if modules := host.glob(SELINUX_MODULES):
        return passed("a policy module for NVIDIA's devices is installed", modules)
    narrow = selinux_state.BOOLEANS["gpus"]
    is_on = selinux_state.is_on(host, narrow)
    if is_on:
        nodes = selinux_state.mislabelled_nodes(host)
        return warned(*_mislabelled(nodes)) if nodes else passed(f"{narrow} is on")
    boolean = selinux_state.BOOLEANS["all"] if is_on is None else narrow
    return warned(
        f"SELinux is enforcing and {boolean} is off, so containers of"
        f" {' and '.join(engines)} may not open /dev/nvidia*",
        f"setsebool -P {boolean} on",
    )


def _as_the_policy_asks(host: Snapshot, boolean: str) -> Verdict:
    is_on, fix = selinux_state.is_on(host, boolean), f"setsebool -P {boolean} on"
    if is_on is None:
        return failed(f"SELinux has no boolean {boolean}", "dnf install --best container-selinux")
    if not is_on:
        return failed(f"{boolean} is off; selinux.container_devices asks for it", fix)
    if not selinux_state.is_on_at_boot(host, boolean):
        return failed(f"{boolean} is on, but only until the next boot", fix)
    if nodes := selinux_state.mislabelled_nodes(host):
        return failed(*_mislabelled(nodes))
    return passed(f"{boolean} is on")


def _mislabelled(nodes: list[str]) -> tuple[str, str]:
    message = f"the label of {', '.join(nodes)} is device_t, not that of a GPU"
    return message, "restorecon -R /dev/nvidia*"


def _engines_that_label(host: Snapshot) -> list[str]:
    return [each.title for name, each in ENGINES.items() if model_of(name).labels_containers(host)]
