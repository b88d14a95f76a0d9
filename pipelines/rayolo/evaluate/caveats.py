"""What a mean AP does not show: the classes that rest on a few boxes, and those that one side lacks."""

from rayolo.runtime.progress import listed

HANDFUL = 10


def caveats(scored: dict[str, int], trained: dict[str, int] | None) -> list[str]:
    """Sentences to put beside an AP, from each class's boxes among the scored images and, if known, in training."""
    counted = {name: count for name, count in scored.items() if count}
    notes = []
    if few := [f"{name} ({count})" for name, count in counted.items() if count < HANDFUL]:
        notes.append(
            f"{len(few) / len(counted):.0%} of the AP rests on classes with fewer than {HANDFUL} scored boxes, "
            f"where one box moves it a lot: {listed(few)}."
        )
    if trained is None:
        return notes
    if only_scored := [name for name in counted if not trained.get(name)]:
        notes.append(f"These classes count in the AP, but have no training boxes: {listed(only_scored)}.")
    if only_trained := [name for name, count in trained.items() if count and name not in counted]:
        notes.append(f"The AP says nothing of classes with no boxes to score: {listed(only_trained)}.")
    if neither := [name for name, count in trained.items() if not count and name not in counted]:
        notes.append(f"These classes are named, but have no training boxes and are not scored: {listed(neither)}.")
    return notes
