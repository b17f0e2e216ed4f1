"""Nodes behind real sshd servers, which answer the collector with a fake host's snapshot."""

import yaml

from gpuready.collector.main import framed
from tests.support.command_line import run
from tests.support.healthy import healthy_host
from tests.support.sshd import FLEET_KIND, Sshd, new_key
from tests.support.standin_gpus import StandinGpus

# Any other script really runs, with a /var/lib of its own.
_LOGIN = """\
script=$(cat)
case $script in
*'"verify":'*) cat {verified} ;;
*GPUREADY-FAILED*) cat {audited} ;;
*) printf '%s\\n' "$script" | unshare --mount sh -c 'mount --bind {state} /var/lib && exec sh -s' ;;
esac
exit"""


def _fail_nvidia_smi(gpus):
    gpus.host.command("nvidia-smi", "NVIDIA-SMI has failed", status="failed", exit=9)


def _misnumber_a_node(gpus):
    gpus.host.node("/dev/nvidia1", 195, 7)


CONDITIONS = {
    "sound": lambda gpus: None,
    "mute": _fail_nvidia_smi,
    "misnumbered": _misnumber_a_node,
    "slow": lambda gpus: gpus.give(1, {"memory-speed": 0.33}),
}


class ReplayedNodes:
    """One server for each of the conditions."""

    def __init__(self, folder, stack):
        self.folder, self.key = folder, new_key(folder / "key", kind=FLEET_KIND)
        self.state = folder / "var-lib"
        self.state.mkdir()
        self.servers = {name: self._serve(name, stack) for name in CONDITIONS}

    def quarantine(self, work, conditions, policy, *options, **more):
        """`conditions` are by host. One that no server has is a host that is down."""
        ports = {name: server.port for name, server in self.servers.items()}
        hosts = {
            name: {"address": "127.0.0.1", "port": ports.get(condition, 1)}
            for name, condition in conditions.items()
        }
        (work / "hosts.yaml").write_text(yaml.safe_dump({"hosts": hosts}))
        (work / "policy.yaml").write_text(yaml.safe_dump(policy))
        named = (work / "hosts.yaml", "--policy", work / "policy.yaml", "--key", self.key)
        more["env"] = {"XDG_STATE_HOME": str(work / "state"), **more.get("env", {})}
        return run("quarantine", *named, "--format", "json", *options, home=work, **more)

    def _serve(self, condition, stack):
        folder = self.folder / condition
        folder.mkdir()
        host = healthy_host(folder)
        running = dict(host.probes)
        gpus = StandinGpus(host)
        CONDITIONS[condition](gpus)
        gpus.run(verify={})
        found = {name: each for name, each in host.probes.items() if name.startswith("verify")}
        host.mkdir("/run/systemd/system")
        answers = {}
        for name, probes in {"audited": running, "verified": running | found}.items():
            host.probes = probes
            answers[name] = folder / name
            answers[name].write_text(framed(host.snapshot().model_dump(exclude_defaults=True)))
        server = Sshd(folder / "sshd", self.key, kind=FLEET_KIND)
        stack.callback(server.stop)
        server.on_login(_LOGIN.format(state=self.state, **answers))
        return server


def done(ending):
    """By host, what `quarantine` said that it did."""
    return {
        name: finding["message"]
        for name, host in ending.hosts.items()
        for finding in host["findings"]
        if finding["id"] == "host.quarantine"
    }
