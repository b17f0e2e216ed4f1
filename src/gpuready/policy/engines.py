"""The policy's section for container engines."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, create_model, field_validator, model_validator

from gpuready.collector.engine_table import ENGINES, Engine
from gpuready.policy.fields import OPTIONAL_SECTION, LowerCase, OneOrMany, Section, Text
from gpuready.text.yaml_file import NestedValueError


class DockerPolicy(Section):
    install: bool = False
    """Install the distribution's Docker if the host has none."""
    settings: dict[str, Any] = Field(default_factory=dict)
    """More daemon.json settings. Objects are merged into the host's, and lists are added to."""
    exact_settings: dict[str, Any] = Field(default_factory=dict)
    """Settings that replace the host's whole value, such as `insecure-registries: []`."""
    absent_settings: Annotated[tuple[Text, ...], OneOrMany] = ()
    """Keys to remove from daemon.json. `log-opts.tag` removes one member of an object."""

    @model_validator(mode="after")
    def _each_key_asks_for_one_thing(self) -> Self:
        for key, value in self.settings.items():
            if value == []:
                raise NestedValueError(
                    ("settings", key),
                    "an empty list adds nothing; to empty the host's, move it to exact_settings",
                )
            if key in self.exact_settings:
                raise NestedValueError(("exact_settings", key), "is also in settings")
        for name in self.absent_settings:
            if problem := self._why_not_absent(name):
                raise NestedValueError(("absent_settings",), f"{name} {problem}")
        return self

    def _why_not_absent(self, name: str) -> str | None:
        key, _, member = name.partition(".")
        if name in ("default-runtime", "runtimes", "runtimes.nvidia", "features.cdi"):
            return "is gpuready's to set"
        if key in self.exact_settings or (member and key in self.absent_settings):
            return f"is already decided by {key}"
        added = self.settings.get(key)
        is_beside_it = member and isinstance(added, dict) and member not in added
        return None if added is None or is_beside_it else "is also in settings"

    @field_validator("settings", "exact_settings")
    @classmethod
    def _as_dockerd_takes_them(cls, settings: dict[str, Any]) -> dict[str, Any]:
        if "default-runtime" in settings:
            raise NestedValueError(("default-runtime",), "set engines.default_runtime instead")
        for key, value in settings.items():
            if value is None:
                raise NestedValueError((key,), "has no value")
        options = settings.get("log-opts")
        if not isinstance(options, dict):
            return settings
        # dockerd refuses to start unless these are strings.
        as_strings = {k: v if isinstance(v, str) else str(v).lower() for k, v in options.items()}
        return settings | {"log-opts": as_strings}


class InstallableEnginePolicy(Section):
    install: bool = False
    """Install the distribution's package if the host lacks this engine."""


class InstalledEnginePolicy(Section):
    """An engine that comes with its cluster, and that gpuready does not install."""


def _key(engine: Engine) -> Any:
    usual = InstallableEnginePolicy if engine.distribution_packages else InstalledEnginePolicy
    section = {"docker": DockerPolicy}.get(engine.name, usual)
    return Annotated[section | None, OPTIONAL_SECTION], Field(None, description=engine.purpose)


if TYPE_CHECKING:

    class _KeyForEachEngine(Section):
        def __getattr__(self, engine: str) -> Any: ...

else:
    _KeyForEachEngine = create_model(
        "_KeyForEachEngine",
        __base__=Section,
        **{name: _key(engine) for name, engine in ENGINES.items() if engine.purpose},
    )


class EnginesPolicy(_KeyForEachEngine):
    default_runtime: Annotated[Literal["nvidia", "runc"], LowerCase] | None = None
    """The default runtime of the engines named here, except Podman. Left as found when not given.
    For CRI-O, `runc` also allows crun."""

    @model_validator(mode="before")
    @classmethod
    def _can_be_deployed(cls, data: Any) -> Any:
        for name, engine in ENGINES.items():
            if isinstance(data, dict) and name in data and not engine.purpose:
                raise NestedValueError(
                    (name,),
                    f"{engine.title} is checked without being named here, and is not deployed to",
                )
        return data

    @model_validator(mode="after")
    def _one_distribution(self) -> Self:
        if self.k3s and self.rke2:
            raise NestedValueError(("rke2",), "a host runs k3s or RKE2, not both")
        return self

    @property
    def named(self) -> list[str]:
        return [name for name, value in self if isinstance(value, Section)]

    @property
    def take_a_cgroup_driver(self) -> bool:
        """Whether `cgroup.driver` is set for any of them."""
        return bool(self.docker or self.containerd or self.crio)

    @property
    def rancher(self) -> str | None:
        """`k3s` or `rke2`, which are configured alike."""
        return "k3s" if self.k3s else "rke2" if self.rke2 else None
