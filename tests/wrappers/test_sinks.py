import json
import logging
import socket
import threading
from itertools import pairwise

import pytest

from support.mock_sinks import (
    NOT_CEA608,
    SIGNED_QUERY,
    YOUTUBE_BODY,
    start_mock_http_sink,
    start_mock_obs,
)
from support.program import run_cli, wait_until
from unflicker.common.errors import InputError
from unflicker.formats.traces.trace import Update
from unflicker.wrappers.sinks import http_clients, obs_client
from unflicker.wrappers.sinks import sender as sender_module
from unflicker.wrappers.sinks.cea608 import convert_to_cea608
from unflicker.wrappers.sinks.protocol import DeliveryError
from unflicker.wrappers.sinks.sender import start_senders

pytestmark = pytest.mark.slow

SENTENCES = ["Schöne Grüße aus Köln.", " ".join(f"Wort{index}" for index in range(60)), "Ende."]


@pytest.fixture(autouse=True)
def timing(monkeypatch):
    """Disable staleness and pacing, so that results do not depend on the machine's load."""

    def set_timing(**constants):
        for name, value in constants.items():
            monkeypatch.setattr(sender_module, name, value)

    set_timing(MAX_RETRY_AGE_SECONDS=600, MAX_QUEUE_AGE_SECONDS=600)
    set_timing(MIN_DISPLAY_SECONDS=0, DISPLAY_SECONDS_PER_CHARACTER=0)
    return set_timing


def push_text(sender, sentence_id, text, is_final=True):
    sender.push_updates([Update(sentence_id, "", "", is_final, text)])


def send_sentences(specification, log=None, sentences=SENTENCES):
    """Start a sender, queue `sentences` word by word, and return the sender."""
    log = [] if log is None else log
    [sender] = start_senders([specification], {"de": "de"}, log.append)["de"]
    for sentence_id, sentence in enumerate(sentences):
        words = sentence.split()
        for word_count in range(len(words) + 1):
            display = " ".join(words[:word_count])
            sender.push_updates([Update(sentence_id, "", "", word_count == len(words), display)])
    return sender


def split_words(texts):
    return " ".join(texts).split()


def test_zoom_receives_each_word_once_despite_errors_and_timeout(monkeypatch, caplog):
    monkeypatch.setattr(http_clients, "TIMEOUT_SECONDS", 0.5)
    caplog.set_level(logging.INFO)
    log = []
    with start_mock_http_sink(503, "timeout", 302, last_sequence_number=41) as zoom:
        assert send_sentences(f"zoom={zoom.url}", log).flush(60)
    assert "".join(zoom.messages) == "".join(f"{sentence}\n" for sentence in SENTENCES)
    assert zoom.queries == [
        f"{SIGNED_QUERY}&seq={sequence_number}&lang=de-DE"
        for sequence_number in range(42, zoom.last_sequence_number + 1)
    ]
    assert set(log) == {
        "zoom: received HTTP 503; retrying.",
        "zoom: request timed out; retrying.",
        "zoom: received HTTP 302; retrying.",
        "zoom: delivery resumed.",
    }
    assert "SECRET" not in caplog.text


def test_connection_error_omits_url():
    with socket.socket() as closed_port:  # Bound, but not listening.
        closed_port.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed_port.getsockname()[1]}/?{SIGNED_QUERY}"
        with pytest.raises(DeliveryError, match=r"^connection failed \(ConnectError\)$"):
            http_clients.TeamsClient(url, "de").send("Hallo")


def test_teams_receives_whole_words_in_at_most_100_characters():
    with start_mock_http_sink(500) as teams:
        assert send_sentences(f"teams={teams.url}").flush(60)
    assert split_words(teams.messages) == split_words(SENTENCES)
    assert max(map(len, teams.messages)) <= 100


def test_teams_receives_unspaced_text_split_at_100_characters():
    with start_mock_http_sink() as teams:
        assert send_sentences(f"teams={teams.url}", sentences=["x" * 250]).flush(60)
    assert teams.messages == ["x" * 100, "x" * 100, "x" * 50]


def test_youtube_receives_timestamp_before_each_text():
    with start_mock_http_sink(502, body_pattern=YOUTUBE_BODY) as youtube:
        assert send_sentences(f"youtube={youtube.url}").flush(60)
    texts = [YOUTUBE_BODY.fullmatch(message)[1] for message in youtube.messages]
    assert split_words(texts) == split_words(SENTENCES)


