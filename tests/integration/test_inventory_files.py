"""Inventories that the real pyinfra and the real Ansible read."""

import json
import re
import shutil
import sys

import pytest

from tests.support.command_line import REPOSITORY, environment, run, run_program

_LOAD = """
import json, sys
from gpuready.errors import InputError
from gpuready.inventory.load import load_targets
try:
    targets = load_targets(sys.argv[1])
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
    def load(name, text=None):
        if text is not None:
            (tmp_path / name).write_bytes(text.encode())
        return run_program([sys.executable, "-c", _LOAD, name], cwd=tmp_path, home=tmp_path)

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
        "ansible_ssh_extra_args: -o Port=2201 -l ops\n"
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
        "_sudo": False,
    }


@needs_ansible
@pytest.mark.parametrize(
    "text, said",
    [
        ("[gpu\nn1\n", "ansible-inventory could not read it"),
        ("[gpu]\n", "names no host"),
        ("n1 ansible_user='{{ admin }}'\n", "n1: ansible_user is a template"),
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
