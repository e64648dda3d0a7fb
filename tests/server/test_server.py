import errno
import http.client
import json
import re
import socket
import time

import pytest
from starlette.requests import HTTPConnection
from websockets.exceptions import ConnectionClosed, InvalidStatus

from support.mock_sinks import start_mock_http_sink
from support.paths import write_text_lines
from support.program import run_cli_json, wait_until
from support.server import receive_json, start_server, wait_for_sentences
from unflicker.bias_decoder.translator import NativeTranslator
from unflicker.common.errors import InputError
from unflicker.server.auth import AccessControl
from unflicker.server.limits import HttpError
from unflicker.streaming.captioner import Captioner
from unflicker.streaming.policies.config import read_default_policy
from unflicker.streaming.simulator import generate_prefixes

FINAL_EVENT = {"text": "Anna saw a book.", "final": True}


@pytest.fixture(scope="module")
def server(demo):
    with start_server(demo / "student", f"de={demo / 'teacher'}", "--max-rate", 1000) as server:
        yield server


def wait_for_source(viewer, source):
    return wait_for_sentences(viewer, lambda sentences: sentences[-1]["source"] == source)


def test_viewer_receives_captioner_display(server, demo):
    captioner = Captioner(NativeTranslator(demo / "student"), read_default_policy(demo / "student"))
    with server.connect("/rooms/a/speak") as speaker, server.connect("/rooms/a/watch") as viewer:
        for prefix in generate_prefixes("My father bought the car on Saturday."):
            speaker.send(json.dumps({"text": prefix.text, "final": prefix.final}))
            [sentence] = wait_for_source(viewer, prefix.text)
            assert sentence["display"] == captioner.update(prefix.text, prefix.final).display


def test_late_viewer_receives_captions_in_every_language(server):
    assert server.request("/rooms/b", FINAL_EVENT) == (202, {"accepted": 1})
    *target_labels, source_label = server.request("/health")[1]["languages"]
    assert target_labels == ["student", "de"]
    [sentence] = server.request(f"/rooms/b?language={source_label}")[1]["sentences"]
    assert sentence["display"] == FINAL_EVENT["text"]
    for label in ("student", "de"):
        wait_until(lambda label=label: server.request(f"/rooms/b?language={label}")[1]["sentences"])
        with server.connect(f"/rooms/b/watch?language={label}") as viewer:
            assert "Buch" in receive_json(viewer)["sentences"][0]["display"]
    assert server.request("/rooms/other")[1]["sentences"] == []
    assert server.request("/rooms/b?language=fr")[0] == 404


def test_source_language_alone_is_served_and_sent_without_model():
    with start_mock_http_sink() as zoom:
        with start_server("--languages", "fr", "--send", f"zoom={zoom.url}") as server:
            server.request("/rooms/main", {"text": "Bonjour à tous.", "final": True})
            [track] = server.request("/health")[1]["tracks"]
            assert "Bonjour à tous." in server.download("/rooms/main/captions.srt")
            assert server.request("/rooms/main/state")[1]["download_is_partial"]
        assert "".join(zoom.messages).strip() == "Bonjour à tous."
    assert track == {"label": "fr", "language": "fr", "name": "français", "is_source": True}


def test_heartbeat_is_sent_and_clear_reaches_viewer_of_unopened_room(server):
    with server.connect("/rooms/quiet/watch?history&heartbeat") as viewer:
        assert receive_json(viewer) == receive_json(viewer)
        server.request("/rooms/quiet/clear", "")
        while receive_json(viewer)["clear_count"] != 1:
            pass


def test_glossary_entries_are_added_listed_and_removed(server):
    entry = {"kind": "correction", "phrase": "boot", "replacement": "book", "language": None}
    assert server.request("/rooms/i/glossary", entry) == (200, {"entries": [entry]})
    server.request("/rooms/i", {"text": "Anna saw a boot.", "final": True})
    assert wait_until(lambda: server.get_sources("i")) == ["Anna saw a book."]
    assert server.request("/rooms/i/glossary")[1] == {"entries": [entry]}
    assert server.request("/rooms/i/glossary", {"kind": "other", "phrase": "a"})[0] == 400
    assert server.request("/rooms/i/glossary/remove", entry)[1] == {"entries": []}


