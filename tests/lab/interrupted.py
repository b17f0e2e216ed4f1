"""gpuready's own command line, stopped at a chosen point: interrupted.py WHEN POINT ARGUMENTS...

A point is a script that runs under the host's lock: a number counts them, and other text is
looked for in them. WHEN is `during` or `after` it to be killed, or `announce` to print a line.
"""

import os
import signal
import sys

from gpuready.cli.main import main
from gpuready.remote import connection

when, point, *arguments = sys.argv[1:]
run_shell_command = connection.Host.run_shell_command
count = 0


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def counting(host, command, **options):
    global count
    script = options.get("_stdin", "")
    count += "flock" in script
    is_here = "flock" in script and (str(count) == point if point.isdigit() else point in script)
    if is_here and when == "during":
        connection.gevent.spawn_later(0.3, die)
    if is_here and when == "announce":
        print("at the point", file=sys.__stdout__, flush=True)
    result = run_shell_command(host, command, **options)
    if is_here and when != "announce":
        die()
    return result


connection.Host.run_shell_command = counting
status = main(arguments)
print(f"{count} points", file=sys.stderr)
sys.exit(status)
