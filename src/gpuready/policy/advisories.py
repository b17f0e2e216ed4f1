"""The policy's section for security advisories and end-of-life software."""

from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, ValidationInfo, WithJsonSchema

from gpuready.errors import InputError
from gpuready.policy.advisory_data import AdvisoryData, read_data, shipped_data
from gpuready.policy.fields import LowerCase, Section, existing_file


def _data_file(value: Any, info: ValidationInfo) -> AdvisoryData:
    if not isinstance(value, str):
        raise ValueError("expected the name of a file")
    try:
        return read_data(existing_file(value, info))
    except InputError as error:
        raise ValueError(str(error)) from None


Threshold = Annotated[Literal["critical", "high", "medium", "low", "never"], LowerCase]
Treatment = Annotated[Literal["fail", "warn", "ignore"], LowerCase]
DataFile = Annotated[AdvisoryData, PlainValidator(_data_file), WithJsonSchema({"type": "string"})]


class AdvisoriesPolicy(Section):
    fail_at: Threshold = "critical"
    """An advisory of this severity or worse fails."""
    warn_at: Threshold = "low"
    """An advisory of this severity or worse warns, unless it fails."""
    unconfirmed: Treatment = "ignore"
    """The outcome of an advisory whose affected versions the vendor has not confirmed."""
    engines: Treatment = "warn"
    """The outcome of an advisory of runc, containerd or Docker that is `warn_at` or worse."""
    end_of_life: Treatment = "warn"
    """The outcome of a driver branch that no longer gets fixes."""
    risky_features: Treatment = "warn"
    """The outcome of a toolkit feature that trusts an image's content."""
    max_age_days: Annotated[int, Field(ge=0)] = 90
    """Advisory data older than this, on the day of the snapshot, draws a warning."""
    data: DataFile | None = None
    """A TOML file that replaces the advisory data, relative to the policy file."""

    @property
    def known(self) -> AdvisoryData:
        return self.data or shipped_data()
