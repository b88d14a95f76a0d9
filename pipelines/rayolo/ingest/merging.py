"""Joins checked sources into the splits of one snapshot, and finds the images that occur more than once."""

import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rayolo.datasets.fingerprints import box_fingerprints, label_fingerprints
from rayolo.datasets.holdout.relations import find_relations
from rayolo.datasets.problems import Kind, Problem
from rayolo.datasets.split import BOX_COLUMNS, IMAGE_COLUMNS, Split, is_among, is_copy, offsets_of
from rayolo.datasets.split_names import USUAL_SPLITS
from rayolo.ingest.source import CheckedSource
from yolo_core.classes import ANY_CLASS, renumber_labels

Rows = NDArray[np.int64]

_CHANCE_LEAKS = 0.02  # As a share of a split. An unbroken stretch of frames has a neighbour at each end.


def merge_sources(sources: Sequence[CheckedSource]) -> tuple[list[str], dict[str, Split], list[Problem]]:
    """The class names, the splits in hash order, and all problems."""
    classes = list(dict.fromkeys(name for source in sources for name in source.class_names))
    starts = offsets_of([len(source.images) for source in sources])
    pieces = defaultdict(list)
    for source, start in zip(sources, starts, strict=False):
        for name, rows in source.splits.items():
            if len(rows):
                pieces[name].append(rows + start)
    images = _with_regions_once(_concatenate(sources, classes), len(classes))
    labels = label_fingerprints(images)
    members = {}
    for name in sorted(pieces, key=lambda name: ((*USUAL_SPLITS, name).index(name), name)):
        rows = np.concatenate(pieces[name])
        members[name] = rows[np.lexsort((labels[rows], images.hashes[rows]))]
    images = _with_used_shards(images, np.concatenate(list(members.values())))
    problems = [problem for source in sources for problem in source.problems] + _similar_classes(classes)
    problems += _repeats_within(images, members, labels)
    problems += _repeats_across(images, members)
    return classes, {name: images.take(rows) for name, rows in members.items()}, problems


def _concatenate(sources: Sequence[CheckedSource], classes: Sequence[str]) -> Split:
    parts = [source.images for source in sources]
    if len(parts) == 1:
        return parts[0]
    plain = ("shard_names", "path_bytes", *IMAGE_COLUMNS, *BOX_COLUMNS)
    columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in plain}
    for name in ("path_offsets", "box_offsets"):
        columns[name] = offsets_of(np.concatenate([np.diff(getattr(part, name)) for part in parts]))
    columns["shards"] += np.repeat(offsets_of([len(part.shard_names) for part in parts])[:-1], list(map(len, parts)))
    columns["classes"] = np.concatenate([renumber_labels(s.images.classes, s.class_names, classes) for s in sources])
    return Split(parts[0].root, **columns)


def _with_regions_once(images: Split, classes: int) -> Split:
    """One spelling of a region that is ignored for every class, which COCO has to give once for each."""
    if classes == 1:
        return replace(images, classes=np.zeros_like(images.classes))
    regions = np.flatnonzero(images.ignored)
    places = box_fingerprints(images.boxes[regions], np.searchsorted(images.box_offsets, regions, side="right"))
    _, firsts, place, counts = np.unique(places, return_index=True, return_inverse=True, return_counts=True)
    if not (general := counts >= classes).any():
        return images
    kept, numbers = np.ones(len(images.boxes), np.bool_), images.classes.copy()
    kept[regions[general[place]]] = False
    kept[regions[firsts[general]]], numbers[regions[firsts[general]]] = True, ANY_CLASS
    return replace(images, classes=numbers).with_boxes(kept)


def _with_used_shards(images: Split, rows: Rows) -> Split:
    """Name only the shards that `rows` need, each once, since a snapshot keeps those it names alive."""
    names = np.unique(images.shard_names[np.unique(images.shards[rows])])
    shards = np.searchsorted(names, images.shard_names).astype(np.int32)[images.shards]
    return replace(images, shard_names=names, shards=shards)


def _similar_classes(classes: Sequence[str]) -> list[Problem]:
    spellings, advice = defaultdict(list), "are kept as different classes, unless data.classes merges them"
    for name in classes:
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        spellings[plain.replace("_", " ").replace("-", " ")].append(name)
    return [
        Problem(Kind.DOUBTFUL_CLASSES, ".", None, f"{' and '.join(map(repr, names))} {advice}")
        for names in spellings.values()
        if len(names) > 1
    ]


def _repeats_within(images: Split, members: Mapping[str, Rows], labels: NDArray[np.uint64]) -> list[Problem]:
    problems = []
    for name, rows in members.items():
        hashes = images.hashes[rows]
        for position in np.flatnonzero(hashes[1:] == hashes[:-1]):
            first, second = rows[position : position + 2]
            boxes = "the same" if labels[first] == labels[second] else "different"
            message = f"the same file as {images.path(first)}, also in {name}, with {boxes} boxes; both are kept"
            problems.append(Problem(Kind.DUPLICATE_IMAGE, images.path(second), None, message))
    return problems


def _repeats_across(images: Split, members: Mapping[str, Rows]) -> list[Problem]:
    problems: list[Problem] = []
    for name in ("val", "test"):
        trained = members.get("train", members.get("trainval") if name == "test" else None)
        if trained is None or name not in members:
            continue
        rows = members[name]
        same = is_among(images.hashes[rows], images.hashes[trained])
        alike = ~same & is_copy(images.phashes[rows], images.phashes[trained])
        for kind, found, keys, text in (
            (Kind.SHARED_IMAGE, rows[same], images.hashes, f"in {name}, and for training as {{}}; it is not scored"),
            (Kind.LOOK_ALIKE, rows[alike], images.phashes, f"in {name}, and looks like {{}} in training; not scored"),
        ):
            if len(found):
                ordered = trained[np.argsort(keys[trained], kind="stable")]
                twins = ordered[np.searchsorted(keys[ordered], keys[found])]
                pairs = zip(found, twins, strict=True)
                problems += [Problem(kind, images.path(a), None, text.format(images.path(b))) for a, b in pairs]
        if 2 * same.sum() <= len(rows):  # Otherwise rayolo divides the images itself.
            problems += _leak(images, name, rows[~same & ~alike], trained)
    return problems


def _leak(images: Split, name: str, scored: Rows, trained: Rows) -> list[Problem]:
    both = images.take(np.concatenate([scored, trained]))
    held_out = np.arange(len(both)) < len(scored)
    leaking = np.flatnonzero(find_relations(both).leaks(held_out, ~held_out))
    if len(leaking) <= _CHANCE_LEAKS * len(scored):
        return []
    message = (
        f"{len(leaking):,} of the {len(scored):,} images in {name} ({len(leaking) / len(scored):.0%}), such as this "
        "one, have the next or previous frame, another version or a near copy in training, so their AP is too high"
    )
    advice = ". With --set data.val=train, rayolo holds out whole clips of train instead" if name == "val" else ""
    return [Problem(Kind.RELATED_IMAGES, both.path(leaking[0]), None, message + advice, name)]
