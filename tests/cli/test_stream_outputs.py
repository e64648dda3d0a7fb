"""`stream` with several tracks and output files."""

import gzip
import json
import signal
from pathlib import Path
from subprocess import PIPE

import pysubs2
import pytest

import unflicker
from support.mock_sinks import start_mock_http_sink
from support.paths import read_text_lines, write_text_lines
from support.program import run_cli, start_cli, wait_until
from support.published import write_published_model
from unflicker import InputError
from unflicker.cli.caption_output import CaptionFormat, assign_output_paths, select_caption_format

SENTENCES = ["Anna saw a book.", "My father sold the car on Saturday."]


def generate_log():
    """Yield a partial hypothesis for each word. Sentences start at 1 s and at 11 s."""
    for index, sentence in enumerate(SENTENCES):
        start, words = 1 + 10 * index, sentence.split()
        for count in range(1, len(words) + 1):
            times = {"start": start, "end": start + count / 2, "time": start + count / 2}
            yield json.dumps(
                {"text": " ".join(words[:count]), "final": count == len(words)} | times
            )


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_text_lines(tmp_path / "log", *generate_log())


def list_output_names():
    return sorted(path.name for path in Path().glob("*talk*"))


@pytest.mark.parametrize(
    ("output", "labels", "expected"),
    [
        ("a/talk.srt", "de,en", {"de": "a/talk.de.srt", "en": "a/talk.en.srt"}),
        ("v1.2.VTT.gz", "pt-BR,en", {"pt-BR": "v1.2.pt-BR.VTT.gz", "en": "v1.2.en.VTT.gz"}),
        ("talk.srt", "en", {"en": "talk.srt"}),
        ("talk.DE.srt", "de,en", {"de": "talk.DE.srt"}),
        ("/dev/stdout", "de,en", {"de": "/dev/stdout"}),
    ],
)
def test_label_is_inserted_only_into_name_shared_by_several_tracks(output, labels, expected):
    paths = assign_output_paths(Path(output), labels.split(","))
    assert {label: str(path) for label, path in paths.items()} == expected


@pytest.mark.parametrize(
    ("requested", "output", "message"),
    [
        (None, "talk.ass", "format of talk.ass is unknown"),
        (CaptionFormat.VTT, "talk.srt", "--to vtt cannot be written"),
        (CaptionFormat.SCREEN, "talk.txt", "--to screen cannot be written"),
        (CaptionFormat.SRT, ".", "is a directory"),
    ],
)
def test_unknown_or_contradictory_format_is_rejected(requested, output, message):
    with pytest.raises(InputError, match=message):
        select_caption_format(requested, Path(output))


def test_log_gives_source_cues_and_whole_sentence_translations(teacher):
    result = run_cli("stream", teacher, "--languages", "en,de", "-i", "log", "-o", "talk.srt")
    assert (result.stdout, result.stderr) == ("", "Wrote talk.de.srt, talk.en.srt.\n")
    translations = [item.text for item in unflicker.load(teacher).translate(SENTENCES)]
    for name, expected_texts in ("talk.en.srt", SENTENCES), ("talk.de.srt", translations):
        cues = pysubs2.load(name)
        assert [" ".join(cue.plaintext.split()) for cue in cues] == expected_texts
        assert [cue.start for cue in cues] == [1000, 11000]


def test_each_target_gets_its_own_file_and_requires_one(tmp_path):
    model = write_published_model(tmp_path / "t5", "t5")
    command = "stream", model, "--languages", "en,de,fr", "-i", "log"
    for flags in ((), ("-o", "talk.de.txt")):
        assert "fr has no output" in run_cli(*command, *flags, expected_status=2).stderr
    run_cli(*command, "-o", "talk.jsonl")
    assert list_output_names() == ["talk.de.jsonl", "talk.en.jsonl", "talk.fr.jsonl"]
    outputs = {
        json.loads(read_text_lines(Path(name))[-1])["output"] for name in list_output_names()
    }
    assert len(outputs) == 3


def test_source_language_alone_needs_no_model_and_applies_glossary():
    write_text_lines(Path("glossary.yml"), "corrections: {Anna: Hannah}")
    flags = "--languages", "en", "--glossary", "glossary.yml"
    run_cli("stream", *flags, "-i", "log", "-o", "talk.txt.gz")
    lines = gzip.decompress(Path("talk.txt.gz").read_bytes()).decode().splitlines()
    assert lines == ["Hannah saw a book.", SENTENCES[1]]


def test_sink_gets_source_track_while_standard_output_gets_target(teacher):
    with start_mock_http_sink() as zoom:
        flags = "--languages", "en,de", "--to", "txt", "--send", f"en:zoom={zoom.url}"
        assert "Buch" in run_cli("stream", teacher, "-i", "log", *flags).stdout
    assert "".join(zoom.messages).splitlines() == SENTENCES


@pytest.mark.parametrize("input_name", ["missing", "invalid", "talk.txt"])
def test_failure_on_file_input_keeps_existing_output(input_name):
    write_text_lines(Path("invalid"), *generate_log(), '{"txt": 1}')
    write_text_lines(Path("talk.txt"), "Corrected.")
    run_cli("stream", "--languages", "en", "-i", input_name, "-o", "talk.txt", expected_status=2)
    assert list_output_names() == ["talk.txt"]
    assert read_text_lines(Path("talk.txt")) == ["Corrected."]


def test_live_captions_survive_kill_and_are_not_overwritten():
    command, path = ("stream", "--languages", "en", "-o", "talk.txt"), Path("talk.txt")
    with start_cli(*command, stdin=PIPE) as process:
        print(*generate_log(), sep="\n", file=process.stdin, flush=True)
        wait_until(lambda: path.exists() and path.stat().st_size)
        process.send_signal(signal.SIGKILL)
    assert "talk.txt exists" in run_cli(*command, expected_status=2).stderr
    assert read_text_lines(path)[0] == SENTENCES[0]
