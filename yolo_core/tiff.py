"""What Pillow does not give of a TIFF: deep colour, any number of bands, and which directories are pages."""

import io
import math
import struct
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL import TiffImagePlugin as tags
from PIL.TiffImagePlugin import ImageFileDirectory_v2 as Directory

from yolo_core.bands import Bands
from yolo_core.errors import InputError

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_SAMPLE_BYTES = 2 << 30
MAX_COUNTED_PAGES = 1000

_NEW_SUBFILE_TYPE, _OVERVIEW_OR_MASK = 254, 0b101
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_PREMULTIPLIED_ALPHA, _PLAIN_ALPHA = 1, 2
_HORIZONTAL_PREDICTOR, _FLOAT_PREDICTOR = 2, 3
_NUMBER_KINDS = {1: "u", 2: "i", 3: "f"}
_UNCOMPRESSED, _PACKBITS = 1, 32773
# With LZW, Deflate twice, LZMA and Zstandard: those that compress bytes whatever they mean.
_BYTE_COMPRESSIONS = (_UNCOMPRESSED, _PACKBITS, 5, 8, 32946, 34925, 50000)
_BYTES_AT_ONCE = 32 << 20


def directories(data: bytes) -> Iterator[Directory]:
    big = b"+" in data[2:4]
    # Pillow looks for BigTIFF's mark only where a little-endian file has it.
    header = b"II+\0" + data[4:16] if big else data[:8]
    file, seen = io.BytesIO(data), {0}
    position = Directory(header, data[:2]).next
    while position not in seen and position < len(data):
        seen.add(position)
        directory = Directory(header, data[:2])
        file.seek(position)
        directory.load(file)
        yield directory
        position = directory.next


def stored_size(directory: Directory) -> tuple[int, int]:
    return int(directory.get(tags.IMAGEWIDTH, 0)), int(directory.get(tags.IMAGELENGTH, 0))


def extra_tiff_pages(data: bytes) -> int:
    """The pictures after the first, without its masks and its smaller copies, which not every writer marks."""
    first, *others = islice(directories(data), MAX_COUNTED_PAGES + 1)
    width, height = stored_size(first)

    def is_page(directory: Directory) -> bool:
        columns, rows = stored_size(directory)
        smaller_copy = columns < width and abs(columns * height - rows * width) <= width + height
        return columns > 0 and not smaller_copy and not directory.get(_NEW_SUBFILE_TYPE, 0) & _OVERVIEW_OR_MASK

    return sum(map(is_page, others))


def has_raw_bands(directory: Directory) -> bool:
    """Whether `read_bands` can read it, and it is more than 8-bit grey or RGB."""
    bits, count = set(directory.get(tags.BITSPERSAMPLE, [1])), directory.get(tags.SAMPLESPERPIXEL, 1)
    photometric = directory.get(tags.PHOTOMETRIC_INTERPRETATION, _BLACK_IS_ZERO)
    return (
        bits in ({8}, {16}, {32}, {64})
        and photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB)
        and directory.get(tags.COMPRESSION, _UNCOMPRESSED) in _BYTE_COMPRESSIONS
        and directory.get(tags.FILLORDER, 1) == 1
        and (bits != {8} or count != (3 if photometric == _RGB else 1))
    )


def read_bands(data: bytes, directory: Directory) -> Bands:
    """The first three bands as RGB, or of fewer, the first as grey. They are as stored, not yet upright."""
    samples, photometric = _samples(data, directory), directory.get(tags.PHOTOMETRIC_INTERPRETATION)
    count = samples.shape[2]
    # Four bands that say nothing of the fourth are how OpenCV writes RGBA.
    extras = directory.get(tags.EXTRASAMPLES, [_PLAIN_ALPHA] if photometric == _RGB and count == 4 else [])
    meanings = dict(zip(reversed(range(1, count)), reversed(extras), strict=False))
    alpha = min((band for band, kind in meanings.items() if kind in (_PREMULTIPLIED_ALPHA, _PLAIN_ALPHA)), default=0)
    colours = samples[..., : 3 if count >= 3 else 1]
    if photometric == _WHITE_IS_ZERO and samples.dtype.kind == "u":
        colours = ~colours
    if alpha < colours.shape[2]:
        return Bands(colours, unused=count - colours.shape[2])
    unused, premultiplied = count - colours.shape[2] - 1, meanings[alpha] == _PREMULTIPLIED_ALPHA
    return Bands(colours, samples[..., alpha], unused, premultiplied, alpha_is_default=True)


