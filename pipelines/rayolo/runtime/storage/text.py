"""Text and YAML files that users write."""

import re
from typing import Any

import yaml

from rayolo.runtime.storage.location import Location
from yolo_core.errors import InputError

MAX_YAML_BYTES = 1 << 20
MAX_YAML_DEPTH = 20
MAX_YAML_VALUES = 100_000
YAML_NULLS = ("", "~", "null", "Null", "NULL", "None")
LFS_POINTER = b"version https://git-lfs"
LFS_FAULT = "a Git LFS pointer, and not the file itself. Run `git lfs pull` in the clone"
_LAYOUT = re.compile(r"^[ \xa0-]+|:[ \xa0]+", re.MULTILINE)


def decode_text(data: bytes, name: str) -> str:
    """UTF-8, with or without a byte order mark."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}, line {line}: not UTF-8 text. Save it as UTF-8.") from error


def read_small_file(location: Location) -> bytes:
    if (entry := location.entry()) is None:
        raise InputError(f"{location}: no such file.")
    if entry.size > MAX_YAML_BYTES:
        raise InputError(f"{location} has {entry.size:,} bytes; the limit for such a file is {MAX_YAML_BYTES:,}.")
    return location.read()


def parse_yaml(data: bytes, name: str) -> Any:
    """Lists, maps and strings. Every scalar stays a string, so that `no` and `010` can be names."""
    # Text copied from a web page has no-break spaces in its indents and after its colons.
    text = _LAYOUT.sub(lambda spaces: spaces[0].replace("\xa0", " "), decode_text(data, name))
    try:
        _check_shape(text, name)
        loader = yaml.BaseLoader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_keys(root, name)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{name}{line}: not valid YAML: {error.problem}.") from error
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{name}: not valid YAML: {error}") from error


def _check_shape(text: str, name: str) -> None:
    """Bound the nesting before the parser recurses into it."""
    depth = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_YAML_DEPTH:
            raise InputError(f"{name} is nested more than {MAX_YAML_DEPTH} levels deep.")


def _check_keys(root: yaml.Node, name: str) -> None:
    """Refuse a repeated key, whose first value would vanish, and aliases that multiply."""
    pending, values = [root], 1
    while pending:
        node = pending.pop()
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                where = f"{name}, line {key.start_mark.line + 1}"
                if not isinstance(key, yaml.ScalarNode):
                    raise InputError(f"{where}: a key must be a word or a number.")
                if key.value in seen:
                    raise InputError(f"{where}: {key.value!r} is given twice. Keep one.")
                seen.add(key.value)
                children.append(value)
        pending += children
        values += len(children)
        if values > MAX_YAML_VALUES:
            raise InputError(f"{name} expands to more than {MAX_YAML_VALUES:,} values.")
