"""apt's source lists and its configuration files."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gpuready.collector.encoding import has_bom
from gpuready.errors import Malformed

_TYPES = ("deb", "deb-src")
_NO = ("no", "false", "without", "off", "disable", "0")
_ONE_LINE = re.compile(r"(\S+)\s+(?:\[([^\]]*)\]\s*)?((?:\[[^\]]*\]|[^\s\[])+)\s+(\S+)(.*)")
_CONFIG_TOKEN = re.compile(
    r'"[^"\n]*"?|/\*[\s\S]*?(?:\*/|\Z)|//.*|#(?!clear\b).*|[{};]|(?:[^\s{};"/]|/(?![/*]))+'
)
MAX_SOURCES_PER_STANZA = 1000
MAX_CONFIG_DEPTH = 32


class Source(NamedTuple):
    path: str
    line: int
    url: str
    suite: str
    components: tuple[str, ...]
    signed_by: str | None
    """Key files or fingerprints with commas between them, or a whole armoured key."""
    type: str = "deb"

    @property
    def where(self) -> str:
        return f"{self.path}:{self.line}"


def parse_sources(text: str, path: str) -> list[Source]:
    """A .list or a .sources file, without what is disabled. Malformed where apt would stop."""
    if has_bom(text) and not path.endswith(".sources"):
        raise Malformed(path, "starts with a byte order mark, which apt takes for a type", 1)
    sources = list((_deb822 if path.endswith(".sources") else _one_line)(text, path))
    for source in sources:
        if source.type not in _TYPES:
            raise Malformed(path, f"type {source.type[:40]!r} is not known", source.line)
        if ":" not in source.url:
            raise Malformed(path, f"{source.url[:80]!r} is not a URL", source.line)
        if source.suite.endswith("/") == bool(source.components):
            problem = "takes no components" if source.components else "needs a component"
            raise Malformed(path, f"suite {source.suite[:80]!r} {problem}", source.line)
    return sources


def parse_config(text: str, settings: dict[str, list[str]]) -> None:
    """Applies one apt.conf file. Names are in lower case; a list's name ends in `::`."""
    scopes: list[str] = []
    words: list[str] = []
    for token in _CONFIG_TOKEN.findall(text):
        if token.startswith(("//", "/*", "#")) and token != "#clear":
            continue
        if token not in ("{", "}", ";"):
            words.append(token.strip('"'))
            continue
        if token == "{":
            scopes.append(words[0].lower() if words else "")
        elif words[:1] == ["#clear"]:
            tree = "".join(words[1:2]).lower()
            for name in [name for name in settings if f"{name}::".startswith(f"{tree}::")]:
                del settings[name]
        elif words and len(scopes) <= MAX_CONFIG_DEPTH:
            name = "::".join([*scopes, words[0].lower() if len(words) > 1 else ""])
            if name.endswith("::"):
                settings.setdefault(name, []).append(words[-1])
            else:
                settings[name] = [words[-1]]
        if token == "}" and scopes:
            scopes.pop()
        words = []


def _one_line(text: str, path: str) -> Iterator[Source]:
    for number, line in enumerate(text.split("\n"), 1):
        line = line.partition("#")[0].strip()
        if not line:
            continue
        match = _ONE_LINE.fullmatch(line)
        if not match:
            raise Malformed(path, f"{line[:80]!r} is not a source", number)
        kind, options, url, suite, components = match.groups("")
        keys = re.findall(r"(?:^|\s)signed-by=(\S+)", options)
        key = keys[-1].strip('"') if keys else None
        yield Source(path, number, url.strip('"'), suite, tuple(components.split()), key, kind)


def _deb822(text: str, path: str) -> Iterator[Source]:
    for number, fields in _stanzas(text):
        if "types" in fields and " ".join(fields.get("enabled", ())).lower() in _NO:
            continue
        for name in ("Types", "URIs", "Suites"):
            if not fields.get(name.lower()):
                raise Malformed(path, f"the entry has no {name}", number)
        types, urls, suites = fields["types"], fields["uris"], fields["suites"]
        if len(types) * len(urls) * len(suites) > MAX_SOURCES_PER_STANZA:
            raise Malformed(path, f"more than {MAX_SOURCES_PER_STANZA} sources in one", number)
        key = " ".join(fields.get("signed-by", ()))
        key = key if "BEGIN PGP" in key else ",".join(key.replace(",", " ").split())
        components = tuple(fields.get("components", ()))
        for kind in types:
            for url in urls:
                for suite in suites:
                    yield Source(path, number, url, suite, components, key or None, kind)


def _stanzas(text: str) -> Iterator[tuple[int, dict[str, list[str]]]]:
    """Each stanza's first line, and the words of its fields."""
    fields: dict[str, list[str]] = {}
    words: list[str] = []
    first = 0
    for number, line in enumerate([*text.split("\n"), ""], 1):
        if not line.strip("\r"):
            if fields:
                yield first, fields
            fields, words = {}, []
        elif line[0] in " \t":
            words += line.split()
        elif line[0] != "#":
            name, _, value = line.partition(":")
            first = first if fields else number
            words = fields[name.strip().lower()] = value.split()
