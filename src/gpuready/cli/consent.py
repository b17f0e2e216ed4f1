"""What the commands that change hosts share: the flags for disruption, and the hosts."""

import socket
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from threading import Semaphore
from typing import TYPE_CHECKING

import click

from gpuready.cli.fleet import WORKED_ON_AT_ONCE, Fleet
from gpuready.cli.options import FILE, option_group
from gpuready.cli.suite_options import SuiteChoice, site_checks_option, waivers_option
from gpuready.errors import InputError
from gpuready.inventory.target import Target
from gpuready.runner.consent import Consent

if TYPE_CHECKING:
    from gpuready.rollout.host import Runner


consent_options = option_group(
    "flags",
    Consent,
    click.option("--reboot", is_flag=True, help="Allow a reboot, and replacing a loaded driver."),
    click.option("--restart", is_flag=True, help="Allow restarting a service that is in use."),
    click.option(
        "--allow-gpu-loss",
        is_flag=True,
        help="Allow changes that stop running work, or take its GPUs or memory.",
    ),
)


gate_options = option_group(
    "choice",
    SuiteChoice,
    waivers_option,
    site_checks_option,
)

deploy_option = click.option(
    "--deploy",
    "deploy_files",
    type=FILE,
    multiple=True,
    help="Run this pyinfra deploy of your own on each host, after gpuready's.",
)


def prepare(
    fleet: Fleet,
    flags: Consent,
    choice: SuiteChoice | None = None,
    deploy_files: Sequence[Path] = (),
    *,
    needs_policy: bool = True,
    verify: bool = False,
) -> tuple[list[Target], "Runner"]:
    """Raises InputError before any host is touched."""
    suite = (choice or SuiteChoice()).suite()
    if needs_policy and fleet.inventory is None and fleet.policy is None:
        raise InputError(
            "no INVENTORY was given. Name one, as in `gpuready apply inventory.py`, or pass"
            f" --policy to mean this machine ({socket.gethostname()})"
        )
    targets = fleet.targets_to_change() if needs_policy else fleet.targets()
    # Late, so that --help does without pyinfra.
    from gpuready.remote.connection import connected
    from gpuready.remote.verification import trial
    from gpuready.rollout.host import Runner
    from gpuready.rollout.site_deploy import SiteDeploy, WholeInventory

    site_deploys = [SiteDeploy(path) for path in deploy_files]
    unlimited = replace(fleet, limit=(), ask_sudo_password=False) if fleet.limit else fleet
    WholeInventory(unlimited.targets).install()
    given = {f"gpuready_{name}": True for name, value in asdict(flags).items() if value}
    consents = {}
    for target in targets:
        if needs_policy and target.policy_path is None:
            raise InputError(
                f"{target.name} has no policy: pass --policy, or set gpuready_policy in the"
                " inventory. `gpuready init` writes both"
            )
        consents[target.name] = Consent.from_data({**target.data, **given}.get)
    slots = Semaphore(fleet.parallel or WORKED_ON_AT_ONCE)
    connect = partial(connected, timeout=fleet.connect_timeout)
    return targets, Runner(
        consents,
        suite,
        connect,
        fleet.time_limit,
        site_deploys=site_deploys,
        snapshot_slots=slots,
        trial=partial(trial, suite, fleet.time_limit) if verify else None,
    )
