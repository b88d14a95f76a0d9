"""`rayolo schedule`."""

import signal
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any
from zoneinfo import ZoneInfo

import typer

import rayolo
from rayolo.cli.options import SetOption
from rayolo.cli.output import JsonFlag, emit, table

if TYPE_CHECKING:
    from rayolo.schedule.store import Schedule

app = typer.Typer()
schedules = typer.Typer(no_args_is_help=True, help="Retrain on the Ray cluster at the times of a cron expression.")
app.add_typer(schedules, name="schedule")


@schedules.command()
def add(
    job: Annotated[str, typer.Option(metavar="FILE", help="The job file. A copy is stored.")],
    cron: Annotated[str, typer.Option(help='Minute, hour, day, month and weekday, such as "0 3 * * *".')],
    timezone: Annotated[str, typer.Option(help="The zone of those times, such as Europe/Berlin.")] = "UTC",
    overrides: SetOption = None,
    replace: Annotated[bool, typer.Option("--replace", help="Change the schedule that this name has.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Make a retraining pass at each cron time."""
    schedule = rayolo.add_schedule(rayolo.load_job(job, overrides), cron, timezone, replace=replace)
    emit(as_json, _document(schedule), f"Scheduled {schedule.name}. Its next pass is at {_next(schedule)}.")


@schedules.command("list")
def list_(as_json: JsonFlag = False) -> None:
    """Each schedule's next time and last outcome."""
    found = rayolo.list_schedules()
    rows = [
        (s.name, s.cron, _next(s), f"{s.last.outcome}: {s.last.reason}" if s.last else "none yet", s.running or "")
        for s in found
    ]
    text = table(("name", "cron", "next", "last outcome", "running"), rows) if rows else "No schedules."
    emit(as_json, {"schedules": [_document(schedule) for schedule in found]}, text)


@schedules.command()
def remove(name: Annotated[str, typer.Argument(help="The model's name.")], as_json: JsonFlag = False) -> None:
    """Start no more passes. One that is under way runs to its end."""
    rayolo.remove_schedule(name)
    emit(as_json, {"removed": name}, f"Removed the schedule of {name}.")


@schedules.command()
def serve() -> None:
    """Run the schedules in RAYOLO_HOME on the cluster at RAY_ADDRESS, and restart jobs whose driver died."""
    from rayolo.schedule import server

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        server.serve()


def _next(schedule: "Schedule") -> str:
    return f"{schedule.next_time.astimezone(ZoneInfo(schedule.timezone)):%Y-%m-%d %H:%M} {schedule.timezone}"


def _document(schedule: "Schedule") -> dict[str, Any]:
    return {**asdict(schedule), "next_time": schedule.next_time.isoformat()}
