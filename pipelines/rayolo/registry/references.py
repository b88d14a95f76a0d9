"""What a user may type for a model, turned into the bytes of a weights file."""

import hashlib
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rayolo.config.names import check_name
from rayolo.registry.tags import Tag
from rayolo.registry.tracking.relocation import folder_in_home
from rayolo.registry.tracking.store import client
from rayolo.runtime.progress import say
from rayolo.runtime.storage.documents import Format
from rayolo.runtime.storage.location import Location
from rayolo.runtime.storage.roots import home, locate
from yolo_core.errors import InputError, RunError

if TYPE_CHECKING:
    from mlflow.entities import Run
    from mlflow.entities.model_registry import ModelVersion

CHAMPION = "champion"
WEIGHTS_FILE = "model.safetensors"
WEIGHTS_SUFFIXES = (".safetensors", ".pt", ".weights")
PULLED_MANIFEST = "manifest.json"
PULLED_FORMAT = Format("pulled-model", 2)

RUN_ID = re.compile(r"[0-9a-f]{32}")
_KEPT_WEIGHTS = re.compile(r"/(weights/[0-9a-f]{32}/[^/]+)$")
_REGISTERED = re.compile(r"(?P<name>[^/@]+)(?:@(?P<alias>[\w-]+)|/(?P<number>[0-9]{1,9}|latest))?")


@dataclass(frozen=True)
class Version:
    """One version of a registered model, with the tags that say where it came from."""

    name: str
    number: int
    run_id: str
    created_ms: int
    tags: dict[str, str]

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.number}"

    @classmethod
    def of(cls, entry: "ModelVersion") -> "Version":
        run_id = entry.run_id or ""
        return cls(entry.name, int(entry.version), run_id, entry.creation_timestamp, entry.tags)


@dataclass(frozen=True)
class ResolvedModel:
    """A weights file, a name for it in messages, and its version if it is a registered one."""

    data: bytes
    name: str
    version: Version | None = None


def resolve_model(reference: str | Path) -> ResolvedModel:
    """Read NAME, NAME@alias, NAME/3, a models:/ URI, a run id, a pulled folder or a file."""
    text = str(reference)
    if not text.strip():
        raise InputError("The model is empty. Give a registered name, a run id or a weights file.")
    if not text.startswith("models:/"):
        if stored := _stored_model(text):
            return stored
        if RUN_ID.fullmatch(text):
            return ResolvedModel(run_weights(find_run(text)), f"run {text}")
        looks_like_path = isinstance(reference, Path) or text.lower().endswith(WEIGHTS_SUFFIXES)
        if looks_like_path or text.startswith((".", "~")) or not _REGISTERED.fullmatch(text):
            raise InputError(f"{text} is neither a weights file nor a folder with {WEIGHTS_FILE}.")
    version = find_version(text)
    return ResolvedModel(version_weights(version), version.uri, version)


def _stored_model(text: str) -> ResolvedModel | None:
    location = locate(text)
    # A schedule names its weights by their place in the home, which may have moved. The checksum identifies them.
    if (kept := _KEPT_WEIGHTS.search(text)) and (home() / kept[1]).exists():
        location = home() / kept[1]
    if (location / WEIGHTS_FILE).exists():
        found = _pulled_model(location)
    elif location.entry() is not None:
        found = ResolvedModel(location.read(), str(location))
    else:
        return None
    if "/" not in text and "." not in text:
        say(f"Using {found.name}. For a registered model of that name, give models:/{text}.")
    return found


def _pulled_model(folder: Location) -> ResolvedModel:
    file, manifest = folder / WEIGHTS_FILE, folder / PULLED_MANIFEST
    data = file.read()
    if manifest.exists():
        checksums = PULLED_FORMAT.read(manifest, dict).get("files", {})
        if checksums.get(WEIGHTS_FILE) != hashlib.sha256(data).hexdigest():
            raise InputError(f"{file} does not match its checksum in {PULLED_MANIFEST}. Pull the model again.")
    return ResolvedModel(data, str(file))


