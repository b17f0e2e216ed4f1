"""The files and commands that a site's own checks ask for."""

import shlex

from ..gatherer import Gatherer

# A site's `nvidia-smi` must not take the place of ours.
COMMAND_PREFIX = "site: "


def files(gatherer: Gatherer) -> None:
    gatherer.read_whole(*gatherer.request.get("site_files", ()))


def live(gatherer: Gatherer) -> None:
    for line in gatherer.request.get("site_commands", ()):
        gatherer.start(COMMAND_PREFIX + line, shlex.split(line))
