"""A run's record in MLflow, kept on a thread of its own, so that a server that is away never holds up training."""

import tempfile
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rayolo.registry.tags import Tag
from rayolo.registry.tracking.health import reach
from rayolo.registry.tracking.store import client, experiment_id, run_artifacts
from rayolo.runs.folder import Row, RunFolder
from rayolo.runs.spec import read_spec
from rayolo.runtime.lease import is_held
from rayolo.runtime.outages import Patience, dispensable
from rayolo.runtime.progress import say
from rayolo.runtime.redaction import redact
from rayolo.runtime.storage.location import StorageUnavailable
from rayolo.runtime.storage.roots import home, locate
from rayolo.runtime.tracking_errors import StoreAway, describe_failure, refusal_in
from rayolo.runtime.tracking_uri import tracking_uri
from yolo_core.errors import InputError, RunError

if TYPE_CHECKING:
    from mlflow.entities import Metric


ROWS_PER_REQUEST = 80
BATCHING_SECONDS = 3
RETRY_SECONDS = 5


class Tracker:
    """Every call only queues work, which is done in order and tried until it succeeds."""

    def __init__(self, folder: RunFolder, name: str, tags: Mapping[str, str], *, training: bool) -> None:
        self.run_id = ""
        self._folder = folder
        self._queue: deque[Callable[[], object]] = deque([lambda: self._open(name, tags, training)])
        self._rows: deque[Row] = deque()
        self._logged_steps: set[int] = set()
        self._fault: Exception | None = None
        self._refusal: InputError | None = None
        self._wake, self._opened, self._closed, self._has_rows = threading.Event(), False, False, False
        threading.Thread(target=self._work, daemon=True).start()

    def log_rows(self, rows: list[Row]) -> None:
        """Rows of steps that MLflow has already are skipped, so a resumed run may send its whole history.

        Raises InputError if MLflow's first answer was a refusal. One that comes later is waited out like any fault.
        """
        if self._refusal:
            raise self._refusal
        if not self._has_rows:  # The workers store the spec before they send any.
            self._has_rows = True
            self._queue.append(self._log_spec)
        self._rows.extend(rows)

    def log_summary(self, row: Row) -> None:
        self._queue.append(lambda: client().log_batch(self.run_id, _metrics(row)))

    def log_params(self, params: Mapping[str, Any]) -> None:
        """Parameters cannot change within a run, so a resumed one keeps those it began with."""
        self._queue.append(lambda: self._log_params(params))

    def log_files(self, folder: str, make: Callable[[], Mapping[str, bytes]]) -> None:
        """Log what `make` returns, unless the run has that folder already."""
        self._queue.append(lambda: self._log_files(folder, make))

    def end(self, status: str, patience_seconds: float) -> None:
        """Catch up and set the run's status, or raise RunError if MLflow stays away."""
        done = threading.Event()
        self._queue.extend([self._send_rows, lambda: self._set_status(status), done.set])
        self._wake.set()
        # A store that is only slow is waited for; patience is for one that fails.
        for_storage = Patience()
        try:
            while not done.wait(patience_seconds):
                if isinstance(fault := self._fault, StorageUnavailable) and status == "FINISHED":
                    for_storage.wait_after(fault)
                elif fault:
                    raise RunError(_describe(fault))
                reach(tracking_uri(), patience_seconds)  # A database that hangs fails no call.
        except InputError as error:
            raise RunError(str(error)) from None
        finally:
            self._closed = True

    def _work(self) -> None:
        first_try = True
        while not self._closed:
            try:
                while self._queue:
                    self._queue[0]()
                    self._queue.popleft()
                    self._fault = None
                self._send_rows()
                self._fault = None
            except Exception as fault:
                if first_try and not self._opened:
                    self._refusal = fault if isinstance(fault, InputError) else refusal_in(fault)
                if self._fault is None and not self._refusal:
                    say(f"{_describe(fault)}\nTraining goes on, and its record will catch up.")
                self._fault = fault
            first_try = False
            self._wake.wait(RETRY_SECONDS if self._fault else BATCHING_SECONDS)
            self._wake.clear()

    def _open(self, name: str, tags: Mapping[str, str], training: bool) -> None:
        """Find the run by its token, which is in storage before MLflow is first asked, so it is never made twice."""
        experiment = experiment_id(name)
        found = client().search_runs([experiment], f"tags.`{Tag.TOKEN}` = '{tags[Tag.TOKEN]}'")
        run_name = f"{name}-{self._folder.location.name[:6]}"
        run = found[0] if found else client().create_run(experiment, tags=dict(tags), run_name=run_name)
        self.run_id = run.info.run_id
        for key in (Tag.FOLDER, Tag.WEIGHTS):  # The home may have moved since the run began.
            if key in tags and run.data.tags.get(key) != tags[key]:
                client().set_tag(self.run_id, key, tags[key])
        self._logged_steps = {metric.step for metric in client().get_metric_history(self.run_id, "epoch")}
        if training:
            client().update_run(self.run_id, status="RUNNING")
        self._opened = True
        mark_dead_runs()

    def _log_spec(self) -> None:
        if spec := read_spec(self._folder):
            self._log_params(spec.parameters())
            self._log_files("spec", lambda: {"spec.json": (self._folder.location / "spec.json").read()})

    def _log_params(self, params: Mapping[str, Any]) -> None:
        from mlflow.entities import Param

        known = client().get_run(self.run_id).data.params
        new = [Param(key, value[:6000]) for key, value in _flattened(params).items() if key not in known]
        client().log_batch(self.run_id, params=new)

    def _log_files(self, folder: str, make: Callable[[], Mapping[str, bytes]]) -> None:
        artifacts = run_artifacts(self.run_id)
        if artifacts.list_artifacts(folder):
            return
        with tempfile.TemporaryDirectory() as scratch:
            with dispensable(f"The run's {folder} files"):
                for name, data in make().items():
                    Path(scratch, name).write_bytes(data)
            artifacts.log_artifacts(scratch, folder)

    def _send_rows(self) -> None:
        while rows := [self._rows[index] for index in range(min(ROWS_PER_REQUEST, len(self._rows)))]:
            new = {int(row["step"]): row for row in rows if row["step"] not in self._logged_steps}
            if new:
                client().log_batch(self.run_id, [metric for row in new.values() for metric in _metrics(row)])
            self._logged_steps |= new.keys()
            for _ in rows:
                self._rows.popleft()

    def _set_status(self, status: str) -> None:
        if client().get_run(self.run_id).info.status != status:
            client().set_terminated(self.run_id, status)


def mark_dead_runs() -> None:
    """Runs that MLflow shows as running, but whose lease in this storage root nobody holds, become KILLED."""
    experiments = [each.experiment_id for each in client().search_experiments()]
    for run in client().search_runs(experiments, "attributes.status = 'RUNNING'"):
        where = run.data.tags.get(Tag.FOLDER, "")
        if where.startswith(f"{home()}/"):
            folder = RunFolder(locate(where))
            with suppress(InputError):  # Another run's files, damaged or from a newer rayolo, are not ours to judge.
                ours = (folder.read("run") or {}).get("token") == run.data.tags.get(Tag.TOKEN)
                if ours and not is_held(folder.lease):
                    client().set_terminated(run.info.run_id, "KILLED")


def _describe(fault: Exception) -> str:
    if isinstance(fault, StoreAway | InputError):
        return str(fault)
    return describe_failure(fault) or redact(f"Cannot log to MLflow: {fault}")


def _metrics(row: Row) -> list["Metric"]:
    from mlflow.entities import Metric

    when, step = int(row["time"] * 1000), int(row["step"])
    return [Metric(key, value, when, step) for key, value in row.items() if key not in ("step", "time")]


def _flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            flat[prefix + key] = ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return flat
