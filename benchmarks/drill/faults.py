"""Finding a run's processes among the stack's, and breaking them. Nothing outside the stack is ever touched."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import requests

from benchmarks.drill.run import Run
from infra.local_stack import Stack

NODES = ("node-1", "node-2")
TRAINER, MOSAIC_WORKER = "ray::RayTrainWorker", "ray::MapBatches(_make_window)"
UPLOAD_BYTES = 32_000  # more than any request but the upload of a checkpoint

Kill = Callable[[Run, psutil.Process | None], None]
"""Takes the trainer that is writing a checkpoint, if one is."""


def processes(stack: Stack, title: str, services: tuple[str, ...] = NODES) -> dict[psutil.Process, str]:
    """The processes whose command line has `title`, and the service that each belongs to."""
    found = {}
    for service in services:
        for process in stack.family(service):
            with suppress(psutil.Error):
                if title in " ".join(process.cmdline()):
                    found[process] = service
    return found


def any_process(run: Run, title: str, services: tuple[str, ...] = NODES) -> psutil.Process:
    return next(iter(run.wait_for(lambda: processes(run.stack, title, services), f"a process called {title}", 0.03)))


def kill_trainer(run: Run, writer: psutil.Process | None) -> None:
    (writer or any_process(run, TRAINER)).kill()


def kill_mosaic_worker(run: Run, _: psutil.Process | None) -> None:
    any_process(run, MOSAIC_WORKER).kill()


def kill_node(run: Run, writer: psutil.Process | None) -> None:
    """A trainer's node goes, and a new one joins at once. A cloud would take minutes to supply it."""
    node = processes(run.stack, TRAINER)[writer or any_process(run, TRAINER)]
    run.stack.kill(node)
    run.stack.start(node)


def give_notice(run: Run, node: str, seconds: int) -> None:
    """Tell Ray what a cloud tells it before a spot machine is taken back."""
    url = f"{run.stack.environment['RAY_API_SERVER_ADDRESS']}/api/v0/nodes"
    answer = requests.get(url, headers={"Authorization": f"Bearer {run.stack.secrets['ray']}"}, timeout=10).json()
    (found,) = (n for n in answer["data"]["result"]["result"] if n["node_name"] == node and n["state"] == "ALIVE")
    options = f"--node-id {found['node_id']} --reason DRAIN_NODE_REASON_PREEMPTION --reason-message drill"
    command = [sys.executable, "-m", "ray.scripts.scripts", "drain-node", *options.split()]
    subprocess.run([*command, f"--deadline-remaining-seconds={seconds}"], check=True, capture_output=True)


def kill_driver(run: Run, _: psutil.Process | None) -> None:
    """And the same command again."""
    run.process.kill()
    run.process.wait()
    run.start()


def damage_newest_checkpoint(run: Run) -> None:
    """One flipped bit, deep in the weights."""
    file = run.checkpoints()[-1].location
    data = bytearray(file.read())
    data[len(data) // 2] ^= 1
    file.write(bytes(data))


@contextmanager
def checkpoint_half_written(run: Run, also: str = TRAINER) -> Iterator[psutil.Process]:
    """Freeze S3 with a checkpoint's upload stuck in its socket, and a process called `also` at work."""
    for _ in range(20):
        with run.stack.paused("s3"):
            deadline = time.monotonic() + 4 * run.drill.checkpoint_seconds + 1
            while time.monotonic() < deadline:
                if (writer := _uploader(run.stack)) and processes(run.stack, also):
                    yield writer
                    return
                time.sleep(0.1)
        time.sleep(0.3)
    raise TimeoutError("No checkpoint was caught on its way to S3.")


def _uploader(stack: Stack) -> psutil.Process | None:
    senders = set()
    for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
        _, local, remote, _, queues, *_ = line.split()
        if int(remote[-4:], 16) == stack.ports["s3"] and int(queues.partition(":")[0], 16) > UPLOAD_BYTES:
            senders.add(int(local[-4:], 16))
    for trainer in processes(stack, TRAINER) if senders else ():
        if any(connection.laddr.port in senders for connection in trainer.net_connections("tcp")):
            return trainer
    return None


@contextmanager
def small_disk(folder: Path, megabytes: int) -> Iterator[Path]:
    """A tmpfs in a mount namespace of its own, which other processes reach through the one that holds it."""
    folder.mkdir()
    script = f'mount -t tmpfs -o size={megabytes}m none "$0" && echo mounted && exec cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, str(folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if holder.stdout is None or not holder.stdout.readline():
            raise OSError("Cannot mount a tmpfs in a user namespace.")
        yield Path(f"/proc/{holder.pid}/root{folder}")


@contextmanager
def filled(disk: Path) -> Iterator[Callable[[], None]]:
    """Yields a function that takes any space freed since."""
    with (disk / "filler").open("wb", buffering=0) as filler:

        def fill() -> None:
            with suppress(OSError):
                for _ in range(1024):
                    filler.write(bytes(2**20))

        fill()
        yield fill
    (disk / "filler").unlink()
