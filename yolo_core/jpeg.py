"""Decoding a JPEG without a word on the terminal, and telling a whole one from one that was cut short."""

import io
import math
import random
import re
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from yolo_core.errors import InputError

try:
    from simplejpeg import decode_jpeg as _turbo_decode
except ImportError:  # predict_onnx.py does without it. Pillow gives the same pixels, more slowly.
    _turbo_decode = None

_END_OF_IMAGE = b"\xff\xd9"
_START_OF_SCAN = 0xDA
_HUFFMAN_FRAMES, _ARITHMETIC_FRAMES, _PROGRESSIVE_FRAMES = (0xC0, 0xC1, 0xC2, 0xC3), (0xC9, 0xCA), (0xC2, 0xCA)
# Restart markers are part of a scan, and so is 0xFF before a zero.
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
# What a decoder that still wants data will turn into pixels, whichever restart marker it waits for.
_NOISE = b"".join(random.Random(n).randbytes(64).replace(b"\xff", b"") + bytes([0xFF, 0xD0 + n % 8]) for n in range(9))
_CUT_SHORT = "the JPEG is damaged or cut short: its data ends before its picture does"


def decode_jpeg(data: bytes, opened: Image.Image, long_side: int | None, checked: bool) -> NDArray[np.uint8]:
    """RGB pixels as they are stored, at 1/2, 1/4 or 1/8 of the size if that leaves `long_side`.

    `opened` is the file's header. Unless it is `checked` already, a file that was cut short is refused.
    """
    reduction = next((by for by in (8, 4, 2) if long_side and by <= max(opened.size) // long_side), 1)
    progressive = "progressive" in opened.info
    if not data.endswith(_END_OF_IMAGE):
        data += _END_OF_IMAGE
    if _turbo_decode and opened.mode != "CMYK":
        width, height = (math.ceil(side / reduction) for side in opened.size)
        # When strict, it raises any of libjpeg's warnings. Most are harmless, which is decided below.
        # When not, a warning hides a later error, and a progressive file then gives no pixels at all.
        with suppress(ValueError):
            pixels = _turbo_decode(data, min_width=width, min_height=height, strict=progressive or not checked)
            if checked or not progressive or _end_of_scans(data)[0]:  # It does not miss scans that never began.
                return np.asarray(pixels, np.uint8)
    end, arithmetic = _end_of_scans(data)
    if end is None and not checked:
        raise InputError(_CUT_SHORT)
    closed = data[:end] + _END_OF_IMAGE
    pixels = _pillow_decode(closed, reduction)
    if not checked and not arithmetic:  # That coding may leave out final zeros, so its decoder always reads on.
        # A decoder that has all its blocks passes over whatever follows. A last refinement shows only at full size.
        plain, by = (_pillow_decode(closed, 1), 1) if progressive and reduction > 1 else (pixels, reduction)
        if not np.array_equal(plain, _pillow_decode(data[:end] + _NOISE + _END_OF_IMAGE, by)):
            raise InputError(_CUT_SHORT)
    return pixels


def _pillow_decode(data: bytes, reduction: int) -> NDArray[np.uint8]:
    with Image.open(io.BytesIO(data), formats=["JPEG"]) as image:
        if image.mode != "CMYK":
            image.draft(None, (max(1, image.width // reduction), max(1, image.height // reduction)))
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _end_of_scans(data: bytes) -> tuple[int | None, bool]:
    """Where the first picture's last scan ends, or None if a scan is absent; and whether it is arithmetic-coded."""
    position, frame = 2, 0
    awaited: set[tuple[int, int]] = set()  # Each component's coefficients, until their lowest bit has come.
    while (marker := _MARKER.search(data, position)) and marker[0] != _END_OF_IMAGE:
        kind, start = marker[0][1], marker.end()
        position = start + int.from_bytes(data[start : start + 2], "big")
        if position > len(data):
            break
        if kind in _HUFFMAN_FRAMES + _ARITHMETIC_FRAMES:
            frame = kind
            awaited = {(component, index) for component in data[start + 8 : position : 3][:4] for index in range(64)}
        elif kind == _START_OF_SCAN:
            first, last, bits = data[position - 3 : position] if frame in _PROGRESSIVE_FRAMES else (0, 63, 0)
            if not bits & 0xF:
                components = data[start + 3 : position - 3 : 2][:4]
                awaited -= {(component, index) for component in components for index in range(first, last + 1)}
            if not awaited:
                following = _MARKER.search(data, position)
                end = following.start() if following else len(data)
                # 0xFF may pad a marker, or be the half of it that is left.
                return len(data[:end].rstrip(b"\xff")), frame in _ARITHMETIC_FRAMES
    return None, False
