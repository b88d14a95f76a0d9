"""The one image decoder, for ingest, training and prediction alike."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from yolo_core.errors import InputError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff")
MAX_PIXELS = 80_000_000

_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF")
_JPEG_REDUCTIONS = {
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,  # Despite their names, these flags only set the scale.
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
}
# For each EXIF orientation, what makes the stored pixels upright: whether to swap the axes,
# then whether to mirror x, and y.
ORIENTATIONS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


class Header(NamedTuple):
    """The upright size, and the EXIF orientation of the stored pixels."""

    width: int
    height: int
    orientation: int
    is_jpeg: bool


def read_header(data: bytes) -> Header:
    with _opened(data) as image:
        return _header(image)


def image_size(data: bytes) -> tuple[int, int]:
    """The upright width and height, without decoding."""
    return read_header(data)[:2]


def decode_image(data: bytes, long_side: int | None = None) -> NDArray[np.uint8]:
    """Upright RGB pixels, (height, width, 3). What is transparent becomes white.

    With `long_side`, a JPEG is decoded at 1/2, 1/4 or 1/8 if its long side stays at least that.
    """
    with _opened(data) as image:
        header = _header(image)
        if header.is_jpeg and image.mode != "CMYK":
            pixels = _decode_jpeg(data, max(image.size) // long_side if long_side else 1)
        else:
            pixels = _to_rgb(image)
        # Pillow turns a TIFF upright by itself.
        return pixels if image.format == "TIFF" else _upright(pixels, header.orientation)


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    too_large = f"the image has more than {MAX_PIXELS:,} pixels; scale it down or cut it into tiles"
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise InputError(too_large)
            yield image
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InputError(too_large) from error
    except UnidentifiedImageError as error:
        raise InputError("not a JPEG, PNG, WebP, BMP or TIFF image") from error
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, struct.error) as error:
        raise InputError(f"the image is damaged or cut short ({error})") from error


def _header(image: Image.Image) -> Header:
    orientation = _orientation(image)
    width, height = image.size
    if ORIENTATIONS[orientation][0] and image.format != "TIFF":
        width, height = height, width
    return Header(width, height, orientation, image.format in ("JPEG", "MPO"))


def _orientation(image: Image.Image) -> int:
    # `getexif` would decode a whole PNG to look for a tag behind its pixels.
    exif = image.getexif() if image.format == "TIFF" else Image.Exif()
    try:
        if "exif" in image.info:
            exif.load(image.info["exif"])
        orientation = exif.get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):
        return 1  # Viewers show an image with broken EXIF data as it is stored.
    return int(orientation) if orientation in ORIENTATIONS else 1


def _decode_jpeg(data: bytes, most_reduction: int) -> NDArray[np.uint8]:
    scale = next((flag for by, flag in _JPEG_REDUCTIONS.items() if by <= most_reduction), 0)
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION | scale
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if pixels is None:
        raise InputError("the JPEG is damaged or cut short")
    return np.asarray(pixels, np.uint8)


def _to_rgb(image: Image.Image) -> NDArray[np.uint8]:
    if image.mode in ("I", "F"):
        raise InputError("the image has signed or 32-bit pixels; save it with 8 or 16 bits")
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips these at 255.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.has_transparency_data:
        colours = image.convert("RGBA")
        image = Image.new("RGB", colours.size, "white")
        image.paste(colours, mask=colours)
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _upright(pixels: NDArray[np.uint8], orientation: int) -> NDArray[np.uint8]:
    swap, mirror_x, mirror_y = ORIENTATIONS[orientation]
    turned = cv2.transpose(pixels) if swap else pixels
    if mirror_x or mirror_y:
        turned = cv2.flip(turned, -1 if mirror_x and mirror_y else int(mirror_x))
    return np.asarray(turned, np.uint8)
