"""Gives the frames of CVAT's tracks, which have only numbers, their images and shapes."""

import posixpath
import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from xml.etree.ElementTree import Element

from rayolo.ingest import limits
from rayolo.ingest.dataset import BadLabelsError
from rayolo.ingest.readers.annotation_file import number_or_zero
from rayolo.ingest.readers.cvat_file import CvatFile, Shape
from rayolo.ingest.tree import fold

_FRAME = re.compile(r"frame_(\d{1,9})\.\w+", re.IGNORECASE)
_ADVICE = 'export the task with its images, or as "CVAT for images"'


def add_tracks(cvat: CvatFile, images: Sequence[str]) -> None:
    """`images` are those that may be its frames. A frame that no track crosses is background."""
    collector, tasks = cvat.collector, [*cvat.meta.iter("task"), *cvat.meta.iter("job")]
    subsets = {
        task: task.findtext("subset", "").strip() or "default" for task in cvat.meta.iterfind("project/tasks/task")
    }
    room = limits.MAX_INTERPOLATED_BOXES
    for subset in dict.fromkeys([*cvat.tracks, *subsets.values()]):
        own = [task for task in tasks if subsets.get(task, subset) == subset]
        size = _frame_size(own if subsets else [cvat.meta])
        in_subset = [image for image in images if fold(subset) in fold(image).split("/")[:-1]]
        # A project numbers its frames on from one task to the next, whatever each task says of itself.
        task = own[0] if len(own) == 1 and len(subsets) <= 1 else None
        names = _frame_names(in_subset if in_subset or len(set(subsets.values())) > 1 else images, task)
        stated = subset or (own[0].findtext("subset", "").strip() if own else "")
        frames = sorted(names)
        numbers = {frame: collector.image(names[frame], stated, size) for frame in frames}
        for track in cvat.tracks.get(subset, ()):
            # CVAT writes every frame of a track; other programs write only its keyframes.
            for first, last in pairwise(sorted(track)):
                if track[first].corners:
                    between = frames[bisect_left(frames, first + 1) : bisect_left(frames, last)]
                    if (room := room - len(between)) < 0:
                        limit = f"{limits.MAX_INTERPOLATED_BOXES:,}"
                        raise BadLabelsError(track[first].line, f"more than {limit} boxes between keyframes; {_ADVICE}")
                    for frame in between:
                        track[frame] = _between(track[first], track[last], (frame - first) / (last - first))
            for frame, shape in track.items():
                if not shape.outside:
                    if frame not in numbers:
                        numbers[frame] = collector.image(f"frame_{frame:06d}", stated, size)
                    shape.add_to(collector, numbers[frame])


def _between(first: Shape, last: Shape, share: float) -> Shape:
    if first.corners is None or last.corners is None:
        return first
    x1, y1, x2, y2 = (a + (b - a) * share for a, b in zip(first.corners, last.corners, strict=True))
    return first._replace(corners=(x1, y1, x2, y2))


def _frame_size(elements: Sequence[Element]) -> tuple[float, float]:
    sizes = {
        (number_or_zero(size.findtext("width")), number_or_zero(size.findtext("height")))
        for element in elements
        for size in element.iter("original_size")
    }
    return sizes.pop() if len(sizes) == 1 else (0, 0)


def _frame_names(images: Sequence[str], task: Element | None) -> dict[int, str]:
    """frame -> image: by order if there is one for each frame, whatever cut them from the video, or else by name."""
    named = [(int(match[1]), image) for image in images if (match := _FRAME.fullmatch(posixpath.basename(image)))]
    if len(dict(named)) < len(named):
        raise BadLabelsError(None, "several folders have its frames; put it beside the right one, in a folder apart")
    images = [image for _, image in named] or images
    frames, numbers = range(0) if task is None else _frames_of(task), dict(named)
    if task is not None and len(frames) == len(images) and not all(frame in frames for frame in numbers or [-1]):
        ordered = sorted(images, key=lambda image: re.sub(r"\d+", lambda digits: digits[0].zfill(12), image))
        # A task made of images may have been sorted either way.
        if task.findtext("mode", "").strip() != "annotation" or ordered == sorted(images):
            return dict(zip(frames, ordered, strict=True))
    may_count_from_one = frames and frames[0] not in numbers and frames[-1] + 1 in numbers
    if images and (not named or may_count_from_one):
        raise BadLabelsError(None, f"it gives frames by number, and which is {images[0]} is unclear; {_ADVICE}")
    # Frames outside the task were never looked at, so they are not background.
    return {frame: image for frame, image in named if not frames or frame in frames}


def _frames_of(task: Element) -> range:
    start, stop, size = (number_or_zero(task.findtext(tag)) for tag in ("start_frame", "stop_frame", "size"))
    written = re.search(r"step\s*=\s*([1-9]\d{0,8})", task.findtext("frame_filter", ""))
    step = int(written[1]) if written else 1
    end = stop + 1 if stop else start + size * step
    return range(int(start), int(end), step) if 0 <= start < end < 1e9 else range(0)
