"""Moving the champion alias, and the record of its moves, which is kept in the versions' tags."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Literal

from rayolo.registry.references import CHAMPION, Version, aliases, all_versions, find_champion
from rayolo.registry.tags import Tag
from rayolo.registry.tracking.store import client
from rayolo.runtime.storage.documents import Format

_FORMAT = Format("champion move", 1)

Cause = Literal["gate", "promote", "rollback"]


@dataclass(frozen=True)
class Move:
    """The champion alias went from `previous` to `version`."""

    sequence: int
    time: str
    cause: Cause
    version: int
    previous: int | None


def moves(versions: Sequence[Version]) -> list[Move]:
    """Every move to one of these versions of a model, oldest first."""
    found = {
        _read(version, key)
        for version in versions
        for key in version.tags
        if key.startswith(Tag.MOVE) or (key == Tag.INTENT and _has_alias(version))
    }
    return sorted(found, key=lambda move: move.sequence)


def move_champion(version: Version, cause: Cause) -> Move:
    """Make `version` the champion. The caller holds `model_lock(version.name)`.

    MLflow cannot move an alias and write a tag at once. So the intent is recorded first, and counts as a move if the
    alias has followed it.
    """
    settle_moves(version.name)
    earlier = moves(all_versions(version.name))
    move = Move(
        sequence=earlier[-1].sequence + 1 if earlier else 1,
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        cause=cause,
        version=version.number,
        previous=aliases(version.name).get(CHAMPION),
    )
    record = _FORMAT.encode(asdict(move)).decode()
    client().set_model_version_tag(version.name, str(version.number), Tag.INTENT, record)
    client().set_registered_model_alias(version.name, CHAMPION, str(version.number))
    settle_moves(version.name)
    return move


def settle_moves(name: str) -> None:
    """Turn an intent that the alias followed into a move, and drop any other. The caller holds `model_lock(name)`."""
    for version in all_versions(name):
        if Tag.INTENT in version.tags:
            if _has_alias(version):
                key = f"{Tag.MOVE}{_read(version, Tag.INTENT).sequence}"
                client().set_model_version_tag(name, str(version.number), key, version.tags[Tag.INTENT])
            client().delete_model_version_tag(name, str(version.number), Tag.INTENT)


def version_to_beat(name: str) -> Version | None:
    """The champion; or, if somebody has deleted it or its alias in MLflow, the last champion that is still there."""
    return find_champion(name) or earlier_champion(all_versions(name), None)


def earlier_champion(versions: Sequence[Version], champion: int | None) -> Version | None:
    """Where a rollback from `champion` leads: the last champion before it that was not itself rolled back."""
    reigns: list[int | None] = []
    for move in moves(versions):
        # Somebody may have moved the alias in MLflow itself, between our moves.
        reigns += [move.previous, move.version]
        if move.cause == "rollback":
            reigns = [number for number in reigns if number != move.previous]
    by_number = {version.number: version for version in versions}
    return next((by_number[number] for number in reversed(reigns) if number != champion and number in by_number), None)


def _has_alias(version: Version) -> bool:
    return aliases(version.name).get(CHAMPION) == version.number


def _read(version: Version, key: str) -> Move:
    return _FORMAT.decode(version.tags[key].encode(), f"Tag {key} of {version.uri}", Move)
