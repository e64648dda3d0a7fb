import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.scripted import ScriptedTranslator
from unflicker.formats.text_io import normalize_text
from unflicker.pipelines.corpus.prefixes import generate_prefix_pairs
from unflicker.streaming.policies.config import PAPER
from unflicker.streaming.simulator import generate_prefixes, simulate_sentences
from unflicker.text.tokenization import (
    Unit,
    detect_unit,
    is_sentence_terminal,
    mask_suffix,
    split_words,
    strip_sentence_terminals,
    take_prefix,
)


@pytest.mark.parametrize(
    "marked",
    [
        ' Well,| "it\'s| 3.5| km."',
        " The| sign| 火| means| fire.",
        " 我|用|Linux|写|「代|码。」|好",
        " OK。|は|い",
        " コ|ー|ヒ|ー|を|2|杯",
        " ฉั|น|กิ|น",
        " 오늘은| 맑다.",
        f" {'x' * 100}|xx",
    ],
    ids=["latin", "mixed", "chinese", "wide-mark", "japanese", "thai", "korean", "long-run"],
)
def test_split_words_splits_at_spaces_and_unspaced_letters(marked):
    assert split_words(marked.replace("|", "").lstrip()) == marked.split("|")


@given(st.text("a1 .(「」。水ก\u0e31\u00e9\u044f").map(normalize_text))
def test_split_words_preserves_text(text):
    words = split_words(text)
    assert "".join(words).lstrip() == text
    assert all(word.strip() for word in words)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The symbol 火 denotes fire everywhere.", Unit.WORDS),
        ("Unsere Niederlassung in 大阪 schließt demnächst.", Unit.WORDS),
        ("私 は 学生 です 。", Unit.WORDS),
        ("我用Linux和Python写代码。", Unit.CHARS),
        ("วันนี้อากาศดี เราไปเดินเล่น", Unit.CHARS),
    ],
)
def test_unit_follows_majority_script(text, expected):
    assert detect_unit([text]) is expected


def test_sentence_terminals_cover_all_scripts():
    assert all(map(is_sentence_terminal, ".!?\u3002\uff01\u0964\u061f\u06d4\u1362"))
    assert not any(map(is_sentence_terminal, ["", *",;:)a\u3001"]))
    assert strip_sentence_terminals("क्या\u0964?\u2026") == "क्या"


def test_take_prefix_counts_in_given_unit():
    assert take_prefix("私は AI です", 3, Unit.CHARS) == "私は A"
    assert take_prefix("私は", 5, Unit.CHARS) == "私は"
    assert take_prefix("私 は 学生 です", 3, Unit.WORDS) == "私 は 学生"
    assert mask_suffix("one two", 5) == mask_suffix("私は", 2, Unit.CHARS) == ""


def test_sentence_with_one_chinese_character_is_fed_by_word():
    assert len(generate_prefixes("The symbol 火 denotes fire everywhere.")) == 6


def test_simulation_uses_one_unit_for_whole_corpus():
    sources = ["Visit 京都国立博物館", "It opens today.", "Tickets are free."]
    first, *_ = simulate_sentences(ScriptedTranslator(), iter(sources), PAPER)
    assert [update.source for update in first] == ["Visit", sources[0]]


def test_training_prefixes_end_at_word_boundaries():
    pairs = [
        ("Visit 京都国立博物館", "Besuchen Sie 京都国立博物館"),
        ("Our branch in 大阪 closes shortly", "Unsere Niederlassung in 大阪 schließt demnächst"),
        ("Tickets are free", "Karten sind kostenlos"),
    ]
    for pair, prefix_pair in generate_prefix_pairs(pairs * 20, 1, seed=1):
        for text, prefix in zip(pair, prefix_pair, strict=True):
            assert f"{text} ".startswith(f"{prefix} ")
