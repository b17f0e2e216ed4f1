"""Small files of the system's and of Slurm's."""

import re
from typing import Match

from ..masks import MASK
from .withholding import Withhold, comment, without_comment_lines, without_comments

_IDENTITY = r"ID|ID_LIKE|VERSION(?:_ID|_CODENAME)?|(?:PRETTY_)?NAME|SELINUX(?:TYPE)?"
_SLURM_KEY = re.compile(
    r"(?i)node(?:host)?name|gres(?:types)?|taskplugin|proctracktype|name|type|(?:multiple)?files?"
    r"|count|cores|cpus|flags|autodetect|constrain\w+|cgroup\w+|plugindir|plugstackconfig|authtype"
    r"|slurmdspooldir|slurm(?:d|ctld)parameters|(?:task)?(?:prolog|epilog)|realmemory|state"
)
_SLURM_PART = re.compile(
    r"(?P<comment>(?<!\\)#[^\r\n]*)|(?i:include)[ \t]+[^\s#]+"
    r'|(?P<lead>(?P<key>[\w.-]+)[ \t]*[-+]?=[ \t]*)(?P<value>"[^"\n]*"|(?:\\#|[^\s#\\])*)'
    r"|(?P<stray>[^\s#\\]+)"
)


def identity(text: str, withhold: Withhold) -> str:
    """os-release, or SELinux's config."""
    others = r"(?m)^(?![ \t]*(?:#|(?:{})=))[^\r\n]+".format(_IDENTITY)
    return re.sub(others, MASK, without_comment_lines(text, "#"))


def mount_table(text: str, withhold: Withhold) -> str:
    """fstab or /proc/mounts. A network file system's source and options can hold a login."""

    def reduced(line: Match[str]) -> str:
        fields = line.group().split()
        if len(fields) < 4:
            return line.group() if fields[2:] == ["swap"] else MASK
        if fields[2] in ("swap", "cgroup", "cgroup2"):
            return line.group()
        return " ".join([MASK, fields[1], fields[2], MASK, *fields[4:6]])

    return re.sub(r"(?m)^[ \t]*[^\s#]+[ \t][^#\r\n]*", reduced, without_comments(text, withhold))


def time_servers(text: str, withhold: Withhold) -> str:
    return re.sub(
        r"(?m)^([ \t]*(?:(?i:server|pool)[ \t]+\S+(?: iburst)?|NTP=.*|\[Time\]|#.*)?)([^\r\n]*)",
        lambda line: line.group(1) + withhold.lines(line.group(2)),
        without_comment_lines(text, "#"),
    )


def slurm_config(text: str, withhold: Withhold) -> str:
    def reduced(part: Match[str]) -> str:
        if part.group("comment"):
            return comment(part.group()).rstrip("\\")
        if part.group("key") and not _SLURM_KEY.fullmatch(part.group("key")):
            return part.group("lead") + withhold(part.group("value"), part.group("key"))
        # The rest of a list that goes on in this line.
        is_continued = text.endswith(("\\\n", "\\\r\n"), 0, part.start())
        return MASK if part.group("stray") and not is_continued else part.group()

    return _SLURM_PART.sub(reduced, text)
