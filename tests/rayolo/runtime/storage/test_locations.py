import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from rayolo.runtime.storage.documents import Format
from rayolo.runtime.storage.roots import locate
from yolo_core.errors import InputError


@pytest.fixture(params=["folder", "s3"])
def root(request, tmp_path):
    return locate(tmp_path if request.param == "folder" else request.getfixturevalue("bucket")) / "root"


def test_files_with_awkward_names_are_written_listed_read_and_deleted(root):
    names = ["a b/c+d.txt", "100%25/été 100%.txt", "top"]
    for name in names:
        (root / name).write(name.encode())
    (root.parent / "root-sibling/other").write(b"")
    entries = list(pickle.loads(pickle.dumps(root)).list())
    assert {e.path: (e.size, e.location.read()) for e in entries} == {n: (len(n.encode()), n.encode()) for n in names}
    assert (root / "a b").exists() and (root / "a b").entry() is None and not (root / "a").exists()
    (root / "top").delete()
    (root / "top").delete()
    assert not (root / "top").exists() and list((root / "absent").list()) == []
    with pytest.raises(FileNotFoundError):
        (root / "top").read()
    with pytest.raises((FileNotFoundError, InputError)):
        (root / "a b").read()


def test_a_reader_seeks(root):
    (root / "digits").write(b"0123456789")
    with (root / "digits").open() as file:
        file.seek(-4, os.SEEK_END)
        assert (file.read(2), file.tell(), file.read(99), file.read(1)) == (b"67", 8, b"89", b"")


def test_a_conditional_write_has_one_winner(root):
    file = root / "lease"
    assert not file.write_if(b"x", '"no such version"')
    with ThreadPoolExecutor(4) as pool:
        won = list(pool.map(lambda number: file.write_if(b"%d" % number, None), range(4)))
    data, version = file.read_versioned()
    assert sum(won) == 1 and data == b"%d" % won.index(True)
    assert file.write_if(b"second", version) and not file.write_if(b"third", version)
    assert [(entry.path, entry.location.read()) for entry in root.list()] == [("lease", b"second")]


def test_listings_page_past_a_thousand_keys(bucket):
    root = locate(bucket) / "many"
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: (root / str(number)).write(b""), range(1005)))
    assert sorted(int(entry.path) for entry in root.list()) == list(range(1005))


def test_a_missing_bucket_is_named(s3_server):
    with pytest.raises(InputError, match="no such bucket"):
        list(locate("s3://never-made/data").list())


def test_links_are_followed_but_not_in_a_circle(tmp_path):
    locate(tmp_path / "elsewhere/a").write(b"")
    (tmp_path / "data").mkdir()
    for name, target in {
        "linked": "../elsewhere",
        "again": "../elsewhere",
        "up": "..",
        "self": ".",
        "dead": "no",
    }.items():
        (tmp_path / "data" / name).symlink_to(target)
    assert sorted(entry.path for entry in locate(tmp_path / "data").list()) == ["again/a", "linked/a"]


@pytest.mark.parametrize("url", ["", "gs://bucket/data", "s3://", "s3://key:secret@bucket/data"])
def test_other_addresses_are_refused_without_repeating_a_secret(url):
    with pytest.raises(InputError) as error:
        locate(url)
    assert "secret" not in str(error.value)


def test_a_newer_document_is_refused(tmp_path):
    file = locate(tmp_path / "run.json")
    Format("run", 2).write(file, {"step": 3})
    assert Format("run", 2).read(file, dict) == {"step": 3}
    with pytest.raises(InputError, match=r"version 2.*Upgrade"):
        Format("run", 1).read(file, dict)
    with pytest.raises(InputError, match="not a rayolo lease"):
        Format("lease", 2).read(file, dict)
