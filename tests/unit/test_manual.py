"""The manual's generated pages are current, its links lead somewhere, and its examples work."""

import json
import re
import shlex

import click
import pytest
import yaml

from gpuready.cli.main import cli
from gpuready.inventory.load import load_targets
from gpuready.policy.document import Policy
from gpuready.suite.catalogue import load_checks
from gpuready.suite.waivers import load_waivers
from scripts.generate_docs import DOCS, pages
from tests.support.command_line import REPOSITORY, run_here

PAGES = sorted([*REPOSITORY.glob("*.md"), *DOCS.glob("*.md")])
# The first keys of the YAML examples that are no policy. Other tests load ours, and the last two
# are Kubernetes' own.
NO_POLICY = {"waivers", "tags", "user", "affinity", "registerWithTaints"}
FENCED = re.compile(r"(?ms)^```(\w*)\n(.*?)^```")


def blocks(page, language):
    return [text for kind, text in FENCED.findall(page.read_text()) if kind == language]


def examples(page, language, folder):
    for number, block in enumerate(blocks(DOCS / page, language)):
        path = folder / f"{number}.{language}"
        path.write_text(block)
        yield path


def prose(page):
    return FENCED.sub("", page.read_text())


def links(page):
    """Each as a path and an anchor."""
    targets = re.findall(r'(?:\]\(|src=")(?!https?:)([^)"\s]+)', prose(page))
    parts = (target.partition("#") for target in targets)
    return [((page.parent / file).resolve() if file else page, anchor) for file, _, anchor in parts]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def command_lines(page):
    lines = re.findall(r"`([^`\n]+)`", prose(page))
    lines += (
        line for kind in ("sh", "") for text in blocks(page, kind) for line in text.split("\n")
    )
    lines += re.findall(r"(?m)^\$ (.*)", "".join(blocks(page, "console")))
    return [
        found[1].split()
        for line in lines
        if (found := re.match(r" *gpuready ([a-z][^|#&]*)", line))
    ]


def test_the_generated_pages_are_current():
    stale = [path.name for path, text in pages().items() if path.read_text("utf-8") != text]
    assert not stale, "run: python -m scripts.generate_docs"


def test_every_link_leads_somewhere():
    broken = [
        f"{page.name}: {path.name}#{anchor}"
        for page in PAGES
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


def test_the_readme_leads_to_every_page():
    readme = REPOSITORY / "README.md"
    assert set(PAGES) - {path for path, _ in links(readme)} == {readme}


def test_every_command_and_option_exists():
    context, unknown = click.Context(cli), []
    for page in PAGES:
        for name, *words in command_lines(page):
            options = cli.get_command(context, name).get_params(context)
            known = {flag for each in options for flag in (*each.opts, *each.secondary_opts)}
            flags = {word.partition("=")[0] for word in words if word.startswith("--")}
            unknown += (f"{page.name}: {name} {flag}" for flag in flags - known)
    assert not unknown


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "yaml")], ids=lambda page: page.name
)
def test_every_policy_loads(page, tmp_path):
    for text in blocks(page, "yaml"):
        if NO_POLICY.isdisjoint(yaml.safe_load(text)):
            for name in re.findall(r"(?:key|_file): ([\w./]+)", text):
                (tmp_path / name).parent.mkdir(exist_ok=True)
                (tmp_path / name).write_text("a key or a password")
            (tmp_path / "policy.yaml").write_text(text)
            Policy(tmp_path / "policy.yaml")


def test_the_policies(tmp_path):
    short, layered = map(Policy, examples("policy.md", "yaml", tmp_path))
    assert short.for_host("gpu01").engines.docker.install
    node = layered.for_host("gpu02", ["kubernetes"])
    assert node.engines.containerd and not node.engines.docker and node.gpus.count == 4


@pytest.mark.parametrize(
    ("page", "options"), [("README.md", []), ("docs/tutorial.md", ["--kubernetes", "1.34"])]
)
def test_init_writes_the_policy_that_is_shown(page, options, tmp_path, capsys):
    run_here(capsys, "init", tmp_path, *options)
    [shown] = blocks(REPOSITORY / page, "yaml")
    written = yaml.safe_load((tmp_path / "policy.yaml").read_text())
    assert {"format": 1} | yaml.safe_load(shown) == written


def test_the_tutorial_shows_what_is_printed(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    sessions = "".join(blocks(DOCS / "tutorial.md", "console"))
    tried = []
    for command, shown in re.findall(r"(?m)^\$ gpuready (.*)\n((?:(?!\$ ).*\n)*)", sessions):
        name, *arguments = shlex.split(command)
        if "inventory.py" not in arguments:
            tried.append(name)
            printed = run_here(capsys, name, *arguments).out
            pattern = ".*".join(map(re.escape, shown.split("...\n")))
            assert re.fullmatch(pattern, printed, re.DOTALL), printed
    assert tried == ["demo", "explain", "demo", "diff", "init"]


def test_the_json_report_has_the_fields_that_are_shown(capsys):
    [shown] = json.loads(*blocks(DOCS / "reports.md", "json"))["hosts"]
    host = run_here(capsys, "demo", "--format", "json").hosts["gpu03"]
    assert shown.keys() == host.keys()
    assert shown["findings"][0].keys() == host["findings"][0].keys()


def test_the_inventory(tmp_path):
    [path] = examples("inventories.md", "yaml", tmp_path)
    assert [each.data.get("ssh_port") for each in load_targets(str(path))] == [None] * 9 + [2222]


def test_the_waiver(tmp_path):
    [path] = examples("usage.md", "yaml", tmp_path)
    [waiver] = load_waivers(path, load_checks())
    assert waiver.hosts == ("gpu[01-08]",)


def test_the_site_check(tmp_path, empty_host, capsys):
    [path] = examples("site-checks.md", "python", tmp_path)
    saved = tmp_path / "gpu01.json"
    for mounts, status in [("/\n/scratch\n", 0), ("/\n", 1)]:
        empty_host.command("findmnt --list --output TARGET", mounts)
        empty_host.snapshot().save(saved)
        ending = run_here(capsys, "check", "--snapshot", saved, "--checks", path, "--only", "site")
        assert ending.status == status
