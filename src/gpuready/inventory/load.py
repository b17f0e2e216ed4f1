"""From what the operator typed to validated targets. Nothing here touches the network."""

import difflib
import math
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuready.errors import InputError
from gpuready.inventory.ansible import AnsibleInventory
from gpuready.inventory.host_data import clean_host_data
from gpuready.inventory.host_file import hosts_in_file, inventory_text, is_table
from gpuready.inventory.host_list import listed_targets
from gpuready.inventory.limit import apply_limit
from gpuready.inventory.policies import Policies
from gpuready.inventory.python_file import python_targets
from gpuready.inventory.target import POLICY_KEY, Target
from gpuready.inventory.yaml_inventory import InventoryFile, yaml_targets
from gpuready.policy.document import Policy
from gpuready.policy.host import HostPolicy
from gpuready.text.escaping import one_line
from gpuready.text.host_names import MAX_HOSTS, MAX_MENTIONS
from gpuready.text.yaml_file import read_yaml

_YAML_SUFFIXES = (".yaml", ".yml", ".json")
_TABLE_SUFFIXES = (".csv", ".tsv")
_SUFFIXES = (".py", ".ini", ".toml", ".txt", ".cfg", *_TABLE_SUFFIXES, *_YAML_SUFFIXES)
_ANSIBLE_YAML = re.compile(r"^(all|plugin):|^[^#\n]*!(vault|unsafe)\b", re.MULTILINE)
# A section that is no IPv6 address, a variable, a range, or a script.
_ANSIBLE_INI = re.compile(
    r"^[ \t]*\[(?![0-9a-fA-F]*:[0-9a-fA-F]*:)|^[^#;\n]*(\w=|\[\w+:\w+\])|\A#!", re.MULTILINE
)
_ANSIBLE_RANGE = re.compile(r"\[(\d{0,18}):(\d{1,18})\]")


def load_targets(
    inventory: str,
    *,
    policy: Path | None = None,
    limit: Sequence[str] = (),
    overrides: Mapping[str, Any] | None = None,
) -> list[Target]:
    """`overrides` is host data that wins over the inventory's. The result is never empty."""
    path = Path(inventory)
    is_file = bool(inventory) and os.path.exists(inventory)
    read = _read(path) if is_file else _listed(inventory)
    targets = read if isinstance(read, list) else read.hosts()
    if len(targets) > MAX_HOSTS:
        raise InputError(f"{path if is_file else 'the list'}: names more than {MAX_HOSTS} hosts")
    if not targets:
        hint = "; add yours to it" if is_file else ""
        raise InputError(f"{inventory or 'the inventory'}: names no host{hint}")
    given = {**(overrides or {}), **({POLICY_KEY: policy.absolute()} if policy else {})}
    folder = (path if os.path.isdir(path) else path.parent) if is_file else Path()
    if isinstance(read, list):
        chosen = apply_limit(targets, limit)
    else:
        chosen = read.with_data(apply_limit(targets, limit, read.matching), given)
    policies = Policies()
    finished, names = [], {target.name.lower() for target in targets}
    for target in chosen:
        try:
            data = clean_host_data({**target.data, **given}, folder)
        except ValueError as error:
            raise InputError(f"{inventory}: {target.name}: {error}") from None
        target = replace(target, data=data)
        if POLICY_KEY in data:
            named = data[POLICY_KEY]
            source = policy or (folder / POLICY_KEY if isinstance(named, Mapping) else Path(named))
            written = policies.read(source, named)
            if (meant := written.near_override(target.name)) and meant not in names:
                raise InputError(
                    f"{source}: the override for {meant} does not apply to {target.name}."
                    " Name the host alike in the policy and the inventory"
                )
            wanted = written.for_host(target.name, target.groups)
            target = replace(target, policy=wanted, policy_path=source)
        finished.append(target)
    for document, named_by in {policies.of(each): each.policy_path for each in finished}.items():
        # Hosts that are only listed get their groups from --group.
        if document and named_by and is_file:
            _warn_of_idle_groups(named_by, document, targets)
    return finished


