"""apt's and dnf's sources and settings."""

import re
from typing import List, Match

from ..masks import MASK
from .urls import url
from .withholding import Withhold, comment, without_comment_lines

_SOURCE_LINE = re.compile(r"([ \t]*deb\S*[ \t]+(?:\[[^\]]*\][ \t]*)?)(cdrom:.*|\S*)(.*)")
_SOURCE_FIELD = re.compile(r"(?i)types|suites|components|signed-by|enabled|architectures")
_DNF_KEY = re.compile(
    r"enabled|gpgcheck|exclude(?:pkgs)?|plugins|locklist|stream|state|apply_updates"
)
_DNF_URL_KEY = re.compile(r"baseurl|gpgkey|metalink|mirrorlist")
_UPGRADE_SETTING = re.compile(
    r"(?i)apt::periodic|unattended-upgrade::(?:allowed-origins|origins-pattern|package-blacklist)"
)
_APT_TOKEN = re.compile(
    r'"[^"\n]*"?|/\*[\s\S]*?(?:\*/|\Z)|(?://|#(?!clear\b))[^\r\n]*'
    r'|[{};]|(?:[^\s{};"/]|/(?![/*]))+'
)
_MAX_SCOPES = 40


def apt_list(text: str, withhold: Withhold) -> str:
    def reduced(line: Match[str]) -> str:
        entry, remark = line.groups("")
        source = _SOURCE_LINE.fullmatch(entry)
        if source:
            entry = source.group(1) + _urls(source.group(2), withhold) + source.group(3)
        elif not re.match(r"(?i)\s*<(?:!doctype html|html)>\s*$", entry):
            entry = re.sub(r"[^\s]+", lambda word: url(word.group(), withhold), entry)
        return entry + comment(remark)

    return re.sub(r"(?m)^([^#\r\n]*)(#[^\r\n]*)?", reduced, text)


def apt_sources(text: str, withhold: Withhold) -> str:
    """The deb822 format."""

    def reduced(field: Match[str]) -> str:
        name, colon, value = field.groups()
        if not colon:
            return _masked_lines(field.group())
        if name.strip().lower() == "uris":
            return name + colon + _urls(value, withhold)
        return name + colon + (value if _SOURCE_FIELD.match(name) else _masked_lines(value))

    field = r"(?m)^(?![#\r\n])([\w -]*)(:?)(.*(?:\n[ \t#].*)*)"
    return re.sub(field, reduced, without_comment_lines(text, "#"))


def apt_config(text: str, withhold: Withhold) -> str:
    scopes: List[str] = []
    words: List[str] = []

    def reduced(match: Match[str]) -> str:
        token = match.group()
        if token.startswith("/*"):
            return "/*" + _masked_lines(token[2:].replace("*/", "")) + "*/" * token.endswith("*/")
        if token.startswith(("//", "#")) and token != "#clear":
            return comment(token, token[:1] if token[0] == "#" else "//")
        if token in ("{", "}", ";"):
            scopes[:] = scopes[:-1] if token == "}" else scopes
            scopes.extend((words or [""])[:1] if token == "{" else ())
            words.clear()
            return token
        is_name = not token.startswith('"') and words[:1] in ([], ["#clear"])
        is_judged = _UPGRADE_SETTING.match("::".join(scopes[:_MAX_SCOPES] + words[:1]))
        words.append(token)
        return token if is_name or is_judged else '"' + MASK + '"'

    return _APT_TOKEN.sub(reduced, text)


def dnf_config(text: str, withhold: Withhold) -> str:
    """dnf.conf, a .repo file, or a plug-in's or a module's settings."""

    def reduced(setting: Match[str]) -> str:
        lead, key, value = setting.groups("")
        if not key:
            return _masked_lines(setting.group())
        key = key.rstrip()
        if not re.fullmatch(r"[\w.-]+", key):
            return lead.replace(key, MASK) + _masked_lines(value)
        if _DNF_URL_KEY.fullmatch(key):
            return lead + _urls(value, withhold)
        return lead + (value if _DNF_KEY.fullmatch(key) else _masked_lines(value))

    setting = (
        r"(?m)^([ \t]*([^\s=#;\[][^=\n]*)=)"
        r"(.*(?:(?:\n(?:[#;].*|\r?))*\n[ \t]+[^\s\[].*)*)"
        r"|^(?![ \t]*(?:[#;]|\[.*\])).+"
    )
    text = re.sub(r"(?m)^([ \t]*\[[^\]\n]*\][ \t]*[#;])[^\r\n]+", r"\1" + MASK, text)
    return re.sub(setting, reduced, without_comment_lines(text))


def _urls(text: str, withhold: Withhold) -> str:
    return re.sub(r'(?<![^\s,"])[^\s,"#;][^\s,"]*', lambda word: url(word.group(), withhold), text)


def _masked_lines(text: str) -> str:
    """Comment lines are masked already, and must stay comments."""
    return re.sub(
        r"(?m)^([ \t]*)(?![#;](?:{}|[^\w\n]*$))\S[^\r\n]*".format(MASK), r"\1" + MASK, text
    )
