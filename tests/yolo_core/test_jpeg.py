import io

import numpy as np
import pytest
from PIL import Image

from yolo_core import jpeg
from yolo_core.errors import InputError
from yolo_core.images import decode_image, read_image

END = b"\xff\xd9"
NOISE = np.random.default_rng(0).integers(0, 256, (96, 160, 3), np.uint8)
CODINGS = [
    {},
    {"optimize": True, "subsampling": 0},
    {"progressive": True},
    {"restart_marker_rows": 1},
    {"progressive": True, "restart_marker_blocks": 3},
]


@pytest.fixture(autouse=True, params=["simplejpeg", "Pillow alone"])
def silent_decoder(request, monkeypatch, capfd):
    if request.param == "Pillow alone":
        monkeypatch.setattr(jpeg, "_turbo_decode", None)
    yield
    assert capfd.readouterr().err == ""


def saved(pixels, mode="RGB", file_format="JPEG", **options):
    Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), file_format, **options)
    return file.getvalue()


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("bottom", [None, 0, 128])
def test_a_whole_jpeg_is_read_however_it_ends(coding, mode, bottom):
    pixels = NOISE.copy()
    if bottom is not None:
        pixels[16:] = bottom
    data = saved(pixels, mode, **coding)
    expected = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))
    clip = b"\0\0\0\x18ftypmp42" + NOISE.tobytes()
    for ending in (END, b"", b"\xff", bytes(500), b"junk" + END, END + clip, clip, END + data[:900]):
        for checked in (False, True):
            assert np.array_equal(decode_image(data[:-2] + ending, checked=checked), expected)
        assert np.array_equal(decode_image(data[:-2] + ending, 40), decode_image(data, 40))


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize("long_side", [None, 20])
@pytest.mark.parametrize("ending", [b"", END, END + bytes(100)])
def test_a_cut_jpeg_is_refused_even_when_it_is_closed(coding, long_side, ending):
    data = saved(NOISE, **coding)
    at_markers = [data.rfind(marker) for marker in (b"\xff\xda", b"\xff\xc4", b"\xff\xd2") if marker in data]
    for length in (*range(700, len(data) - 200, 997), len(data) - 200, *at_markers):
        with pytest.raises(InputError, match="cut short"):
            decode_image(data[:length] + ending, long_side)


def test_a_cut_jpeg_that_is_in_a_snapshot_still_decodes():
    data = saved(NOISE)
    pixels = decode_image(data[: len(data) // 2] + END, checked=True)
    assert np.array_equal(pixels[:16], decode_image(data)[:16]) and (pixels[-16:] == 128).all()


def test_a_thumbnail_or_a_second_picture_neither_hides_a_cut_nor_is_a_page():
    thumbnail = saved(NOISE[:8, :8])
    data = saved(NOISE, file_format="MPO", save_all=True, append_images=[Image.fromarray(NOISE)], comment=thumbnail)
    assert read_image(data[:-2]).extra_pages == 0
    with pytest.raises(InputError, match="cut short"):
        decode_image(data[: len(data) // 4] + END)
