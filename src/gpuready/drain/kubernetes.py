"""Drains a Kubernetes node with kubectl."""

import json
import math
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from gpuready.drain.running import ANSWER_SECONDS, failure, outlast, output_of, run
from gpuready.drain.scheduler import DrainError, DrainTimedOut, NodeState, UnknownNode
from gpuready.policy.rollout import DrainPolicy, KubernetesDrain
from gpuready.text.escaping import some

MARK = "gpuready/drained-at-boot"
QUARANTINE_MARK = "gpuready/quarantined"
_MANAGERS = {MARK: "gpuready", QUARANTINE_MARK: "gpuready-quarantine"}
_PATCH_ATTEMPTS = 5

Object = dict[str, Any]


@dataclass(frozen=True)
class Kubernetes:
    policy: DrainPolicy
    settings: KubernetesDrain
    node: str

    @property
    def cluster(self) -> Hashable:
        return tuple(self._kubectl())

    def state(self) -> NodeState:
        return _state(self._node())

    def drain(self) -> None:
        deadline = time.monotonic() + self.policy.timeout
        self._cordon(MARK, _boot_id)
        # kubectl refuses the whole node for one such pod, so nothing is evicted in vain.
        left = outlast(self._pods_to_wait_for, self.policy.timeout)
        if not left and self.settings.evict and self._pods():
            self._require_cordon()  # kubectl would cordon it again, and not in our name.
            left = self._evict(deadline)
        if left:
            raise DrainTimedOut(f"{self.node} still runs {left} after {self.policy.timeout} s")
        self._require_cordon()

    def resume(self, *, rebooted: bool = False) -> None:
        if self.state() != "drained-by-us":
            return
        if why := outlast(lambda: _unfit(self._node(), rebooted), self.policy.resume_timeout):
            raise DrainError(f"{self.node} {why} after {self.policy.resume_timeout} s")
        self._uncordon(MARK)

    def quarantined(self) -> dict[str, str]:
        cordoned = ("--field-selector=spec.unschedulable=true", "--show-managed-fields")
        return {
            node["metadata"]["name"]: node["metadata"]["annotations"][QUARANTINE_MARK]
            for node in self._get("nodes", *cordoned)["items"]
            if _state(node, QUARANTINE_MARK) == "drained-by-us"
        }

    def quarantine(self, reason: str) -> bool:
        return self._cordon(QUARANTINE_MARK, lambda _: reason)

    def release(self) -> None:
        if why := _unfit(self._node(), rebooted=False):
            raise DrainError(f"{self.node} {why}")
        if not self._uncordon(QUARANTINE_MARK):
            raise DrainError(f"someone else has taken {self.node} over")

    def _cordon(self, mark: str, value: Callable[[Object], str]) -> bool:
        return self._move("in-service", mark, value)

    def _uncordon(self, mark: str) -> bool:
        return self._move("drained-by-us", mark, None)

    def _move(self, only_from: NodeState, mark: str, value: Callable[[Object], str] | None) -> bool:
        """Cordon and mark change in one write, which fails if the node has changed meanwhile."""
        for _ in range(_PATCH_ATTEMPTS):
            node = self._node()
            if _state(node, mark) != only_from:
                return False
            patch = {
                "metadata": {
                    "resourceVersion": node["metadata"]["resourceVersion"],
                    "annotations": {mark: value(node) if value else None},
                },
                "spec": {"unschedulable": True if value else None},
            }
            options = [
                "--type=merge",
                f"--field-manager={_MANAGERS[mark]}",
                "-p",
                json.dumps(patch),
            ]
            ended = run(self._kubectl("patch", "node", self.node, *options), ANSWER_SECONDS)
            if ended.status == 0:
                return True
            if "(Conflict)" not in ended.err:
                break
        raise failure(f"kubectl patch node {self.node}", ended)

    def _evict(self, deadline: float) -> str | None:
        seconds = max(1, math.ceil(deadline - time.monotonic()))
        options = ["--ignore-daemonsets", f"--timeout={seconds}s"]
        options += ["--delete-emptydir-data"] if self.settings.delete_emptydir_data else []
        ended = run(self._kubectl("drain", self.node, *options), seconds + ANSWER_SECONDS)
        if ended.status == 0:
            return None
        if time.monotonic() < deadline:
            raise failure(f"kubectl drain {self.node}", ended)
        kept = "a disruption budget keeps it" if "disruption budget" in ended.err else "not evicted"
        return some(
            [
                f"{_name(pod)} ({'stopping' if 'deletionTimestamp' in pod['metadata'] else kept})"
                for pod in self._pods()
            ]
        )

    def _pods_to_wait_for(self) -> str:
        reasons = {_name(pod): self._why_not_evicted(pod) for pod in self._pods()}
        return some([f"{name} ({why})" for name, why in reasons.items() if why])

    def _why_not_evicted(self, pod: Object) -> str | None:
        if not self.settings.evict:
            return "evict is false"
        if not _controller(pod):
            return "no controller would start it again"
        scratch = any("emptyDir" in volume for volume in pod["spec"].get("volumes", ()))
        if scratch and not self.settings.delete_emptydir_data:
            return "has an emptyDir, and delete_emptydir_data is false"
        return None

    def _pods(self) -> list[Object]:
        """Those that are work: not finished, and not part of the node itself."""
        here = f"spec.nodeName={self.node},status.phase!=Succeeded,status.phase!=Failed"
        return [
            pod
            for pod in self._get("pods", "--all-namespaces", f"--field-selector={here}")["items"]
            if _controller(pod) != "DaemonSet"
            and "kubernetes.io/config.mirror" not in pod["metadata"].get("annotations", {})
        ]

    def _require_cordon(self) -> None:
        if self.state() == "in-service":
            raise DrainError(f"someone returned {self.node} to service while it was draining")

    def _node(self) -> Object:
        try:
            return self._get("node", self.node, "--show-managed-fields")
        except DrainError as error:
            if f'nodes "{self.node}" not found' in str(error):
                raise UnknownNode(error) from None
            raise

    def _get(self, *words: str) -> Object:
        what = f"kubectl get {words[0]}"
        try:
            found: Object = json.loads(output_of(what, self._kubectl("get", *words, "-o", "json")))
        except ValueError:
            raise DrainError(f"{what} did not answer in JSON") from None
        return found

    def _kubectl(self, *words: str) -> list[str]:
        chosen = {"kubeconfig": self.settings.kubeconfig, "context": self.settings.context}
        options = [f"--{key}={value}" for key, value in chosen.items() if value]
        return [*self.settings.kubectl, *words, *options]


