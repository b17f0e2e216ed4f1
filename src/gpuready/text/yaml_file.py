"""Reads the YAML that operators write, keeping each key's line and each number's spelling."""

import difflib
import re
import typing
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from gpuready.errors import InputError
from gpuready.text.escaping import some
from gpuready.text.limited_file import read_limited

MAX_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 32
MAX_VALUES = 500_000
NO_LINE = 0
"""The line of data that came from no file."""

Location = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)


class NestedValueError(ValueError):
    """Raised by a validator to blame a key below the field that it validates."""

    def __init__(self, location: Location, message: str) -> None:
        super().__init__(message)
        self.location = location


@dataclass
class YamlFile:
    path: Path
    data: Any = None
    lines: dict[Location, int] = field(default_factory=dict)

    def error(self, location: Location, message: str) -> InputError:
        return InputError(self._describe(location, message, [()]))

    def validate(self, model: type[Model], data: Any, layers: Sequence[Location] = ((),)) -> Model:
        """Reports every problem at its line. `layers` are the parts that `data` was merged from."""
        try:
            return model.model_validate(data, context={"folder": self.path.absolute().parent})
        except ValidationError as error:
            problems = (
                self._describe(*_explain(model, problem), layers) for problem in error.errors()
            )
            raise InputError("\n".join(dict.fromkeys(problems))) from None

    def _describe(self, location: Location, message: str, layers: Sequence[Location]) -> str:
        written = (
            (*layer, *location[:length])
            for length in range(len(location), -1, -1)
            for layer in reversed(layers)
        )
        found = next((candidate for candidate in written if candidate in self.lines), ())
        name = ".".join(map(str, found))
        line = self.lines.get(found, 1)
        place = self.path if line == NO_LINE else f"{self.path}:{line}"
        return f"{place}: {name + ': ' if name else ''}{message}"


def read_yaml(path: Path) -> YamlFile:
    raw = read_limited(path, MAX_BYTES)
    if pasted := re.search(rb"(?m)^ *(?:-|(?:- )?[\w.-]+:)?\xc2\xa0", raw):
        line = raw.count(b"\n", 0, pasted.start()) + 1
        raise InputError(f"{path}:{line}: a no-break space; type an ordinary one")
    document = YamlFile(path)
    try:
        _refuse_deep_nesting(path, raw)
        roots = [
            root
            for root in yaml.compose_all(raw, Loader=yaml.CSafeLoader)
            if not root.tag.endswith(":null")
        ]
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, raw, error) from None
    except yaml.reader.ReaderError as error:
        line = raw.count(b"\n", 0, error.position) + 1
        raise InputError(f"{path}:{line}: {error.reason}; save the file as UTF-8 text") from None
    if len(roots) > 1:
        raise InputError(f"{path}:{_line(roots[1])}: a second YAML document; remove the '---'")
    if roots:
        document.data = _build(document, roots[0], ())
    return document


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.55)
    if close:
        return f"did you mean '{by_lower_case[close[0]]}'?"
    return f"expected one of: {some(sorted(by_lower_case.values()), limit=20)}"


