"""The kernel's and its modules' arguments, and the files that give them."""

import re
from typing import Match

from ..masks import MASK
from .withholding import Withhold, comment, without_comment_lines, without_comments

# Those that checks read, and the tuning by which hosts are compared.
_JUDGED_ARGUMENT = re.compile(
    r"(?i).*(?:iommu|cgroup|hugepage|blacklist|NVreg_).*|pci|pcie_\w+|(?:rd\.)?modules[-_]load"
    r"|module\.sig_enforce|numa\w*|memhp_default_state|BOOT_IMAGE|initrd|console|crashkernel"
    r"|mitigations|isolcpus|nohz_full|rcu_nocbs|idle|intel_pstate|lockdown|security|lsm"
    r"|amd_pstate|clocksource|tsc|preempt|rootfstype|earlycon|earlyprintk|nvme_core\.\w+"
)
_SWITCH = (
    r"r[ow]|quiet|splash|rhgb|single|debug|no[a-z_]{2,12}"
    r"|[\w.-]*(?:nvidia|nouveau|iommu|cgroup)[a-z_.-]*|module\.sig_enforce|\W+"
)
_SHELL_WORD = (
    r"then|else|fi|do|done|esac|in|set|export|eval|echo|boot|blscfg|(?:linux|initrd)"
    r"(?:16|efi)?|[\w./-]*-release|[\w./@+-]*(?:vmlinu|Image|initr|grubenv)[\w./+~-]*"
)
# A deploy names these if a new menu would lose them. A root on the network can hold a login.
_LOCAL_DISK = r"(?:root|resume)=(?:/dev/|(?:PART)?UUID=|LABEL=)[\w./-]+|rd\.(?:lvm\.lv|md\.uuid)=.*"
_KNOWN_WORD = re.compile("|".join((_SWITCH, _SHELL_WORD, _LOCAL_DISK)))
# Quotes, brackets and variables stay, so that a shell reads the same structure.
_PIECE = re.compile(
    r"""[\w.-]*NVreg_\w+=\\?"[^"\n]*"|GRUB_\w+(?![\w=])|\$\{?\w+(?::?[-+])?|\\."""
    r"""|(?P<word>[^\s"'`$\\;|&(){}<>\u201c\u201d]+)"""
)
_QUOTED = r""""(?:\\[\s\S]|[^"\\])*"|'[^']*'"""
_STATEMENT = re.compile(
    r"(?P<comment>(?<![^\s;])#[^\r\n]*)"
    r"|(?P<structure>(?<![^\s;])(?:if|elif|menuentry|submenu|function|unset|load_env)\b"
    r"(?:" + _QUOTED + r"""|\$\{[^}\n]*\}|[^;{"'#\n])*)"""
    r"|(?<![^\s;])(?:(?P<name>\w+)=)?(?P<value>(?:" + _QUOTED + r"|\\.|[^\s;])+)"
    r"|(?<=;)[^\s;]+"
)
_OPENS_A_STATEMENT = re.compile(r"(?:^|(?<!\\)\n|;|\b(?:set|export|then|else) )[ \t]*\Z")
# Such as `pt`, which a variable can give to an argument that is judged.
_SHORT_WORD = re.compile(r"""["']?[a-z]{1,8}["']?""")
_ENTRY_VARIABLE = re.compile(r"(?:GRUB_)?(?i:default)|\w+_entry|menuentry_id_option")
_ENTRY_FIELD = re.compile(r"title|version|linux|efi|initrd|machine-id|sort-key|id|default")
_LOADS_A_MODULE = re.compile(
    r"(?<!\S)(?:/usr)?(?:/bin/)?(?:true|false)\b|modprobe (?:-i|--ignore-install) [\w-]+"
    r"|[\w-]*(?:nvidia|nouveau)[a-z_-]*"
)
_MAKES_NODES = re.compile(
    r"mknod(?: +(?:-Z|-m ?\d+))*|/dev/nvidia[\w$%/{}-]*(?: c \d+ [\w$]+)?|nvidia-uvm"
    r"|nvidia-modprobe(?: +-[a-z](?:[ =]?\d+)?)*|ub-device-create|create-device-nodes"
)


