"""Frames of made-up videos, through ingest and the hold-out."""

import cv2
import numpy as np
import pytest

from rayolo.config.data import DataSettings
from rayolo.datasets.split import is_among


def frame(clip, number):
    """A camera that pans by a pixel in a hundred over a scene of its own, with noise."""
    scene = cv2.resize(np.random.default_rng(clip).integers(0, 255, (8, 48, 3), np.uint8), (960, 100))
    noise = np.random.default_rng([clip, number]).normal(0, 4, (100, 200, 3))
    return cv2.imencode(".jpg", (scene[:, 2 * number : 2 * number + 200] + noise).clip(0, 255).astype(np.uint8))[
        1
    ].tobytes()


def write(data, lengths, name):
    frames = {}
    for clip, length in enumerate(lengths):
        for number in range(length):
            path = name.format(c=clip, f=number, h=np.random.default_rng([clip, number]).bytes(16).hex())
            frames[f"{path}.jpg"] = clip, number
            data.write({f"{path}.jpg": frame(clip, number), f"{path}.txt": "0 .5 .5 .2 .4"})
    return frames


@pytest.mark.parametrize("name", ["{h:.8}-walk{c}_{f}", "{h}"], ids=["by-name", "by-pixels"])
@pytest.mark.parametrize("deliveries", [[[150], [200, 100]], [[20] * 8, [30] * 10]], ids=["few", "many"])
def test_held_out_frames_have_no_neighbour_in_training_also_after_more_arrive(data, name, deliveries):
    before = set(), set()
    for delivery, lengths in enumerate(deliveries):
        folder = data / f"export-{delivery}"
        frames = write(folder, lengths, name)
        sides = folder.ingest().training_splits(DataSettings())
        train, val = ({frames[path] for path in side.paths()} for side in sides)
        assert sum((c, f - 1) in train or (c, f + 1) in train for c, f in val) <= 0.05 * len(val)
        assert len(val) > 0.1 * len(frames) and len(train) > 0.6 * len(frames)
        assert before[0] <= train and not before[1] & train
        before = train, val


def test_a_validation_list_that_repeats_training_is_divided_by_clips_too(data):
    frames = write(data, [20] * 8, "images/clip{c}_{f}")
    snapshot = data.write({"data.yaml": "train: images\nval: images\nnames: [cat]"}).ingest()
    train, val = ({frames[path][0] for path in side.paths()} for side in snapshot.training_splits(DataSettings()))
    assert val and not train & val


def test_how_far_a_split_of_the_users_own_leaks_is_said_and_it_is_kept(data):
    for clip in range(4):
        for number in range(20):
            leaks, whole = clip < 2 and number % 5 == 2, clip == 3 and number < 8
            if clip < 3 or whole:
                path = f"{'val' if leaks or whole else 'train'}/v{clip}_mp4-{number}"
                data.write({f"{path}.jpg": frame(clip, 3 * number), f"{path}.txt": "0 .5 .5 .2 .4"})
    snapshot = data.ingest()
    (problem,) = (each for each in snapshot.report.problems if each.kind == "related-images")
    assert problem.message.startswith("8 of the 16 images in val (50%)")
    assert is_among(snapshot.split("val").hashes, snapshot.training_splits(DataSettings())[1].hashes).all()


def test_splits_that_each_count_their_frames_from_nought_do_not_leak(data):
    write(data / "train", [30], "frame_{f}")
    data.write(
        {
            f"val/frame_{n}.{end}": frame(9, n) if end == "jpg" else "0 .5 .5 .2 .4"
            for n in range(10)
            for end in ("jpg", "txt")
        }
    )
    assert "related-images" not in data.ingest().report.counts


def test_unrelated_photos_in_numbered_series_do_not_leak(data):
    data.yolo([f"{'val' if number % 3 else 'train'}/breed{kind}_{number}" for kind in range(6) for number in range(6)])
    assert "related-images" not in data.ingest().report.counts
