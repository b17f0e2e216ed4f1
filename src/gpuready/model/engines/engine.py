"""What each engine's module answers, so that other code can ask all engines alike."""

import functools
import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from gpuready.collector.engine_table import ENGINES, Engine
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.engines.handlers import Handlers, LiveCri
from gpuready.model.engines.programs import Need
from gpuready.text.versions import Version


class EngineModel(NamedTuple):
    is_installed: Callable[[Snapshot], bool]
    version: Callable[[Snapshot], Version | None]
    compared_settings: Callable[[Snapshot], Mapping[str, Any]] = lambda host: {}
    """What `diff` compares between hosts. No free-form setting, which could hold a secret."""
    handlers: Callable[[Snapshot], Handlers | None] = lambda host: None
    """The CRI's, on disk. None where no file says."""
    live_cri: Callable[[Snapshot], LiveCri | None] = lambda host: None
    needs: Callable[[Snapshot], Iterable[Need]] = lambda host: ()
    """The programs that it calls to start a container."""
    data_folders: Callable[[Snapshot], Sequence[str]] = lambda host: ()
    """Where its settings move those of the table."""
    pivots_root: Callable[[Snapshot], bool] = lambda host: True
    """False where it is set up for a root in RAM, and starts containers without pivot_root."""
    uses_cdi: Callable[[Snapshot], bool] = lambda host: False
    labels_containers: Callable[[Snapshot], bool] = lambda host: False
    """For SELinux."""


@functools.cache
def model_of(name: str) -> EngineModel:
    """Each engine's module has a function `model`, which takes its row of the table."""
    engine = ENGINES[name]
    module = importlib.import_module(f"gpuready.model.engines.{engine.module}")
    model: EngineModel = module.model(engine)
    return model


def installed_engines(host: Snapshot) -> list[Engine]:
    return [engine for engine in ENGINES.values() if model_of(engine.name).is_installed(host)]
