"""`rayolo train`, `demo` and `ui`."""

import sys
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import rayolo
from rayolo.cli.options import SetOption, passed_on
from rayolo.cli.output import JsonFlag, class_table, emit

if TYPE_CHECKING:
    from rich.console import RenderableType

app = typer.Typer()


@app.command()
def demo(
    output: Annotated[Path, typer.Option(help="The folder for the picture of detections.")] = Path("rayolo-demo"),
    as_json: JsonFlag = False,
) -> None:
    """Draw a small dataset, then do the whole job on it."""
    result = rayolo.demo(output)
    emit(
        as_json,
        asdict(result),
        f"Registered {result.model_uri}: AP {result.ap:.3f}, AP50 {result.ap50:.3f}.",
        f"Its detections are in {result.picture}, and `rayolo ui` shows the run.",
    )


@app.command()
def train(
    context: typer.Context,
    source: Annotated[list[str] | None, typer.Argument(help="A dataset's folder, file or s3:// URL.")] = None,
    job: Annotated[str | None, typer.Option(help="A YAML file of settings, which flags override.")] = None,
    name: Annotated[str | None, typer.Option(help="The name to register the model under.")] = None,
    model: Annotated[str | None, typer.Option(help="The preset.", show_default="the weights' own, or yolov5n")] = None,
    weights: Annotated[str | None, typer.Option(help="A model or weights file to start from.")] = None,
    image_size: Annotated[int | None, typer.Option(help="The long side, in pixels.", show_default="640")] = None,
    epochs: Annotated[int | None, typer.Option(help="Passes over the training images.", show_default="50")] = None,
    batch_size: Annotated[
        int | None, typer.Option(help="Images a step, across all workers.", show_default="auto")
    ] = None,
    workers: Annotated[
        str | None, typer.Option(help="A number, or a range such as 2-8.", show_default="every GPU")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Decides weights, order and augmentation.", show_default="0")] = None,
    overrides: SetOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a detector and register it. The same command resumes an unfinished run."""
    settings = rayolo.load_job(job, overrides, **passed_on(context))
    result = asdict(rayolo.train(settings))
    emit(as_json, result, *training_text(result))


def training_text(result: Mapping[str, Any]) -> list["RenderableType"]:
    """What a run ends with, from its result as `--json` has it."""
    start = "" if result["start_ap"] is None else f", from AP {result['start_ap']:.3f} at the start"
    uri, scores, verdict = result["model_uri"], f"AP {result['ap']:.3f}, AP50 {result['ap50']:.3f}", result["verdict"]
    return [
        class_table(result["per_class"]),
        f"Registered {uri}: {scores}{start} (run {result['run_id']}).",
        *result["notes"],
        f"{'Promoted' if verdict['promoted'] else 'Rejected'}: {verdict['reason']}",
        f"The curves, the confusion matrix and the worst images are in {result['pictures']}",
        f"Next: rayolo predict {uri.removeprefix('models:/')} YOUR_IMAGES --output predictions",
    ]


@app.command()
def ui(port: Annotated[int, typer.Option(help="The port, on loopback.")] = 5000, as_json: JsonFlag = False) -> None:
    """Serve MLflow's UI on the store in use."""
    from rayolo.registry.tracking.tracker import mark_dead_runs
    from rayolo.registry.tracking.ui import serve_ui, ui_address

    mark_dead_runs()
    emit(as_json, {"url": ui_address(port)}, f"MLflow's UI is at {ui_address(port)}")
    sys.stdout.flush()
    serve_ui(port)
