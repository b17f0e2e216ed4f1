"""The OpenSSH connector on a real sshd: secrets, retries, files, and what it leaves behind."""

import ast
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from tests.support.command_line import REPOSITORY, run_program, run_python, start
from tests.support.sshd import Sshd, new_key, shadow_line, wait_for, with_own_etc

PASSWORD = f"it's $(a) \\ %h {secrets.token_hex()}"
_PROGRAM = """
import io, json, sys
from gpuready.remote.connection import connected
from gpuready.errors import Unknown
from gpuready.inventory.target import Target
from gpuready.remote.reconnect import reconnect
from gpuready.remote.shell import run_script
from gpuready.remote.unreachable import fix_for
data, once, code = json.load(sys.stdin)
try:
    with connected(Target("gpu01", data=data), for_one_command=once) as host:
        def sh(script): return run_script(host, script, 60).text
        exec(code)
except Unknown as error:
    print(error, fix_for(error))
"""
both_ways = pytest.mark.parametrize("once", [True, False], ids=["audit", "change"])


class Site:
    def __init__(self, folder):
        self.folder, self.key, self.servers = folder, new_key(folder / "key"), []

    def serve(self, **options):
        self.servers.append(Sshd(self.folder / f"sshd{len(self.servers)}", self.key, **options))
        return self.servers[-1]

    def data(self, **more):
        address = {"ssh_hostname": "127.0.0.1", "ssh_port": self.servers[0].port}
        return {**address, "ssh_key": str(self.key), **more}

    def run(self, code, once=False, **data):
        """What the code prints, or else why it could not run."""
        stdin = json.dumps([self.data(**data), once, code])
        ending = run_python("-c", _PROGRAM, stdin=stdin, home=self.folder)
        assert not ending.err
        return ending.out.strip()

    def serve_passwords(self, method="PasswordAuthentication yes"):
        etc = with_own_etc(self.folder, shadow=shadow_line("root", PASSWORD))
        config = f"{method}\nPermitRootLogin yes\nPubkeyAuthentication no"
        return self.serve(config=f"{config}\nAcceptEnv *", wrapper=etc)

    def serve_sudo(self, sudoers):
        """Commands run as `daemon`, under the real sudo."""
        shadow = shadow_line("daemon", PASSWORD) + shadow_line("root", PASSWORD)
        etc = with_own_etc(self.folder, shadow=shadow, sudoers=f"Defaults !fqdn\n{sudoers}\n")
        wrapper = [*etc, "setpriv", "--reuid=daemon", "--regid=daemon", "--clear-groups"]
        command = f'{" ".join(wrapper)} /bin/sh -c "$SSH_ORIGINAL_COMMAND"'
        self.serve().on_login(f"cd /; exec {command}")


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    yield site
    for server in site.servers:
        server.stop()


