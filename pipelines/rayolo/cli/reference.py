"""Writes docs/reference.md from the commands and the job's keys: `make reference`."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import typer.main
from pydantic import BaseModel

from rayolo.cli.app import app
from rayolo.config.job import Job

INTRODUCTION = """# Reference

Every command and every key of a job. `make reference` writes this page from the code.

Progress goes to stderr, and results to stdout. A mistake in the input exits with 2, and any other failure with 1.
`MODEL` is `NAME` (its champion), `NAME@alias`, `NAME/3`, a `models:/` URI, a run id, a pulled folder or a weights file.

| variable | meaning | if unset |
|---|---|---|
| `RAYOLO_HOME` | the folder or `s3://` prefix that holds snapshots and runs | `~/.rayolo` |
| `MLFLOW_TRACKING_URI` | the MLflow store; an `s3://` root needs one | SQLite in `RAYOLO_HOME` |
| `RAY_ADDRESS` | the Ray cluster | a private one, on loopback |
| `AWS_*` | credentials, region and endpoint, as for any AWS client | |
"""


def reference() -> str:
    lines = [INTRODUCTION, "## Commands\n", *_commands(typer.main.get_command(app), "rayolo")]
    lines += ["## Job keys\n", "| key | default | meaning |", "|---|---|---|"]
    for name, field in Job.model_fields.items():
        if hasattr(field.default, "__dict__") and not field.is_required():
            meanings = _meanings(type(field.default))
            lines += [_key(f"{name}.{key}", value, meanings[key]) for key, value in vars(field.default).items()]
        else:
            lines.append(_key(name, "required" if field.is_required() else field.default, field.description or ""))
    return "\n".join(lines)


def _commands(command: Any, path: str) -> Iterator[str]:
    if hasattr(command, "commands"):
        for name, inner in command.commands.items():
            yield from _commands(inner, f"{path} {name}")
        return
    context = command.context_class(command, info_name=path, terminal_width=110, max_content_width=110)
    yield f"### {path}\n\n```\n{command.get_help(context)}\n```\n"


def _meanings(section: type) -> dict[str, str]:
    if issubclass(section, BaseModel):
        return {name: field.description or "" for name, field in section.model_fields.items()}
    body = ast.parse(textwrap.dedent(inspect.getsource(section))).body[0].body  # type: ignore[attr-defined]
    return {
        ast.unparse(field.target): ast.literal_eval(text.value)
        for field, text in pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def _key(name: str, default: object, meaning: str) -> str:
    shown = "" if default is None else str(default).lower() if isinstance(default, bool) else default
    return f"| `{name}` | {shown} | {' '.join(meaning.split())} |"


if __name__ == "__main__":
    print(reference())
