"""A job from a YAML file, `section.key=value` overrides and flags, each of which beats the one before."""

import os
import textwrap
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError, create_model
from pydantic_core import ErrorDetails

from rayolo.config.job import Job
from rayolo.config.section import Section
from rayolo.runtime.storage.location import Location
from rayolo.runtime.storage.roots import locate
from rayolo.runtime.storage.text import YAML_NULLS, parse_yaml, read_small_file
from yolo_core.errors import InputError

Model = TypeVar("Model", bound=BaseModel)
_CLASSES = ["data", "classes"]


def load_job(file: str | Path | None = None, overrides: Iterable[str] | None = None, **flags: Any) -> Job:
    """Return the checked job that a file, overrides and flags describe. Each of them beats the one before.

    Args:
        file: A YAML file of job keys, local or at s3://. Relative paths in it start from its folder.
        overrides: Settings as `--set` takes them, such as "augment.mixup=0.1".
        flags: Job keys by name, such as `epochs=30`. One that is None is not set.
    """
    values = _read(locate(file)) if file is not None else {}
    values = _merged(values, parse_overrides(overrides))
    values = _merged(values, {key: value for key, value in flags.items() if value not in (None, [], ())})
    return _validated(Job, values, f"{file}: " if file is not None else "")


def load_section(model: type[Model], name: str, overrides: Iterable[str] | None) -> Model:
    """One section from `--set`, for a command that has no job."""
    values = parse_overrides(overrides)
    if others := values.keys() - {name}:
        raise InputError(f"--set {min(others)}: this command takes only keys of the {name} section.")
    holder = create_model("Holder", __base__=Section, **{name: (model, model())})  # type: ignore[call-overload]
    section: Model = getattr(_validated(holder, values), name)
    return section


def parse_overrides(overrides: Iterable[str] | None) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for override in overrides or ():
        key, equals, text = (part.strip() for part in override.partition("="))
        parts = key.split(".", 2)
        if not equals or not key or (len(parts) > 2 and parts[:2] != _CLASSES):
            raise InputError(f"--set {override}: write it as section.key=value, such as checkpoint.every_seconds=60.")
        # A pattern or a class's name may start with a bracket too.
        is_yaml = text.startswith("{" if parts == _CLASSES else "[") and len(parts) < 3 and key != "data.group_by"
        value: Any = parse_yaml(text.encode(), f"--set {key}") if is_yaml else text
        for part in reversed(parts):
            value = {part: value}
        values = _merged(values, value)
    return values


def _validated(model: type[Model], values: Mapping[str, Any], where: str = "") -> Model:
    try:
        return model.model_validate(_without_unset(values))
    except ValidationError as error:
        # A value that fits no member of a union has one error for each member.
        by_key = {_key(details): details for details in reversed(error.errors())}
        raise InputError(textwrap.indent("\n".join(map(_explain, reversed(by_key.values()))), where)) from None


def answer_unknown_flag(flag: str, options: Collection[str]) -> str | None:
    """What to type for another tool's flag, such as --imgsz, in a command that has these `options`."""
    key, note = Job.meant_by(flag.lstrip("-")) or ("", "")
    if key and (ours := f"--{key.replace('_', '-')}") in options:
        return f"Use {ours}. {note}".rstrip()
    if key == "" or "--job" not in options:
        return None
    if key == "source":
        return "Give the dataset as an argument, with no flag."
    return f"{f'Use --set {key}=VALUE.' if key else 'rayolo has no such setting.'} {note}".rstrip()


def _read(file: Location) -> dict[str, Any]:
    # Scalars stay text until their key gives them a type, so that `name: 010` and `rate: 1e-3` mean what they say.
    values = parse_yaml(read_small_file(file), str(file))
    if not isinstance(values, dict):
        raise InputError(f"{file}: a job file is a list of `key: value` lines, such as `name: cells`.")
    if sources := values.get("source"):
        values["source"] = [_beside(file, each) for each in (sources if isinstance(sources, list) else [sources])]
    weights = _beside(file, values.get("weights"))
    if weights != values.get("weights") and locate(weights).exists():
        values["weights"] = weights
    return values


def _beside(file: Location, path: Any) -> Any:
    if not isinstance(path, str) or path in YAML_NULLS or ":/" in path or path.startswith("~") or os.path.isabs(path):
        return path
    return str(file.parent / path)


def _merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    both = {key for key in base.keys() & over.keys() if isinstance(base[key], dict) and isinstance(over[key], dict)}
    return {**base, **over, **{key: _merged(base[key], over[key]) for key in both}}


def _without_unset(values: Mapping[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in values.items() if not (isinstance(value, str) and value in YAML_NULLS)}
    sections = (key for key, value in kept.items() if isinstance(value, dict) and key != _CLASSES[-1])
    return kept | {key: _without_unset(kept[key]) for key in sections}


def _key(details: ErrorDetails) -> str:
    first, *rest = map(str, details["loc"] or ("job",))
    return first if first in ("workers", "source") else ".".join([first, *rest])


def _explain(details: ErrorDetails) -> str:
    key = _key(details)
    if details["type"] == "missing":
        argument = "a SOURCE" if key == "source" else f"--{key} {key.upper()}"
        return f"The job has no {key}. Give {argument}, or `{key}:` in the job file."
    if details["type"] == "value_error":  # Ours, which begin with the key's name within its section.
        section, text = details["loc"][:1], str(details["ctx"]["error"])
        return f"{section[0]}.{text}." if section else text
    if details["type"] in ("model_type", "dataclass_type"):
        return f"{key} is a section, which holds keys of its own, not a value."
    return f"{key} is {details['input']!r:.80}, but {details['msg'].replace('Input', 'it', 1)}."