def test_obs_receives_each_word_once_after_rejection_and_reconnect():
    log = []
    with start_mock_obs("p@ss", "not streaming", None, "disconnect") as obs:
        assert send_sentences(f"obs=ws://:p%40ss@{obs.address}", log).flush(60)
        unauthorized = send_sentences(f"obs=ws://:wrong@{obs.address}")
        assert wait_until(lambda: unauthorized.status["fault"]) == "password rejected"
    assert split_words(obs.messages) == split_words(SENTENCES)
    assert unauthorized.status["waiting"] == len(split_words(SENTENCES))
    assert "only while it is streaming" in log[0]


def test_obs_timeout_is_reported_without_resending(monkeypatch):
    monkeypatch.setattr(obs_client, "TIMEOUT_SECONDS", 0.5)
    with start_mock_obs("", None, release_response := threading.Event()) as obs:
        sender = send_sentences(f"obs=ws://{obs.address}")
        wait_until(lambda: obs.messages and sender.status["fault"] == "request timed out")
        release_response.set()
        assert sender.flush(60)
    assert split_words(obs.messages) == split_words(SENTENCES)


@pytest.mark.parametrize("kind", ["zoom", "teams", "youtube", "obs"])
def test_text_from_before_going_live_is_dropped_and_counted(kind, timing):
    timing(MAX_RETRY_AGE_SECONDS=0.2)
    log = []
    with start_mock_obs("") if kind == "obs" else start_mock_http_sink() as sink:
        sink.is_live = False
        url = f"ws://{sink.address}" if kind == "obs" else sink.url
        sender = send_sentences(f"{kind}={url}", log, ["Test eins zwei.", "Hört man mich?"])
        assert not sender.flush(60)
        status = sender.status
        assert (status["connected"], status["dropped"], status["waiting"]) == (False, 6, 0)
        timing(MAX_RETRY_AGE_SECONDS=600)
        sink.is_live = True
        push_text(sender, 2, "Guten Abend.")
        assert sender.flush(60)
    assert [message.splitlines()[-1] for message in sink.messages] == ["Guten Abend."]
    assert sender.status == {
        "name": kind,
        "connected": True,
        "fault": None,
        "waiting": 0,
        "sent": 2,
        "dropped": 6,
    }
    assert log[-2:] == [f"{kind}: delivery resumed.", f"{kind}: 6 unsent words were dropped."]


@pytest.mark.parametrize("kind", ["zoom", "youtube"])
def test_message_after_abandoned_one_gets_new_sequence_number(kind, monkeypatch, timing):
    monkeypatch.setattr(http_clients, "TIMEOUT_SECONDS", 0.5)
    with start_mock_http_sink("timeout") as sink:
        sender = send_sentences(f"{kind}={sink.url}", sentences=[])
        timing(MAX_RETRY_AGE_SECONDS=0.1)
        push_text(sender, 0, "Eins.")
        wait_until(lambda: sender.status["dropped"])
        timing(MAX_RETRY_AGE_SECONDS=600)
        push_text(sender, 1, "Zwei.")
        assert sender.flush(60)
    assert sink.messages[-1].endswith("Zwei.\n")


def test_late_obs_response_does_not_acknowledge_next_message(monkeypatch):
    monkeypatch.setattr(obs_client, "TIMEOUT_SECONDS", 0.5)
    with start_mock_obs("", None, release_response := threading.Event()) as obs:
        sender = send_sentences(f"obs=ws://{obs.address}", sentences=["Eins."])
        assert sender.flush(60)
        push_text(sender, 1, "Zwei.")
        wait_until(lambda: sender.status["fault"])
        sender.discard_queued_text()
        wait_until(lambda: sender.status["dropped"])
        push_text(sender, 2, "Drei.")
        release_response.set()
        assert sender.flush(60)
    assert obs.messages == ["Eins.", "Zwei.", "Drei."]


def test_discarded_text_is_not_sent_and_later_words_start_new_line():
    with start_mock_http_sink() as zoom:
        sender = send_sentences(f"zoom={zoom.url}", sentences=[])
        push_text(sender, 0, "Der Code", is_final=False)
        assert sender.flush(60)
        zoom.is_live = False
        push_text(sender, 0, "Der Code ist", is_final=False)
        wait_until(lambda: sender.status["fault"])
        push_text(sender, 0, "Der Code ist 1234,", is_final=False)
        sender.discard_queued_text()
        wait_until(lambda: not sender.status["waiting"])
        zoom.is_live = True
        push_text(sender, 0, "Der Code ist 1234, danke.")
        assert sender.flush(60)
    assert zoom.messages == ["Der Code", "\ndanke.\n"]
    assert (sender.status["sent"], sender.status["dropped"]) == (3, 2)


