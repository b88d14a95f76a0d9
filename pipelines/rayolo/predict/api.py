"""`rayolo predict`."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute

from rayolo.datasets.problems import printable
from rayolo.predict import output as output_folder
from rayolo.predict.access import GIVEN_UP
from rayolo.predict.inputs import Item, find_items
from rayolo.predict.worker import Settings, Worker, in_chunks
from rayolo.registry.references import resolve_model
from rayolo.runtime.cluster import import_ray
from rayolo.runtime.cores import keep_torch_to_usable_cores
from rayolo.runtime.outages import Outage, patiently
from rayolo.runtime.progress import progress, say
from rayolo.runtime.storage.location import Location, StorageUnavailable
from rayolo.runtime.storage.roots import locate
from yolo_core.detections import PREDICTION, Thresholds
from yolo_core.errors import InputError
from yolo_core.lettering import class_caption
from yolo_core.models.config import check_image_size
from yolo_core.models.network import Network
from yolo_core.weights.files import load_network

# About 5,000 images, or as many videos as this: below it, starting Ray costs more than it saves.
CHUNKS_WORTH_DISTRIBUTING = 150
_NOTES_SHOWN = 3


@dataclass(frozen=True)
class PredictResult:
    model: str
    classes: tuple[str, ...]
    table: pa.Table
    """A row for each image or video frame, in the order of the inputs, and one for each file that failed."""
    file: str | None
    """The predictions file, if one was written."""

    @property
    def images(self) -> int:
        """How many images and video frames were searched."""
        return len(self.table) - int(self.table["detections"].null_count)

    @property
    def counts(self) -> dict[str, int]:
        """How many objects of each class were found, commonest first."""
        names = pyarrow.compute.struct_field(pyarrow.compute.list_flatten(self.table["detections"]), "name")
        counted = sorted(names.value_counts().to_pylist(), key=lambda entry: -entry["counts"])
        return {entry["values"]: entry["counts"] for entry in counted}

    @property
    def problems(self) -> list[str]:
        """Each file that could not be read to its end, searched or drawn, and why."""
        failed = self.table.filter(self.table["error"].is_valid())
        return [f"{row['source']}: {row['error']}" for row in failed.to_pylist()]

    @property
    def predictions(self) -> list[dict[str, Any]]:
        """The table's rows as plain values."""
        return list(output_folder.rows(self.table))


def predict(
    model: str | Path,
    inputs: str | Path | Sequence[str | Path],
    output: str | Path | None = None,
    *,
    format: str = "json",
    pictures: bool = True,
    confidence: float = PREDICTION.confidence,
    iou: float = PREDICTION.iou,
    max_detections: int | None = None,
    image_size: int | None = None,
    square: bool = False,
    fast: bool = False,
    every: int = 1,
    workers: int | None = None,
) -> PredictResult:
    """Find objects in images and videos, and return a row for each image or frame.

    A file that fails is listed in the result's `problems` and does not stop the rest. If S3 stays away, raises
    RunError, which names the file that holds the rows found so far.

    Args:
        model: `NAME` (its champion), `NAME@alias`, `NAME/3`, a `models:/` URI, a run id, a pulled folder or a
            weights file.
        inputs: Images, videos, folders or `s3://` prefixes.
        output: A folder or prefix for the predictions and the annotated copies. With none, nothing is written.
        format: That of the predictions file: "json" or "parquet".
        pictures: Whether `output` also gets a copy of each input with its boxes drawn.
        confidence: The lowest score that a box may have.
        iou: A box is dropped if it overlaps a better one of its class by more than this.
        max_detections: The most boxes for one image. By default, the model's own limit.
        image_size: The longest side that images are scaled to. By default, the model's own.
        square: Pad every image to a square, not to the smallest rectangle that the model takes.
        fast: Use 16-bit arithmetic where the device has it, and decode large JPEGs smaller. Boxes move slightly.
        every: Take each nth frame of a video.
        workers: How many of Ray's workers share the inputs. By default only large inputs use Ray; 1 never does.
    """
    if format not in output_folder.FORMATS:
        raise InputError(f"There is no format {format!r}. Choose {' or '.join(output_folder.FORMATS)}.")
    if format != "json" and output is None:
        raise InputError(f"Give --output, a folder for the {format} file.")
    for name, value in (("every", every), ("workers", workers)):
        if value is not None and value < 1:
            raise InputError(f"--{name} must be 1 or more, not {value}.")
    thresholds = Thresholds(confidence, iou, max_detections)
    folder = None if output is None else locate(output)
    annotated = None if folder is None else folder / output_folder.ANNOTATED
    items = find_items([inputs] if isinstance(inputs, str | Path) else inputs, annotated, pictures)
    resolved = resolve_model(model)
    network = load_network(resolved.data, resolved.name)
    settings = Settings(thresholds.with_default_limit(network.config.max_detections), image_size, square, fast, every)
    if image_size is not None:
        check_image_size(image_size, network.config.strides)
    if folder is not None:
        output_folder.claim(folder)

    with progress("Predicting", None if any(item.is_video for item in items) else len(items)) as bar:
        table = _run(network, settings, list(in_chunks(items)), workers, bar.advance)

    _say_notes(table)
    if max_detections is None:
        _say_if_full(table, network.config.max_detections)
    if folder is not None and pictures:
        _say_if_numbered(network.config.classes)
    used = asdict(settings) | {"image_size": image_size or network.config.image_size}
    description = {"model": resolved.name, "classes": network.config.classes, "settings": used}
    file = _keep(table, folder, lambda place: str(output_folder.write_predictions(place, format, table, description)))
    return PredictResult(resolved.name, network.config.classes, table, file)


