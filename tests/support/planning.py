"""Plans the real deploys for a test host. Any command that would reach a host is an error."""

from unittest import mock

from pyinfra.api import Config, Inventory, State

from gpuready.rollout import deploys
from gpuready.runner.consent import Consent
from gpuready.runner.context import Context
from gpuready.runner.session import Session


def planning_context(fake, policy=None, **consent):
    """It reads the test host's files, and keeps its events in `events`."""
    state = State(Inventory((["gpu01"], {})), Config(), check_for_changes=False)
    host, events = state.inventory.get_host("gpu01"), []
    host.run_shell_command = mock.Mock(side_effect=AssertionError("a plan ran a command"))
    session = Session(host, fake.policy(policy), Consent(**consent), events.append)

    def read(path):
        file = fake.path(path)
        return file.read_bytes().decode(errors="surrogateescape") if file.exists() else None

    session.files.read = read
    context = Context(session)
    context.session, context.events = session, events
    return context


def preview(context):
    deploys.preview(context.session)
    assert "internal error" not in str(context.events), context.events


def plan(fake, policy, **consent):
    """The events, in order."""
    context = planning_context(fake, policy, **consent)
    with mock.patch(
        "gpuready.runner.session.take_snapshot",
        lambda _, request, before_unpacking: fake.snapshot(units=request["units"]),
    ):
        preview(context)
    return context.events


def summaries(events, kind="change"):
    return [event.summary for event in events if event.kind == kind]
