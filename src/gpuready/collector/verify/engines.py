"""How each running engine is told to start one container, and to remove it."""

import json
import os
import re
import time
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence, Tuple

from .. import commands
from ..engine_table import ENGINES, cri_probe
from ..gatherer import Gatherer
from ..topics import cri
from ..topics.engines import SELINUX_DEVICES, SELINUX_ENFORCE, docker_socket
from .container_root import ContainerRoot
from .routes import CDI, CDI_KIND, GPUS_FLAG, PLAIN, REQUEST_FOLDER, RUNTIME, Route, Toolkit

Argv = List[str]

_CTR = {
    "containerd": [["ctr"]],
    "k3s": [["k3s", "ctr"], ["/var/lib/rancher/rke2/bin/ctr"]],
    "microk8s": [["/snap/microk8s/current/bin/ctr"]],
}


class Refused(Exception):
    """The engine itself has failed."""


class Container(NamedTuple):
    name: str
    route: Route
    gpus: List[str]
    """By the names that the route knows."""
    image: str
    command: Argv
    mounts: Sequence[Tuple[str, str]]

    @property
    def variables(self) -> List[str]:
        if not self.gpus or self.route.kind == CDI:
            # An image may ask for every GPU by itself.
            return ["NVIDIA_VISIBLE_DEVICES=void"]
        asked = ["NVIDIA_VISIBLE_DEVICES=" + ",".join(self.gpus)]
        return ["NVIDIA_DRIVER_CAPABILITIES=compute,utility"] + (
            asked if self.route.kind == RUNTIME else []
        )

    @property
    def binds(self) -> List[Tuple[str, str]]:
        """Asks by mounts too, since a hardened toolkit ignores the variable."""
        asked = self.gpus if self.route.kind == RUNTIME else []
        return [*self.mounts, *(("/dev/null", REQUEST_FOLDER + name) for name in asked)]

    @property
    def devices(self) -> Argv:
        named = self.gpus if self.route.kind == CDI else []
        return ["--device={}={}".format(CDI_KIND, name) for name in named]


class Engine:
    """Making one raises FileNotFoundError where it is not running, and starts nothing."""

    routes: List[Route]
    mounts_on_the_host = False

    def __init__(self, gatherer: Gatherer, toolkit: Toolkit, slice_name: str) -> None:
        self._gatherer = gatherer
        self._slice = slice_name
        self._discover(toolkit)

    def find_image(self, name: str) -> Optional[str]:
        """The engine's name for an image, if it has that image."""
        raise FileNotFoundError

    def make_image(self, root: ContainerRoot, name: str) -> Callable[[str], str]:
        """From a container's name to its image."""
        return root.folder

    def remove_image(self, name: str) -> None:
        pass

    def start(self, container: Container) -> Argv:
        raise NotImplementedError

    def remove(self, container: Container, has_ended: bool) -> List[Argv]:
        raise NotImplementedError

    def _discover(self, toolkit: Toolkit) -> None:
        raise NotImplementedError

    def _answer(self, probe: str) -> Dict[str, Any]:
        asked = self._gatherer.probes.get(probe, {"status": "absent"})
        if asked["status"] == "absent":
            raise FileNotFoundError
        if asked["status"] == "denied":
            raise PermissionError
        if asked["status"] != "ok":
            raise Refused("it does not answer ({})".format(asked.get("error", "timed out")))
        return dict(asked["data"])

    def _run(self, argv: Argv) -> Dict[str, Any]:
        return commands.run(argv, time.monotonic() + self._gatherer.time_limit)

    def _ask(self, argv: Argv, word_for_absent: str = "") -> str:
        answer = self._run(argv)
        complaint = answer.get("stderr", "").strip()
        if answer["status"] == "ok":
            return str(answer["stdout"])
        if answer["status"] == "absent":
            raise RuntimeError(argv[0] + " is not installed")
        if word_for_absent and re.search(r"(?i)\bnot? " + word_for_absent, complaint):
            return ""
        raise Refused("{}: {}".format(argv[0], complaint[-300:] or answer["status"]))


