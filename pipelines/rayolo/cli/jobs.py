"""`rayolo submit` and `rayolo jobs`."""

import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

import rayolo
from rayolo.cli.options import SetOption
from rayolo.cli.output import JsonFlag, emit, table
from rayolo.cli.training import training_text

if TYPE_CHECKING:
    from rich.console import RenderableType

    from rayolo.jobs.states import JobState

app = typer.Typer()
jobs = typer.Typer(no_args_is_help=True, help="List, watch and stop jobs on the Ray cluster at RAY_ADDRESS.")
app.add_typer(jobs, name="jobs")

JobId = Annotated[str, typer.Argument(metavar="ID", help="From `rayolo submit` or `rayolo jobs list`.")]


@app.command()
def submit(
    job: Annotated[str, typer.Option(metavar="FILE", help="The job file.")],
    overrides: SetOption = None,
    retrain: Annotated[bool, typer.Option("--retrain", help="Make one retraining pass, not a new run.")] = False,
    detach: Annotated[bool, typer.Option("--detach", help="Print the job's id and return at once.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run a job on the Ray cluster at RAY_ADDRESS, follow its log, and exit with its result."""
    from rayolo.jobs.states import without_result
    from rayolo.runtime.progress import say

    job_id = rayolo.submit(rayolo.load_job(job, overrides), retrain=retrain)
    if detach:
        emit(as_json, {"job_id": job_id}, job_id)
        return
    say(f"Submitted {job_id}. Ctrl-C leaves it running; `rayolo jobs stop {job_id}` stops it.")
    state = rayolo.follow_job(job_id, lambda text: sys.stderr.write(without_result(text)))
    emit(as_json, {**(state.result or {}), "job_id": job_id, "status": state.status}, *_describe(state))
    if state.status == "died":
        say("A schedule server will start it again. With none, submit it again and it resumes.")
    if state.status != "succeeded":
        raise typer.Exit(state.exit_code if state.status == "failed" and state.exit_code else 1)


@jobs.command("list")
def list_(as_json: JsonFlag = False) -> None:
    """The jobs since the cluster started."""
    states = rayolo.list_jobs()
    rows = [(state.id, state.command, state.status, (state.started or "")[:16].replace("T", " ")) for state in states]
    text = table(("job", "command", "status", "started (UTC)"), rows) if rows else "No jobs."
    emit(as_json, {"jobs": [asdict(state) for state in states]}, text)


@jobs.command()
def status(job_id: JobId, as_json: JsonFlag = False) -> None:
    """A job's status, with its result, its progress, its error or what it waits for."""
    state = rayolo.job_status(job_id)
    emit(as_json, asdict(state), *_describe(state))


@jobs.command()
def logs(
    job_id: JobId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until the job ends.")] = False,
) -> None:
    """A job's log."""
    if follow:
        rayolo.follow_job(job_id, lambda text: print(text, end="", flush=True))
    else:
        sys.stdout.write(rayolo.job_logs(job_id))


@jobs.command()
def stop(job_id: JobId, as_json: JsonFlag = False) -> None:
    """Stop a job after a last checkpoint. Submitting it again resumes it."""
    state = rayolo.stop_job(job_id)
    emit(as_json, asdict(state), *_describe(state))


def _describe(state: "JobState") -> list["RenderableType"]:
    status, result = f"{state.id}: {state.status}. {state.detail}".rstrip(), state.result or {}
    if "pictures" in result:
        return [status, *training_text(result)]
    facts = {key: value for key, value in result.items() if isinstance(value, str | float)}
    return [
        status,
        *(f"{key}: {value:.3f}" if isinstance(value, float) else f"{key}: {value}" for key, value in facts.items()),
    ]
