"""Options that several commands share."""

from typing import Annotated, Any

import typer

SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="SECTION.KEY=VALUE", help="Set any key of the job. May be repeated."),
]
Model = Annotated[
    str, typer.Argument(help="NAME, NAME@alias, NAME/3, a models:/ URI, a run id, a pulled folder or a weights file.")
]


def passed_on(context: typer.Context) -> dict[str, Any]:
    """A command's arguments for the function behind it, which takes them under the same names."""
    return {name: value for name, value in context.params.items() if name not in ("as_json", "overrides", "job")}
