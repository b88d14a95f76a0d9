"""Which split each image of an annotation file is in."""

import posixpath
from collections.abc import Mapping, Sequence

from rayolo.config.data import DataSettings
from rayolo.datasets.split_names import means_untrained, split_named_in, split_of_folder
from rayolo.ingest.readers.annotation_file import AnnotationFile
from rayolo.ingest.readers.image_finder import Match
from rayolo.ingest.tree import Tree


def split_of_file(tree: Tree, file: str) -> str | None:
    folder, name = posixpath.split(file)
    return split_named_in(name) or split_of_folder(f"{tree.root.name}/{folder}")


def splits_of_images(
    parsed: Mapping[str, AnnotationFile], matches: Mapping[str, Sequence[Match]], settings: DataSettings
) -> dict[str, list[str]]:
    """A subset with a name of the user's is trained on, unless the job chooses it or the name speaks against that."""
    chosen = settings.train, settings.val
    splits = {}
    for file, part in parsed.items():
        subsets = part.subsets or [""] * len(part.file_names)
        parts = file.rpartition(".")[0].split("/")
        of_file = [parts[-1].removeprefix("instances_"), *reversed(parts[:-1])]
        apart = {
            subset: next((n for n in ([subset] if subset else of_file) if n in chosen or means_untrained(n)), "train")
            for subset in set(subsets)
        }
        splits[file] = [match.split or apart[subset] for match, subset in zip(matches[file], subsets, strict=True)]
    if any(name in ("train", "trainval", settings.train) for names in splits.values() for name in names):
        return splits
    # With nothing else to train on, a name such as `eval` or `bad_weather` is only a name.
    return {file: [match.split or "train" for match in found] for file, found in matches.items()}
