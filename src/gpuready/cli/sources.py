"""Where evidence comes from: a fleet, this machine, a file tree or saved snapshots."""

import os
import socket
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from gpuready.cli import saved_runs
from gpuready.cli.fleet import Fleet
from gpuready.cli.overwrites import files_of, will_read, will_write
from gpuready.cli.progress import progress, visit_all
from gpuready.cli.workers import spread, workers, workers_for
from gpuready.collector.tree import Tree
from gpuready.errors import InputError
from gpuready.evidence.local import snapshot_here
from gpuready.evidence.request import Request
from gpuready.evidence.saved import file_of, host_of, paths_of_hosts, read_saved, snapshot_paths
from gpuready.evidence.snapshot import Snapshot
from gpuready.evidence.tree import snapshot_tree
from gpuready.findings import Finding, HostReport
from gpuready.inventory.limit import apply_limit
from gpuready.inventory.load import load_targets
from gpuready.inventory.target import Target
from gpuready.release import version
from gpuready.reports.summary import on_arrival
from gpuready.suite import doubts
from gpuready.suite.run import HostEvidence, Suite

if TYPE_CHECKING:
    from gpuready.remote.visit import Answer

Result = TypeVar("Result")
Work = Callable[[HostEvidence], Result]


@dataclass(frozen=True)
class Source(Fleet):
    """Each method raises InputError before any host is touched. `more` goes to the collector."""

    root: Path | None = None
    snapshots: Sequence[Path] = ()
    save: Path | None = None
    max_age: int | None = None
    """In seconds. None takes a snapshot of any date."""
    more_for: Callable[[Target], Request] = field(default=lambda target: Request())
    """What the collector is asked for on one host, over `more`."""

    @classmethod
    def of(cls, fleet: Fleet, **changes: Any) -> "Source":
        return cls(**{each.name: getattr(fleet, each.name) for each in fields(fleet)} | changes)

    @property
    def is_given(self) -> bool:
        """Whether anything but this machine was asked for."""
        return self.inventory is not None or bool(self.root or self.snapshots)

    def audit(
        self, suite: Suite, more: Request | None = None, amend: Work[HostEvidence] | None = None
    ) -> list[HostReport]:
        """`amend` adds to each host's evidence before it is saved, perhaps in another process."""
        reports = self._each(suite.judge_one, suite.request | (more or {}), amend, on_arrival)
        return suite.conclude(reports, every_host=not self.limit)

    def each(self, work: Work[Result], more: Request | None = None) -> list[Result]:
        """`work` may run in other processes."""
        return list(self._each(work, more))

    def hosts(self, more: Request | None = None) -> list[HostEvidence]:
        """For a few hosts only: each one's evidence takes megabytes."""
        return self.each(lambda host: host, more)

    def again(self, work: Work[Result], more: Request, name: str) -> Result:
        """One live host, once more."""
        target = next(each for each in self.targets() if each.name == name)
        return work(self._answered(target, self._ask(target, more)))

    def _each(
        self,
        work: Work[Result],
        more: Request | None,
        amend: Work[HostEvidence] | None = None,
        line: Callable[[Result], str] = lambda result: "",
    ) -> Iterator[Result]:
        if self.root and (self.inventory is not None or self.snapshots):
            raise InputError("--root takes the place of INVENTORY and --snapshot")
        self.validate_options()
        needs_sudo = (self.sudo or self.ask_sudo_password) and os.geteuid() != 0
        if needs_sudo and (self.root or self.snapshots):
            raise InputError("--sudo is for live hosts; to read files as root, run sudo gpuready")

        def finish(host: HostEvidence) -> Result:
            host = amend(host) if amend else host
            return work(saved_runs.save(host, self.save) if self.save else host)

        if self.snapshots:
            return self._saved(finish)
        if self.inventory is not None or needs_sudo:
            return self._live(finish, more, line)
        return iter([finish(self._nearby(more))])

    def _live(
        self, work: Work[Result], more: Request | None, line: Callable[[Result], str]
    ) -> Iterator[Result]:
        targets = {target.name: target for target in self.targets()}
        self._prepare_to_save(targets)
        if self.save:
            saved_runs.begin(self.targets(), self.save)

        def read(answer: "Answer") -> Result:
            return work(self._answered(targets[answer.host], answer))

        with workers(read, workers_for(len(targets))) as call:
            yield from visit_all(
                self.targets(), lambda target: call(self._ask(target, more)), self.parallel, line
            )

    def _ask(self, target: Target, more: Request | None) -> "Answer":
        from gpuready.remote.visit import answer_of  # Late, since it loads pyinfra and gevent.

        return answer_of(target, self._request(target, more), self.connect_timeout)

    def _answered(self, target: Target, answer: "Answer") -> HostEvidence:
        return self._evidence(target, *answer.snapshot_and_fix())

    def _nearby(self, more: Request | None) -> HostEvidence:
        target = self.placed(Target(str(self.root) if self.root else socket.gethostname()))
        apply_limit([target], self.limit)
        will_read(files_of([target]))
        self._prepare_to_save([target.name])
        request = self._request(target, more)
        if not self.root:
            return self._evidence(target, snapshot_here(request))
        snapshot, tree = snapshot_tree(self.root, request), Tree(str(self.root))
        read = (path for path, entry in snapshot.files.items() if entry.text is not None)
        will_read(Path(tree.local_path(path)) for path in read)
        return self._evidence(target, snapshot)

    def _saved(self, work: Work[Result]) -> Iterator[Result]:
        targets: list[Target] = []
        if self.inventory is None:
            paths = snapshot_paths(self.snapshots)
            will_read(paths)
            fleet = saved_runs.short_names(map(host_of, paths))
            paths = _within_limit(paths, self.limit, fleet)
        else:
            targets = load_targets(self.inventory, policy=self.policy, limit=self.limit)
            paths = paths_of_hosts(self.snapshots, [target.name for target in targets])
            will_read(paths)
            fleet = saved_runs.short_names(target.name for target in targets)
        will_read(files_of(targets or [self.placed(Target(""))]))
        self._prepare_to_save([target.name for target in targets] or map(host_of, paths))
        now, copies = time.time(), saved_runs.copies_among(paths if targets else ())

        def read(number: int) -> Result:
            saved = read_saved(paths[number])
            target = targets[number] if targets else Target(saved_runs.name_of(saved, fleet))
            is_foreign = saved_runs.is_foreign(
                saved, target if targets else None, fleet, saved.path in copies
            )
            found = [doubts.of_another_host(saved.snapshot)] if is_foreign else []
            found += doubts.of_age(saved.snapshot, now, self.max_age)
            target = self.placed(target, saved.snapshot.groups)
            return work(replace(self._evidence(target, saved.snapshot, found=found), is_saved=True))

        with progress(len(paths)) as done:
            for result in spread(read, range(len(paths)), workers_for(len(paths))):
                done("")
                yield result

    def _evidence(
        self, target: Target, snapshot: Snapshot, fix: str = "", found: Sequence[Finding] = ()
    ) -> HostEvidence:
        host = HostEvidence(
            target.name, target.groups, target.policy, None, policy_path=target.policy_path
        )
        if snapshot.unreachable:
            return replace(host, reason=snapshot.unreachable, fix=fix)
        found = [*found, *self.doubts_of_policy(target)]
        node = str(target.data.get("gpuready_node") or snapshot.node)
        names = {"name": target.name, "groups": list(target.groups), "node": node}
        return replace(host, snapshot=snapshot.model_copy(update=names), doubts=tuple(found))

    def _prepare_to_save(self, names: Iterable[str]) -> None:
        if self.save:
            will_write("--save", [file_of(name, self.save) for name in names])
            saved_runs.make_writable_folder(self.save)

    def _request(self, target: Target, more: Request | None) -> Request:
        own: Request = {"time_limit": self.time_limit, "units": target.policy.unit_names}
        own["site_signatures"] = target.policy.logs.request
        return {**own, "gpuready": version(), **(more or {}), **self.more_for(target)}


def _within_limit(paths: list[Path], limit: Sequence[str], fleet: Collection[str]) -> list[Path]:
    """This reads each file once more, so that a fleet's snapshots are never all in memory."""
    if not limit:
        return paths

    def identify(path: Path) -> tuple[str, tuple[str, ...]]:
        saved = read_saved(path)
        return saved_runs.name_of(saved, fleet), tuple(saved.snapshot.groups)

    hosts = [Target(*each) for each in spread(identify, paths, workers_for(len(paths)))]
    chosen = {target.name for target in apply_limit(hosts, limit)}
    return [path for path, host in zip(paths, hosts, strict=True) if host.name in chosen]
