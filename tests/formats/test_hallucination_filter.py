import pytest

from unflicker.formats.asr.event import AsrEvent
from unflicker.formats.asr.hallucination_filter import filter_words
from unflicker.formats.asr.word_times import create_words
from unflicker.text.tokenization import split_words


def filter_text(text, seconds=None, language="en"):
    event = AsrEvent(text, start=seconds and 0, end=seconds)
    words = filter_words(create_words(event, split_words(text)), language)
    return "".join(word.text for word in words).strip()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[BLANK_AUDIO]", ""),
        ("[ Silence ]", ""),
        ("(wind blowing)", ""),
        ("*laughs*", ""),
        ("♪♪ <|nospeech|>", ""),
        ("Thanks. (door slams) Sit down.", "Thanks. Sit down."),
        ("so we (audience laughing) went [unk] home", "so we went home"),
        ("雨です。[音楽]", "雨です。"),
    ],
)
def test_known_tags_are_removed(text, expected):
    assert filter_text(text) == expected


@pytest.mark.parametrize(
    ("text", "seconds", "expected"),
    [
        ("We left" + " early" * 30, None, "We left early"),
        ("It is" + " in the" * 9 + " box", 1.5, "It is in the box"),
        ("I am" + " I am" * 14 + " I was", None, "I am I was"),
        ("Be one of us. " * 6 + "Be one", 2, "Be one of us."),
        ("そう" + "です" * 30, None, "そうです"),
        ("Go on. " * 900 + "Stop", None, "Go on. Stop"),
    ],
)
def test_implausible_repetition_is_removed(text, seconds, expected):
    assert filter_text(text, seconds) == expected


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("It was very, very good.", None),
        ("No, no, no, no, no, no!", 1.2),
        ("Leave the building. " * 5 + "Now.", None),
        ("Four more years! " * 20 + "Thanks.", 30),
        ("The code is nine" + " zero" * 15 + " two.", None),
        ("Dial" + " 7" * 14, 1),
        ("Stir well. (Never add water.) Use gloves [not latex] and wait.", None),
        ("Her father (musician) and the union (founded in 1950) agree that a[i] is 2 * 3.", None),
        ("She is in the ER now.", None),
    ],
)
def test_speech_is_preserved(text, seconds):
    assert filter_text(text, seconds) == text


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("Um, well, the train is, uh, late, er.", "en", "Well, the train is late."),
        ("Wir kommen, äh, um acht.", "de", "Wir kommen um acht."),
        ("Tenho um carro.", "pt", "Tenho um carro."),
        ("um zehn Uhr", None, "um zehn Uhr"),
    ],
)
def test_fillers_are_removed_by_language(text, language, expected):
    assert filter_text(text, language=language) == expected
