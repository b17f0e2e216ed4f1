"""Inventories that the real pyinfra and the real Ansible read."""

import contextlib
import json
import re
import shutil

import pytest

from gpuready.cli.demo import FLEET
from gpuready.collector.main import framed
from tests.support.command_line import REPOSITORY, environment, run, run_program, run_python
from tests.support.sshd import Sshd, free_port, new_key

_LOAD = """
import json, sys
from gpuready.errors import InputError
from gpuready.inventory.load import load_targets
try:
    targets = load_targets(sys.argv[1], **json.loads(sys.argv[2]))
except InputError as error:
    sys.exit(str(error))
print(json.dumps({"hosts": [
    {"name": each.name, "groups": each.groups, "count": each.policy.gpus.count, **each.data}
    for each in targets
]}))
"""
needs_ansible = pytest.mark.skipif(
    not shutil.which("ansible-inventory", path=environment()["PATH"]),
    reason="ansible-inventory is not installed",
)


@pytest.fixture
def load(tmp_path):
    def load(name, text=None, env=None, **options):
        if text is not None:
            (tmp_path / name).write_bytes(text.encode())
        words = ["-c", _LOAD, name, json.dumps(options)]
        return run_python(*words, cwd=tmp_path, home=tmp_path, env=env)

    return load


@pytest.mark.parametrize(
    "name", ["fleet.py", "fleet.yaml", pytest.param("ansible/hosts.ini", marks=needs_ansible)]
)
def test_the_examples_describe_one_fleet(load, name):
    hosts = load(REPOSITORY / "inventories" / name).hosts
    assert [host["count"] for host in hosts.values()] == [8, 8, 8, 8, None, None]
    assert hosts["serve02.invalid"]["ssh_port"] == 2222
    assert all(host["_sudo"] is True and host["ssh_user"] == "ops" for host in hosts.values())


def stock_pyinfra(inventory, cwd):
    ending = run_program(["pyinfra", inventory, "debug-inventory", "--json"], cwd=cwd)
    assert ending.status == 0, ending.err
    return json.loads(ending.out)


def test_stock_pyinfra_finds_the_policy_of_the_example(tmp_path):
    listing = json.dumps(stock_pyinfra(REPOSITORY / "inventories/fleet.py", tmp_path))
    assert listing.count(str(REPOSITORY / "inventories/policies/fleet.yaml")) == 6


def test_what_init_writes_is_read_by_both(load, tmp_path):
    assert run("init", "my site", "--hosts", "gpu[1-2],me@head:2200", cwd=tmp_path).status == 0
    hosts = load("my site/inventory.py").hosts
    assert list(hosts) == ["gpu1", "gpu2", "head:2200"] and hosts["head:2200"]["ssh_user"] == "me"
    listing = json.dumps(stock_pyinfra("my site/inventory.py", tmp_path))
    assert listing.count(str(tmp_path / "my site/policy.yaml")) == 3


def test_a_fresh_site_names_no_host(tmp_path):
    run("init", cwd=tmp_path)
    ending = run("check", "inventory.py", cwd=tmp_path)
    assert ending.status == 2 and "inventory.py: names no host" in ending.err


@pytest.mark.parametrize(
    "text, said",
    [
        ("a = 1\nhosts = [\n", "i.py:2: "),
        ("a = 1\nhosts = [nothing]\n", "i.py:2: NameError"),
        ("raise SystemExit(0)\n", "i.py:1: SystemExit"),
        ("good = ['a']\nbad = ['b', 3]\n", 'host group "bad"'),
        ("hosts = ('a', 'b')\n", "i.py: .*list"),
        ("hosts = ('gpu01',)\n", "i.py: .*list"),
        ("hosts = ['gpu[1-2]']\n", "a loop for a range"),
        ("hosts = ['ops@gpu01']\n", "ssh_user and ssh_port"),
        ("hosts = ['gpu01:2222']\n", "ssh_user and ssh_port"),
        ("hosts = [('a', {'ssh_port': 'x'})]\n", "a: ssh_port"),
        ("\ufeffhosts = ['a']\n", "byte order mark"),
    ],
)
def test_a_broken_python_inventory(load, text, said):
    assert re.search(said, load("i.py", text).err)


