import pickle
from itertools import product
from string import ascii_lowercase

import langcodes
import pytest

from unflicker.text.language_tags import (
    find_matching_labels,
    is_iso_639_1_label,
    is_same_language,
    parse_language,
    split_language_labels,
)


@pytest.mark.parametrize(
    ("expected", "labels"),
    [
        ("de", "de, DE, deu, ger, German, GERMAN, Deutsch, allemand"),
        ("de-Latn", "deu_Latn, de-latn"),
        ("pt-BR", "pt_br, pob, Brazilian Portuguese, Portuguese (Brazil), Portuguese (BR)"),
        ("zh-Hans", "cmn_Hans, zho_Hans, Chinese (Simplified), Simplified Chinese"),
        ("zh-Hant-TW", "zh-TW, zh_tw, zh-Hant-TW, Chinese (Taiwan)"),
        ("ast", "ast, Asturian"),
        ("ar-Arab", "arb_Arab"),
        ("prs-Arab", "prs_Arab"),
        ("tl", "tl, tgl, fil, Tagalog, Filipino"),
        ("no", "no, nb, nob, Norwegian"),
        ("he", "iw, heb"),
        ("sh", "sh, hbs, Serbo-Croatian"),
        ("th", "Thai"),
        ("es-419", "es-419"),
        ("ca-valencia", "ca-valencia"),
        ("germany", "Germany"),
    ],
)
def test_labels_parse_to_canonical_tag(expected, labels):
    assert {parse_language(label) for label in labels.split(", ")} == {expected}
    assert parse_language(expected) == expected


def test_two_letter_codes_agree_with_langcodes():
    codes = map("".join, product(ascii_lowercase, repeat=2))
    differences = {code for code in codes if parse_language(code) != str(langcodes.get(code))}
    assert differences == {"nb", "sh", "tl"}


def test_subtags_survive_pickling():
    tag = pickle.loads(pickle.dumps(parse_language("sr_latn_rs")))
    assert (tag.code, tag.script, tag.region) == ("sr", "Latn", "RS")


@pytest.mark.parametrize("label", ["", "-", "()", "1", "x", "a-b-c", "\u00df_1", "q" * 500, "de-*"])
def test_malformed_label_matches_only_itself(label):
    assert find_matching_labels(label, ["fr", label]) == [1]
    assert not is_same_language(parse_language(label).maximize(), "fr")


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        ("de,deu_Latn en-US,en-GB zh,zh-CN zh-TW,zho_Hant ceb,Cebuano", True),
        ("ceb,ast zh-CN,zh-TW zh,zh-TW sr-Latn,srp_Cyrl hr,sr tw,ak", False),
    ],
)
def test_same_language_ignores_region_but_not_script(pairs, expected):
    assert {is_same_language(*pair.split(",")) for pair in pairs.split()} == {expected}


@pytest.mark.parametrize(
    ("requested", "labels", "expected"),
    [
        ("pt", "pt-BR pt pt-PT", [1]),
        ("pt", "pt-BR en pt-PT", [0, 2]),
        ("pt-BR", "pt-PT Portuguese", [1]),
        ("pt-BR", "pt-PT", []),
        ("eng_Latn", "de-DE en-US", [1]),
        ("zho_Hant", "zh-CN zh zh-TW", [2]),
    ],
)
def test_most_specific_compatible_label_matches(requested, labels, expected):
    assert find_matching_labels(requested, labels.split()) == expected


def test_ordinary_words_are_not_iso_639_1_labels():
    labels = ["the", "als", "in", "pes", "Germany", "Even", "xx", "deu", "fre", "Deutsch", "pt-BR"]
    assert list(filter(is_iso_639_1_label, labels)) == ["deu", "fre", "Deutsch", "pt-BR"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("en-de", ("en", "de")),
        ("EN-DE", ("EN", "DE")),
        (" en , pt-BR", ("en", "pt-BR")),
        ("English,Brazilian Portuguese", ("English", "Brazilian Portuguese")),
        ("pt-BR", ("pt-BR",)),
        ("zh-Hant", ("zh-Hant",)),
    ],
)
def test_language_list_is_split_into_labels(text, expected):
    assert split_language_labels(text) == expected
