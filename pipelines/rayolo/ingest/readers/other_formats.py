"""Formats that are not read, so that a refusal can name them and none is taken for YOLO or VOC."""

import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from rayolo.datasets.split_names import split_of_folder
from rayolo.ingest.readers.sniffing import HEAD_BYTES, label_files, spread
from rayolo.ingest.tree import Tree, images_among, with_suffix

_CONVERT = "Convert it to COCO or YOLO."
_EXPORT = "Export it as COCO."
_OTHER_LABELS = "A detector needs a box for each object."
_NAME_IT = "To train on its boxes, give that file as the source."
_WHICH_POINT = "They may be a box's corner or its centre. If the top left corner, name them xmin and ymin."
_SAMPLES = 8
_NUMBER = r"-?\d+(?:\.\d+)?"


class _Format(NamedTuple):
    name: str
    suffix: str
    sign: str
    """A pattern for the start of a file."""
    advice: str = _CONVERT


# These have a file for each image, named like it.
_LOOK_ALIKES = (
    _Format("DOTA", ".txt", rf"\A(imagesource:|({_NUMBER}[ \t]+){{8}}[A-Za-z])"),
    _Format("VisDrone", ".txt", r"\A(-?\d+,){4}[01],\d+,\d,\d,?\s*$"),
    _Format("ICDAR's text boxes", ".txt", r"\A(-?\d+, ?){8}[^\d\s-]"),
    _Format("the OIDv4 Toolkit's text", ".txt", rf"\A[A-Za-z][A-Za-z_ ]*( {_NUMBER}){{3}} \d\d+(\.\d+)?\s*$"),
    _Format("BBox-Label-Tool's text", ".txt", r"\A\d+\s*\n\d+ \d+ \d\d+ \d\d+( [A-Za-z].*)?\s*$"),
    _Format("KITTI's calibration", ".txt", r"\AP0: ", "Its labels are in label_2; give the folder above."),
    _Format(
        "LabelMe's XML",
        ".xml",
        r"(?s)\A(?!.*<bndbox>).*<pt>",
        "In CVAT, export as CVAT for images. Else convert it to COCO.",
    ),
)
_FORMATS = (
    *_LOOK_ALIKES,
    _Format("MOT", ".txt", rf"\A\d+, ?-?\d+(, ?{_NUMBER}){{7,8}}\s*$"),
    _Format("KITTI's tracking labels", ".txt", rf"\A\d+ -?\d+ [A-Za-z_]+( {_NUMBER}){{14}}"),
    _Format("WIDER FACE", ".txt", r"\A\S+\.jpg\s*\n\d+\s*\n(\d+ ){9}"),
    _Format("YOLO Keras text", ".txt", r"\A.{1,300}\.\w{3,4} (\d+,){4}\d+", _EXPORT),
    _Format("CreateML", ".json", r'"coordinates"\s*:\s*\{\s*"(x|y|width|height)"', _EXPORT),
    _Format("VIA", ".json .csv", r'shape_attributes|"_via_', _EXPORT),
    _Format("Supervisely", ".json", r'"(classTitle|geometryType|exterior)"', _EXPORT),
    _Format("Datumaro", ".json", r'"dm_format_version"|"categories"\s*:\s*\{\s*"label"|"label_id"', _EXPORT),
    _Format("BDD100K or Scalabel", ".json", r'"(box2d|poly2d)"'),
    _Format("Labelbox", ".json .ndjson", r'"(data_row|DataRow ID|Labeled Data)"'),
    _Format("Label Studio's CSV", ".csv .tsv", r"\A.*\blead_time\b", "Export it as JSON."),
    _Format("VoTT's JSON", ".json .vott", r'"asset"\s*:\s*\{|"sourceConnection"', "Export it as CSV or Pascal VOC."),
    _Format("COCO's keypoints", ".json", r'"(num_)?keypoints"', _NAME_IT),
    _Format("COCO's results", ".json", r'\A\s*\[\s*\{[^{}]*"image_id"', "These are predictions, not labels."),
    _Format("a SageMaker manifest", ".manifest .json .jsonl", r'"source-ref"'),
    _Format("Vertex AI's JSON Lines", ".jsonl", r'"imageGcsUri"'),
    _Format("Google AutoML's CSV", ".csv", r"\A(TRAIN|VALIDATION|TEST|UNASSIGNED)\w*,"),
    _Format("a table of predictions", ".csv", r"(?i)\A(?=.*x_?(min|1)).*\b(score|conf)", _NAME_IT),
    _Format("a table with `x` and `y`", ".csv", r'(?i)\A(?=.*\bx"?[,;\t]).*\by\b', _WHICH_POINT),
    _Format(
        "a table with one `bbox` column", ".csv", r"(?i)\A.*\bbbox\b", "Give it xmin, ymin, xmax and ymax instead."
    ),
    _Format("Roboflow's classification CSV", "_classes.csv", "", _OTHER_LABELS),
    _Format("dlib's XML", ".xml", r"<image\s+file="),
    _Format("UA-DETRAC", ".xml", r"<target_list>"),
    _Format("Edge Impulse", ".labels", '"boundingBoxes"', _EXPORT),
    _Format("CrowdHuman", ".odgt", ""),
    _Format("TFRecord", ".tfrecord .tfrecords .record", "", _EXPORT),
    _Format("Parquet", ".parquet", "", "Write out its images, with their boxes as COCO."),
)


def look_alikes(tree: Tree, paths: Sequence[str]) -> list[str]:
    """The files that would pair with images as YOLO's or VOC's do, and are neither."""
    found = []
    for suffix in (".txt", ".xml"):
        formats = [each for each in _LOOK_ALIKES if each.suffix == suffix]
        found += label_files(tree, with_suffix(paths, suffix), partial(_first_fit, formats))
    return found


def other_format(tree: Tree, paths: Sequence[str], is_named: bool = False) -> str | None:
    """What one of `paths` is and what to do about it, if that is known."""
    for suffix in dict.fromkeys(suffix for each in _FORMATS for suffix in each.suffix.split()):
        files, formats = with_suffix(paths, suffix), [each for each in _FORMATS if suffix in each.suffix.split()]
        for file in dict.fromkeys(files[:_SAMPLES] + spread(files, _SAMPLES)):
            if found := _first_fit(formats, tree.head(file, HEAD_BYTES)):
                if found.advice == _NAME_IT:
                    return None if is_named else f"{file} looks like {found.name}. {_NAME_IT}"
                return f"{file} looks like {found.name}, which rayolo does not read. {found.advice}"
    return None


def folders_format(paths: Sequence[str]) -> str | None:
    """The same for datasets that have only images."""
    folders = {image.rpartition("/")[0] for image in images_among(paths)}
    names = sorted({folder.rpartition("/")[2] for folder in folders} - {""})
    if masks := [name for name in names if re.search("mask|segmentation", name.lower())]:
        return f"The folder {masks[0]} looks like segmentation masks, which rayolo does not read. {_OTHER_LABELS}"
    names = [name for name in names if not split_of_folder(name) and not re.search("image|img", name.lower())]
    if len(names) > 1:
        return f"Folders such as {names[0]} and {names[1]} look like a classification dataset. {_OTHER_LABELS}"
    return None


def _first_fit(formats: Sequence[_Format], head: bytes) -> _Format | None:
    text = head.decode("utf-8-sig", errors="ignore").lstrip()
    return next((each for each in formats if re.search(each.sign, text, re.MULTILINE)), None)
