"""Downloads, against a small hub on this machine. The client reads its settings on import."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests import tiny

COMMIT = "ab" * 20
CLIENT = """
import sys
from prover.errors import BadInput
from prover.model.sources import find_checkpoint
for request in sys.argv[1:]:
    try:
        source, _ = find_checkpoint(*request.split("@"))
        print(source.place, source.revision, *source.files)
    except BadInput as error:
        print(error)
"""


@pytest.fixture
def hub(tmp_path):
    files = {path.name: path.read_bytes() for path in tiny.checkpoint(tmp_path / "m", sharded=True).iterdir()}
    files |= {"pytorch_model.bin": b"unwanted", "consolidated.safetensors": b"unwanted too"}
    blobs = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            name, status, headers, body = path.split("/")[-1], 200, {}, b""
            if "/owner/tiny" not in path or name == "nope":
                status, headers = (
                    404,
                    {"X-Error-Code": "RevisionNotFound" if name == "nope" else "RepoNotFound"},
                )
            elif "/resolve/" in path:
                self.server.fetched.add(name)
                headers, body = {"X-Repo-Commit": COMMIT, "ETag": blobs[name]}, files[name]
            elif "/tree/" in path:
                tree = [{"type": "file", "path": n, "size": len(files[n]), "oid": blobs[n]} for n in files]
                body = json.dumps(tree).encode()
            else:
                listing = [{"rfilename": name} for name in files]
                body = json.dumps({"id": "owner/tiny", "sha": COMMIT, "siblings": listing}).encode()
            self.send_response(status)
            for key, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(key, str(value))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.fetched = set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_only_the_needed_files_are_downloaded_and_then_the_cache_suffices(hub, tmp_path):
    def find(*requests):
        local = {"HF_HOME": str(tmp_path / "cache"), "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
        environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")} | local
        environment |= {"no_proxy": "127.0.0.1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        command = [sys.executable, "-c", CLIENT, *requests]
        return subprocess.check_output(command, env=environment, text=True, timeout=60).splitlines()

    needed = sorted(path.name for path in (tmp_path / "m").iterdir())
    found = " ".join(["hub", COMMIT, *needed])
    assert find("owner/tiny", "owner/tiny@nope", "owner/other", "not a name") == [
        found,
        "owner/tiny has no revision nope",
        "owner/other is not a folder or in the cache, and the hub has no such public model",
        "not a name is neither a folder nor a hub name",
    ]
    assert hub.fetched == set(needed)

    hub.shutdown()
    hub.server_close()
    by_name, by_commit, other = find("owner/tiny", f"owner/tiny@{COMMIT}", "owner/other")
    assert by_name == by_commit == found
    assert "the hub cannot be reached" in other
