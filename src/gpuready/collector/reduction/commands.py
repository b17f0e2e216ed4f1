"""Command lines and variables, in units, environment files and running daemons."""

import posixpath
import re
from typing import Iterator, List, Match, Sequence

from ..engine_table import DAEMON_PROGRAMS
from ..masks import MASK
from ..redact import redact
from .urls import url
from .withholding import Span, Withhold, without_comment_lines

GPU_WORDS = re.compile(
    r"\b(?:docker|podman|nvidia-container-cli|dcgm-exporter|cgcreate)(?=\s)"
    r"|--(?:cgroup-conf|cgroups-path|gpu-memory|no-opengl|no-nvidia-driver)\b"
    r"""|--(?:gpus|cgroup-parent|collectors)[= ]+["']*[\w/=.,:-]+"""
    r"""|--device-cgroup-rule[= ]+["']?c \d+:[\d*]+"""
    r"|\bNVIDIA_(?:VISIBLE_DEVICES|GPU_MEMORY\w*|MEMORY_LIMIT_MB)=[\w,.:-]*"
    r"|/sys/(?:fs/cgroup|class/nvml)/[\w./*@-]*|-g devices:|device-plugins/nvidia\.sock"
)
# dockerd takes these as flags, and most of them in daemon.json too.
DOCKER_SETTINGS = (
    "bip6?|bridge|cgroup-parent|containerd|data-root|default-(?:cgroupns|ipc)-mode|dns|ip"
    "|default-(?:runtime|shm-size|gateway(?:-v6)?|ulimits?|address-pools?)|exec-(?:root|opts?)"
    "|firewall-backend|fixed-cidr(?:-v6)?|host-gateway-ips?|log-(?:driver|format|level)"
    "|storage-driver|cdi-spec-dirs?|insecure-registr(?:y|ies)|features?"
)

_DAEMON = re.compile(
    "|".join(DAEMON_PROGRAMS) + r"|kubelet|kubelite|k3s|rke2|slurmd|nvidia-[a-z-]+|nv-fabricmanager"
)
_JUDGED_WORDS = re.compile(
    r"(?:^[-@+!:|]*/[\w/]*)?\bswapoff\s+(?:-a|--all)\b|^[-@+!:|]*/[\w./+-]*|" + GPU_WORDS.pattern
)
_SUBCOMMANDS = ("server", "agent", "daemon")
_SETTING_FLAG = re.compile(
    DOCKER_SETTINGS + r"|add-runtime|cgroup-(?:driver|manager)|feature-gates|reserved-cpus"
    r"|(?:cpu|memory|topology)-manager-policy|(?:kube|system)-reserved"
)
_PATH_FLAG = re.compile(
    r"[cdfH]|host|config(?:-file|-dir)?|(?:root|data|hooks)-dir|conmon|container-runtime-endpoint"
    r"|(?:bootstrap-)?kubeconfig|client-ca-file|resolv-conf|image-credential-provider-[a-z-]+"
)
# Other programs take a login with some of these.
_DAEMONS_OWN_FLAG = re.compile(r"[NFblsu]|user|conf")
_NAMED_ITEM_FLAG = re.compile(r"label|(?:log|storage|cluster-store)-opt|e|env")
# slurmd's switches can be written together, with a flag that takes a value last.
_SWITCHES = re.compile(r"-[bcDFMsvZ]+[dfLNn]?")
_LONG_FLAG = re.compile(r"--[\w.-]+|-multiuser-server|-config")
_PATH = re.compile(
    r"(?:(?:unix|fd)://|[/%$])[\w%${}./@+,:-]*|tcp://[\w.:\[\]-]*|[\w./-]+\.(?:json|toml|conf|ya?ml)"
)
_REFERENCE = re.compile(r"\$+\w+|\$\{\w+\}|[#;]" + MASK + r"|\W*")
_JUDGED_VARIABLE = re.compile(
    r"PATH|(?:NVIDIA|CUDA)_VISIBLE_DEVICES|K3S_DEFAULT_RUNTIME"
    r"|CONTAINER_(?:DEFAULT_RUNTIME|CGROUP_MANAGER)"
)
_PATH_VARIABLE = re.compile(
    r"(?:KUBELET|CRIO|CONTAINER|XDG|NVIDIA|CUDA|NVCDI)_\w+|SLURM_CONF|K3S_DATA_DIR"
    r"|\w*(?:CONF(?:IG)?(?:_FILE|_PATH)?|_DIR|_ROOT)"
)
_FLAGS = re.compile(r"(?:\s|\\\r?\n|\$\{?\w+\}? )*--?[a-zA-Z]")
_QUOTED = r""""(?:\\[\s\S]|[^"\\])*"|'(?:\\[\s\S]|[^'\\])*'"""
# Inside a variable's own quotes.
_ESCAPED_QUOTES = r'\\"[^"\\]*\\"'
WORD = re.compile(r"(?:" + _QUOTED + "|" + _ESCAPED_QUOTES + r"|\\[^\r\n]|[^\s\\])+")
_ASSIGNMENT = re.compile(
    r"^([ \t]*(?:export[ \t]+)?([A-Za-z_]\w*)[ \t]*=[ \t]*)"
    r"""((?:"(?:\\[\s\S]|[^"\\])*"|'[^']*')?(?:\\\r?\n|[^\r\n])*)"""
    r"""|^[ \t]*[^\s#;][^\r\n]*""",
    re.MULTILINE,
)