def test_obs_line_stays_for_its_reading_time_and_short_sentences_share_one(timing):
    timing(MIN_DISPLAY_SECONDS=0.2, DISPLAY_SECONDS_PER_CHARACTER=0.01)
    sentences = ["Ja.", "Nein.", "Wort " * 12 + "und noch ein Rest.", "Gut."]
    with start_mock_obs("") as obs:
        sender = send_sentences(f"obs=ws://{obs.address}", sentences=[])
        sender.push_updates(Update(index, "", "", True, x) for index, x in enumerate(sentences))
        assert sender.flush(60)
    assert obs.messages == ["Ja. Nein.", "Wort " * 12 + "und", "noch ein Rest. Gut."]
    first_seconds, second_seconds = (end - start for start, end in pairwise(obs.times))
    assert first_seconds >= 0.2
    assert second_seconds >= 0.63


def test_backlog_of_working_sink_is_dropped_at_max_queue_age(timing):
    timing(MIN_DISPLAY_SECONDS=1)
    with start_mock_obs("") as obs:
        sender = send_sentences(f"obs=ws://{obs.address}", sentences=[])
        push_text(sender, 0, " ".join(["Wort"] * 130))
        wait_until(lambda: obs.messages)
        timing(MAX_QUEUE_AGE_SECONDS=0.5)
        sender.flush(60)
    status = sender.status
    assert status["sent"] == len(split_words(obs.messages)) == 130 - status["dropped"] < 130


@pytest.mark.parametrize(
    ("language", "cause"),
    [("ru", "Cyrl"), ("Greek", "Grek"), ("jpn", "Jpan"), ("cs", "ř"), ("pol_Latn", "ł")],
)
def test_obs_rejects_language_outside_cea608(language, cause):
    with pytest.raises(InputError, match=f"CEA-608.*{cause}.*overlay"):
        start_senders(["obs=ws://127.0.0.1:1"], {"target": language})


def test_obs_gets_nearest_spelling_and_reports_other_script():
    text = "„Dvořák“ \u2013 cœur, blåbær… 5 € für Łódź ☺"
    with start_mock_obs("") as obs:
        [sender] = start_senders([f"obs=ws://{obs.address}"], {"": None}, print)[""]
        push_text(sender, 0, text)
        assert sender.flush(60)
        push_text(sender, 1, "Добрый вечер.")
        assert not sender.flush(60)
    assert obs.messages == ['"Dvorák“ - coeur, blåbaer... 5 EUR für Lódz ?']
    assert "overlay" in sender.status["fault"]
    assert sender.status["dropped"] == 2


def test_cea608_conversion_changes_exactly_the_unsupported_characters():
    for text in (f"aa {chr(code_point)}" for code_point in range(0x20, 0x2700)):
        converted = convert_to_cea608(text)
        assert not NOT_CEA608.search(converted)
        assert (converted == text) == (not NOT_CEA608.search(text))


@pytest.mark.parametrize(
    "specification",
    [
        pytest.param("SECRET", id="missing-kind"),
        pytest.param("skype=http://127.0.0.1/SECRET", id="unknown-kind"),
        pytest.param("de:zoom=SECRET", id="invalid-url"),
        pytest.param("zoom=http://127.0.0.1/SECRET", id="missing-label"),
    ],
)
def test_invalid_specification_is_rejected_without_leaking_url(specification):
    with pytest.raises(InputError, match="--send") as error_info:
        start_senders([specification], {"de": "de", "fr": "fr"})
    assert "SECRET" not in str(error_info.value)


@pytest.mark.parametrize(
    ("labels", "prefix", "expected_names"),
    [
        (["de", "en"], "", {"de": ["zoom"], "en": []}),
        (["de", "en"], "en:", {"de": [], "en": ["zoom (en)"]}),
        (["en"], "", {"en": ["zoom"]}),
    ],
)
def test_sink_without_label_gets_only_target_or_else_source(labels, prefix, expected_names):
    with start_mock_http_sink() as zoom:
        senders = start_senders([f"{prefix}zoom={zoom.url}"], dict.fromkeys(labels), print, "en")
    assert {label: [sender.name for sender in senders[label]] for label in labels} == expected_names


def test_stream_sends_its_output_and_requires_append_only_policy(random_model):
    line = json.dumps({"text": "Anna saw a book.", "final": True})
    with start_mock_http_sink(500) as zoom:
        command = "stream", random_model, "--send", f"zoom={zoom.url}", "--to", "txt"
        result = run_cli(*command, stdin=line)
        rejected = run_cli(*command, "--policy", "paper", stdin=line, expected_status=2)
    assert "".join(zoom.messages) == result.stdout != ""
    assert "HTTP 500" in result.stderr
    assert "SECRET" not in result.stderr
    assert "requires an append-only policy" in rejected.stderr
