"""The audit's attempt to start CUDA."""

import os
from unittest import mock

import pytest

from gpuready.collector import cuda_start
from gpuready.collector.gatherer import Gatherer
from gpuready.collector.tree import Tree

CHECK = "driver.cuda-starts"


def try_it(gpus):
    before = gpus.host.snapshot().model_dump(exclude_defaults=True)
    gatherer = Gatherer(Tree(str(gpus.host.root)), True, {})
    gatherer.files, gatherer.commands = before["files"], before["commands"]
    with mock.patch.dict(os.environ, gpus.variables):
        cuda_start.step(gatherer)
    gpus.host.probes |= gatherer.probes
    return gpus.host.audit()[CHECK]


def test_it_starts_and_makes_no_context(gpus):
    finding = try_it(gpus)
    assert (finding.outcome, finding.message) == ("pass", "CUDA starts")
    assert gpus.taken("context") == {}


@pytest.mark.parametrize(
    "code, says", [(802, "fabricmanager"), (803, "ldconfig"), (999, "modprobe -r"), (1, "dmesg")]
)
def test_an_error_fails_with_its_fix(gpus, code, says):
    gpus.give("all", {"init-error": code})
    finding = try_it(gpus)
    assert finding.outcome == "fail" and f"({code})" in finding.message and says in finding.fix


def test_an_empty_library_fails(gpus, tmp_path):
    (tmp_path / "libcuda.so.1").touch()
    gpus.variables["LD_LIBRARY_PATH"] = str(tmp_path)
    finding = try_it(gpus)
    assert finding.outcome == "fail" and "file too short" in finding.message


def test_it_is_not_started_where_that_would_load_a_module(gpus):
    gpus.give("all", {"init-error": 999})
    gpus.host.write("/proc/modules", "nvidia 14495744 1 - Live 0x0\n")
    finding = try_it(gpus)
    assert finding.outcome == "pass" and "would load nvidia-uvm" in finding.message


@pytest.mark.parametrize(
    "ending, outcome",
    [
        ({"status": "timed-out"}, "fail"),
        ({"status": "failed", "exit": -11}, "fail"),
        ({"status": "failed", "exit": 1, "stderr": "ImportError: _ctypes"}, "unknown"),
    ],
)
def test_other_endings(host, ending, outcome):
    host.probe("cuda-start", ending)
    host.only(CHECK, outcome)
