"""Writes docs/reference.md from the commands and the job's keys: `make reference`."""

from collections.abc import Iterator
from typing import Any

import typer.main

from rayolo.cli.app import app
from rayolo.config.job import Job

INTRODUCTION = """# Reference

Every command and every key of a job. `make reference` writes this page from the code.
`rayolo --version` prints the version.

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
    sections = Job.model_json_schema()["$defs"]
    for name, field in Job.model_fields.items():
        if section := sections.get(type(field.default).__name__):
            for key, value in vars(field.default).items():
                schema = section["properties"][key]
                choices = [choice for each in schema.get("anyOf", [schema]) for choice in each.get("enum", ())]
                among = f" One of `{'`, `'.join(choices)}`." if choices else ""
                lines.append(_key(f"{name}.{key}", value, schema.get("description", "") + among))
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


def _key(name: str, default: object, meaning: str) -> str:
    shown = "" if default is None else str(default).lower() if isinstance(default, bool) else default
    return f"| `{name}` | {shown} | {' '.join(meaning.split())} |"


if __name__ == "__main__":
    print(reference())