def _refuse_deep_nesting(path: Path, raw: bytes) -> None:
    depth = 0
    for event in yaml.parse(raw, Loader=yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise InputError(f"{path}:{_line(event)}: nested deeper than {MAX_DEPTH} levels")


def _syntax_error(path: Path, raw: bytes, error: yaml.MarkedYAMLError) -> InputError:
    mark = error.problem_mark or error.context_mark
    line = mark.line + 1 if mark else 1
    text = b"".join(raw.splitlines()[line - 1 : line])
    hint = ""
    if re.match(rb" *\t", text):
        hint = "; indent with spaces, not tabs"
    elif b"```" in text:
        hint = "; remove the Markdown fence"
    elif re.search(rb"[:-]\s+[>*!@]", text):
        hint = "; put the value in quotes"
    elif re.search(rb"[\[{].*\w\[\d", text):
        hint = "; inside [ ] or { }, put the range in quotes"
    return InputError(f"{path}:{line}: not valid YAML: {error.problem}{hint}")


def _line(item: Any) -> int:
    return int(item.start_mark.line) + 1


def _build(document: YamlFile, node: yaml.Node, location: Location) -> Any:
    document.lines.setdefault(location, _line(node))
    # Aliases can make a small file huge or endless.
    if len(location) > MAX_DEPTH or len(document.lines) > MAX_VALUES:
        raise InputError(
            f"{document.path}:{_line(node)}: expands past the limit of {MAX_VALUES} values"
            f" or {MAX_DEPTH} levels"
        )
    if not node.tag.startswith("tag:yaml.org,2002:"):
        raise document.error(location, f"the tag {node.tag} is not supported")
    if isinstance(node, yaml.SequenceNode):
        return [_build(document, item, (*location, n)) for n, item in enumerate(node.value)]
    if isinstance(node, yaml.MappingNode):
        return _build_mapping(document, node, location)
    if node.tag.endswith(":null"):
        return None
    if node.tag.endswith(":bool"):
        return node.value.lower() in ("true", "yes", "on")
    # Other numbers stay text: 1.10 is a version, and 0660 a file mode.
    if node.tag.endswith(":int") and re.fullmatch(r"0|-?[1-9]\d{0,18}", node.value):
        return int(node.value)
    if not node.style and re.fullmatch("[\u201c\u2018].*[\u201d\u2019]", node.value):  # type: ignore[attr-defined]
        raise document.error(location, "curly quotes, which YAML takes as text; use straight ones")
    return node.value


def _build_mapping(document: YamlFile, node: yaml.MappingNode, location: Location) -> Any:
    own: dict[str, Any] = {}
    inherited: dict[str, Any] = {}
    for position, (key, value) in enumerate(node.value):
        if not isinstance(key, yaml.ScalarNode):
            raise InputError(f"{document.path}:{_line(key)}: a key must be plain text")
        if key.tag.endswith(":merge"):
            merged = _build(document, value, (*location, f"<<{position}"))
            for source in merged if isinstance(merged, list) else [merged]:
                if not isinstance(source, dict):
                    raise document.error(location, "'<<' takes a mapping")
                inherited = source | inherited
            continue
        child = (*location, key.value)
        if key.value in own:
            raise InputError(
                f"{document.path}:{_line(key)}: '{key.value}' is given twice;"
                f" it is also on line {document.lines[child]}"
            )
        document.lines[child] = _line(key)
        own[key.value] = _build(document, value, child)
    return inherited | own


def _explain(model: type[BaseModel], problem: Any) -> tuple[Location, str]:
    location: Location = tuple(part for part in problem["loc"] if part != "[key]")
    cause = problem.get("ctx", {}).get("error")
    if problem["type"] == "extra_forbidden":
        *parent, key = location
        keys = _keys_at(model, tuple(parent))
        if homes := [each for each in keys if key in _keys_at(model, (*parent, each))]:
            return location, f"unknown key here; indent it under {' or '.join(homes)}"
        return location, f"unknown key; {did_you_mean(str(key), keys)}"
    if problem["type"] == "missing":
        return location, f"'{location[-1]}' is required"
    if problem["type"] in ("model_type", "dict_type"):
        keys = _keys_at(model, location)
        hint = f"; the keys are {', '.join(keys)}" if keys else ""
        if isinstance(problem["input"], str) and re.match(r"\w+:(?!//)\S", problem["input"]):
            hint = "; put a space after the colon"
        return location, f"expected 'key: value' lines here{hint}"
    if isinstance(cause, NestedValueError):
        return (*location, *cause.location), str(cause)
    if problem["type"] == "literal_error" and isinstance(problem["input"], str):
        return location, f"expected {problem['ctx']['expected']}, not {problem['input'][:40]!a}"
    return location, str(cause or problem["msg"].replace("Input should be", "expected"))


def _keys_at(annotation: Any, location: Location) -> list[str]:
    """The keys that are valid at a place in a model."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = {info.alias or name: info for name, info in annotation.model_fields.items()}
        if not location:
            return list(fields)
        info = fields.get(str(location[0]))
        return _keys_at(info.annotation, location[1:]) if info else []
    inside = location[1:] if typing.get_origin(annotation) in (dict, list, tuple) else location
    return [key for argument in typing.get_args(annotation) for key in _keys_at(argument, inside)]
