"""Draining against a real API server. `Node.stop_evicted_pods` stands in for the kubelet."""

import itertools

import gevent
import pytest

from gpuready.drain import DrainError, DrainTimedOut, UnknownNode, scheduler_for
from gpuready.drain.kubernetes import MARK, Kubernetes
from gpuready.policy.rollout import DrainPolicy
from tests.support.kubernetes import KUBECTL

READY = [{"type": "Ready", "status": "True"}]
SCRATCH = [{"name": "shm", "emptyDir": {}}]
_numbers = itertools.count()


class Node:
    """With a namespace of the same name for its pods."""

    def __init__(self, cluster):
        self.cluster, self.name = cluster, f"drain-{next(_numbers)}"
        self.path, self.pods_path = (
            f"/api/v1/nodes/{self.name}",
            f"/api/v1/namespaces/{self.name}/pods",
        )
        self.evicted = []
        cluster.add_node(self.name, nodeInfo={"bootID": "first"})
        cluster.api("POST", "/api/v1/namespaces", {"metadata": {"name": self.name}})

    def scheduler(self, timeout=120, resume_timeout=120, **settings):
        kubectl = [KUBECTL, f"--cache-dir={self.cluster.folder}/cache"]
        settings = {"kubectl": kubectl, "kubeconfig": self.cluster.kubeconfig} | settings
        policy = {"kubernetes": settings, "timeout": timeout, "resume_timeout": resume_timeout}
        data = {"gpuready_node": self.name}
        return scheduler_for(DrainPolicy.model_validate(policy), "10.0.0.5", data)

    def add_pod(self, name, owner="ReplicaSet", phase="Running", annotations=None, **spec):
        reference = {"apiVersion": "apps/v1", "kind": owner, "name": name, "uid": name}
        metadata = {"name": name, "labels": {"app": name}, "annotations": annotations}
        metadata["ownerReferences"] = [reference | {"controller": True}] if owner else []
        spec = {"nodeName": self.name, "containers": [{"name": "a", "image": "a"}]} | spec
        self.cluster.api("POST", self.pods_path, {"metadata": metadata, "spec": spec})
        status = {"status": {"phase": phase, "conditions": READY}}
        self.cluster.api("PATCH", f"{self.pods_path}/{name}/status", status)
        if owner == "DaemonSet":
            labels = metadata["labels"]
            template = {"metadata": {"labels": labels}, "spec": spec}
            body = {"selector": {"matchLabels": labels}, "template": template}
            path = f"/apis/apps/v1/namespaces/{self.name}/daemonsets"
            self.cluster.api("POST", path, {"metadata": {"name": name}, "spec": body})

    def protect(self, name):
        path = f"/apis/policy/v1/namespaces/{self.name}/poddisruptionbudgets"
        spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": name}}}
        self.cluster.api("POST", path, {"metadata": {"name": name}, "spec": spec})
        status = {"observedGeneration": 1, "currentHealthy": 1, "desiredHealthy": 1}
        self.cluster.api("PATCH", f"{path}/{name}/status", {"status": status})

    def pods(self, *, evicted=False):
        """Those that run. The API server removes any other without waiting for a kubelet."""
        running = self.cluster.api("GET", f"{self.pods_path}?fieldSelector=status.phase=Running")
        listed = (pod["metadata"] for pod in running["items"])
        return [pod["name"] for pod in listed if ("deletionTimestamp" in pod) == evicted]

    def remove_pod(self, name):
        self.cluster.api("DELETE", f"{self.pods_path}/{name}?gracePeriodSeconds=0")

    def stop_evicted_pods(self):
        while True:
            for name in self.pods(evicted=True):
                self.evicted.append(name)
                self.remove_pod(name)
            gevent.sleep(0.2)

    def report(self, **status):
        self.cluster.api("PATCH", f"{self.path}/status", {"status": status})

    @property
    def cordon_and_mark(self):
        node = self.cluster.api("GET", self.path)
        return "unschedulable" in node["spec"], MARK in node["metadata"].get("annotations", {})

    def draining(self, **settings):
        work = gevent.spawn(self.scheduler(**settings).drain)
        while not self.cordon_and_mark[0] and not work.ready():
            gevent.sleep(0.1)
        return work


@pytest.fixture
def node(kubernetes):
    node = Node(kubernetes)
    node.kubelet = gevent.spawn(node.stop_evicted_pods)
    yield node
    node.kubelet.kill()
    node.kubelet.get()


def test_work_is_evicted_the_nodes_own_pods_stay_and_a_later_run_resumes(node):
    node.add_pod("web")
    node.add_pod("plugin", owner="DaemonSet", volumes=SCRATCH)
    node.add_pod("static", owner=None, annotations={"kubernetes.io/config.mirror": "a"})
    node.add_pod("elsewhere", nodeName="another")
    assert node.scheduler().state() == "in-service"
    node.scheduler().drain()
    assert (node.evicted, node.pods()) == (["web"], ["elsewhere", "plugin", "static"])
    assert node.cordon_and_mark == (True, True)

    later = node.scheduler()
    later.drain()
    assert later.state() == "drained-by-us"
    later.resume()
    assert node.cordon_and_mark == (False, False)


def test_a_disruption_budget_makes_the_drain_time_out_with_nothing_forced(node):
    node.add_pod("database")
    node.protect("database")
    with pytest.raises(DrainTimedOut, match=r"/database \(a disruption budget keeps it\)"):
        node.scheduler(timeout=4).drain()
    assert (node.evicted, node.pods()) == ([], ["database"])
    assert node.cordon_and_mark == (True, True)


