"""A host for tests: a real file tree, read by the real collector.

What only a running machine gives (device nodes, command output, probes) is laid over the result.
"""

import contextlib
import functools
import os
import shutil
import textwrap
import threading
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from gpuready.checks import builtin_checks
from gpuready.collector import gatherer, redact
from gpuready.collector.main import collect
from gpuready.collector.redact import redact_data
from gpuready.collector.reduction.probes import reduced_answer
from gpuready.collector.topics.units import UNITS
from gpuready.evidence.request import with_signatures
from gpuready.evidence.snapshot import Snapshot
from gpuready.findings import Outcome
from gpuready.judging.audit import audit
from gpuready.policy.document import Policy
from gpuready.policy.host import BASELINE

# Every file dates from before the boot, unless a test says otherwise.
INSTALLED_AT = 1_797_000_000.0
BOOTED_AT = INSTALLED_AT + 3600
NOW = BOOTED_AT + 3600

# These read only files, so the real collector's answer stands for a live host too.
FILE_PROBES = (
    "pci-tree",
    "rdma-adapters",
    "host-parts",
    "error-counters",
    "build-logs",
    "container-errors",
    "site-signatures",
)


def _thread_in_turn(target, daemon):
    """Threads that only read files spend as long again on waiting for each other."""
    return SimpleNamespace(start=target, join=lambda seconds: None)


_IN_TURNS = SimpleNamespace(**vars(threading) | {"Thread": _thread_in_turn})
# Thousands of hosts differ in a file or two, so each text is searched for secrets once.
_redact_once = functools.lru_cache(4096)(redact.redact)


@contextlib.contextmanager
def _quickly():
    with (
        mock.patch.multiple(gatherer, threading=_IN_TURNS, redact=_redact_once),
        mock.patch.object(redact, "redact", _redact_once),
    ):
        yield