def _warn_of_idle_groups(path: Path, policy: Policy, targets: Sequence[Target]) -> None:
    """Not an error, since one policy may serve several inventories."""
    groups = {"all", *(group.lower() for target in targets for group in target.groups)}
    if idle := [group for group in policy.groups if group.lower() not in groups]:
        note = f"{path}: no host is in {', '.join(idle)}, so that override does not apply"
        print(f"gpuready: {one_line(note)}", file=sys.stderr)


def _read(path: Path) -> list[Target] | AnsibleInventory:
    suffix = path.suffix.lower()
    if suffix == ".py":
        return python_targets(path)
    if path.is_dir():
        return AnsibleInventory(path)
    text = inventory_text(path)
    if suffix in _YAML_SUFFIXES:
        return _read_ansible(path, text) if _ANSIBLE_YAML.search(text) else _read_yaml(path, text)
    if suffix in _TABLE_SUFFIXES or is_table(text):
        return hosts_in_file(path, text)
    if _ANSIBLE_INI.search(text) or _ANSIBLE_YAML.search(text):
        return _read_ansible(path, text)
    return hosts_in_file(path, text)


def _read_ansible(path: Path, text: str) -> AnsibleInventory:
    """Ansible has no limit, and would spend minutes on a range with a digit too many."""
    mentions = 0
    for number, line in enumerate(text.splitlines(), 1):
        name = (line.replace("- ", "").split() or [""])[0]
        if ranges := _ANSIBLE_RANGE.findall(name):
            size = math.prod(abs(int(last) - int(first or 0)) + 1 for first, last in ranges)
            mentions += size
            if size > MAX_HOSTS or mentions > MAX_MENTIONS:
                raise InputError(f"{path}:{number}: the file names more than {MAX_HOSTS} hosts")
    return AnsibleInventory(path)


def _read_yaml(path: Path, text: str) -> list[Target] | AnsibleInventory:
    file = read_yaml(path)
    groups = file.data if isinstance(file.data, dict) else {}
    if not groups.keys() & InventoryFile.model_fields.keys() and any(
        isinstance(group, dict) and group.keys() & {"hosts", "children"}
        for group in groups.values()
    ):
        return _read_ansible(path, text)
    if groups.keys() & HostPolicy.model_fields.keys():
        raise InputError(
            f"{path}: this is a policy, not an inventory. Name the hosts, and add --policy {path}"
        )
    return yaml_targets(file)


def _listed(text: str) -> list[Target]:
    if "," not in text and not text.startswith("@"):
        _refuse_file_name(text)
    try:
        return list({target.name: target for target in listed_targets(text)}.values())
    except ValueError as error:
        raise InputError(str(error)) from None


def _refuse_file_name(text: str) -> None:
    """A mistyped file name could resolve in DNS, and some stranger's host be contacted."""
    folder, name = os.path.split(text)
    files = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
    inventories = [file for file in files if file.endswith(_SUFFIXES[:2] + _YAML_SUFFIXES[:2])]
    close = [file for file in inventories if Path(file).stem == name]
    close += difflib.get_close_matches(name, inventories, n=1, cutoff=0.8)
    suffix = os.path.splitext(name)[1].lower()
    if (
        folder
        or close
        or name.lower() in ("inventory", "inventories", "hosts")
        or suffix in _SUFFIXES
        # Two letters are a country's domain.
        or (len(suffix) > 3 and difflib.get_close_matches(suffix, _SUFFIXES, cutoff=0.85))
    ):
        hint = f"; did you mean '{os.path.join(folder, close[0])}'?" if close else ""
        as_host = "" if folder else f" (for a host of that name, write '{text},')"
        raise InputError(f"{text}: no such file{hint}{as_host}")
