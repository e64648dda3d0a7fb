import pytest
from typer.testing import CliRunner

from support.paths import read_text_lines
from unflicker import InputError
from unflicker.cli.app import app
from unflicker.formats.traces.trace import Trace, Update


def run_convert(directory, *options, **update_fields):
    Trace([[Update(0, "A cat.", "Eine Katze.", True, **update_fields)]]).save(directory / "trace")
    arguments = ["convert", str(directory / "trace"), *map(str, options)]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_trace_converts_to_subtitles_in_audio_time_or_to_text(tmp_path):
    run_convert(
        tmp_path, "--to", "srt", "--offset", 1, "-o", tmp_path / "out", time=9, start=2, end=5
    )
    cue_id, timestamps, text = read_text_lines(tmp_path / "out")[:3]
    assert (cue_id, timestamps[:12], text) == ("1", "00:00:03,000", "Eine Katze.")
    assert run_convert(tmp_path, "--to", "TXT") == "Eine Katze.\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--to vtt", "has no timestamps"),
        ("--to txt --mask 0", "--mask requires --to sltev"),
        ("--to txt --reference x", "--reference requires"),
        ("--to txt --offset 1", "--offset requires"),
        ("--to sltev", "Pass a directory"),
    ],
)
def test_options_invalid_for_format_are_rejected(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        run_convert(tmp_path, *options.split())


def test_languages_select_direction_mark(tmp_path):
    Trace([[Update(0, "", "Google Maps חדש", True, time=1)]]).save(tmp_path / "trace")
    arguments = ["convert", str(tmp_path / "trace"), "--to", "srt", "--languages", "en,he"]
    assert "\u200fGoogle" in CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
