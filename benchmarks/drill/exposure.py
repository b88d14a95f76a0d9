"""What a stack and its runs give away: open ports, and secrets in whatever they leave behind."""

import io
import ipaddress
import zipfile
from collections.abc import Iterator
from contextlib import suppress

import psutil

from benchmarks.drill.run import Drill
from rayolo.jobs.connection import Connection
from rayolo.registry.tracking.store import client
from rayolo.runtime.storage.roots import locate

LARGEST_FILE = 12 * 2**20  # a model's weights are searched; the checkpoints, which repeat them, are not


def listeners() -> list[tuple[str, str]]:
    """The address and the command of each listening socket among this process's descendants."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            sockets = [each for each in process.net_connections("tcp") if each.status == psutil.CONN_LISTEN]
            found += [(each.laddr.ip, " ".join(process.cmdline())[:100].strip()) for each in sockets]
    return found


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback


def places_holding(drill: Drill, secrets: list[str]) -> list[str]:
    return [place for place, data in _traces(drill) if any(secret.encode() in data for secret in secrets)]


def _traces(drill: Drill) -> Iterator[tuple[str, bytes]]:
    """The commands' output, every service's and Ray's logs, the bucket, MLflow's records and Ray's job records."""
    for folder in (drill.folder, drill.stack.folder / "logs", drill.stack.ray_folder):
        for path in folder.rglob("*"):
            with suppress(FileNotFoundError):
                if path.is_file():
                    yield str(path), path.read_bytes()
    for entry in locate("s3://rayolo").list():
        if entry.size < LARGEST_FILE:
            with suppress(FileNotFoundError):
                data = entry.location.read()
                yield str(entry.location), data
                if entry.path.endswith(".zip"):
                    archive = zipfile.ZipFile(io.BytesIO(data))
                    yield from ((f"{entry.location}/{name}", archive.read(name)) for name in archive.namelist())
    experiments = [experiment.experiment_id for experiment in client().search_experiments()]
    yield "MLflow's runs", repr([run.to_dictionary() for run in client().search_runs(experiments)]).encode()
    yield "MLflow's versions", repr([dict(version) for version in client().search_model_versions()]).encode()
    yield "Ray's job records", repr([dict(details) for details in Connection().list_jobs()]).encode()
