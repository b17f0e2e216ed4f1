"""What no check reads stays on the host, and what is only compared is still compared."""

import fnmatch
import json
import re

import pytest

from gpuready import api
from gpuready.collector import gatherer
from gpuready.collector.main import collect
from gpuready.collector.reduction.probes import reduced_answer
from gpuready.evidence.framing import last_words
from gpuready.evidence.recall import Memory
from gpuready.judging.audit import audit
from gpuready.model.settings import settings
from gpuready.operations import disclosure, files
from gpuready.operations.packages.repositories import Repository
from gpuready.runner.endings import ScriptFailed, Stop
from tests.support import host as support
from tests.support.healthy_engines import RUNTIME
from tests.support.host import outcomes
from tests.support.planning import plan, planning_context
from tests.support.planted import FILES, UNITS, Planter, plant
from tests.support.pod_runtimes import written_by_plan

POLICY = """
toolkit: {config: {nvidia-container-cli.environment: [A=b]}}
engines:
  default_runtime: nvidia
  docker: {settings: {log-opts: {tag: new}, labels: [team=new]}}
  containerd: {}
"""
# A check reads all of each: the kernel's own tables, gpuready's files, and lists of names.
TAKEN_WHOLE = (
    *("/sys/*", "/proc/sys/*", "/proc/driver/*", "/proc/devices", "/proc/modules", "/proc/swaps"),
    *("/run/gpuready/*", "*/gpuready-*", "*/gpuready/*", "/etc/dracut.conf.d/gpuready.conf"),
)
# Their comments stay behind. Each other line is a name or a setting that a check may ask for.
LISTS = (
    *("*/sysctl.d/*", "*/modules-load.d/*", "*/modules", "/etc/hostname", "*/versionlock.list"),
    *("*/booleans.local", "/proc/1/mounts"),
)


@pytest.fixture
def unreduced(monkeypatch):
    """Makes the collector take files and answers as the first release did."""

    def switch():
        read = gatherer.Gatherer._read_text
        monkeypatch.setattr(
            gatherer.Gatherer,
            "_read_text",
            lambda self, path, keep, _: read(self, path, keep, None),
        )
        monkeypatch.setattr(support, "reduced_answer", lambda name, data: data)

    return switch


@pytest.mark.parametrize("seed", range(3))
def test_nothing_planted_reaches_a_snapshot_a_report_or_a_plan(host, seed):
    planter = plant(host, seed)
    snapshot = host.snapshot()
    assert {path for path in FILES if snapshot.text(path)} == set(FILES)
    assert planter.found_in(snapshot.model_dump_json()) == []
    assert planter.found_in(repr([host.audit(POLICY), settings(snapshot)])) == []

    host.remove("/etc/rancher", "/var/lib/kubelet")
    events = plan(host, POLICY, restart=True, allow_gpu_loss=True)
    edited = {event.summary.removeprefix("edit ") for event in events if event.diff}
    assert {"/etc/docker/daemon.json", "/etc/containerd/config.toml"} <= edited, events
    assert planter.found_in(repr(events)) == []


def test_no_file_is_gathered_whole_unless_it_is_listed_here(host, monkeypatch):
    """A topic that reads a new file must give it a filter or a reducer."""
    planter, patterns, read = plant(host, 0), set(), gatherer.Gatherer.read

    def noting(self, *asked, **options):
        patterns.update(asked)
        return read(self, *asked, **options)

    host.program("/usr/bin/enroot")
    monkeypatch.setattr(gatherer.Gatherer, "read", noting)
    host.snapshot()
    for pattern in sorted(patterns, reverse=True):
        path = re.sub(r"\[(.)[^]]*\]", r"\1", pattern).replace("*", "x")
        if any(fnmatch.fnmatch(path, each) for each in TAKEN_WHOLE) or host.path(path).is_dir():
            continue
        is_list = any(fnmatch.fnmatch(path, each) for each in LISTS)
        host.write(path, planter("# §\n" if is_list else '# §\nsite = "§"\nsite: §\n§\n', path))
    assert len(set(planter.planted.values())) > 200
    assert planter.found_in(host.snapshot().model_dump_json()) == []