class FakeHost:
    def __init__(self, folder: Path, memory=None):
        """Hosts with the same `memory` are judged as those of one fleet are."""
        self.folder = folder
        self._memory = memory
        self.root = folder / "root"
        self.root.mkdir()
        self.packages = {}
        self.commands = {}
        self.probes = {"processes": {"status": "ok", "data": []}}
        self.units = {}
        self.site_signatures = []
        self.uid = 0
        self._nodes = {}
        self._unreadable = set()

    def path(self, path):
        return self.root / path.lstrip("/")

    def read(self, path):
        return self.path(path).read_text()

    def write(self, path, content="", *, mode=0o644, mtime=INSTALLED_AT):
        target = f"{self.root}/{path}"
        if not os.path.isdir(folder := os.path.dirname(target)):
            os.makedirs(folder)
        with open(target, "wb") as file:
            file.write(content if isinstance(content, bytes) else content.encode())
        os.chmod(target, mode)
        os.utime(target, (mtime, mtime))

    def replace(self, path, old, new, **options):
        assert old in self.read(path), f"{old!r} is not in {path}"
        self.write(path, self.read(path).replace(old, new), **options)

    def program(self, *paths, mtime=INSTALLED_AT):
        for path in paths:
            self.write(path, "\x7fELF", mode=0o755, mtime=mtime)

    def mkdir(self, path):
        self.path(path).mkdir(parents=True, exist_ok=True)

    def link(self, path, target):
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(path).unlink(missing_ok=True)
        self.path(path).symlink_to(target)

    def remove(self, *patterns):
        for pattern in patterns:
            folder, _, name = pattern.lstrip("/").rpartition("/")
            literal = [self.path(pattern)] if os.path.lexists(self.path(pattern)) else []
            matches = literal or list(self.root.glob(f"{folder}/{name}".lstrip("/")))
            assert matches, f"nothing matches {pattern}"
            for match in matches:
                if match.is_dir() and not match.is_symlink():
                    shutil.rmtree(match)
                else:
                    match.unlink()

    def node(self, path, major, minor, mode=0o666, gid=0):
        """A character device. Making a real one would need root."""
        self.write(path)
        self._nodes[path] = {"kind": "char", "device": [major, minor], "mode": mode, "gid": gid}

    def deny(self, path):
        """Makes a file unreadable, as it would be without root."""
        self.uid = 1000
        self._unreadable.add(path)

    def package(self, name, version, status="install ok installed"):
        """Installs a deb, or with no version removes it."""
        self.packages[name] = f"Package: {name}\nStatus: {status}\nVersion: {version}\n"
        if version is None:
            del self.packages[name]
        self.write("/var/lib/dpkg/status", "\n".join(self.packages.values()))

    def command(self, name, stdout="", *, status="ok", **more):
        exit_status = 0 if status == "ok" else 1
        self.commands[name] = {"status": status, "stdout": stdout, "exit": exit_status, **more}

    def probe(self, name, data=None, *, status="ok"):
        self.probes[name] = {"status": status, "data": data}

    def data(self, probe):
        """A probe's data, to be changed in place."""
        return self.probes[probe]["data"]

    def daemon(self, name, *argv, uid=0, started=BOOTED_AT + 10, cgroup=""):
        daemons = self.data("processes")
        daemons.append(
            {"pid": 100 + len(daemons), "parent": 1, "name": name, "uid": uid}
            | {"started": started, "argv": list(argv or [name]), "cgroup": cgroup}
        )

    def stop_daemon(self, name):
        self.probe("processes", [each for each in self.data("processes") if each["name"] != name])

    def unit(self, name, text=None, *, enabled=None, **properties):
        """Installs a unit file, and sets what `systemctl show` prints for it."""
        fragment = f"/usr/lib/systemd/system/{name}"
        if text is not None:
            self.write(fragment, textwrap.dedent(text))
        if enabled:
            self.link(f"/etc/systemd/system/multi-user.target.wants/{name}", fragment)
        running = {"LoadState": "loaded", "ActiveState": "active", "SubState": "running"}
        loaded = {"FragmentPath": fragment, "NeedDaemonReload": "no", "InvocationID": "1" * 32}
        self.units[name] = self.units.get(name, running | loaded) | properties

    def policy(self, text=None):
        if text is None:
            return BASELINE
        path = self.folder / "policy.yaml"
        path.write_text(textwrap.dedent(text))
        return Policy(path).for_host("gpu01")

    @_quickly()
    def snapshot(self, *, live=True, units=(), site_files=()):
        request = {"units": list(units), "site_signatures": self.site_signatures}
        request["site_files"] = site_files
        document = collect(with_signatures(request), str(self.root), live=False)
        for path, entry in document["files"].items():
            entry.update(self._nodes.get(entry.get("real", path), {}))
            entry["ctime"] = entry.get("mtime", 0)
            if path in self._unreadable:
                entry.update(text=None, unread="permission denied")
        if live:
            commands = {"systemctl-show": self._systemctl_show(units)} | self.commands
            probes = {name: document["probes"][name] for name in FILE_PROBES} | self.probes
            probes = {
                name: probe | {"data": reduced_answer(name, probe.get("data"))}
                for name, probe in probes.items()
            }
            document.update(commands=redact_data(commands), probes=redact_data(probes))
            document.update(live=True, machine="x86_64")
        return Snapshot.model_validate(
            document | {"name": "gpu01", "taken_at": NOW, "uid": self.uid}
        )

    def audit(self, policy=None, *, live=True, profiles=()):
        """Findings by id. With `live=False`, as `check --root` sees the tree."""
        wanted = self.policy(policy)
        snapshot = self.snapshot(live=live, units=wanted.unit_names)
        recall = self._memory and self._memory.of(snapshot)
        findings = audit(snapshot, wanted, builtin_checks(), profiles, recall).findings
        crashes = [each for each in findings if "the check crashed" in each.message]
        assert not crashes, crashes
        return {finding.id: finding for finding in findings}

    def problems(self, policy=None, **options):
        """The outcome of every check that fails, warns or is unknown, by id."""
        return outcomes(loud(self.audit(policy, **options)))

    def only(self, id, outcome="fail", policy=None, *, among="", apart_from=(), **options):
        """The finding of the one check that is not quiet, of those whose ids start as given."""
        findings = self.audit(policy, **options)
        found = loud(findings, among, apart_from)
        assert outcomes(found) == {id: outcome}, found or findings[id]
        return findings[id]

    def _systemctl_show(self, wanted):
        absent = {"LoadState": "not-found", "ActiveState": "inactive"}
        blocks = [
            "".join(
                f"{key}={value}\n"
                for key, value in ({"Id": name} | self.units.get(name, absent)).items()
            )
            for name in sorted({*UNITS, *wanted, *self.units})
        ]
        return {"status": "ok", "stdout": "\n".join(blocks)}


def loud(findings, among="", apart_from=()):
    return {
        id: each
        for id, each in findings.items()
        if id.startswith(among) and not id.startswith(apart_from)
        if each.outcome not in (Outcome.PASS, Outcome.SKIP)
    }


def outcomes(findings):
    return {id: each.outcome.value for id, each in findings.items()}
