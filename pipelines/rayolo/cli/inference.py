"""`rayolo predict` and `rayolo pull`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

import rayolo
from rayolo.cli.options import Model, passed_on
from rayolo.cli.output import JsonFlag, emit, table
from rayolo.export.formats import FORMATS
from yolo_core.errors import InputError

if TYPE_CHECKING:
    from rich.console import RenderableType

    from rayolo.predict.api import PredictResult

app = typer.Typer()

_FORMATS_HELP = "; ".join(f"{name}: {format.summary}" for name, format in FORMATS.items()) + "."
_PROBLEMS_SHOWN = 10


@app.command()
def predict(
    context: typer.Context,
    model: Model,
    inputs: Annotated[list[str], typer.Argument(help="Images, videos, folders or s3:// prefixes.")],
    output: Annotated[str | None, typer.Option(help="A folder for the predictions and annotated copies.")] = None,
    format: Annotated[str, typer.Option(help="The predictions file: json or parquet.")] = "json",
    pictures: Annotated[bool, typer.Option(help="Write annotated copies to --output.")] = True,
    confidence: Annotated[float, typer.Option(help="Keep boxes that score more than this.")] = 0.25,
    iou: Annotated[float, typer.Option(help="Drop a box that overlaps a better one by more than this.")] = 0.45,
    max_detections: Annotated[int | None, typer.Option(help="Boxes an image, if not the model's own limit.")] = None,
    image_size: Annotated[int | None, typer.Option(help="The long side, if not the model's own.")] = None,
    square: Annotated[bool, typer.Option("--square", help="Pad every image to a square.")] = False,
    fast: Annotated[bool, typer.Option("--fast", help="Use 16-bit arithmetic. Boxes move slightly.")] = False,
    every: Annotated[int, typer.Option(help="Take each nth frame of a video.")] = 1,
    workers: Annotated[int | None, typer.Option(help="Ray workers; 1 uses no Ray. Large inputs use all.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Find objects in images and videos."""
    result = rayolo.predict(**passed_on(context))
    problems = result.problems
    if as_json:
        summary = {"model": result.model, "images": result.images, "counts": result.counts, "file": result.file}
        emit(True, {**summary, "problems": problems, "predictions": result.predictions})
    elif result.images:
        emit(False, {}, *_prediction_text(result))
    if problems:
        raise InputError("\n  ".join([f"{len(problems)} of the files had a problem:", *problems[:_PROBLEMS_SHOWN]]))


def _prediction_text(result: "PredictResult") -> list["RenderableType"]:
    counts = result.counts
    summary = f"Objects: {sum(counts.values()):,}. Images or frames: {result.images:,}."
    if result.file is not None:
        return [table(["class", "objects"], counts.items()), f"{summary} Wrote {result.file}"]
    text: list[RenderableType] = []
    for row in result.predictions:
        if "detections" in row:
            lines = [row["source"] + (f", frame {row['frame']}" if "frame" in row else "")]
            for found in row["detections"]:
                corners = " ".join(f"{value:5.0f}" for value in found["box"])
                lines.append(f"  {found['score']:.2f} {corners}  {found['name']}")
            text.append("\n".join(lines))
    return [*text, summary]


@app.command()
def pull(
    model: Model,
    output: Annotated[str, typer.Option(help="A new or empty folder, or an earlier pull to replace.")],
    format: Annotated[str, typer.Option(help=_FORMATS_HELP)] = "safetensors",
    darknet_names: Annotated[str | None, typer.Option(help="The .names file of Darknet weights.")] = None,
    darknet_cfg: Annotated[str | None, typer.Option(help="The .cfg file of Darknet weights.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a model as a self-contained folder."""
    result = rayolo.pull(model, output, format, darknet_names=darknet_names, darknet_cfg=darknet_cfg)
    emit(as_json, asdict(result), f"Wrote {result.model} to {result.output}: {', '.join(result.files)}")
