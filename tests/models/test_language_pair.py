import json

import pytest

from support.layouts import write_hugging_face_directory, write_opus_directory
from support.published import FAMILIES, write_published_model
from unflicker import InputError, load
from unflicker.api.loading import load_targets
from unflicker.decoding.options import DecodingOptions
from unflicker.decoding.translate import translate_texts
from unflicker.models.language_pair import Direction, LanguageTagResolver, write_direction
from unflicker.models.loader import open_model
from unflicker.models.vocabulary_file import read_vocabulary_file, write_vocabulary_file
from unflicker.pipelines.model_conversion import import_model
from unflicker.streaming.policies.config import Policy, write_policy

NLLB_LABELS = (
    "eng_Latn deu_Latn arb_Arab ary_Arab zho_Hans zho_Hant nob_Latn srp_Cyrl ace_Arab ace_Latn"
)
OPUS_LABELS = "por pob cmn cmn_Hans cmn_Hant deu"


def resolve_tag(labels, language):
    tags = {label: label for label in labels.split()}
    return LanguageTagResolver({}, tags, {}, None).resolve_tag(language)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (
            NLLB_LABELS,
            {"de": "deu_Latn", "German": "deu_Latn", "DE-at": "deu_Latn", "ar": "arb_Arab"},
        ),
        (
            NLLB_LABELS,
            {"zh": "zho_Hans", "zh-TW": "zho_Hant", "no": "nob_Latn", "ace-Arab": "ace_Arab"},
        ),
        (
            OPUS_LABELS,
            {"pt": "por", "pt-BR": "pob", "pt-PT": "por", "zh": "cmn_Hans", "cmn": "cmn"},
        ),
        ("en zh ast no", {"eng": "en", "zh-CN": "zh", "ast": "ast", "nb": "no"}),
    ],
    ids=["nllb-aliases-and-regions", "nllb-scripts", "opus", "m2m"],
)
def test_language_resolves_to_model_label(labels, expected):
    assert {language: resolve_tag(labels, language) for language in expected} == expected


@pytest.mark.parametrize(
    ("labels", "language", "message"),
    [
        (NLLB_LABELS, "ace", "may be ace_Arab, ace_Latn"),
        (NLLB_LABELS, "sr-Latn", "no language sr-Latn"),
        ("en zh", "zh-TW", "no language zh-TW"),
    ],
    ids=["ambiguous-script", "missing-script", "script-implied-by-region"],
)
def test_ambiguous_or_missing_script_is_rejected(labels, language, message):
    with pytest.raises(InputError, match=message):
        resolve_tag(labels, language)


@pytest.mark.parametrize(
    ("family", "prefix", "target_tag"),
    [
        ("t5", "translate English to French:", []),
        ("madlad", "<2fr>", []),
        ("m2m", "__en__", ["__fr__"]),
        ("nllb", "eng_Latn", ["fra_Latn"]),
    ],
    ids=["t5", "madlad", "m2m", "nllb"],
)
def test_prefix_and_tags_are_derived_from_languages(tmp_path, family, prefix, target_tag):
    vocabulary = open_model(write_published_model(tmp_path, family)).load_vocabulary(
        "", ("en", "fr")
    )
    [segment] = vocabulary.encode_segments("Anna")
    text = "".join(vocabulary.source.to_pieces(segment)).replace("\u2581", " ").strip()
    assert text == f"{prefix} Anna"
    assert vocabulary.target.to_pieces(vocabulary.target_tag) == target_tag


@pytest.mark.parametrize("family", FAMILIES)
def test_missing_or_unsupported_direction_is_rejected(tmp_path, family):
    write_published_model(tmp_path, family)
    with pytest.raises(InputError, match="Choose with --languages"):
        load(tmp_path)
    with pytest.raises(InputError, match=r"not en,cs|no language cs"):
        load(tmp_path, "en,cs")


def test_source_prefix_may_add_task_but_not_contradict_languages(tmp_path):
    checkpoint = open_model(write_published_model(tmp_path, "t5"))
    french_prefix = "translate English to French: "
    assert (
        checkpoint.load_vocabulary(french_prefix).prefix_tokens
        == checkpoint.load_vocabulary("", ("en", "fr")).prefix_tokens
    )
    assert (
        checkpoint.load_vocabulary("to English:", ("de", "en")).direction.source_prefix
        == "to English:"
    )
    with pytest.raises(InputError, match="contradicts --languages en,de"):
        checkpoint.load_vocabulary(french_prefix, ("en", "de"))


@pytest.mark.parametrize("engine", ["native", "ctranslate2"])
@pytest.mark.parametrize("family", ["t5", "nllb"])
def test_shared_model_matches_separately_loaded_targets(tmp_path, family, engine):
    options = {"engine": engine, "threads": 1}
    models = load_targets(write_published_model(tmp_path, family), "en,de,fr", **options)
    assert [model.languages for model in models] == [("en", "de"), ("en", "fr")]

    def compute_log_probs(model):
        [translation] = translate_texts(
            model.translator, "Anna saw it.", DecodingOptions(1), needs_features=True
        )
        return translation.log_probs

    expected = [compute_log_probs(load(tmp_path, model.languages, **options)) for model in models]
    assert list(map(compute_log_probs, models)) == expected
    assert expected[0] != expected[1]


def test_bilingual_model_rejects_multiple_targets(random_model):
    with pytest.raises(InputError, match="only one target language"):
        load_targets(random_model, "en,de,fr")


