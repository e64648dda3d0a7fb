import pytest

from support.paths import write_text_lines
from support.program import run_cli, run_cli_json
from support.synthetic_speech import write_wav
from support.transcription import FIRST, create_pause, requires_flite, speak_english, to_pcm
from unflicker.decoding.asr_protocol import SAMPLE_RATE
from unflicker.metrics.word_error_rate import count_word_errors

COMMAND = "bench", "google-t5/t5-small", "--languages", "en,de", "--recogniser", "tiny"


def test_word_errors_ignore_case_punctuation_and_fillers():
    assert count_word_errors(
        "Um, it's a RED car!", "It\N{RIGHT SINGLE QUOTATION MARK}s uh the red car"
    ) == (1, 4)


@pytest.mark.slow
@requires_flite
def test_files_beside_a_recording_give_wer_and_lag(tmp_path):
    pcm = to_pcm(speak_english(FIRST), create_pause(0.5))
    audio = write_wav(tmp_path / "talk.wav", pcm, sample_rate=SAMPLE_RATE)
    write_text_lines(tmp_path / "talk.en", FIRST.replace("morning", "evening"))
    write_text_lines(tmp_path / "talk.de", "Guten Morgen und willkommen an der Universität.")
    write_text_lines(tmp_path / "talk.OStt", f"C 20 250 {FIRST}")
    live, *other_rows = run_cli_json(*COMMAND, "--audio", audio, "--against", "faster-whisper")[
        "rows"
    ]
    assert (live["kind"], live["system"]) == ("live", "unflicker")
    assert live["word_error_rate"] == pytest.approx(1 / 7)
    assert live["lag_seconds"] is not None
    assert [row["word_error_rate"] for row in other_rows] == [None, *[pytest.approx(1 / 7)] * 4]
    baseline = other_rows[0]
    assert baseline["speedup"] == pytest.approx(
        baseline["seconds_per_second"] / live["seconds_per_second"]
    )


def test_audio_cannot_be_combined_with_text_options(tmp_path):
    assert (
        "no --input"
        in run_cli(*COMMAND, "--audio", "a.wav", "-i", "a.en", expected_status=2).stderr
    )
    assert "either --input, or --audio" in run_cli(*COMMAND, expected_status=2).stderr
