"""The files that show a person how a run's best weights did."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from unicodedata import east_asian_width

import numpy as np
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager
from numpy.typing import NDArray

from rayolo.datasets.split import Split
from rayolo.runs.folder import SCORES_FILE, SCORES_FORMAT
from rayolo.stream.validation import truths
from yolo_core.detections import Detections
from yolo_core.drawing import contact_sheet, draw_boxes, encode_jpeg, shrunk
from yolo_core.images import decode_image
from yolo_core.lettering import Caption, class_caption
from yolo_core.metrics import RECALLS, Matching, Scores, Truth

WORST_IMAGES = 6
TILE_SIDE = 480
NAMED_CURVES = 10
CONFUSION_CLASSES = 24
LABEL_LENGTH = 22


def evaluation_files(
    split: Split, detections: Sequence[Detections], class_names: Sequence[str]
) -> Iterator[tuple[str, bytes]]:
    """By name: the scores with the best threshold, precision-recall curves, a confusion matrix, the worst images."""
    labels = truths(split)
    matching = Matching(labels, detections, class_names)
    scores, best = matching.scores(), matching.best_operating_point()
    confident = [found.take(found.scores >= best.confidence) for found in detections]
    mistakes = Matching(labels, confident, class_names).mistakes()
    worst = np.argsort(-mistakes, kind="stable")[:WORST_IMAGES]
    summary = {
        **asdict(scores),
        "best_threshold": asdict(best),
        "worst_images": [{"path": split.path(index), "mistakes": int(mistakes[index])} for index in worst],
    }
    yield SCORES_FILE, SCORES_FORMAT.encode(summary)
    yield "precision-recall.png", _curves(matching.precision_curves(), scores, class_names)
    yield "confusion-matrix.png", _confusion(matching.confusion(best.confidence), class_names, best.confidence)
    tiles = []
    for index, file in zip(worst, split.read(worst, TILE_SIDE), strict=True):
        tiles += _labelled_and_detected(file, split.sizes[index], labels[index], confident[index], class_names)
    yield "worst-images.jpg", encode_jpeg(contact_sheet(tiles, columns=4))


def _labelled_and_detected(
    file: bytes, size: NDArray[np.int32], truth: Truth, found: Detections, names: Sequence[str]
) -> list[NDArray[np.uint8]]:
    """The image with its labels, and again with its detections, which are the ones that show a score."""
    image = shrunk(decode_image(file, TILE_SIDE, checked=True), TILE_SIDE)
    scale = np.tile(image.shape[1::-1] / size, 2)
    objects = ~truth.ignored
    return [
        draw_boxes(image, truth.boxes[objects] * scale, truth.classes[objects], names),
        draw_boxes(image, found.boxes * scale, found.classes, names, found.scores),
    ]


def _curves(curves: Mapping[str, NDArray[np.float64]], scores: Scores, class_names: Sequence[str]) -> bytes:
    figure = Figure(figsize=(9, 5))
    axes = figure.add_axes((0.08, 0.11, 0.58, 0.81), xlim=(0, 1), ylim=(0, 1.02), xlabel="Recall", ylabel="Precision")
    axes.set_title("Precision and recall at IoU 0.5")
    commonest_first = sorted(curves, key=lambda name: -scores.per_class[name].boxes)
    for name in commonest_first[NAMED_CURVES:]:
        axes.plot(RECALLS, curves[name], color="0.85", linewidth=0.6)
    captions = {name: class_caption(class_names.index(name), name) for name in commonest_first[:NAMED_CURVES]}
    lines, labels = [], []
    for name, caption in captions.items():
        lines += axes.plot(RECALLS, curves[name], linewidth=1.2)
        labels.append(f"{scores.per_class[name].ap50:.3f}  {_label(caption)}")
    lines += axes.plot(RECALLS, np.mean(list(curves.values()), axis=0), color="black", linewidth=2.5)
    labels.append(f"{scores.ap50:.3f}  all classes")
    font = {"family": _families(captions.values())}
    axes.legend(lines, labels, title="AP50", loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, prop=font)
    return _png(figure)


def _confusion(counts: NDArray[np.int64], class_names: Sequence[str], confidence: float) -> bytes:
    involved = (counts.sum(0) + counts.sum(1))[:-1]
    shown = np.sort(np.argsort(-involved, kind="stable")[: min(CONFUSION_CLASSES, np.count_nonzero(involved))])
    captions = [class_caption(index, class_names[index]) for index in shown.tolist()]
    labels, families = [*map(_label, captions), "background"], _families(captions)
    cells = np.ix_([*shown, -1], [*shown, -1])
    shares = (counts / counts.sum(1, keepdims=True).clip(min=1))[cells]

    side = 2.5 + 0.25 * len(labels)
    figure = Figure(figsize=(side + 2.4, side + 2.4))
    margin, extent = 2 / (side + 2.4), side / (side + 2.4)
    axes = figure.add_axes((margin, margin, extent, extent), xlabel="Detected", ylabel="Labelled")
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set_title(f"Boxes at confidence {confidence:.2f} and IoU 0.5", fontsize=10)
    axes.set_xticks(range(len(labels)), labels, rotation=90, fontsize=8, fontfamily=families)
    axes.set_yticks(range(len(labels)), labels, fontsize=8, fontfamily=families)
    for (row, column), count in np.ndenumerate(counts[cells]):
        if count:
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, str(count), ha="center", va="center", fontsize=7, color=colour)
    return _png(figure)


def _families(captions: Iterable[Caption]) -> list[str]:
    """Font families for matplotlib, which takes each character from the first that has it."""
    files = dict.fromkeys(caption.font for caption in captions if caption.font)
    for file in files:
        fontManager.addfont(file)  # Its own list is cached on disk, and lacks fonts installed since.
    return ["DejaVu Sans", *(FontProperties(fname=file).get_name() for file in files)]


def _label(caption: Caption) -> str:
    """Short enough for a margin, and with no `$` that matplotlib would read as mathematics."""
    widths = np.cumsum([1 + (east_asian_width(each) in "WF") for each in caption.text])
    short = caption.text
    if (widths > LABEL_LENGTH).any():
        short = short[: np.count_nonzero(widths < LABEL_LENGTH)] + "…"
    return short.replace("$", r"\$")


def _png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=110)
    return file.getvalue()
