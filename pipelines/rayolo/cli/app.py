"""The `rayolo` command, and how its failures reach the user."""

import atexit
import gc
import sys
import traceback
from typing import Any

import typer
from typer.core import TyperGroup

from rayolo import __version__
from rayolo.cli import datasets, inference, jobs, models, retrain, schedule, training
from rayolo.runtime.defaults import set_defaults
from yolo_core.errors import InputError, RunError


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """Answers another tool's flag, such as --imgsz, with ours."""
        try:
            return super().invoke(ctx)
        except Exception as error:
            if (flag := getattr(error, "option_name", None)) and (context := getattr(error, "ctx", None)):
                from rayolo.config.loading import answer_unknown_flag

                options = [name for parameter in context.command.params for name in parameter.opts]
                if flag not in options and (answer := answer_unknown_flag(flag, options)):
                    raise InputError(f"There is no option {flag}. {answer}") from None
            raise


app = typer.Typer(
    cls=_Commands,
    help="Train YOLOv4 and YOLOv5 detectors on Ray, from a folder or a bucket to a registered model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (training, datasets, models, inference, jobs, retrain, schedule):
    app.add_typer(commands.app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"rayolo {__version__}")
        raise typer.Exit


@app.callback()
def _options(_: bool = typer.Option(False, "--version", callback=_print_version, help="Print the version.")) -> None:
    pass


def main() -> None:
    set_defaults()
    # Looking for cycles among the objects of torch, Ray and MLflow is a quarter of their import, and most of an exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="rayolo")
    except Exception as error:
        from rayolo.runtime.outages import failure_exit_code, is_outage
        from rayolo.runtime.redaction import redact
        from rayolo.runtime.tracking_errors import describe_failure, refusal_in

        message = str(error) if isinstance(error, InputError | RunError) else describe_failure(error)
        # An unknown error is not raised again, since its traceback may quote a password.
        print(redact(traceback.format_exc().rstrip() if message is None else f"Error: {message}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) or refusal_in(error) else failure_exit_code(is_outage(error)))
