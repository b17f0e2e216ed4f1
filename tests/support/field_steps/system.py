"""Files, packages, services and logs."""

from tests.support import engines, logs
from tests.support.host import BOOTED_AT, NOW


def write(host, files):
    for path, text in files.items():
        host.write(path, text)


def write_at_boot(host, files):
    for path, text in files.items():
        host.write(path, text, mtime=BOOTED_AT + 20)


def write_now(host, files):
    for path, text in files.items():
        host.write(path, text, mtime=NOW - 60)


def append(host, files):
    for path, text in files.items():
        host.write(path, host.read(path) + text)


def link(host, links):
    for path, target in links.items():
        host.link(path, target)


def folders(host, by_path):
    for path in by_path:
        host.mkdir(path)
    modes(host, by_path)


def modes(host, by_path):
    for path, mode in by_path.items():
        host.path(path).chmod(int(mode, 8))


def mounts(host, lines):
    table = "".join(f"{line} 0 0\n" for line in ["/dev/vda1 / ext4 rw", *lines])
    table += host.read("/proc/mounts")
    write(host, {"/proc/mounts": table, "/proc/1/mounts": table})


def remove(host, patterns):
    host.remove(*patterns)


def programs(host, paths):
    host.program(*paths)


def packages(host, versions):
    """No version removes one."""
    for name, version in versions.items():
        host.package(name, version, "hold ok installed")


def commands(host, outputs):
    for name, output in outputs.items():
        host.command(name, output)


def probes(host, data):
    for name, value in data.items():
        host.probe(name, value)


def services(host, commands):
    """Enabled and running."""
    for unit, command in commands.items():
        host.unit(unit, f"[Service]\nExecStart={command}\n", enabled=True)


def daemons(host, lines):
    for line in lines:
        host.daemon(line.split()[0].rpartition("/")[2][:15], *line.split())


def disabled(host, unit):
    host.remove(f"/etc/systemd/system/multi-user.target.wants/{unit}")


def stopped(host, unit):
    host.stop_daemon(unit.removesuffix(".service")[:15])
    host.unit(unit, ActiveState="inactive", SubState="dead")


def kernel(host, lines):
    logs.kernel(host, *lines)


def failed(host, journals):
    for unit, lines in journals.items():
        if unit not in host.units:
            name = unit.removesuffix(".service")
            host.program(f"/usr/sbin/{name}")
            services(host, {unit: f"/usr/sbin/{name}"})
        if unit == "docker.service":
            engines.stop_docker(host, "failed")
        host.stop_daemon(unit.removesuffix(".service")[:15])
        logs.failed_service(host, unit, *lines)


def journal(host, journals):
    for program, lines in journals.items():
        logs.journal(host, program, *lines)


def setuid(host, path):
    host.write(path, "\x7fELF", mode=0o4755)
