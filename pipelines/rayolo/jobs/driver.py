"""What a job runs on the head node: `rayolo train` or `rayolo retrain`, between a record of its start and of its end.

The record is written here, since the machine that submits may have no access to the cluster's storage.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from rayolo.jobs.bundle import JOB_FILE, WEIGHTS_FOLDER, bundle
from rayolo.jobs.records import RECORD_FILE, Record
from rayolo.jobs.states import JobState, Status, result_line
from rayolo.runtime.outages import IN_JOB_VARIABLE, OUTAGE_EXIT_CODE, patiently
from rayolo.runtime.progress import say
from yolo_core.errors import InputError, RunError


def main() -> int:
    record = Record.decode(Path(RECORD_FILE).read_bytes(), RECORD_FILE)
    # Ray's stop sends SIGTERM to the command too, which then needs this process to wait for its last checkpoint.
    stops: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stops.append(number))
    command = [sys.executable, "-m", "rayolo", record.command, "--job", JOB_FILE, "--json"]
    # Ray gives a job's driver one thread, and the gate would score on it.
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    environment[IN_JOB_VARIABLE] = "1"
    # Another Ray node on this machine replaces the working folder when it joins the job, and with no working
    # folder torch cannot be loaded. So the command gets a copy.
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(".", folder, dirs_exist_ok=True)
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=folder, env=environment) as process:
            _record_start(record, Path(folder))
            result = _document(process.communicate()[0])
    if result is not None:
        print(f"\n{result_line(result)}")
    code = process.returncode
    if code < 0 and not stops:
        say(f"The driver was killed by {signal.Signals(-code).name}.")
    elif stops or code != OUTAGE_EXIT_CODE:
        status: Status = "stopped" if stops else "failed" if code else "succeeded"
        _record_end(record, JobState(record.id, record.name, record.command, status, exit_code=code, result=result))
    return code if code >= 0 else 128 - code


def _document(output: bytes) -> dict[str, Any] | None:
    try:
        return dict(json.loads(output))
    except ValueError:
        sys.stdout.buffer.write(output)
        return None


def _record_start(record: Record, folder: Path) -> None:
    paths = [folder / JOB_FILE, folder / RECORD_FILE, *folder.glob(f"{WEIGHTS_FOLDER}/*")]

    def write() -> None:
        if not record.file.exists():  # A later attempt's is already there, with its number.
            record.bundle_file.write(bundle({str(path.relative_to(folder)): path.read_bytes() for path in paths}))
            record.file.write(record.encode())

    try:
        patiently(write)
    except (InputError, RunError, OSError) as error:
        say(f"If this job's driver dies, it will not be started again: {error}")


def _record_end(record: Record, ending: JobState) -> None:
    try:
        stored = Record.decode(record.file.read(), str(record.file))
        record.file.write(replace(stored, ending=replace(ending, id=stored.attempt_id)).encode())
        record.bundle_file.delete()
    except (InputError, RunError, OSError):
        # The schedule server reads the ending from Ray instead, and the log's last line stays the command's own.
        return


if __name__ == "__main__":
    sys.exit(main())