@pytest.mark.parametrize("policy", [None, POLICY])
def test_reducing_changes_no_verdict(host, unreduced, policy):
    planter = plant(host, 0)
    reduced = outcomes(host.audit(policy))
    unreduced()
    assert planter.found_in(host.snapshot().model_dump_json())
    assert outcomes(host.audit(policy)) == reduced


def drop_in(setting):
    key, _, value = setting.partition("=")
    policy = {"systemd": {"drop_ins": {"docker.service": {"Service": {key: value}}}}}
    return "systemd.drop-ins", policy, f"{UNITS}/docker.service.d/a.conf", f"[Service]\n{setting}\n"


def docker(written):
    policy = {"engines": {"docker": {"settings": json.loads(written)}}}
    text = json.dumps(
        json.loads(written) | {"runtimes": {"nvidia": {"path": RUNTIME}}}, ensure_ascii=False
    )
    return "docker.settings", policy, "/etc/docker/daemon.json", text


COMPARED = [
    drop_in("Environment=A=§"),
    drop_in('Environment="A=§ b" B=1 HTTP_PROXY=http://a:§@proxy:3128'),
    drop_in("ExecStartPre=/usr/bin/docker login -p § registry.example.com"),
    drop_in("ReadWritePaths=/srv/§ /srv/b"),
    docker('{"log-opts": {"splunk-token": "§", "max-size": "10m"}}'),
    docker('{"labels": ["a=§"], "dns-search": ["example.com"]}'),
    docker('{"registry-mirrors": ["https://mirror.example.com/§"]}'),
    (
        "toolkit.config-values",
        {"toolkit": {"config": {"nvidia-container-cli.environment": ["A=§"]}}},
        "/etc/nvidia-container-runtime/config.toml",
        "[nvidia-container-cli]\nenvironment = ['A=§']\n",
    ),
]


@pytest.mark.parametrize(("id", "policy", "path", "text"), COMPARED)
def test_a_withheld_value_is_still_compared_with_the_policys(
    host, unreduced, id, policy, path, text
):
    planter = Planter(0)
    wanted, other = planter("§", "the policy"), planter("§", "the host")
    policy = json.dumps(policy, ensure_ascii=False).replace("§", wanted)
    host.unit("docker.service", DropInPaths=path)

    host.write(path, text.replace("§", other))
    finding = host.audit(policy)[id]
    assert finding.outcome.value == "fail"
    assert "the host" not in planter.found_in(repr(finding))
    assert not re.search("REDACTED_", repr(finding))

    host.write(path, text.replace("§", wanted))
    assert planter.found_in(host.snapshot().model_dump_json()) == []
    finding = host.audit(policy)[id]
    assert finding.outcome.value == "pass", finding
    unreduced()
    assert host.audit(policy)[id].outcome.value == "pass"


def test_a_withheld_kernel_argument_is_still_compared(host):
    policy = "kernel: {arguments: [site.a=Wanted/x, Switch]}"
    for path in ("/proc/cmdline", "/boot/grub/grub.cfg"):
        host.replace(path, " ro", " ro site.a=Wanted/x Switch")
    host.write("/etc/default/grub.d/z.cfg", 'GRUB_CMDLINE_LINUX="site.a=Wanted/x Switch"\n')
    assert "Wanted/x" not in host.snapshot().model_dump_json()
    assert host.audit(policy)["kernel.arguments"].outcome.value == "pass"
    host.replace("/proc/cmdline", "Wanted", "Other")
    assert host.audit(policy)["kernel.arguments"].outcome.value == "fail"


def test_a_mirror_is_known_by_its_withheld_url(host):
    url = "https://repo.example.com/Zq7Zq7/nvidia-cuda/debian13"
    host.write("/etc/apt/sources.list.d/site.list", f"deb {url}/ /\n")
    snapshot = host.snapshot()
    _, seen, _ = snapshot.text("/etc/apt/sources.list.d/site.list").split()
    assert "Zq7" not in seen
    assert Repository("driver", url, None, snapshot).serves(seen)
    assert not Repository("driver", url.replace("Zq7", "Zq8"), None, snapshot).serves(seen)


def test_a_containers_labels_are_withheld():
    survey = reduced_answer("cgroups", {"containers": [{"labels": ["team=Zq7Zq7"]}]})
    assert survey["containers"][0]["labels"][0].startswith("team=REDACTED")