def test_websocket_parses_asr_format_and_disconnect_finalizes_sentence(server):
    with server.connect("/rooms/c/watch") as viewer:
        with server.connect("/rooms/c/speak?format=vosk") as speaker:
            speaker.send("not JSON")
            assert "Invalid JSON" in receive_json(speaker)["error"]
            speaker.send('{\n"partial": "Anna saw a book"\n}')
        sentences = wait_for_sentences(viewer, lambda sentences: sentences[0]["final"])
        assert "Buch" in sentences[0]["display"]


def test_foreign_host_origin_and_proxy_are_rejected(server):
    assert server.request("/health", Host="rebound.example")[0] == 403
    assert server.request("/rooms/d", FINAL_EVENT, Origin="https://other.example")[0] == 403
    assert server.request("/rooms/d", FINAL_EVENT, Origin="null")[0] == 403
    assert server.request("/rooms/d", FINAL_EVENT, X_Forwarded_For="203.0.113.9")[0] == 403
    assert server.request("/rooms/d", X_Forwarded_For="203.0.113.9")[0] == 403
    with pytest.raises(InvalidStatus, match="403"):
        server.connect("/rooms/d/watch", origin="https://other.example")
    assert server.request("/rooms/d", FINAL_EVENT, Origin=server.url)[0] == 202


@pytest.mark.parametrize(
    ("path", "headers", "expected_status"),
    [
        pytest.param("/view", {}, 200, id="page"),
        pytest.param("/rooms/e.f/link", {}, 400, id="invalid-room-name"),
        pytest.param("/view", {"Origin": "null"}, 403, id="foreign-origin"),
    ],
)
def test_responses_have_security_headers(server, path, headers, expected_status):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    assert response.status == expected_status
    assert response.headers["Content-Security-Policy"].startswith("default-src 'self'")
    assert response.headers["Cache-Control"] == "no-store"


def test_invalid_and_oversized_messages_are_rejected(server):
    assert server.request("/rooms/e", "[")[0] == 400
    assert server.request("/rooms/e.f", FINAL_EVENT)[0] == 400
    status, body = server.request("/rooms/e", {"text": "x" * 70_000})
    assert status == 413
    assert "64 KB" in body["error"]
    with server.connect("/rooms/e/speak") as speaker, pytest.raises(ConnectionClosed, match="1009"):  # noqa: PT012
        speaker.send("x" * 70_000)
        speaker.recv(30)


def test_stalled_viewer_is_dropped_without_blocking_other_viewers(server):
    def count_viewers():
        return server.request("/health")[1]["viewers"]

    # Distinct characters survive the repetition filter, and each takes 12 bytes in JSON.
    event = {"text": "Anna " + "".join(map(chr, range(0x1F400, 0x1F400 + 250))), "final": True}
    wait_until(lambda: count_viewers() == 0)
    with socket.socket() as stalled, server.connect("/rooms/f/watch") as viewer:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        stalled.settimeout(30)
        stalled.connect(("127.0.0.1", server.port))
        stalled.sendall(
            b"GET /rooms/f/watch HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\n"
            b"Connection: Upgrade\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n"
            b"Sec-WebSocket-Version: 13\r\n\r\n"
        )
        wait_until(lambda: count_viewers() == 2)
        last_id, deadline = -1, time.monotonic() + 60
        while count_viewers() == 2:
            assert time.monotonic() < deadline, "the stalled viewer was not dropped"
            assert server.request("/rooms/f", event)[0] == 202
            sentences = wait_for_sentences(
                viewer, lambda sentences, last_id=last_id: sentences[-1]["id"] > last_id
            )
            last_id = sentences[-1]["id"]
        server.request("/rooms/f", FINAL_EVENT)
        wait_for_source(viewer, FINAL_EVENT["text"])
        # The server resets the connection although the viewer has still read nothing.
        error = wait_until(lambda: stalled.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR), 10)
    assert error == errno.ECONNRESET


