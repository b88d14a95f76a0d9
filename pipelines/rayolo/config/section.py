"""The base of the job and of each of its sections, which answers a key that it does not have."""

import difflib
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from rayolo.config.foreign_keys import BRITISH_SPELLINGS, FOREIGN_KEYS


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, use_attribute_docstrings=True
    )

    @classmethod
    def dotted_keys(cls) -> list[str]:
        """Every key, as `--set` spells it."""
        keys = []
        for name, field in cls.model_fields.items():
            is_section = isinstance(field.default, Section) or is_dataclass(field.default)
            keys += [f"{name}.{key}" for key in vars(field.default)] if is_section else [name]
        return keys

    @classmethod
    def meant_by(cls, unknown: str) -> tuple[str | None, str] | None:
        """Our key, if we have one, for a key that is misplaced, spelled another way or another tool's; and a note."""
        known, key = cls.dotted_keys(), unknown.lower().replace("-", "_")
        for american, british in BRITISH_SPELLINGS.items():
            key = key.replace(american, british)
        name = key.rpartition(".")[2]
        if key in known:
            return key, ""
        return FOREIGN_KEYS.get(name) or next(((each, "") for each in known if f".{each}".endswith(f".{name}")), None)

    @model_validator(mode="before")
    @classmethod
    def _answer_unknown_keys(cls, values: Any) -> Any:
        known, given = cls.dotted_keys(), []
        for name, value in values.items() if isinstance(values, dict) else ():
            if isinstance(value, dict) and name not in known:
                given += [f"{name}.{key}" for key in value]
            elif name not in cls.model_fields or isinstance(value, str | Path):
                given.append(str(name))
        if unknown := [key for key in given if key not in known]:
            raise ValueError("\n".join(map(cls._answer, unknown)))
        return values

    @classmethod
    def _answer(cls, key: str) -> str:
        fault = "a section, which holds keys of its own" if key in cls.model_fields else "not a key of a job"
        if meant := cls.meant_by(key):
            advice = f"Use {meant[0]}." if meant[0] else "rayolo has no such setting."
            return f"{key} is {fault}. {advice} {meant[1]}".rstrip()
        spellings = {each.rpartition(".")[2]: each for each in cls.dotted_keys()} | {n: n for n in cls.model_fields}
        close = difflib.get_close_matches(key.rpartition(".")[2], spellings.keys() - {key}, 1, cutoff=0.75)
        advice = f"Did you mean {spellings[close[0]]}?" if close else "See docs/reference.md."
        return f"{key} is {fault}. {advice}"
