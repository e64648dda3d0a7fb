import pytest

from support.scripted import ScriptedTranslator
from unflicker.decoding.options import DecodingOptions
from unflicker.decoding.translate import translate_texts

LETTERS = "a b c d e f g h i j k l m n o p q r s t u v w x y z"


def translate_text(translator, text, guards=True, **options):
    [translation] = translate_texts(translator, text, DecodingOptions(**options), guards=guards)
    return translation


def create_omitting_translator(omitted, **options):
    """Return a translator that drops the text `omitted`, unless it is most of the source."""

    def script(text):
        return (text.replace(omitted, "") if len(text) > 1.5 * len(omitted) else text).upper()

    return ScriptedTranslator(script, has_attention=True, **options)


@pytest.mark.parametrize(
    ("source", "omitted", "expected"),
    [
        (LETTERS, "w x y z", LETTERS),
        (LETTERS, "a b c d e f g", LETTERS),
        ("a b c d e f g h i j k l m n o p", "f g h i j k l", "a b c d e m n o p f g h i j k l"),
        ("a b c d e f g h", "d e f", "a b c g h"),
        ("a b c d, not e f g h i", "e f g h i", "a b c d, not not e f g h i"),
        ("a b c d e. f", " f", "a b c d e. f"),
    ],
    ids=["trailing", "leading", "inner", "short gap", "clause start", "after a stop"],
)
def test_omitted_span_is_translated(source, omitted, expected):
    assert translate_text(create_omitting_translator(omitted), source).text == expected.upper()


def test_repeated_omissions_keep_lines_in_order_and_segments_aligned():
    translator = ScriptedTranslator(lambda text: text[:19].upper(), has_attention=True)
    lines = ["a b", LETTERS, "", "c d", LETTERS[::-1], "e"]
    translations = list(translate_texts(translator, lines, DecodingOptions(), guards=True))
    assert [translation.text for translation in translations] == [line.upper() for line in lines]
    segments = translations[1].segments
    assert [len(segment.source) for segment in segments] == [10, 10, 6]
    assert [s.result.hypotheses[0].attention.shape for s in segments] == [
        (11, 11),
        (11, 11),
        (7, 7),
    ]


def test_line_with_omission_is_returned_without_reading_the_next():
    lines = iter([LETTERS, "a b"])
    translator = create_omitting_translator("w x y z")
    assert next(translate_texts(translator, lines, DecodingOptions(), guards=True)).text[-1] == "Z"
    assert list(lines) == ["a b"]


def test_omission_request_keeps_the_language_tag():
    translator = create_omitting_translator("w x y z")
    tokenizer = translator.vocabulary.source
    tag = tokenizer.get_id(">>deu<<")
    translator.vocabulary.encode_segments = lambda text, _: [(tag, *tokenizer.encode(text))]
    translate_text(translator, LETTERS)
    assert translator.requests[-1].source == (tag, *tokenizer.encode("w x y z"))


def test_output_at_length_limit_is_not_extended():
    translator = ScriptedTranslator(lambda text: text[:19], has_attention=True)
    translation = translate_text(translator, LETTERS, max_length_factor=0.3)
    assert translation.capped
    assert translation.text == LETTERS[:19]


@pytest.mark.parametrize(("log_prob", "expected"), [(-0.5, LETTERS), (-1.5, LETTERS[:-8])])
def test_improbable_translation_of_a_span_is_discarded(log_prob, expected):
    translator = create_omitting_translator("w x y z")
    search = translator.search

    def search_with_log_prob(requests, options):
        for result in search(requests, options):
            result.hypotheses[0].token_features[:, 0] = log_prob
            yield result

    translator.search = search_with_log_prob
    assert translate_text(translator, LETTERS).text == expected.upper()


def test_looping_translation_of_a_span_is_discarded():
    translator = ScriptedTranslator(
        lambda text: LETTERS[:-8] if text == LETTERS else "la " * 50, has_attention=True
    )
    translation = translate_text(translator, LETTERS)
    assert (translation.text, translation.capped) == (LETTERS[:-8], False)


def test_n_best_list_is_not_extended():
    translation = translate_text(create_omitting_translator("w x y z"), LETTERS, n_best=2)
    assert translation.text == LETTERS[:-8].upper()


def test_without_guards_the_output_is_the_models():
    translator = create_omitting_translator("w x y z", language="en")
    translation = translate_text(translator, f"forty-two {LETTERS}", guards=False)
    assert translation.text == f"forty-two {LETTERS[:-8]}".upper()


def test_engine_without_attention_gets_digits_and_one_request():
    translator = ScriptedTranslator(lambda text: text[:8], language="en")
    translation = translate_text(translator, f"forty-two {LETTERS}")
    assert translation.text == "42 a b c"
    assert translation.source == f"forty-two {LETTERS}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "expected_words"),
    [
        ("The tower is approx. 60 metres high.", ["Turm", "60"]),
        ("The ferry takes approx. 3 hours.", ["3", "Stunden"]),
        ("We planted ninety-six trees and three hundred and seventy-eight roses.", ["96", "378"]),
        ("She was born in nineteen eighty seven.", ["1987"]),
        (
            "After the storm had closed the harbour, the airport and all the roads to the north, "
            "and after the engineers had warned that the old dam, which protects the hospital, "
            "the university and the railway station, might not survive another night of rain, "
            "the council announced, although the shopkeepers protested and the newspapers laughed, "
            "that the schools would stay closed, that the soldiers would bring water to every "
            "street, that the farmers would receive compensation for their animals, and that the "
            "festival would move to Barcelona in October.",
            ["Sturm", "Barcelona", "Oktober"],
        ),
    ],
    ids=["abbreviation", "abbreviation and unit", "cardinals", "year", "long sentence"],
)
def test_guards_restore_what_t5_loses(t5, source, expected_words):
    unguarded, guarded = (translate_text(t5, source, guards).text for guards in (False, True))
    assert expected_words[-1] not in unguarded
    assert [word for word in expected_words if word not in guarded] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [
        "Thank you very much.",
        "All of a sudden, the state-of-the-art printer stopped.",
        "One of them asked Dr. Brown.",
        "They sell apples, pears and so on.",
        "We open at 8 a.m.",
        "We meet at six o'clock.",
        "The concert starts on Sunday at 6:30 p.m.",
        "The pool is open from 9.00 a.m. until 4:00 p.m.",
        "They sell apples, pears etc. there.",
    ],
)
def test_complete_t5_translation_is_unchanged(t5, source):
    assert translate_text(t5, source).text == translate_text(t5, source, guards=False).text
