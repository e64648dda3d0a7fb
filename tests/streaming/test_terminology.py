from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from support.scripted import ScriptedTranslator
from unflicker import InputError
from unflicker.formats.glossary import parse_glossary
from unflicker.streaming.hypothesis_buffer import SourceSegment
from unflicker.streaming.policies.config import STEADY
from unflicker.streaming.policies.rules import FixedMaskRule
from unflicker.streaming.sentence_decoder import SentenceCaptioner, caption_sentences
from unflicker.streaming.simulator import generate_prefixes
from unflicker.streaming.terminology import CompiledGlossary

GLOSSARY = """
corrections:
  sea quill: SQL
terms:
  SQL: SQL
  beam search: {de: Strahlsuche}
mask: [darn, oh no]
"""
EAGER_POLICY = replace(STEADY, display=FixedMaskRule(0))


def compile_glossary(text, translator=None, target="German"):
    return CompiledGlossary(parse_glossary(text, "glossary.yml"), target, translator)


def caption_word_by_word(glossary_text, source, script=str, translator=None, policy=EAGER_POLICY):
    """Return the final update, after checking that the display and the source only grew."""
    translator = translator or ScriptedTranslator(script)
    glossary = compile_glossary(glossary_text, translator)
    captioner = SentenceCaptioner(translator, policy, 0, compiled_glossary=glossary)
    updates = [caption_sentences([(captioner, prefix)])[0] for prefix in generate_prefixes(source)]
    for before, after in pairwise(updates):
        assert after.display.startswith(before.display)
        assert after.source.startswith(before.source)
    return updates[-1]


def test_corrections_terms_and_mask_apply_together():
    update = caption_word_by_word(
        GLOSSARY,
        "Oh no, the Sea Quill beam search is a darn beam.",
        lambda text: text.replace("beam", "Balken"),
    )
    assert update.display == "***, the SQL Strahlsuche is a *** Balken."
    assert update.source == "***, the SQL beam search is a *** beam."


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (lambda text: text.replace("darn", "verflixt").replace("dung", "Mist"), "a *** ***"),
        (lambda text: text.upper().replace("DUNG", "Mist"), "A *** ***"),
    ],
    ids=["copies names", "copies none"],
)
def test_word_is_masked_in_source_and_in_translation(script, expected):
    assert caption_word_by_word("mask: [darn, mist]", "a darn dung", script).display == expected


def test_plurals_are_masked_in_each_language_and_in_any_case():
    update = caption_word_by_word(
        "mask: [DUMMY, Depp!]",
        "dummies and fools, not a dummyish one",
        lambda text: text.replace("fools", "Deppen"),
    )
    assert update.display == "*** and ***, not a dummyish one"
    assert update.source == "*** and fools, not a dummyish one"


@pytest.mark.parametrize(
    "source",
    [
        "Our SQL course at Xerox is full.",
        "Xerox runs SQL for Kenwood speakers.",
        "SQL was xeroxed by XEROX, Sanyo and Kenwoods.",
        "Xerox Kenwood Sanyo Volvo Fuji Nokia Mazda Zulu use SQL on Xerox2 and Xerox3.",
    ],
)
def test_spoken_name_is_not_taken_for_a_placeholder(source):
    update = caption_word_by_word("terms: {SQL: Abfrage}", source)
    assert update.display == source.replace("SQL", "Abfrage")


def test_source_in_capitals_stays_in_capitals_for_the_truecaser():
    update = caption_word_by_word(
        GLOSSARY, "WE USE BEAM SEARCH TODAY", lambda text: text.lower() if text.isupper() else text
    )
    assert update.display == "we use Strahlsuche today"


@pytest.mark.parametrize(("term", "expected"), [("GB", "in GB."), ("V.K.", "in V.K.")])
def test_sentence_that_ends_in_an_abbreviated_term_has_one_period(term, expected):
    assert caption_word_by_word(f"terms: {{U.K.: {term}}}", "in U.K.").display == expected


