"""`rayolo retrain`."""

from dataclasses import asdict
from typing import Annotated

import typer

import rayolo
from rayolo.cli.options import SetOption
from rayolo.cli.output import JsonFlag, emit

app = typer.Typer()


@app.command()
def retrain(
    job: Annotated[str, typer.Option(help="The job file, as for `rayolo train --job`.")],
    overrides: SetOption = None,
    as_json: JsonFlag = False,
) -> None:
    """One pass that any scheduler can call: train if the data changed, and promote only what is better."""
    from rayolo.runtime.outages import failure_exit_code

    result = rayolo.retrain(rayolo.load_job(job, overrides))
    emit(as_json, asdict(result), f"{result.outcome}: {result.reason}")
    if result.outcome == "failed":
        raise typer.Exit(2 if result.bad_input else failure_exit_code(result.outage))
