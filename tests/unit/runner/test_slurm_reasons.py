"""Whose drain a node's reason stands for. The lab has Slurm 24.11 write these."""

from unittest import mock

import pytest

from gpuready.drain import scheduler_for
from gpuready.policy.rollout import DrainPolicy


@pytest.mark.parametrize(
    "flags, reason, state",
    [
        ("DOWN+DRAIN+NOT_RESPONDING", "gpuready-rollout : Not responding", "drained-by-us"),
        ("IDLE+DRAIN", "gpuready-rollout : keep it out, bad fan", "drained-by-others"),
        ("DOWN+NOT_RESPONDING", "Not responding", "drained-by-others"),
        ("IDLE+DRAIN+INVALID_REG", "gres/gpu count reported lower than configured", "rejected"),
    ],
)
def test_what_slurm_appends_leaves_a_drain_ours(flags, reason, state):
    shown = f"NodeName=gpu01\n   State={flags}\n   Reason={reason} [slurm@2026-12-30T10:00:00]\n"
    scheduler = scheduler_for(DrainPolicy.model_validate({"slurm": {}}), "gpu01", {})
    with mock.patch("gpuready.drain.slurm.output_of", return_value=shown):
        assert scheduler.state() == state