def _keep(table: pa.Table, folder: Location | None, write: Callable[[Location], str]) -> str | None:
    """Write the predictions, if they are wanted. After an outage they are kept on this machine whatever was asked."""
    missed = table["error"].filter(pyarrow.compute.match_substring(table["error"], GIVEN_UP))
    if len(missed):
        cause = f"{len(missed):,} of the files were not finished: {missed[0]}"
    else:
        try:
            return None if folder is None else patiently(lambda: write(folder))
        except StorageUnavailable as error:
            cause = str(error)
    spare = folder if len(missed) and folder and folder.is_local else locate(tempfile.mkdtemp(prefix="rayolo-"))
    raise Outage(f"{cause}\nWhat was found is in {write(spare)}.")


def _say_notes(table: pa.Table) -> None:
    noted = table.filter(table["note"].is_valid())
    for row in noted.slice(0, _NOTES_SHOWN).to_pylist():
        say(f"{printable(row['source'])}: {row['note']}.")
    if len(noted) > _NOTES_SHOWN:
        say(f"{len(noted) - _NOTES_SHOWN:,} more files have pages or bands that are not used. See each row's `note`.")


def _say_if_full(table: pa.Table, limit: int) -> None:
    counts = pyarrow.compute.list_value_length(table["detections"])
    if full := pyarrow.compute.sum(pyarrow.compute.equal(counts, limit)).as_py():
        say(f"{full:,} of the images or frames reached this model's limit of {limit:,} boxes. Raise --max-detections.")


def _say_if_numbered(classes: Sequence[str]) -> None:
    for index, name in enumerate(classes):
        if (caption := class_caption(index, name)).numbered:
            say(
                f"No font here can show {name!r}, so the pictures call it {caption.text!r}, and number others like it. "
                "Install a font for its script, such as Noto's."
            )
            return


def _run(
    network: Network, settings: Settings, chunks: list[list[Item]], workers: int | None, advance: Callable[[int], None]
) -> pa.Table:
    if len(chunks) >= CHUNKS_WORTH_DISTRIBUTING if workers is None else min(workers, len(chunks)) > 1:
        import_ray()
        from rayolo.predict.distributed import predict_on_ray

        if (table := predict_on_ray(network, settings, chunks, workers, advance)) is not None:
            return table
        say("Ray has no CPUs or GPUs on a machine that can see these files, so this process does the work.")
    keep_torch_to_usable_cores()
    worker = Worker(network, settings)
    tables = []
    for chunk in chunks:
        for table in worker.run(chunk):
            tables.append(table)
            advance(len(table))
    return pa.concat_tables(tables)
