"""Runs gpuready as a user does."""

import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from gpuready.cli.main import main

REPOSITORY = Path(__file__).resolve().parents[2]
GPUREADY = [sys.executable, "-m", "gpuready"]
_WARM_PYTHON = Path(__file__).with_name("warm_python.py")
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ")


@dataclass
class Ending:
    status: int
    out: str
    err: str

    def __post_init__(self):
        assert "Traceback" not in self.err and "internal error" not in self.err, self.err

    @property
    def hosts(self):
        return {host["name"]: host for host in json.loads(self.out)["hosts"]}

    def findings(self, name=None):
        [host] = [self.hosts[name]] if name else self.hosts.values()
        return {finding["id"]: finding for finding in host["findings"]}


def environment(home=None):
    """The virtual environment's programs come first, and no SSH setting of the caller's is seen."""
    variables = {key: value for key, value in os.environ.items() if key != "SSH_AUTH_SOCK"}
    own_ssh = [str(REPOSITORY / "tests/support/own_ssh")] if home else []
    variables["PATH"] = ":".join([str(Path(sys.executable).parent), *own_ssh, os.environ["PATH"]])
    return variables | ({"HOME": str(home)} if home else {})


def at_any_date(arguments):
    """The tests' snapshots have fixed dates, so their age counts only where a test asks."""
    words = list(map(str, arguments))
    flags = {word.partition("=")[0] for word in words}
    is_dated = "--snapshot" in flags and "--max-age" not in flags
    return [*words, "--max-age=none"] if is_dated else words


def run_program(argv, *, cwd=None, home=None, env=None, stdin=""):
    result = subprocess.run(
        list(map(str, argv)),
        cwd=cwd,
        env=environment(home) | (env or {}),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=180,
        start_new_session=True,
    )
    return Ending(result.returncode, result.stdout, result.stderr)


def run(*arguments, **options):
    """In a process of its own, as anything that loads pyinfra must be: gevent patches it."""
    return run_python("-m", "gpuready", *at_any_date(arguments), **options)


def run_python(*words, env=None, **options):
    """`-m` or `-c`, with the imports already done. For a start from nothing, use `run_program`."""
    variables = (os.environ | (env or {})).items()
    _, socket = _warm_python(*(each for each in variables if each[0].startswith(_READ_AT_START)))
    return run_program([sys.executable, "-IS", _WARM_PYTHON, socket, *words], env=env, **options)


@functools.cache
def _warm_python(*variables):
    """It ends with this process, which holds its stdin."""
    socket = f"{tempfile.mkdtemp(dir='/tmp')}/socket"
    server = subprocess.Popen(
        [sys.executable, "-P", _WARM_PYTHON, socket],
        env=environment() | dict(variables),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    assert server.stdout.readline()
    return server, socket


def start(home, *arguments, before=lambda: None):
    """In the background and a process group of its own, and open to Ctrl-C."""

    def prepare():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        before()

    return subprocess.Popen(
        [*GPUREADY, *at_any_date(arguments)],
        env=environment(home),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=prepare,
    )


def run_here(capsys, *arguments):
    """In this process, which is quicker."""
    status = main(at_any_date(arguments))
    return Ending(status, *capsys.readouterr())
