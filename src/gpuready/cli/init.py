"""`gpuready init`."""

import os
import shlex
from pathlib import Path

import click
from pydantic import ValidationError

from gpuready import templates
from gpuready.cli.fleet import Fleet
from gpuready.cli.options import ssh_options
from gpuready.cli.output import show
from gpuready.cli.sources import Source
from gpuready.errors import InputError, Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.findings import exit_status
from gpuready.inventory.host_list import listed_targets
from gpuready.inventory.target import Target
from gpuready.judging.audit import audit
from gpuready.policy.cluster import KubernetesPolicy
from gpuready.policy.host import HostPolicy
from gpuready.reports import proposed_policy, terminal
from gpuready.suite.catalogue import load_checks
from gpuready.suite.proposal import propose
from gpuready.text.escaping import one_line
from gpuready.text.whole_file import write_whole

FILES = ("inventory.py", "policy.yaml")


@click.command("init")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default=".")
@click.option("--hosts", default="", metavar="HOSTS", help="Your servers, as in 'gpu[01-08]'.")
@click.option(
    "--from",
    "model",
    metavar="HOST",
    help="Take the policy from this good host, or from its snapshot. The host is not changed.",
)
@click.option(
    "--kubernetes",
    metavar="VERSION",
    help="Write a policy that prepares the hosts to join a cluster of this version, such as 1.34.",
)
@click.option("--slurm", is_flag=True, help="Write a policy that prepares the hosts for Slurm.")
@ssh_options
def command(
    fleet: Fleet, folder: Path, hosts: str, model: str | None, kubernetes: str | None, slurm: bool
) -> int:
    """Write a commented inventory and policy to start from.

    It writes inventory.py and policy.yaml into FOLDER, by default the current one, and overwrites
    nothing. The inventory gets --hosts and the login options, and uses sudo unless you pass
    --no-sudo. With --from, the exit status is that of an audit of that host against the new policy.
    """
    if model is not None and (kubernetes is not None or slurm):
        raise InputError("--from cannot be used with --kubernetes or --slurm")
    try:
        KubernetesPolicy(version=kubernetes)
    except ValidationError:
        raise InputError(
            f"--kubernetes: expected a version such as 1.34, not {kubernetes!r}"
        ) from None
    is_saved = model is not None and os.path.isfile(model)
    targets = _listed("--hosts", hosts)
    good = [] if model is None or is_saved else _listed("--from", model)
    if model is not None and not is_saved and len(good) != 1:
        raise InputError("--from takes one host, or one snapshot")
    paths = [folder / name for name in FILES]
    for path in paths:
        if path.exists() or path.is_symlink():
            raise InputError(
                f"{path} is already there, so nothing was written. Edit it, or name another folder"
            )
    if model is None:
        policy, status = templates.render("init-policy.yaml", kubernetes=kubernetes, slurm=slurm), 0
    else:
        policy, status = _policy_from(_snapshot(model, is_saved, fleet))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in zip(paths, (_inventory(targets or good, fleet), policy), strict=True):
            write_whole(path, [text])
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    inventory = shlex.quote(str(paths[0]))
    first = "Read the policy" if targets or good else "Add your hosts and read the policy"
    click.echo(
        f"Wrote {paths[0]} and {paths[1]}. {first}, then:\n"
        f"  gpuready check {inventory}            # audits; changes nothing\n"
        f"  gpuready plan {inventory} --reboot    # shows what apply would do; changes nothing\n"
        f"  gpuready apply {inventory} --reboot   # asks first; reboots only where it must"
    )
    if kubernetes or slurm:
        click.echo(f"  gpuready preflight {inventory}        # says go or no-go for the join")
    return status


def _listed(flag: str, hosts: str) -> list[Target]:
    try:
        return listed_targets(hosts)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None


def _inventory(targets: list[Target], fleet: Fleet) -> str:
    entries = [(each.name, each.data) if each.data else each.name for each in targets]
    given = {key: str(v) if isinstance(v, Path) else v for key, v in fleet.host_data().items()}
    return templates.render(
        "init-inventory.py",
        hosts=map(repr, entries),
        sudo=given.pop("_sudo", True),
        settings={key: repr(value) for key, value in given.items()},
    )


def _snapshot(model: str, is_saved: bool, fleet: Fleet) -> Snapshot:
    if is_saved:
        [host] = Source(snapshots=[Path(model)]).hosts()
    else:
        units = HostPolicy.model_validate({"mig": {"layout": "off"}}).unit_names
        [host] = Source.of(fleet, inventory=model).hosts({"units": units})
    if host.snapshot is None:
        raise Unknown(f"{host.name}: {host.reason}; nothing was written")
    return host.snapshot


def _policy_from(host: Snapshot) -> tuple[str, int]:
    checks = load_checks(())
    proposal = propose(host, checks)
    report = audit(host, proposal.policy, checks)
    if status := exit_status([report]):
        show(terminal.render([report]))
        click.echo(
            f"{one_line(host.name)} has these findings with no policy too. Is it a good host?\n"
        )
    for line in proposal.lines:
        if line.objections:
            name = ".".join(filter(None, (line.section, line.key)))
            text = (
                f"`{name}` is written as a comment: with it, {host.name} would not yet pass"
                f" {', '.join(line.objections)}. Uncomment it to have `gpuready apply` see to that."
            )
            click.echo("\n".join(terminal.wrapped(text, "")) + "\n")
    return proposed_policy.render(host.name, proposal.lines), status