def _state(node: Object, mark: str = MARK) -> NodeState:
    if not node["spec"].get("unschedulable"):
        return "in-service"
    # The mark outlives a `kubectl uncordon`, but the server knows who set the present cordon.
    setters = {
        entry.get("manager")
        for entry in node["metadata"].get("managedFields", ())
        if "f:unschedulable" in entry.get("fieldsV1", {}).get("f:spec", {})
    }
    ours = mark in node["metadata"].get("annotations", {}) and setters <= {_MANAGERS[mark]}
    return "drained-by-us" if ours else "drained-by-others"


def _unfit(node: Object, rebooted: bool) -> str | None:
    before = node["metadata"].get("annotations", {}).get(MARK)
    if rebooted and before and before == _boot_id(node):
        return "has not reported since its reboot"
    for condition in node.get("status", {}).get("conditions", ()):
        if condition["type"] == "Ready":
            said = f" ({condition['message']})" if condition.get("message") else ""
            return None if condition["status"] == "True" else f"is not Ready{said}"
    return "is not Ready"


def _boot_id(node: Object) -> str:
    return str(node.get("status", {}).get("nodeInfo", {}).get("bootID", ""))


def _controller(pod: Object) -> str | None:
    owners = pod["metadata"].get("ownerReferences", ())
    return next((owner["kind"] for owner in owners if owner.get("controller")), None)


def _name(pod: Object) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"