def test_retry_is_deduplicated_and_named_speakers_are_separated(server):
    server.request("/rooms/g?speaker=one", {"text": "My father"})
    for accepted_count in (1, 0):
        _, body = server.request("/rooms/g?speaker=two&number=7", FINAL_EVENT)
        assert body == {"accepted": accepted_count}
    server.request("/rooms/g?speaker=one", {"text": "My father sold a car.", "final": True})
    expected_words = ["Anna", "My", "a", "a", "book.", "car.", "father", "saw", "sold"]
    wait_until(lambda: sorted(" ".join(server.get_sources("g")).split()) == expected_words)
    assert FINAL_EVENT["text"] in server.get_sources("g")


def test_reconnected_or_idle_websocket_duplicates_no_words(server):
    with server.connect("/rooms/h/watch") as viewer:
        with server.connect("/rooms/h/speak") as speaker:
            speaker.send('{"text": "Anna saw"}')
            wait_for_sentences(viewer, bool)
            with server.connect("/rooms/h/speak") as idle:
                idle.send('{"text": ""}')
            speaker.send('{"text": "Anna saw a"}')
        wait_for_sentences(viewer, lambda sentences: sentences[0]["final"])
        with server.connect("/rooms/h/speak") as speaker:
            speaker.send(json.dumps(FINAL_EVENT))
        wait_for_sentences(viewer, lambda sentences: sentences[-1]["source"].endswith("book."))
    assert server.get_sources("h") == ["Anna saw a", "book."]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.7"])
def test_non_loopback_host_makes_rooms_private_unless_open(host):
    anonymous = HTTPConnection({"type": "http", "headers": []})
    with pytest.raises(HttpError, match="private"):
        AccessControl.from_options(host, None, None).authorize_reader(anonymous, "main")
    open_access = AccessControl.from_options(host, None, None, open_rooms=True)
    open_access.authorize_reader(anonymous, "main")
    assert open_access.build_viewer_url("", "main") == "/view?room=main"
    with pytest.raises(HttpError, match="token"):
        open_access.authorize_writer(anonymous)


def test_generated_token_is_stored_privately_and_reused(tmp_path, monkeypatch):
    def get_viewer_url():
        return AccessControl.from_options("::", None, None).build_viewer_url("", "main")

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    first_url = get_viewer_url()
    assert get_viewer_url() == first_url
    token_path = tmp_path / "unflicker/token"
    assert token_path.stat().st_mode & 0o777 == 0o600
    token_path.unlink()
    assert get_viewer_url() != first_url
    monkeypatch.setenv("XDG_STATE_HOME", str(token_path))
    with pytest.raises(InputError, match="UNFLICKER_TOKEN"):
        get_viewer_url()


def test_room_key_is_determined_by_token_and_room_name():
    def derive_key(token, room_name):
        return AccessControl("::", token=token).derive_room_key(room_name)

    assert derive_key("one", "a") == derive_key("one", "a")
    assert len({derive_key("one", "a"), derive_key("one", "b"), derive_key("two", "a")}) == 3


