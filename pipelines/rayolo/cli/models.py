"""`rayolo evaluate` and `rayolo models`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

import rayolo
from rayolo.cli.options import Model, SetOption, passed_on
from rayolo.cli.output import JsonFlag, class_table, emit, table

if TYPE_CHECKING:
    from rich.console import RenderableType

    from rayolo.registry.api import VersionDetails
    from rayolo.registry.champions import Move

app = typer.Typer()
models = typer.Typer(
    help="List registered models, see where they came from, and change the champion.", no_args_is_help=True
)
app.add_typer(models, name="models")


@app.command()
def evaluate(
    context: typer.Context,
    model: Model,
    source: Annotated[list[str], typer.Argument(help="A labelled folder or s3:// prefix.")],
    image_size: Annotated[int | None, typer.Option(help="By default, the size that the model was trained at.")] = None,
    split: Annotated[str | None, typer.Option(help="By default val, or all of a source with one split.")] = None,
    square: Annotated[bool, typer.Option("--square", help="Pad images to squares, not just to the stride.")] = False,
    preset: Annotated[str | None, typer.Option("--model", help="The architecture, if the weights do not say.")] = None,
    include_trained: Annotated[
        bool, typer.Option("--include-trained", help="Also score images that the model or a parent was trained on.")
    ] = False,
    overrides: SetOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a model on labelled images by COCO's protocol, matching classes by name."""
    from rayolo.config.loading import load_section

    result = rayolo.evaluate(**passed_on(context), data=load_section(rayolo.DataSettings, "data", overrides))
    text = [
        class_table(asdict(result)["per_class"]),
        f"\nAP {result.ap:.3f}, AP50 {result.ap50:.3f}, AP75 {result.ap75:.3f}: "
        f"{result.model} on {result.images:,} images at {result.image_size} px, "
        f"counting up to {result.max_detections:,} detections of a class in each.",
    ]
    if result.unknown_classes:
        text.append(f"The model has no class named {', '.join(result.unknown_classes)}. Each counts as 0.")
    emit(as_json, asdict(result), *text, *result.notes)


@models.command("list")
def list_(as_json: JsonFlag = False) -> None:
    """Every registered model and its champion."""
    found = rayolo.list_models()
    rows = [
        (each.name, each.versions, *(getattr(each.champion, key, None) for key in ("version", "ap", "created")))
        for each in found
    ]
    text = table(("name", "versions", "champion", "AP", "registered"), rows)
    emit(as_json, {"models": [asdict(each) for each in found]}, text if found else "No model is registered yet.")


@models.command()
def register(
    run_id: Annotated[str, typer.Argument(help="Any run that has saved weights, finished or not.")],
    name: Annotated[str | None, typer.Option(help="By default, the name that the run was trained under.")] = None,
    gate: Annotated[bool, typer.Option(help="Judge it against the champion, and promote it if it wins.")] = True,
    overrides: SetOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Register a run's best weights so far as a new version."""
    from rayolo.config.gate import GateSettings
    from rayolo.config.loading import load_section

    settings = load_section(GateSettings, "gate", overrides)
    version = rayolo.register(run_id, name, gate=settings if gate else None)
    emit(as_json, asdict(version), f"Registered {version.model_uri}.", *_verdict_text(version))


@models.command()
def promote(
    model: Annotated[str, typer.Argument(help="NAME/3 or NAME@alias.")],
    version: Annotated[int | None, typer.Argument(help="The version, if MODEL is only a name.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a version the champion, whatever the gate said."""
    _emit_move(rayolo.promote(model if version is None else f"{model}/{version}"), as_json)


@models.command()
def rollback(name: str, as_json: JsonFlag = False) -> None:
    """Go back to the champion before this one."""
    _emit_move(rayolo.rollback(name), as_json)


@models.command()
def history(
    model: Annotated[str, typer.Argument(help="NAME for all its versions; NAME/3 or NAME@alias for all about one.")],
    as_json: JsonFlag = False,
) -> None:
    """A model's versions and champions, or one version's run, snapshot, settings, code, parent and verdict."""
    if "/" in model or "@" in model:
        version = rayolo.describe_version(model)
        keys = ("aliases", "created", "ap", "ap50", "run_id", "snapshot", "code", "parent")
        facts = table((version.model_uri, ""), [(key, getattr(version, key)) for key in keys])
        settings = table(("setting", "value"), version.settings.items())
        emit(as_json, asdict(version), facts, "", settings, "", *_verdict_text(version))
        return
    found = rayolo.model_history(model)
    rows = [(v.version, v.aliases, v.created[:10], v.ap, v.verdict, v.reason) for v in found.versions]
    versions = table(("version", "aliases", "registered", "AP", "verdict", "reason"), rows)
    changes = [(move.time, move.previous, move.version, move.cause) for move in found.moves]
    moves = table(("champion changed", "from", "to", "by"), changes)
    emit(as_json, asdict(found), versions, "", moves if found.moves else "It has never had a champion.")


def _emit_move(move: "Move", as_json: bool) -> None:
    before = f", in place of version {move.previous}" if move.previous else ""
    emit(as_json, asdict(move), f"Version {move.version} is the champion{before}.")


def _verdict_text(version: "VersionDetails") -> list["RenderableType"]:
    if version.gate is None:
        return ["It has not been through the gate."]
    text: list[RenderableType] = [f"{version.gate.outcome.capitalize()}. {version.gate.reason}"]
    for comparison in filter(None, (version.gate.current, version.gate.earlier)):
        rows = [(row.name, row.boxes, row.champion_ap, row.challenger_ap) for row in comparison.classes]
        headers = ("class", "boxes", f"version {version.gate.champion}", f"version {version.version}")
        text += [f"\n{comparison.summary}", table(headers, rows)]
    return text
