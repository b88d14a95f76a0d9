"""Turning files into rows of predictions, in this process or in one of Ray's."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rayolo.predict.access import Access
from rayolo.predict.inputs import Item
from rayolo.predict.records import Record, failed_record, found_record, to_table, uncopied_record
from rayolo.predict.video import Frame, Video
from yolo_core.detections import Detections, Thresholds
from yolo_core.detector import Detector
from yolo_core.drawing import draw_boxes, encode_jpeg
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


def _batches(frames: Iterator[Frame]) -> Iterator[list[Frame]]:
    """A few frames at a time. Those that were read before a failure come before it."""
    batch = []
    try:
        for frame in frames:
            batch.append(frame)
            if len(batch) == _FRAMES_IN_A_BATCH:
                yield batch
                batch = []
    except Exception:
        yield batch
        raise
    yield batch


class Worker:
    def __init__(self, network: Network, settings: Settings):
        self._detector = Detector(network, None, settings.image_size, settings.square, settings.fast)
        self._settings = settings
        self._access = Access()

    def run(self, chunk: Sequence[Item]) -> Iterator[pa.Table]:
        """The chunk's rows, in order, a few at a time.

        Whatever goes wrong with a file, at any stage, becomes the `error` of a row and leaves the others alone.
        """
        with ThreadPoolExecutor(_THREADS) as threads:
            if chunk[0].is_video:
                yield from map(to_table, self._video(chunk[0], threads))
            else:
                yield to_table(self._images(chunk, threads))

    def _images(self, items: Sequence[Item], threads: ThreadPoolExecutor) -> list[Record]:
        loading = {item: threads.submit(self._load, item) for item in items}
        records: dict[Item, Record] = {}
        loaded: dict[Item, tuple[bytes, Letterboxed, list[str]]] = {}
        for item, future in loading.items():
            try:
                loaded[item] = future.result()
            except Exception as error:
                records[item] = failed_record(item, error)

        def finish(item: Item, found: Detections | Exception) -> Record:
            if isinstance(found, Exception):
                return failed_record(item, found)
            data, image, notes = loaded[item]
            record = found_record(item, image.original_size, found, self._detector.classes)
            record["note"] = "; ".join(notes) or None
            if item.annotated is not None:
                try:
                    # Decoding again is cheaper than keeping a chunk of full-size photos in memory.
                    pixels = decode_image(data, rule=self._detector.config.pixel_rule, checked=True)
                    copy = encode_jpeg(self._draw(pixels, found))
                    self._access(item.annotated, partial(item.annotated.write, copy))
                except Exception as error:
                    record |= uncopied_record(item, error)
            return record

        detections = self._detect_each([image for _, image, _ in loaded.values()])
        records.update(zip(loaded, threads.map(finish, loaded, detections), strict=True))
        return [records[item] for item in items]

    def _load(self, item: Item) -> tuple[bytes, Letterboxed, list[str]]:
        data = self._access(item.source, item.source.read)
        return data, *self._detector.prepare_file(data)

    def _detect_each(self, images: Sequence[Letterboxed]) -> Sequence[Detections | Exception]:
        """A batch that fails is tried again image by image."""
        try:
            return self._detector.detect(images, self._settings.thresholds)
        except Exception as error:
            if len(images) == 1:
                return [error]
        return [found for image in images for found in self._detect_each([image])]

    def _video(self, item: Item, threads: ThreadPoolExecutor) -> Iterator[list[Record]]:
        failures = []
        with Video(item.source, self._settings.every) as video:
            try:
                self._access(item.source, lambda: video.local_path)
                for frames in _batches(video.frames()):
                    images = list(threads.map(self._detector.prepare, [frame.pixels for frame in frames]))
                    detections = self._detector.detect(images, self._settings.thresholds)
                    try:
                        if item.annotated is not None:
                            for frame, found in zip(frames, detections, strict=True):
                                video.append(self._draw(frame.pixels, found))
                    except Exception as error:
                        failures.append(uncopied_record(item, error))
                        item = replace(item, annotated=None)
                    yield [self._frame_record(item, *each) for each in zip(frames, detections, strict=True)]
            except Exception as error:
                failures.append(failed_record(item, error))
            try:
                if item.annotated is not None and (copy := video.finish_copy()):
                    self._access(item.annotated, partial(item.annotated.write, copy))
            except Exception as error:
                failures.append(uncopied_record(item, error))
        yield failures

    def _frame_record(self, item: Item, frame: Frame, found: Detections) -> Record:
        height, width, _ = frame.pixels.shape
        record = found_record(item, (width, height), found, self._detector.classes)
        return record | {"frame": frame.number, "seconds": round(frame.seconds, 3)}

    def _draw(self, pixels: NDArray[np.uint8], found: Detections) -> NDArray[np.uint8]:
        return draw_boxes(pixels, found.boxes, found.classes, self._detector.classes, found.scores)
