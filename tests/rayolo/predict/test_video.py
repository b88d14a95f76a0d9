import struct

import cv2
import numpy as np
import pytest

from rayolo.predict.video import Video
from rayolo.runtime.storage.roots import locate
from yolo_core.errors import InputError

CODECS = {"mp4": "mp4v", "mkv": "mp4v", "avi": "MJPG", "wmv": "WMV2", "mpg": "PIM1"}


def written(folder, suffix):
    """The bytes of 50 frames of noise, 25 a second."""
    file = folder / f"whole.{suffix}"
    writer = cv2.VideoWriter(str(file), cv2.VideoWriter.fourcc(*CODECS[suffix]), 25, (96, 64))
    for frame in np.random.default_rng(0).integers(0, 256, (50, 64, 96, 3), np.uint8):
        writer.write(frame)
    writer.release()
    return bytearray(file.read_bytes())


def with_more_announced(data, suffix):
    """The header of a file that is trimmed to its first second, or has 8 s of sound, or a variable rate."""
    if suffix == "mp4":
        struct.pack_into(
            ">I", data, data.rindex(b"elst") + 12, struct.unpack_from(">I", data, data.rindex(b"mvhd") + 16)[0]
        )
    if suffix == "mkv":
        struct.pack_into(">d", data, data.index(b"\x44\x89\x88") + 3, 8000)
    if suffix == "avi":
        struct.pack_into("<I", data, data.index(b"strh") + 40, 200)
    if suffix == "wmv":
        struct.pack_into("<Q", data, data.index(b"\xa1\xdc\xab\x8c") + 64, 111_000_000)
    return data


def read(folder, suffix, data):
    """How many frames there are, and whether the video is called damaged."""
    (folder / f"video.{suffix}").write_bytes(data)
    frames = []
    with Video(locate(folder / f"video.{suffix}"), 1) as video:
        try:
            frames.extend(video.frames())
        except InputError:
            return len(frames), True
    return len(frames), False


@pytest.mark.parametrize("suffix", CODECS)
def test_fewer_frames_than_the_header_suggests_are_no_damage(tmp_path, suffix):
    data = with_more_announced(written(tmp_path, suffix), suffix)
    assert read(tmp_path, suffix, data) == (25 if suffix == "mp4" else 50, False)


@pytest.mark.parametrize(("name", "frames"), [("trimmed.mp4", 10), ("vfr.webm", 11), ("audio_longer.mkv", 10)])
def test_real_trimmed_and_variable_rate_videos_and_long_sound_are_no_damage(real_data, tmp_path, name, frames):
    data, suffix = (real_data / "reported/healthy-videos" / name).read_bytes(), name.partition(".")[2]
    assert read(tmp_path, suffix, data) == (frames, False)
    assert read(tmp_path, suffix, data[: len(data) // 2])[1]


@pytest.mark.parametrize("suffix", CODECS)
@pytest.mark.parametrize("damage", ["half", "last twentieth", "blank end", "hole"])
def test_a_video_that_lost_frames_is_reported(tmp_path, suffix, damage):
    data = written(tmp_path, suffix)
    third = len(data) // 3
    damaged = {
        "half": data[: len(data) // 2 + 99],
        "last twentieth": data[: len(data) * 19 // 20],
        "blank end": data[: 2 * third].ljust(len(data), b"\0"),
        "hole": data[:third] + bytes(third) + data[2 * third :],
    }
    frames, reported = read(tmp_path, suffix, damaged[damage])
    assert frames < 50
    assert reported


def test_a_video_wider_than_mpeg4_allows_gets_a_smaller_copy(tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "wide.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 25, (9000, 32))
    writer.write(np.zeros((32, 9000, 3), np.uint8))
    writer.release()
    with Video(locate(tmp_path / "wide.avi"), 1) as video:
        for frame in video.frames():
            video.append(frame.pixels)
        (tmp_path / "copy.mp4").write_bytes(video.finish_copy())
    assert cv2.VideoCapture(str(tmp_path / "copy.mp4")).read()[1].shape[1] == 8190
