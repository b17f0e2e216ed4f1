"""A Python that has already imported what every start of gpuready imports, and forks on request.

    python warm_python.py SOCKET                      serves until its stdin closes
    python warm_python.py SOCKET -m MODULE [WORD...]  or -c CODE: runs that in a fork

The fork gets the caller's streams, environment and folder, and ends as any Python does. It loads
pyinfra and patches for gevent by itself, and only where the program would.
"""

import _thread
import marshal
import os
import select
import signal
import socket
import sys

PRELOADED = ("gpuready.cli.main", "gpuready.cli.check", "gevent", "jinja2", "paramiko", "typeguard")


def call(path, words):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.connect(path)
        socket.send_fds(server, [marshal.dumps((words, dict(os.environ), os.getcwd()))], [0, 1, 2])
        status = int(server.recv(16))
    if status < 0:
        os.kill(os.getpid(), -status)
    sys.exit(status)


def serve(path):
    """Returns only in a fork, with the words that it is to run."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(path)
        listener.listen()
        print(flush=True)
        _preload()
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            with listener.accept()[0] as caller:
                if not os.fork():
                    listener.close()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    return _forked_for(caller)
    os.unlink(path)
    os.rmdir(os.path.dirname(path))
    os._exit(0)


def _preload():
    import functools
    import gc
    import importlib.metadata

    # gevent searches all installed packages twice for each module that it patches.
    importlib.metadata.entry_points = functools.cache(importlib.metadata.entry_points)
    for name in PRELOADED:
        importlib.import_module(name)
    importlib.import_module("gpuready.checks").builtin_checks()
    importlib.import_module("gpuready.remote.bundle")._packed_sources(False)
    gc.freeze()


def _forked_for(caller):
    request, streams, *_ = socket.recv_fds(caller, 1 << 20, 3)
    words, environment, folder = marshal.loads(request)
    if pid := os.fork():
        # A caller that was killed at its time limit takes the program with it.
        _thread.start_new_thread(lambda: caller.recv(1) or os.kill(pid, signal.SIGKILL), ())
        try:
            caller.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        finally:
            os._exit(0)
    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    return words


def run_as_main(flag, program, *arguments):
    import runpy

    sys.argv = [flag, *arguments]
    sys.path.insert(0, os.getcwd())
    if flag == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        exec(program, {"__name__": "__main__"})


if __name__ == "__main__":
    if sys.argv[2:]:
        call(sys.argv[1], sys.argv[2:])
    run_as_main(*serve(sys.argv[1]))