class _WithDockersCommands(Engine):
    mounts_on_the_host = True
    _client: Argv
    _uses_systemd: bool

    def find_image(self, name: str) -> Optional[str]:
        inspect = [*self._client, "image", "inspect", "--format", "{{.Id}}", name]
        return name if self._ask(inspect, "(such|known)") else None

    def make_image(self, root: ContainerRoot, name: str) -> Callable[[str], str]:
        self._ask([*self._client, "import", root.archive(name), "localhost/" + name])
        return lambda container: "localhost/" + name

    def remove_image(self, name: str) -> None:
        self._run([*self._client, "rmi", "--force", "localhost/" + name])

    def start(self, container: Container) -> Argv:
        argv = [*self._client, "run", "--rm", "--name", container.name]
        argv += ["--pull=never", "--network=none", *container.devices]
        if self._uses_systemd and self._slice:
            argv += ["--cgroup-parent", self._slice]
        if self._selinux_denies_devices():
            argv.append("--security-opt=label=disable")
        if container.route.runtime:
            argv += ["--runtime", container.route.runtime]
        if container.route.kind == GPUS_FLAG and container.gpus:
            listed = ",".join(container.gpus)
            argv += ["--gpus", listed if listed == "all" else '"device={}"'.format(listed)]
        argv += ["--env=" + variable for variable in container.variables]
        argv += ["--mount=type=bind,src={},dst={},readonly".format(*b) for b in container.binds]
        return [
            *argv,
            "--entrypoint",
            container.command[0],
            container.image,
            *container.command[1:],
        ]

    def remove(self, container: Container, has_ended: bool) -> List[Argv]:
        return [] if has_ended else [[*self._client, "rm", "--force", "--volumes", container.name]]

    def _selinux_denies_devices(self) -> bool:
        """Such a host's users turn the label off, as NVIDIA's manual tells them to."""
        enforces, allows = map(self._gatherer.text, (SELINUX_ENFORCE, SELINUX_DEVICES))
        return enforces.startswith("1") and not allows.startswith("1")


class Docker(_WithDockersCommands):
    def _discover(self, toolkit: Toolkit) -> None:
        info = self._answer("docker-info")
        self._client = ["docker", "--host", "unix://" + docker_socket(self._gatherer)]
        self._uses_systemd = info.get("CgroupDriver") == "systemd"
        has_flag = commands.find("nvidia-container-runtime-hook") and toolkit.hook_takes_requests()
        self.routes = [Route("--gpus", GPUS_FLAG) if has_flag else Route("default runtime", PLAIN)]
        for name, runtime in sorted((info.get("Runtimes") or {}).items()):
            if "nvidia" in runtime.get("path", ""):
                self.routes.append(
                    toolkit.runtime_route("--runtime " + name, name, runtime["path"])
                )
        if info.get("CDISpecDirs"):
            self.routes += toolkit.cdi_route("CDI")


class Podman(_WithDockersCommands):
    def _discover(self, toolkit: Toolkit) -> None:
        asked = self._gatherer.commands.get("podman-version", {"status": "absent"})
        if asked["status"] == "absent":
            raise FileNotFoundError
        # Where containers.conf chooses cgroupfs, Podman would refuse our slice.
        self._client = ["podman", "--cgroup-manager=systemd"] if self._slice else ["podman"]
        self._uses_systemd = True
        knows_cdi = not re.search(r"version ([0-3]\.|4\.0\.)", asked.get("stdout", ""))
        self.routes = toolkit.cdi_route("CDI") if knows_cdi else []
        self.routes = self.routes or [Route("default runtime", PLAIN)]