def processes_with(text):
    """The command lines of the processes that have the text there, or in their environment."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            line, variables = (folder / "cmdline").read_bytes(), (folder / "environ").read_bytes()
        except OSError:
            continue
        found += [line] if text.encode() in line + variables else []
    return found


# Every process is visible from the host, which is this machine.
SHOW_PROCESSES = "print(sh('echo in; cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ 2>&- || :'))"


@both_ways
def test_a_password_logs_in_and_shows_in_no_process(site, once):
    site.serve_passwords()
    shown = site.run(SHOW_PROCESSES, once, ssh_password=PASSWORD, ssh_options=["SendEnv=*"])
    assert shown.startswith("in\n") and PASSWORD[-64:] not in shown


def test_a_password_answers_pams_prompt_too(site):
    site.serve_passwords("KbdInteractiveAuthentication yes\nUsePAM yes")
    assert site.run("print(host.connected)", ssh_password=PASSWORD) == "True"


def test_a_wrong_password_is_tried_once(site):
    server = site.serve_passwords()
    assert "Permission denied (password)" in site.run("", ssh_password="wrong")
    assert server.log.count("Failed password") == 1


def test_a_hosts_password_is_not_given_to_a_proxy_commands_ssh(site):
    site.serve_passwords()
    gate = site.serve_passwords()
    proxy = f"ProxyCommand=ssh -oHostKeyAlias=gate -p {gate.port} -W %h:%p 127.0.0.1"
    assert "Permission denied" in site.run("", ssh_password=PASSWORD, ssh_options=[proxy])
    assert gate.logins == 0


def test_a_passphrase_opens_a_key(site):
    site.serve()
    subprocess.run(["ssh-keygen", "-qp", "-a1", "-N", PASSWORD, "-f", site.key], check=True)
    shown = site.run(SHOW_PROCESSES, ssh_key_password=PASSWORD)
    assert shown.startswith("in\n") and PASSWORD[-64:] not in shown


@pytest.mark.parametrize("rule", ["NOPASSWD: ALL", "ALL"])
@both_ways
def test_sudos_password_is_not_in_its_input_log(site, rule, once):
    log = site.folder / "typed"
    site.serve_sudo(f"Defaults log_input, !compress_io, iolog_dir={log}\ndaemon ALL=(ALL) {rule}")
    assert site.run("print(sh('id -un'))", once, _sudo=True, _sudo_password=PASSWORD) == "root"
    typed = "".join(path.read_text() for path in log.rglob("stdin"))
    assert "id -un" in typed and PASSWORD not in typed


@pytest.mark.parametrize(
    ("sudoers", "password", "says"),
    [
        ("daemon ALL=(ALL) ALL", "wrong", "1 incorrect password attempt Give the password"),
        ("daemon ALL=(ALL) ALL", "", "a password is required Allow sudo without"),
        ("Defaults requiretty\ndaemon ALL=(ALL) NOPASSWD: ALL", "", "!requiretty"),
        ("Defaults requiretty\ndaemon ALL=(ALL) ALL", PASSWORD, "!requiretty"),
        ("daemon ALL=(ALL) /bin/ls", PASSWORD, "Allow this user to run any command"),
    ],
    ids=["wrong", "none", "tty", "tty and password", "not allowed"],
)
def test_a_refusal_by_sudo_gets_its_own_fix(site, sudoers, password, says):
    site.serve_sudo(sudoers)
    assert says in site.run("sh('id')", True, _sudo=True, _sudo_password=password)


def test_files_and_terminals_work_through_sudo_with_a_password(site):
    site.serve_sudo("daemon ALL=(ALL) ALL")
    code = f"""if True:
        sudo, path = dict(_sudo=True, _sudo_password={PASSWORD!r}), "{site.folder}/it's a file"
        content, back = bytes(range(256)) * 9000, io.BytesIO()
        host.put_file(io.BytesIO(content), path, **sudo)
        host.get_file(path, back, **sudo)
        print(back.getvalue() == open(path, "rb").read() == content)
        _, output = host.run_shell_command("test -t 1 && id -un", _get_pty=True, **sudo)
        print(output.stdout.strip())
    """
    assert site.run(code) == "True\nroot"


def test_sudos_password_on_this_machine(site):
    site.serve()
    sudo = site.folder / "sudo"
    sudo.write_text(
        '#!/bin/sh\nwhile [ "$1" != -p ]; do shift; done\nprintf %s "$2" >&2; shift 2\n'
        'IFS= read -r given; GIVEN=$given exec "$@"\n'
    )
    sudo.chmod(0o755)
    code = f"import os; os.environ['PATH'] = '{site.folder}:/bin'; print(sh('printenv GIVEN'))"
    assert site.run(code, gpuready_local=True, _sudo=True, _sudo_password=PASSWORD) == PASSWORD


def test_su_gets_its_password_and_the_command_its_input(site):
    site.serve_sudo("")
    code = f"""if True:
        su = dict(_su_user="root", _su_password={PASSWORD!r}, _stdin="typed")
        print(host.run_shell_command("id -un; cat", **su)[1].stdout)
    """
    assert site.run(code) == "root\ntyped"


@pytest.mark.parametrize("rule", ["NOPASSWD: ALL", "ALL"])
def test_pyinfras_own_connector_keeps_sudos_password_out_of_the_log_too(site, rule):
    log = site.folder / "typed"
    site.serve_sudo(f"Defaults log_input, !compress_io, iolog_dir={log}\ndaemon ALL=(ALL) {rule}")
    code = """if True:
        from pyinfra.connectors.ssh import SSHConnector
        host.disconnect()
        host.connector = SSHConnector(host.state, host)
        reconnect(host)
        print(sh("id -un"))
    """
    data = {"ssh_known_hosts_file": str(site.folder / "known_hosts")}
    assert site.run(code, _sudo=True, _sudo_password=PASSWORD, **data) == "root"
    typed = "".join(path.read_text() for path in log.rglob("stdin"))
    assert "id -un" in typed and PASSWORD not in typed


@pytest.mark.skipif(not shutil.which("rsync"), reason="rsync is not installed")
def test_rsync_uses_the_same_login(site):
    server = site.serve()
    site.run(f"host.rsync('{site.folder}/key.p*', '{site.folder}/copies/', ['-a'])")
    assert (site.folder / "copies/key.pub").exists() and server.logins == 1


def test_known_hosts_is_only_added_to(site):
    site.serve(config=f"HostKey {new_key(site.folder / 'second', kind='ecdsa')}")
    site.run("sh('sleep 1')", ssh_options=["UpdateHostKeys=yes"])
    assert len((site.folder / "known_hosts").read_text().splitlines()) == 1


def test_a_login_that_sshd_drops_is_tried_again(site):
    server = site.serve(startups=1)
    with socket.create_connection(("127.0.0.1", server.port)) as other:
        other.recv(100)

        def make_way():
            wait_for(lambda: "past MaxStartups" in server.log)
            other.shutdown(socket.SHUT_RDWR)

        threading.Thread(target=make_way).start()
        assert site.run("print(sh('echo in'))", True) == "in"
    assert (server.logins, server.commands) == (1, 1)


@both_ways
def test_a_command_that_may_have_started_is_not_run_again(site, once):
    server = site.serve()
    words = "kex_exchange_identification: Connection closed by remote host"
    server.on_login(f"printf '{words}\\r\\n' >&2; kill -9 $PPID; exit")
    assert "the connection failed" in site.run("sh('true')", once)
    assert (server.logins, server.commands) == (1, 1)


def test_commands_share_a_login_and_one_that_is_lost_is_made_again(site):
    server = site.serve()
    code = """if True:
        print(sh("echo 1"), host.run_shell_command("exit 255")[0])
        reconnect(host)
        try:
            host.run_shell_command("kill -9 $PPID; sleep 1", _shell_executable=None)
        except OSError:
            print("lost", sh("echo 2"))
    """
    assert site.run(code).split() == ["1", "False", "lost", "2"]
    assert (server.logins, server.commands) == (3, 4)


@both_ways
def test_what_ssh_config_asks_of_an_interactive_login_is_left_out(site, once):
    server = site.serve()
    options = [
        "RemoteCommand=tmux attach",
        "RequestTTY=force",
        "ExitOnForwardFailure=yes",
        f"LocalForward=127.0.0.1:{server.port} 127.0.0.1:1",
        "PermitLocalCommand=yes",
        "LocalCommand=false",
        "ControlPersist=yes",
    ]
    assert site.run("print(sh('echo in'))", once, ssh_options=options) == "in"


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_ssh_and_no_socket_is_left(site, ending, monkeypatch, tmp_path_factory):
    server, gate, temporary = site.serve(), site.serve(), tmp_path_factory.mktemp("t")
    server.on_login("cat >/dev/null; while echo; do sleep 1; done")
    monkeypatch.setenv("TMPDIR", str(temporary))
    options = ["--key", site.key, "--jump", gate.address]
    process = start(site.folder, "history", server.address, *options)
    wait_for(lambda: server.commands == 1)
    masters = [line.split(b"\0") for line in processes_with(f"TMPDIR={temporary}")]
    sockets = [Path(os.fsdecode(argv[argv.index(b"-S") + 1])) for argv in masters if b"-N" in argv]
    assert len(sockets) == 2 and all(path.is_socket() for path in sockets)
    os.killpg(process.pid, ending)
    process.communicate(timeout=60)
    wait_for(lambda: not processes_with(f"TMPDIR={temporary}"))
    assert not sockets[0].parent.exists()


def test_stock_pyinfra_runs_its_own_operations_through_it(site):
    server, folder = site.serve(), site.folder
    (folder / "inventory.py").write_text(f"gpus = [('@openssh/gpu01', {site.data()!r})]")
    (folder / "source").write_text("text\n")
    (folder / "deploy.py").write_text(
        "from pyinfra import host\nfrom pyinfra.operations import files, server\n"
        f"files.put(src='source', dest='{folder}/up', mode='600')\n"
        f"server.shell('{{ echo $WHO; cat; }} >>up', _chdir='{folder}', _stdin='typed',"
        " _env={'WHO': f'{host.name} of {min(host.groups)}'})\n"
        f"files.get(src='{folder}/up', dest='down')\n"
    )
    ending = run_program(["pyinfra", "-y", "inventory.py", "deploy.py"], cwd=folder, home=folder)
    assert ending.status == 0, ending.err
    assert (folder / "down").read_text() == "text\ngpu01 of gpus\ntyped\n"
    assert server.logins == 1


def test_a_file_that_cannot_be_written_or_read_is_an_error(site):
    site.serve()
    code = f"""if True:
        for call in (
            lambda: host.put_file(io.StringIO("a"), "/nowhere/a"),
            lambda: host.get_file("/nowhere/a", "{site.folder}/kept"),
        ):
            try:
                call()
            except OSError as error:
                print("/nowhere/a" in str(error))
    """
    (site.folder / "kept").write_text("kept")
    assert site.run(code) == "True\nTrue" and (site.folder / "kept").read_text() == "kept"


def private_uses(source):
    """Where the source patches pyinfra or paramiko, or reads a private name that is not its own."""
    tree, imported = ast.parse(source), set()
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            path = f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".")
            if path.startswith(("pyinfra", "paramiko")):
                imported.add((alias.asname or alias.name).split(".")[0])
                yield from [path] if "._" in path else []

    def is_theirs(node):
        name = ast.unparse(node)
        # That one is a public switch, which pyinfra's own command sets too.
        return name.split(".")[0] in imported and "(" not in name and name != "pyinfra.is_cli"

    for node in ast.walk(tree) if imported else ():
        if isinstance(node, ast.Attribute):
            is_private = node.attr.startswith("_") and not node.attr.endswith("__")
            is_own = ast.unparse(node.value) in ("self", "cls") or f" {node.attr}" in source
            if (is_private and not is_own) or (is_theirs(node) and isinstance(node.ctx, ast.Store)):
                yield ast.unparse(node)
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("vars", "setattr"):
            yield from map(ast.unparse, filter(is_theirs, node.args[:1]))


@pytest.mark.parametrize(
    "line",
    [
        "from pyinfra.api.operations import _run_host_op",
        "import paramiko\nparamiko.ProxyCommand.close = None",
        "from pyinfra.connectors import util\nvars(util)['getpass'] = None",
        "import pyinfra\nprint(host._get_temp_directory())",
    ],
)
def test_a_private_use_is_noticed(line):
    assert list(private_uses(line))


def test_no_private_name_of_pyinfra_or_paramiko_is_assigned_or_read():
    paths = [
        path for top in ("src", "deploys", "checks") for path in (REPOSITORY / top).rglob("*.py")
    ]
    texts = {path: path.read_text() for path in paths}
    users = {path: text for path, text in texts.items() if "pyinfra" in text or "paramiko" in text}
    assert users and not [(path, use) for path, text in users.items() for use in private_uses(text)]