def test_term_and_mask_apply_in_an_unspaced_script():
    update = caption_word_by_word(
        "terms: {東京: Tokio}\nmask: [馬鹿]", "明日は東京で馬鹿な話をします"
    )
    assert update.display.replace(" ", "") == "明日はTokioで***な話をします"
    assert update.source == "明日は東京で***な話をします"


def test_sentence_may_have_more_terms_than_there_are_names():
    terms = {f"t{index}": f"T{index}" for index in range(30)}
    update = caption_word_by_word(f"terms: {terms}", " ".join(terms))
    assert update.display == " ".join(terms.values())


def test_term_whose_placeholder_is_dropped_is_appended():
    update = caption_word_by_word(
        GLOSSARY,
        "We use darn SQL and beam search.",
        lambda text: text.replace(" Xerox", "").replace(" Kenwood", ""),
    )
    assert update.display == update.output == "We use and Strahlsuche. [SQL]"


WORDS = "sea quill SQL beam search oh no, darn darns Xerox Kenwood copier twenty two and x."


@given(st.lists(st.lists(st.sampled_from(WORDS.split()), min_size=1, max_size=8), min_size=1))
@example([["copier"], ["copier", "SQL"]])
def test_display_only_grows_under_arbitrary_rewrites(hypotheses):
    translator = ScriptedTranslator(
        lambda text: text.replace("copier", "Xerox"), has_attention=True, language="en"
    )
    glossary = compile_glossary(GLOSSARY, translator)
    captioner = SentenceCaptioner(translator, EAGER_POLICY, 0, compiled_glossary=glossary)
    display = ""
    for count, words in enumerate(hypotheses, 1):
        segment = SourceSegment(" ".join(words), count == len(hypotheses))
        [update] = caption_sentences([(captioner, segment)])
        assert update.display.startswith(display)
        assert "darn" not in update.display + update.output + update.source
        display = update.display


def test_transcript_is_corrected_and_masked_without_a_translator():
    glossary = compile_glossary(GLOSSARY, target=None)
    prefixes = generate_prefixes("Oh no, sea quill beam search")
    assert [glossary.apply_to_transcript(prefix.text, prefix.final) for prefix in prefixes] == [
        "",
        "***,",
        "***,",
        "***, SQL",
        "***, SQL beam",
        "***, SQL beam search",
    ]
    assert glossary.hotwords == ["SQL", "beam search"]


def test_recompiling_does_not_run_the_translator():
    translator = ScriptedTranslator(str)
    compile_glossary(GLOSSARY, translator)
    translator.requests.clear()
    assert compile_glossary("terms: {a: b}", translator).names
    assert translator.requests == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "expected_words", "unexpected_word"),
    [
        ("They port F# and C++ code to plan C.", ["F#", "C++"], "C#"),
        ("Who told us that the WHO has a net loss?", ["Weltgesundheitsorganisation", "Wer"], "USA"),
        ("Our SQL course was bought by Xerox.", ["SQL", "Xerox"], "Kenwood"),
        ("Oh, no dummies work here.", ["Oh", "***"], "umm"),
    ],
)
def test_glossary_with_t5(t5, source, expected_words, unexpected_word):
    glossary = (
        "terms: {F#: F#, C#: C#, C++: C++, .NET: .NET, SQL: SQL, US: USA,"
        " WHO: Weltgesundheitsorganisation}\nmask: [oh no, dummy]"
    )
    display = caption_word_by_word(glossary, source, translator=t5, policy=STEADY).display
    assert [display.count(word) for word in expected_words] == [1, 1]
    assert not any(text in display for text in (unexpected_word, ".NET", "["))


def test_terms_that_cannot_be_applied_are_rejected():
    with pytest.raises(InputError, match="--languages"):
        compile_glossary(GLOSSARY, ScriptedTranslator(), None)
    with pytest.raises(InputError, match="does not copy names"):
        compile_glossary(GLOSSARY, ScriptedTranslator(lambda text: "Mann"))
