"""The policy's `packages` section: how hosts reach their package sources."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote

from pydantic import Field, SecretStr, field_validator, model_validator

from gpuready.collector.encoding import decoded
from gpuready.policy.fields import Duration, LocalFile, LowerCase, OneOrMany, Section, matching
from gpuready.text.yaml_file import NestedValueError

Url = Annotated[str, matching(r"(https?|file):/[!-~]+", "an http, https or file URL")]
HostName = Annotated[str, matching(r"[\w.:-]+", "a host, a domain or an address")]

_PROXY = re.compile(
    r"(?P<scheme>https?)://(?:(?P<user>[\w.~%-]+)(?P<password>:[\w.~%!$&'()*+,;=-]*)?@)?"
    r"(?P<place>(?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d{1,5})?)/?",
    re.ASCII,
)
_MAX_PASSWORD_BYTES = 1024


class Mirror(Section):
    """A flat apt repository, or a dnf repository, that stands in for the publisher's."""

    url: Url
    """The repository's address. gpuready fills in `{distro}`, `{major}`, `{arch}`, `{format}` and
    `{package_arch}` for each host, as in `rhel9`, `9`, `sbsa`, `rpm` and `aarch64`."""
    key: LocalFile
    """A file with the repository's public keys, armoured or binary. Relative to the policy."""
    signed: Annotated[Literal["packages", "metadata"], LowerCase] = "packages"
    """What the key has signed in a dnf repository. apt always checks the metadata."""


class PackagesPolicy(Section):
    proxy: SecretStr | None = None
    """`http://[USER[:PASSWORD]@]HOST:PORT`, for gpuready's own downloads. It is never written to
    a host, and a proxy in the host's apt or dnf settings comes first."""
    proxy_password_file: LocalFile | None = None
    """A file with the password of the proxy's user, to keep it out of the policy."""
    no_proxy: Annotated[tuple[HostName, ...], OneOrMany] = ()
    """Hosts and domains that are reached directly."""
    epel_mirror: Mirror | None = None
    """A mirror to use in place of EPEL, which has DKMS for RHEL, Rocky and AlmaLinux."""
    lock_timeout: Annotated[Duration, Field(le=86400)] = 600
    """How long to wait for the package manager's lock, in seconds or as `10m`."""

    @field_validator("proxy", mode="before")
    @classmethod
    def _is_a_url(cls, proxy: Any) -> Any:
        if not (isinstance(proxy, str) and _PROXY.fullmatch(proxy)):
            raise ValueError(
                "expected http://[USER[:PASSWORD]@]HOST:PORT, with any of @:/#? in the login"
                " percent-encoded"
            )
        return proxy

    @model_validator(mode="after")
    def _password_has_a_user(self) -> Self:
        if self.proxy_password_file:
            parts = _PROXY.fullmatch(self.proxy.get_secret_value()) if self.proxy else None
            if not parts or not parts["user"] or parts["password"]:
                message = "it needs a proxy with a user and no password: http://USER@HOST:PORT"
                raise NestedValueError(("proxy_password_file",), message)
            self._password()
        return self

    def proxy_url(self) -> str | None:
        """With its password."""
        if self.proxy is None:
            return None
        url = self.proxy.get_secret_value()
        return url.replace("@", f":{self._password()}@") if self.proxy_password_file else url

    def _password(self) -> str:
        assert self.proxy_password_file
        try:
            with self.proxy_password_file.open("rb") as file:
                raw = file.read(_MAX_PASSWORD_BYTES + 1)
        except OSError as error:
            raise NestedValueError(("proxy_password_file",), str(error.strerror)) from None
        lines = [line for line in decoded(raw, "surrogateescape").splitlines() if line]
        if len(lines) != 1 or len(raw) > _MAX_PASSWORD_BYTES:
            message = f"expected one line of at most {_MAX_PASSWORD_BYTES} bytes"
            raise NestedValueError(("proxy_password_file",), message)
        return quote(lines[0], safe="", errors="surrogateescape")
