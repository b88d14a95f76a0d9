"""Reads images' paths as numbered series, once what exporters and augmenters added to them is taken off."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rayolo.datasets.holdout.phashes import ALIKE, Phashes, distances_between
from rayolo.datasets.split_names import split_of_folder

_ROBOFLOW = re.compile(r"(_(jpe?g|png|bmp|webp|tiff?))*[._]rf[._][0-9a-z]+")
_AUGMENTATION = (
    r"aug(?:ment(?:ed|ations?)?)?|[hv]?flip(?:ped|lr|ud|[hv])?|mirror(?:ed)?|rot(?:ated?|ation)?|blur(?:red)?|nois[ey]"
    r"|bright(?:ness)?|dark|contrast|gr[ae]y(?:scale)?|crop(?:ped)?|resized|shear|zoom|orig(?:inals?)?|copy"
)
_AUGMENTED = re.compile(rf"(?<![a-z])(?:{_AUGMENTATION})(?![a-z])(_?\d{{1,3}}(?!\d))?")
_PLAIN_FOLDER = re.compile(rf"images?|imgs?|jpegimages|{_AUGMENTATION}")
_HASH = re.compile(  # A UUID, hexadecimal digits, or letters and digits in no order.
    r"(?<![0-9a-z])(?:[0-9a-f]{8}(?:_[0-9a-f]{4}){3}_[0-9a-f]{12}|[0-9a-f]{6,}|[a-z]*(?:\d+[a-z]+){4,}\d*)(?![0-9a-z])"
)
_TIME = re.compile(r"(?<!\d)((?:19|20)\d\d)_?(\d\d)_?(\d\d)[_t]?(\d\d)_?(\d\d)_?(\d\d)(?:_(\d{3})(?!\d))?")
_SEPARATORS = re.compile(r"[\W_]+")
_NUMBER = re.compile(r"(\d+)")
_PADDING = re.compile(r"(?<!\d)0+(?=\d)")
_VIDEO = re.compile(r"frame|clip|video|scene|sequence|(?<![a-z])(vid|seq|frm|mp4|mov|avi|mkv|webm)(?![a-z])")
_DIGITS_AS_LETTERS = str.maketrans("0123456789", "GHIJKLMNOP")
_FEWEST_FRAMES = 5
_MOST_FIELDS = 8


class Numbering(NamedTuple):
    """Images with the same series and number are versions of one picture."""

    series: NDArray[np.int64]  # (n,)
    numbers: NDArray[np.int64]  # (n,)
    named_as_video: NDArray[np.bool_]  # (series,)


def read_numbering(paths: Sequence[str], phashes: Phashes) -> Numbering:
    """A series is a folder and a name up to the frame's number. What follows that number does not matter."""
    folders, stems = _folders(paths), _stems(paths)
    by_shape = defaultdict(list)
    for row, stem in enumerate(stems):
        by_shape[_NUMBER.sub("#", stem)].append(row)
    known: dict[tuple[str, str], int] = {}
    series, numbers = np.zeros(len(paths), np.int64), np.zeros(len(paths), np.int64)
    for shape, rows in by_shape.items():
        texts = shape.split("#")[: _MOST_FIELDS + 1]
        found = (int(digits[-18:]) for row in rows for digits in _NUMBER.findall(stems[row])[:_MOST_FIELDS])
        fields = np.fromiter(found, np.int64).reshape(len(rows), len(texts) - 1)
        frame, fields = _frame_field(texts, fields, [folders[row] for row in rows], phashes[rows])
        prefix = "{}".join(texts[: frame + 1]).strip("_").format
        keys = zip(rows, fields[:, :frame].tolist(), strict=True)
        series[rows] = [known.setdefault((folders[row], prefix(*before)), len(known)) for row, before in keys]
        numbers[rows] = fields[:, frame]
    for row, stem in enumerate(stems):  # photo_7.jpg belongs with photo_7_0.jpg to photo_7_9.jpg.
        if stem[-1:].isdigit() and (key := (folders[row], _PADDING.sub("", stem))) in known:
            series[row], numbers[row] = known[key], -1
    named = [bool(_VIDEO.search(f"{folder.rpartition('/')[2]}/{prefix}")) for folder, prefix in known]
    return Numbering(series, numbers, np.array(named, np.bool_))


