"""The options that say which checks are reported."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from gpuready.cli.options import FILE, option_group
from gpuready.errors import InputError
from gpuready.findings import Selection, Severity
from gpuready.suite.catalogue import load_checks
from gpuready.suite.run import Suite
from gpuready.suite.selection import select, terms
from gpuready.suite.waivers import load_waivers
from gpuready.text.yaml_file import did_you_mean


@dataclass(frozen=True)
class SuiteChoice:
    only: Sequence[str] = ()
    skip: Sequence[str] = ()
    severity: str | None = None
    profiles: Sequence[str] = ()
    waivers: Sequence[Path] = ()
    check_files: Sequence[Path] = ()

    def suite(self, more_profiles: Collection[str] = ()) -> Suite:
        """Raises InputError, so call it before touching a host."""
        checks = load_checks(self.check_files)
        known = {profile for check in checks for profile in check.profiles}
        for profile in set(self.profiles) - known:
            raise InputError(f"--profile {profile}: {did_you_mean(profile, known)}")
        profiles = {*self.profiles, *more_profiles}
        selected = select(checks, self.only, self.skip, self.severity, profiles)
        waivers = [waiver for path in self.waivers for waiver in load_waivers(path, checks)]
        selection = Selection(
            tuple(terms(self.only)),
            tuple(terms(self.skip)),
            self.severity,
            tuple(sorted(profiles)),
            tuple(map(str, self.check_files)),
        )
        return Suite(checks, selected, profiles, waivers, selection)


skip_option = click.option(
    "--skip", multiple=True, metavar="CHECKS", help="Leave out these ids, areas, patterns or tags."
)

waivers_option = click.option(
    "--waivers", type=FILE, multiple=True, help="Accept the findings that this YAML file waives."
)

site_checks_option = click.option(
    "--checks",
    "check_files",
    type=FILE,
    multiple=True,
    help="Load your own checks from a Python file, or tags for checks from a YAML file.",
)

profile_option = click.option(
    "--profile",
    "profiles",
    multiple=True,
    metavar="NAME",
    help="Add checks that are off by default: kubernetes, slurm, or a profile of your own.",
)

suite_options = option_group(
    "choice",
    SuiteChoice,
    click.option(
        "--only",
        multiple=True,
        metavar="CHECKS",
        help="Only these ids, areas, patterns or tags, as in 'driver,docker.config-*,tag:CM-6'.",
    ),
    skip_option,
    click.option(
        "--severity",
        type=click.Choice([*map(str, Severity)], case_sensitive=False),
        metavar="LEVEL",
        help="Only checks of this severity or higher: critical, high, medium, low or info.",
    ),
    profile_option,
    waivers_option,
    site_checks_option,
)
