"""ssh starts in a session of its own, however the controller's Python was built."""

import pytest

from tests.support.command_line import run_python

# What CPython's posixmodule.c does where the C library's headers had no POSIX_SPAWN_SETSID.
BUILT_FOR_AN_OLD_GLIBC = """
import os
def posix_spawnp(*arguments, setsid=False, real=os.posix_spawnp, **options):
    if setsid:
        raise NotImplementedError("posix_spawnp: setsid unavailable on this platform")
    return real(*arguments, **options)
os.posix_spawnp = posix_spawnp
"""
START = """
import sys
from gpuready.remote.openssh import children
from gpuready.remote.unreachable import Unreachable
try:
    with children.running(sys.argv[1:]) as process:
        session = int(process.stdout.read())
        print("its own" if session == process.pid else "another", process.wait())
except Unreachable as error:
    print(error)
"""
pytestmark = pytest.mark.parametrize("build", ["", BUILT_FOR_AN_OLD_GLIBC], ids=["this", "old"])


def test_the_process_that_we_watch_leads_the_session(build):
    says_its_session = "cut -d ' ' -f 6 /proc/$$/stat; exit 7"
    assert run_python("-c", build + START, "sh", "-c", says_its_session).out == "its own 7\n"


def test_a_missing_program_is_named(build):
    assert "no-ssh is not installed" in run_python("-c", build + START, "no-ssh").out