class Containerd(Engine):
    """Through ctr, with a handler's settings: the CRI itself starts nothing without an image."""

    def __init__(self, name: str, gatherer: Gatherer, toolkit: Toolkit, slice_name: str) -> None:
        self._name, self._namespace = name, "default"
        super().__init__(gatherer, toolkit, slice_name)

    def _discover(self, toolkit: Toolkit) -> None:
        config = self._answer(cri_probe(self._name)).get("config", {})
        settings = config.get("containerd", {})
        self._options = {
            name: handler.get("options") or {}
            for name, handler in (settings.get("runtimes") or {}).items()
            if handler.get("runtimeType", "").endswith(".runc.v2")
        }
        self.routes = [
            toolkit.runtime_route("handler " + name, name, options.get("BinaryName") or "")
            for name, options in sorted(self._options.items())
            if name == settings.get("defaultRuntimeName")
            or "nvidia" in str(options.get("BinaryName"))
        ]
        if not self.routes:
            raise FileNotFoundError  # It serves no CRI, as where it only works for Docker.
        version = self._gatherer.commands.get(self._name + "-version", {}).get("stdout", "")
        if config.get("enableCDI") and re.search(r" v?[2-9]\.\d", version):
            self.routes += toolkit.cdi_route("CDI")
        clients = [each for each in _CTR[self._name] if commands.find(each[0])]
        if not clients:
            raise RuntimeError("ctr is not installed")
        socket = self._gatherer.tree.local_path(cri.socket_of(self._gatherer, self._name))
        self._ctr = [*clients[0], "--address", socket, "--namespace"]

    def find_image(self, name: str) -> Optional[str]:
        """containerd knows an image only by the name that Docker would expand it to."""
        tagged = name if re.search(r"[:@][^/]*$", name) else name + ":latest"
        for self._namespace in ("k8s.io", "default"):
            for each in self._ask([*self._ctr, self._namespace, "images", "list", "-q"]).split():
                if each in (name, tagged, "docker.io/" + tagged, "docker.io/library/" + tagged):
                    return each
        return None

    def start(self, container: Container) -> Argv:
        options = self._options.get(container.route.runtime, {})
        argv = [*self._ctr, self._namespace, "run", "--rm", *container.devices]
        if options.get("BinaryName"):
            argv += ["--runc-binary", options["BinaryName"]]
        if options.get("SystemdCgroup") and self._slice:
            argv += ["--runc-systemd-cgroup", "--cgroup", self._slice + ":ctr:" + container.name]
        else:
            argv += ["--cgroup", "/" + container.name]
        argv += ["--env=" + variable for variable in container.variables]
        argv += [
            "--mount=type=bind,src={},dst={},options=bind:ro".format(*b) for b in container.binds
        ]
        if container.image.startswith("/"):
            argv.append("--rootfs")
        return [*argv, container.image, container.name, *container.command]

    def remove(self, container: Container, has_ended: bool) -> List[Argv]:
        steps = [] if has_ended else [["tasks", "delete", "--force"], ["containers", "delete"]]
        return [[*self._ctr, self._namespace, *step, container.name] for step in steps]


class Crio(Engine):
    """No client of its can start a container without an image, so its handlers are called."""

    def _discover(self, toolkit: Toolkit) -> None:
        config = self._answer(cri_probe("crio")).get("toml", "")
        default = re.search(r'default_runtime\s*=\s*"([^"]*)', config)
        tables = re.findall(
            r'(?ms)^\s*\[crio\.runtime\.runtimes\."?([\w-]+)"?\](.*?)(?=^\s*\[|\Z)', config
        )
        self._programs = {}
        for name, table in tables:
            path = re.search(r'runtime_path\s*=\s*"([^"]+)', table)
            program = path.group(1) if path else name
            is_wanted = "nvidia" in program or (default and default.group(1) == name)
            if is_wanted and not re.search(r'runtime_type\s*=\s*"vm"', table):
                self._programs[name] = program
        self.routes = [
            toolkit.runtime_route("handler " + name, name, program)
            for name, program in sorted(self._programs.items())
        ]

    def start(self, container: Container) -> Argv:
        bundle = os.path.dirname(container.image)
        with open(bundle + "/config.json", "w") as file:
            json.dump(_oci_spec(container), file)
        # The toolkit edits a spec on `create`, and not on `run`.
        script = '"$0" create --bundle "$1" "$2" && exec "$0" start "$2"'
        return ["sh", "-c", script, self._programs[container.route.runtime], bundle, container.name]

    def remove(self, container: Container, has_ended: bool) -> List[Argv]:
        return [[self._programs[container.route.runtime], "delete", "--force", container.name]]


def _oci_spec(container: Container) -> Dict[str, Any]:
    mounts: List[Dict[str, Any]] = [
        {"destination": "/proc", "type": "proc", "source": "proc"},
        {"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["mode=755"]},
        {"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": ["ro"]},
    ]
    mounts += [
        {"destination": inside, "type": "bind", "source": outside, "options": ["bind", "ro"]}
        for outside, inside in container.binds
    ]
    process = {"args": container.command, "env": container.variables, "cwd": "/"}
    return {
        "ociVersion": "1.0.2",
        "root": {"path": container.image},
        "process": dict(process, user={"uid": 0, "gid": 0}, capabilities={}, noNewPrivileges=True),
        "mounts": mounts,
        "linux": {
            "cgroupsPath": "/" + container.name,
            "resources": {"devices": [{"allow": False, "access": "rwm"}]},
            "namespaces": [{"type": kind} for kind in ("pid", "network", "ipc", "uts", "mount")],
        },
    }


def connect(name: str, gatherer: Gatherer, toolkit: Toolkit, slice_name: str) -> Engine:
    if ENGINES[name].module in ("containerd", "bundled"):
        if name not in _CTR:
            raise FileNotFoundError  # It shares the socket of another.
        return Containerd(name, gatherer, toolkit, slice_name)
    return {"docker": Docker, "podman": Podman, "crio": Crio}[name](gatherer, toolkit, slice_name)
