"""CVAT's own XML: one file for a job, a task or a project."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace

from rayolo.config.data import DataSettings
from rayolo.ingest import limits
from rayolo.ingest.dataset import Dataset, Layout
from rayolo.ingest.readers.annotation_file import AnnotationFile, faults_of
from rayolo.ingest.readers.cvat_file import parse_cvat
from rayolo.ingest.readers.cvat_tracks import add_tracks
from rayolo.ingest.readers.joining import join_files
from rayolo.ingest.readers.sniffing import annotation_files
from rayolo.ingest.tree import Tree, images_among, with_suffix

_START = re.compile(rb"<annotations[^<]*(?:<!--[^<]*)*<(?:version|meta|image\s|track\s)")


def _read(tree: Tree, files: list[str], settings: DataSettings) -> Dataset:
    parsed = {}
    for file in files:
        with faults_of(tree.show(file)):
            parsed[file] = parse_annotations(tree.read(file, limits.MAX_ANNOTATION_FILE_BYTES), _near(tree, file))
    return join_files(tree, parsed, settings)


def parse_annotations(data: bytes, images: Sequence[str]) -> AnnotationFile:
    """`images` are those that may be the frames of its tracks."""
    cvat = parse_cvat(data)
    if cvat.tracks:
        add_tracks(cvat, images)
    parsed = cvat.collector.finish()
    return replace(
        parsed,
        subsets=[subset or cvat.meta.findtext("*/subset", "").strip() for subset in parsed.subsets or ()],
        # For tracks the size is optional, and version 1.0 has none.
        declares_size=bool(parsed.declared.all() if cvat.tracks else parsed.declared.any()),
        orders_classes=cvat.meta.find(".//labels/label") is not None,
    )


def _near(tree: Tree, file: str) -> list[str]:
    """The images in the nearest folder around `file` that has any, and of those the ones in a folder of its name."""
    tree.include("")
    folder, name = posixpath.split(file)
    while not (images := images_among(tree.under(folder))) and folder:
        folder = posixpath.dirname(folder)
    return [image for image in images if f"/{name[:-4]}/" in f"/{image}"] or images


LAYOUT = Layout(
    find_labels=lambda tree, paths: annotation_files(tree, with_suffix(paths, ".xml"), _START.search),
    label_words="CVAT's .xml",
    read=_read,
    source_endings=(".xml",),
    source_words="CVAT's .xml",
)
