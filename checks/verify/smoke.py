"""What the opt-in smoke test saw inside its containers."""

import re
import shlex
from collections.abc import Iterator

from gpuready.checks.verify.common import differences, held_back
from gpuready.collector.engine_table import ENGINES
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Command, Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, skipped, unknown
from gpuready.model.hardware import gpus
from gpuready.policy.host import HostPolicy


@check(
    id="smoke.gpus-inside",
    severity="critical",
    why="Only a container that starts, and sees the GPUs it asked for and no others, proves the"
    " whole chain from the engine to the driver.",
    fix="Mend the other findings first, then run the command in the evidence to see it fail.",
    requires=["driver.loaded", "driver.loaded-matches-installed", "toolkit.installed"],
)
def gpus_inside(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """A container on each engine sees exactly the GPUs that it asks for."""
    if "smoke" not in host.probes:
        yield skipped("not asked for; see --smoke-test")
        return
    host.require_live("the smoke test")
    image = host.probe("smoke")["image"]
    on_host = {gpu.uuid for gpu in gpus.smi_report(host).gpus if gpu.uuid}
    verdicts: list[Verdict] = []
    # A snapshot has no probe for an engine that its release did not try.
    for engine in (name for name in ENGINES if f"smoke-{name}" in host.probes):
        try:
            result = host.probe(f"smoke-{engine}")
        except Unknown as error:
            verdicts.append(unknown(str(error)))
            continue
        if result and result.get("refused"):
            verdicts.append(failed(f"{engine}: {result['refused']}"))
        elif result and result.get("spared"):
            verdicts.append(held_back(engine, result["spared"]))
        elif result and not result["runs"]:
            pull = "crictl pull" if ENGINES[engine].cri_socket else f"{engine} pull"
            problem = f"{engine} does not have the image {image}, and the smoke test pulls nothing"
            verdicts.append(unknown(problem, f"{pull} {shlex.quote(image)}"))
        for run in result["runs"] if result else ():
            asked = on_host if run["asked"] == "all" else {run["asked"]}
            verdicts.append(_judge(engine, asked, Command.model_validate(run["command"])))
    yield from verdicts or [failed("no engine that can give a container a GPU is running")]


def _judge(engine: str, asked: set[str], command: Command) -> Verdict:
    evidence = [shlex.join(command.argv)]
    if command.status != "ok":
        return failed(f"{engine}: the container {command.complaint}", evidence=evidence)
    seen = set(re.findall(r"\(UUID: (GPU-[\w-]+)\)", command.stdout))
    if not (wrong := differences(asked, seen)):
        return passed(f"{engine}: a container sees the GPUs that it asks for", evidence)
    return failed(
        f"{engine}: a container that asked for {len(asked)} of the GPUs {', '.join(wrong)}",
        evidence=evidence,
    )
