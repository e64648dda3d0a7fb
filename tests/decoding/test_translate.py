from itertools import chain, repeat
from operator import length_hint

import pytest

from unflicker.bias_decoder.translator import NativeTranslator
from unflicker.common.devices import Devices
from unflicker.decoding.options import DecodingOptions
from unflicker.decoding.translate import MAX_PENDING_JOBS, translate_texts
from unflicker.marian.decoder import MarianTranslator


def test_each_line_gets_one_translation_in_order(teacher, pairs):
    translator, (first, _), (second, _) = NativeTranslator(teacher), *pairs[:2]
    first_output, second_output = (
        next(translate_texts(translator, [text], DecodingOptions())).text
        for text in (first, second)
    )
    texts = ["", first, "", "", f"{first} {second} " * 30, first, ""]
    long_output = " ".join([first_output, second_output] * 30)
    expected = ["", first_output, "", "", long_output, first_output, ""]
    translations = translate_texts(translator, texts, DecodingOptions())
    assert [translation.text for translation in translations] == expected


def test_lines_are_split_into_sentences_and_wordless_lines_are_copied(teacher, pairs):
    translator, sources = NativeTranslator(teacher), [source for source, _ in pairs[:3]]
    paragraph, symbols = " ".join(sources), "\u266a ... 1999"
    *sentences, joined, copied, with_ellipsis = translate_texts(
        translator, [*sources, paragraph, symbols, f"{sources[0]} ..."], DecodingOptions(n_best=2)
    )
    assert joined.text == " ".join(sentence.text for sentence in sentences)
    assert joined.get_n_best(translator.vocabulary)[0][0] == joined.text
    assert copied.text == symbols
    assert copied.get_n_best(translator.vocabulary) == [(symbols, 0)]
    assert len(with_ellipsis.segments) == 1
    [unsplit] = translate_texts(translator, paragraph, DecodingOptions(), by_sentence=False)
    assert len(unsplit.segments) == 1


@pytest.mark.parametrize(("max_length_factor", "expected"), [(0.5, True), (3, False)])
def test_capped_reports_output_at_length_limit(teacher, max_length_factor, expected):
    options = DecodingOptions(max_length_factor=max_length_factor)
    [translation] = translate_texts(NativeTranslator(teacher), "Anna saw a book.", options)
    assert translation.capped is expected


def test_leading_blank_line_is_returned_without_read_ahead(random_model):
    lines = iter(["", "", "Anna"])
    translations = translate_texts(NativeTranslator(random_model), lines, DecodingOptions())
    assert next(translations).text == ""
    assert list(lines) == ["", "Anna"]


@pytest.mark.parametrize("engine", ["native", "marian"])
def test_read_ahead_over_blank_lines_is_bounded(random_model, marian, engine):
    translator = (
        NativeTranslator(random_model)
        if engine == "native"
        else MarianTranslator(random_model, marian, Devices())
    )
    blank_lines = repeat("", MAX_PENDING_JOBS + 100)
    lines = chain(["Anna"], blank_lines, ["Anna"])
    translations = translate_texts(translator, lines, DecodingOptions(1))
    first = next(translations)
    assert length_hint(blank_lines) >= 100
    *blanks, last = translations
    assert [translation.text for translation in blanks] == [""] * (MAX_PENDING_JOBS + 100)
    assert last.text == first.text != ""


def test_order_is_kept_when_search_restarts_at_pending_limit(random_model, monkeypatch):
    translator = NativeTranslator(random_model)
    lines = ["Anna", "", "A book. The car.", "", "", "", "", "today", "Anna saw", "a table", ""]

    def translate_lines():
        translations = translate_texts(translator, lines, DecodingOptions(1))
        return [(translation.source, translation.text) for translation in translations]

    expected = translate_lines()
    for limit in (1, 2, 3):
        monkeypatch.setattr("unflicker.decoding.translate.MAX_PENDING_JOBS", limit)
        assert translate_lines() == expected
