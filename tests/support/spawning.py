"""Runs a program without copying the tests' process."""

import os
import signal
import subprocess
import tempfile


def run_spawned(argv, *, input="", env=None):
    """As `subprocess.run` with captured text. Under gevent that forks, at eight times the cost."""
    argv = list(map(str, argv))
    with _text_file() as stdin, _text_file() as stdout, _text_file() as stderr:
        stdin.write(input or "")
        stdin.seek(0)
        streams = enumerate((stdin, stdout, stderr))
        pid = os.posix_spawnp(
            argv[0],
            argv,
            os.environ if env is None else env,
            file_actions=[(os.POSIX_SPAWN_DUP2, file.fileno(), to) for to, file in streams],
            setsigdef=[signal.SIGPIPE],
        )
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(argv, status, stdout.read(), stderr.read())


def _text_file():
    return tempfile.TemporaryFile("w+")
