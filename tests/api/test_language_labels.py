"""Every component treats all labels of a language alike."""

import pytest

from support.mock_sinks import start_mock_http_sink
from support.paths import write_text_lines
from unflicker import InputError, Policy, load
from unflicker.formats.glossary import read_glossary
from unflicker.text.segmentation import split_sentences
from unflicker.wrappers.sinks.http_clients import ZoomClient


@pytest.mark.parametrize("label", ["de", "German", "deu", "deu_Latn", "Deutsch"])
def test_segmenter_recognizes_german_ordinal(label):
    text = "Wir essen am 2. Abend im Hof."
    assert split_sentences(text, label) == [text]
    assert len(split_sentences(text, "en")) == 2


def test_model_keeps_labels_and_exposes_parsed_tags(random_model):
    model = load(random_model, "English,deu_Latn")
    assert model.languages == model.translator.vocabulary.direction.languages
    assert model.languages == ("English", "deu_Latn")
    assert (model.source_language, model.target_language.code) == ("en", "de")


@pytest.mark.parametrize(("tuned", "loaded"), [("ceb", "ast"), ("zh-CN", "zh-TW"), ("zh", "zh-HK")])
def test_policy_for_another_language_is_rejected(random_model, tuned, loaded):
    model = load(random_model, ("en", loaded))
    with pytest.raises(InputError, match=f"tuned for en,{tuned}"):
        model.resolve_policy(Policy(languages=("en", tuned)))
    assert model.resolve_policy(Policy(languages=("English", loaded.upper()))).languages


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("deu_Latn", "Fahrrad"),
        ("de-AT", "Fahrrad"),
        ("de_ch", "Velo"),
        ("Asturian", "bici"),
        ("ceb", None),
        ("pt", None),
        ("zho_Hant", "\u8173\u8e0f\u8eca"),
        ("zh", None),
    ],
)
def test_glossary_selects_term_for_target(tmp_path, target, expected):
    translations = "de-CH: Velo, German: Fahrrad, ast: bici, pt-BR: x, zh-TW: \u8173\u8e0f\u8eca"
    path = write_text_lines(tmp_path / "glossary.yml", "terms:", f"  bike: {{{translations}}}")
    assert read_glossary(path).get_terms(target).get("bike") == expected


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("German", "de-DE"),
        ("ces_Latn", "cs-CZ"),
        ("zho_Hant", "zh-TW"),
        ("en_gb", "en-GB"),
        ("Japanese", "jp-JP"),
        ("track1", ""),
    ],
)
def test_zoom_receives_locale(label, expected):
    with start_mock_http_sink() as zoom:
        ZoomClient(zoom.url, label).send("Text.")
    assert zoom.queries[0].partition("&lang=")[2] == expected
