import hashlib
import io
import subprocess
import sys
import threading
import time
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath

import pytest

import graphs
import poise
from poise.runtime.registry import MODELS

LOAD_IN_A_PROCESS = """
import dataclasses, sys, poise.runtime.download
from poise.runtime.registry import MODELS
entry = MODELS["rtmo-s"]
MODELS["rtmo-s"] = dataclasses.replace(entry, source=dataclasses.replace(entry.source, sha256=sys.argv[1]))
poise.runtime.download.READ_TIMEOUT_S = 30  # the server waits for both
poise.load("rtmo-s", engine="onnxruntime")
"""


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A loopback hub that serves a small stub for rtmo-s, whose checksum the registry is given."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as members:
        members.writestr("20231211/rtmo/deploy.json", "{}")
        members.write(graphs.build_rtmo(tmp_path / "original.onnx"), "20231211/rtmo/end2end.onnx")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            body = server.body[::-1] if server.fault == "checksum" else server.body
            self.send_response(404 if server.fault == "missing" else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2])
            server.halfway()
            if server.fault != "cut":
                self.wfile.write(body[len(body) // 2 :])

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.body, server.requests, server.fault, server.halfway = archive.getvalue(), [], None, lambda: None
    server.directory = tmp_path / "models"
    spec = MODELS["rtmo-s"]
    source = replace(spec.source, sha256=hashlib.sha256(server.body).hexdigest())
    monkeypatch.setitem(MODELS, "rtmo-s", replace(spec, source=source))
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("POISE_MODELS", str(server.directory))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_model_is_downloaded_once_and_then_listed_as_on_disk(hub, run_cli):
    def get_listing():
        return next(line for line in run_cli("models")[1].splitlines() if "rtmo-s" in line).split()

    assert "no" in get_listing()
    assert len(poise.load("rtmo-s")(graphs.draw_spots())) == 2
    poise.load("rtmo-s")
    assert hub.requests == [f"/Tau-J/RTMPose/resolve/main/{MODELS['rtmo-s'].source.path}"]
    assert {"yes", "Apache-2.0", "(published)"} <= {*get_listing()}


@pytest.mark.parametrize(
    ("fault", "message"), [("checksum", "checksum"), ("cut", "interrupted"), ("missing", "404")]
)
def test_bad_download_names_the_cause_and_leaves_nothing(hub, fault, message):
    hub.fault = fault
    with pytest.raises(poise.PoiseError, match=message):
        poise.load("rtmo-s")
    assert not list(hub.directory.iterdir())
    hub.fault = None
    poise.load("rtmo-s")


def test_missing_network_fails_quickly_with_a_remedy(hub):
    hub.shutdown()
    hub.server_close()
    started = time.monotonic()
    with pytest.raises(poise.PoiseError, match=r"no connection.*rtmo-s_8xb32.*\.zip in .*models"):
        poise.load("rtmo-s")
    assert time.monotonic() - started < 10


def test_published_zip_in_the_directory_needs_no_network(hub, tmp_path):
    zipped = tmp_path / PurePosixPath(MODELS["rtmo-s"].source.path).name
    zipped.write_bytes(hub.body[:-1])
    with pytest.raises(poise.PoiseError, match="checksum"):
        poise.load("rtmo-s", models_dir=tmp_path)
    zipped.write_bytes(hub.body)
    poise.load("rtmo-s", models_dir=tmp_path)
    assert (hub.requests, zipped.exists()) == ([], True)


def test_two_processes_can_download_at_once(hub, tmp_path):
    hub.halfway = threading.Barrier(2, timeout=30).wait
    arguments = [sys.executable, "-c", LOAD_IN_A_PROCESS]
    processes = [subprocess.Popen([*arguments, MODELS["rtmo-s"].source.sha256]) for _ in range(2)]
    assert [process.wait(60) for process in processes] == [0, 0]
    assert [path.read_bytes() for path in hub.directory.iterdir()] == [
        (tmp_path / "original.onnx").read_bytes()
    ]
