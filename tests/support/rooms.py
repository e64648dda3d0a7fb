"""Runs rooms synchronously, on a scripted translator and a fake clock."""

import json
from pathlib import Path
from types import SimpleNamespace

from support.scripted import ScriptedTranslator
from unflicker.api.model import Model
from unflicker.decoding.options import Precision
from unflicker.formats.asr.event import AsrEvent
from unflicker.formats.glossary import Glossary
from unflicker.server import caption_track, monitored_source, recording, room, room_recorder, rooms
from unflicker.server.caption_track import Viewer
from unflicker.server.speaker_arbiter import Speaker
from unflicker.server.track_config import TrackConfig
from unflicker.streaming.policies.config import STEADY
from unflicker.streaming.sentence_decoder import caption_sentences
from unflicker.text.language_tags import parse_language


def create_rooms(directory, translate=str.upper, policy=STEADY, is_recording=False, max_rooms=100):
    """Return a `RoomManager` with the target track "xx" and the source track "en"."""
    model = Model(ScriptedTranslator(translate), "scripted", Path(), Precision.INT8)
    tracks = {
        "xx": TrackConfig(model, policy),
        "en": TrackConfig(None, STEADY, parse_language("en")),
    }
    config = room.RoomConfig(tracks, Glossary(), max_messages_per_second=50)
    store = recording.RoomStore(directory, is_recording)
    return rooms.RoomManager(config, store, max_rooms, max_viewers=1000)


class RoomHarness:
    """Operates the room "a". `now` is the time since the harness was created."""

    def __init__(self, directory, monkeypatch, **options):
        self.now, self.directory, self._options = 0.0, directory, options
        real_time, start_time = recording.time, recording.time.time()
        clock = SimpleNamespace(
            **vars(real_time)
            | {"monotonic": lambda: self.now, "time": lambda: start_time + self.now}
        )
        for module in (caption_track, monitored_source, recording, room, room_recorder, rooms):
            monkeypatch.setattr(module, "time", clock)
        self.rooms = None
        self.restart()

    def restart(self):
        """Replace the rooms without a shutdown, as after SIGKILL."""
        if self.rooms and self.rooms.store.lock:
            self.rooms.store.lock.release()
        self.rooms = create_rooms(self.directory, **self._options)
        self.room = self.rooms.open_room("a")
        self.speaker = Speaker(connected_at=self.now)

    def push_text(self, text, final=True, speaker=None, translate=True, **fields):
        self.room.push_event(speaker or self.speaker, AsrEvent(text, final, **fields))
        if translate:
            self.translate_backlog()

    def translate_backlog(self):
        track = self.room.tracks["xx"]
        while jobs := track.get_due_jobs():
            track.apply_updates(caption_sentences(jobs))

    def advance_clock(self, now):
        self.now = now
        self.room.process_timeouts()
        self.translate_backlog()

    def get_message(self, label="en"):
        return json.loads(self.room.build_message(label, Viewer(False, include_history=True)))

    def get_screen(self, label="en"):
        return " ".join(filter(None, (s["display"] for s in self.get_message(label)["sentences"])))

    def get_transcript(self, label="en"):
        sentences = self.room.tracks[label].sentences.values()
        return " ".join(filter(None, (update.display for update in sentences)))

    def read_files(self):
        return "".join(path.read_text() for path in self.directory.glob("*") if path.is_file())