def test_a_pod_that_is_still_stopping_is_work(node):
    node.kubelet.kill()
    node.add_pod("slow")
    with pytest.raises(DrainTimedOut, match=r"/slow \(stopping\)"):
        node.scheduler(timeout=2).drain()
    assert node.pods(evicted=True) == ["slow"]


@pytest.mark.parametrize(
    "pod, settings, says",
    [
        ({"owner": None}, {}, "no controller"),
        ({"volumes": SCRATCH}, {}, "delete_emptydir_data"),
        ({}, {"evict": False}, "evict is false"),
    ],
)
def test_while_one_pod_may_not_be_evicted_none_is(node, pod, settings, says):
    node.add_pod("training", **pod)
    node.add_pod("web")
    with pytest.raises(DrainTimedOut, match=rf"/training \([^)]*{says}"):
        node.scheduler(timeout=1, **settings).drain()
    assert (node.evicted, node.pods()) == ([], ["training", "web"])


def test_a_pod_that_is_waited_for_finishes_and_then_the_rest_is_evicted(node):
    node.add_pod("training", owner=None)
    node.add_pod("web", volumes=SCRATCH)
    draining = node.draining(delete_emptydir_data=True)
    node.cluster.api("PATCH", f"{node.pods_path}/training/status", {"status": {"phase": "Failed"}})
    draining.get()
    assert node.evicted == ["web"]


def test_a_node_that_was_cordoned_is_emptied_and_stays_cordoned(node):
    node.add_pod("web")
    node.cluster.kubectl("cordon", node.name)
    node.scheduler().drain()
    node.scheduler().resume()
    assert (node.evicted, node.cordon_and_mark) == (["web"], (True, False))


def test_our_old_mark_does_not_claim_a_later_cordon(node):
    node.scheduler().drain()
    node.cluster.kubectl("uncordon", node.name)
    node.cluster.kubectl("cordon", node.name)
    assert node.cordon_and_mark == (True, True)
    assert node.scheduler().state() == "drained-by-others"


def test_a_cordon_between_our_read_and_our_write_is_not_taken_over(node, monkeypatch):
    read = Kubernetes._node

    def read_then_cordon(self):
        found = read(self)
        node.cluster.api("PATCH", node.path, {"spec": {"unschedulable": True}})
        return found

    monkeypatch.setattr(Kubernetes, "_node", read_then_cordon)
    node.scheduler().drain()
    assert node.cordon_and_mark == (True, False)


def test_a_node_that_someone_uncordons_meanwhile_is_not_called_drained(node):
    node.add_pod("training", owner=None)
    node.add_pod("web")
    draining = node.draining()
    node.cluster.kubectl("uncordon", node.name)
    node.remove_pod("training")
    with pytest.raises(DrainError, match="someone returned"):
        draining.get()
    assert node.pods() == ["web"]


def test_after_a_reboot_the_node_returns_only_when_its_new_boot_is_ready(node):
    node.scheduler().drain()
    with pytest.raises(DrainError, match="has not reported since its reboot"):
        node.scheduler(resume_timeout=1).resume(rebooted=True)
    down = [{"type": "Ready", "status": "False", "message": "no runtime"}]
    node.report(nodeInfo={"bootID": "second"}, conditions=down)
    with pytest.raises(DrainError, match=r"is not Ready \(no runtime\)"):
        node.scheduler(resume_timeout=1).resume(rebooted=True)
    assert node.cordon_and_mark == (True, True)
    node.report(conditions=READY)
    node.scheduler().resume(rebooted=True)
    assert node.cordon_and_mark == (False, False)


def test_the_documented_rights_are_enough_and_a_lack_of_one_is_an_error(node):
    def allow(name, *rules):
        group = "/apis/rbac.authorization.k8s.io/v1"
        rules = [{"apiGroups": ["", "apps"], "resources": [on], "verbs": may} for on, may in rules]
        node.cluster.api(
            "POST", f"{group}/clusterroles", {"metadata": {"name": name}, "rules": rules}
        )
        binding = {"roleRef": {"kind": "ClusterRole", "name": name}, "metadata": {"name": name}}
        binding["subjects"] = [{"kind": "User", "name": "drainer"}]
        node.cluster.api("POST", f"{group}/clusterrolebindings", binding)

    node.add_pod("web")
    node.add_pod("plugin", owner="DaemonSet")
    scheduler = node.scheduler(kubectl=[*node.scheduler().settings.kubectl, "--as=drainer"])
    allow("look", ("nodes", ["get", "patch"]), ("pods", ["get", "list"]), ("daemonsets", ["get"]))
    with pytest.raises(DrainError, match="forbidden") as caught:
        scheduler.drain()
    assert caught.type is DrainError
    allow("evict", ("pods/eviction", ["create"]))
    scheduler.drain()
    scheduler.resume()
    assert (node.evicted, node.cordon_and_mark) == (["web"], (False, False))


def test_an_unknown_node_or_context_is_an_error_and_no_time_out(node):
    with pytest.raises(DrainError, match="elsewhere") as caught:
        node.scheduler(context="elsewhere").drain()
    assert caught.type is DrainError
    node.cluster.api("DELETE", node.path)
    with pytest.raises(DrainError, match=f'"{node.name}" not found') as caught:
        node.scheduler().drain()
    assert caught.type is UnknownNode
