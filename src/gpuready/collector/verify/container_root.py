"""A container's file system without an image: nearly empty, with the host's Python bound in.

No library of the driver is among the mounts, so CUDA works only if the toolkit brings it.
"""

import ctypes
import os
import sys
import tarfile
from typing import Any, List, Tuple

from .worker import program

_HOME = "/gpuready"
_PROGRAM = _HOME + "/program.py"
# What the driver's libraries link to, and Python may not.
_SYSTEM_LIBRARIES = ("libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1")


class ContainerRoot:
    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        for name in _SYSTEM_LIBRARIES:
            ctypes.CDLL(name)
        libraries = {
            os.path.basename(path): os.path.realpath(path)
            for path in _loaded_libraries()
            if path.startswith("/") and "lib-dynload" not in path
        }
        loader = next((name for name in libraries if name.startswith(("ld-", "ld64."))), None)
        if loader is None:
            raise OSError("{} uses no dynamic loader".format(sys.executable))
        python, standard_library = os.path.realpath(sys.executable), os.path.dirname(os.__file__)
        self.mounts: List[Tuple[str, str]] = [
            (python, python),
            (standard_library, os.path.realpath(standard_library)),
            *((path, "{}/lib/{}".format(_HOME, name)) for name, path in sorted(libraries.items())),
        ]
        """The host's path and the container's, all read-only."""
        start = ["{}/lib/{}".format(_HOME, loader), "--library-path", _HOME + "/lib"]
        self._command = [*start, python, "-I", "-S", "-B", _PROGRAM]
        self._files = {
            _PROGRAM: program("in_container(sys.argv[2:], float(sys.argv[1]))"),
            # The toolkit brings the loader's cache up to date only where there is one.
            "/etc/ld.so.cache": "",
            "/etc/ld.so.conf": "include /etc/ld.so.conf.d/*.conf\n",
        }

    def command(self, uuids: List[str], time_limit: float) -> List[str]:
        return [*self._command, str(time_limit), *uuids]

    def folder(self, name: str) -> str:
        """One for each container, since the toolkit writes to it."""
        root = os.path.join(self._scratch, name, "rootfs")
        for path, text in self._files.items():
            os.makedirs(os.path.dirname(root + path), exist_ok=True)
            with open(root + path, "w") as file:
                file.write(text)
        return root

    def archive(self, name: str) -> str:
        path = os.path.join(self._scratch, name + ".tar")
        with tarfile.open(path, "w") as archive:
            archive.add(self.folder(name), ".")
        return path


def _loaded_libraries() -> List[str]:
    """By the names that they were asked for, which /proc/self/maps does not keep."""
    paths = []

    def note(info: Any, size: int, data: int) -> int:
        paths.append(os.fsdecode(info[1] or b""))  # dlpi_name
        return 0

    kinds = (ctypes.POINTER(ctypes.c_char_p), ctypes.c_size_t, ctypes.c_void_p)
    ctypes.PyDLL(None).dl_iterate_phdr(ctypes.CFUNCTYPE(ctypes.c_int, *kinds)(note), None)
    return paths