def arguments(text: str, withhold: Withhold) -> str:
    def reduced(piece: Match[str]) -> str:
        word = piece.group("word")
        if not word or _KNOWN_WORD.fullmatch(word):
            return piece.group()
        name = re.match(r"([\w.-]+)=(?!=+$)", word)
        if not name:
            return withhold.outside(word, ())
        if _JUDGED_ARGUMENT.fullmatch(name.group(1)):
            return word
        return name.group() + withhold(word[name.end() :], name.group(1))

    return _PIECE.sub(reduced, text)


def command_line_file(text: str, withhold: Withhold) -> str:
    return arguments(without_comment_lines(text, "#"), withhold)


def grub_script(text: str, withhold: Withhold) -> str:
    """grub.cfg, or the settings that it is made from. Its conditions and menu titles stay."""
    conditions = re.findall(r"(?m)^[ \t]*(?:if|elif|set default)\b.*", text)
    tested = set(re.findall(r"\$\{?(\w+)", "".join(conditions)))

    def reduced(part: Match[str]) -> str:
        name, value = part.group("name", "value")
        if part.group("comment"):
            return comment(part.group())
        if part.group("structure"):
            return part.group()
        if not (name and _OPENS_A_STATEMENT.search(text, max(part.start() - 80, 0), part.start())):
            return arguments(part.group(), withhold)
        decides = name in tested and not re.search(r"[\s=]", value)
        if decides or _ENTRY_VARIABLE.fullmatch(name) or _SHORT_WORD.fullmatch(value):
            return part.group()
        return name + "=" + arguments(value, withhold)

    return _STATEMENT.sub(reduced, text)


def grub_environment(text: str, withhold: Withhold) -> str:
    def reduced(line: Match[str]) -> str:
        name, value = line.groups("")
        return name + (
            value if _ENTRY_VARIABLE.fullmatch(name[:-1]) else arguments(value, withhold)
        )

    return re.sub(r"(?m)^(?!#)(\w+=)?(.*)", reduced, without_comment_lines(text, "#"))


def loader_entry(text: str, withhold: Withhold) -> str:
    """A Boot Loader Specification entry, or loader.conf."""

    def reduced(line: Match[str]) -> str:
        lead, field, value = line.groups()
        if _ENTRY_FIELD.fullmatch(field):
            return line.group()
        return lead + (field + arguments(value, withhold) if field == "options" else MASK)

    return re.sub(r"(?m)^([ \t]*)([^\s#]\S*)([^\r\n]*)", reduced, without_comment_lines(text, "#"))


def modprobe_config(text: str, withhold: Withhold) -> str:
    def reduced(line: Match[str]) -> str:
        head, command, rest = line.groups()
        if command in ("alias", "blacklist", "softdep", "weakdep"):
            return head + without_comments(rest, withhold)
        if command in ("install", "remove"):
            return head + withhold.unless_matched(rest, _LOADS_A_MODULE)
        if command == "options" or re.search("nvidia|nouveau", head):
            return head + arguments(rest, withhold)
        return arguments(line.group(), withhold)

    directive = r"(?m)^([ \t]*([^\s#]+)(?:[ \t]|\\\n)*[^\s\\]*)((?:\\\n|.)*)"
    return re.sub(directive, reduced, without_comment_lines(text, "#"))


def module_list(text: str, withhold: Withhold) -> str:
    """Each line's module. Some lists take its arguments after it."""
    return re.sub(
        r"(?m)^([ \t]*[\w-]+(?=\s)|(?![ \t]*[#;]|[ \t]*[\w-]+$))(.*)",
        lambda line: line.group(1) + arguments(line.group(2), withhold),
        without_comment_lines(text),
    )


def loaded_modules(text: str, withhold: Withhold) -> str:
    """Their addresses would give away where the kernel lies in memory."""
    return re.sub(r" 0x[0-9a-f]+", "", text)


def node_commands(text: str, withhold: Withhold) -> str:
    """udev's rules, or rc.local."""
    return withhold.unless_matched(without_comment_lines(text, "#"), _MAKES_NODES)
