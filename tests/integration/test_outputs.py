"""No output destroys an input or another output, and no file is left half written."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from gpuready.cli.demo import FLEET
from gpuready.evidence.saved import read_saved
from tests.support.command_line import REPOSITORY, run, run_here, run_program

FILES = {
    "policy.yaml": "gpus: {count: 2}\n",
    "fleet.yaml": "hosts: gpu01\npolicy: policy.yaml\n",
    "waivers.yaml": "waivers: []\n",
    "group_vars/all.yml": "a: b\n",
}
CHECK = ("check", "--snapshot", "s", "--only", "gpus.present", "--max-age", "none")


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("s", "group_vars"):
        Path(folder).mkdir()
    shutil.copy(FLEET / "gpu01.json", "s")
    for name, text in FILES.items():
        Path(name).write_text(text)
    Path("link.yaml").symlink_to("policy.yaml")
    os.link("policy.yaml", "hard.yaml")


def shell(ending, before=""):
    command = shlex.join([sys.executable, "-m", "gpuready", *CHECK])
    return run_program(["sh", "-c", f"{before}{command} {ending}"])


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "arguments",
    [
        (*CHECK, "--policy=policy.yaml", "--format=json=policy.yaml"),
        (*CHECK, "--policy=policy.yaml", "--format=json=link.yaml"),
        (*CHECK, "--policy=policy.yaml", "--format=json=hard.yaml"),
        (*CHECK, "fleet.yaml", "--format=json=policy.yaml"),
        (*CHECK, "fleet.yaml", "--format=json=fleet.yaml"),
        (*CHECK, "fleet.yaml", "--format=json=group_vars/all.yml"),
        (*CHECK, "--waivers=waivers.yaml", "--format=html=s/../waivers.yaml"),
        (*CHECK, "--format=json=s/gpu01.json"),
        (*CHECK, "--save=s"),
        ("gpus", "--snapshot=s", "--save=s"),
        ("preflight", "--snapshot=s", "--policy=policy.yaml", "--format=json=policy.yaml"),
        ("apply", "fleet.yaml", "--format=json=fleet.yaml"),
        ("metrics", "--policy=policy.yaml", "--output=policy.yaml"),
    ],
)
def test_an_input_is_never_overwritten(capsys, arguments):
    before = contents()
    ending = run_here(capsys, *arguments)
    assert ending.status == 2 and "which this run reads" in ending.err
    assert contents() == before


@pytest.mark.parametrize(
    "arguments",
    [
        ("--format=json=r", "--format=junit=s/../r"),
        ("--format=json=link.yaml", "--format=junit=hard.yaml"),
        ("--format=json", "--format=junit=/dev/stdout"),
        ("--format=json=gpu01.json", "--save=."),
    ],
)
def test_two_outputs_never_share_a_file(capsys, arguments):
    ending = run_here(capsys, *CHECK, *arguments)
    assert ending.status == 2 and "both" in ending.err


@pytest.mark.parametrize("ending", ["/dev/stdout >>log", "/dev/fd/5 5>>log", "log >>log"])
def test_a_descriptor_is_written_as_the_shell_opened_it(ending):
    Path("log").write_text("earlier\n")
    assert shell(f"--format json={ending}").status == 0
    earlier, report = Path("log").read_text().split("\n", 1)
    assert (earlier, json.loads(report)["hosts"][0]["name"]) == ("earlier", "gpu01")


def test_a_closed_stdout_is_refused():
    ending = shell(">&-")
    assert ending.status == 2 and "closed" in ending.err


def test_a_report_that_cannot_be_written_is_named_and_costs_no_other(capsys):
    ending = run_here(capsys, *CHECK, "--format=json=/dev/full", "--format=junit=r.xml")
    assert ending.status == 3 and "/dev/full: the json report was not written" in ending.err
    assert "compliant" in ending.out and Path("r.xml").read_text().endswith("</testsuites>\n")


def test_a_snapshot_that_does_not_fit_leaves_no_piece_and_no_old_one():
    shutil.copytree("s", "kept")
    ending = shell("--save kept", before="trap '' XFSZ; ulimit -f 8; PYTHONDONTWRITEBYTECODE=1 ")
    assert ending.status == 3 and "kept/gpu01.json was not written" in ending.out
    assert os.listdir("kept") == ["gpu01.json"]
    assert "could not be saved" in read_saved(Path("kept/gpu01.json")).snapshot.unreachable


def test_an_image_with_a_relative_name_is_in_its_saved_run(capsys, empty_host):
    empty_host.write("/etc/docker/daemon.json", "{")
    os.chdir("group_vars")
    root = os.path.relpath(empty_host.root)
    run_here(capsys, "check", "--root", root, "--save", "../run")
    [file] = Path("../run").iterdir()
    assert not file.name.startswith(".")
    for name in (file.name, file.name.replace("%2E", ".")):
        file = file.rename(file.with_name(name))
        ending = run_here(capsys, "check", "--snapshot", "../run", "--format", "json")
        assert (ending.status, list(ending.hosts)) == (1, [root])


def test_a_file_that_the_policy_names_is_an_input(capsys):
    shutil.copy(REPOSITORY / "src/gpuready/vendor/advisories.toml", "own.toml")
    Path("own.yaml").write_text("advisories: {data: own.toml}\n")
    ending = run_here(capsys, *CHECK, "--policy=own.yaml", "--format=json=own.toml")
    assert ending.status == 2 and "which this run reads" in ending.err


@pytest.mark.parametrize(
    ("folder", "output", "status"),
    [
        (".", "--format=json=image/report.json", 2),
        (".", "--save=image/snapshots", 2),
        ("image", "--format=json=etc/os-release", 2),
        ("image", "--format=json=report.json", 0),
    ],
)
def test_an_image_is_left_as_it_was(capsys, monkeypatch, folder, output, status):
    image = Path("image").absolute()
    (image / "etc").mkdir(parents=True)
    (image / "etc/os-release").write_text("ID=debian\nVERSION_ID=13\n")
    monkeypatch.chdir(folder)
    before = contents()
    assert run_here(capsys, "check", "--root", image, output).status == status
    assert (contents() == before) == bool(status)
    assert run_here(capsys, "check", "--root", image, output).status == status


def test_a_run_that_is_cut_short_leaves_every_host_as_missed():
    Path("ssh_config").write_text("ProxyCommand cp -r s during\n")
    run("check", "gpu01,gpu02", "--save=s", "--ssh-config=ssh_config", "--parallel=1")
    during = [read_saved(Path(f"during/{name}.json")).snapshot for name in ("gpu01", "gpu02")]
    assert [each.unreachable for each in during] == ["the run ended before it was read"] * 2