def find_version(reference: str) -> Version:
    """The version that NAME, NAME@alias or NAME/3 means now, with or without `models:/`."""
    parts = _REGISTERED.fullmatch(reference.removeprefix("models:/"))
    if not parts:
        raise InputError(f"{reference!r} names no version. Give NAME, NAME@alias or NAME/3.")
    name, number, alias = check_name(parts["name"]), parts["number"], parts["alias"] or CHAMPION
    if "latest" not in (number, alias) and (version := _fetch_version(name, number, alias)):
        return version
    versions = all_versions(name)
    if not versions:
        raise InputError(f"No model is registered as {name!r}. See `rayolo models list`.")
    if "latest" in (number, alias):
        return versions[-1]
    missing = f"version {number}" if number else f"@{alias}"
    raise InputError(
        f"{name} has no {missing}. Its newest version is {name}/{versions[-1].number}; "
        f"see `rayolo models history {name}`."
    )


def find_champion(name: str) -> Version | None:
    """The version in production, if there is one."""
    return _fetch_version(check_name(name), None, CHAMPION)


def _fetch_version(name: str, number: str | None, alias: str) -> Version | None:
    registry = client()
    from mlflow.exceptions import MlflowException

    try:
        if number is None:
            # Asking for the alias itself would report a missing one as a bad request.
            number = registry.get_registered_model(name).aliases.get(alias)
        return None if number is None else Version.of(registry.get_model_version(name, str(int(number))))
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None


def all_versions(name: str) -> list[Version]:
    """A model's versions, oldest first; none if it is not registered."""
    check_name(name)  # It goes into a search filter, which has no way to escape text.
    registry = client()
    page = registry.search_model_versions(f"name = '{name}'", max_results=1000)
    entries = list(page)
    while page.token:
        page = registry.search_model_versions(f"name = '{name}'", 1000, page_token=page.token)
        entries += page
    return sorted(map(Version.of, entries), key=lambda version: version.number)


def aliases(name: str) -> dict[str, int]:
    """The version number behind each alias of a registered model."""
    found = client().get_registered_model(name).aliases
    return {alias: int(number) for alias, number in found.items()}


def find_run(run_id: str) -> "Run":
    """The MLflow run of that id."""
    from mlflow.exceptions import MlflowException

    if not RUN_ID.fullmatch(run_id):
        raise InputError(f"{run_id!r} is not a run id, which is 32 hexadecimal digits.")
    try:
        return client().get_run(run_id)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        raise InputError(f"There is no run {run_id}. `rayolo ui` shows the runs.") from error


def run_weights(run: "Run") -> bytes:
    """A run's best weights so far."""
    url = run.data.tags.get(Tag.WEIGHTS)
    if url and (folder := folder_in_home(run.data.tags)):
        url = str(folder / locate(url).name)
    if url is None or not locate(url).exists():
        raise InputError(f"Run {run.info.run_id} has no weights. They are first saved when it validates.")
    return locate(url).read()


def version_weights(version: Version) -> bytes:
    """The weights inside a registered model, checked against the sum taken at registration."""
    from mlflow.artifacts import download_artifacts

    if Tag.CHECKSUM not in version.tags:
        raise InputError(f"{version.uri} was not registered by rayolo, so it holds no detector.")
    folder = client().get_model_version_download_uri(version.name, str(version.number))
    with tempfile.TemporaryDirectory() as scratch:
        file = download_artifacts(f"{folder}/data/{WEIGHTS_FILE}", dst_path=scratch)
        data = Path(file).read_bytes()
    if hashlib.sha256(data).hexdigest() != version.tags[Tag.CHECKSUM]:
        raise RunError(f"The weights of {version.uri} have changed since they were registered.")
    return data
