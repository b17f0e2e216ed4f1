"""A host is never changed to a policy that may not be its own."""

import pytest

from gpuready.cli.consent import prepare
from gpuready.cli.fleet import Fleet
from gpuready.errors import InputError
from gpuready.runner.consent import Consent


def counts(tmp_path, *groups, inventory="gpu01,"):
    policy = tmp_path / "policy.yaml"
    policy.write_text(
        "{gpus: {count: 2}, groups: {big: {gpus: {count: 8}}}, hosts: {gpu09: {gpus: {count: 4}}}}"
    )
    targets, _ = prepare(Fleet(inventory, policy, groups=groups), Consent())
    return [each.policy.gpus.count for each in targets]


def test_the_group_chooses_the_override(tmp_path):
    assert (counts(tmp_path, "Big"), counts(tmp_path, "all")) == ([8], [2])


@pytest.mark.parametrize("groups, says", [((), "groups are unknown"), (["bug"], "mean 'big'")])
def test_unknown_groups_are_refused(tmp_path, groups, says):
    with pytest.raises(InputError, match=says):
        counts(tmp_path, *groups)


def test_an_inventory_file_needs_no_group_and_takes_none(tmp_path):
    (tmp_path / "hosts.py").write_text("big = ['gpu01']")
    assert counts(tmp_path, inventory=str(tmp_path / "hosts.py")) == [8]
    with pytest.raises(InputError, match="already says"):
        counts(tmp_path, "big", inventory=str(tmp_path / "hosts.py"))


def test_an_override_under_another_form_of_the_name_is_refused(tmp_path):
    (tmp_path / "hosts").write_text("gpu09.example.org")
    with pytest.raises(InputError, match="the override for gpu09 does not apply"):
        counts(tmp_path, inventory=str(tmp_path / "hosts"))
    (tmp_path / "hosts").write_text("gpu09.example.org\ngpu09")
    assert counts(tmp_path, inventory=str(tmp_path / "hosts")) == [2, 4]
