"""A local process with three pipes, for greenlets."""

import contextlib
import os
import shutil
import signal
from collections.abc import Mapping, Sequence

import gevent
from gevent import monkey
from gevent.event import Event
from gevent.fileobject import FileObjectPosix

_spawn = monkey.get_original("os", "posix_spawnp")


class Process:
    """gevent's Popen forks all of Python, which costs as much CPU as ssh's own login."""

    def __init__(
        self,
        argv: Sequence[str],
        environment: Mapping[str, str] | None = None,
        own_session: bool = False,
    ) -> None:
        loop = gevent.get_hub().loop
        loop.install_sigchld()
        stdin, to_stdin = os.pipe()
        from_stdout, stdout = os.pipe()
        from_stderr, stderr = os.pipe()
        self.stdin = FileObjectPosix(to_stdin, "wb")
        self.stdout = FileObjectPosix(from_stdout, "rb")
        self.stderr = FileObjectPosix(from_stderr, "rb")
        theirs = (stdin, stdout, stderr)
        try:
            self.pid = _start(argv, environment, theirs, own_session)
        except OSError:
            self.close_pipes()
            raise
        finally:
            for end in theirs:
                os.close(end)
        self.status: int | None = None
        self._ended, self._watcher = Event(), loop.child(self.pid)
        self._watcher.start(self._on_end)

    def wait(self, seconds: float | None = None) -> int | None:
        self._ended.wait(seconds)
        return self.status

    def terminate(self) -> None:
        if self.status is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, signal.SIGTERM)

    def close_pipes(self) -> None:
        for pipe in (self.stdin, self.stdout, self.stderr):
            with contextlib.suppress(OSError):
                pipe.close()

    def _on_end(self) -> None:
        self.status = os.waitstatus_to_exitcode(self._watcher.rstatus)
        self._watcher.stop()
        self._watcher.close()
        self._ended.set()


def _start(
    argv: Sequence[str],
    environment: Mapping[str, str] | None,
    streams: Sequence[int],
    own_session: bool,
) -> int:
    try:
        pid: int = _spawn(
            argv[0],
            argv,
            os.environ if environment is None else environment,
            file_actions=[(os.POSIX_SPAWN_DUP2, end, to) for to, end in enumerate(streams)],
            setsid=own_session,
            setsigdef=[signal.SIGPIPE],
        )
    except NotImplementedError:
        # A Python built for a glibc before 2.26, such as conda's, cannot ask for a session.
        if not (program := shutil.which(argv[0])):
            raise FileNotFoundError(argv[0]) from None
        return _start(["setsid", program, *argv[1:]], environment, streams, own_session=False)
    return pid
