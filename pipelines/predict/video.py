"""Reading and writing video, with the FFmpeg inside OpenCV."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from pipelines.storage.location import Location
from yolo_core.errors import InputError, RunError

# Some containers only estimate their frame count, so a small shortfall is no sign of damage.
_COMPLETE_SHARE = 0.9


class Frame(NamedTuple):
    number: int
    seconds: float
    pixels: NDArray[np.uint8]
    """Upright RGB (height, width, 3)."""


class Video(ExitStack):
    """An open video, and an annotated copy that is built frame by frame. Use it in a `with`."""

    def __init__(self, source: Location, every: int):
        super().__init__()
        self._source, self._every = source, every
        self._scratch = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._capture = cv2.VideoCapture()
        self._writer = cv2.VideoWriter()
        self.callback(self._capture.release)
        self.callback(self._writer.release)

    def frames(self) -> Iterator[Frame]:
        """Every `every`th frame. After the last one, raises InputError if the file ended early."""
        if not self._capture.open(self._local_path(), cv2.CAP_FFMPEG):
            raise InputError("not a video that can be read: it is damaged, cut short or of an unknown kind")
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        expected = int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT))
        number = 0
        while self._capture.grab():
            if number % self._every == 0:
                decoded, bgr = self._capture.retrieve()
                if not decoded:
                    raise InputError(f"frame {number} of the video cannot be decoded")
                pixels = np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), np.uint8)
                yield Frame(number, self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, pixels)
            number += 1
        if number < max(1, int(_COMPLETE_SHARE * expected)):
            raise InputError(f"the video is damaged or cut short: {number} of its {expected} frames could be read")

    def append(self, pixels: NDArray[np.uint8]) -> None:
        if not self._writer.isOpened():
            rate = self._capture.get(cv2.CAP_PROP_FPS) / self._every
            size = pixels.shape[1], pixels.shape[0]
            if not self._writer.open(str(self._scratch / "copy.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), rate, size):
                raise RunError(f"Cannot encode an annotated copy of {self._source}. Try --no-pictures.")
        self._writer.write(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))

    def save_copy(self, target: Location) -> None:
        if self._writer.isOpened():
            self._writer.release()
            target.write((self._scratch / "copy.mp4").read_bytes())

    def _local_path(self) -> str:
        """A plain name in the scratch folder, since FFmpeg reads patterns into names such as `50%d.mp4`."""
        path = self._scratch / f"source{Path(self._source.name).suffix}"
        if self._source.is_local:
            path.symlink_to(str(self._source))
        else:
            with self._source.open() as remote, path.open("wb") as local:
                shutil.copyfileobj(remote, local, 16 << 20)
        return str(path)
