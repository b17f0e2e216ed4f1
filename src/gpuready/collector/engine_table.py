"""The container engines. Every list of their units, programs, sockets and packages comes from here.

The table lies in the collector, which needs it on the host.
"""

from typing import Dict, NamedTuple, Tuple

Names = Tuple[str, ...]


class Engine(NamedTuple):
    name: str
    """Its key under `engines` in the policy."""
    title: str
    module: str
    """Its module in model/engines and, if it is deployed to, in operations/engine_setup."""
    purpose: str = ""
    """What naming it in the policy does. Empty for an engine that is only checked."""
    program: str = ""
    """Asked for its version and, if the engine has daemon units, the daemon's process name."""
    daemon_units: Names = ()
    """The first is the usual one."""
    boot_units: Names = ()
    """These start its containers at boot, and then end."""
    on_demand_units: Names = ()
    packages: Names = ()
    """The names under which it is packaged, most likely first."""
    cri_socket: str = ""
    config_files: Names = ()
    """Patterns of files to gather, where no topic of the collector finds them."""
    data_folders: Names = ()
    """Where it writes to start a container, unless its settings name other places."""
    bundled_config: str = ""
    """For a Kubernetes distribution, the config.toml that it writes for its own containerd."""
    distribution_packages: Dict[str, Tuple[Names, Names]] = {}  # noqa: RUF012
    """By family, what `install: true` requires, and what it takes if on offer."""

    @property
    def runtime_title(self) -> str:
        return "the containerd inside " + self.title if self.bundled_config else self.title


# In the order in which they are installed: Docker's package brings a containerd that suits it.
_ROWS = (
    Engine(
        name="docker",
        title="Docker",
        module="docker",
        purpose="Register the nvidia runtime with Docker.",
        program="dockerd",
        data_folders=("/var/lib/docker", "/run/docker"),
        daemon_units=("docker.service", "snap.docker.dockerd.service"),
        packages=("docker-ce", "docker.io", "moby-engine", "docker-ee", "docker-engine"),
        # Debian 13 packages the client apart, and no container starts without AppArmor's parser.
        # On RHEL, `docker` is Podman's alias.
        distribution_packages={
            "apt": (("docker.io",), ("docker-cli", "apparmor")),
            "amzn": (("docker",), ()),
        },
    ),
    Engine(
        name="containerd",
        title="containerd",
        module="containerd",
        purpose="Register the nvidia runtime with containerd's CRI plugin, and enable that plugin."
        " Docker does not use it.",
        program="containerd",
        data_folders=("/var/lib/containerd", "/run/containerd"),
        daemon_units=("containerd.service",),
        packages=("containerd.io", "containerd", "moby-containerd"),
        cri_socket="/run/containerd/containerd.sock",
        distribution_packages={"apt": (("containerd",), ()), "amzn": (("containerd",), ())},
    ),
    Engine(
        name="crio",
        title="CRI-O",
        module="crio",
        purpose="Register the nvidia runtime with CRI-O.",
        program="crio",
        data_folders=("/var/lib/containers/storage", "/run/containers/storage"),
        daemon_units=("crio.service",),
        packages=("cri-o",),
        cri_socket="/run/crio/crio.sock",
    ),
    Engine(
        name="k3s",
        title="k3s",
        module="bundled",
        purpose="Register the nvidia runtime with the containerd inside k3s.",
        daemon_units=("k3s.service", "k3s-agent.service"),
        cri_socket="/run/k3s/containerd/containerd.sock",
        data_folders=("/var/lib/rancher/k3s/agent/containerd", "/run/k3s"),
        bundled_config="/var/lib/rancher/k3s/agent/etc/containerd/config.toml",
    ),
    Engine(
        name="rke2",
        title="RKE2",
        module="bundled",
        purpose="Register the nvidia runtime with the containerd inside RKE2.",
        daemon_units=("rke2-agent.service", "rke2-server.service"),
        cri_socket="/run/k3s/containerd/containerd.sock",
        data_folders=("/var/lib/rancher/rke2/agent/containerd", "/run/k3s"),
        bundled_config="/var/lib/rancher/rke2/agent/etc/containerd/config.toml",
    ),
    Engine(
        name="microk8s",
        title="MicroK8s",
        module="bundled",
        daemon_units=("snap.microk8s.daemon-containerd.service",),
        cri_socket="/var/snap/microk8s/common/run/containerd.sock",
        config_files=("/var/snap/microk8s/current/args/containerd-template.toml",),
        data_folders=("/var/snap/microk8s/common",),
        bundled_config="/var/snap/microk8s/current/args/containerd.toml",
    ),
    Engine(
        name="podman",
        title="Podman",
        module="podman",
        purpose="Keep a CDI spec that Podman can read, for `--device nvidia.com/gpu=0`.",
        program="podman",
        data_folders=("/var/lib/containers/storage", "/run/containers/storage"),
        boot_units=("podman-restart.service",),
        on_demand_units=("podman.service",),
        packages=("podman",),
        # Its networks need nftables and aardvark-dns, but only recommend them.
        distribution_packages={
            "apt": (("podman",), ("nftables", "aardvark-dns")),
            "rhel": (("podman",), ()),
        },
    ),
)
ENGINES = {engine.name: engine for engine in _ROWS}
STANDALONE = tuple(engine for engine in _ROWS if not engine.bundled_config)
BUNDLED = tuple(engine for engine in _ROWS if engine.bundled_config)

DAEMON_UNITS = tuple(unit for engine in _ROWS for unit in engine.daemon_units)
STANDALONE_UNITS = tuple(unit for engine in STANDALONE for unit in engine.daemon_units[:1])
STARTING_UNITS = DAEMON_UNITS + tuple(unit for engine in _ROWS for unit in engine.boot_units)
"""Whatever a container needs must be ready before these start."""
ON_DEMAND_UNITS = tuple(unit for engine in _ROWS for unit in engine.on_demand_units)
PROGRAMS = tuple(engine.program for engine in _ROWS if engine.program)
DAEMON_PROGRAMS = tuple(engine.program for engine in STANDALONE if engine.daemon_units)
PACKAGES = tuple(name for engine in _ROWS for name in engine.packages)


def cri_probe(name: str) -> str:
    """Engines that share a socket share the probe of the first."""
    socket = ENGINES[name].cri_socket
    return next(engine.name for engine in _ROWS if engine.cri_socket == socket) + "-cri"
