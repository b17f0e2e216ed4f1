"""Runs a printed fix on the test host's tree."""

import re
import subprocess
import textwrap


def paste(host, fix):
    """Runs it indented, as a report shows it. Returns what systemctl was told."""
    script = re.sub(r"(?<= )(?=/etc/|/var/)", str(host.root), textwrap.indent(fix, "    "))
    stand_ins = 'sudo() { "$@"; }\nsystemctl() { echo "$@"; }\n'
    return subprocess.run(["sh", "-c", stand_ins + script], capture_output=True, text=True).stdout