def test_only_a_dropped_group_makes_a_warning_an_error(load):
    text = "import pyinfra\npyinfra.logger.warning('mine')\n"
    text += "hosts = ['@chroot/srv/a b', '::1', ('[::1]:2200', {'ssh_hostname': '::1'})]\n"
    assert list(load("inventory.py", text).hosts) == ["@chroot/srv/a b", "::1", "[::1]:2200"]


def test_a_python_inventory_may_print_and_name_its_policy_from_its_own_folder(load, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/p.yaml").write_text("gpus: {count: 3}")
    text = "print('hello')\r\nhosts = [('a', {'gpuready_policy': 'p.yaml'})]\r\n"
    assert load("site/i.py", text).hosts["a"]["count"] == 3


@needs_ansible
def test_ansible_connection_variables(load, tmp_path):
    (tmp_path / "id").touch()
    (tmp_path / "group_vars").mkdir()
    (tmp_path / "group_vars/gpu.yml").write_text(
        "ansible_ssh_private_key_file: id\nansible_become: 'False'\nother: '{{ ignored }}'\n"
        "ansible_ssh_common_args: -C -o ProxyJump=me@gate -o 'StrictHostKeyChecking yes'\n"
        "ansible_ssh_extra_args: -o Port=2201 -l ops -oPort=1 -o 'ProxyCommand=nc %h %p'\n"
    )
    text = "gpu:\n  children:\n    a100:\n      hosts:\n        n1: {ansible_host: 192.0.2.1}\n"
    assert load("hosts.yml", text).hosts["n1"] == {
        "name": "n1",
        "groups": ["all", "gpu", "a100"],
        "count": None,
        "ssh_hostname": "192.0.2.1",
        "ssh_port": 2201,
        "ssh_user": "ops",
        "ssh_key": "id",
        "ssh_jump_host": "me@gate",
        "ssh_strict_host_key_checking": "yes",
        "ssh_options": ["ProxyCommand=nc %h %p"],
        "_sudo": False,
    }


@needs_ansible
@pytest.mark.parametrize(
    "text, said",
    [
        ("[gpu\nn1\n", "ansible-inventory could not read it"),
        ("[gpu]\n", "names no host"),
        ("n1 ansible_user='{{ admin }}'\n", "n1: ansible_user uses a variable that is not defined"),
        ("gpu[1:9999999]\n", "hosts.ini:1: the file names more than 100000 hosts"),
        ("n1\n[all:vars]\nansible_user=ops # us\n", "takes the comment for part of the value"),
        ("n1 ansible_connection=winrm\n", "winrm is not supported"),
    ],
)
def test_an_ansible_inventory_that_cannot_be_used(load, text, said):
    assert said in load("hosts.ini", text).err


@needs_ansible
def test_ansibles_local_connection_is_this_machine(tmp_path):
    (tmp_path / "hosts").write_text("me.invalid ansible_connection=local\n")
    ending = run("check", "hosts", "--format", "json", cwd=tmp_path, home=tmp_path)
    assert "host.reachable" not in ending.findings("me.invalid")


SITE = """\
[gpu]
gpu[1:3]
odd ansible_user="{{ nobody_defined_this }}"
[k8s]
gpu3
gpu2
cpu1
[switches]
leaf1 ansible_connection=network_cli
"""
EVERY_HOST = """\
ansible_user: "{{ deploy_user }}"
ansible_port: "{{ base_port + 1 }}"
ansible_host: "{{ inventory_hostname }}.invalid"
ansible_become: "{{ 'gpu' in group_names }}"
ansible_become_method: "{{ method }}"
ansible_ssh_private_key_file: "{{ inventory_dir }}/id"
ansible_password: !unsafe "{{ as typed"
gpuready_policy: "{{ inventory_dir }}/p.yaml"
"""


@pytest.fixture
def ansible_site(tmp_path):
    """Returns the environment in which its vault opens."""
    (tmp_path / "site/group_vars").mkdir(parents=True)
    (tmp_path / "vault").write_text("open sesame")
    opened = {"ANSIBLE_VAULT_PASSWORD_FILE": str(tmp_path / "vault")}
    vault = ["ansible-vault", "encrypt_string", "--name", "ansible_become_password", "it's {{é"]
    secret = run_program(vault, env=opened, home=tmp_path).out
    for name, text in {
        "hosts": SITE,
        "id": "",
        "p.yaml": "gpus: {count: 4}",
        "group_vars/all.yml": EVERY_HOST,
        "group_vars/gpu.yml": f"deploy_user: ops\nbase_port: 2200\nmethod: sudo\n{secret}",
    }.items():
        (tmp_path / "site" / name).write_text(text)
    return opened


@needs_ansible
def test_ansible_resolves_the_variables_of_the_chosen_hosts_only(load, ansible_site, tmp_path):
    (tmp_path / "ansible.cfg").write_text("[defaults]\nlog_path = ansible.log\n")
    hosts = load("site/hosts", env=ansible_site, limit=["gpu:&k8s"]).hosts
    assert list(hosts) == ["gpu2", "gpu3"] and not (tmp_path / "ansible.log").exists()
    assert hosts["gpu3"] == {
        "name": "gpu3",
        "groups": ["all", "gpu", "k8s"],
        "count": 4,
        "gpuready_policy": str(tmp_path / "site/p.yaml"),
        "ssh_hostname": "gpu3.invalid",
        "ssh_port": 2201,
        "ssh_user": "ops",
        "ssh_password": "{{ as typed",
        "ssh_key": str(tmp_path / "site/id"),
        "_sudo": True,
        "_sudo_password": "it's {{é",
    }


@needs_ansible
def test_a_vault_must_open_unless_a_flag_replaces_what_is_in_it(load, ansible_site):
    assert "ANSIBLE_VAULT_PASSWORD_FILE" in load("site/hosts", limit=["gpu1"]).err
    given = {"ssh_user": "me", "_sudo_password": "typed"}
    assert load("site/hosts", limit=["odd"], overrides=given).hosts["odd"]["ssh_user"] == "me"


@needs_ansible
def test_a_place_in_a_group_is_the_one_that_ansible_means(load):
    text = "[gpu]\ngpu[1:3]\n[k8s]\ngpu3\ngpu2\n"
    assert list(load("hosts", text, limit=["k8s[0:0]"]).hosts) == ["gpu3"]
    assert "can mean two hosts" in load("hosts", limit=["gpu[1]"]).err


@needs_ansible
def test_the_example_playbook_fails_the_hosts_that_are_not_compliant(tmp_path):
    key = new_key(tmp_path / "key")
    with contextlib.ExitStack() as stack:
        lines = ["[gpu]"]
        for name in ("gpu01", "gpu02"):
            (tmp_path / f"{name}.txt").write_text(
                framed(json.loads((FLEET / f"{name}.json").read_text()))
            )
            server = Sshd(tmp_path / name, key)
            stack.callback(server.stop)
            server.on_login(f"cat >/dev/null; cat {tmp_path}/{name}.txt; exit")
            lines.append(f"{name} ansible_port={server.port}")
        lines += [f"gpu03 ansible_port={free_port()}", "[gpu:vars]", "ansible_host=127.0.0.1"]
        lines += ["ansible_ssh_private_key_file={{ inventory_dir }}/key", "ansible_become=true"]
        lines += ["[switches]", "leaf1 ansible_connection=network_cli"]
        (tmp_path / "hosts").write_text("\n".join(lines))
        playbook = ["ansible-playbook", "-i", "hosts", REPOSITORY / "examples/ansible-gate.yml"]
        ending = run_program(playbook, cwd=tmp_path, home=tmp_path)
    failures = dict(re.findall(r"^(gpu\d+) +: ok=.* failed=(\d)", ending.out, re.MULTILINE))
    assert failures == {"gpu01": "0", "gpu02": "1", "gpu03": "1"}, ending.out
    assert "Connection refused" in ending.out
