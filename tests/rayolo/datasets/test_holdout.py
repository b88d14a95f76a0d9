"""The choice of sides, on paths and perceptual hashes alone. test_clips.py does it with real pixels."""

import hashlib
import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rayolo.config.data import DataSettings
from rayolo.datasets.holdout.division import divide
from rayolo.datasets.holdout.phashes import near_pairs
from rayolo.datasets.split import Split, offsets_of
from rayolo.runtime.storage.roots import locate
from yolo_core.errors import InputError


def digest(*seed):
    return hashlib.sha256(repr(seed).encode()).hexdigest()


def clips(lengths, name, bits=3):
    """path -> (clip, frame, phash). From frame to frame, so many of the hash's bits change."""
    frames = {}
    for clip, length in enumerate(lengths):
        chance = random.Random(clip)
        phash = chance.getrandbits(64)
        for frame in range(length):
            for bit in chance.sample(range(64), bits):
                phash ^= 1 << bit
            h, n = digest(clip, frame), len(frames)
            frames[name.format(c=clip, f=frame, h=h, n=n, ms=frame * 40, s=frame % 60, m=frame // 60)] = (
                clip,
                frame,
                phash,
            )
    return frames


def split_of(frames, class_of=lambda clip: 0):
    paths = sorted(frames, key=lambda path: digest(frames[path]))
    count = len(paths)
    return replace(
        Split.blank(locate("."), np.array([b""]), count, count),
        hashes=np.array([digest(frames[path])[:32] for path in paths], "S32"),
        phashes=np.array([frames[path][2] for path in paths], np.uint64),
        path_offsets=offsets_of([len(path.encode()) for path in paths]),
        path_bytes=np.frombuffer("".join(paths).encode(), np.uint8),
        box_offsets=np.arange(count + 1),
        classes=np.array([class_of(frames[path][0]) for path in paths], np.int32),
    )


class Home:
    def __init__(self, folder):
        self.folder, self.said = locate(folder), []

    def divide(self, frames, parent=None, class_of=lambda clip: 0, **chosen):
        """The (clip, frame) pairs on each side."""
        images, folder = split_of(frames, class_of), self.folder / digest(sorted(frames))[:20]
        self.last = divide(("all", "all"), lambda _: images, DataSettings(**chosen), folder, parent, self.said.append)
        return [{frames[path][:2] for path in side.paths()} for side in self.last]


@pytest.fixture
def store(tmp_path):
    return Home(tmp_path)


def leak(train, val):
    return sum((c, f - 1) in train or (c, f + 1) in train for c, f in val) / len(val)


def clips_on_both_sides(train, val):
    return {clip for clip, _ in train} & {clip for clip, _ in val}


NAMES = [
    "images/clip{c}_frame_{f:04}.jpg",
    "video_{c}_mp4-{f}_jpg.rf.{h:.32}.jpg",
    "{h:.8}-site{c}_{f:03}.png",
    "{h:.8}-{h:.4}-4abc-8def-{h:.12}__site{c}-{f}.jpg",
    "run{c}/{f:06}.jpg",
    "MOT17-{c:02}/img1/{f:06}.jpg",
    "{n:06}_take{c}_{ms}.jpg",
    "task_{c}-frame_{f:06}_{n}.PNG",
    "b1c66a4{c}-6f7d68ca-{f:07}.jpg",
    "flight{c}_{f}_{h:.10}.jpg",
    "cam{c}_2024-05-01_12-{m:02}-{s:02}.jpg",
]


@pytest.mark.parametrize("bits", [3, 32], ids=["alike", "by-name-alone"])
@pytest.mark.parametrize("name", NAMES)
def test_whole_clips_are_held_out_whatever_an_exporter_added_to_their_names(store, name, bits):
    train, val = store.divide(clips([70, 50, 90, 60, 80, 40, 70, 50, 65, 75], name, bits))
    assert not clips_on_both_sides(train, val)
    assert len(train | val) == 650 and 90 <= len(val) <= 170


@pytest.mark.parametrize("name", ["{h:.32}.jpg", "{n:06}.jpg"])
def test_clips_are_found_by_their_pixels_where_names_do_not_tell_them_apart(store, name):
    train, val = store.divide(clips([50] * 12, name))
    assert len(train | val) > 570 and 80 <= len(val) <= 160
    assert not clips_on_both_sides(train, val)


@pytest.mark.parametrize("name", [*NAMES[:3], "{n}.jpg", "{h:.32}.jpg"])
@pytest.mark.parametrize("lengths", [[400], [150, 150], [600, 40, 40, 30]])
def test_too_few_clips_are_cut_into_stretches_with_a_gap(store, name, lengths):
    train, val = store.divide(clips(lengths, name))
    assert leak(train, val) == 0
    assert 0.12 <= len(val) / sum(lengths) <= 0.28 and len(train | val) >= 0.88 * sum(lengths)
    assert "unbroken stretches" in store.said[0]


@pytest.mark.parametrize("name", [NAMES[0], NAMES[2], "{h:.32}.jpg"])
@pytest.mark.parametrize(
    "deliveries",
    [
        [[200], [260], [600], [600, 100], [600, 100, 90, 80, 120, 100, 100]],
        [[40] * 8, [60] * 8, [60] * 12, [300, *[60] * 11]],
        [[count] for count in range(100, 300, 10)],
        [[30] * 6, [400] * 6],
    ],
)
def test_no_frame_changes_side_or_gains_a_neighbour_as_more_arrive(store, name, deliveries):
    before = set(), set()
    for lengths in deliveries:
        train, val = store.divide(clips(lengths, name))
        assert before[0] <= train and not before[1] & train and len(before[1] - val) <= 2
        assert leak(train, val) <= 0.05 and 0.05 < len(val) / sum(lengths) < 0.42
        before = train, val
    assert len(train | val) > 0.85 * sum(lengths)


def test_numbered_frames_that_were_taken_far_apart_are_still_a_clip(store):
    assert leak(*store.divide(clips([300], "{n}.jpg", bits=22))) == 0


def test_frames_that_arrive_between_earlier_ones_join_their_stretch(store):
    frames = clips([900], NAMES[0], bits=2)
    before = store.divide({path: frame for path, frame in frames.items() if frame[1] % 3 == 0})
    train, val = store.divide(frames)
    assert before[0] <= train and before[1] <= val and len(val) > 2.5 * len(before[1]) and leak(train, val) == 0


def test_a_parent_that_was_divided_by_hash_keeps_its_sides_and_only_new_clips_are_grouped(store):
    old = store.divide(clips([100] * 2, NAMES[0], bits=32), group_by="none")
    parent, frames = store.last, clips([100] * 12, NAMES[0], bits=32)
    assert leak(*old) > 0.8
    store.divide(frames)  # A run from scratch has divided them otherwise.
    train, val = store.divide(frames, parent)
    assert old[0] <= train and old[1] <= val and clips_on_both_sides(train, val) == {0, 1}


@pytest.mark.parametrize(
    "versions",
    [
        ["IMG_{c}_jpg.rf.{h:.32}.jpg"] * 3,
        ["{o:.32}_jpg.rf.{h:.32}.jpg"] * 3,
        ["IMG_{c}.jpg", "IMG_{c}_flip.jpg", "IMG_{c}_rot90.jpg", "IMG_{c} - Copy (2).jpg"],
        ["images/{c:04}.jpg", "augmented/aug_0_{c:04}.jpg", "augmented/flipped_{c:04}.jpg"],
        ["p{c:03}.jpg", *(f"p{{c:03}}_{number}.jpg" for number in range(8))],
        ["p{c}_0.jpg", "p{c}_1.jpg", "p{c}_2.jpg"],
    ],
)
def test_the_augmented_copies_of_a_photo_stay_together(store, versions):
    frames = {
        name.format(c=photo, h=digest(photo, copy), o=digest(photo)): (photo, copy, int(digest(copy, photo)[:16], 16))
        for photo in range(100)
        for copy, name in enumerate(versions)
    }
    train, val = store.divide(frames)
    assert not clips_on_both_sides(train, val)
    assert len(train | val) == len(frames) and 0.13 < len(val) / len(frames) < 0.27


@pytest.mark.parametrize("name", ["IMG_{n}.jpg", "{n:012}.jpg", "kind{c}_{f}.jpg", "image_jpg.rf.{h:.32}.jpg"])
def test_unrelated_photos_are_divided_by_their_hashes_alone(store, name):
    photos = clips([200, 200], name, bits=32)
    train, val = store.divide(photos)
    assert val == {photo[:2] for photo in photos.values() if digest(photo)[:8] < "33333333"}
    assert len(train | val) == 400


def test_no_class_is_held_out_whole(store):
    train, val = store.divide(clips([60] * 12, "breed{c}_{f}.jpg", bits=32), class_of=lambda clip: clip)
    assert clips_on_both_sides(train, val) == set(range(12)) and len(train) > 500


@pytest.mark.parametrize("group_by", ["folder", r"^site\d", r"site(\d)/"])
def test_group_by_keeps_its_groups_whole_however_few(store, group_by):
    train, val = store.divide(clips([50, 60, 70], "site{c}/{h:.9}.jpg", bits=32), group_by=group_by)
    assert not clips_on_both_sides(train, val) and len(train | val) == 180 and len(val) <= 70


def test_group_by_is_obeyed_even_if_each_group_has_a_class_of_its_own(store):
    frames = clips([50, 60], "site{c}/{h:.9}.jpg", bits=32)
    train, val = store.divide(frames, class_of=lambda clip: clip, group_by="folder")
    assert (len(train), len(val)) == (60, 50)


def test_clips_stay_whole_if_each_has_only_half_of_some_class(store):
    train, val = store.divide(clips([40] * 6, NAMES[0]), class_of=lambda clip: clip // 2)
    assert not clips_on_both_sides(train, val) and {clip // 2 for clip, _ in train} == {0, 1, 2}


def test_a_group_by_that_cannot_divide_is_named(store):
    frames = clips([200], NAMES[0])
    with pytest.raises(InputError, match=r"'videos', which matches none of the 200 paths, such as 'images/clip0"):
        store.divide(frames, group_by="videos")
    assert leak(*store.divide(frames, group_by="folder")) == 0 and "in one group" in store.said[0]


@pytest.mark.parametrize(
    ("lengths", "chosen"), [([1] * 4000, {}), ([1] * 4000, {"group_by": "none"}), ([40] * 100, {}), ([2000] * 2, {})]
)
def test_no_more_than_val_max_are_held_out_and_none_moves_when_the_limit_is_reached(store, lengths, chosen):
    frames = clips(lengths, "{h:.32}.jpg" if lengths[0] == 1 else NAMES[0], bits=8)
    half = store.divide(dict(list(frames.items())[:1000]), val_max=300, **chosen)
    train, val = store.divide(frames, val_max=300, **chosen)
    assert 200 <= len(val) <= 300 and len(train) > 3550 and "data.val_max" in store.said[-1]
    assert half[0] <= train and half[1] <= val


def test_a_part_of_a_dataset_that_was_all_on_one_side_is_divided_anew_and_moves_nothing(store):
    frames = clips([50] * 10, NAMES[0])
    before = store.divide(frames)
    for side in before:
        assert all(store.divide({path: frame for path, frame in frames.items() if frame[:2] in side}))
    after = store.divide(clips([50] * 11, NAMES[0]))
    assert before[0] <= after[0] and before[1] <= after[1]


def test_a_damaged_record_is_made_again(store):
    frames = clips([50] * 10, NAMES[0])
    before = store.divide(frames)
    (record,) = store.folder.list()
    record.location.write(b"PAR1")
    assert store.divide(frames) == before


names = st.text("ab01_-/. {}é٣", max_size=12).map(lambda text: f"{text}.jpg") | st.sampled_from(
    [f"frame_{number}.jpg" for number in range(30)] + ["9" * 40 + ".png", "_".join("1" * 20) + ".png"]
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(
    st.lists(names, min_size=2, max_size=40, unique=True),
    st.sampled_from(["auto", "none", "folder"]),
    st.floats(0.01, 0.99),
    st.integers(2, 40),
)
def test_any_names_give_two_sides_that_share_nothing_and_stay_put(tmp_path_factory, paths, group_by, share, first):
    store = Home(tmp_path_factory.mktemp("home"))
    frames = {path: (0, number, int(digest(number)[:16], 16)) for number, path in enumerate(paths)}
    store.divide(dict(list(frames.items())[:first]), group_by=group_by, val_share=share)
    train, val = store.divide(frames, group_by=group_by, val_share=share)
    assert train and val and not train & val
    assert store.divide(frames, group_by=group_by, val_share=share) == [train, val]


@pytest.mark.parametrize("count", [300, 20_000])
def test_near_hashes_are_found_without_comparing_all_pairs(count):
    chance = np.random.default_rng(0)
    originals = chance.integers(1, 2**64, count, np.uint64)
    noise = np.bitwise_or.reduce(np.uint64(1) << chance.integers(0, 64, (count, 6)).astype(np.uint64), axis=1)
    first, second, _ = near_pairs(np.concatenate([originals, originals ^ noise]))
    assert np.count_nonzero(second - first == count) > 0.95 * count
    assert np.count_nonzero(abs(second - first) != count) < 0.04 * len(first)
