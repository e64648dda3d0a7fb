"""A mock Hugging Face Hub on loopback, for the real client in a subprocess."""

import hashlib
import json
import os
import re
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import urlsplit

_COMMIT = "c0" * 20
GATED_NAME = "someone/gated"


class _HubHandler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def _send_response(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def do_GET(self):
        path = urlsplit(self.path).path
        match = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)/?(\w*)/?[^/]*/?(.*)", path)
        name, action, file_name = match.groups() if match else ("", "", "")
        if name == GATED_NAME:
            return self._send_response(401, b"{}", X_Error_Code="GatedRepo")
        if name not in self.server.repositories:
            # The client infers this code from the status only if the URL is HTTPS.
            return self._send_response(401, b"{}", X_Error_Code="RepoNotFound")
        files = {file.name: file.read_bytes() for file in self.server.repositories[name].iterdir()}
        digests = {file: hashlib.sha1(content).hexdigest() for file, content in files.items()}
        if action == "resolve":
            etag = f'"{digests[file_name]}"'
            return self._send_response(200, files[file_name], ETag=etag, X_Repo_Commit=_COMMIT)
        tree = [
            {"type": "file", "path": file, "size": len(content), "oid": digests[file]}
            for file, content in files.items()
        ]
        metadata = {"id": name, "sha": _COMMIT, "siblings": [{"rfilename": file} for file in files]}
        return self._send_response(200, json.dumps(tree if action == "tree" else metadata).encode())

    def do_HEAD(self):
        self.do_GET()


@contextmanager
def start_mock_hub(repositories, home_directory):
    """Serve `repositories`, a directory for each name, and yield the client's environment."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _HubHandler) as server:
        server.repositories = repositories
        Thread(target=server.serve_forever, daemon=True).start()
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("HF_", "HUGGINGFACE_"))
        }
        try:
            yield environment | {
                "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
                "HF_HOME": str(home_directory),
                "HF_HUB_DISABLE_TELEMETRY": "1",
                "no_proxy": "127.0.0.1",
            }
        finally:
            server.shutdown()
