"""The policy's `rollout` section: how a host is emptied before a disruptive change."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from gpuready.policy.fields import (
    OPTIONAL_SECTION,
    Duration,
    LocalFile,
    Section,
    SplitIntoWords,
    Text,
    matching,
)

Words = Annotated[
    tuple[Annotated[Text, matching(r"[^\x00]+", "a word of a command")], ...], SplitIntoWords
]
ShellCommand = Annotated[str, matching(r"\s*[^\s\x00][^\x00]*", "a shell command")]
NodeName = Annotated[
    Text,
    matching(r"(\{host\}|\{short\}|\w)(\{host\}|\{short\}|[\w.-])*", "a name such as {short}.lan"),
]


class KubernetesDrain(Section):
    kubectl: Annotated[Words, Field(min_length=1)] = ("kubectl",)
    """The command on the controller, such as `k3s kubectl` or `oc`."""
    kubeconfig: LocalFile | None = None
    """The kubeconfig file. If not given, kubectl finds its own."""
    context: Text | None = None
    """The context to use. If not given, the kubeconfig's current one."""
    evict: bool = True
    """Evict pods, within their disruption budgets. `false` waits for them to finish."""
    delete_emptydir_data: bool = False
    """Also evict pods that have an emptyDir, which is then lost. Otherwise they are waited for."""


class SlurmDrain(Section):
    prefix: Words = ()
    """What goes before `scontrol` and `squeue` on the controller, such as `ssh head sudo`."""


class CommandsDrain(Section):
    drain: ShellCommand
    """Empties `$GPUREADY_NODE`, and ends when it is empty. Status 75 says that it is still busy."""
    resume: ShellCommand
    """Returns `$GPUREADY_NODE` to service."""
    is_drained: ShellCommand | None = None
    """Status 0 if `$GPUREADY_NODE` is out of service already, and 1 if not."""
    cordon: ShellCommand | None = None
    """For `quarantine`: closes `$GPUREADY_NODE` to new work, because of `$GPUREADY_REASON`."""


class DrainPolicy(Section):
    kubernetes: Annotated[KubernetesDrain | None, OPTIONAL_SECTION] = None
    """Drain with kubectl."""
    slurm: Annotated[SlurmDrain | None, OPTIONAL_SECTION] = None
    """Drain with scontrol."""
    commands: Annotated[CommandsDrain | None, OPTIONAL_SECTION] = None
    """Drain with the site's own shell commands, run on the controller."""
    node_name: NodeName | None = None
    """The node's name, in which `{host}` is the inventory's name and `{short}` its first part.
    The host data `gpuready_node` overrides it."""
    timeout: Duration = 1800
    """How long work may take to leave, in seconds or as `30m`. Then the host is deferred."""
    resume_timeout: Duration = 600
    """How long the cluster may take to see the node healthy again, in seconds or as `10m`."""

    @model_validator(mode="after")
    def _one_scheduler(self) -> Self:
        if sum(way is not None for way in (self.kubernetes, self.slurm, self.commands)) != 1:
            raise ValueError("expected exactly one of kubernetes, slurm and commands")
        return self


def _named_alone(value: Any) -> Any:
    """`drain: slurm` is short for `drain: {slurm: {}}`."""
    if not isinstance(value, str):
        return value
    if value.lower() not in ("kubernetes", "slurm"):
        raise ValueError("expected kubernetes, slurm, or a section with commands")
    return {value.lower(): {}}


class RolloutPolicy(Section):
    drain: Annotated[DrainPolicy | None, BeforeValidator(_named_alone), OPTIONAL_SECTION] = None
    """How to empty a host before a disruptive change. Without it, a busy host is deferred."""
