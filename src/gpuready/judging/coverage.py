"""What the policy asks for, and no check judged, is unknown."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.findings import Finding, Outcome
from gpuready.judging.check import Check
from gpuready.model.absence import is_whole
from gpuready.policy.host import HostPolicy
from gpuready.policy.written import asked_keys

_WHOLE_TREE = "# Mount every file system of the image, /var too, or audit the running host."
_ASK_THE_CLUSTER = "# Pass --kubeconfig FILE. To judge only the host, pass --skip cluster."


@dataclass(frozen=True)
class Coverage:
    judges: Mapping[str, Sequence[str]]
    """The ids of the checks that judge each policy key."""
    includes_cluster: bool
    """Whether the run answers for the cluster's state too, and not only for the host's."""

    @classmethod
    def of(cls, checks: Iterable[Check], includes_cluster: bool) -> "Coverage":
        judges: dict[str, list[str]] = {}
        for check in checks:
            for key in check.judges:
                judges.setdefault(key, []).append(check.id)
        return cls(judges, includes_cluster)

    def asked(self, policy: HostPolicy) -> list[str]:
        return [key for key in asked_keys(policy) if key in self.judges]

    def enforce(
        self, findings: Mapping[str, Finding], host: Snapshot, asked: Sequence[str]
    ) -> dict[str, Finding]:
        """The findings by id, with `unknown` for each skip that leaves a demand open."""
        is_sparse = bool(asked) and _is_sparse(host)
        open_keys: dict[str, list[str]] = {}
        for key in asked:
            tied = [findings[id] for id in self.judges[key]]
            skips = [each for each in tied if each.outcome is Outcome.SKIP and not each.caused_by]
            is_open = len(skips) == len(tied) and not any(
                self._is_out_of_scope(each, host) for each in skips
            )
            # A sparse tree cannot even show that a check does not apply.
            for each in skips if is_sparse or is_open else ():
                open_keys.setdefault(each.id, []).append(key)
        fix = _WHOLE_TREE if is_sparse else ""
        unknowns = {id: _unjudged(findings[id], keys, fix) for id, keys in open_keys.items()}
        return {**findings, **unknowns}

    def unjudged(self, findings: Iterable[Finding], asked: Sequence[str]) -> tuple[str, ...]:
        """Of the keys asked, those on which none of these findings gives a verdict."""
        undecided = (Outcome.SKIP, Outcome.UNKNOWN)
        decided = {each.id for each in findings if each.outcome not in undecided} if asked else ()
        return tuple(key for key in asked if not any(id in decided for id in self.judges[key]))

    def _is_out_of_scope(self, skip: Finding, host: Snapshot) -> bool:
        """An image cannot show what runs, and is in no cluster. The summary names such keys."""
        if skip.needs_cluster:
            return not (self.includes_cluster and host.live)
        return skip.needs_live_host


def _is_sparse(host: Snapshot) -> bool:
    with suppress(Unknown):
        return not is_whole(host)
    return True


def _unjudged(finding: Finding, keys: Sequence[str], fix: str) -> Finding:
    why = "the cluster was not asked" if finding.needs_cluster else finding.message
    fix = fix or (_ASK_THE_CLUSTER if finding.needs_cluster else "")
    message = f"the policy asks for {', '.join(keys)}, which was not judged: {why}"
    return replace(finding, outcome=Outcome.UNKNOWN, message=message, fix=fix)