def _folders(paths: Sequence[str]) -> list[str]:
    """Less parts such as `train` and `augmented`, unless equal names show that each folder counts for itself."""

    @cache
    def plain(folder: str) -> str:
        parts = folder.lower().split("/")
        return "/".join(part for part in parts if not (split_of_folder(part) or _PLAIN_FOLDER.fullmatch(part)))

    parts = [path.rpartition("/")[::2] for path in paths]
    names = Counter((plain(folder), name) for folder, name in parts)
    apart = {folder for (folder, _), count in names.items() if count > 1}
    return [folder.lower() if plain(folder) in apart else plain(folder) for folder, _ in parts]


def _stems(paths: Sequence[str]) -> list[str]:
    names = (path.rpartition("/")[2].rpartition(".")[0].lower() for path in paths)
    stems = [_SEPARATORS.sub("_", _ROBOFLOW.sub("", name) if "rf" in name else name) for name in names]
    stems = [_TIME.sub(lambda time: "".join(time.groups("")), stem) for stem in _without_hashes(stems)]
    return [_without_augmentation(stem).strip("_") for stem in stems]


def _without_hashes(stems: Sequence[str]) -> Iterator[str]:
    """A hash that one image has is an exporter's. One that several share names their clip, and holds no number."""

    def place(token: re.Match[str]) -> tuple[int, bool]:
        return len(token[0]), token.start() == 0

    uses: Counter[str] = Counter()
    lettered: Counter[tuple[int, bool]] = Counter()
    for stem in stems:
        for token in _HASH.finditer(stem):
            uses[token[0]] += 1
            is_number = re.fullmatch(r"[a-f]?\d+", token[0])
            lettered[place(token)] += -1 if is_number else 1

    def replaced(token: re.Match[str]) -> str:
        if lettered[place(token)] <= 0:  # A few hashes are all digits, and a few words all hexadecimal.
            return token[0]
        return "" if uses[token[0]] <= 1 else token[0].translate(_DIGITS_AS_LETTERS)

    any_hashes = any(count > 0 for count in lettered.values())
    return (_HASH.sub(replaced, stem) if any_hashes else stem for stem in stems)


def _without_augmentation(stem: str) -> str:
    """The 3 in `photo_12_aug3` goes with the word, but the 12 in `flipped_12` is the photo's."""
    bare, changes = _AUGMENTED.subn("", stem)
    if changes and not _NUMBER.search(bare):
        bare = _AUGMENTED.sub(r"\1", stem)
    return _SEPARATORS.sub("_", bare)


def _frame_field(
    texts: Sequence[str], fields: NDArray[np.int64], folders: Sequence[str], phashes: Phashes
) -> tuple[int, NDArray[np.int64]]:
    """Which of the numbers (n, fields) in names of one shape counts the frames, and those that matter, up to it."""
    count, width = fields.shape
    if width < 2 or count < _FEWEST_FRAMES:
        return max(0, width - 1), fields if width else np.full((count, 1), -1)
    values = np.array([len(np.unique(column)) for column in fields.T])
    # A number that hardly repeats, before the frame's, is an exporter's own count.
    shared = np.where(values > 0.9 * count, 0, fields)
    places = np.unique(folders, return_inverse=True)[1]

    def alike(field: int) -> int:
        keys = np.column_stack([places, shared[:, :field], fields[:, field]])
        order = np.lexsort(keys.T[::-1])
        steps = np.diff(keys[order], axis=0) != 0
        near = distances_between(phashes[order][1:], phashes[order][:-1]) <= ALIKE
        return int((near & steps[:, -1] & ~steps[:, :-1].any(axis=1)).sum())

    candidates = [field for field in range(width) if texts[field].endswith(("frame", "frame_"))]
    candidates = candidates or np.flatnonzero(values >= min(_FEWEST_FRAMES, values.max())).tolist()
    scores = [alike(field) for field in candidates]
    frame = max(f for f, score in zip(candidates, scores, strict=True) if score >= max(scores) - count / 5)
    return frame, np.column_stack([shared[:, :frame], fields[:, frame]])