def test_stored_direction_is_default(tmp_path):
    write_direction(write_published_model(tmp_path, "m2m"), Direction(("en", "fr")))
    assert load(tmp_path).languages == ("en", "fr")
    vocabulary = load(tmp_path, "en,de").translator.vocabulary
    assert vocabulary.target.to_pieces(vocabulary.target_tag) == ["__de__"]
    (tmp_path / "direction.json").write_text('{"language": ["en", "fr"]}')
    with pytest.raises(InputError, match='may contain only "languages"'):
        load(tmp_path)


@pytest.mark.parametrize(
    ("stored", "arguments", "expected"),
    [
        ({"languages": ["en", "fr"]}, {}, "translate English to French:"),
        ({"languages": ["de", "en"], "source_prefix": "back:"}, {"languages": "de,en"}, "back:"),
        ({"source_prefix": "mine:"}, {}, "mine:"),
        ({"source_prefix": "mine:"}, {"languages": "en,de"}, "translate English to German:"),
        ({"languages": ["en", "fr"]}, {"source_prefix": "other:"}, "other:"),
        ({}, {"languages": "cs,de"}, ""),
    ],
    ids=[
        "stored-languages",
        "stored-prefix-for-same-languages",
        "stored-prefix",
        "languages-override-stored-prefix",
        "prefix-overrides-stored-languages",
        "empty-stored-direction",
    ],
)
def test_t5_task_prefix_combines_arguments_and_stored_direction(
    tmp_path, stored, arguments, expected
):
    (write_published_model(tmp_path, "t5") / "direction.json").write_text(json.dumps(stored))
    assert load(tmp_path, **arguments).translator.vocabulary.direction.source_prefix == expected


def test_policy_in_model_directory_sets_default_direction(tmp_path):
    write_policy(
        write_published_model(tmp_path, "t5") / "policy.json", Policy(languages=("en", "fr"))
    )
    prefixes = [
        load(tmp_path, languages).translator.vocabulary.direction.source_prefix
        for languages in (None, "en,de")
    ]
    assert prefixes == ["translate English to French:", "translate English to German:"]


def test_bilingual_model_rejects_reverse_direction(random_model, tmp_path):
    model = write_hugging_face_directory(random_model, tmp_path / "model")
    tokenizer_config = {"source_lang": "en", "target_lang": "de"}
    (model / "tokenizer_config.json").write_text(json.dumps(tokenizer_config))
    assert load(model, "English,de-CH").translator.vocabulary.prefix_tokens == ()
    with pytest.raises(InputError, match="translates en,de, not de,en"):
        load(model, "de,en")


def test_multilingual_opus_model_requires_languages_or_inline_tag(random_model, tmp_path):
    directory = write_opus_directory(random_model, tmp_path / "opus")
    [vocabulary_path] = directory.glob("*vocab.yml")
    write_vocabulary_file(
        vocabulary_path, [*read_vocabulary_file(vocabulary_path)[:-2], ">>deu<<", ">>fra<<"]
    )
    undirected, french = load(directory), load(directory, "en,fr")
    text = "Anna saw a book. Anna saw the car."
    assert [segment.source for segment in undirected.translate(f">>fra<< {text}").segments] == [
        segment.source for segment in french.translate(text).segments
    ]
    with pytest.raises(InputError, match="--languages SRC,TGT, from"):
        undirected.translate(text)


@pytest.mark.parametrize(
    ("stored", "tags", "accepted", "rejected", "default"),
    [
        ("zho eng", "", "zh,en zh-TW,English yue,en", "en,de ja,en", ("zh", "en")),
        ("sh en", "", "hr,en sr-Cyrl,en sh,en", "sl,en hr,de", ("sh", "en")),
        ("en jap", "", "en,ja", "en,ko", ("en", "ja")),
        ("ceb en", "", "Cebuano,en", "ast,en", ("ceb", "en")),
        ("roa eng", "", "it,en ast,en", "it,de", ()),
        ("mul en", "", "ko,en", "en,ko", ()),
        ("en ROMANCE", "", "en,it", "de,it", ()),
        ("en pt", ">>por<< >>pob<<", "en,pt en,pt-BR", "de,pt en,de", ()),
    ],
)
def test_marian_mt_model_rejects_other_languages_also_after_import(
    random_model, tmp_path, stored, tags, accepted, rejected, default
):
    model = write_hugging_face_directory(random_model, tmp_path / "model")
    tokenizer_config = dict(zip(("source_lang", "target_lang"), stored.split(), strict=True))
    (model / "tokenizer_config.json").write_text(json.dumps(tokenizer_config))
    pieces = read_vocabulary_file(model / "vocab.json")
    pieces[2 : 2 + len(tags.split())] = tags.split()
    (model / "vocab.json").write_text(json.dumps({piece: i for i, piece in enumerate(pieces)}))
    import_model(str(model), tmp_path / "imported")
    for checkpoint in map(open_model, (model, tmp_path / "imported")):
        assert checkpoint.load_vocabulary().direction.languages == default
        for pair in accepted.split():
            assert ",".join(checkpoint.load_vocabulary("", pair.split(",")).direction[0]) == pair
        for pair in rejected.split():
            with pytest.raises(InputError, match=f"not {pair}|no language"):
                checkpoint.load_vocabulary("", pair.split(","))
