"""The other ways to gather a fleet's evidence, each as a command line and set up to be fast."""

import json
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuready.remote.bundle import collector_script

BIN = Path(sys.executable).parent
OPENSSH_AT_ONCE = 32

_TESTINFRA = """
import json, sys, testinfra
from concurrent.futures import ThreadPoolExecutor

probes, ssh_config, *names = sys.argv[1:]
probes = json.load(open(probes))

def gather(name):
    host = testinfra.get_host(f"paramiko://{name}", ssh_config=ssh_config)
    texts = [host.file(path).content for path in probes["files"]]
    return len(texts + [host.run(line).stdout for line in probes["commands"]])

with ThreadPoolExecutor(len(names)) as threads:
    print(sum(threads.map(gather, names)))
"""


@dataclass(frozen=True)
class Probes:
    """Less than gpuready gathers: no path that is absent or only looked at, and no socket."""

    files: list[str]
    commands: list[str]

    @classmethod
    def of(cls, recording: dict[str, Any]) -> "Probes":
        files = {
            e.get("real", path): path for path, e in recording["files"].items() if e.get("text")
        }
        ran = [each for each in recording["commands"].values() if each["status"] == "ok"]
        return cls(sorted(files.values()), [shlex.join(each["argv"]) for each in ran])

    def __len__(self) -> int:
        return len(self.files) + len(self.commands)


def openssh(folder: Path, ssh_config: Path, names: list[str]) -> list[object]:
    """Prints each host's output, and judges nothing."""
    (folder / "collector.sh").write_text(collector_script({}))
    (folder / "names").write_text("\n".join(names))
    one = f'exec ssh -F {ssh_config} "$0" sh -s <{folder}/collector.sh'
    return ["xargs", "-a", folder / "names", "-n1", f"-P{OPENSSH_AT_ONCE}", "sh", "-c", one]


def testinfra(folder: Path, ssh_config: Path, names: list[str], probes: Probes) -> list[object]:
    """One thread and one connection for each host. Prints how many probes were answered."""
    (folder / "probes.json").write_text(json.dumps(vars(probes)))
    return [sys.executable, "-c", _TESTINFRA, folder / "probes.json", ssh_config, *names]


def ansible(folder: Path, ssh_config: Path, names: list[str], probes: Probes) -> list[object]:
    """Prints a line that starts with `ok:` for each probe that was answered."""
    reuse = f"-o ControlMaster=auto -o ControlPersist=10 -o ControlPath={folder}/%n"
    play = {
        "hosts": "all",
        "gather_facts": False,
        "strategy": "free",
        "vars": {
            "ansible_pipelining": True,
            "ansible_python_interpreter": "/usr/bin/python3",
            "ansible_ssh_args": f"-F {ssh_config} {reuse}",
        },
        "tasks": [
            {"command": "{{ item }}", "loop": probes.commands, "changed_when": False},
            {"slurp": {"src": "{{ item }}"}, "loop": probes.files},
        ],
    }
    (folder / "gather.yaml").write_text(json.dumps([play]))
    hosts = ["--inventory", ",".join(names) + ",", "--forks", len(names)]
    return [BIN / "ansible-playbook", *hosts, folder / "gather.yaml"]
