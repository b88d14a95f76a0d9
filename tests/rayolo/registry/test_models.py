import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from typer.testing import CliRunner

from rayolo.cli.models import app
from rayolo.ingest.api import ingest
from rayolo.registry.api import model_history, promote, register, rollback
from rayolo.registry.references import resolve_model
from rayolo.registry.tracking.store import client
from rayolo.registry.versions import register_run
from yolo_core.errors import InputError


def rayolo(*arguments):
    result = CliRunner().invoke(app, [str(each) for each in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def test_a_run_gets_one_version_for_each_state_of_its_weights(studio):
    run_id = studio.run(studio.dataset(), studio.weights(blur=0.1))
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(lambda _: register_run(studio.name, run_id), range(2))) == [1, 1]

    Path(client().get_run(run_id).data.tags["rayolo.weights"]).write_bytes(studio.weights())

    assert register_run(studio.name, run_id) == 2
    assert resolve_model(f"{studio.name}/1").data != resolve_model(f"{studio.name}/2").data


def test_rollbacks_walk_back_through_the_champions_and_never_return_to_one_rolled_back(studio):
    data, weights = ingest(studio.dataset()), studio.weights()
    for _ in range(4):
        register(studio.run(data, weights), gate=None)
    assert studio.champion is None
    for number in (1, 3, 2):
        promote(f"{studio.name}/{number}")

    assert rollback(studio.name).version == studio.champion == 3
    client().set_registered_model_alias(studio.name, "champion", "4")  # As in MLflow's UI.
    assert [rollback(studio.name).version for _ in range(2)] == [3, 1]
    with pytest.raises(InputError, match="no earlier champion"):
        rollback(studio.name)

    assert studio.champion == 1
    moves = [(move.previous, move.version) for move in model_history(studio.name).moves]
    assert moves == [(None, 1), (1, 3), (3, 2), (2, 3), (4, 3), (3, 1)]


def test_the_commands_lead_from_a_version_to_its_origins(studio):
    names = ("[red]a|b", "![x](http://host/x)", "$\\oops$")
    data = studio.dataset(names=names)
    studio.submit(data, studio.weights(blur=0.2, names=names))
    parent = f"models:/{studio.name}/1"
    stopped = studio.run(data, studio.weights(names=names), parent=parent, ap=None)
    client().set_terminated(stopped, "KILLED")

    assert "Promoted." in rayolo("models", "register", stopped, "--set", "gate.resamples=20")

    version = rayolo("models", "history", f"{studio.name}@champion", "--json")
    assert (version["version"], version["run_id"], version["parent"]) == (2, stopped, parent)
    assert (version["snapshot"], version["code"]) == (ingest(data).id, "0.1.0+abc")
    assert version["settings"] == {"epochs": "3"}
    assert "[red]a|b" in rayolo("models", "history", f"{studio.name}/2")
    assert r"| \[red\]a\|b |" in client().get_model_version(studio.name, "2").description
    assert rayolo("models", "rollback", studio.name, "--json")["version"] == 1
    listed = {model["name"]: model for model in rayolo("models", "list", "--json")["models"]}[studio.name]
    assert (listed["versions"], listed["champion"]["version"]) == (2, 1)
    assert studio.name in rayolo("models", "list")
    assert "rollback" in rayolo("models", "history", studio.name)
    assert "Version 2 is the champion" in rayolo("models", "promote", studio.name, 2)


@pytest.mark.parametrize("name", ["two words", "o'clock", 'say "x"', "a/b", "../up", "x' or name like '%", "%", ""])
def test_awkward_names_are_refused_before_they_reach_a_search_or_a_path(studio, studio_home, name):
    run_id = studio.run(studio.dataset(), b"never loaded")
    before = set(studio_home.rglob("*"))
    for command in (model_history, rollback, lambda name: register(run_id, name)):
        with pytest.raises(InputError, match="cannot be a name"):
            command(name)
    for command in (promote, resolve_model):
        with pytest.raises(InputError):
            command(f"{name}/1")
    assert set(studio_home.rglob("*")) == before


def test_an_underscore_in_a_name_is_no_wildcard(studio):
    register(studio.run(studio.dataset(), studio.weights()), f"{studio.name}x1.0", gate=None)
    with pytest.raises(InputError, match="No model is registered"):
        model_history(f"{studio.name}_1.0")


def test_a_version_keeps_its_snapshot_with_no_run_folder(studio):
    from rayolo.datasets.gc import collect_garbage
    from rayolo.ingest.api import ingest

    snapshot = ingest(studio.dataset(train=range(3)))
    assert snapshot.id in collect_garbage(0, dry_run=True).removed
    studio.submit(snapshot, studio.weights())
    assert snapshot.id in collect_garbage(0, dry_run=True).in_use


@pytest.mark.parametrize("alias_moves", [True, False])
def test_a_move_that_is_killed_is_on_record_exactly_if_the_alias_moved(studio, monkeypatch, alias_moves):
    data, weights = ingest(studio.dataset()), studio.weights()
    for _ in range(3):
        register(studio.run(data, weights), gate=None)
    promote(f"{studio.name}/1")
    promote(f"{studio.name}/2")
    set_alias = type(client()).set_registered_model_alias

    def killed(*arguments):
        if alias_moves:
            set_alias(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(type(client()), "set_registered_model_alias", killed)
        rollback(studio.name)

    done = [(1, "promote"), (2, "promote")] + [(1, "rollback")] * alias_moves
    assert [(move.version, move.cause) for move in model_history(studio.name).moves] == done
    promote(f"{studio.name}/3")
    assert [(move.version, move.cause) for move in model_history(studio.name).moves] == [*done, (3, "promote")]
    assert rollback(studio.name).version == (1 if alias_moves else 2)