@pytest.mark.slow
def test_public_server_requires_token_to_write_and_key_to_read(random_model):
    with start_server(random_model, "--public-url", "https://captions.example") as server:
        token, key = (re.search(rf"#{name}=(\S+)", server.stderr)[1] for name in ("token", "key"))

        def get_statuses(path, body=None):
            credentials = ("", "Bearer wrong", f"Bearer {key}", f"Bearer {token}")
            return [server.request(path, body, Authorization=value)[0] for value in credentials]

        assert get_statuses("/rooms/main", FINAL_EVENT) == [401, 401, 401, 202]
        assert get_statuses("/rooms/main") == [401, 401, 200, 200]
        assert get_statuses("/rooms/other") == [401, 401, 401, 200]
        for path in ("link", "state", "glossary"):
            assert get_statuses(f"/rooms/main/{path}") == [401, 401, 401, 200]
        for path in ("pause", "resume", "clear"):
            assert get_statuses(f"/rooms/main/{path}", "") == [401, 401, 401, 200]
        for path in ("glossary", "glossary/remove"):
            assert get_statuses(f"/rooms/main/{path}", "") == [401, 401, 401, 400]
        assert get_statuses("/rooms/main/log", FINAL_EVENT) == [401, 401, 401, 200]
        assert get_statuses("/rooms/main/script", []) == [401, 401, 401, 202]
        assert get_statuses("/rooms/main/captions.doc") == [401, 401, 401, 404]
        for endpoint, secret in [("watch", "wrong"), ("speak", key), ("sound", key)]:
            with server.connect(f"/rooms/main/{endpoint}", secret) as rejected:
                assert receive_json(rejected)["status"] == 401
                with pytest.raises(ConnectionClosed, match="1008"):
                    rejected.recv(30)
        with (
            server.connect("/rooms/main/speak", token) as speaker,
            server.connect("/rooms/main/watch", key) as viewer,
        ):
            speaker.send('{"text": "Next.", "final": true}')
            wait_for_source(viewer, "Next.")
        public_headers = {"Host": "captions.example", "Origin": "https://captions.example"}
        assert server.request("/health", **public_headers)[0] == 200


@pytest.mark.slow
def test_room_viewer_and_rate_limits_are_enforced(random_model, tmp_path):
    limits = "--max-rooms", 1, "--max-viewers", 1, "--max-rate", 1
    with (
        start_server(random_model, *limits, cwd=tmp_path) as server,
        server.connect("/rooms/x/watch") as first_viewer,
    ):
        first_viewer.recv(30)
        with server.connect("/rooms/x/watch") as second_viewer:
            assert "limit of 1 viewers" in receive_json(second_viewer)["error"]
        statuses = [server.request("/rooms/a", FINAL_EVENT)[0] for _ in range(20)]
        assert statuses[:2] == [202, 202]
        assert 429 in statuses
        status, body = server.request("/rooms/b", FINAL_EVENT)
        assert status == 503
        assert body == {"error": "at the limit of 1 rooms"}
    assert not list(tmp_path.iterdir())


def test_shutdown_flushes_captions_to_viewers_sinks_and_private_trace(teacher, tmp_path):
    glossary_path = write_text_lines(tmp_path / "glossary.yml", "mask: [Buch]")
    trace_directory = tmp_path / "traces"
    with start_mock_http_sink() as zoom, start_mock_http_sink(500, 503) as teams:
        sink_options = "--send", f"zoom={zoom.url}", "--send", f"teams={teams.url}"
        options = "--languages", "en,de", "--policy", "steady", "--glossary", glossary_path
        with start_server(teacher, *options, *sink_options, "--record", trace_directory) as server:
            server.request("/rooms/other", {"text": "Anna saw the old table.", "final": True})
            server.request("/rooms/main", FINAL_EVENT)
            server.request("/rooms/main", {"text": "My father sold"})
            _, state = server.request("/rooms/main/state")
            with server.connect("/rooms/main/watch") as viewer:
                wait_for_sentences(viewer, lambda sentences: len(sentences) == 2)
                server.process.terminate()
                sentences = wait_for_sentences(
                    viewer, lambda sentences: len(sentences) == 2 and sentences[1]["final"]
                )
            server.process.wait()
    words = " ".join(sentence["display"] for sentence in sentences).split()
    assert "***" in words
    assert "".join(zoom.messages).split() == words
    assert " ".join(teams.messages).split() == words
    [trace_path] = trace_directory.glob("main.*.de.jsonl")
    assert run_cli_json("evaluate", trace_path)["sentences"] == 2
    assert trace_directory.stat().st_mode & 0o777 == 0o700
    assert trace_path.stat().st_mode & 0o777 == 0o600
    assert [sink["name"] for sink in state["destinations"]] == ["zoom", "teams"]
    assert "SECRET" not in f"{state}{trace_path.read_text()}{server.stderr}"
