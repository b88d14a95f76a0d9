"""Subsets under a name of the user's, which training would pass over if they stayed splits of their own."""

from rayolo.config.data import DataSettings
from rayolo.datasets.problems import Kind, Problem
from rayolo.datasets.split_names import USUAL_SPLITS, means_untrained, means_validation, usual_split_name
from rayolo.ingest.dataset import Dataset


def place_subsets(dataset: Dataset, settings: DataSettings, merged: bool = False) -> None:
    """Give their images to training, unless a usual split has them, their name says otherwise, or the job chose.

    A source's only split is trained on under any name, unless the source is `merged` with others.
    """
    splits = dataset.splits
    chosen = usual_split_name(settings.train), usual_split_name(settings.val)
    # Beside `train`, nothing reads `trainval`, though its list may name more. One with files of its own holds copies.
    overlaps = not set(splits.get("trainval", ())).isdisjoint(splits.get("train", ()))
    read = ("train", "val", "test") if overlaps else USUAL_SPLITS
    own = [name for name in splits if name not in (*read, *chosen)]
    if not own or (len(splits) == 1 and not merged) or chosen[0] not in USUAL_SPLITS:
        return
    train = dataset.training_split() if len(splits) > 1 else "train"
    # `all` may repeat the others, so those that are kept from training take their images first.
    own.sort(key=lambda name: not means_untrained(name))
    taken = {dataset.images[row] for name, rows in splits.items() if name not in own for row in rows}
    moved = {}
    for name in own:
        new = [row for row in splits[name] if dataset.images[row] not in taken]
        taken.update(dataset.images[row] for row in new)
        if means_validation(name) and "val" not in splits and chosen[1] == "val":
            splits["val"], moved[name] = splits.pop(name), "val"
            dataset.problems.append(Problem(Kind.SUBSET, ".", None, f"the subset `{name}` is used as `val`"))
        elif new and means_untrained(name):
            message = f"the subset `{name}` is not trained on, given its name. data.train or data.val can choose it"
            dataset.problems.append(Problem(Kind.UNUSED_SUBSET, ".", None, message))
        elif new:
            splits[train] = [*splits.get(train, ()), *new]
            if len(new) == len(splits[name]):
                moved[name] = train
                del splits[name]
            message = (
                f"{len(new):,} images of the subset `{name}` join `{train}`. data.val={name} would keep them apart"
            )
            dataset.problems.append(Problem(Kind.SUBSET, ".", None, message))
    dataset.listed |= {moved[name] for name in dataset.listed & moved.keys()}
    dataset.problems[:] = [p._replace(split=moved[p.split]) if p.split in moved else p for p in dataset.problems]