def test_a_file_that_a_sites_check_asks_for_is_only_masked(host):
    host.write("/etc/docker/daemon.json", '{"log-opts": {"tag": "mine", "token": "Zq7"}}')
    document = collect({"site_files": ["/etc/docker/*.json"]}, str(host.root), live=False)
    text = document["files"]["/etc/docker/daemon.json"]["whole"]
    assert json.loads(text) == {"log-opts": {"tag": "mine", "token": "REDACTED"}}
    others = collect({"site_files": ["/etc/*"]}, str(host.root), live=False)
    assert "mine" not in json.dumps(others)


def test_a_sites_check_does_not_judge_a_file_that_was_reduced(host):
    @api.check(id="site.a", severity="low", why="w", fix="f", files=["/etc/docker/*.json"])
    def no_tag(host, policy):
        """No tag is mine."""
        return (
            api.failed("a") if "mine" in host.text("/etc/docker/daemon.json") else api.passed("a")
        )

    host.write("/etc/docker/daemon.json", '{"log-opts": {"tag": "mine"}}')
    snapshot = host.snapshot()
    [finding] = audit(snapshot, host.policy(), [no_tag], (), Memory().of(snapshot)).findings
    assert finding.outcome.value == "unknown"
    assert "gathered only in part" in finding.message


@pytest.mark.parametrize("path", ["/etc/containerd/config.toml", "/etc/docker/daemon.json"])
def test_a_validator_that_quotes_the_file_gives_nothing_away(host, path):
    """A run's history and log take their words from this error."""
    planter, context = Planter(0), planning_context(host)
    text = planter(FILES[path], path)

    def refuse(script, purpose, **_):
        raise ScriptFailed(purpose, f"invalid value in {' | '.join(text.splitlines())}")

    context.run = refuse
    with pytest.raises(Stop, match="invalid value") as refusal:
        files.write(context, path, None, text)
    assert planter.found_in(str(refusal.value)) == []


def test_a_validator_may_name_a_mistyped_setting_that_looks_like_a_secret(host):
    context, path = planning_context(host), "/etc/systemd/system/docker.service.d/gpuready.conf"

    def refuse(script, purpose, **_):
        raise ScriptFailed(purpose, "Unknown key 'LimitMEMLOKC', and Zq7Xk2Lp9w")

    context.run = refuse
    with pytest.raises(Stop, match="Unknown key 'LimitMEMLOKC', and REDACTED"):
        files.write(context, path, None, "[Service]\nLimitMEMLOKC=infinity\n")


def test_a_package_managers_error_keeps_only_the_usual_parts_of_a_url():
    said = "E: Failed to fetch https://repo.example.com/Zq7/debian/dists/InRelease?a=Zq7  403"
    assert last_words(said) == (
        "E: Failed to fetch https://repo.example.com/REDACTED/debian/dists/InRelease?REDACTED  403"
    )


def test_a_deploy_that_rewrites_a_command_keeps_what_was_withheld_of_it(host):
    start = (
        "ExecStart=/usr/bin/nvidia-persistenced --nvidia-cfg-path=/opt/Zq7 --no-persistence-mode"
    )
    host.unit("nvidia-persistenced.service", f"[Service]\n{start}\n")
    _, written = written_by_plan(host, "driver: {version: 580}", restart=True)
    assert start.replace("--no-", "--") in "".join(written.values())


def test_a_stand_in_is_never_written(host):
    host.write("/etc/docker/daemon.json", '{"labels": ["a=Zq7"]}')
    seen = host.snapshot().text("/etc/docker/daemon.json")
    with pytest.raises(Stop, match="withheld"):
        next(files.replace(planning_context(host), "/etc/docker/daemon.json", "{}", seen))


@pytest.mark.parametrize("path", [*(each for each in FILES if "/opt/" not in each), "/etc/new"])
def test_a_diff_shows_nothing_planted_in_old_new_or_surrounding_lines(path):
    planter = Planter(0)
    before, after = (planter(FILES.get(path, "§\n"), path) for _ in range(2))
    changed = f"{after}\n" if path in FILES else f"{before}added\n"
    assert planter.found_in(disclosure.diff(path, before, changed)) == []
