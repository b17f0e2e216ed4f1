"""Whether a container starts on each engine, and can use the GPUs that it asks for."""

from collections.abc import Iterator

from gpuready.checks.verify.common import NOT_TRIED, PROFILE, differences, held_back, was_tried
from gpuready.collector.engine_table import ENGINES, STANDALONE, Engine
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Check, Verdict, check, failed, passed, skipped, unknown, warned
from gpuready.model.verify.container_results import Run, engine_result
from gpuready.model.verify.gpu_results import verification
from gpuready.policy.host import HostPolicy


def _starts_containers(name: str, *modules: str) -> Check:
    """A check for each engine, so that one that was broken already hides no other at the gate."""
    engines = [engine for engine in ENGINES.values() if engine.module in (name, *modules)]

    def judge(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
        if not was_tried(host):
            yield NOT_TRIED
            return
        yield skipped(f"{ENGINES[name].title} is not in use")
        for engine in engines:
            yield from _starts(host, policy, engine)

    judge.__doc__ = f"{ENGINES[name].title} starts a container by each route that it offers."
    return check(
        id=f"verify.{name}",
        severity="critical",
        why="Files that agree with each other can still start nothing: a program may be missing or"
        " off the daemon's PATH, or a disk full.",
        fix="Act on the engine's own message. `gpuready check` may name the cause.",
        profiles=[PROFILE],
    )(judge)


docker = _starts_containers("docker")
containerd = _starts_containers("containerd", "bundled")
crio = _starts_containers("crio")
podman = _starts_containers("podman")


def _starts(host: Snapshot, policy: HostPolicy, engine: Engine) -> Iterator[Verdict]:
    result = engine_result(host, engine.name)
    if result is None:
        # k3s and RKE2 first start at the join.
        if engine in STANDALONE and engine.name in policy.engines.named:
            message = f"the policy names {engine.title}, which was not found running"
            yield unknown(
                message, "Start it and verify again. `gpuready check` may name the cause."
            )
        return
    if result.refused:
        yield failed(f"{engine.title} can start no container: {result.refused}")
    if result.spared:
        yield held_back(engine.title, result.spared)
    for run in result.runs:
        if run.has_started:
            yield passed(f"{_way(engine, run)}: a container started")
        elif run.status == "absent":
            yield unknown(f"{engine.title}: its client is not installed")
        elif not run.lacks_gpu_support:
            is_late = run.status == "timed-out"
            reason = "no answer within the time limit" if is_late else run.complaint or run.status
            yield failed(f"{_way(engine, run)}: no container started: {reason}")


@check(
    id="verify.gpus-inside",
    severity="critical",
    why="Only a container that sees the GPUs it asked for and no others, and computes on them,"
    " proves the whole chain from the engine to the driver.",
    fix="Run `gpuready check`, and mend what it finds in the toolkit, CDI and the device rules.",
    profiles=[PROFILE],
)
def gpus_inside(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """By each route, a container sees exactly the GPUs that it asks for, and runs CUDA on them."""
    if not was_tried(host):
        yield NOT_TRIED
        return
    runs = list(_runs(host))
    tried = [(way, run) for way, run in runs if run.asked]
    for way, run in tried:
        if run.lacks_gpu_support:
            restart = "systemctl restart docker  # it looks for the toolkit only as it starts"
            yield failed(f"{way}: {run.complaint}", restart)
        elif run.has_started:
            yield _inside(way, run)
    if not runs:
        yield skipped("no engine started a container")
    elif not any(run.takes_gpus for _, run in runs):
        yield warned("containers start, but no engine offers them a way to ask for a GPU")
    elif not tried:
        gpus = verification(host).gpus
        is_free = any(gpu.has_finished for gpu in gpus) and not any(gpu.stuck_pid for gpu in gpus)
        yield unknown("no route offers a GPU that is free") if is_free else NOT_TRIED


def _runs(host: Snapshot) -> Iterator[tuple[str, Run]]:
    for engine in ENGINES.values():
        try:
            result = engine_result(host, engine.name)
        except Unknown:
            continue  # The engine's own check reports it.
        yield from ((_way(engine, run), run) for run in (result.runs if result else ()))


def _inside(way: str, run: Run) -> Verdict:
    inside = run.inside
    if inside.ending:
        say = failed if inside.ending.is_a_fault else unknown
        return say(f"{way}: CUDA does not work in the container: {inside.ending}")
    if not inside.finished:
        how = "hung" if run.status == "timed-out" or "Timeout" in run.complaint else "crashed"
        return failed(f"{way}: CUDA {how} in the container", evidence=[run.complaint])
    asked = {uuid.partition("-")[2]: uuid for uuid in run.asked}
    wrong = differences(run.asked, [asked.get(bare, f"GPU-{bare}") for bare in inside.sees or ()])
    wrong += [f"got wrong results from {asked[bare]}" for bare in inside.wrong]
    if wrong:
        return failed(
            f"{way}: a container that asked for {len(asked)} of the GPUs {', '.join(wrong)}"
        )
    return passed(f"{way}: CUDA ran", evidence=[f"{way}: {', '.join(run.asked)}"])


def _way(engine: Engine, run: Run) -> str:
    return f"{engine.title}, {run.route}"
