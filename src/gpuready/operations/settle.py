"""What follows the deploys of every run: the restarts, and then the reboot."""

from collections.abc import Iterator

from gpuready.operations import services
from gpuready.operations.boot import reboot
from gpuready.runner.context import Context
from gpuready.runner.steps import Change, last_step, step


def _put_in_effect(context: Context) -> Iterator[Change]:
    """What is on disk is in effect, as far as the operator allows.

    Services come before the reboot, so that a bad file is found while it can still be restored.
    """
    context.catch_up()
    yield from services.brought_up_to_date(context, will_reboot=reboot.will_happen(context))
    yield from reboot.if_needed(context)
    yield from _with_final_driver(context)


def _with_final_driver(context: Context) -> Iterator[Change]:
    """Such work may call for one more reboot."""
    known = len(context.agenda.cured_by_reboot)
    for changes in context.agenda.with_final_driver:
        context.catch_up()
        yield from changes()
    if any(reasons(context.snapshot) for reasons in context.agenda.cured_by_reboot[known:]):
        context.agenda.before_reboot.clear()
        yield from reboot.if_needed(context)


settled = last_step(_put_in_effect)

# The same in two steps, for a run that has a site's deploy between them.
in_effect = step(_put_in_effect)
audited = last_step(lambda context: iter(()))
