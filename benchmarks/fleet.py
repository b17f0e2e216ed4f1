"""The audit's speed and scale, as root: python -m benchmarks.fleet [PART...]

docs/speed.md has the method. The exit status is 1 if a target is missed.
"""

import compileall
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import gpuready
from benchmarks import contenders
from benchmarks.contenders import BIN, Probes
from benchmarks.eight_gpus import as_another_host, eight_gpu_recording
from benchmarks.measure import Run, measure, show
from benchmarks.served_fleet import ServedFleet, host_names, served_fleet
from benchmarks.targets import Target, report
from gpuready.collector.main import END

# To save minutes, Ansible is stopped once it has taken this many times as long.
ANSIBLE_PATIENCE = 40
STARTS = 15


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.recording = eight_gpu_recording()

    def start(self) -> Iterator[Target]:
        root = self.folder / "tree"
        (root / "etc/docker").mkdir(parents=True)
        (root / "etc/os-release").write_text('ID=debian\nVERSION_ID="13"\n')
        (root / "etc/docker/daemon.json").write_text('{"live-restore": true}\n')
        commands = ([BIN / "gpuready", "check", "--root", root], [BIN / "pyinfra", "--version"])
        in_turns = [[measure(command) for command in commands] for _ in range(STARTS)]
        ours, theirs = (_median(runs) for runs in zip(*in_turns, strict=True))
        assert " passed" in ours.stdout and theirs.status == 0, ours.stderr + theirs.stderr
        show("gpuready check --root", ours)
        show("pyinfra --version", theirs)
        yield "check --root against pyinfra --version", ours.wall / theirs.wall, "<=", 1

    def tools(self) -> Iterator[Target]:
        names, probes = host_names(20), Probes.of(self.recording)
        wanted = len(names) * len(probes)
        with self._fleet() as fleet:
            ours = self._audit(fleet, len(names))
            setting = (self.folder, fleet.ssh_config, names, probes)
            testinfra = measure(contenders.testinfra(*setting))
            assert testinfra.stdout.strip() == str(wanted), testinfra.stderr
            show(f"testinfra, {len(probes)} probes on 20 hosts", testinfra)
            ansible = measure(contenders.ansible(*setting), limit=ours.wall * ANSIBLE_PATIENCE)
            answered = ansible.stdout.count("\nok: ")
            # Stopping it fails the probes that are under way, at most one for each host.
            assert answered and ansible.stdout.count("\nfailed: ") <= len(names), ansible.stdout
            assert answered == wanted or ansible.wall > ours.wall * ANSIBLE_PATIENCE, ansible.stdout
            show(f"Ansible, {answered} of those {wanted} probes", ansible)
        yield "testinfra against gpuready", testinfra.wall / ours.wall, ">=", 2
        yield "Ansible, as far as it got, against gpuready", ansible.wall / ours.wall, ">=", 30

    def openssh(self) -> Iterator[Target]:
        with self._fleet() as fleet:
            ours = self._audit(fleet, 200)
            commands = fleet.sshd.commands
            theirs = measure(contenders.openssh(self.folder, fleet.ssh_config, host_names(200)))
            assert theirs.stdout.count(END) == 200, theirs.stderr
            show("OpenSSH, only collecting, 200 hosts", theirs)
        yield "gpuready against OpenSSH", ours.wall / theirs.wall, "<=", 1.3
        yield "remote commands per host", commands / 200, "<=", 1

    def live(self) -> Iterator[Target]:
        with self._fleet() as fleet:
            few, many = self._audit(fleet, 100), self._audit(fleet, 1000)
        yield "1,000 live hosts against 100", many.wall / few.wall, "<=", 11
        yield "MB for 1,000 live hosts", many.peak_mb, "<=", 500

    def saved(self) -> Iterator[Target]:
        # The short run is over in seconds, and a machine's speed drifts, so it runs twice.
        before, many, after = (self._judge_saved(count) for count in (1000, 10_000, 1000))
        few_seconds = (before.wall + after.wall) / 2
        yield "10,000 snapshots against 1,000", many.wall / few_seconds, "<=", 11
        yield "MB for 10,000 snapshots", many.peak_mb, "<=", 1000
        yield "share of the cores used", many.cpu / many.wall / (os.cpu_count() or 1), ">=", 0.9

    @contextmanager
    def _fleet(self) -> Iterator[ServedFleet]:
        with (
            tempfile.TemporaryDirectory(dir=self.folder) as folder,
            served_fleet(Path(folder), self.recording) as fleet,
        ):
            yield fleet

    def _audit(self, fleet: ServedFleet, count: int) -> Run:
        hosts = [",".join(host_names(count)), "--ssh-config", fleet.ssh_config]
        return self._check(f"gpuready check, {count:,} hosts", count, hosts)

    def _judge_saved(self, count: int) -> Run:
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            for number, name in enumerate(host_names(count)):
                text = as_another_host(self._saved_text, name, number)
                Path(folder, f"{name}.json").write_text(text)
            _drop_from_cache(Path(folder))
            return self._check(
                f"gpuready check, {count:,} snapshots",
                count,
                ["--snapshot", folder, "--max-age=none"],
            )

    @cached_property
    def _saved_text(self) -> str:
        return json.dumps(self.recording, indent=1)

    def _check(self, label: str, count: int, arguments: list[object]) -> Run:
        """With the terminal report and the JSON one, as in CI."""
        file = self.folder / "report.json"
        run = measure([BIN / "gpuready", "check", *arguments, "--format", f"json={file}"])
        assert run.stdout.endswith(f"hosts: {count} compliant\n"), run.stdout + run.stderr[-2000:]
        file.unlink()
        show(label, run)
        return run


def _drop_from_cache(folder: Path) -> None:
    """Or a small fleet would be read from memory, and a large one from a disk that is busy."""
    os.sync()
    for path in folder.iterdir():
        with path.open() as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _median(runs: tuple[Run, ...]) -> Run:
    middle = statistics.median_low(run.wall for run in runs)
    return next(run for run in runs if run.wall == middle)


def main(*parts: str) -> int:
    # As pip does when it installs a package.
    for folder in Path(gpuready.__file__).parent, *Path(gpuready.__file__).parent.glob("*/"):
        compileall.compile_dir(folder, quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch))
        chosen = parts or ("start", "tools", "openssh", "live", "saved")
        return report(target for part in chosen for target in getattr(bench, part)())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
