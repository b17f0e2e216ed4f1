"""Nothing that is stored lets a guess at a withheld value be tested, and it is still compared."""

import json
import stat

import pytest

from gpuready.checks import builtin_checks
from gpuready.collector import digests
from gpuready.collector.reduction.withholding import Withhold
from gpuready.errors import InputError
from gpuready.evidence.comparison_key import comparison_key
from gpuready.judging.audit import audit
from gpuready.policy.written import digest
from gpuready.text.withheld import KEY_VARIABLE
from tests.support.command_line import run_here
from tests.support.planted import UNITS
from tests.unit.evidence.test_secrets_stay import COMPARED, docker, drop_in

OTHER_KEY = "another controller's key, which is as long"
SHORT_PASSWORDS = [
    drop_in("Environment=DB_PASSWORD=§"),
    drop_in("Environment=HTTP_PROXY=http://a:§@proxy:3128"),
    docker('{"log-opts": {"splunk-token": "§"}}'),
    docker('{"proxies": {"http-proxy": "http://a:§@proxy:3128"}}'),
]


@pytest.fixture
def elsewhere(monkeypatch):
    """Runs a function as a controller with another key would."""

    def call(function, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(digests, "_key", lambda: OTHER_KEY)
            return function(*arguments)

    return call


def filled(policy, value):
    return json.dumps(policy, ensure_ascii=False).replace("§", value)


@pytest.mark.parametrize(("wanted", "other"), [("hunter2", "letmein"), ("1234", "4321")])
@pytest.mark.parametrize(("id", "policy", "path", "text"), SHORT_PASSWORDS)
def test_a_short_password_is_compared(host, id, policy, path, text, wanted, other):
    host.unit("docker.service", DropInPaths=path)
    for value, outcome in ((wanted, "pass"), (other, "fail")):
        host.write(path, text.replace("§", value))
        finding = host.audit(filled(policy, wanted))[id]
        assert finding.outcome == outcome
        assert wanted not in repr(finding) and other not in repr(finding)


def test_the_right_guess_cannot_be_told_without_the_key(host, elsewhere):
    host.write(f"{UNITS}/docker.service.d/a.conf", "[Service]\nEnvironment=A=hunter2\n")
    stored = host.snapshot().model_dump_json()
    assert Withhold()("hunter2") in stored
    assert comparison_key() not in stored
    assert elsewhere(digests.digest, "hunter2")[digests.MARK_DIGITS :] not in stored


@pytest.mark.parametrize(("id", "policy", "path", "text"), COMPARED)
def test_under_another_key_the_value_is_unknown(host, elsewhere, id, policy, path, text):
    host.unit("docker.service", DropInPaths=path)
    host.write(path, text.replace("§", "Zq7Zq7"))
    snapshot = elsewhere(host.snapshot)
    findings = audit(snapshot, host.policy(filled(policy, "Zq7Zq7")), builtin_checks()).findings
    [finding] = (each for each in findings if each.id == id)
    assert (finding.outcome, KEY_VARIABLE in finding.message) == ("unknown", True), finding
    with_no_policy = audit(snapshot, host.policy(), builtin_checks()).findings
    assert not [each for each in with_no_policy if KEY_VARIABLE in each.message]


@pytest.mark.parametrize(
    "policy",
    [
        *(policy for _, policy, _, _ in COMPARED),
        {"kernel": {"arguments": ["site.a=§"]}},
        {"rollout": {"drain": {"commands": {"drain": "close -p §", "resume": "open"}}}},
    ],
)
def test_a_policys_digest_says_nothing_of_a_withheld_value(empty_host, policy):
    first, second = (digest(empty_host.policy(filled(policy, each))) for each in ("Zq7", "Zq8"))
    assert first == second != digest(empty_host.policy("format: 1"))


def test_diff_compares_withheld_values_only_under_one_key(host, elsewhere, capsys, tmp_path):
    host.replace("/proc/cmdline", " ro", " ro site.a=Zq7")
    host.snapshot().save(tmp_path / "before.json")
    elsewhere(host.snapshot).save(tmp_path / "elsewhere.json")
    host.replace("/proc/cmdline", "Zq7", "Zq8")
    host.snapshot().save(tmp_path / "after.json")

    changed = run_here(capsys, "diff", tmp_path / "before.json", tmp_path / "after.json")
    assert (changed.status, "kernel.arguments.site.a: REDACTED" in changed.out) == (1, True)
    unsure = run_here(capsys, "diff", tmp_path / "before.json", tmp_path / "elsewhere.json")
    assert (unsure.status, "different keys: kernel.arguments.site.a" in unsure.out) == (3, True)


@pytest.fixture
def first_key(monkeypatch, tmp_path):
    """The key as a new process finds it."""
    monkeypatch.delenv(KEY_VARIABLE)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return comparison_key.__wrapped__


def test_the_key_is_made_once_and_for_its_owner_alone(first_key, tmp_path):
    assert first_key() == first_key() != digests.THROWAWAY_KEY
    [file] = (tmp_path / "state/gpuready").iterdir()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_with_nowhere_to_keep_it_a_key_lasts_one_run(first_key, tmp_path):
    (tmp_path / "state").touch()
    assert first_key() == digests.THROWAWAY_KEY


def test_a_key_that_could_be_guessed_is_refused(first_key, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "secret")
    with pytest.raises(InputError, match="32 characters"):
        first_key()
