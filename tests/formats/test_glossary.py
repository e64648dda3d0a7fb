import pytest
from hypothesis import given
from hypothesis import strategies as st

from unflicker import InputError
from unflicker.formats.glossary import Glossary, Section, format_glossary, parse_glossary


def test_terms_are_selected_by_language():
    glossary = parse_glossary(
        "terms: {IT: IT, it: es, beam: {deu: Strahl, no: stråle}, net: {default: net, de: Netz}}",
        "g.yml",
    )
    assert glossary.get_terms("de") == {"IT": "IT", "it": "es", "beam": "Strahl", "net": "Netz"}
    assert glossary.get_terms("no")["beam"] == "stråle"
    assert glossary.get_terms("fr") == {"IT": "IT", "it": "es", "net": "net"}


def test_tabs_no_break_spaces_and_curly_quotes_are_accepted():
    text = "corrections:\n\t\u201cyou know\u201d:\u00a0\u201c\u201d\n\ta: '\u201cb\u201d'"
    assert parse_glossary(text, "g.yml").corrections == {"you know": "", "a": "\u201cb\u201d"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("masks: [a]", "line 1: unknown key masks"),
        ("mask: darn", "line 1: expected a list"),
        ("terms:\n  wi fi: b\n  Wi-Fi: c", "line 3: Wi-Fi is repeated"),
        ("terms:\n  a:", "line 2: expected a word"),
        ("terms:\n  a: {germ: b}", "line 2: germ is not a known language"),
    ],
)
def test_invalid_file_is_rejected_with_its_line(text, message):
    with pytest.raises(InputError, match=f"g.yml, {message}"):
        parse_glossary(text, "g.yml")


def test_entry_replaces_equivalent_phrase_in_a_copy():
    original = parse_glossary("corrections: {sea quill: SQL}\nterms: {Beam: beam}", "g.yml")
    glossary = original.with_entry("corrections", " Sea  Quill", "sequel")
    glossary = glossary.with_entry("terms", "beam", "Strahl", "German").with_entry("mask", "darn")
    assert (glossary.corrections, glossary.mask) == ({"sea quill": "sequel"}, ["darn"])
    assert [glossary.get_terms(target) for target in ("de", "fr")] == [
        {"Beam": "Strahl"},
        {"Beam": "beam"},
    ]
    assert glossary.with_entry("terms", "beam", "ray").get_terms("de") == {"Beam": "ray"}
    assert (original.get_terms("de"), original.mask) == ({"Beam": "beam"}, [])


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (("term", "a", "b"), "section"),
        (("mask", "?!"), "phrase must contain a letter"),
        (("terms", "a", " "), "replacement must contain a letter"),
        (("terms", "a", "b", "germ"), "germ is not a known language"),
        (("corrections", "a", "b" * 201), "replacement is over the limit of 200"),
        (("mask", "a\ud800"), "invalid Unicode"),
    ],
)
def test_invalid_entry_is_rejected(entry, message):
    with pytest.raises(InputError, match=message):
        Glossary().with_entry(*entry)


PHRASES = st.sampled_from(
    ["no", "NO", "null", "1.0", "C#", "a: b", "*a", "it's", "\u201ca\u201d", "é", "2024-13-45"]
)


@given(
    st.lists(
        st.tuples(st.sampled_from(Section), PHRASES, PHRASES, st.sampled_from([None, "de", "no"]))
    )
)
def test_formatted_glossary_is_parsed_back(entries):
    glossary = Glossary()
    for entry in entries:
        glossary = glossary.with_entry(*entry)
    assert vars(parse_glossary(format_glossary(glossary), "g.yml")) == vars(glossary)
