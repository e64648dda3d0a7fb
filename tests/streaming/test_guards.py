from dataclasses import replace
from itertools import pairwise

import pytest

from support.scripted import ScriptedTranslator
from unflicker.formats.glossary import parse_glossary
from unflicker.streaming.policies.config import NAMED_POLICIES, PAPER, STEADY
from unflicker.streaming.policies.rules import AlignAttRule, FixedMaskRule, WaitKRule
from unflicker.streaming.sentence_decoder import SentenceCaptioner, caption_sentences
from unflicker.streaming.simulator import generate_prefixes, simulate_sentences
from unflicker.streaming.terminology import CompiledGlossary

LETTERS = "a b c d e f g h i j k l m n o p"
EAGER_POLICY = replace(STEADY, display=FixedMaskRule(0))


def caption_segments(translator, policy, segments, glossary=None):
    """Return the updates, after checking their sources and the append-only guarantee."""
    captioner = SentenceCaptioner(translator, policy, 0, compiled_glossary=glossary)
    updates = [caption_sentences([(captioner, segment)])[0] for segment in segments]
    assert glossary or [update.source for update in updates] == [s.text for s in segments]
    if policy.append_only:
        assert all(after.display.startswith(before.display) for before, after in pairwise(updates))
    return updates


def create_truncating_translator():
    """Return a translator that stops after six words."""
    return ScriptedTranslator(lambda text: text[:11].upper(), has_attention=True)


def repeat_as_final(text):
    """Return the prefixes of `text`, whose last is first a partial hypothesis."""
    *partials, final = generate_prefixes(text)
    return [*partials, final._replace(final=False), final]


@pytest.mark.parametrize("policy", NAMED_POLICIES.values(), ids=NAMED_POLICIES)
@pytest.mark.parametrize("generate_segments", [generate_prefixes, repeat_as_final])
def test_final_update_adds_the_omissions(policy, generate_segments):
    updates = caption_segments(create_truncating_translator(), policy, generate_segments(LETTERS))
    assert updates[-1].display == updates[-1].output == LETTERS.upper()
    assert updates[-2].output == "A B C D E F"


def test_omissions_stay_with_their_sentence_in_a_batch():
    sources = ["a b", LETTERS, "c d e", LETTERS[::-1]]
    sentences = simulate_sentences(create_truncating_translator(), sources, STEADY)
    assert [updates[-1].display for updates in sentences] == [text.upper() for text in sources]


def test_leading_omission_follows_only_committed_words():
    def script(text):
        return (text[14:] if len(text) > 20 else text).upper()

    translator = ScriptedTranslator(script, has_attention=True)
    *partials, final = generate_prefixes(LETTERS)
    assert caption_segments(translator, EAGER_POLICY, [final])[-1].display == LETTERS.upper()
    updates = caption_segments(translator, EAGER_POLICY, [partials[-1], final])
    assert updates[-1].display == "H I J K L M N O P A B C D E F G"


def test_attention_is_requested_only_where_the_sentence_may_end():
    translator = ScriptedTranslator(has_attention=True)
    caption_segments(translator, STEADY, repeat_as_final("a b c."))
    assert [request.needs_attention for request in translator.requests] == [False, False, True]


def test_attention_layer_of_alignatt_changes_only_at_the_final_update():
    translator = ScriptedTranslator(has_attention=True)
    policy = replace(STEADY, display=AlignAttRule(layer=2))
    caption_segments(translator, policy, repeat_as_final("a b c."))
    assert [request.attention_layer for request in translator.requests] == [2, 2, 2, 0]


def test_engine_failure_on_an_omission_changes_no_caption():
    translator = create_truncating_translator()
    script, captioner = translator.script, SentenceCaptioner(translator, STEADY, 0)
    job = captioner, generate_prefixes(LETTERS)[-1]
    translator.script = lambda text: script(text) if text == LETTERS else 1 / 0
    with pytest.raises(ZeroDivisionError):
        caption_sentences([job])
    assert captioner.latest_update.display == ""
    translator.script = script
    assert caption_sentences([job])[0].display == LETTERS.upper()


def test_no_part_of_a_number_is_committed():
    segments = generate_prefixes("pay three hundred and forty two euros now")
    updates = caption_segments(ScriptedTranslator(language="en"), EAGER_POLICY, segments)
    assert [update.display for update in updates] == [
        *["PAY"] * 6,
        "PAY 342 EUROS",
        "PAY 342 EUROS NOW",
    ]


def test_committed_source_length_counts_spoken_words():
    captioner = SentenceCaptioner(ScriptedTranslator(language="en"), EAGER_POLICY, 0)
    caption_sentences([(captioner, generate_prefixes("pay two hundred and ten euros now")[-2])])
    assert (captioner.latest_update.display, captioner.committed_source_length) == (
        "PAY 210 EUROS",
        6,
    )


def test_revisable_rule_counts_spoken_words():
    policy = replace(PAPER, display=WaitKRule(4))
    segments = generate_prefixes("sixty five thousand and two of us")
    updates = caption_segments(ScriptedTranslator(language="en"), policy, segments)
    assert updates[-2].display == "65002 OF"


def test_term_is_matched_before_its_number_is_converted():
    translator = ScriptedTranslator(str, language="en")
    glossary = parse_glossary("terms: {catch twenty two: Zwickmühle}", "glossary.yml")
    segments = generate_prefixes("a catch twenty two for twenty two people")
    updates = caption_segments(
        translator, EAGER_POLICY, segments, CompiledGlossary(glossary, "de", translator)
    )
    assert updates[-1].display == "a Zwickmühle for 22 people"


@pytest.mark.parametrize("policy", [STEADY, PAPER], ids=["steady", "paper"])
def test_without_guards_the_caption_is_the_models(policy):
    translator = ScriptedTranslator(lambda text: text[:13], has_attention=True, language="en")
    segments = generate_prefixes(f"forty-two {LETTERS}")
    updates = caption_segments(translator, replace(policy, guards=False), segments)
    assert updates[-1].display == "forty-two a b"
    assert not any(request.needs_attention for request in translator.requests)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "expected_word"),
    [
        ("The tower is approx. 60 metres high.", "60"),
        ("We planted three hundred and seventy eight roses.", "378"),
    ],
)
def test_guards_restore_what_t5_loses_in_captions(t5, source, expected_word):
    unguarded, guarded = (
        caption_segments(t5, replace(STEADY, guards=guards), repeat_as_final(source))[-1].display
        for guards in (False, True)
    )
    assert expected_word in guarded
    assert expected_word not in unguarded
