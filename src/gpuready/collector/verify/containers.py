"""Starts a container by each route of each engine, and leaves nothing behind."""

import contextlib
import itertools
import os
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Callable, Dict, List, Tuple

from .. import commands
from ..engine_table import ENGINES
from ..exposure import exposed_containers
from ..gatherer import Gatherer
from . import CONTAINER_LIMITS, PROBE, SMOKE_PROBE, engines
from .availability import Gpu, running_containers
from .container_root import ContainerRoot
from .engines import Container, Engine, Refused
from .routes import PLAIN, Route, Toolkit
from .worker import last_reply

Shares = Dict[Tuple[str, Route], List[List[Gpu]]]
"""By engine and route, the GPUs of each container."""


class HeldBack(Exception):
    """With the names of the running containers that ours could harm."""


class Containers:
    def __init__(self, gatherer: Gatherer, stop: threading.Event) -> None:
        self._gatherer, self._stop = gatherer, stop
        self._toolkit = Toolkit(gatherer)
        self._name = "gpuready-verify-" + os.urandom(4).hex()
        self._numbers = itertools.count()
        # When a unit starts, systemd applies the rules of the others in its slice again, which
        # takes the GPUs from some containers. A dash in the name would nest it in another slice.
        has_own_slice = "/run/systemd/system" in gatherer.files and not os.geteuid()
        self._slice = self._name.replace("-", "_") + ".slice" if has_own_slice else ""

    def verify(self, gpus: List[Gpu]) -> None:
        """Each free GPU goes into one container, which must see it and compute on it."""
        found = self._connect(PROBE)
        if not found:
            return
        shares = self._share_out(found, gpus)
        # Each has the time limit to itself, so they must not wait for one another's processor.
        at_once = 1 if any(gpu.is_exclusive for gpu in gpus) else len(os.sched_getaffinity(0))
        turns = threading.Semaphore(at_once)

        def test(root: ContainerRoot, name: str, engine: Engine) -> List[Dict[str, Any]]:
            plan = [(route, each) for route in engine.routes for each in shares[name, route]]
            try:
                image = engine.make_image(root, self._name + "-" + name)
                with ThreadPoolExecutor(max(len(plan), 1)) as pool:
                    return list(pool.map(partial(self._compute, engine, root, image, turns), plan))
            finally:
                engine.remove_image(self._name + "-" + name)

        with contextlib.ExitStack() as stack:
            try:
                root = self._make_root(stack)
            except (PermissionError, RuntimeError) as error:  # The GPUs' results still stand.
                self._each(PROBE, found, partial(_fail_with, error))
            else:
                self._each(PROBE, found, partial(test, root))

    def smoke_test(self, image: str, gpus: List[Gpu]) -> None:
        """nvidia-smi in the operator's image. No run means that the engine lacks the image."""
        # One GPU alone shows that the others are kept out.
        last = [gpu for gpu in gpus[1:] if not gpu.is_mig][-1:]

        def test(name: str, engine: Engine) -> List[Dict[str, Any]]:
            routes = [route for route in engine.routes if route.kind != PLAIN]
            if not routes:
                raise FileNotFoundError
            known_as = engine.find_image(image)
            runs = []
            for route in routes if known_as else ():
                names = [(gpu.uuid, self._toolkit.name_of(gpu, route)) for gpu in last]
                for asked, named in [("all", "all"), *names]:
                    if named and known_as and not self._stop.is_set():
                        command = ["nvidia-smi", "-L"]
                        container = Container(
                            self._new_name(), route, [named], known_as, command, ()
                        )
                        result = self._run(engine, container)
                        runs.append({"asked": asked, "command": result})
                        if result["status"] != "ok":
                            return runs
            return runs

        self._each(SMOKE_PROBE, self._connect(SMOKE_PROBE), test)

    def _connect(self, probe: str) -> Dict[str, Engine]:
        found: Dict[str, Engine] = {}
        exposed = exposed_containers(self._gatherer, running_containers(self._gatherer) or [])

        def connect(name: str) -> Any:
            engine = engines.connect(name, self._gatherer, self._toolkit, self._slice)
            # Any engine mounts an image, which is what the smoke test runs.
            if exposed and (engine.mounts_on_the_host or probe == SMOKE_PROBE):
                raise HeldBack(exposed)
            found[name] = engine

        for name in ENGINES:
            self._gatherer.probe("{}-{}".format(probe, name), partial(_outcome, connect, name))
        self._gatherer.finish_phase()
        return {name: found[name] for name in ENGINES if name in found}

    def _each(
        self, probe: str, found: Dict[str, Engine], test: Callable[[str, Engine], Any]
    ) -> None:
        self._gatherer.deadline += (CONTAINER_LIMITS - 2) * self._gatherer.time_limit
        for name, engine in found.items():
            self._gatherer.probe("{}-{}".format(probe, name), partial(_outcome, test, name, engine))
        self._gatherer.finish_phase()
        if found and self._slice:
            commands.run(["systemctl", "stop", self._slice], self._gatherer.deadline)

    def _make_root(self, stack: contextlib.ExitStack) -> ContainerRoot:
        if os.geteuid():
            raise PermissionError
        # In memory, so that it is the engine which finds a disk full.
        parent = self._gatherer.tree.local_path("/run")
        try:
            scratch = tempfile.TemporaryDirectory("", self._name, parent)
            return ContainerRoot(stack.enter_context(scratch))
        except OSError as error:
            raise RuntimeError("could not make a container's root: {}".format(error)) from None

    def _share_out(self, found: Dict[str, Engine], gpus: List[Gpu]) -> Shares:
        """In turn, so that every GPU is tried and no container has them all."""
        shares: Shares = {(name, route): [[]] for name in found for route in found[name].routes}
        gpu_routes = [key for key in shares if key[1].kind != PLAIN]
        # A process can use only one MIG instance.
        usable = [gpu for gpu in gpus if not gpu.is_mig] or gpus[: len(gpu_routes)]
        if len(gpu_routes) == 1 and len(usable) > 1:
            shares[gpu_routes[0]].append([])
        containers = [(key[1], share) for key in gpu_routes for share in shares[key]]
        for number, (route, share) in enumerate(containers):
            offered = [gpu for gpu in usable if self._toolkit.name_of(gpu, route)]
            if offered:
                share += offered[number % len(offered) :: len(containers)]
        return shares

    def _compute(
        self,
        engine: Engine,
        root: ContainerRoot,
        image: Callable[[str], str],
        turns: threading.Semaphore,
        task: Tuple[Route, List[Gpu]],
    ) -> Dict[str, Any]:
        (route, gpus), name = task, self._new_name()
        uuids = [gpu.uuid for gpu in gpus]
        names = [self._toolkit.name_of(gpu, route) or "" for gpu in gpus]
        command = root.command(uuids, self._gatherer.time_limit)
        with turns:
            result = self._run(
                engine, Container(name, route, names, image(name), command, root.mounts)
            )
        return {
            "route": route.title,
            "takes_gpus": route.kind != PLAIN,
            "asked": uuids,
            "status": result["status"],
            "complaint": " ".join(result.get("stderr", "").split())[-600:],
            "inside": last_reply(result.get("stdout", "")),
        }

    def _run(self, engine: Engine, container: Container) -> Dict[str, Any]:
        limit = self._gatherer.time_limit
        if self._stop.is_set():
            raise RuntimeError("the run was interrupted")
        argv = engine.start(container)
        result = commands.run(argv, time.monotonic() + limit)
        deadline = time.monotonic() + limit
        for command in engine.remove(container, has_ended=result["status"] == "ok"):
            commands.run(command, deadline)
        return dict(result, argv=argv)

    def _new_name(self) -> str:
        return "{}-{}".format(self._name, next(self._numbers))


def _fail_with(error: Exception, name: str, engine: Engine) -> None:
    raise error


def _outcome(work: Callable[..., Any], *arguments: Any) -> Dict[str, Any]:
    try:
        return {"runs": work(*arguments) or []}
    except Refused as error:
        return {"runs": [], "refused": str(error)}
    except HeldBack as error:
        return {"runs": [], "spared": error.args[0]}
