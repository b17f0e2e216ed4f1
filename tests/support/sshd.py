"""A real OpenSSH server on loopback, which lets in the user who runs the tests."""

import getpass
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")

# The default exchange takes several times as much CPU. paramiko knows only the second name.
_EXCHANGES = {
    "ed25519": "curve25519-sha256,curve25519-sha256@libssh.org",
    "ecdsa": "ecdh-sha2-nistp256",
}
# For hundreds of logins: OpenSSH leaves these to OpenSSL, and a login takes a third less CPU.
FLEET_KIND = "ecdsa"


def new_key(path, passphrase="", kind="ed25519"):
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-f", path], check=True)
    return path


def public_half(key):
    return " ".join(Path(f"{key}.pub").read_text().split()[:2])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Sshd:
    def __init__(
        self, folder, key, startups=2000, config="", wrapper=(), flags=("-r",), kind="ed25519"
    ):
        """`config` wins over what is set here. `wrapper` is a program to run sshd under.

        With -r, sshd does not load its program again at each login: a third of its work.
        """
        if not SSHD:
            pytest.skip("sshd is not installed")
        folder.mkdir()
        self.folder, self.port, self.user = folder, free_port(), getpass.getuser()
        self.address = f"127.0.0.1:{self.port}"
        self.host_key = new_key(folder / "host_key", kind=kind)
        self.known_host = f"[127.0.0.1]:{self.port} {public_half(self.host_key)}\n"
        self.on_login("")
        (folder / "sshd_config").write_text(
            f"{config}\nListenAddress {self.address}\nHostKey {self.host_key}\nPidFile none\n"
            f"AuthorizedKeysFile {key}.pub\nStrictModes no\nUsePAM no\nPasswordAuthentication no\n"
            f"KbdInteractiveAuthentication no\nForceCommand /bin/sh {folder}/login.sh\n"
            "PermitOpen 127.0.0.1:*\n"
            f"KexAlgorithms {_EXCHANGES[kind]}\n"
            # One server may stand for a whole fleet.
            f"MaxStartups {startups}\nLogLevel VERBOSE\n"
            # Keeps bash from running the user's own ~/.bashrc at each command.
            "SetEnv SHLVL=2\n"
        )
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        self._log = folder / "log"
        self._log.touch()
        self._process = subprocess.Popen(
            [*wrapper, SSHD, "-D", *flags, "-f", folder / "sshd_config", "-E", self._log]
        )
        wait_for(lambda: "Server listening" in self._log.read_text())

    def on_login(self, script, wrapper=""):
        """Shell lines that run before each command, and a program to run the command under."""
        command = f'exec {wrapper} /bin/sh -c "$SSH_ORIGINAL_COMMAND"'
        (self.folder / "login.sh").write_text(f"{script}\n{command}\n")

    @property
    def log(self):
        return self._log.read_text()

    @property
    def logins(self):
        return self.log.count("Accepted publickey") + self.log.count("Accepted password")

    @property
    def commands(self):
        return self.log.count("Starting session")

    def stop(self):
        self._process.terminate()
        self._process.wait()


def with_own_etc(folder, **files):
    """A wrapper under which files of /etc have the given texts, in a private mount namespace."""
    if subprocess.run(["unshare", "-m", "true"], capture_output=True).returncode:
        pytest.skip("this needs root, and mount namespaces")
    script = "set -e\n"
    for name, text in files.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o440)
        script += f"mount --bind {folder / name} /etc/{name}\n"
    (folder / "etc.sh").write_text(f'{script}exec "$@"\n')
    return ["unshare", "-m", "sh", str(folder / "etc.sh")]


def shadow_line(user, password):
    argv = ["openssl", "passwd", "-5", "-stdin"]
    digest = subprocess.check_output(argv, input=password, text=True).strip()
    return f"{user}:{digest}:20000:0:99999:7:::\n"


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
