"""`rayolo models`: what is registered, where it came from, and changing the champion by hand."""

from dataclasses import dataclass
from datetime import UTC, datetime

from rayolo.config.gate import GateSettings
from rayolo.config.names import check_name
from rayolo.registry.champions import Move, earlier_champion, move_champion, moves
from rayolo.registry.lock import model_lock
from rayolo.registry.references import CHAMPION, Version, aliases, all_versions, find_champion, find_run, find_version
from rayolo.registry.tags import Tag
from rayolo.registry.tracking.store import client
from rayolo.registry.verdicts import Verdict, read_verdict
from yolo_core.errors import InputError, RunError

_DEFAULT_GATE = GateSettings()


@dataclass(frozen=True)
class VersionSummary:
    name: str
    version: int
    model_uri: str
    aliases: list[str]
    created: str
    ap: float | None
    ap50: float | None
    verdict: str | None
    reason: str | None
    run_id: str
    snapshot: str | None
    code: str | None
    parent: str | None


@dataclass(frozen=True)
class ModelSummary:
    name: str
    versions: int
    latest: int
    champion: VersionSummary | None


@dataclass(frozen=True)
class History:
    name: str
    champion: int | None
    versions: list[VersionSummary]
    moves: list[Move]


@dataclass(frozen=True)
class VersionDetails(VersionSummary):
    settings: dict[str, str]
    gate: Verdict | None


def list_models() -> list[ModelSummary]:
    """Every model in the registry that rayolo has given a version."""
    page = client().search_registered_models(max_results=1000)
    models = list(page)
    while page.token:
        page = client().search_registered_models(max_results=1000, page_token=page.token)
        models += page
    summaries = []
    for model in models:
        if any(Tag.SNAPSHOT in version.tags for version in model.latest_versions or ()):
            history = model_history(model.name)
            champion = next((each for each in history.versions if each.version == history.champion), None)
            summaries.append(ModelSummary(model.name, len(history.versions), history.versions[-1].version, champion))
    return summaries


def model_history(name: str) -> History:
    """A model's versions and the moves of its champion alias, oldest first.

    Args:
        name: The registered model.
    """
    versions = _existing_versions(name)
    named = aliases(name)
    return History(name, named.get(CHAMPION), [_summary(version, named) for version in versions], moves(versions))


def describe_version(reference: str) -> VersionDetails:
    """One version, with its run's settings and the gate's tables.

    Args:
        reference: NAME for its champion, NAME@alias, NAME/3, or a `models:/` URI.
    """
    version = find_version(reference)
    return VersionDetails(
        **vars(_summary(version, aliases(version.name))),
        settings=dict(sorted(find_run(version.run_id).data.params.items())),
        gate=read_verdict(version) if Tag.VERDICT in version.tags else None,
    )


def register(run_id: str, name: str | None = None, *, gate: GateSettings | None = _DEFAULT_GATE) -> VersionDetails:
    """Register the best weights so far of any run, finished or not, and put them through the gate.

    Args:
        run_id: The MLflow run.
        name: The model to register them under. By default, the one that the run was trained under.
        gate: What the version must show to become the champion. With None it is not judged.
    """
    from rayolo.registry.gate import gate as run_gate
    from rayolo.registry.versions import register_run

    name = check_name(name if name is not None else client().get_experiment(find_run(run_id).info.experiment_id).name)
    number = register_run(name, run_id)
    if gate:
        run_gate(name, number, gate)
    return describe_version(f"{name}/{number}")


def promote(reference: str) -> Move:
    """Make a version the champion, whatever the gate said, provided that it loads and predicts.

    Args:
        reference: The version, as NAME/3 or NAME@alias.
    """
    version = find_version(reference)
    _check_predicts(version)
    with model_lock(version.name) as lock:
        if aliases(version.name).get(CHAMPION) == version.number:
            raise InputError(f"{version.uri} is the champion already. Name another version, as {version.name}/NUMBER.")
        lock.confirm()
        return move_champion(version, "promote")


def rollback(name: str) -> Move:
    """Give the alias back to the champion before this one. Each further call goes one further back.

    Args:
        name: The registered model.
    """
    _existing_versions(name)
    with model_lock(name) as lock:
        champion = find_champion(name)
        earlier = earlier_champion(all_versions(name), champion.number if champion else None)
        if earlier is None:
            raise InputError(f"{name} has no earlier champion. Choose one with `rayolo models promote {name}/NUMBER`.")
        _check_predicts(earlier)
        lock.confirm()
        return move_champion(earlier, "rollback")


def _check_predicts(version: Version) -> None:
    from rayolo.registry.packaging import prediction_failure

    if failure := prediction_failure(version.uri):
        raise RunError(f"{version.uri} cannot predict, so the champion is unchanged. {failure}")


def _existing_versions(name: str) -> list[Version]:
    find_version(f"{check_name(name)}/latest")
    return all_versions(name)


def _summary(version: Version, named: dict[str, int]) -> VersionSummary:
    tags = version.tags
    ap, ap50 = (float(tags[key]) if key in tags else None for key in (Tag.AP, Tag.AP50))
    return VersionSummary(
        name=version.name,
        version=version.number,
        model_uri=version.uri,
        aliases=sorted(alias for alias, number in named.items() if number == version.number),
        created=datetime.fromtimestamp(version.created_ms / 1000, UTC).isoformat(timespec="seconds"),
        ap=ap,
        ap50=ap50,
        verdict=tags.get(Tag.VERDICT),
        reason=tags.get(Tag.REASON),
        run_id=version.run_id,
        snapshot=tags.get(Tag.SNAPSHOT),
        code=tags.get(Tag.CODE),
        parent=tags.get(Tag.PARENT) or None,
    )
