"""`gpuready collector`."""

from collections.abc import Sequence
from pathlib import Path

import click

from gpuready.cli.options import policy_option, time_limit_option
from gpuready.cli.suite_options import SuiteChoice, profile_option, site_checks_option
from gpuready.cli.verify_options import duration_option, full_option
from gpuready.collector.topics.mig import MIG_SERVICE
from gpuready.errors import InputError
from gpuready.evidence.request import Request
from gpuready.judging import usage
from gpuready.manifests import collector_jobs
from gpuready.manifests.members import load_members
from gpuready.release import version
from gpuready.remote.bundle import collector_program, collector_script, most_seconds

_HEADER = """\
#!/usr/bin/env python3
# Written by `gpuready collector`. Run as root on Python 3.6 or newer, it changes nothing and
# prints this host's snapshot, for `gpuready check --snapshot`.
"""
_VERIFY_HEADER = """\
#!/usr/bin/env python3
# Written by `gpuready collector --verify`. Run as root on Python 3.6 or newer, it starts
# containers, tests the free GPUs, and prints this host's snapshot, for `gpuready verify`.
"""
_KEY_NOTE = "# It holds the key of the snapshots' digests, so do not pass it on with them.\n"


@click.command("collector")
@click.argument("inventory", required=False)
@policy_option
@click.option("--limit", multiple=True, metavar="HOSTS", help="Only these hosts or groups.")
@site_checks_option
@profile_option
@time_limit_option
@click.option(
    "--verify", is_flag=True, help="Also start containers and test the GPUs, for `verify`."
)
@duration_option
@full_option
@click.option(
    "--kubernetes-jobs",
    "as_jobs",
    is_flag=True,
    help="Print a manifest instead, with a Job that runs it on each node of INVENTORY.",
)
@click.option(
    "--image",
    metavar="IMAGE",
    help=f"The Jobs' image, with sh and util-linux's nsenter. [default: {collector_jobs.IMAGE}]",
)
def command(
    inventory: str | None,
    policy: Path | None,
    limit: Sequence[str],
    check_files: Sequence[Path],
    profiles: Sequence[str],
    time_limit: int,
    verify: bool,
    duration: int | None,
    full: bool,
    as_jobs: bool,
    image: str | None,
) -> None:
    """Print the collector, for clush, srun or Kubernetes to run.

    It is one Python file, and needs only the host's Python 3.6 or newer. Give the policy and the
    checks that are to be judged, so that it gathers what they need. Contacts nothing.

    \b
      gpuready collector fleet.yaml >collector.py
      ssh gpu01 sudo python3 -I - <collector.py >today/gpu01
      gpuready check fleet.yaml --snapshot today
    """
    if inventory is None and as_jobs:
        raise InputError("--kubernetes-jobs needs an INVENTORY")
    if image is not None and not (image and as_jobs):
        raise InputError("--image needs an image's name, and --kubernetes-jobs")
    if (duration or full) and not verify:
        raise InputError("--duration and --full need --verify")
    members = load_members(inventory, policy, limit)
    # With what `gpus` and `init --from` ask for, so that one run serves every command.
    units = {MIG_SERVICE, *(unit for each in members for unit in each.policy.unit_names)}
    signatures = {each["id"]: each for one in members for each in one.policy.logs.request}
    request: Request = {
        **SuiteChoice(profiles=profiles, check_files=check_files).suite().request,
        **usage.REQUEST,
        "gpuready": version(),
        "units": sorted(units),
        "site_signatures": list(signatures.values()),
        "time_limit": time_limit,
        "whole_host": True,
    }
    if verify:
        request["verify"] = {"duration": duration or 0, "full": full}
    if as_jobs:
        script, seconds = collector_script(request), most_seconds(request)
        text = collector_jobs.render(members, script, seconds, image or collector_jobs.IMAGE)
    else:
        text = (_VERIFY_HEADER if verify else _HEADER) + _KEY_NOTE + collector_program(request)
    click.echo(text, nl=False)
