import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipelines import lease as module
from pipelines.lease import Busy, is_held, lease
from pipelines.storage.roots import locate

HOLD = """
import sys
from pipelines.lease import lease
from pipelines.storage.roots import locate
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
