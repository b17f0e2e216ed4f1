"""A test host on which the real deploys are applied, and rolled back.

Their scripts run in a user and mount namespace, where the host's folders stand in for this
machine's and all else is read-only. The programs that would need a kernel or systemd are stand-ins.
"""

import shutil
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import pytest

from gpuready.deploys.site import DEPLOYS
from tests.support.rolling import Bench

_UNSHARE = ("unshare", "--map-root-user", "--mount")
_LAB = "/run/lab"
_FOLDERS = ("/boot", "/etc", "/proc", "/run", "/sys", "/usr/local", "/var")
_ENTER = f"""\
set -eu
for folder in {" ".join(_FOLDERS)}; do mount --no-mtab --bind "$0$folder" $folder; done
mount --no-mtab -o remount,bind,ro none /
PATH={_LAB}/bin:/usr/bin TMPDIR={_LAB} exec sh -s
"""
_WANTS = "/etc/systemd/system/multi-user.target.wants"
STAND_INS = {
    "sync": ":",
    "systemd-analyze": ":",
    "update-initramfs": 'touch "/boot/initrd.img-$3"',
    "mkinitramfs": ":",
    "modprobe": """
        [ "$1" != --remove ] || exec sed -i "/^$2 /d" /proc/modules
        echo "$1 1 0 - Live 0x0" | tr - _ >>/proc/modules
        [ "$1" = br_netfilter ] || exit 0
        mkdir -p /proc/sys/net/bridge; echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables
    """,
    "swapoff": "sed -i 1!d /proc/swaps",
    "swapon": """
        [ "$1" = --all ] || exec cut -d' ' -f1 /proc/swaps
        awk '$3 == "swap" && !/^#|noauto/ { print $1, "file 1 0 -2" }' /etc/fstab >>/proc/swaps
    """,
    "systemctl": f"""
        [ "$1" != --no-reload ] || shift
        for unit; do :; done
        case $1 in
        enable | add-wants) mkdir -p {_WANTS}; ln -s "../$unit" "{_WANTS}/$unit" ;;
        disable) rm "{_WANTS}/$unit" ;;
        show) cat "{_LAB}/invocations/$unit" ;;
        start | restart | stop) echo "$1 $unit" >>{_LAB}/asked ;;
        esac
    """,
}


class Machine(Bench):
    def __init__(self, fake, monkeypatch, deploys=DEPLOYS):
        if subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode:
            pytest.skip("there are no user namespaces")
        super().__init__(fake, monkeypatch)
        self.deploys, self.restarted, self._kept = deploys, [], None
        self.on_start = {}
        """What each unit does when it starts."""
        for folder in _FOLDERS:
            fake.mkdir(folder)
        for name, script in STAND_INS.items():
            self.stand_in(name, script)
        # Debian reaches it through /etc.
        fake.link(f"{_LAB}/bin/awk", subprocess.getoutput(f"realpath {shutil.which('awk')}"))
        for unit, properties in fake.units.items():
            fake.write(f"{_LAB}/invocations/{unit}", properties["InvocationID"])

    def stand_in(self, name, script):
        self.fake.write(f"{_LAB}/bin/{name}", f"#!/bin/sh\n{script}\n", mode=0o755)

    def after_script(self):
        """For a subclass whose stand-ins keep a state of their own."""

    def state(self, name):
        return self.fake.path(f"/var/lib/gpuready/{name}")

    def runner(self, undo=None, **consent):
        self._kept = None
        return replace(super().runner(undo, **consent), own_deploys=self.deploys)

    def roll_back(self, **consent):
        return self.runner(self.history.applies[-1].runs, **consent).apply(self.target)

    def _shell(self, name, script):
        enter = [*_UNSHARE, "sh", "-c", _ENTER, self.fake.root]
        done = subprocess.run(enter, input=script, capture_output=True, text=True)
        asked = self.fake.path(f"{_LAB}/asked")
        for verb, unit in map(str.split, asked.read_text().splitlines() if asked.exists() else ()):
            self._switch(verb, unit)
        asked.unlink(missing_ok=True)
        if "renew()" in script:
            self.after_script()
            self._kept = None
        return True, SimpleNamespace(output=done.stdout + done.stderr)

    def _switch(self, verb, unit):
        self.restarted.append(unit)
        invocation = f"{len(self.restarted):032}"
        state = "inactive" if verb == "stop" else "active"
        self.fake.unit(unit, ActiveState=state, InvocationID=invocation, MainPID="0")
        self.fake.write(f"{_LAB}/invocations/{unit}", invocation)
        if verb != "stop":
            self.on_start.get(unit, lambda: None)()

    def _snapshot(self, host, request, before_unpacking):
        """Kept until a script that holds the lock has run."""
        self.snapshots += 1
        if self._kept is None or self._kept[0] != request["units"]:
            self._kept = request["units"], self.fake.snapshot(units=request["units"])
        return self._kept[1]
