"""systemd's units and drop-ins."""

import re
from typing import Match

from ..masks import MASK
from . import commands
from .withholding import Withhold, without_comment_lines

_JUDGED = re.compile(
    r"After|Before|Wants|Requires|Requisite|BindsTo|PartOf|Upholds|Conflicts|(?:Wanted|Required)By"
    r"|Alias|Also|Type|Restart|KillMode|Delegate|Slice|EnvironmentFile|Device(?:Allow|Policy)"
    r"|(?:Default)?Limit[A-Z]+|Memory[A-Za-z]+|Allowed(?:CPUs|MemoryNodes)|TasksMax"
)
_ONE_TEXT = re.compile(r"Description|SetCredential\w*|StandardInput\w+")
_LOGICAL_LINE = re.compile(
    r"(?:(?:\\[^\r\n]|[^\r\n\\])*\\(?:\r\n|\n|\r)(?:[ \t]*[#;][^\r\n]*(?:\r\n|\n|\r))*)*[^\r\n]*"
)
_SETTING = re.compile(r"(?s)((?:[\s\\]|[#;][^\n]*\n)*([A-Za-z][\w-]*)[ \t]*=[ \t]*)(.*)")
_NO_SETTING = re.compile(r"[ \t]*(?:\[.*\]\s*|[#;].*)?")


def unit(text: str, withhold: Withhold) -> str:
    def reduced(line: Match[str]) -> str:
        setting = _SETTING.fullmatch(line.group())
        if setting:
            return setting.group(1) + value(setting.group(2), setting.group(3), withhold)
        if _NO_SETTING.fullmatch(line.group()):
            return line.group()
        return re.sub(r"[^\s\\](?:[^\r\n]*[^\r\n\\])?", MASK, line.group())

    # To systemd, a backslash at the end of a comment continues nothing.
    text = without_comment_lines(text).replace(MASK + "\\\n", MASK + "\n")
    return _LOGICAL_LINE.sub(reduced, text)


def value(key: str, text: str, withhold: Withhold) -> str:
    if _JUDGED.fullmatch(key):
        return text
    if key == "Environment":
        return commands.WORD.sub(lambda word: commands.assignment(word.group(), withhold), text)
    if key == "ExecStart":
        return commands.start_command(text, withhold)
    if key.startswith("Exec"):
        return commands.other_command(text, withhold)
    if _ONE_TEXT.fullmatch(key):
        return withhold.lines(text)
    # A policy may ask for some words of a list.
    return commands.WORD.sub(lambda word: withhold.lines(word.group()), text)
