"""Turning files into rows of predictions, in this process or in one of Ray's."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipelines.predict.inputs import Item
from pipelines.predict.records import Record, failed_record, found_record, to_table
from pipelines.predict.video import Frame, Video
from yolo_core.detections import Detections, Thresholds
from yolo_core.detector import Detector
from yolo_core.drawing import draw_boxes, encode_jpeg
from yolo_core.errors import InputError
from yolo_core.images import decode_image
from yolo_core.letterbox import Letterboxed
from yolo_core.models.network import Network

_IMAGES_IN_A_CHUNK = 32
_FRAMES_IN_A_BATCH = 8
_THREADS = 8  # They mostly wait for storage.


@dataclass(frozen=True)
class Settings:
    thresholds: Thresholds
    image_size: int | None
    square: bool
    fast: bool
    every: int


def in_chunks(items: Sequence[Item]) -> Iterator[list[Item]]:
    """The units of work, in order: one video, or a few images."""
    for is_video, group in groupby(items, lambda item: item.is_video):
        run = list(group)
        size = 1 if is_video else _IMAGES_IN_A_CHUNK
        yield from (run[start : start + size] for start in range(0, len(run), size))


class Worker:
    def __init__(self, network: Network, settings: Settings):
        self._detector = Detector(network, None, settings.image_size, settings.square, settings.fast)
        self._settings = settings

    def run(self, chunk: Sequence[Item]) -> Iterator[pa.Table]:
        """The chunk's rows, in order, a few at a time. A file that cannot be read gets a row that says why."""
        with ThreadPoolExecutor(_THREADS) as threads:
            if chunk[0].is_video:
                yield from map(to_table, self._video(chunk[0], threads))
            else:
                yield to_table(self._images(chunk, threads))

    def _images(self, items: Sequence[Item], threads: ThreadPoolExecutor) -> list[Record]:
        loading = {item: threads.submit(self._load, item) for item in items}
        records: dict[Item, Record] = {}
        loaded: dict[Item, tuple[bytes, Letterboxed]] = {}
        for item, future in loading.items():
            try:
                loaded[item] = future.result()
            except (InputError, FileNotFoundError) as error:
                records[item] = failed_record(item, error)
        detections = self._detector.detect([image for _, image in loaded.values()], self._settings.thresholds)

        def finish(item: Item, found: Detections) -> Record:
            data, image = loaded[item]
            if item.annotated is not None:
                # Decoding again is cheaper than keeping a chunk of full-size photos in memory.
                item.annotated.write(encode_jpeg(self._draw(decode_image(data), found)))
            return found_record(item, image.original_size, found, self._detector.classes)

        records.update(zip(loaded, threads.map(finish, loaded, detections), strict=True))
        return [records[item] for item in items]

    def _load(self, item: Item) -> tuple[bytes, Letterboxed]:
        data = item.source.read()
        return data, self._detector.prepare(data)

    def _video(self, item: Item, threads: ThreadPoolExecutor) -> Iterator[list[Record]]:
        failure = []
        with Video(item.source, self._settings.every) as video:
            batch = []
            try:
                for frame in video.frames():
                    batch.append(frame)
                    if len(batch) == _FRAMES_IN_A_BATCH:
                        yield self._frames(item, video, batch, threads)
                        batch = []
            except (InputError, FileNotFoundError) as error:
                failure = [failed_record(item, error)]
            yield self._frames(item, video, batch, threads) + failure
            if item.annotated is not None:
                video.save_copy(item.annotated)

    def _frames(self, item: Item, video: Video, frames: Sequence[Frame], threads: ThreadPoolExecutor) -> list[Record]:
        images = list(threads.map(self._detector.prepare, [frame.pixels for frame in frames]))
        detections = self._detector.detect(images, self._settings.thresholds)
        records = []
        for frame, image, found in zip(frames, images, detections, strict=True):
            if item.annotated is not None:
                video.append(self._draw(frame.pixels, found))
            record = found_record(item, image.original_size, found, self._detector.classes)
            records.append(record | {"frame": frame.number, "seconds": round(frame.seconds, 3)})
        return records

    def _draw(self, pixels: NDArray[np.uint8], found: Detections) -> NDArray[np.uint8]:
        return draw_boxes(pixels, found.boxes, found.classes, self._detector.classes, found.scores)
