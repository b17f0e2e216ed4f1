"""The jump hosts on the way to a host, from its data or else from ssh_config."""

import functools
from collections.abc import Mapping
from typing import Any

from pyinfra.connectors.sshuserclient.client import get_ssh_config

from gpuready.inventory.host_data import jump_hosts
from gpuready.inventory.target import JUMP_KEY, Target, parse_address

MOST_JUMP_HOSTS = 10
_FOR_EVERY_JUMP_HOST = ("ssh_config_file", "ssh_strict_host_key_checking")
# As under OpenSSH, a jump host from ssh_config takes these from its own section there.
_FOR_A_NAMED_JUMP_HOST = ("ssh_key", "ssh_key_password", "ssh_known_hosts_file")


def route_to(target: Target) -> list[Target]:
    """In the order in which they are passed. Raises ValueError."""
    route: list[Target] = []
    while jump := _jump_before(route[0] if route else target):
        route.insert(0, jump)
        if len(route) > MOST_JUMP_HOSTS:
            raise ValueError(
                f"more than {MOST_JUMP_HOSTS} jump hosts are on the way; if ssh_config's ProxyJump"
                f" applies to {jump.name} itself, give that host `ProxyJump none`"
            )
    return route


def configured(target: Target) -> Mapping[str, str]:
    """What ssh_config says of the host."""
    data = target.data
    return _looked_up(data.get("ssh_config_file"), data.get("ssh_hostname") or target.name)


@functools.cache
def _looked_up(ssh_config: str | None, name: str) -> Mapping[str, str]:
    config = get_ssh_config(ssh_config)
    return config.lookup(name) if config else {}


def _jump_before(target: Target) -> Target | None:
    inherited: tuple[str, ...] = _FOR_EVERY_JUMP_HOST
    if target.data.get(JUMP_KEY):
        hops, inherited = jump_hosts(target.data), inherited + _FOR_A_NAMED_JUMP_HOST
    elif configured(target).get("proxycommand"):
        return None
    else:
        hops = jump_hosts({JUMP_KEY: configured(target).get("proxyjump", "").replace("ssh://", "")})
    if not hops:
        return None
    *earlier, hop = hops
    data: dict[str, Any] = {key: target.data[key] for key in inherited if key in target.data}
    return Target(hop, data=data | parse_address(hop) | {JUMP_KEY: ",".join(earlier)})
