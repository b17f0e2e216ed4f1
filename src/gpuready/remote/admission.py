"""Who may connect now: what keeps a wide run from swamping the controller or a jump host."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass

import gevent
from gevent.lock import Semaphore

LOGINS_AT_ONCE = 32
PATIENCE_SECONDS = 0.5
HOSTS_THROUGH_A_JUMP_HOST = 64
# By default, sshd starts to drop logins when ten are under way.
LOGINS_TO_A_JUMP_HOST = 8

_logins = Semaphore(LOGINS_AT_ONCE)


@dataclass(frozen=True)
class Jump:
    name: str
    is_shared: bool
    """Whether its hosts share one login to it, or each makes its own."""


@contextlib.contextmanager
def place_behind(jump: Jump | None) -> Iterator[None]:
    """Held for as long as the host is connected."""
    with _limit(jump.name, HOSTS_THROUGH_A_JUMP_HOST) if jump else contextlib.nullcontext():
        yield


@contextlib.contextmanager
def turn_to_log_in(jump: Jump | None) -> Iterator[None]:
    """Logins cost the controller time, and waits do not: a silent host gives up its turn."""
    if jump and not jump.is_shared:
        with _limit(jump.name, LOGINS_TO_A_JUMP_HOST):
            yield
        return
    with contextlib.ExitStack() as turn:
        turn.enter_context(_logins)

        def step_aside() -> None:
            # A login that is slow because the controller is busy must not let more in.
            gevent.idle()
            turn.close()

        timer = gevent.spawn_later(PATIENCE_SECONDS, step_aside)
        try:
            yield
        finally:
            timer.kill(block=False)


@functools.cache
def _limit(jump_host: str, size: int) -> Semaphore:
    return Semaphore(size)