def _samples(data: bytes, directory: Directory) -> NDArray[Any]:
    """(height, width, bands), put together from strips or tiles, of all bands or of one each."""
    (width, height), count = stored_size(directory), directory.get(tags.SAMPLESPERPIXEL, 1)
    kind = _NUMBER_KINDS.get(directory.get(tags.SAMPLEFORMAT, [1])[0])
    if kind is None:
        raise InputError("the TIFF's samples are complex or of no stated type; save it with integers or floats")
    dtype = np.dtype(f"{'<' if data[:2] == b'II' else '>'}{kind}{directory[tags.BITSPERSAMPLE][0] // 8}")
    if tags.TILEOFFSETS in directory:
        columns, rows = directory[tags.TILEWIDTH], directory[tags.TILELENGTH]
        starts, lengths = directory[tags.TILEOFFSETS], directory.get(tags.TILEBYTECOUNTS)
    else:
        columns, rows = width, min(directory.get(tags.ROWSPERSTRIP, height), height)
        starts, lengths = directory[tags.STRIPOFFSETS], directory.get(tags.STRIPBYTECOUNTS)
    planes = count if directory.get(tags.PLANAR_CONFIGURATION) == 2 else 1
    across, down, row_bytes = math.ceil(width / columns), math.ceil(height / rows), columns * count // planes
    row_bytes *= dtype.itemsize
    if planes * across * down * rows * row_bytes > MAX_SAMPLE_BYTES:
        raise InputError(
            f"the TIFF's bands hold more than {MAX_SAMPLE_BYTES:,} bytes; keep three, or cut it into tiles"
        )
    view, lengths = memoryview(data), lengths or [rows * row_bytes] * len(starts)
    chunks = [view[start : start + length] for start, length in zip(starts, lengths, strict=True)]
    if len(chunks) < planes * across * down:
        raise ValueError("strips or tiles are missing")
    # Only a last strip is short: tiles are padded.
    all_rows = across * down * rows if tags.TILEOFFSETS in directory else height
    compression = directory.get(tags.COMPRESSION, _UNCOMPRESSED)
    predictor = 1 if compression in (_UNCOMPRESSED, _PACKBITS) else directory.get(tags.PREDICTOR, 1)
    found = []
    for plane in range(planes):
        own = chunks[plane * across * down : (plane + 1) * across * down]
        lines = _decompressed(own, rows, all_rows, row_bytes, compression)
        values = _unpredicted(lines, dtype, count // planes, predictor)
        if across > 1:
            values = values.reshape(down, across, rows, columns, -1).swapaxes(1, 2)
            values = values.reshape(down * rows, across * columns, -1)
        found.append(values[:height, :width])
    return np.concatenate(found, axis=2)


def _decompressed(
    chunks: Sequence[memoryview], rows: int, all_rows: int, row_bytes: int, compression: int
) -> NDArray[np.uint8]:
    """(all_rows, row_bytes). Pillow has the codecs, and is given the chunks as the strips of a grey TIFF."""
    lines = np.empty((all_rows, row_bytes), np.uint8)
    step = max(1, _BYTES_AT_ONCE // (rows * row_bytes))
    for first in range(0, len(chunks), step):
        # Chunks may overlap, so their stated lengths could add up to far more than the file.
        strips = [chunk[: 2 * rows * row_bytes + 1024] for chunk in chunks[first : first + step]]
        target = lines[first * rows : (first + step) * rows]
        if compression == _UNCOMPRESSED:
            plain = b"".join(strip[: rows * row_bytes] for strip in strips)
            target.reshape(-1)[:] = np.frombuffer(plain, np.uint8, target.size)
            continue
        grey = Directory()
        word = math.gcd(row_bytes, 4)  # Wide samples keep one large strip under Pillow's limit on pixels.
        grey[tags.IMAGELENGTH], grey[tags.IMAGEWIDTH] = len(target), row_bytes // word
        grey[tags.BITSPERSAMPLE], grey[tags.PHOTOMETRIC_INTERPRETATION] = 8 * word, _BLACK_IS_ZERO
        grey[tags.COMPRESSION], grey[tags.ROWSPERSTRIP] = compression, rows
        grey[tags.STRIPBYTECOUNTS] = tuple(map(len, strips))
        # Pillow counts these from the directory's end when it writes them.
        grey[tags.STRIPOFFSETS] = tuple(accumulate(map(len, strips[:-1]), initial=0))
        file = b"".join([b"II*\0", struct.pack("<I", 8), grey.tobytes(8), *strips])
        with Image.open(io.BytesIO(file), formats=["TIFF"]) as image:
            target[:] = np.asarray(image).view(np.uint8)
    return lines


def _unpredicted(lines: NDArray[np.uint8], dtype: np.dtype[Any], bands: int, predictor: int) -> NDArray[Any]:
    """(rows, columns, bands) in this machine's byte order, from rows that may hold differences."""
    native = dtype.newbyteorder("=")
    if predictor == _FLOAT_PREDICTOR:  # Differences of bytes, with all of a row's highest bytes first.
        summed = lines.reshape(len(lines), -1, bands).cumsum(1, np.uint8)
        lines = np.ascontiguousarray(summed.reshape(len(lines), dtype.itemsize, -1).swapaxes(1, 2))
        dtype = dtype.newbyteorder(">")
    values = lines.view(dtype).astype(native, copy=False).reshape(len(lines), -1, bands)
    if predictor == _HORIZONTAL_PREDICTOR:
        unsigned = np.dtype(f"u{dtype.itemsize}")
        return values.view(unsigned).cumsum(1, unsigned).view(native)
    return values
