"""Stands in for a kubelet: runs a Job's pod in real namespaces, and serves its log.

The "host" is a set of namespaces made for the pod's run, with a first process of its own, so
nothing ever enters those of the machine that runs the tests.
"""

import base64
import http.server
import os
import ssl
import subprocess
import threading
from contextlib import contextmanager

# The pod has its own name, mounts and variables. With hostPID, it shares the host's processes.
_HOST = 'hostname "$0" && unshare --uts --ipc --cgroup --mount sh -c "$POD" pod "$@"; exit $?'
_POD = 'hostname pod && mount -t tmpfs image /etc && exec "$@"'
_NAMESPACES = ("--pid", "--fork", "--kill-child", "--mount-proc", "--uts", "--ipc", "--net")


@contextmanager
def job_kubelet(cluster, namespace, node, folder):
    """Registers the node, and runs the first pod that is bound to it."""
    logs, ended = {}, threading.Event()

    class Logs(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(logs.get(self.path.split("/")[3], b""))

    def run_a_pod():
        pods = f"/api/v1/namespaces/{namespace}/pods"
        while not ended.wait(0.3):
            for pod in cluster.api("GET", f"{pods}?fieldSelector=spec.nodeName={node}")["items"]:
                name, run = pod["metadata"]["name"], _run(cluster, pod, folder)
                logs[name] = run.stdout + run.stderr
                phase = "Failed" if run.returncode else "Succeeded"
                cluster.api("PATCH", f"{pods}/{name}/status", {"status": {"phase": phase}})
                return

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cluster.folder / "certificate.pem", cluster.folder / "key.pem")
    with http.server.HTTPServer(("127.0.0.1", 0), Logs) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        cluster.add_node(
            node,
            addresses=[{"type": "InternalIP", "address": "127.0.0.1"}],
            daemonEndpoints={"kubeletEndpoint": {"Port": server.server_port}},
        )
        threads = [threading.Thread(target=each) for each in (server.serve_forever, run_a_pod)]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            ended.set()
            server.shutdown()
            for thread in threads:
                thread.join()


def _run(cluster, pod, folder):
    spec, namespace = pod["spec"], pod["metadata"]["namespace"]
    [container], [volume] = spec["containers"], spec["volumes"]
    [mount] = container["volumeMounts"]
    assert spec["hostPID"] and container["securityContext"]["privileged"]
    path = f"/api/v1/namespaces/{namespace}/secrets/{volume['secret']['secretName']}"
    for name, text in cluster.api("GET", path)["data"].items():
        (folder / name).write_bytes(base64.b64decode(text))
    command = [word.replace(mount["mountPath"], str(folder)) for word in container["command"]]
    return subprocess.run(
        ["unshare", *_NAMESPACES, "sh", "-c", _HOST, spec["nodeName"], *command],
        env={"PATH": os.environ["PATH"], "POD": _POD, "KUBERNETES_SERVICE_HOST": "127.0.0.1"},
        capture_output=True,
    )
