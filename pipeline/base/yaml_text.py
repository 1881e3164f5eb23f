"""Converts YAML text to plain data and back, by the scalar rules of YAML 1.2. Nothing is executed.

libyaml, through PyYAML, parses the text. This module builds the data from the parser's events, because the
stock loaders cannot limit depth and alias expansion, or keep `[max(a, b)]` as one item. PyYAML's loader also
follows YAML 1.1, where `no` is false, and ruamel.yaml's parser rejects a tab after a colon or a value.
"""

import copy
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from pipeline.base import limits
from pipeline.base.errors import ConfigError

KeyPath = tuple[str | int, ...]

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_KEYWORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?([0-9]+(_[0-9]+)*|0x[0-9a-fA-F]+|0o[0-7]+)")
_LEADING_ZERO = re.compile(r"[-+]?0[0-9_]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_SPECIAL_FLOAT = re.compile(r"[-+]?\.inf|\.nan", re.IGNORECASE)
_LONGEST_NUMBER = 400


@dataclass(frozen=True)
class Document:
    """A parsed YAML document, with line numbers for error messages.

    `lines` maps each path of keys and list positions to the line (from 1) where its value starts.
    """

    data: Any
    lines: dict[KeyPath, int]


def parse_yaml(text: str, where: str) -> Document:
    try:
        return _DocumentBuilder(yaml.parse(text, _LOADER), where).document()
    except yaml.MarkedYAMLError as error:
        raise ConfigError(_describe(error, text, where)) from None
    except yaml.reader.ReaderError as error:
        code = f"U+{error.character:04X}"
        raise ConfigError(f"{where}: the character {code} is not allowed. Save it as plain text.") from None


def plain_scalar(text: str) -> Any:
    """Convert an unquoted YAML scalar to None, a bool, a number or a string.

    Raise ValueError for a number with a leading zero, which could be octal or decimal.
    """
    if text.lower() in _KEYWORDS:
        return _KEYWORDS[text.lower()]
    if len(text) > _LONGEST_NUMBER:
        return text
    if _LEADING_ZERO.fullmatch(text):
        raise ValueError(f"'{text}' is ambiguous (octal or decimal). Remove the leading zero")
    if _INTEGER.fullmatch(text):
        return int(text, 0)
    if _SPECIAL_FLOAT.fullmatch(text):
        return float(text.replace(".", ""))
    return float(text) if _FLOAT.fullmatch(text) else text


def _describe(error: yaml.MarkedYAMLError, text: str, where: str) -> str:
    assert error.problem_mark
    lines = text.split("\n")
    number = min(error.problem_mark.line, len(lines) - 1)
    message = f"{where}, line {number + 1}: not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        message += f" ({error.context} from line {error.context_mark.line + 1})"
    if lines[number].startswith("```"):
        return f"{message}. Remove the Markdown fence."
    if re.match(r" *\t", lines[number]):
        return f"{message}. Indent with spaces, not tabs."
    return f"{message}. Check the indentation and brackets, and quote text that holds ': ' or brackets."


def _is_plain(event: yaml.Event) -> bool:
    return isinstance(event, yaml.ScalarEvent) and not event.style and not event.tag


def _has_unclosed_call(text: str) -> bool:
    return text.count("(") > text.count(")")


class _DocumentBuilder:
    """Builds Python data from YAML parser events, enforcing the limits on depth and alias expansion."""

    def __init__(self, events: Iterator[yaml.Event], where: str) -> None:
        self.events = events
        self.where = where
        self.lines: dict[KeyPath, int] = {}
        self.anchors: dict[str | None, tuple[Any, int]] = {}  # the value, and how many values it holds
        self.values = 0
        self.aliased = 0

    def document(self) -> Document:
        data = None
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                value = self.value(next(self.events), ())
                if data is not None and value is not None:
                    raise self.error(event, "a second document starts here. Keep one in a file")
                data = data if value is None else value
        return Document(data, self.lines)

    def error(self, event: yaml.Event, problem: str) -> ConfigError:
        assert event.start_mark
        return ConfigError(f"{self.where}, line {event.start_mark.line + 1}: {problem}.")

    def value(self, event: yaml.Event, path: KeyPath) -> Any:
        assert isinstance(event, yaml.NodeEvent) and event.start_mark
        if len(path) > limits.YAML_DEPTH:
            raise self.error(event, f"nested deeper than the limit of {limits.YAML_DEPTH} levels")
        is_block_text = getattr(event, "style", None) in ("|", ">")  # which starts on the next line
        self.lines[path] = event.start_mark.line + (2 if is_block_text else 1)
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event)
        if (tag := getattr(event, "tag", None)) not in (None, "tag:yaml.org,2002:str"):
            raise self.error(event, f"the tag '{tag}' is not allowed: this file is plain data. Remove it")
        before = self.values
        self.values += 1
        if isinstance(event, yaml.ScalarEvent):
            value = self.scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self.sequence(path, bool(event.flow_style))
        else:
            value = self.mapping(path)
        if event.anchor:
            self.anchors[event.anchor] = value, self.values - before
        return value

    def alias(self, event: yaml.AliasEvent) -> Any:
        if event.anchor not in self.anchors:
            raise self.error(event, f"the alias '*{event.anchor}' has no finished anchor before it")
        value, size = self.anchors[event.anchor]
        self.values += size
        self.aliased += size
        if self.aliased > limits.YAML_ALIASED_VALUES:
            raise self.error(event, f"aliases expand past the limit of {limits.YAML_ALIASED_VALUES:,} values")
        if _depth(value) > limits.YAML_DEPTH:
            raise self.error(event, f"aliases nest deeper than the limit of {limits.YAML_DEPTH} levels")
        return copy.deepcopy(value)

    def scalar(self, event: yaml.ScalarEvent) -> Any:
        try:
            return plain_scalar(event.value) if _is_plain(event) else event.value
        except ValueError as error:
            raise self.error(event, str(error)) from None

    def sequence(self, path: KeyPath, flow: bool) -> list[Any]:
        items: list[Any] = []
        unfinished = False  # YAML splits `[max(a, b)]` at the comma, so the parts are joined again
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            if unfinished and isinstance(event, yaml.ScalarEvent) and len(items[-1]) < 1000:
                items[-1] += f", {event.value}"
            else:
                items.append(self.value(event, (*path, len(items))))
            unfinished = (
                flow and _is_plain(event) and isinstance(items[-1], str) and _has_unclosed_call(items[-1])
            )
        return items

    def mapping(self, path: KeyPath) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self.error(event, "a key must be a name, not a list, a mapping or an alias")
            key = event.value
            if key in entries:
                raise self.error(event, f"the key '{key}' appears twice. Keep one")
            entries[key] = self.value(next(self.events), (*path, key))
            if entries[key] is None and _is_plain(event):
                self.check_lone_key(event)
        merged = entries.pop("<<", [])
        for parent in merged if isinstance(merged, list) else [merged]:
            if not isinstance(parent, dict):
                raise self.error(event, "'<<' merges mappings only")
            entries = {**parent, **entries}
        return entries

    def check_lone_key(self, event: yaml.ScalarEvent) -> None:
        """Raise an error if a YAML key without a value looks like a typo, such as `{M:512}`."""
        key = event.value
        if key.count(")") > key.count("("):
            raise self.error(event, f"a comma cut the expression that ends in '{key}'. Put it in quotes")
        if match := re.fullmatch(r"(\w+) *[:=] *(.+)", key):
            raise self.error(event, f"'{key}' is read as one key. Write '{match[1]}: {match[2]}'")
        if key.isdigit():
            raise self.error(event, f"'{key}' stands alone after a comma. Write numbers without commas")


def _depth(value: Any) -> int:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max(map(_depth, children), default=0)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def represent_text(self, text: str) -> yaml.ScalarNode:
        ambiguous = _LEADING_ZERO.fullmatch(text) or plain_scalar(text) != text or _has_unclosed_call(text)
        style = "|" if "\n" in text else "'" if ambiguous else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def dump_yaml(data: Any) -> str:
    """Serialise `data` as YAML that `parse_yaml` reads back unchanged. Keys keep their order."""
    top = _Dumper(None, default_flow_style=None, sort_keys=False).represent_data(data)  # type: ignore[arg-type]
    if isinstance(top, yaml.MappingNode):
        top.flow_style = False
    text: str = yaml.serialize(top, Dumper=_Dumper, allow_unicode=True, width=1 << 20)
    return text
