"""Runs a real `unflicker serve` on a free port of the loopback interface."""

import json
import re
import signal
import subprocess
from contextlib import contextmanager
from http.client import HTTPConnection

from websockets.sync.client import connect

from support.program import start_cli


class Server:
    def __init__(self, process):
        self.process = process
        self.stderr = ""
        while "Watch at" not in self.stderr:
            line = process.stderr.readline()
            assert line, self.stderr
            self.stderr += line
        self.port = int(re.search(r"Listening on .*:(\d+)", self.stderr)[1])
        self.url = f"http://127.0.0.1:{self.port}"

    def request(self, path, body=None, **headers):
        """POST `body`, or GET if it is None, and return the status code and the parsed JSON."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=30)
        content = body if isinstance(body, str | None) else json.dumps(body)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request("GET" if body is None else "POST", path, content, headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read())

    def download(self, path):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.request("GET", path)
        return connection.getresponse().read().decode()

    def get_sources(self, room_name, **headers):
        _, message = self.request(f"/rooms/{room_name}", **headers)
        return [sentence["source"] for sentence in message["sentences"]]

    def connect(self, path, secret=None, **options):
        if secret:
            options["subprotocols"] = ["unflicker", f"token.{secret}"]
        return connect(f"ws://127.0.0.1:{self.port}{path}", proxy=None, **options)


@contextmanager
def start_server(*arguments, port=0, stop_signal=signal.SIGTERM, **options):
    with start_cli(
        "serve", *arguments, "--port", port, stderr=subprocess.PIPE, **options
    ) as process:
        try:
            server = Server(process)
            yield server
        finally:
            process.send_signal(stop_signal)
        server.stderr += process.stderr.read()
        assert "Traceback" not in server.stderr
    assert process.returncode == (-stop_signal if stop_signal == signal.SIGKILL else 0)


def receive_json(websocket):
    return json.loads(websocket.recv(30))


def wait_for_sentences(viewer, predicate):
    """Return the first non-empty `sentences` received by `viewer` that satisfy `predicate`."""
    while not (sentences := receive_json(viewer)["sentences"]) or not predicate(sentences):
        pass
    return sentences
