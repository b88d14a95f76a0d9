import json
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from rayolo.runtime import lease as module
from rayolo.runtime.lease import Busy, is_held, lease
from rayolo.runtime.storage import s3_client
from rayolo.runtime.storage.location import StorageUnavailable
from rayolo.runtime.storage.roots import locate
from yolo_core.errors import InputError

HOLD = """
import sys
from rayolo.runtime.lease import lease
from rayolo.runtime.storage.roots import locate
with lease(locate(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def file(tmp_path):
    return locate(tmp_path / "lease.json")


def held_elsewhere(file, seconds):
    holder = {"token": "theirs", "machine": ["elsewhere", 0], "pid": 1, "started": 0, "expires": time.time() + seconds}
    file.write(json.dumps({"format": "lease", "format_version": 1, **holder}).encode())


@pytest.mark.parametrize("root", ["tmp_path", "bucket"])
def test_of_many_at_once_exactly_one_gets_it(root, request):
    file, all_have_tried = locate(request.getfixturevalue(root)) / "lease.json", threading.Barrier(6)

    def attempt(_):
        try:
            with lease(file):
                all_have_tried.wait(60)
                return True
        except Busy:
            all_have_tried.wait(60)
            return False

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(attempt, range(6))) == 1
    assert not is_held(file)


def test_a_killed_holder_on_this_machine_frees_it_at_once(file):
    with subprocess.Popen([sys.executable, "-c", HOLD, str(file)], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        with pytest.raises(Busy, match=f"Process {holder.pid}"), lease(file):
            pass
        holder.kill()
    assert not is_held(file)


def test_a_silent_holder_elsewhere_is_waited_out(file):
    held_elsewhere(file, 0.5)
    expires = json.loads(file.read())["expires"]
    with lease(file):
        assert json.loads(file.read())["expires"] >= expires + module.EXPIRY_SECONDS


def test_a_holder_elsewhere_that_renews_keeps_it(file, monkeypatch):
    held_elsewhere(file, 100)
    monkeypatch.setattr(module.time, "sleep", lambda _: held_elsewhere(file, 200))
    with pytest.raises(Busy, match="on elsewhere"), lease(file):
        pass


def test_a_holder_learns_that_it_was_taken_over_and_leaves_the_new_one_alone(file, monkeypatch):
    monkeypatch.setattr(module, "RENEW_SECONDS", 0.01)
    with lease(file) as lost:
        while not lost.wait(0.05):  # A renewal under way can overwrite this unconditional write.
            held_elsewhere(file, 100)
    assert json.loads(file.read())["token"] == "theirs" and is_held(file)


@pytest.fixture
def remote(bucket, gateway, monkeypatch):
    monkeypatch.setattr(module, "RENEW_SECONDS", 0.02)
    monkeypatch.setattr(s3_client, "ATTEMPTS", 1)
    return locate(bucket) / "lease.json"


@pytest.mark.parametrize("refusal", [(400, "ExpiredToken"), (403, "AccessDenied"), (404, "NoSuchBucket")])
def test_renewing_goes_on_after_a_refusal(remote, gateway, refusal):
    refusals, renewed = [refusal], threading.Event()

    def refuse_once(request):
        if refusals:
            return refusals.pop()
        return renewed.set() if request.command == "PUT" else None

    with lease(remote):
        gateway.refusal = refuse_once
        assert renewed.wait(10)


@pytest.fixture
def cut_off(remote, gateway, monkeypatch):
    """A lease that has lapsed, because storage was away for its holder. Storage is back, and it has yet to renew."""
    monkeypatch.setattr(module, "RENEW_SECONDS", 600)
    with lease(remote) as held, monkeypatch.context() as patch:
        gateway.refusal = lambda request: (503, "SlowDown")
        held.confirm()
        later = time.time() + module.EXPIRY_SECONDS + 1
        patch.setattr(module, "time", SimpleNamespace(time=lambda: later))
        with pytest.raises(StorageUnavailable):
            held.confirm()
        gateway.refusal = lambda request: None
        yield held


def test_a_lapsed_lease_that_nobody_took_is_kept(cut_off, remote):
    cut_off.confirm()
    cut_off.claim.confirm()
    assert is_held(remote) and not cut_off.is_set() and not cut_off.unbroken


def test_a_lapsed_lease_that_another_took_stops_the_writes_of_its_holder_and_workers(cut_off, remote):
    with lease(remote) as other:
        for writer in (pickle.loads(pickle.dumps(cut_off.claim)), cut_off):
            with pytest.raises(module.TakenOver, match="taken over"):
                writer.confirm()
        assert cut_off.is_set() and other.unbroken


@pytest.mark.parametrize("header", ["If-None-Match", "If-Match"])
@pytest.mark.parametrize("refusal", [None, (501, "NotImplemented")])
def test_a_store_without_conditional_writes_is_found_out_first(remote, gateway, header, refusal):
    gateway.ignored = {header}
    gateway.refusal = lambda request: header in request.headers and refusal
    with pytest.raises(InputError, match="does not honour conditional writes"), lease(remote):
        pass
    assert not remote.entry()


@pytest.mark.parametrize("content", [b"", b'{"format": "lease", "format_version": 1}'])
def test_a_damaged_lease_holds_nobody_up(file, content):
    file.write(content)
    with lease(file):
        assert is_held(file)
