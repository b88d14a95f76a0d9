"""Runs batches of ingest's work: on threads here if there is little, and through Ray Data if there is much."""

import math
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pyarrow as pa

from rayolo.ingest.tree import File
from rayolo.runtime.cores import usable_cores
from rayolo.runtime.progress import progress
from yolo_core.errors import InputError, RunError

Work = Callable[[Sequence[File]], pa.Table]

# Below both of these, threads are done in about the time that Ray takes to start.
RAY_FROM_FILES = 20_000
RAY_FROM_BYTES = 4 << 30
_MAX_THREADS = 8  # Each may hold a decoded image.
_MAX_BATCHES_PER_TASK = 16
_PARALLEL_REQUESTS = 8


class FileRemoved(RunError):
    """A file went between the listing and its reading, as happens to a source that is being synchronised."""


class Workers(ExitStack):
    """Ray starts when it is first needed, and stays until this context ends."""

    def __init__(self, all_in_s3: bool) -> None:
        super().__init__()
        # Another machine of a cluster may not see this one's folders.
        self._must_stay_here = not all_in_s3 and os.environ.get("RAY_ADDRESS", "") not in ("", "local")

    def run(self, description: str, work: Work, batches: Sequence[Sequence[File]]) -> list[pa.Table]:
        """`work` returns a row for each file of a batch. The tables come in no set order."""
        files = sum(map(len, batches))
        much = files >= RAY_FROM_FILES or sum(file.size for batch in batches for file in batch) >= RAY_FROM_BYTES
        run = self._on_ray if much and not self._must_stay_here else self._on_threads
        tables = []
        with progress(description, files) as bar:
            for table in run(work, batches):
                tables.append(table)
                bar.advance(len(table))
        return tables

    def _on_threads(self, work: Work, batches: Sequence[Sequence[File]]) -> Iterator[pa.Table]:
        with ThreadPoolExecutor(min(usable_cores(), _MAX_THREADS)) as pool:
            yield from pool.map(work, batches)

    def _on_ray(self, work: Work, batches: Sequence[Sequence[File]]) -> Iterator[pa.Table]:
        from rayolo.runtime.cluster import connected

        self.enter_context(connected())
        import ray.data

        def run_task(block: pa.Table) -> pa.Table:
            try:
                return pa.concat_tables(map(work, pickle.loads(block["batches"][0].as_py())))
            except (InputError, RunError) as error:  # Raised, it would reach the user wrapped in Ray's tracebacks.
                return pa.table({"refusal": [pickle.dumps(error)]})

        # A worker idles for about 0.2 s between tasks, so a task is several batches, while each CPU still gets a few.
        cpus = max(1, int(ray.cluster_resources().get("CPU", 0)))
        count = min(len(batches), cpus * max(2, math.ceil(len(batches) / cpus / _MAX_BATCHES_PER_TASK)))
        # These pickles only pass between this process and its own tasks; none is stored.
        blocks = [pa.table({"batches": [pickle.dumps(batches[task::count])]}) for task in range(count)]
        dataset = ray.data.from_arrow(blocks).map_batches(run_task, batch_size=1, batch_format="pyarrow")
        table: pa.Table
        for table in dataset.iter_batches(batch_size=None, batch_format="pyarrow"):
            if "refusal" in table.column_names:
                raise pickle.loads(table["refusal"][0].as_py())
            yield table


def read_files(files: Sequence[File], limit: int) -> Iterator[bytes | None]:
    """Each file's content, or None if it is over `limit`. A fault of storage is raised, never blamed on the file."""

    def read(file: File) -> bytes | None:
        try:
            return file.content.read() if file.size <= limit else None
        except FileNotFoundError:
            raise FileRemoved(f"{file.path} was removed while the dataset was being read.") from None

    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        yield from (map if files and files[0].content.is_local else pool.map)(read, files)


def in_batches(files: Sequence[File], most_files: int, most_bytes: int) -> list[list[File]]:
    batches: list[list[File]] = []
    size = 0
    for file in files:
        if not batches or len(batches[-1]) == most_files or size + file.size > most_bytes:
            batches.append([])
            size = 0
        batches[-1].append(file)
        size += file.size
    return batches
