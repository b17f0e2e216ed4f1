"""Hosts such as RHEL 8 run the collector on Python 3.6, with nothing but its standard library."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

import gpuready.collector
from gpuready.collector.main import collect
from gpuready.collector.masks import without_digests
from gpuready.evidence.snapshot import Snapshot
from gpuready.remote.bundle import collector_program

COLLECT = """
import json, sys
from collector.main import collect
print(json.dumps(collect({"time_limit": 60}, sys.argv[1], sys.argv[2] == "live")))
"""
IMPORT_ALL = """
import importlib, pkgutil, collector
for module in pkgutil.walk_packages(collector.__path__, "collector."):
    print(importlib.import_module(module.name).__name__)
"""


@pytest.fixture(scope="module")
def python36(tmp_path_factory):
    """Runs a script beside a copy of the collector, out of reach of the rest of gpuready."""
    pyenv = sorted(Path.home().glob(".pyenv/versions/3.6*/bin/python"))
    for python in filter(None, [*pyenv, shutil.which("python3.6")]):
        if subprocess.run([python, "-V"], capture_output=True).returncode == 0:
            break
    else:
        pytest.skip("Python 3.6 is not installed")
    folder = tmp_path_factory.mktemp("collector")
    shutil.copytree(Path(gpuready.collector.__file__).parent, folder / "collector")

    def run(script, *arguments):
        argv = [python, "-S", "-c", script, *arguments]
        done = subprocess.run(argv, cwd=folder, env={"LC_ALL": "C"}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_every_module_compiles_and_imports(python36):
    sources = list(Path(gpuready.collector.__file__).parent.rglob("*.py"))
    assert len(python36(IMPORT_ALL).split()) == len(sources) - 1


def test_it_gathers_and_redacts_as_the_newest_python_does(python36, host):
    host.write("/etc/docker/daemon.json", '{"é": "https://ops:hunter2@proxy", "token": "hunter2"}')
    host.write("/etc/systemd/system/docker.service.d/a.conf", "[Service]\nEnvironment=A=hunter2\n")
    printed = python36(COLLECT, str(host.root), "files")
    old, new = json.loads(printed), collect({}, str(host.root), live=False)
    assert "hunter2" not in printed
    assert old["errors"] == []
    assert (
        len({without_digests(json.dumps(each["files"], sort_keys=True)) for each in (old, new)})
        == 1
    )


def test_its_commands_and_probes_run(python36, host):
    snapshot = Snapshot.model_validate_json(python36(COLLECT, str(host.root), "live"))
    assert snapshot.errors == []
    assert snapshot.probes["processes"].status == "ok"
    assert snapshot.probes["kernel-log"].status in ("ok", "absent", "denied")
    assert snapshot.commands["toolkit-born"].exit is not None


def test_every_module_that_is_sent_compiles(python36):
    program = collector_program({}).partition("class Importer")[0]
    every = "print(len([compile(text, name, 'exec') for name, text in SOURCES.items()]))"
    assert int(python36(f"{program}\n{every}")) > 30
