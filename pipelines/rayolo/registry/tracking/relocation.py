"""MLflow records absolute paths. When RAYOLO_HOME has been moved or copied, they are made to follow it."""

import functools
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from rayolo.registry.tags import Tag
from rayolo.runtime.progress import say
from rayolo.runtime.storage.location import Location
from rayolo.runtime.storage.roots import home

if TYPE_CHECKING:
    from sqlalchemy import Connection, Engine


_EXPERIMENT_IN_A_HOME = re.compile(r"(file://.*)/artifacts/[^/]+")
_ARTIFACT_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
)
_TAG_COLUMNS = (("tags", "value"), ("model_version_tags", "value"))


def folder_in_home(tags: Mapping[str, str]) -> Location | None:
    """The folder of the run with these tags, if this home holds it, wherever the home was when it was trained."""
    if not (within := re.search(r"runs/\w[^/]*/\w+$", tags.get(Tag.FOLDER, ""))):
        return None
    folder = home() / within[0]
    with suppress(FileNotFoundError):
        if (token := tags.get(Tag.TOKEN)) and f'"{token}"'.encode() in (folder / "run.json").read():
            return folder
    return None


def follow_home(uri: str, *, inside_home: bool) -> None:
    """Point the database at this home, wherever it names an earlier place of it. All paths change, or none.

    A database that is not `inside_home` was not copied with it, so it stays with the original while that exists.
    """
    here = Path(str(home()))
    with _engine(uri).begin() as database:
        locations = database.exec_driver_sql("SELECT artifact_location FROM experiments").scalars()
        named = {match[1] for location in locations if (match := _EXPERIMENT_IN_A_HOME.fullmatch(location or ""))}
        for earlier in sorted(named - {here.as_uri()}):
            if (inside_home or not os.path.exists(_path(earlier))) and _was_this_home(database, earlier):
                if os.access(here, os.W_OK):
                    say(f"RAYOLO_HOME was at {_path(earlier)}. Its runs and models are now read from {here}.")
                    _fetch_stranded(database, earlier, here)
                _move(database, earlier, here)


@functools.cache
def _engine(uri: str) -> "Engine":
    from sqlalchemy import NullPool, create_engine

    return create_engine(uri, poolclass=NullPool, connect_args={"timeout": 20} if uri.startswith("sqlite") else {})


def _path(file_uri: str) -> str:
    return unquote(file_uri.removeprefix("file://"), errors="surrogateescape")


def _folders_under(database: "Connection", earlier: str) -> list[tuple[str, dict[str, str]]]:
    """Each folder of artifacts as a path within that home, and the tags of its run."""
    from sqlalchemy import column, table

    rows = table("tags", column("run_uuid"), column("key"), column("value"))
    tags: dict[str, dict[str, str]] = defaultdict(dict)
    for run_id, key, value in database.execute(rows.select().where(rows.c.key.in_([Tag.FOLDER, Tag.TOKEN]))):
        tags[run_id][key] = value
    query = "SELECT run_uuid, artifact_uri FROM runs UNION SELECT source_run_id, artifact_location FROM logged_models"
    return [
        (_path(location.removeprefix(f"{earlier}/")), tags[run_id])
        for run_id, location in database.exec_driver_sql(query)
        if (location or "").startswith(f"{earlier}/artifacts/")
    ]


def _was_this_home(database: "Connection", earlier: str) -> bool:
    """Ids and tokens are unique, so finding one here tells a move from a place that somebody chose for artifacts."""
    return any(
        (home() / path).exists() or (_trained_in(earlier, tags) and folder_in_home(tags))
        for path, tags in _folders_under(database, earlier)
    )


def _trained_in(earlier: str, tags: Mapping[str, str]) -> bool:
    return tags.get(Tag.FOLDER, "").startswith(f"{_path(earlier)}/runs/")


def _move(database: "Connection", earlier: str, here: Path) -> None:
    from sqlalchemy import column, func, table

    changes = [(*each, f"{earlier}/artifacts/", f"{here.as_uri()}/artifacts/") for each in _ARTIFACT_COLUMNS]
    changes += [(*each, f"{_path(earlier)}/runs/", f"{here}/runs/") for each in _TAG_COLUMNS]
    for table_name, column_name, old, new in changes:
        value: Any = column(column_name)
        rows = table(table_name, value).update().where(value.startswith(old, autoescape=True))
        database.execute(rows.values({column_name: func.replace(value, old, new)}))


def _fetch_stranded(database: "Connection", earlier: str, here: Path) -> None:
    """Release 0.1.0 went on writing a moved home's artifacts to the old place."""
    for path, tags in _folders_under(database, earlier):
        stranded = Path(_path(earlier), path)
        if not _trained_in(earlier, tags) and folder_in_home(tags) and not (here / path).exists() and stranded.exists():
            shutil.copytree(stranded, partial := here / f"{path}.partial", dirs_exist_ok=True)
            partial.rename(here / path)
