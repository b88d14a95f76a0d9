"""A job from a YAML file, `section.key=value` overrides and flags, each of which beats the one before."""

import difflib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError, create_model
from pydantic_core import ErrorDetails

from rayolo.config.job import Job
from rayolo.runtime.storage.location import Location
from rayolo.runtime.storage.roots import locate
from rayolo.runtime.storage.text import parse_yaml, read_yaml
from yolo_core.errors import InputError

Model = TypeVar("Model", bound=BaseModel)

_NOT_SET = ("", "~", "null", "Null", "NULL", "None")
_HOW_TO_GIVE = {
    "name": "Give --name NAME, or `name:` in the job file.",
    "source": "Give a SOURCE, or `source:` in the job file.",
}


def load_job(file: str | Path | None = None, overrides: Iterable[str] | None = None, **flags: Any) -> Job:
    """Flags that are None are not set. Relative paths in the file start from the file's folder."""
    values = _read(locate(file)) if file is not None else {}
    values = _merged(values, parse_overrides(overrides))
    values = _merged(values, {key: value for key, value in flags.items() if value not in (None, [], ())})
    return validated(Job, values, f"{file}: " if file is not None else "")


def load_section(model: type[Model], name: str, overrides: Iterable[str] | None) -> Model:
    """One section from `--set`, for a command that has no job."""
    values = parse_overrides(overrides)
    if others := values.keys() - {name}:
        raise InputError(f"--set {min(others)}: this command takes only keys of the {name} section.")
    holder = create_model("Holder", **{name: (model, model())})  # type: ignore[call-overload]
    section: Model = getattr(validated(holder, values), name)
    return section


def parse_overrides(overrides: Iterable[str] | None) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for override in overrides or ():
        key, equals, text = (part.strip() for part in override.partition("="))
        if not equals or not key or key.count(".") > 1:
            raise InputError(f"--set {override}: write it as section.key=value, such as checkpoint.every_seconds=60.")
        value: Any = parse_yaml(text.encode(), f"--set {key}", as_text=True) if text.startswith("[") else text
        for part in reversed(key.split(".")):
            value = {part: value}
        values = _merged(values, value)
    return values


def validated(model: type[Model], values: Mapping[str, Any], where: str = "") -> Model:
    try:
        return model.model_validate(_without_unset(values))
    except ValidationError as error:
        # A value that fits no member of a union has one error for each member.
        by_key = {_key(details): details for details in reversed(error.errors())}
        raise InputError("\n".join(where + _explain(details) for details in reversed(by_key.values()))) from None


def job_keys() -> list[str]:
    """Every key, as `--set` spells it."""
    keys = []
    for name, field in Job.model_fields.items():
        inner = vars(field.default) if hasattr(field.default, "__dict__") and not field.is_required() else None
        keys += [f"{name}.{key}" for key in inner] if inner else [name]
    return keys


def _read(file: Location) -> dict[str, Any]:
    # Scalars stay text until their key gives them a type, so that `name: 010` and `rate: 1e-3` mean what they say.
    values = read_yaml(file, as_text=True)
    if not isinstance(values, dict):
        raise InputError(f"{file}: a job file is a list of `key: value` lines, such as `name: cells`.")
    if sources := values.get("source"):
        values["source"] = [_beside(file, each) for each in (sources if isinstance(sources, list) else [sources])]
    weights = _beside(file, values.get("weights"))
    if weights != values.get("weights") and locate(weights).exists():
        values["weights"] = weights
    return values


def _beside(file: Location, path: Any) -> Any:
    if not isinstance(path, str) or path in _NOT_SET or ":/" in path or path.startswith("~") or os.path.isabs(path):
        return path
    return str(file.parent / path)


def _merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    both = {key for key in base.keys() & over.keys() if isinstance(base[key], dict) and isinstance(over[key], dict)}
    return {**base, **over, **{key: _merged(base[key], over[key]) for key in both}}


def _without_unset(values: Mapping[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in values.items() if not (isinstance(value, str) and value in _NOT_SET)}
    return {key: _without_unset(value) if isinstance(value, dict) else value for key, value in kept.items()}


def _key(details: ErrorDetails) -> str:
    first, *rest = map(str, details["loc"] or ("job",))
    return first if first in ("workers", "source") else ".".join([first, *rest])


def _explain(details: ErrorDetails) -> str:
    key = _key(details)
    if details["type"] == "missing":
        return f"The job has no {key}. {_HOW_TO_GIVE.get(key, '')}".rstrip()
    if details["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        known = [*job_keys(), *Job.model_fields]
        close = [each for each in known if each.endswith(f".{key}")] or difflib.get_close_matches(key, known, 1)
        return f"{key} is not a key of a job. " + (f"Did you mean {close[0]}?" if close else "See docs/reference.md.")
    if details["type"] == "value_error":
        return f"{key}.{details['ctx']['error']}."
    if details["type"] in ("model_type", "dataclass_type"):
        return f"{key} is a section, which holds keys of its own, not a value."
    return f"{key} is {details['input']!r:.80}, but {details['msg'].replace('Input', 'it', 1)}."
