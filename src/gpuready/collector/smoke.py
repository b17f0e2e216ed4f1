"""The opt-in smoke test: the one step of the collector that starts anything.

It uses only an image that the engine already has, gives the container no network, and removes it.
"""

import os
import re
import time
from typing import Any, Callable, Dict, List, Sequence, Tuple

from . import commands
from .gatherer import Gatherer
from .topics import cri, engines

IMAGE_NAME = r"[A-Za-z0-9][\w./:@+-]{0,511}"
CLEAN_UP_SECONDS = 15
_NAMESPACES = ("k8s.io", "default")

Argv = List[str]
# From a container's name and the GPUs to ask for, its command and those that remove it.
Commands = Callable[[str, str], Tuple[Argv, List[Argv]]]


def step(gatherer: Gatherer) -> None:
    """Runs after everything else is gathered, so that no other evidence shows its containers."""
    image = gatherer.request.get("smoke_image")
    if not image or not re.fullmatch(IMAGE_NAME, image):
        return
    gatherer.probes["smoke"] = {"status": "ok", "data": {"image": image}}
    # The toolkit would load a module that is not loaded, and hang on a GPU that hangs.
    listed = gatherer.commands.get("nvidia-smi", {}).get("stdout", "")
    uuids = re.findall(r"<uuid>(GPU-[\w-]+)</uuid>", listed)
    if not (gatherer.live and uuids):
        return
    test = _Test(gatherer, image, uuids)
    gatherer.deadline += CLEAN_UP_SECONDS
    gatherer.probe("smoke-docker", test.docker)
    gatherer.probe("smoke-containerd", test.containerd)
    gatherer.probe("smoke-podman", test.podman)
    gatherer.finish_phase()


class _Test:
    """Each engine's method raises FileNotFoundError where that engine is not there to test."""

    def __init__(self, gatherer: Gatherer, image: str, uuids: Sequence[str]) -> None:
        self.gatherer = gatherer
        self.image = image
        self.deadline = gatherer.deadline
        # One GPU alone shows that the others are kept out.
        self.requests = ["all", uuids[-1]] if len(uuids) > 1 else ["all"]

    def docker(self) -> Dict[str, Any]:
        client = ["docker", "--host", "unix://" + engines.docker_socket(self.gatherer)]
        found = self._ask([*client, "image", "inspect", "--format", "{{.Id}}", self.image], "such")
        info = self.gatherer.probes["docker-info"].get("data") or {}

        def make(name: str, gpus: str) -> Tuple[Argv, List[Argv]]:
            route = ["--gpus", gpus if gpus == "all" else "device=" + gpus]
            if "nvidia" in (info.get("Runtimes") or {}):
                route = ["--runtime", "nvidia", *_request(gpus, "-e", "-v", "/dev/null:{}:ro")]
            return self._run(client, name, route), [[*client, "rm", "--force", "--volumes", name]]

        return self._results(make, self.requests if found else [])

    def podman(self) -> Dict[str, Any]:
        if not commands.find("podman"):
            raise FileNotFoundError
        found = self._ask(
            ["podman", "image", "inspect", "--format", "{{.Id}}", self.image], "known"
        )
        # Specs from older toolkits name GPUs by index alone.
        specs = "".join(self.gatherer.text(p) for p in self.gatherer.files.copy() if "/cdi/" in p)
        requests = [gpus for gpus in self.requests if gpus == "all" or gpus in specs]

        def make(name: str, gpus: str) -> Tuple[Argv, List[Argv]]:
            run = self._run(["podman"], name, ["--device", "nvidia.com/gpu=" + gpus])
            return run, [["podman", "rm", "--force", "--volumes", name]]

        return self._results(make, requests if found else [])

    def containerd(self) -> Dict[str, Any]:
        asked = self.gatherer.probes["containerd-cri"]
        if asked["status"] not in ("ok", "absent"):
            raise RuntimeError("containerd did not list its handlers ({})".format(asked["status"]))
        status = asked.get("data") or {}
        handlers = status.get("config", {}).get("containerd", {}).get("runtimes") or {}
        programs = [(each.get("options") or {}).get("BinaryName", "") for each in handlers.values()]
        runtime = min((program for program in programs if "nvidia" in program), default=None)
        if runtime is None:
            raise FileNotFoundError
        ctr = ["ctr", "--address", cri.SOCKETS["containerd"], "--namespace"]
        names = _full_names(self.image)
        found = [
            (namespace, name)
            for namespace in _NAMESPACES
            for name in self._ask([*ctr, namespace, "images", "list", "--quiet"]).split()
            if name in names
        ]

        def make(name: str, gpus: str) -> Tuple[Argv, List[Argv]]:
            client, image = [*ctr, found[0][0]], found[0][1]
            mount = "type=bind,src=/dev/null,dst={},options=bind:ro"
            route = ["--runc-binary", runtime, *_request(gpus, "--env", "--mount", mount)]
            return [*client, "run", "--rm", *route, image, name, "nvidia-smi", "-L"], [
                [*client, "tasks", "delete", "--force", name],
                [*client, "containers", "delete", name],
            ]

        return self._results(make, self.requests if found else [])

    def _run(self, client: Argv, name: str, route: Argv) -> Argv:
        options = ["--rm", "--name", name, "--pull=never", "--network=none"]
        return [*client, "run", *options, *route, "--entrypoint", "nvidia-smi", self.image, "-L"]

    def _ask(self, argv: Argv, word_for_absent: str = "") -> str:
        answer = commands.run(argv, self.deadline)
        complaint = answer.get("stderr", "").strip()
        if answer["status"] == "ok":
            return str(answer["stdout"])
        if word_for_absent and re.search(r"(?i)\bnot? " + word_for_absent, complaint):
            return ""
        raise RuntimeError("{}: {}".format(argv[0], complaint[-300:] or answer["status"]))

    def _results(self, make: Commands, requests: Sequence[str]) -> Dict[str, Any]:
        """No run means that the engine does not have the image."""
        runs = []
        for gpus in requests:
            argv, clean_up = make("gpuready-smoke-" + os.urandom(6).hex(), gpus)
            result = commands.run(argv, self.deadline)
            runs.append({"asked": gpus, "command": dict(result, argv=argv)})
            if result["status"] != "ok":
                # --rm acts only on a container that ended.
                deadline = time.monotonic() + CLEAN_UP_SECONDS
                for command in clean_up:
                    commands.run(command, deadline)
                break
        return {"runs": runs}


def _request(gpus: str, variable_flag: str, mount_flag: str, mount: str) -> Argv:
    """Asks both ways, since a hardened toolkit ignores the variable and takes only the mount."""
    return [
        *(variable_flag, "NVIDIA_VISIBLE_DEVICES=" + gpus),
        *(variable_flag, "NVIDIA_DRIVER_CAPABILITIES=utility"),
        *(mount_flag, mount.format("/var/run/nvidia-container-devices/" + gpus)),
    ]


def _full_names(image: str) -> List[str]:
    """containerd knows an image only by the name that Docker would expand it to."""
    tagged = image if re.search(r"[:@][^/]*$", image) else image + ":latest"
    return [image, tagged, "docker.io/" + tagged, "docker.io/library/" + tagged]
