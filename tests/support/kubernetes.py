"""A real etcd and Kubernetes API server on loopback. The lab adds a kubelet."""

import json
import os
import secrets
import shutil
import ssl
import subprocess
import urllib.request
from contextlib import contextmanager

import pytest

from tests.support.daemons import Daemons
from tests.support.sshd import free_port, wait_for

_PATH = f"/opt/gpuready-lab/kubernetes/bin:{os.environ['PATH']}"
ETCD, API_SERVER, CONTROLLERS, KUBECTL, KUBELET = (
    shutil.which(name, path=_PATH)
    for name in ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "kubelet")
)
# Their controllers do not run here.
_WITHOUT = "ServiceAccount,TaintNodesByCondition"


class Cluster(Daemons):
    access = ("--authorization-mode=RBAC",)

    def __init__(self, folder, options=()):
        """`options` are more flags for the API server."""
        if not (ETCD and API_SERVER and KUBECTL):
            pytest.skip("etcd, kube-apiserver or kubectl is not installed")
        super().__init__(folder)
        self.kubeconfig, self._token = folder / "kubeconfig", secrets.token_hex()
        self.key, self.certificate = folder / "key.pem", folder / "certificate.pem"
        self.port, self._options = free_port(), options
        self.url = f"https://127.0.0.1:{self.port}"

    def kubectl(self, *words, input=None, check=True):
        argv = [KUBECTL, f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder}/cache"]
        ended = subprocess.run([*argv, *words], input=input, capture_output=True, text=True)
        assert ended.returncode == 0 or not check, ended.stderr
        return ended

    def api(self, method, path, body=None):
        """Much cheaper than kubectl. A PATCH is a merge patch."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        request = urllib.request.Request(
            self.url + path,
            data=None if body is None else json.dumps(body).encode(),
            method=method,
            headers={"Authorization": f"Bearer {self._token}", "Content-Type": kind},
        )
        with self._opener.open(request, timeout=60) as answer:
            return json.load(answer)

    def add_node(self, name, labels=None, **status):
        status = {"conditions": [{"type": "Ready", "status": "True"}], **status}
        labels = {"kubernetes.io/hostname": name, **(labels or {})}
        node = {"metadata": {"name": name, "labels": labels}, "status": status}
        self.api("POST", "/api/v1/nodes", node)

    @contextmanager
    def job_controller(self):
        options = ("--controllers=job", "--leader-elect=false", "--secure-port=0")
        self.spawn("jobs", CONTROLLERS, f"--kubeconfig={self.kubeconfig}", *options)
        try:
            yield
        finally:
            self.stop("jobs")

    def _start(self):
        folder = self.folder
        key, certificate = self.key, self.certificate
        subprocess.run(
            [
                *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=lab"),
                *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate),
            ],
            check=True,
            capture_output=True,
        )
        (folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self.spawn(
            "etcd",
            ETCD,
            f"--data-dir={folder}/etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls={store}",
            f"--advertise-client-urls={store}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        self.spawn(
            "api",
            API_SERVER,
            f"--etcd-servers={store}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={folder}/tokens.csv",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            f"--service-account-issuer={self.url}",
            "--service-cluster-ip-range=10.96.0.0/24",
            *self.access,
            *self._options,
            "--allow-privileged",
            f"--disable-admission-plugins={_WITHOUT}",
        )
        server = {"server": self.url, "certificate-authority": str(certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": self._token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
            "current-context": "lab",
        }
        self.kubeconfig.write_text(json.dumps(config))
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=certificate)),
        )
        wait_for(self._is_up, seconds=300)

    def _is_up(self):
        alive = all(process.poll() is None for process in self._processes.values())
        assert alive, self.log[-2000:]
        try:
            self._opener.open(f"{self.url}/readyz", timeout=60).close()
            return bool(self.api("GET", "/api/v1/namespaces/default"))
        except OSError:
            return False
