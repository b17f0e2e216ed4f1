"""What the real servers of the tests share: one log, and no process left behind."""

import subprocess


class Daemons:
    """A subclass starts its processes in `_start`."""

    def __init__(self, folder, environment=None):
        self.folder, self.environment, self._processes = folder, environment, {}

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in list(self._processes):
            self.stop(name)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def spawn(self, name, *argv):
        with open(self.folder / "log", "a") as log:
            self._processes[name] = subprocess.Popen(
                argv, env=self.environment, stdout=log, stderr=log
            )

    def stop(self, name):
        process = self._processes.pop(name)
        process.kill()
        process.wait()
