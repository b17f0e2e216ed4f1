"""Any number of hosts behind one real sshd on loopback, each the same recorded node.

A login lands in a Debian 13 root with the recording's files, so the real collector does its real
work. Programs such as nvidia-smi, and the engines' sockets, replay their recorded answers at once.
"""

import contextlib
import json
import os
import shlex
import socket
import stat
import subprocess
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuready.collector.tree import Tree
from tests.lab import debian
from tests.support.sshd import Sshd, new_key

_CUDA_THAT_STARTS = "int cuInit() { return 0; } int cuGetErrorName() { return 0; }"


@dataclass(frozen=True)
class ServedFleet:
    ssh_config: Path
    """Leads every name that starts with `gpu` to the node."""
    sshd: Sshd


@contextlib.contextmanager
def served_fleet(folder: Path, recording: dict[str, Any]) -> Iterator[ServedFleet]:
    root = folder / "node"
    subprocess.run(["cp", "-aT", debian.installed("trixie", ["python3"]), root], check=True)
    tree = Tree(str(root))
    _restore_files(tree, recording["files"])
    _restore_programs(tree, recording["commands"])
    _restore_processes(tree, recording)
    _restore_cuda(tree, root)
    key = new_key(folder / "key")
    sshd = Sshd(folder / "sshd", key, flags=())
    sshd.on_login("", f"chroot {root}")
    (folder / "known_hosts").write_text(sshd.known_host)
    (folder / "ssh_config").write_text(
        f"Host gpu*\n HostName 127.0.0.1\n Port {sshd.port}\n IdentityFile {key}\n"
        f" UserKnownHostsFile {folder}/known_hosts\n StrictHostKeyChecking yes\n"
        # The one that testinfra's paramiko picks, so that no contender pays for a costlier one.
        " KexAlgorithms curve25519-sha256\n"
    )
    try:
        with _replaying(tree, recording["probes"]):
            yield ServedFleet(folder / "ssh_config", sshd)
    finally:
        sshd.stop()


def host_names(count: int) -> list[str]:
    return [f"gpu{number:05}" for number in range(1, count + 1)]


def _local(tree: Tree, path: str, follow: bool = True) -> Path:
    tree.forget()
    folder, name = os.path.split(path)
    local = Path(tree.local_path(path) if follow else f"{tree.local_path(folder)}/{name}")
    local.parent.mkdir(parents=True, exist_ok=True)
    return local


def _restore_files(tree: Tree, files: dict[str, Any]) -> None:
    _local(tree, "/var/run/docker.sock")
    for path, entry in files.items():
        if "link" in entry and not os.path.lexists(link := _local(tree, path, follow=False)):
            link.symlink_to(entry["link"])
    for path, entry in files.items():
        local = _local(tree, path)
        if entry["kind"] == "dir":
            local.mkdir(exist_ok=True)
        elif entry["kind"] == "char" and not local.exists():
            os.mknod(local, stat.S_IFCHR, os.makedev(*entry["device"]))
        elif "text" in entry or (entry["kind"] == "file" and not local.exists()):
            local.write_text(entry.get("text", "#!/bin/sh\n"))
        if local.exists() and entry["kind"] != "dir":
            local.chmod(entry.get("mode", 0))
            os.utime(local, (0, entry.get("mtime", 0)))


def _restore_programs(tree: Tree, commands: dict[str, Any]) -> None:
    cases: dict[str, str] = {}
    for number, command in enumerate(commands.values()):
        program, *arguments = command["argv"]
        if program == "stat":
            for folder in arguments[2:]:
                _local(tree, folder).mkdir(exist_ok=True)
        elif command["status"] == "ok":
            _local(tree, f"/recorded/{number}").write_text(command["stdout"])
            case = f"{shlex.quote(' '.join(arguments[:3]))}*) exec cat /recorded/{number} ;;\n"
            cases[program] = cases.get(program, "") + case
    # No unit has failed.
    cases["systemctl"] += "*list-units*) exit 0 ;;\n"
    for program, text in cases.items():
        in_sbin = _local(tree, f"/usr/sbin/{program}")
        local = in_sbin if in_sbin.exists() else _local(tree, f"/usr/bin/{program}")
        local.write_text(f'#!/bin/sh\ncase "$*" in\n{text}esac\nexit 1\n')
        local.chmod(0o755)


def _restore_cuda(tree: Tree, root: Path) -> None:
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        output = _local(tree, f"/usr/lib/x86_64-linux-gnu/{name}")
        build = ["gcc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", output, "-xc", "-"]
        subprocess.run(build, input=_CUDA_THAT_STARTS, text=True, check=True)
    subprocess.run(["chroot", root, "/sbin/ldconfig"], check=True)


def _restore_processes(tree: Tree, recording: dict[str, Any]) -> None:
    # It boots now, since its daemons must be younger than the files just written.
    _local(tree, "/proc/stat").write_text(f"btime {time.time():.0f}\n")
    booted = int(recording["files"]["/proc/stat"]["text"].split()[1])
    init = {"pid": 1, "parent": 0, "name": "systemd", "argv": [], "cgroup": "", "started": booted}
    for each in (init, *recording["probes"]["processes"]["data"]):
        ticks = int((each["started"] - booted) * 100)
        contents = {
            "stat": f"{each['pid']} ({each['name']}) S {each['parent']} {'0 ' * 17}{ticks}",
            "status": f"NSpid:\t{each['pid']}\n",
            "comm": each["name"],
            "cmdline": "\0".join(each["argv"]),
            "cgroup": each["cgroup"],
            "fd/0": "",
        }
        for name, text in contents.items():
            _local(tree, f"/proc/{each['pid']}/{name}").write_text(text)
        _local(tree, f"/proc/{each['pid']}/fd/0").unlink()
    _local(tree, "/dev/kmsg").write_text("6,0,0,-;Linux version 6\n")


@contextlib.contextmanager
def _replaying(tree: Tree, probes: dict[str, Any]) -> Iterator[None]:
    info = json.dumps(probes["docker-info"]["data"]).encode()
    config = json.dumps(probes["containerd-cri"]["data"]["config"]).encode()
    ready = _field(1, _field(1, _field(1, b"RuntimeReady") + b"\x10\x01"))
    status = bytes(5) + ready + _field(2, _field(1, b"config") + _field(2, config))
    replies = {
        "/run/docker.sock": b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(info), info),
        # One HTTP/2 data frame, which ends the stream.
        "/run/containerd/containerd.sock": len(status).to_bytes(3) + b"\0\1\0\0\0\1" + status,
    }
    with contextlib.ExitStack() as servers:
        for path, reply in replies.items():
            address = str(_local(tree, path))
            server = socket.create_server(address, family=socket.AF_UNIX, backlog=1024)
            servers.enter_context(server)
            threading.Thread(target=_answer, args=(server, reply), daemon=True).start()
        yield


def _answer(server: socket.socket, reply: bytes) -> None:
    while server.fileno() >= 0:
        with contextlib.suppress(OSError), server.accept()[0] as connection:
            connection.recv(65536)
            connection.sendall(reply)


def _field(number: int, value: bytes) -> bytes:
    """A protobuf field of under 16 KiB."""
    return bytes([number << 3 | 2, len(value) & 0x7F | 0x80, len(value) >> 7]) + value