def arguments(argv: Sequence[str], withhold: Withhold) -> List[str]:
    """A running daemon's."""
    program = [WORD.sub(_Words(withhold).in_text, argv[0])] if argv else []
    words = _Words(withhold, is_daemons=True, has_program=True)
    return program + [words.reduced(word) for word in argv[1:]]


def start_command(command: str, withhold: Withhold) -> str:
    """An ExecStart=, from which checks read a daemon's flags, also behind a wrapper."""
    words, gpu_words = _Words(withhold), [match.span() for match in GPU_WORDS.finditer(command)]
    pieces, copied, passed = [], 0, 0
    for word in WORD.finditer(command):
        while passed < len(gpu_words) and gpu_words[passed][1] <= word.start():
            passed += 1
        kept = list(_within(word.span(), gpu_words, passed))
        reduced = words.in_text(word)
        if kept and reduced != word.group():
            reduced = withhold.outside(word.group(), kept)
        pieces += [command[copied : word.start()], reduced]
        copied = word.end()
    return "".join(pieces) + command[copied:]


def other_command(command: str, withhold: Withhold) -> str:
    """Its program, and its words about GPUs and swap."""
    return withhold.unless_matched(command, _JUDGED_WORDS)


def flags(text: str, withhold: Withhold) -> str:
    """A daemon's flags alone, as a variable or a file gives them."""
    return WORD.sub(_Words(withhold, is_daemons=True, has_program=True).in_text, text)


def flag_value(name: str, value: str, withhold: Withhold, is_daemons: bool = True) -> str:
    name = name.replace("_", "-")
    if _SETTING_FLAG.fullmatch(name) or (_PATH_FLAG.fullmatch(name) and _PATH.fullmatch(value)):
        return value
    if is_daemons and _DAEMONS_OWN_FLAG.fullmatch(name):
        return re.sub(r"\S+", lambda word: _node_setting(word.group(), withhold), value)
    if name == "kubelet-arg":
        return kubelet_argument(value, withhold)
    if name == "registry-mirror":
        return url(value, withhold)
    if _REFERENCE.fullmatch(value):
        return value
    if _NAMED_ITEM_FLAG.fullmatch(name) and "\n" not in value:
        return withhold.after_name(value)
    return withhold.lines(value, name)


def kubelet_argument(item: str, withhold: Withhold) -> str:
    """name=value, as k3s and RKE2 hand it on."""
    name, equals, value = item.partition("=")
    return name + equals + flag_value(name.lstrip("-"), value, withhold)


