"""Whatever an engine left in a file, its host is in the report: judged, or unknown."""

import json
import shutil
from pathlib import Path

import pytest

from gpuready.collector.main import END, FAILED, framed
from gpuready.evidence.saved import read_saved
from tests.support.command_line import run_here

SAVED = Path(__file__).parents[3] / "src/gpuready/demo_fleet/gpu01.json"
OUTPUT = framed(json.loads(SAVED.read_text()) | {"name": "own-name", "groups": []}) + "\n"
LINES = OUTPUT.splitlines(True)


def labelled(label):
    return "".join(label + line for line in LINES).encode()


WHOLE = {
    "plain": OUTPUT.encode(),
    "banner": b"{ Willkommen, \xfcber 3 Updates }\n" + OUTPUT.encode() + b"Connection closed.\n",
    "terminal": OUTPUT.replace("\n", "\r\n").encode(),
    "powershell": OUTPUT.replace("\n", "\r\n").encode("utf-16"),
    "bom": OUTPUT.encode("utf-8-sig"),
    "clush": labelled("gpu01: "),
    "srun": labelled(" 0: "),
    "kubectl": labelled("[pod/a/collector] 2026-01-01T00:00:00Z "),
    "noise between": "srun: warning\n".join(LINES).encode(),
}
BROKEN = {
    "empty": ("", "it printed nothing"),
    "dead": ("ssh: connect to host gpu02 port 22: No route to host\n", "No route to host"),
    "refused": (f"{FAILED} it runs in a pod\nexit 1\n", "it runs in a pod"),
    "no end": ("".join(LINES[:-1]), "cut off"),
    "no start": ("".join(LINES[1:]), "cut off"),
    "a line lost": ("".join(LINES[:3] + LINES[4:]), "damaged"),
    "no checksum": (OUTPUT.partition(END)[0][:-4] + END, "damaged"),
    "appended": (OUTPUT + OUTPUT, "2 runs"),
    "appended, then cut off": (OUTPUT + LINES[0], "2 runs"),
    "other fields": (framed({"format": 1}), "not a format 1 snapshot"),
    "newer": ('{"format": 2}', "not a format 1 snapshot"),
    "list": ("[]", "not a format 1 snapshot"),
    "half of the JSON": (SAVED.read_text()[:5000], "holds no snapshot"),
    "deep": ("[" * 100_000, "holds no snapshot"),
    "binary": ("\0\xff", "holds no snapshot"),
}


@pytest.fixture(autouse=True)
def today(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("today").mkdir()
    Path("today/gpu01").write_text(OUTPUT)


def check(capsys, *arguments, snapshot="today"):
    options = ("--snapshot", snapshot, "--only", "gpus.count", "--format", "json")
    return run_here(capsys, "check", *arguments, *options)


@pytest.mark.parametrize("form", WHOLE)
def test_what_surrounds_the_output_does_not_matter(form):
    Path("gpu01").write_bytes(WHOLE[form])
    assert read_saved(Path("gpu01")).snapshot.files == read_saved(SAVED).snapshot.files != {}


def test_srun_has_no_line_to_break():
    assert len(LINES) > 4 and max(map(len, LINES)) < 1000


def test_bad_files_are_unknown_hosts_beside_the_good(capsys):
    for name, (text, _) in BROKEN.items():
        Path("today", name).write_text(text)
    Path("today/dangling").symlink_to("nowhere")
    ending = check(capsys)
    assert ending.status == 3 and ending.hosts.keys() == {"gpu01", "dangling", *BROKEN}
    assert list(ending.findings("gpu01")) == ["gpus.count"]
    for name, (_, reason) in BROKEN.items():
        [finding] = ending.findings(name).values()
        assert (finding["id"], finding["outcome"]) == ("host.reachable", "unknown")
        assert reason in finding["message"], name


@pytest.mark.parametrize("form, status", [("newer", 2), ("dead", 2), ("no end", 3), ("refused", 3)])
def test_one_file_alone_that_is_not_the_collectors_is_bad_usage(capsys, form, status):
    Path("x.json").write_text(BROKEN[form][0])
    ending = check(capsys, snapshot="x.json")
    assert ending.status == status and ("x.json" in ending.err) == (status == 2)


def test_a_file_names_its_host_unless_a_person_named_it(capsys):
    for name in ("gpu02.example.org", "10.0.0.3", "out.txt", "collector.py", ".lock", "notes.md"):
        Path("today", name).write_text(OUTPUT)
    assert check(capsys).hosts.keys() == {"gpu01", "gpu02.example.org", "10.0.0.3", "own-name"}


def test_an_inventory_gives_the_groups_and_misses_no_host(capsys):
    for name in ("GPU02.log", "retired"):
        Path("today", name).write_text(f"Welcome to {name}\n{OUTPUT}")
    Path("fleet.yaml").write_text("hosts: [gpu01]\ngroups: {big: {hosts: [gpu02, gpu03]}}")
    Path("policy.yaml").write_text("groups: {big: {gpus: {count: 16}}}")
    ending = check(capsys, "fleet.yaml", "--policy", "policy.yaml")
    outcomes = {name: host["findings"][0]["outcome"] for name, host in ending.hosts.items()}
    assert outcomes.pop("gpu01") != "fail" and outcomes == {"gpu02": "fail", "gpu03": "unknown"}
    assert check(capsys, "fleet.yaml", "--limit", "big").hosts.keys() == {"gpu02", "gpu03"}


def test_two_files_of_one_host_are_refused(capsys):
    shutil.copy(SAVED, "today")
    ending = check(capsys, "gpu01,")
    assert ending.status == 2 and "both of gpu01" in ending.err


def test_every_command_reads_it_as_it_does_a_saved_snapshot(capsys):
    for command in ("check", "preflight", "gpus", "devices"):
        gathered, saved = (
            run_here(capsys, command, "--snapshot", each, "--format", "json")
            for each in ("today", SAVED)
        )
        assert (gathered.status, gathered.hosts) == (saved.status, saved.hosts)
    assert run_here(capsys, "diff", "today/gpu01", SAVED).status == 0
    run_here(capsys, "init", "gathered", "--from", "today/gpu01")
    run_here(capsys, "init", "saved", "--from", SAVED)
    assert Path("gathered/policy.yaml").read_text() == Path("saved/policy.yaml").read_text()
