"""Tags and links: how a site maps checks to its own controls."""

import json
import re

import pytest

from gpuready.cli.demo import FLEET
from tests.support.command_line import REPOSITORY, run_here

LINK = "https://controls.example/cm-6"
CONTROLS = f"""\
tags:
  CM-6:
    checks: [driver.version, nodes]
    links: {LINK}
  nist:SI-2(1): advisories.driver, site.own
"""
OWN = """\
from gpuready.api import check, failed

@check(id="site.own", severity="low", why="", fix="", tags={tag!r}, links={link!r})
def own(host, policy):
    return failed("no")
"""


@pytest.fixture
def gpuready(capsys, tmp_path):
    def run(*arguments, controls=CONTROLS, tag="ours", link="https://wiki.example/own"):
        (tmp_path / "controls.yaml").write_text(controls)
        (tmp_path / "own.py").write_text(OWN.format(tag=tag, link=link))
        files = ("--checks", tmp_path / "controls.yaml", "--checks", tmp_path / "own.py")
        source = ("--snapshot", FLEET / "gpu03.json") if arguments[0] == "check" else ()
        return run_here(capsys, *arguments, *files, *source)

    return run


def test_a_tag_selects_built_in_checks_and_a_sites(gpuready):
    found = gpuready("check", "--only", "tag:nist:si-2(1)", "--format", "json").findings()
    assert list(found) == ["advisories.driver", "site.own"]
    assert found["site.own"]["tags"] == ["ours", "nist:SI-2(1)"]
    assert found["site.own"]["links"] == ["https://wiki.example/own"]
    left = gpuready("check", "--skip", "tag:cm-*", "--format", "json").findings()
    assert "site.own" in left and not {"driver.version", "nodes.numbers"} & left.keys()


def test_a_waiver_takes_a_tag(gpuready, tmp_path):
    waiver = {"check": "tag:ours", "hosts": "all", "reason": "agreed", "expires": "2999-01-01"}
    (tmp_path / "waivers.yaml").write_text(json.dumps({"waivers": [waiver]}))
    assert gpuready("check", "--only", "site", "--waivers", tmp_path / "waivers.yaml").status == 0


@pytest.mark.parametrize(
    "controls, says",
    [
        ("tags:\n  a:\n    checks: drivr\n", "controls.yaml:3: tags.a.checks: no check or area"),
        (
            "tags:\n  two words: driver\n",
            ":2: tags.two words: 'two words' is not a tag",
        ),
        ("tags:\n  a: {checks: driver, links: 'javascript:x'}\n", "is not a link"),
        ("", "'tags' is required"),
    ],
)
def test_a_bad_file_is_refused_at_its_line(gpuready, controls, says):
    ending = gpuready("check", controls=controls)
    assert ending.status == 2 and says in ending.err


def test_a_bad_tag_or_link_in_a_check_is_refused(gpuready):
    assert "site.own: 'a,b' is not a tag" in gpuready("check", tag="a,b").err
    assert "site.own: 'file:///x' is not a link" in gpuready("check", link="file:///x").err


def test_a_tag_without_its_prefix_gets_a_hint(gpuready):
    assert "did you mean 'tag:CM-6'?" in gpuready("check", "--only", "CM-6").err


def test_explain_takes_a_tag_and_shows_tags_and_links(gpuready):
    assert "nodes.numbers" in gpuready("explain", "tag:cm-6").out
    assert f"Tags\n  CM-6\n\nLinks\n  {LINK}\n" in gpuready("explain", "driver.version").out


def test_the_manuals_example(gpuready):
    [example] = re.findall(
        r"(?s)```yaml\n(.*?)```", (REPOSITORY / "docs/site-checks.md").read_text()
    )
    assert "docker.settings" in gpuready("explain", "tag:CM-6", controls=example).out