def variable(name: str, value: str, withhold: Withhold) -> str:
    """`value` may be in quotes."""
    quote, body = _unquoted(value)
    if _JUDGED_VARIABLE.fullmatch(name) or (
        _PATH_VARIABLE.fullmatch(name) and _PATH.fullmatch(body)
    ):
        return value
    reduced = flags(body, withhold) if _FLAGS.match(body) else withhold.lines(body, name)
    return quote + reduced + quote


def assignment(word: str, withhold: Withhold) -> str:
    """One word of Environment=, in which the quotes may open before the name."""
    quote, body = _unquoted(word)
    name = re.match(r"(\w+)=", body)
    if not name:
        return quote + withhold.lines(body) + quote
    value = body[name.end() :]
    shown = variable(name.group(1), value, withhold)
    line = "Environment=" + quote + name.group() + shown + quote
    if shown == value and redact(line) != line:
        # Masked later, it could not be compared.
        shown = withhold.stand_in(_unquoted(value)[1])
    return quote + name.group() + shown + quote


def environment_file(text: str, withhold: Withhold) -> str:
    def reduced(line: Match[str]) -> str:
        if not line.group(1):
            return MASK
        value = line.group(3)
        comment = re.search(r"""(?<=["'])[ \t]+#[^"'\n]*$""", value)
        body = value[: comment.start()] if comment else value.rstrip()
        ending = " #" + MASK if comment else value[len(body) :]
        return line.group(1) + variable(line.group(2), body, withhold) + ending

    return _ASSIGNMENT.sub(reduced, without_comment_lines(text))


def flags_file(text: str, withhold: Withhold) -> str:
    return flags(without_comment_lines(text, "#"), withhold)


class _Words:
    """Takes a command's words in order."""

    def __init__(
        self, withhold: Withhold, is_daemons: bool = False, has_program: bool = False
    ) -> None:
        self._withhold, self._is_daemons, self._has_program = withhold, is_daemons, has_program
        self._open_flag = ""

    def in_text(self, word: Match[str]) -> str:
        quote, body = _unquoted(word.group())
        return quote + self.reduced(body) + quote

    def reduced(self, word: str) -> str:
        if word[1:] == MASK:
            return word
        flag, self._open_flag = self._open_flag, ""
        is_first, self._has_program = not self._has_program, True
        is_program = re.fullmatch(r"[-@+!:|]*[\w%${}./+-]+", word)
        if is_program and _DAEMON.fullmatch(posixpath.basename(word.lstrip("-@+!:|"))):
            self._is_daemons = True
            return word
        if (is_first and is_program) or word in _SUBCOMMANDS:
            return word
        if re.match(r"--?[A-Za-z]", word):
            return self._flag(word)
        return self._value(flag, word)

    def _flag(self, word: str) -> str:
        flag, equals, value = word.partition("=")
        is_long = _LONG_FLAG.fullmatch(flag)
        if not (is_long or _SWITCHES.fullmatch(flag)) and len(flag) > 2:
            flag, equals, value = word[:2], "", word[2:]
        name = flag.lstrip("-") if is_long else flag[-1]
        self._open_flag = name if flag == word else ""
        return flag + equals + self._value(name, value)

    def _value(self, flag: str, value: str) -> str:
        quote, body = _unquoted(value)
        return quote + flag_value(flag, body, self._withhold, self._is_daemons) + quote


def _node_setting(word: str, withhold: Withhold) -> str:
    """A name, or one of the Key=value of slurmd's --conf."""
    is_judged = re.fullmatch(r"[\w.-]+|(?i:gres|realmemory)=[\w.:,()-]+|\\", word)
    return word if is_judged else withhold.after_name(word)


def _unquoted(word: str) -> List[str]:
    """The quote that it stands in, if any, and the rest."""
    if re.fullmatch(_ESCAPED_QUOTES, word):
        return [word[:2], word[2:-2]]
    return [word[0], word[1:-1]] if re.fullmatch(_QUOTED, word) else ["", word]


def _within(word: Span, spans: List[Span], first: int) -> Iterator[Span]:
    """The parts of the spans that lie in the word, counted from its start."""
    start, end = word
    for index in range(first, len(spans)):
        if spans[index][0] >= end:
            return
        yield max(spans[index][0] - start, 0), min(spans[index][1], end) - start
