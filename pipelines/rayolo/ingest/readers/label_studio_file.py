"""One JSON export of Label Studio's: full tasks, or JSON-MIN's flat record for each annotation."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec

from rayolo.datasets.problems import Kind
from rayolo.ingest.dataset import BadLabelsError
from rayolo.ingest.readers.annotation_file import AnnotationFile, Collector
from rayolo.ingest.readers.json_file import decode_json
from rayolo.ingest.readers.label_studio_regions import Region, region_box
from rayolo.ingest.readers.shapes import Corners
from rayolo.ingest.tree import images_among

_WHAT = "a Label Studio export"
_SHAPE_KEYS = ("x", "points", "rle", "imageDataURL", "vertices")
_Value = dict[str, Any]


class _Result(msgspec.Struct):
    type: str = ""
    value: _Value | None = None  # A relation has none.
    original_width: float | None = None
    original_height: float | None = None


class _Annotation(msgspec.Struct):
    result: list[_Result] | None = None
    was_cancelled: bool | None = None
    skipped: bool | None = None
    ground_truth: bool | None = None
    created_at: str | float | None = None
    updated_at: str | float | None = None


class _Task(msgspec.Struct):
    """Predictions and drafts are no labels, so they are not decoded."""

    data: Any = None
    annotations: list[_Annotation] | None = None
    completions: list[_Annotation] | None = None  # Their name before version 1.
    task: Any = None  # A file in a target storage is one annotation, with its task inside.


class _Answer(NamedTuple):
    rank: tuple[bool, str]
    values: list[_Value]


def parse_label_studio(data: bytes) -> AnnotationFile:
    """Tasks with no annotation are not listed: nobody has said that their images show nothing."""
    answers: dict[str, list[_Answer]] = defaultdict(list)
    is_one_task = re.match(rb"(\xef\xbb\xbf)?\s*\{", data)
    records = [data] if is_one_task else decode_json(data, list[msgspec.Raw], _WHAT)
    for number, record in enumerate(map(bytes, records), 1):
        try:
            task = decode_json(record, _Task, _WHAT)
            if isinstance(task.task, dict) and task.data is None:
                task = _Task(task.task.get("data"), [decode_json(record, _Annotation, _WHAT)])
            is_full = isinstance(task.data, dict)
            fields = task.data if is_full else decode_json(record, _Value, _WHAT)
            if found := list(_answers_of_task(task) if is_full else _answers_of_record(fields)):
                answers[_image_of(fields)] += found
        except BadLabelsError as error:
            raise BadLabelsError(error.line, f"task {number}: {error}") from None
    collector = Collector()
    for name, found in answers.items():
        image = collector.image(name)
        if len(found) > 1:
            message = f"annotated {len(found)} times; the ground truth is used, or else the latest"
            collector.note(Kind.DUPLICATE_IMAGE, image, None, message)
        _add_regions(collector, image, max(reversed(found), key=lambda answer: answer.rank).values)
    return replace(collector.finish(), in_pixels=False)


def _answers_of_task(task: _Task) -> Iterator[_Answer]:
    for each in task.annotations or task.completions or ():
        if not each.was_cancelled and not each.skipped:
            values = [
                {"original_width": result.original_width, "original_height": result.original_height} | result.value
                for result in each.result or ()
                if result.value
            ]
            yield _Answer((bool(each.ground_truth), str(each.updated_at or each.created_at or "")), values)


def _answers_of_record(record: _Value) -> Iterator[_Answer]:
    lists = [value for value in record.values() if isinstance(value, list)]
    values = [each for value in lists for each in value if isinstance(each, dict) and each.keys() & _SHAPE_KEYS]
    if (values or record.get("annotation_id") not in (None, "")) and not record.get("was_cancelled"):
        yield _Answer((False, str(record.get("updated_at") or record.get("created_at") or "")), values)


def _image_of(fields: Mapping[str, Any]) -> str:
    """The labelling interface may give the image's field any name."""
    paths = {key: _path_in(value) for key, value in fields.items() if isinstance(value, str)}
    images = {key: path for key, path in paths.items() if images_among([path])}
    if len(set(images.values())) == 1:
        return next(iter(images.values()))
    if path := images.get("image") or paths.get("image") or paths.get("img"):
        return path
    raise BadLabelsError(None, f"one of its fields must name one image, but they are {', '.join(fields)!s:.200}")


def _path_in(url: str) -> str:
    """Nothing is fetched: an address only helps to find the file in the source."""
    address, _, query = url.strip().partition("?")
    # Before version 1, `d` gave only the folder.
    if not images_among([address]) and (path := re.search("(?:^|&)(?:d|filepath)=([^&]*)", query)):
        return unquote(path[1])
    return unquote(re.sub(r"^\w+://[^/]*", "", address))


def _add_regions(collector: Collector, image: int, values: list[_Value]) -> None:
    # Each control that describes a region repeats its shape, and only one of them has its class.
    shapes: dict[tuple[Corners, Kind | None], list[_Value]] = defaultdict(list)
    for value in values:
        try:
            is_keypoint = "keypointlabels" in value or (
                "x" in value and not value.keys() & {"height", "radiusY", "rotation"}
            )
            shape = region_box(msgspec.convert(value, Region, strict=False), is_keypoint)
        except (msgspec.ValidationError, ValueError) as error:
            return collector.fault(image, None, str(error))
        if shape:
            shapes[shape].append(value)
        else:
            collector.note(Kind.NOT_A_BOX, image, None, "a point, a line or a tag is no box; not used")
    for (corners, outline), described in shapes.items():
        if outline:
            collector.note(outline, image, None, f"the bounding box of a {outline} is used")
        for name in _names(described, "labels") or _names(described, "choices")[:1] or [""]:
            collector.box(image, name, corners, None)
    return None


def _names(values: list[_Value], key_ending: str) -> list[str]:
    found = [names for value in values for key, names in value.items() if key.endswith(key_ending) and names]
    return [
        str(name) for names in found for name in (names if isinstance(names, list) else [names]) if name is not None
    ]
