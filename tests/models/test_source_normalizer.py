import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unflicker.models.source_normalizer import SourceNormalizer, has_words

ASCII_NORMALIZER = SourceNormalizer(string.printable.__contains__, lambda word: -len(word))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("We don\u2019t \u201cknow\u201d \u2014 yet\u2026", 'We don\'t "know" - yet...'),
        ("S\u00f8ren left \u0141\u0119czna", "Soren left Leczna"),
        ("Pay \u20b950 \U0001f600", "Pay #50 #"),
        ("It says \u6c34\u66dc here", "It says ## here"),
    ],
    ids=["punctuation", "diacritics", "symbols", "foreign-script"],
)
def test_oov_characters_are_substituted(source, expected):
    assert ASCII_NORMALIZER.normalize(source) == expected


def test_in_vocabulary_characters_are_unchanged():
    text = "Don\u2019t go to \u0141\u0119czna \U0001f600"
    assert SourceNormalizer(lambda _: True, len).normalize(text) == text


def test_copied_substitutes_are_restored_in_order():
    source = "S\u00f8ren is #1, pays \u20b950 and meets Soren \u266a"
    output = "Soren ist #1, zahlt #50 und trifft Soren # #"
    assert (
        ASCII_NORMALIZER.restore_characters(source, output)
        == "S\u00f8ren ist #1, zahlt \u20b950 und trifft Soren \u266a #"
    )


WORD_LISTS = st.lists(
    st.text("ab#.\u00e9\u0141\u6c34\u266a\u2019", min_size=1, max_size=4), min_size=1
)


@given(WORD_LISTS, WORD_LISTS)
def test_normalization_is_prefix_stable_and_restoration_preserves_word_lengths(first, second):
    prefix, sentence = " ".join(first), " ".join(first + second)
    if prefix.islower():
        assert ASCII_NORMALIZER.normalize(sentence).startswith(ASCII_NORMALIZER.normalize(prefix))
    output = ASCII_NORMALIZER.normalize(" ".join(second + first))
    assert [*map(len, ASCII_NORMALIZER.restore_characters(sentence, output).split())] == [
        *map(len, output.split())
    ]


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("en", "The bus left Oslo for the UN. We ran!"),
        ("de", "Heute steht ein Bus am Fu\u00dfweg."),
    ],
    ids=["english", "german"],
)
def test_all_caps_text_is_truecased_by_token_frequency(language, text):
    log_probs = {"the": -4, "The": -5, "ein": -6, "Ein": -5, "bus": -10, "Bus": -10}
    log_probs |= dict.fromkeys(["left", "for", "we", "ran", "heute", "steht", "am"], -8)
    log_probs |= dict.fromkeys(["Oslo", "UN", "Fu\u00dfweg"], -12)
    normalizer = SourceNormalizer(lambda _: True, lambda word: log_probs.get(word, -20), language)
    assert normalizer.normalize(text.upper()) == text


@pytest.mark.parametrize(
    "text", ["We saw ANNA", "NHK\u306e\u30cb\u30e5\u30fc\u30b9"], ids=["english", "japanese"]
)
def test_text_with_acronym_is_not_truecased(text):
    assert SourceNormalizer(lambda _: True, lambda word: 9 * word.islower()).normalize(text) == text


def test_has_words_ignores_punctuation_numbers_urls_and_tags():
    assert not any(map(has_words, ["", "?!", "12:30", "[NO_SPEECH]", "https://example.com/a"]))
    assert all(map(has_words, ["[Applause]", "_Yes_", "a", "\u8a73\u7d30www.example.com"]))
