"""Hosts that boot by loader entries, and a session that runs a step on a test host's files."""

from contextlib import suppress
from itertools import islice
from unittest import mock

from gpuready.operations import files
from gpuready.runner.agenda import Agenda
from gpuready.runner.context import Context
from gpuready.runner.undo import Rollback
from tests.support.healthy_driver import KERNEL

DEFAULTS, COMMAND_LINE, GRUBENV = "/etc/default/grub", "/etc/kernel/cmdline", "/boot/grub2/grubenv"
MENU = 'load_env\nset default="${saved_entry}"\nset tuned_params=""\nblscfg\n'


def add_entry(host, options, kernel=KERNEL, folder="/boot/loader", more=""):
    path = f"{folder}/entries/abc-{kernel}.conf"
    host.write(path, f"version {kernel}\nlinux /vmlinuz-{kernel}\noptions {options}\n{more}")
    return path


def write_grubenv(host, *lines):
    host.write(GRUBENV, "\n".join(["# GRUB Environment Block", *lines, ""]).ljust(1024, "#"))


def _grub(host, variable, arguments, *grubenv):
    host.remove("/boot/grub")
    host.write("/boot/grub2/grub.cfg", MENU)
    host.write(DEFAULTS, f'GRUB_TIMEOUT=5\n{variable}="{arguments}"\nGRUB_ENABLE_BLSCFG=true\n')
    write_grubenv(host, "boot_success=0", *grubenv)


def el8(host, arguments):
    _grub(host, "GRUB_CMDLINE_LINUX", arguments, f"kernelopts=root=/dev/a ro {arguments} ")
    return add_entry(host, "$kernelopts $tuned_params")


def el9(host, arguments):
    _grub(host, "GRUB_CMDLINE_LINUX", arguments)
    host.write(COMMAND_LINE, f"root=/dev/a ro {arguments}\n")
    add_entry(host, f"root=/dev/a ro {arguments}", "0-rescue")
    return add_entry(host, f"root=/dev/a ro {arguments} $tuned_params")


def amazon(host, arguments):
    _grub(host, "GRUB_CMDLINE_LINUX_DEFAULT", arguments)
    return add_entry(host, f"root=/dev/a ro {arguments}")


def systemd_boot(host, arguments):
    """It keeps the GRUB menu from before."""
    loader = b"\6\0\0\0" + "systemd-boot 257\0".encode("utf-16-le")
    host.write("/sys/firmware/efi/efivars/LoaderInfo-4a67b082", loader)
    return add_entry(host, f"root=/dev/a ro {arguments}", folder="/efi/loader")


class TreeSession:
    """Stands in for a Session. Files change in the tree, and scripts are only collected."""

    executing = True
    backup_folder = "/var/lib/gpuready/backups/run"

    def __init__(self, host, policy=None, restart=False):
        self.fake, self.policy, self.restart = host, host.policy(policy), restart
        self.agenda, self.written, self.scripts, self.deferred = Agenda(), set(), [], []
        self.snapshot = host.snapshot()

    def look_again(self):
        self.snapshot = self.fake.snapshot()
        return self.snapshot

    catch_up = look_again

    def read(self, path):
        with suppress(FileNotFoundError):
            return self.fake.path(path).read_bytes().decode(errors="surrogateescape")

    def run(self, script, **_):
        self.scripts.append(script)

    def may_disrupt(self, work):
        return self.restart

    allows = Context.allows

    def defer(self, summary):
        self.deferred.append(summary)

    def make(self, changes, limit=None):
        """Returns the summaries. With `limit`, the run is cut short."""
        with mock.patch.object(files, "write", self._write):
            return [each._make() or each.event.summary for each in islice(changes, limit)]

    def undo(self, declared, paths):
        return self.make(declared.changes(self, Rollback(self, paths=paths)))

    def _write(self, _, path, before, after, **options):
        assert self.read(path) == before
        if after is None:
            self.fake.remove(path)
        else:
            self.fake.write(path, after)
