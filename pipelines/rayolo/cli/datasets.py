"""`rayolo ingest` and `rayolo snapshots`."""

from dataclasses import asdict
from typing import Annotated

import typer

import rayolo
from rayolo.cli.options import SetOption
from rayolo.cli.output import JsonFlag, emit, table

app = typer.Typer()
snapshots = typer.Typer(no_args_is_help=True, help="List, compare, export and free snapshots.")
app.add_typer(snapshots, name="snapshots")

_PATHS_SHOWN = 20


@app.command()
def ingest(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...", help="A dataset's folder, .zip or own file, such as a data YAML; local or s3://."
        ),
    ],
    overrides: SetOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Check datasets, merge them by class name, and store them as a snapshot."""
    from rayolo.config.loading import load_section

    snapshot = rayolo.ingest(sources, load_section(rayolo.DataSettings, "data", overrides))
    folder, report = snapshot.folder, snapshot.report
    for name, data in snapshot.report_files().items():
        (folder / name).write(data)
    document = {
        "snapshot": snapshot.id,
        "classes": snapshot.classes,
        "splits": snapshot.splits,
        "problems": report.document()["problems"],
        "problem_counts": report.counts,
        "details": report.splits,
        "report": str(folder),
    }
    ending = f"\nSnapshot {snapshot.id}\nFull report: {folder / 'report.txt'}\nSamples: {folder / 'samples.jpg'}"
    emit(as_json, document, report.text(), ending)


@snapshots.command("list")
def list_all(as_json: JsonFlag = False) -> None:
    """List the snapshots, oldest first."""
    documents, lines = [], []
    for each in rayolo.list_snapshots():
        sources, facts = each.report.sources, {key: getattr(each, key) for key in ("created", "classes", "splits")}
        splits = ", ".join(f"{name} {counts['images']:,}" for name, counts in each.splits.items())
        documents.append({"snapshot": each.id, **facts, "sources": sources})
        lines.append(f"{each.id}  {each.created[:19]}Z  {len(each.classes)} classes  {splits}  {' '.join(sources)}")
    emit(as_json, {"snapshots": documents}, *(lines or ["There are no snapshots."]))


@snapshots.command()
def diff(old: str, new: str, as_json: JsonFlag = False) -> None:
    """Show the images that were added, removed or relabelled between two snapshots."""
    from rayolo.datasets.problems import printable

    found = rayolo.diff_snapshots(old, new)
    rows = [(name, len(c.added), len(c.removed), len(c.relabelled)) for name, c in found.splits.items()]
    lines = []
    for change, names in vars(found).items():
        if isinstance(names, list):
            lines += [f"{change.replace('_', ' ')}: {printable(name)}" for name in names[:_PATHS_SHOWN]]
            if len(names) > _PATHS_SHOWN:
                lines.append(f"and {len(names) - _PATHS_SHOWN:,} more; --json lists them all")
    emit(as_json, asdict(found), table(("split", "added", "removed", "relabelled"), rows), *lines)


@snapshots.command()
def export(
    snapshot: Annotated[str, typer.Argument(metavar="ID", help="As `ingest` and `snapshots list` give it.")],
    output: Annotated[str, typer.Option(help="A new or empty folder, or an earlier export; local or s3://.")],
    format: Annotated[str, typer.Option(help="coco or yolo.")] = "coco",
    overrides: SetOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a snapshot as a COCO or YOLO dataset, with the splits that training uses."""
    from rayolo.config.loading import load_section

    result = rayolo.export_snapshot(snapshot, output, format, load_section(rayolo.DataSettings, "data", overrides))
    rows = [(name, f"{counts['images']:,}", f"{counts['boxes']:,}") for name, counts in result.splits.items()]
    ending = f"Wrote snapshot {result.snapshot} as {result.format.upper()} to {result.output}"
    emit(as_json, asdict(result), table(("split", "images", "boxes"), rows), *result.notes, ending)


@snapshots.command()
def gc(
    keep_hours: Annotated[float, typer.Option(help="Also keep whatever was ingested in this many hours.")] = 1.0,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be freed.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Free the snapshots and images that no run, and so no model, uses, and finished runs' checkpoints."""
    result = rayolo.collect_garbage(keep_hours, dry_run=dry_run)
    verb = "Would free" if dry_run else "Freed"
    text = (
        f"{verb} {len(result.removed)} snapshots, {result.checkpoints} checkpoints of finished runs and "
        f"{result.freed_bytes / 1e6:,.1f} MB. Kept {len(result.in_use)} snapshots in use."
    )
    if result.recent:
        text += f" Kept {len(result.recent)} more that were ingested lately; --keep-hours 0 frees them too."
    emit(as_json, asdict(result), text, *result.damage)
