"""Our effective unit settings, against `systemctl show` and the commands that systemd runs."""

import base64
import io
import os
import tarfile

import pytest

from gpuready.judging.site_evidence import as_sites_see_it
from gpuready.model.host.units import command_line, unit_files
from gpuready.parsers.systemd import parse_show, split_words
from tests.support.generated_settings import unit_case

pytestmark = pytest.mark.extended

SEEDS = range(int(os.environ.get("GPUREADY_LAB_SEEDS", "40")))
RECORD = "/usr/local/bin/record-arguments"
# The log is named after the unit, which the process finds in its cgroup's name.
RECORDER = """\
#!/bin/sh
while read -r line; do
    case $line in *.service) unit=${line##*/} ;; esac
done </proc/self/cgroup
for word; do printf '<%s>' "$word"; done >"/run/arguments-$unit"
"""


def archive(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for path, text in files.items():
            member = tarfile.TarInfo(path.lstrip("/"))
            member.size, member.mode = len(text.encode()), 0o755 if path == RECORD else 0o644
            tar.addfile(member, io.BytesIO(text.encode()))
    return base64.b64encode(buffer.getvalue()).decode()


def test_the_real_systemd_agrees(bare_guest, empty_host):
    cases = dict(unit_case(seed, RECORD) for seed in SEEDS)
    files = {path: text for each in cases.values() for path, text in each.items()}
    for path, text in files.items():
        empty_host.write(path, text)
    # Whole, since the values that a snapshot withholds could not be compared.
    snapshot = as_sites_see_it(empty_host.snapshot(live=False, units=cases, site_files=list(files)))

    units = " ".join(cases)
    bare_guest.run("base64 -d | tar -xzC /", input=archive(files | {RECORD: RECORDER}))
    bare_guest.run(f"systemctl daemon-reload && systemctl start {units}")
    properties = "Id,FragmentPath,DropInPaths,Description,After,Environment,LimitNOFILE"
    shown = parse_show(bare_guest.run(f"systemctl show -p {properties} {units}").stdout)
    listed = bare_guest.run('cd /run; for log in arguments-*; do echo "$log=$(cat $log)"; done')
    ran = dict(line.removeprefix("arguments-").split("=", 1) for line in listed.stdout.splitlines())

    for unit in cases:
        ours = unit_files(snapshot, unit)
        real = {name: values[-1] for name, values in shown[unit].items()}
        assert ours.fragment == real["FragmentPath"], unit
        assert list(ours.drop_ins) == real["DropInPaths"].split(), unit
        assert (ours.effective("Unit", "Description") or [unit]) == [real["Description"]], unit
        after = {name for name in real["After"].split() if name.endswith(".target")}
        assert set(ours.effective("Unit", "After")) == after, unit
        assert ours.effective("Service", "LimitNOFILE") in ([], [real["LimitNOFILE"]]), unit
        variables = {word.replace("%%", "%") for word in ours.effective("Service", "Environment")}
        assert variables == set(split_words(real["Environment"])), unit
        assert "".join(f"<{word}>" for word in command_line(snapshot, unit)[1:]) == ran[unit], unit
