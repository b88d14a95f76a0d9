"""Whether a version deserves to be the champion."""

from dataclasses import replace

import numpy as np

from rayolo.config.gate import GateSettings
from rayolo.registry.comparison import ComparedVersion, compare
from rayolo.registry.lineage import images_trained_on, seen_by_any
from rayolo.registry.packaging import prediction_failure
from rayolo.registry.references import Version, all_versions
from rayolo.registry.rules import BY_HAND, decide
from rayolo.registry.tags import Tag
from rayolo.registry.verdicts import Verdict
from yolo_core.errors import InputError


def judge(version: Version, champion: Version | None, settings: GateSettings) -> Verdict:
    challenger = ComparedVersion(version)
    ap = _own_ap(challenger)
    if ap < settings.min_ap:
        verdict = Verdict(False, f"Its AP of {ap:.3f} is below gate.min_ap ({settings.min_ap}): it learned nothing.")
    elif champion:
        verdict = _against_champion(challenger, champion, settings)
    elif deleted := set(range(1, version.number)) - {each.number for each in all_versions(version.name)}:
        reason = f"Version {max(deleted)} was deleted and may have been the champion, so there is nothing to beat."
        verdict = Verdict(False, f"{reason} To make this one the champion, use `rayolo models promote`.")
    else:
        verdict = Verdict(True, f"There was no champion, and its AP is {ap:.3f}.")
    if verdict.promoted and (failure := prediction_failure(version.uri)):
        verdict = replace(verdict, promoted=False, reason=f"The registered model cannot predict. {failure}")
    return replace(verdict, champion=champion.number if champion else None)


def _own_ap(challenger: ComparedVersion) -> float:
    """What its run measured. A run that was stopped may not have logged it."""
    if Tag.AP in challenger.version.tags:
        return float(challenger.version.tags[Tag.AP])
    data = challenger.data
    images = data.val.where(~seen_by_any(images_trained_on(challenger.version.tags), data.val))
    return challenger.match(images, data.classes, data.classes).scores().ap


def _against_champion(challenger: ComparedVersion, version: Version, settings: GateSettings) -> Verdict:
    if Tag.SNAPSHOT not in version.tags:
        return Verdict(False, f"The champion, {version.uri}, was not trained by rayolo. {BY_HAND}")
    try:
        champion = ComparedVersion(version, challenger)
    except InputError as error:
        # No verdict is recorded, so the same command finishes the job once the snapshot is in reach.
        raise InputError(
            f"{challenger.version.uri} cannot be compared with the champion, {version.uri}. {error} "
            "Use the champion's RAYOLO_HOME, or `rayolo models promote`."
        ) from error
    trained_on = images_trained_on(version.tags, challenger.version.tags)

    ours, theirs = challenger.data, champion.data
    current = compare(champion, challenger, ours, trained_on, settings.resamples)
    our_images, their_images = (data.val.hashes[~seen_by_any(trained_on, data.val)] for data in (ours, theirs))
    same_data = ours.snapshot == theirs.snapshot and np.array_equal(our_images, their_images)
    earlier = None if same_data else compare(champion, challenger, theirs, trained_on, settings.resamples)
    if current is None or (earlier is None and not same_data):
        whose = "Its" if current is None else "The champion's"
        reason = f"{whose} validation images, less those that either was trained on, show no class that both know."
        return Verdict(False, f"{reason} {BY_HAND}", current=current, earlier=earlier)
    lost = [name for name in champion.classes if name not in challenger.classes]
    return Verdict(*decide(current, earlier, lost, settings, list(champion.changes)), current=current, earlier=earlier)
