"""Packs the collector's modules into one program for a host's own Python."""

import base64
import functools
import json
import zlib
from pathlib import Path

from gpuready import collector
from gpuready.collector import verify
from gpuready.collector.main import FAILED
from gpuready.evidence.request import Request, as_sent

_PACKAGE = "gpuready_collector"
_PROGRAM = """\
import base64, importlib.machinery, json, sys, zlib

SOURCES = json.loads(zlib.decompress(base64.b64decode("{sources}")).decode())

class Importer:
    def find_spec(self, name, path=None, target=None):
        if name in SOURCES:
            is_package = any(other.startswith(name + ".") for other in SOURCES)
            return importlib.machinery.ModuleSpec(name, self, is_package=is_package)
    def create_module(self, spec):
        return None
    def get_source(self, name):
        return SOURCES[name]
    def exec_module(self, module):
        exec(compile(SOURCES[module.__name__], module.__name__, "exec"), vars(module))

sys.meta_path.insert(0, Importer())
from {package}.main import main
main(json.loads({request}))
"""
# -I keeps modules in the login's folder from being imported as root. RHEL 8 has platform-python.
_SCRIPT = """\
main() {{
for python in python3 /usr/libexec/platform-python; do
command -v "$python" >/dev/null || continue
exec "$python" -I -S -B - <<'GPUREADY'
{program}
GPUREADY
done
echo '{failed} the host has no python3; the collector needs Python 3.6 or newer'
}}
main
"""
_PHASES = 3


def collector_program(request: Request) -> str:
    """ASCII Python source that prints one snapshot, and writes nothing on the host."""
    return _PROGRAM.format(
        sources=_packed_sources(_starts_containers(request)),
        package=_PACKAGE,
        request=ascii(as_sent(request)),
    )


def collector_script(request: Request) -> str:
    """For `sh -s`: finds the host's Python, and runs the program once all of it has arrived."""
    return _SCRIPT.format(program=collector_program(request), failed=FAILED)


def most_seconds(request: Request) -> int:
    """How long the collector takes if every phase runs into the time limit."""
    sampling = request.get("sample_seconds", 0)
    limits = _PHASES + bool(sampling)
    limits += verify.SMOKE_LIMITS * ("smoke_image" in request) + verify.LIMITS * (
        "verify" in request
    )
    burn_in = request.get("verify", {}).get("duration", 0)
    return int(limits * request.get("time_limit", 30) + sampling + burn_in)


def _starts_containers(request: Request) -> bool:
    return "verify" in request or "smoke_image" in request


@functools.cache
def _packed_sources(with_verify: bool) -> str:
    folder = Path(collector.__file__).parent
    sources = {}
    for path in sorted(folder.rglob("*.py")):
        name = ".".join((_PACKAGE, *path.relative_to(folder).with_suffix("").parts))
        if with_verify or not path.is_relative_to(folder / "verify"):
            sources[name.removesuffix(".__init__")] = path.read_text("utf-8")
    return base64.b64encode(zlib.compress(json.dumps(sources).encode())).decode()
