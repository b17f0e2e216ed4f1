"""What pyinfra's own command prints, for hosts that its @fake connector answers for."""

import base64
import json
import re
import runpy
import zlib

from gpuready import facts
from gpuready.collector.main import BEGIN, END
from gpuready.runner.snapshots import OWN_UNITS
from tests.support import driver_states
from tests.support.command_line import REPOSITORY, run_program
from tests.support.healthy_driver import DRIVER, UUIDS

# The connector cannot tell one script on stdin from another, so files are read from the tree.
CONFIG = """
from pathlib import Path
from gpuready.runner import reading

def read_files(host, paths):
    files = {{path: Path({root!r} + path) for path in paths}}
    return {{path: file.read_text() if file.exists() else None for path, file in files.items()}}

reading.read_files = read_files
"""
DOCKER = {"engines": {"docker": {"settings": {"mtu": 1400}}}}


def answer(host, **changes):
    snapshot = host.snapshot(units=OWN_UNITS).model_copy(update=changes)
    packed = zlib.compress(snapshot.model_dump_json().encode())
    return f"{BEGIN}{base64.b64encode(packed).decode()}{END}"


def pyinfra(host, answers, *arguments, policy=DOCKER):
    folder = host.folder / "site"
    (folder / "group_data").mkdir(parents=True)
    (folder / "group_data/all.py").write_text(f"gpuready_policy = {policy!r}\nfake_delay = 0")
    replies = {name: {"sh -s": text} for name, text in answers.items()}
    hosts = [(f"@fake/{name}", {"fake_responses": each}) for name, each in replies.items()]
    (folder / "inventory.py").write_text(f"gpu = {hosts!r}")
    (folder / "config.py").write_text(CONFIG.format(root=str(host.root)))
    return run_program(["pyinfra", "inventory.py", *arguments], cwd=folder)


def changing(ending):
    """The rows of the table of changes, as operation and hosts."""
    table = ending.err.partition("Detected changes:")[2]
    return re.findall(r"(?m)^ +gpuready \| (.*?) +\d+ \((.*)\)", table)


def test_a_dry_run_fails_for_a_refused_host_and_shows_masked_diffs_for_another(host):
    path = "/etc/docker/daemon.json"
    proxies = {"proxies": {"https-proxy": "http://ops:hunter2@proxy"}}
    host.write(path, json.dumps(json.loads(host.read(path)) | proxies, indent=2))
    answers = {"good": answer(host), "power": answer(host, machine="ppc64le")}
    ending = pyinfra(host, answers, "gpuready.deploy", "--dry", "--diff")
    assert ending.status == 1
    assert re.search(r"power\] +stopped: deploys support .* this is 'ppc64le'", ending.err)
    assert "the host is locked (stopped on @fake/power)" in ending.err
    assert {hosts for _, hosts in changing(ending)} == {"@fake/good"}
    assert re.search(r"good\] +would change: restart docker.service", ending.err)
    assert re.search(r'good\] +\+ +"mtu": 1400', ending.err)
    assert '"https-proxy"' in ending.err and "hunter2" not in ending.err


def test_a_driver_that_waits_for_the_reboot_flag_is_shown_as_deferred(host):
    driver_states.provision(host)
    answers, policy = {"gpu01": answer(host)}, {"driver": {"version": "595"}}
    ending = pyinfra(host, answers, REPOSITORY / "deploys/driver.py", "--dry", policy=policy)
    assert ending.status == 0
    assert "The driver is installed (deferred on @fake/gpu01)" in ending.err
    assert "deferred: a reboot is needed" in ending.err


def test_the_facts_give_the_gpus_the_driver_and_the_findings(host):
    names = [f"gpuready.facts.{name}" for name in facts.__all__]
    ending = pyinfra(host, {"a": answer(host)}, "fact", *names, "--json")
    driver, findings, gpus = (json.loads(ending.out)[name]["@fake/a"] for name in names)
    assert driver == {"installed": DRIVER, "loaded": DRIVER, "flavour": "open"}
    assert [(each["index"], each["uuid"], each["mig"]) for each in gpus] == [
        (index, uuid, False) for index, uuid in enumerate(UUIDS)
    ]
    failing = {id: each["message"] for id, each in findings.items() if each["outcome"] == "fail"}
    assert failing and all("mtu" in message for message in failing.values())


def test_a_host_that_gives_no_snapshot_fails_the_fact(host):
    ending = pyinfra(
        host, {"a": "sudo: a password is required"}, example(host, "get_fact"), "--dry"
    )
    assert (ending.status, "the collector did not run" in ending.err) == (1, True)


def example(host, word):
    page = (REPOSITORY / "docs/pyinfra.md").read_text()
    [code] = (each for each in re.findall(r"(?s)```python\n(.*?)```", page) if word in each)
    (host.folder / f"{word}.py").write_text(code)
    return host.folder / f"{word}.py"


def test_the_manuals_examples_run(host):
    group_data = runpy.run_path(example(host, "training"))
    files = [example(host, word) for word in ("did_change", "registry_folder", "get_fact")]
    policy = group_data["gpuready_policy"]
    ending = pyinfra(host, {"a": answer(host)}, *files, "--dry", policy=policy)
    assert ending.status == 0, ending.err
    assert ending.err.count("Ready:") == len(files)
    assert "gpuready | The registry has its folder" in ending.err


def test_a_fact_sends_a_collector_of_any_size_and_leaves_nothing_behind(tmp_path):
    (tmp_path / "tmp").mkdir()
    (tmp_path / "config.py").write_text(
        f"TEMP_DIR = {str(tmp_path / 'tmp')!r}\n"
        "from gpuready.remote import bundle\n"
        "bundle._SCRIPT += '#' * 200_000\n"
    )
    ending = run_program(
        ["pyinfra", "@local", "fact", "gpuready.facts.Driver", "--json"], cwd=tmp_path
    )
    assert json.loads(ending.out)["gpuready.facts.Driver"]["@local"].keys() >= {"loaded"}
    assert not list((tmp_path / "tmp").iterdir())


def test_hosts_that_differ_keep_apart_operations_on_the_same_line_of_two_files(host, tmp_path):
    head = "from pyinfra import host\nfrom pyinfra.operations import server\ndef define():\n"
    (tmp_path / "early.py").write_text(
        f"{head}    pass\n    if host.name == '@fake/a': server.shell('1', name='One')"
    )
    (tmp_path / "late.py").write_text(
        f"{head}    server.shell('2', name='Two')\n    server.shell('3', name='Three')"
    )
    (tmp_path / "both.py").write_text(
        f"import sys; sys.path.append({str(tmp_path)!r})\n"
        "import early, gpuready, late\ngpuready.run(early.define, late.define)"
    )
    ending = pyinfra(host, dict.fromkeys("ab", answer(host)), tmp_path / "both.py", "--dry")
    both = "@fake/a, @fake/b"
    assert changing(ending) == [("One", "@fake/a"), ("Two", both), ("Three", both)], ending.err
