"""`install --index` and `doctor --index`, against a server that never ends its answer."""

import http.server
import threading

import pytest
from index_testing import artifact, listening

from kernelship.catalog.manifest import Manifest
from kernelship.install.indexes import Published
from kernelship.system.cache import Cache
from kernelship.system.errors import InputError, KernelshipError

WHEEL = artifact(size=1000)


@pytest.fixture
def server(monkeypatch):
    """It answers /whole/release.json, and everything else with a byte now and then. `slow` lists those."""
    monkeypatch.setattr("kernelship.system.deadlines.SILENCE_SECONDS", 0.5)
    over, slow = threading.Event(), []

    class Trickling(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            if self.path == "/whole/release.json":
                self.wfile.write(Manifest((WHEEL,)).to_text().encode())
                return
            slow.append(self.path)
            while not over.wait(0.05):
                self.wfile.write(b" ")

        def log_message(self, *_):
            pass

    # Without a deadline, the test fails and doesn't hang.
    timer = threading.Timer(20, over.set)
    timer.start()
    with listening(Trickling) as url:
        yield url, slow
        over.set()
        timer.cancel()


def test_doctor_gives_up_on_a_slow_index_and_tries_no_other_path_there(server, cli):
    url, slow = server
    result = cli("doctor", "--gpu", "T4", "--index", f"{url}/simple/demo/")
    assert (result.status, len(slow)) == (2, 1)
    assert "release.json: no whole answer in 1.0 s." in result.err


def test_install_gives_up_on_a_slow_index(server):
    with pytest.raises(InputError, match="no whole answer"):
        Published.open(server[0])


def test_install_gives_up_on_a_slow_wheel(server, tmp_path):
    published = Published.open(f"{server[0]}/whole")
    refusal = pytest.raises(KernelshipError, match=r"\.whl could not be downloaded: no whole answer")
    with Cache.open(tmp_path / "cache") as cache, refusal:
        published.download(WHEEL, cache)
