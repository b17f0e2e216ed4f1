"""The engines and the toolkit."""

from tests.support import cri, engines
from tests.support.field_steps import system
from tests.support.healthy_engines import CONTAINERD_CONFIG, RUNTIME, TOOLKIT

OPERATOR = "/usr/local/nvidia/toolkit"


def no_docker(host):
    engines.remove_docker(host)


def no_engines(host):
    engines.remove_docker(host)
    engines.remove_containerd(host)


def no_toolkit(host):
    engines.remove_toolkit(host)


def toolkit(host, version):
    engines.use_toolkit(host, version)


def default_to_nvidia(host):
    engines.default_to_nvidia(host)


def docker_info(host, fields):
    host.data("docker-info").update(fields)


def cdi_spec(host):
    engines.write_spec(host)


def cdi_spec_with(host, more):
    spec = engines.cdi_spec()
    for key, items in more.items():
        spec["containerEdits"][key] += items
    engines.write_spec(host, spec)


def containerd_config(host, text):
    system.write(host, {cri.MAIN: text})
    cri.serve(host)


def containerd_default(host, handler):
    table = f'[{cri.OLD}.containerd]\ndefault_runtime_name = "{handler}"\n'
    containerd_config(host, CONTAINERD_CONFIG.replace("\n", f"\n{table}", 1))


def operator_toolkit(host, driver_root):
    """As the GPU Operator installs it, in place of the packages."""
    no_toolkit(host)
    host.remove("/etc/nvidia-container-runtime")
    names = ("container-runtime", "container-runtime-hook", "container-cli", "ctk", "cdi-hook")
    system.programs(
        host, [f"{OPERATOR}/nvidia-{name}{end}" for name in names for end in ("", ".real")]
    )
    library = f"libnvidia-container.so.{TOOLKIT}"
    system.write(host, {f"{OPERATOR}/{library}": ""})
    system.link(host, {f"{OPERATOR}/libnvidia-container.so.1": library})
    version = f"NVIDIA Container Toolkit CLI version {TOOLKIT}\n"
    system.commands(host, {f"{OPERATOR}/nvidia-ctk.real-version": version})
    host.write(
        f"{OPERATOR}/.config/nvidia-container-runtime/config.toml",
        f'[nvidia-container-cli]\nldconfig = "@{driver_root.rstrip("/")}/sbin/ldconfig"\n'
        f'path = "{OPERATOR}/nvidia-container-cli"\nroot = "{driver_root}"\n',
    )
    if host.path(cri.MAIN).exists():
        runtime = f"{OPERATOR}/nvidia-container-runtime"
        containerd_config(host, CONTAINERD_CONFIG.replace(RUNTIME, runtime))
