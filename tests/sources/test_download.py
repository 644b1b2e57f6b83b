"""`simreal prepare` against a stand-in for the Hugging Face Hub on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

from simreal_jax import open_store
from simreal_jax.cli.app import main
from tests.support import shared


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, unquote(urlsplit(self.path).path)
        name = path.partition("/main")[2].lstrip("/")
        if self.headers["Authorization"] != "Bearer secret" or "/main" not in path:
            return self.send_error(401)
        if name in server.withheld:
            return self.send_error(403)
        if "/tree/" in path:
            found = (server.root / name).rglob("*") if name else server.root.iterdir()
            sizes = {
                str(p.relative_to(server.root)): p.stat().st_size for p in found if p.is_file()
            }
            entries = [{"type": "file", "path": p, "size": n, "oid": "0"} for p, n in sizes.items()]
            body = json.dumps(entries).encode()
        else:
            body = (server.root / name).read_bytes()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("X-Repo-Commit", "a" * 40)
        self.end_headers()
        if self.command == "GET":
            server.sent.append(name)
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    root = shared("reference/realpdebench/hf")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root, server.withheld, server.sent = root, [], []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_download_uses_the_mirror_and_token_and_continues_after_a_failure(hub, tmp_path):
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_TOKEN": "secret",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    command = [sys.executable, "-m", "simreal_jax", "prepare", "fsi", f"--store={tmp_path}/store"]

    def download(*flags):
        return subprocess.run([*command, *flags], env=environment, capture_output=True, text=True)

    def shards():
        return [name for name in hub.sent if name.endswith(".arrow")]

    first = download("--trajectories=1")
    assert first.returncode == 0 and "Downloading up to" in first.stderr and len(shards()) == 2

    hub.withheld = ["fsi/hf_dataset/real/data-00002-of-00004.arrow"]
    failed = download("--drop-shards")
    assert failed.returncode == 2 and hub.withheld[0] in failed.stderr.splitlines()[-1]
    hub.withheld = []
    assert download("--drop-shards").returncode == 0
    assert len(shards()) == len(set(shards())) == len(list((hub.root / "fsi").rglob("*.arrow")))
    assert not list((tmp_path / "cache").rglob("*.arrow"))

    main(["prepare", "fsi", f"--store={tmp_path}/local", f"--source={hub.root}"])
    ours, local = open_store(tmp_path / "store"), open_store(tmp_path / "local")
    for domain in local.domains:
        assert ours.shipped(domain) == local.shipped(domain)
        assert all(ours.info(domain, n) == local.info(domain, n) for n in local.names(domain))
