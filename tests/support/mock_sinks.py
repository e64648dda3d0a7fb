"""Mock caption sinks on the loopback interface, with fault injection."""

import base64
import hashlib
import json
import re
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

from websockets.sync.server import serve

# Re-encoding this query would change it, and so invalidate a real signature.
SIGNED_QUERY = "id=1&ns=a%2fb+c==&flag&signature=SECRET"
YOUTUBE_BODY = re.compile(r"[\d-]{10}T[\d:]{8}\.\d{3}\n(.+)\n")
# libcaption has printable ASCII, these symbols, and the Latin-1 letters except for a few.
NOT_CEA608 = re.compile("[^ -~\xa0-\xa6©«®°»½¿À-ÿ—\u2018\u2019“”•℠™█♪┌┐└┘]|[ÆÐ\xd7ÝÞæðýþÿ]")


@contextmanager
def serve_in_thread(server):
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()


@contextmanager
def start_mock_http_sink(*faults, last_sequence_number=0, body_pattern=None):
    """Apply one of `faults` to each POST, in order.

    A fault is an HTTP status code, or "timeout", which stores the message and never responds.
    Requests get HTTP 400 while `sink.is_live` is false, as they do from Zoom before a meeting.
    """
    sink = SimpleNamespace(
        messages=[], queries=[], last_sequence_number=last_sequence_number, is_live=True
    )
    faults, stop_event = list(faults), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def write_response(self, status_code, body=b""):
            self.send_response(status_code)
            self.send_header("Content-Length", str(len(body)))
            if status_code == 302:
                self.send_header("Location", "/closedcaption/seq")  # A GET of this succeeds.
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self):
            status_code = 200 if urlsplit(self.path).path == "/closedcaption/seq" else 405
            self.write_response(
                status_code if sink.is_live else 400, str(sink.last_sequence_number).encode()
            )

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            query, fault = urlsplit(self.path).query, faults.pop(0) if faults else None
            is_valid = self.headers["Content-Type"] == "text/plain" and (
                not body_pattern or body_pattern.fullmatch(body)
            )
            if isinstance(fault, int) or not is_valid or not sink.is_live:
                return self.write_response(fault or 400)
            sequence_number = int(parse_qs(query).get("seq", [sink.last_sequence_number + 1])[0])
            if sequence_number > sink.last_sequence_number:
                sink.last_sequence_number = sequence_number
                sink.messages.append(body)
                sink.queries.append(query)
            return stop_event.wait() if fault else self.write_response(200)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, serve_in_thread(server):
        sink.url = f"http://127.0.0.1:{server.server_port}/closedcaption?{SIGNED_QUERY}"
        try:
            yield sink
        finally:
            stop_event.set()


def hash_to_base64(text):
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


@contextmanager
def start_mock_obs(password, *faults):
    """Apply one of `faults` to each request, in order.

    "not streaming" rejects the request, "disconnect" closes the connection without storing it,
    and a `threading.Event` delays the response until it is set. Every request is rejected while
    `sink.is_live` is false. Like OBS, the mock silently omits characters that CEA-608 lacks.
    """
    sink, faults = SimpleNamespace(messages=[], times=[], is_live=True), list(faults)

    def handle_connection(socket):
        challenge = {"salt": "s", "challenge": "c"}
        socket.send(json.dumps({"op": 0, "d": {"rpcVersion": 1, "authentication": challenge}}))
        expected_digest = hash_to_base64(hash_to_base64(password + "s") + "c")
        if json.loads(socket.recv())["d"]["authentication"] != expected_digest:
            socket.close(4009)
            return
        socket.send(json.dumps({"op": 2, "d": {"negotiatedRpcVersion": 1}}))
        for message in socket:
            request, fault = json.loads(message)["d"], faults.pop(0) if faults else None
            if isinstance(fault, threading.Event):
                fault = not fault.wait(60)
            if fault == "disconnect":
                return
            fault = fault or not sink.is_live
            if not fault and request["requestType"] == "SendStreamCaption":
                text = request["requestData"]["captionText"].encode()[:128].decode(errors="ignore")
                sink.times.append(time.monotonic())
                sink.messages.append(NOT_CEA608.sub("", text))
            status = {"result": not fault, "code": 501 if fault else 100}
            socket.send(json.dumps({"op": 7, "d": {"requestStatus": status}}))

    with serve(handle_connection, "127.0.0.1", 0) as server, serve_in_thread(server):
        sink.address = f"127.0.0.1:{server.socket.getsockname()[1]}"
        yield sink
